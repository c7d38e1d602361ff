"""What censored and missing outcomes have in common.

Each fold first models the outcome and its being observed. Together those give every row a doubly
robust pseudo-outcome, on which the method trains as usual. The held-out ones are then scored.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.base import Finding
from dowhy_text.channels.offered import SELECTED_FROM_TEXT
from dowhy_text.designs.base import StudyDesign
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.crossfit import Repeat
from dowhy_text.estimation.nuisances import Trained
from dowhy_text.inputs.outcome import Outcome
from dowhy_text.inputs.sample import Sample
from dowhy_text.methods.base import Method
from dowhy_text.results.phrase_tables import MIN_DOCUMENTS, describe
from dowhy_text.results.rationale import CONSISTENT

N_PHRASES = 8
CLEAR_Z = 2.0  # a phrase's importance, times the root of the rows, is about its z-score


@dataclass(frozen=True)
class IncompleteOutcome(Outcome):
    """Its `values` are what was recorded until cross-fitting, and the pseudo-outcomes after it."""

    loss_name: ClassVar[str]

    # Rows x arms, once cross-fitted: how much of a row's outcome could only be extrapolated.
    extrapolated: Array | None = field(default=None, kw_only=True)

    def never_observed(self, pair: tuple[int, int], members: Array) -> tuple[float, str]:
        assert self.extrapolated is not None
        share = float(np.average(self.extrapolated[:, pair].max(axis=1), weights=members))
        return share, (
            f"for {share:.0%} of the rows in question {self.loss_name} is all but certain, so "
            "their outcome can only be extrapolated"
        )


class Completion(Protocol):
    """One fold's models of the outcome, and of its being observed."""

    @property
    def findings(self) -> list[Finding]:
        """What in the text predicts being observed."""

    def complete(self, sample: Sample) -> tuple[Array, Array]:
        """Each row's pseudo-outcome, and its `IncompleteOutcome.extrapolated`."""


@dataclass(frozen=True)
class CompletedFold(Trained):
    completion: Completion


def completions(repeats: list[Repeat]) -> list[tuple[Array, Completion]]:
    """Each fold's held-out rows, and its models for them."""
    return [
        (np.flatnonzero(repeat.folds == number), fold.completion)
        for repeat in repeats
        for number, fold in enumerate(repeat.trained)
        if isinstance(fold, CompletedFold)
    ]


def held_out_mean(
    sample: Sample, repeats: list[Repeat], compute: Callable[[Completion, Sample], Sequence[Array]]
) -> list[Array]:
    """Some arrays, each row's from the folds that held it out, averaged over the repeats."""
    totals: list[Array] = []
    for rows, completion in completions(repeats):
        parts = compute(completion, sample.take(rows))
        totals = totals or [np.zeros((len(sample), *part.shape[1:])) for part in parts]
        for total, part in zip(totals, parts, strict=True):
            total[rows] += part / len(repeats)
    return totals


class IncompleteDesign(StudyDesign):
    in_the_papers = False

    def fit_completion(
        self, method: Method, sample: Sample, train: Callable[[Sample], Trained]
    ) -> Completion:
        raise NotImplementedError

    def describe_losses(self, sample: Sample) -> dict[str, str]:
        raise NotImplementedError

    def train(self, method: Method, sample: Sample, seed: Sequence[int]) -> Trained:
        def train(complete: Sample) -> Trained:
            return super(IncompleteDesign, self).train(method, complete, seed)

        completion = self.fit_completion(method, sample, train)
        trained = train(replace(sample, outcome=Outcome(completion.complete(sample)[0])))
        return CompletedFold(trained.model, trained.choices, completion)

    def completed(self, sample: Sample, repeats: list[Repeat]) -> Sample:
        assert isinstance(sample.outcome, IncompleteOutcome)
        values, share = held_out_mean(sample, repeats, lambda fold, rows: fold.complete(rows))
        return replace(sample, outcome=replace(sample.outcome, values=values, extrapolated=share))

    def facts(self, contrast: Contrast) -> dict[str, str]:
        """What was not observed, and which phrases were used to allow for it."""
        fit, outcome = contrast.fit, contrast.sample.outcome
        assert isinstance(outcome, IncompleteOutcome)
        least = CLEAR_Z / np.sqrt(len(contrast.sample))  # some predict only the treatment
        folds = Counter[str]()
        for _, completion in completions(fit.repeats):
            clear = (f for f in completion.findings if f.importance > least)
            folds.update(
                list(dict.fromkeys(f.key for f in clear if f.channel in SELECTED_FROM_TEXT))
            )
        keys = [key for key, n in folds.most_common() if n >= CONSISTENT * len(fit.trained)]
        table = describe(fit.study, contrast.pair, keys)
        phrases = ", ".join(table.phrase[table.documents >= MIN_DOCUMENTS].head(N_PHRASES))
        predicting = {f"Phrases that predict {outcome.loss_name}": phrases}
        return self.describe_losses(contrast.sample) | predicting
