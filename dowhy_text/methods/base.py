"""What CATR and CTAM have in common. Torch is imported only when one is used."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from dowhy_text.channels.embeddings import embeddings_of
from dowhy_text.estimation import scoring
from dowhy_text.estimation.nuisances import Choices, FoldModel, Nuisances, Trained
from dowhy_text.inputs.documents import as_list
from dowhy_text.inputs.knowledge import CHANCE_OPTIONS, with_rows_matched
from dowhy_text.inputs.sample import Sample
from dowhy_text.learners.user import check_learner
from dowhy_text.methods.probe import is_worth_reading
from dowhy_text.methods.stages import Settings, prepare_channels
from dowhy_text.options import check_choice, check_integer
from dowhy_text.parallel import MAX_THREADS
from dowhy_text.stats.scores import bootstrap_error
from dowhy_text.text.encoders import DEFAULT_ENCODER, EncoderId, load_encoder
from dowhy_text.text.exclusion import exclusions_of
from dowhy_text.text.hidden import Exclusions
from dowhy_text.text.inclusion import inclusions_of
from dowhy_text.text.rules import Reading
from dowhy_text.threads import default_torch_modes, no_collection, one_blas_thread

# These bound the memory of the folds that train side by side.
ROWS_AT_ONCE, WORDS_PER_ROW, TUNED_AT_ONCE = 400_000, 50, 2
# An encoder's last layers serve its own task, and drop the rest of what a text says, such as
# opinion. Its middle leaves no more bias on topics, less on opinions, and takes half the time.
DEPTH = 0.5
# Deeper states carry their whole window, so a gate on one would not select a word.
TOKEN_DEPTH = 0.16
# The states of all spans take about 200 MB, unless that would leave a document too few of them,
# or a window none.
MAX_SPANS, MIN_SPANS = 250_000, 16

type TextColumns = Hashable | Sequence[Hashable]
type Chance = float | str | ArrayLike  # one for all rows, a column's name, or one for each row


@dataclass(kw_only=True, eq=False, repr=False)
class Method(BaseEstimator):
    # The private seam through which benchmarks and tests leave stages out, by name.
    _switched_off: ClassVar[frozenset[str]] = frozenset()

    text: TextColumns = "auto"
    encoder: str | os.PathLike[str] = DEFAULT_ENCODER
    include: str | Iterable[str] | None = None
    exclude: str | Iterable[str] | None = None
    validated: TextColumns = None
    validation_probability: Chance | None = None
    embeddings: TextColumns = None
    propensity: Chance | Mapping[Hashable, Chance] | None = None
    learner: BaseEstimator | tuple[BaseEstimator, BaseEstimator] | None = None
    contextual: bool | Literal["auto"] = "auto"
    fine_tune: bool = False
    preset: Literal["paper"] | None = None
    cache_dir: str | os.PathLike[str] | None = None
    device: str = "auto"
    random_state: int | None = 0

    @property
    def title(self) -> str:
        return type(self).__name__ + (" (paper preset)" if self.preset else "")

    @property
    def reads(self) -> bool:
        """Whether the pipeline runs the encoder. `prepare` settles "auto"."""
        return self.preset is None and bool(
            self.fine_tune or self.contextual not in (False, "auto")
        )

    @property
    def extrapolates(self) -> bool:
        """Whether the bias that prediction leaves is estimated. The papers do not."""
        return self.preset is None and "extrapolation" not in self._switched_off

    def what_is_read(self) -> str:
        if self.preset is not None:
            return ""
        if not self.reads:
            return "words, phrases and numbers; the encoder was not run"
        how = ", fine-tuned in each fold" if self.fine_tune else ""
        return f"words, phrases and numbers; and whole documents, by the encoder{how}"

    def settings(self) -> Settings:
        return Settings(self._switched_off, self.reads, self.fine_tune, self.learner)

    def validate(self) -> None:
        check_choice("preset", self.preset, (None, "paper"))
        if self.random_state is not None:
            check_integer("random_state", self.random_state, 0)
        if not isinstance(self.encoder, (str, os.PathLike)):
            raise ValueError("encoder must be a Hugging Face model name, a folder or a file.")
        if inclusions_of(self.include, self.exclusions()):
            if not as_list(self.text):
                raise ValueError("include names phrases, so it needs a text column, not text=None.")
            if self.preset:
                raise ValueError(
                    'preset="paper" has only the paper\'s network. Drop it, or include; or add '
                    "PhraseFeatures([...]) to the table."
                )
        check_choice("contextual", self.contextual, ("auto", True, False))
        check_choice("fine_tune", self.fine_tune, (True, False))
        if self.fine_tune and (self.preset or not self.contextual):
            raise ValueError('fine_tune=True cannot go with contextual=False or preset="paper".')
        if self.reads and self.text is None:
            raise ValueError(
                "contextual=True and fine_tune=True need a text column, not text=None."
            )
        self._check_knowledge()
        check_learner(self.learner)
        if self.preset and self.learner is not None:
            raise ValueError('preset="paper" has only the paper\'s network. Drop it, or learner.')
        with no_collection():  # the first import of torch
            from dowhy_text.neural.training import resolve_device

        resolve_device(self.device)

    def _check_knowledge(self) -> None:
        if as_list(self.embeddings) and self.exclusions():
            raise ValueError(
                "exclude cannot reach vectors that were made from the whole text. Remove those "
                "terms from the text before you embed it, and leave exclude out."
            )
        if self.validation_probability is not None and not as_list(self.validated):
            raise ValueError("validation_probability needs validated=, the columns of that sample.")
        if self.preset and (as_list(self.validated) or as_list(self.embeddings)):
            raise ValueError(
                'preset="paper" has only the paper\'s network. Drop it, or validated or embeddings.'
            )

    def exclusions(self) -> Exclusions:
        return exclusions_of(self.exclude)

    def with_chances_matched(self, match: Callable[[Any, str], Any]) -> Self:
        """A copy. `match` puts a known chance for each row in order, given it and its name."""
        method = copy.copy(self)
        for option in CHANCE_OPTIONS:
            setattr(method, option, with_rows_matched(getattr(self, option), option, match))
        return method

    def __getstate__(self) -> dict[str, Any]:
        """A pickle, which may be shared, holds the excluded terms only as digests."""
        return super().__getstate__() | {"exclude": self.exclusions() or None}

    def reading(self, n_documents: int = 1) -> Reading:
        encoder = load_encoder(EncoderId(os.fspath(self.encoder)))
        included = inclusions_of(self.include, self.exclusions())
        cache_dir = None if self.cache_dir is None else os.fspath(self.cache_dir)
        reading = Reading(encoder.id, self.exclusions(), str(self.device), cache_dir)
        if self.preset:
            reading = replace(reading, token_depth=TOKEN_DEPTH)
        if self.fine_tune:  # which uses every layer, and sizes its batches by their spans
            return replace(reading, include=included)
        spans = max(MAX_SPANS // n_documents, MIN_SPANS)
        return replace(reading, include=included, depth=DEPTH, most_spans=spans)

    def scorers(self) -> dict[str, scoring.Scorer]:
        """The first is the default."""
        if self.preset is None:
            return dict(scoring.SCORERS)
        error = partial(bootstrap_error, seed=self.random_state)
        return {
            name: partial(kind, standard_error=error)
            for name, kind in scoring.PAPER_SCORERS.items()
        }

    def prepare(self, sample: Sample, n_jobs: int | None, progress: bool) -> Self:
        """Do the work that all folds share. The result is this method, with "auto" settled."""
        corpus, settled = sample.covariates.corpus, copy.copy(self)
        settled.contextual = self.reads
        if self.preset is not None:
            return settled
        if corpus is not None:
            prepare_channels(corpus, Settings(self._switched_off))
        with one_blas_thread():
            if (embeddings := embeddings_of(sample.covariates)) is not None:
                embeddings.features(sample.covariates)
            elif self.contextual == "auto" and not self.reads and corpus and corpus.can_be_read:
                settled.contextual = is_worth_reading(sample, self._switched_off)
        if settled.reads and corpus is not None:
            corpus.spans.encode_all(n_jobs, progress)
            prepare_channels(corpus, settled.settings())
        return settled

    def folds_at_once(self, sample: Sample) -> int:
        """A user's learner or a paper's network may not be safe in threads, and a GPU is full."""
        from dowhy_text.neural.training import resolve_device

        if self.learner is not None or self.preset or resolve_device(self.device).type != "cpu":
            return 1
        corpus = sample.covariates.corpus
        size = len(sample) + (0 if corpus is None else len(corpus.ids) // WORDS_PER_ROW)
        return min(TUNED_AT_ONCE if self.fine_tune else MAX_THREADS, max(ROWS_AT_ONCE // size, 1))

    def train(self, sample: Sample, seed: Sequence[int] = ()) -> Trained:
        """One joint fit of the propensity and the outcome."""
        from dowhy_text.neural.training import resolve_device

        if self.contextual == "auto":
            return self.prepare(sample, None, True).train(sample, seed)
        seeds = None if self.random_state is None else [self.random_state, *seed]
        rng = np.random.default_rng(seeds)
        standardised, shift, scale = sample.standardised()
        with one_blas_thread(), default_torch_modes():
            nuisances, choices = self._train(standardised, resolve_device(self.device), rng)
        return Trained(FoldModel(nuisances, shift, scale), choices)

    def _train(
        self, sample: Sample, device: Any, rng: np.random.Generator
    ) -> tuple[Nuisances, Choices]:
        raise NotImplementedError
