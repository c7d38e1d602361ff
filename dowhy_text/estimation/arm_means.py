"""Two arms' means, each by itself and as ratios, with the allowances that their difference has."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dowhy_text.estimation.contrast import Contrast
from dowhy_text.stats.ratios import Ratio, log_odds_of, log_of
from dowhy_text.stats.scores import Inference, Score


@dataclass(frozen=True)
class ArmMeans:
    contrast: Contrast
    treated: Score
    control: Score
    slopes: tuple[float, float]  # how far each moves when the contrast's mean of its arm moves by 1

    @classmethod
    def of(cls, contrast: Contrast, zero: float = 0.0, one: float = 1.0) -> ArmMeans:
        """On the scale on which the outcomes `zero` and `one` are 0 and 1."""
        slope, origin = 1 / (one - zero), Score(zero, np.zeros(len(contrast.sample)))
        treated, control = ((contrast.arm_mean(side) - origin) * slope for side in (0, 1))
        return cls(contrast, treated, control, (slope, slope))

    def _infer(self, scale: Callable[[Score, Score], Score]) -> Inference:
        # An influence passes through a scale by the chain rule, so these come out as its gradient.
        moves = np.diag(self.slopes)
        moved = scale(Score(self.treated.value, moves[0]), Score(self.control.value, moves[1]))
        return self.contrast.infer(scale(self.treated, self.control), moved.influence)

    def mean(self, side: int) -> Inference:
        return self._infer(lambda *means: means[side])

    def difference(self) -> Inference:
        return self._infer(lambda treated, control: treated - control)

    def ratio(self, odds: bool = False) -> Ratio:
        log = log_odds_of if odds else log_of
        return Ratio(self._infer(lambda treated, control: log(treated) - log(control)))
