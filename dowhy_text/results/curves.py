"""Survival and dose-response curves, as frames. Their bands are intervals at each point."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from dowhy_text.arrays import Array
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.dose_contrast import DoseContrast
from dowhy_text.estimation.survival import SurvivalCurves
from dowhy_text.stats.scores import Inference

N_DOSES = 41
OUTER_DOSES = 0.025  # the curve leaves out this share at each end, where few rows hold it
BOUNDS = ["ci_low", "ci_high"]


def _curve(points: list[Inference], index: pd.Index, name: str) -> pd.DataFrame:
    frame = pd.DataFrame([point.row() for point in points], index)
    return frame.drop(columns="p_value").rename(columns={"effect": name})


def survival_curve(curves: SurvivalCurves, contrast: Contrast, side: int) -> pd.DataFrame:
    times = curves.outcome.times
    points = [means.mean(side) for means in curves.means(contrast, np.arange(len(times)))]
    frame = _curve(points, pd.Index(times, name="time"), "survival")
    if not contrast.obstacle:
        # A doubly robust curve can rise a little. The nearest that never does is closer to the
        # truth, and has the same area (Westling, van der Laan and Carone, 2020).
        widths = np.r_[np.diff(times), 1e-9 * times[-1]]
        for name in ("survival", *BOUNDS):
            falling = isotonic_regression(frame[name], weights=widths, increasing=False).x
            frame[name] = falling.clip(0, 1)
    return frame


def doses_to_show(contrast: DoseContrast) -> Array:
    ends = np.quantile(contrast.dose.values, [OUTER_DOSES, 1 - OUTER_DOSES])
    even = np.linspace(ends[0], ends[1], N_DOSES)
    rounded = even.round(2 - int(np.floor(np.log10(np.ptp(ends) or 1)))).clip(*ends)
    return np.union1d(rounded, contrast.doses)


def dose_response(contrast: DoseContrast) -> pd.DataFrame:
    """nan at the doses that have no support."""
    doses = doses_to_show(contrast)
    points = [contrast.at(dose) for dose in doses]
    frame = _curve(points, pd.Index(doses, name="dose"), "mean")
    frame["unadjusted"] = [contrast.unadjusted_at(dose).value for dose in doses]
    return frame.assign(supported=frame["mean"].notna())
