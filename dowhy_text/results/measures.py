"""The effect on the scales that a paper reports. A design with more of them extends it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dowhy_text.estimation.arm_means import ArmMeans
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.stats.ratios import LOG_RATIO_PER_SD, Ratio
from dowhy_text.stats.scores import Inference

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BOUNDS = ["ci_low", "ci_high"]


def frame_of(rows: Mapping[str, Inference | Ratio], name: str | None = None) -> pd.DataFrame:
    return pd.DataFrame([row.row() for row in rows.values()], pd.Index(list(rows), name=name))


def curve_frame(points: list[Inference], index: pd.Index, name: str) -> pd.DataFrame:
    frame = pd.DataFrame([point.row() for point in points], index)
    return frame.drop(columns="p_value").rename(columns={"effect": name})


class Measures:
    template = "page.html"  # of the report
    mean_name, place = "", "in arm"  # words for it, and for the summary

    def __init__(self, contrast: Contrast) -> None:
        self.contrast, self.study = contrast, contrast.fit.study
        self._observed = contrast.sample.complete_cases()
        self.has_risks = self._observed.outcome.binary
        self.outcome_range = self._observed.y.min(), self._observed.y.max()

    @property
    def _is_risk(self) -> bool:
        return self.has_risks and np.ptp(self.outcome_range) == 1

    @property
    def scale(self) -> str:
        return "risk difference" if self._is_risk else "difference in means"

    def wording(self) -> tuple[str, float, str]:
        """For a sentence on the effect: its subject, a factor for its figures, and their unit."""
        name = self.study.outcome_name
        if self._is_risk:
            return f"the risk of {name} = {self.outcome_range[1]:g}", 100, " percentage points"
        return str(name), 1, ""

    def risks(self, contrast: Contrast) -> ArmMeans:
        return ArmMeans.of(contrast, *self.outcome_range)

    def ratio_if_defined(self, means: ArmMeans, odds: bool = False) -> Ratio:
        """Without an event in an arm, its risk is the model's guess, and the logarithm is noise."""
        seen, values = self.contrast.sample.outcome.observed()
        drawn_on = means.contrast.weights[seen] != 0
        needed = self.outcome_range if odds else self.outcome_range[1:]
        if all(drawn_on[values == value].any(axis=0).all() for value in needed):
            return means.ratio(odds)
        return Ratio(Inference(np.nan, np.inf))

    def ratio_of(self, contrast: Contrast, odds: bool = False) -> Ratio:
        name = self.study.outcome_name
        if self.has_risks:
            return self.ratio_if_defined(self.risks(contrast), odds)
        if odds:
            raise ValueError(
                f"Odds need an outcome with two values, and {name!r} has more. Use ratio, for the "
                "ratio of its means."
            )
        if self.outcome_range[0] < 0:
            raise ValueError(
                f"The outcome {name!r} has negative values, so a ratio of its means has no "
                "meaning. Use the difference, or arm_means."
            )
        return ArmMeans.of(contrast).ratio()

    def hazard_ratio_of(self, contrast: Contrast) -> Ratio:
        raise ValueError("A hazard ratio needs a time to an event: pass event= and horizon=.")

    @cached_property
    def by_arm(self) -> dict[str, tuple[Contrast, int]]:
        """For each arm, a contrast that has it, and on which side. The compared two are first."""
        contrast, shown = self.contrast, self.study.arms.shown
        found = {label: (contrast, side) for side, label in enumerate(contrast.labels)}
        for arm in contrast.other_arms:
            found[shown[arm]] = contrast.between(arm, contrast.pair[1]), 0
        return found

    @property
    def table_names(self) -> list[str]:
        """The frames that this study has, each of which is a property here."""
        if self.has_risks:
            return ["arm_means", "ratio", "odds_ratio"]
        return ["arm_means", "ratio"] if self.outcome_range[0] >= 0 else ["arm_means"]

    @cached_property
    def arm_means(self) -> pd.DataFrame:
        rows = {arm: ArmMeans.of(pair).mean(side) for arm, (pair, side) in self.by_arm.items()}
        frame = frame_of(rows, "arm").assign(p_value=np.nan)  # nobody asks whether a mean is 0
        if self.has_risks and not self.mean_name:
            frame[BOUNDS] = frame[BOUNDS].clip(*self.outcome_range)
        return frame

    @cached_property
    def ratio(self) -> pd.DataFrame:
        name = "risk ratio" if self.has_risks else "ratio of means"
        return frame_of({name: self.ratio_of(self.contrast)})

    @cached_property
    def odds_ratio(self) -> pd.DataFrame:
        return frame_of({"odds ratio": self.ratio_of(self.contrast, odds=True)})

    @cached_property
    def e_value(self) -> pd.Series:
        if self.has_risks:
            ratio = self.ratio_of(self.contrast)
        else:
            seen, effect = self._observed, self.contrast.inference
            spread = float(np.sqrt(np.cov(seen.y, aweights=seen.weights)))
            per_unit = LOG_RATIO_PER_SD / (spread or np.nan)
            value, error = per_unit * effect.value, per_unit * effect.std_error
            ratio = Ratio(replace(effect, value=value, std_error=error))
        return pd.Series(ratio.e_values(), ["estimate", "interval"], name="e_value")

    def contrasts(self, scale: str) -> pd.DataFrame:
        scales = {
            "difference": lambda contrast: contrast.inference,
            "ratio": self.ratio_of,
            "odds_ratio": lambda contrast: self.ratio_of(contrast, odds=True),
            "hazard_ratio": self.hazard_ratio_of,
        }
        if scale not in scales:  # the nearest spelling would send "risk_ratio" to the odds ratio
            raise ValueError(
                f'scale={scale!r} is not one of "difference" (of risks or means), "ratio" (of '
                'risks or means), "odds_ratio" and "hazard_ratio".'
            )
        treated, control = self.contrast.pair
        pairs = combinations([treated, *self.contrast.other_arms, control], 2)
        contrasts = [self.contrast.between(*pair) for pair in pairs]
        return frame_of({" against ".join(c.labels): scales[scale](c) for c in contrasts}, "arms")

    def named_means(self) -> pd.DataFrame:
        kind = self.mean_name or (
            "risk" if self.has_risks and self.outcome_range == (0, 1) else "mean"
        )
        return self.arm_means.add_prefix(f"{kind} {self.place} ", axis=0)

    def other_scales(self) -> pd.DataFrame:
        """What the summary and the report show beneath the estimate."""
        ratios = [self.ratio, self.odds_ratio] if self.has_risks else []
        return pd.concat([self.named_means(), *ratios]).rename_axis("measure")

    def plot(self) -> Figure:
        from dowhy_text.results.plots import plot_arm_means

        names = str(self.study.arms.name), str(self.study.outcome_name)
        return plot_arm_means(self.arm_means, *names, self.contrast.level)
