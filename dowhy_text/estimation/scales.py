"""Two arms' means, each by itself and as ratios, with the allowances that their difference has."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dowhy_text.estimation.contrast import Contrast
from dowhy_text.stats.ratios import Ratio, log_odds_of, log_of
from dowhy_text.stats.scores import Inference, Score


@dataclass(frozen=True)
class Means:
    contrast: Contrast
    treated: Score
    control: Score
    unit: float = 1.0  # how far their difference moves when the contrast's effect moves by 1

    @classmethod
    def of(cls, contrast: Contrast) -> Means:
        return cls(contrast, contrast.arm_mean(0), contrast.arm_mean(1))

    def as_risks(self, without: float, with_event: float) -> Means:
        """For an outcome that takes these two values."""
        span = with_event - without
        treated, control = (
            Score((own.value - without) / span, own.influence / span)
            for own in (self.treated, self.control)
        )
        return replace(self, treated=treated, control=control, unit=self.unit / span)

    def _infer(self, scale: Callable[[Score, Score], Score]) -> Inference:
        # An influence passes through a scale by the chain rule, so these come out as its gradient.
        moves = self.unit * np.eye(2)
        moved = scale(Score(self.treated.value, moves[0]), Score(self.control.value, moves[1]))
        return self.contrast.infer(scale(self.treated, self.control), moved.influence)

    def mean(self, side: int) -> Inference:
        return self._infer(lambda *means: means[side])

    def difference(self) -> Inference:
        return self._infer(lambda treated, control: treated - control)

    def ratio(self) -> Ratio:
        return Ratio(self._infer(lambda treated, control: log_of(treated) - log_of(control)))

    def odds_ratio(self) -> Ratio:
        return Ratio(
            self._infer(lambda treated, control: log_odds_of(treated) - log_odds_of(control))
        )
