"""One estimate of a bias from two: the text's trend, and the gap that some labels show.

The bias has a part that the text shows, which the trend estimates, and a part that it does not. The
labels measure all of the second, and that share of the first which runs through them. Given the
share and the likely size of the unseen part, all is Gaussian; those two are integrated on a grid.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from scipy.stats import norm

from dowhy_text.arrays import Array

# Of the confounding that the models did learn, the labels leave this much unexplained.
UNEXPLAINED = np.linspace(0, 1, 11)[:, None]
# They leave less of the bias: it is the product of two models' errors, and labels are made for what
# is hardest to read. On simulated studies, powers from 2 to 5 did about as well.
SHARES = 1 - UNEXPLAINED**3
# The unseen part's SD, over the largest bias that the residuals allow: any order of size is as
# likely as another.
UNSEEN_SIZES = np.geomspace(0.001, 0.3, 12)


class Blend(NamedTuple):
    """The posterior mean is `trend_weight` times the trend, plus `gap_weight` times the gap."""

    trend_weight: float
    gap_weight: float
    variance: float
    share: float  # of the trend, that runs through the labels


@dataclass(frozen=True)
class BiasEvidence:
    trend: float
    trend_variance: float
    gap: float
    gap_variance: float
    largest_bias: float
    share_log_likelihood: Array  # for each of SHARES

    def blend(self) -> Blend:
        unseen = (self.largest_bias * UNSEEN_SIZES) ** 2
        covariance = SHARES * self.trend_variance + unseen
        spread = SHARES**2 * self.trend_variance + unseen + self.gap_variance + 1e-300
        surprise, gain = self.gap - SHARES * self.trend, covariance / spread
        chances = softmax(norm.logpdf(surprise, 0, np.sqrt(spread)) + self.share_log_likelihood)

        means = self.trend + gain * surprise
        variances = self.trend_variance + unseen - gain * covariance
        variances += (means - np.sum(chances * means)) ** 2
        parts = 1 - gain * SHARES, gain, variances, SHARES
        return Blend(*(float(np.sum(chances * part)) for part in parts))
