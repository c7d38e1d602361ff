"""The way from the unadjusted difference to the estimate, by channel."""

from __future__ import annotations

import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.dose_contrast import DoseContrast
from dowhy_text.stats.dose_curve import Smoother

WEIGHTING = "weighting and the rest"


def _comparison(contrast: Contrast) -> Array:
    """Each row's coefficient in the unadjusted difference, which is linear in the outcome."""
    weights = contrast.estimand.compared(contrast.sample)
    if isinstance(contrast, DoseContrast):
        smoother = Smoother(contrast.dose.values, weights, contrast.smoother.n_knots)
        return smoother.shares(contrast.doses[0]) - smoother.shares(contrast.doses[1])
    arms = contrast.sample.indicators[:, contrast.pair] * weights[:, None]
    return arms / arms.sum(axis=0) @ [1, -1]


def adjustment_by_channel(contrast: Contrast) -> pd.Series:
    """The unadjusted difference in what each channel predicts; and last, all that is left."""
    comparison = _comparison(contrast)
    sources = contrast.fit.predictions.contributions
    parts = pd.Series({source: added @ comparison for source, added in sources.items()})
    parts[parts.abs() < 1e-9 * contrast.sample.y.std()] = 0
    parts[WEIGHTING] = contrast.unadjusted.value - contrast.inference.value - parts.sum()
    return parts.rename_axis("channel")
