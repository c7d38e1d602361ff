"""What the folds of one EconML fit share, although EconML deep-copies the models for each."""

from __future__ import annotations

import hashlib
import warnings
import weakref
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array, presence
from dowhy_text.estimation.identification import find_obstacle, lacks_overlap, not_identified
from dowhy_text.estimation.leaks import outcome_leaks
from dowhy_text.estimation.nuisances import Choices, Trained
from dowhy_text.inputs.dose import Dose
from dowhy_text.inputs.sample import Sample
from dowhy_text.results.phrase_tables import may_be_named
from dowhy_text.text.corpus import Corpus

FEW_BANDS_LEFT = 0.7  # with more of its bands ruled out, the confounders all but fix a row's dose
BEYOND_DOUBT = 0.75  # the share of rows without overlap at which one fold is enough


class SharedCorpus:
    """A corpus that copies share, and that a pickle holds only while `lender` is alive.

    Remote workers need the text during a fit, but a saved learner must not contain it.
    """

    def __init__(self, corpus: Corpus | None, lender: object = None) -> None:
        self.corpus = corpus
        self._lender = None if lender is None else weakref.ref(lender)

    def __deepcopy__(self, memo: dict[int, Any]) -> SharedCorpus:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        lent = self._lender is not None and self._lender() is not None
        return SharedCorpus, (self.corpus if lent else None,)


def without_rare_findings(trained: Trained, corpus: Corpus | None) -> Trained:
    """A learner is pickled with its findings, so they name only what a model file would."""
    if corpus is None or not (findings := trained.choices.findings):
        return trained
    table = pd.DataFrame(findings)
    documents = corpus.copies @ presence(corpus.mentions(table.key.tolist()))
    kept = list(compress(findings, may_be_named(table.channel, documents)))
    return replace(trained, choices=replace(trained.choices, findings=kept))


class Subjects:
    """Which rows are one subject's. EconML does not say when it asks for predictions, so each
    fold's rows are recognised by their digest."""

    def __init__(self, frame: pd.DataFrame, subjects: Array | None, parts: list[Array]) -> None:
        self._by_digest: dict[str, Array] = {}
        if subjects is not None:
            for rows in [*parts, np.arange(len(frame))]:
                self._by_digest[_digest(frame.iloc[rows])] = pd.factorize(subjects[rows])[0]

    def __deepcopy__(self, memo: dict[int, Any]) -> Subjects:
        return self

    def of(self, frame: pd.DataFrame) -> Array | None:
        return self._by_digest.get(_digest(frame)) if self._by_digest else None


def _digest(frame: pd.DataFrame) -> str:
    hashes = pd.util.hash_pandas_object(frame.astype(str), index=False)
    return hashlib.sha256(hashes.to_numpy().tobytes()).hexdigest()


class Verdict:
    """Stops a fit whose effect is not identified.

    One fold can keep a strong instrument by chance, so it takes most of them to say so.
    """

    def __init__(self, n_folds: int, never_treated: bool) -> None:
        self._n_folds, self._against = n_folds, 0
        self._never_treated, self._has_warned = never_treated, False

    def __deepcopy__(self, memo: dict[int, Any]) -> Verdict:
        return self

    def warn_of_allowances(self, choices: Choices, reads: bool) -> None:
        """Nuisance models cannot reach the learner's final stage, which makes its intervals."""
        aside = choices.phrases_set_aside or choices.columns_set_aside
        if (reads or aside) and not self._has_warned:
            self._has_warned = True
            cause = (
                "The text's meaning was read, and predictions from it leave some bias"
                if reads
                else "Possible instruments were set aside, and may leave some bias"
            )
            warnings.warn(
                f"{cause}. EconML's own estimates and intervals cannot allow for that. Take the "
                "average effect from dowhy_text.explain, or use backdoor.text_econml in DoWhy.",
                stacklevel=2,
            )

    def check(self, sample: Sample, trained: Trained) -> None:
        some = sample.take(np.arange(0, len(sample), 1 + len(sample) // 500))
        predictions = trained.model.predict(some.covariates)
        lacking = lacks_overlap(predictions.propensity, sample.shares)
        # A slope needs only some spread of doses in each row, and not every dose.
        stuck = lacking.mean(axis=1) > FEW_BANDS_LEFT
        without_overlap = float(
            np.mean(stuck if isinstance(sample.treatment, Dose) else lacking.any(axis=1))
        )
        leaks = outcome_leaks(sample, [trained.choices])
        if obstacle := find_obstacle(some, predictions, without_overlap, leaks):
            self._against += 1
            if self._against > self._n_folds / 2 or without_overlap > BEYOND_DOUBT:
                raise ValueError(not_identified(obstacle, self._never_treated))
