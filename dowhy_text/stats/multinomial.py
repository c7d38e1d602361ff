"""Multinomial logistic regression, as one logistic fit of each class against the largest."""

from __future__ import annotations

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.stats.regression import Fit, fit_regression

PENALTY = 0.5  # a prior SD of 1.4 logits: it tames separation, and a few rows outweigh it


def fit_multinomial(
    design: Array, indicators: Array, weights: Array, offset: Array | None = None
) -> tuple[Array, dict[int, tuple[Array, Fit]]]:
    """Coefficients (columns x classes), and each class's fit with its rows.

    The design's first column is the intercept.
    """
    reference = int(np.argmax(weights @ indicators))
    penalty = np.r_[1e-3, np.full(design.shape[1] - 1, PENALTY)]
    coef, fits = np.zeros((design.shape[1], indicators.shape[1])), {}
    for k in set(range(indicators.shape[1])) - {reference}:
        rows = np.flatnonzero(indicators[:, k] + indicators[:, reference])
        start = 0.0 if offset is None else offset[rows, k] - offset[rows, reference]
        fit = fit_regression(design[rows], indicators[rows, k], weights[rows], penalty, True, start)
        coef[:, k], fits[k] = fit.coef, (rows, fit)
    return coef, fits
