"""Doubly robust survival curves, whose areas are the contrast's restricted means."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.estimation.completion import held_out_mean
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.estimation.scales import Means
from dowhy_text.inputs.incomplete import Survival
from dowhy_text.stats.scores import augmented_mean


@dataclass(frozen=True)
class SurvivalCurves:
    fit: CrossFit
    outcome: Survival

    @cached_property
    def _held_out(self) -> list[Array]:
        """Rows x steps of stand-ins, and rows x arms x steps of predictions."""
        parts = [(rows, cast(Any, own).curves) for rows, own in self.fit.completions]
        return held_out_mean(self.fit.study.sample, parts)[:2]

    @cached_property
    def _slopes(self) -> Array:
        """How far survival at each step moves with the restricted mean. Their area is 1."""
        sample = self.fit.study.sample
        centred = sample.weights * (sample.y - np.average(sample.y, weights=sample.weights))
        spread = centred @ sample.y
        return centred @ self._held_out[0] / (spread or np.inf)

    def means(self, contrast: Contrast, steps: Array) -> list[Means]:
        """The arms' chances of being free of the event after each of some steps.

        The restricted mean has the method's full models behind it, and the hazards only Cox's.
        What that adds is passed on to the curves.
        """
        (robust, predicted), area, scores = self._held_out, self.outcome.area, []
        for side, arm in enumerate(contrast.pair):
            weighting = contrast.weights[:, side], contrast.members
            by_cox = augmented_mean(area(robust), area(predicted[:, arm]), *weighting)
            added = contrast.arm_mean(side) - by_cox
            scores.append(
                [
                    augmented_mean(robust[:, step], predicted[:, arm, step], *weighting)
                    + added * slope
                    for step, slope in zip(steps, self._slopes[steps], strict=True)
                ]
            )
        parts = zip(*scores, self._slopes[steps], strict=True)
        return [Means(contrast, treated, control, slope) for treated, control, slope in parts]

    def risks(self, contrast: Contrast) -> Means:
        """Of the event by the horizon."""
        return self.means(contrast, np.array([-1]))[0].as_risks(without=1, with_event=0)
