"""One fold for an outcome that is not seen in every row.

Two models come first, each with its own selection from the text: one of the outcome, and one of
its being seen. Together they give every row a stand-in, on which the method trains as usual.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dowhy_text.channels.base import Finding
from dowhy_text.estimation.completion import Completed, Completion
from dowhy_text.estimation.nuisances import FoldModel, Trained
from dowhy_text.inputs.incomplete import MissingOutcome, Survival, recorded
from dowhy_text.inputs.outcome import Outcome, outcome_of
from dowhy_text.inputs.sample import Sample
from dowhy_text.methods.survival import Hazards
from dowhy_text.stats.scores import FLOOR


@dataclass(frozen=True)
class Response:
    """Augmented inverse weighting for an outcome that is missing at random."""

    outcome: FoldModel
    seen: FoldModel
    floor: float
    findings: list[Finding]

    @classmethod
    def fit(cls, sample: Sample, train: Callable[[Sample], Trained]) -> Response:
        assert isinstance(sample.outcome, MissingOutcome)
        seen = 1.0 * sample.outcome.known()[0]
        response = train(replace(sample, outcome=outcome_of(seen)))
        floor = FLOOR * float(np.average(seen, weights=sample.weights))
        return cls(train(recorded(sample)).model, response.model, floor, response.choices.findings)

    def complete(self, sample: Sample) -> Completed:
        assert isinstance(sample.outcome, MissingOutcome)
        own, chance = sample.treatment.own, self.seen.predict(sample.covariates).outcome
        expected = own(self.outcome.predict(sample.covariates).outcome)
        residual = np.nan_to_num(sample.outcome.recorded - expected)
        values = expected + residual / own(chance).clip(self.floor, 1)
        return Completed(values, 1.0 * (chance < self.floor))


def train_incomplete(
    sample: Sample, train: Callable[[Sample], Trained], off: frozenset[str]
) -> Trained:
    completion: Completion = (
        Hazards.fit(sample, off)
        if isinstance(sample.outcome, Survival)
        else Response.fit(sample, train)
    )
    trained = train(replace(sample, outcome=Outcome(completion.complete(sample).values)))
    return replace(trained, completion=completion)
