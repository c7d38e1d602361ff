"""An outcome that is missing at random, given the treatment, the table and the text."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.channels.base import Finding
from dowhy_text.designs.dose.design import DoseResponse
from dowhy_text.designs.incomplete import IncompleteDesign, IncompleteOutcome
from dowhy_text.estimation.nuisances import FoldModel, Trained
from dowhy_text.estimation.study import Study
from dowhy_text.inputs.outcome import outcome_numbers, outcome_of
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.table import refuse_gaps
from dowhy_text.inputs.treatment import MIN_ARM_ROWS
from dowhy_text.methods.base import Method
from dowhy_text.stats.scores import FLOOR


@dataclass(frozen=True)
class OutcomeWithGaps(IncompleteOutcome):
    loss_name = "a missing outcome"
    cure = "Choose target_units for which the outcome was sometimes recorded"

    recorded: Array  # with nan for gaps

    def take(self, rows: Array) -> Self:
        return replace(super().take(rows), recorded=self.recorded[rows])

    def observed(self) -> tuple[Array, Array]:
        seen = ~np.isnan(self.recorded)
        return seen, self.recorded[seen]


@dataclass(frozen=True)
class Response:
    """Augmented inverse weighting by the chance of being observed."""

    outcome: FoldModel
    observed: FoldModel
    floor: float
    findings: list[Finding]

    def complete(self, sample: Sample) -> tuple[Array, Array]:
        factual, (seen, recorded) = sample.treatment.factual, sample.outcome.observed()
        chance = self.observed.predict(sample.covariates).outcome
        values = factual(self.outcome.predict(sample.covariates).outcome)
        values[seen] += (recorded - values[seen]) / factual(chance)[seen].clip(self.floor, 1)
        return values, chance < self.floor


class MissingOutcomes(IncompleteDesign):
    losses = "missing outcomes"

    def read_outcome(self, column: pd.Series) -> OutcomeWithGaps:
        values = outcome_numbers(column, self.check_codes)
        refuse_gaps(column.name, "outcome", np.isinf(values), "Make infinite values missing.")
        return OutcomeWithGaps(values, values)

    def check(self, study: Study, method: Method) -> None:
        sample, arms = study.sample, study.arms
        counts = (sample.outcome.observed()[0] & (sample.weights > 0)) @ sample.indicators
        if counts.min() < MIN_ARM_ROWS:
            raise ValueError(
                f"The outcome {study.outcome_name!r} is recorded in {counts.min():.0f} rows where "
                f"{arms.name!r} is {arms.shown[counts.argmin()]}, and needs {MIN_ARM_ROWS}. Merge "
                "that arm with another, or add rows."
            )
        super().check(study, method)

    def for_screening(self, sample: Sample) -> Sample:
        return super().for_screening(sample).complete_cases()

    def fit_completion(
        self, method: Method, sample: Sample, train: Callable[[Sample], Trained]
    ) -> Response:
        seen = sample.outcome.observed()[0].astype(float)
        response = train(replace(sample, outcome=outcome_of(seen)))
        outcome = train(sample.complete_cases())
        floor = FLOOR * float(np.average(seen, weights=sample.weights))
        return Response(outcome.model, response.model, floor, response.choices.findings)

    def in_words(self, sample: Sample) -> str:
        return (
            f"The {np.sum(~sample.outcome.observed()[0]):,} missing outcomes were completed by "
            "doubly robust pseudo-outcomes. This assumes that they are missing at random, given "
            f"the treatment and the confounders. {super().in_words(sample)}"
        ).strip()

    def describe_losses(self, sample: Sample) -> dict[str, str]:
        count = f"{np.count_nonzero(~sample.outcome.observed()[0]):,} of {len(sample):,}"
        return {"Missing outcomes": f"{count}, taken to be missing at random"}


class DoseWithMissingOutcomes(MissingOutcomes, DoseResponse):
    """The first fills the gaps, with models that the second trains."""
