"""CATR and CTAM as users configure them. Torch is imported only when one is trained."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from dowhy_text.inputs.sample import Covariates, FoldModel, Predictions, Sample, Selection
from dowhy_text.options import check_choice, check_integer, check_number
from dowhy_text.text.corpus import Reading
from dowhy_text.text.encoders import DEFAULT_ENCODER, EncoderId, load_encoder
from dowhy_text.text.tokens import words_of
from dowhy_text.threads import one_blas_thread

TextColumns = Hashable | Sequence[Hashable]


@dataclass(frozen=True)
class Trained:
    """A fold's model, predicting in the outcome's own units."""

    model: FoldModel
    shift: float
    scale: float

    @property
    def selection(self) -> Selection:
        return self.model.selection

    def predict(self, covariates: Covariates) -> Predictions:
        with one_blas_thread():
            return self.model.predict(covariates).rescaled(self.shift, self.scale)


class Method(BaseEstimator):
    """What CATR and CTAM have in common."""

    scores: ClassVar[tuple[str, ...]]  # the first is the default

    text: TextColumns
    encoder: str | os.PathLike[str]
    exclude: str | Iterable[str] | None
    preset: str | None
    device: str
    random_state: int | None

    @property
    def reads_context(self) -> bool:
        return False

    def validate(self) -> None:
        check_choice("preset", self.preset, (None, "paper"))
        if self.random_state is not None:
            check_integer("random_state", self.random_state, 0)
        if not isinstance(self.encoder, (str, os.PathLike)):
            raise ValueError("encoder must be a Hugging Face model name, a folder or a file.")
        for term in self.excluded_terms():
            if not isinstance(term, str) or not words_of(term):
                raise ValueError(f"exclude takes words and phrases, but holds {term!r}.")
        from dowhy_text.neural.training import resolve_device

        resolve_device(self.device)

    def excluded_terms(self) -> tuple[str, ...]:
        if self.exclude is None:
            return ()
        return (self.exclude,) if isinstance(self.exclude, str) else tuple(self.exclude)

    def reading(self) -> Reading:
        encoder = load_encoder(EncoderId(os.fspath(self.encoder)))
        return Reading(encoder.id, tuple(sorted(self.excluded_terms())), str(self.device))

    def train(self, sample: Sample, seed: Sequence[int] = ()) -> Trained:
        """One joint fit of the propensity and the outcome."""
        from dowhy_text.neural.training import resolve_device

        rng = np.random.default_rng(
            None if self.random_state is None else [self.random_state, *seed]
        )
        standardised, shift, scale = sample.standardised()
        with one_blas_thread():
            return Trained(
                self._train(standardised, resolve_device(self.device), rng), shift, scale
            )

    def _train(self, sample: Sample, device: Any, rng: np.random.Generator) -> FoldModel:
        raise NotImplementedError


class CATR(Method):
    """Confounding-aware token rationalization (Zhang and Cai).

    Parameters
    ----------
    text : column, list of columns, "auto" or None
        Where the free text is. "auto" takes the one obvious column; None means tabular only.
    encoder : str or path
        A Hugging Face model name, a local folder, or a GloVe-format file.
    exclude : list of str
        Words and phrases that the model may not use.
    contextual : bool
        Also train gates on the encoder's token states. Costs a transformer pass over the text.
    preset : None or "paper"
        "paper" trains only the paper's network, on its objective, and bootstraps the errors.
    hsic_weight, sparsity_weight : float
        The weights of the residual-HSIC and sparsity terms.
    token_budget : float or None
        The prior share of open token gates, for a KL term. None means 0.05 in contextual mode,
        and the entropy term under the paper preset.
    cache_dir : path or None
        A folder in which to keep token states between runs.
    device : "auto", "cpu", "cuda" or "cuda:N"
    random_state : int or None
    """

    scores = ("aipw", "ipw", "or")

    def __init__(
        self,
        *,
        text: TextColumns = "auto",
        encoder: str | os.PathLike[str] = DEFAULT_ENCODER,
        exclude: str | Iterable[str] | None = None,
        contextual: bool = False,
        preset: str | None = None,
        hsic_weight: float = 1.0,
        sparsity_weight: float = 1.0,
        token_budget: float | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        device: str = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.text = text
        self.encoder = encoder
        self.exclude = exclude
        self.contextual = contextual
        self.preset = preset
        self.hsic_weight = hsic_weight
        self.sparsity_weight = sparsity_weight
        self.token_budget = token_budget
        self.cache_dir = cache_dir
        self.device = device
        self.random_state = random_state

    @property
    def reads_context(self) -> bool:
        return self.contextual or self.preset == "paper"

    def validate(self) -> None:
        check_choice("contextual", self.contextual, (True, False))
        check_number("hsic_weight", self.hsic_weight)
        check_number("sparsity_weight", self.sparsity_weight, positive=self.preset is None)
        if self.token_budget is not None:
            check_number("token_budget", self.token_budget, positive=True, below=1)
        super().validate()
        if not self.reads_context and (self.token_budget is not None or self.cache_dir is not None):
            raise ValueError('token_budget and cache_dir need contextual=True or preset="paper".')
        if self.reads_context and self.text is None:
            raise ValueError(
                'contextual=True and preset="paper" need a text column, not text=None.'
            )

    def reading(self) -> Reading:
        reading = super().reading()
        cache_dir = None if self.cache_dir is None else os.fspath(self.cache_dir)
        return Reading(reading.encoder, reading.exclude, reading.device, cache_dir)

    def _train(self, sample: Sample, device: Any, rng: np.random.Generator) -> FoldModel:
        from dowhy_text.catr.token_model import Penalties, train_token_model
        from dowhy_text.catr.word_model import train_word_model

        weights = self.hsic_weight, self.sparsity_weight
        if self.preset == "paper":
            return train_token_model(
                sample, None, Penalties(*weights, self.token_budget), device, rng
            )
        words = train_word_model(sample, *weights, device, rng)
        if not self.contextual:
            return words
        penalties = Penalties(*weights, self.token_budget or 0.05)
        return train_token_model(sample, words, penalties, device, rng)


class CTAM(Method):
    """Conditional treatment-adversarial matching (Yao et al., 2019).

    Parameters
    ----------
    text, encoder, exclude, device, random_state
        As for `CATR`.
    preset : None or "paper"
        "paper" uses mean word vectors and one neighbour, without regression adjustment.
    n_neighbors : int or None
        Matches for each row in each arm. None grows it with the data, or is 1 under the preset.
    caliper : float or None
        Leave out rows with no match this close, in the units of `matches.pairs().distance`.
    adversary_weight, distance_weight : float
        The weights of the discriminator's loss and of the group-distance loss.
    """

    scores = ("matching", "aipw", "ipw", "or")

    def __init__(
        self,
        *,
        text: TextColumns = "auto",
        encoder: str | os.PathLike[str] = DEFAULT_ENCODER,
        exclude: str | Iterable[str] | None = None,
        preset: str | None = None,
        n_neighbors: int | None = None,
        caliper: float | None = None,
        adversary_weight: float = 1.0,
        distance_weight: float = 0.1,
        device: str = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.text = text
        self.encoder = encoder
        self.exclude = exclude
        self.preset = preset
        self.n_neighbors = n_neighbors
        self.caliper = caliper
        self.adversary_weight = adversary_weight
        self.distance_weight = distance_weight
        self.device = device
        self.random_state = random_state

    def validate(self) -> None:
        if self.n_neighbors is not None:
            check_integer("n_neighbors", self.n_neighbors, 1)
        if self.caliper is not None:
            check_number("caliper", self.caliper, positive=True)
        check_number("adversary_weight", self.adversary_weight)
        check_number("distance_weight", self.distance_weight)
        super().validate()

    def _train(self, sample: Sample, device: Any, rng: np.random.Generator) -> FoldModel:
        from dowhy_text.catr.word_model import train_word_model
        from dowhy_text.ctam.model import train_matching_model

        words = None
        if self.preset is None:
            words = train_word_model(sample, 1.0, 1.0, device, rng, doubt_table=True)
        weights = self.adversary_weight, self.distance_weight
        return train_matching_model(sample, words, *weights, device, rng)
