"""The slope of an outcome on a treatment between rows that a kernel cannot tell apart.

Treatment and outcome are each noise plus a signal, whose variance along an eigenvector of the
kernel is a power of the eigenvalue. The signals may be correlated, which is confounding:

    treatment = its signal + noise
    outcome = slope * treatment + confounding * E[shared signal | treatment] + signal + noise

Given the signals' sizes and powers, this is a weighted regression with a normal prior on
`confounding`. Those four lie on a grid, so the posterior is a sum in closed form, and is smooth in
the data. It is narrow if either signal is absent, as the treatment's is in a trial.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from dowhy_text.arrays import Array
from dowhy_text.stats.spectrum import Spectrum

RATIOS = np.geomspace(2e-4, 4, 15)  # of a signal's variance to its noise's: each about doubles
POWERS = np.array([0.7, 0.85, 1, 1.15, 1.3, 1.6, 2])
# A power below 1 has no smooth approximation down to zero, so from here it is a straight line. It
# must reach zero: what varies between copies of one text is no signal.
LEAST_EIGENVALUE = 0.01

# The priors were chosen on simulated studies, where halving or doubling any one changed little.
POWER_SD = 0.2  # about 1, at which the kernel is the signal's own covariance
CORRELATION_SD = 0.9  # of the two signals
# A signal's size is the root of its share of the variance. Its prior is size ** shape times a
# half-normal. The treatment's leans harder to zero, as text sways many treatments not at all.
TREATMENT_SD, TREATMENT_SHAPE = 0.15, 0.4
OUTCOME_SD, OUTCOME_SHAPE = 0.45, 1.0

# More exact spectra are not asked for once a posterior moves by less than these.
SETTLED_SLOPE, SETTLED_NATS = 0.05, 0.5  # the first in its standard errors

_SHARES = RATIOS / (1 + RATIOS)


@dataclass(frozen=True)
class SlopePosterior:
    """The slope is `regression + extrapolation`."""

    regression: float  # with the outcome's signal as a random effect, unrelated to the treatment
    influence: Array  # each row's part in the error of `regression`
    extrapolation: float  # what the confounding adds
    extra_sd: float  # of the posterior, beyond the sampling error of `regression`
    evidence: float  # the log marginal likelihood, by which kernels can be compared
    treatment_evidence: float  # the same for the treatment alone, with no power preferred
    treatment_share: float  # of its variance that is signal, like the next
    outcome_share: float

    @property
    def slope(self) -> float:
        return self.regression + self.extrapolation


def _log_prior(sd: float, shape: float) -> Array:
    """Ratios x powers."""
    of_size = shape / 2 * np.log(_SHARES) + np.log1p(-_SHARES) - _SHARES / (2 * sd**2)
    # The smallest ratio stands for all those below it too, and so for no signal at all.
    of_size[0] -= np.log1p(-((RATIOS[0] / RATIOS[1]) ** (shape / 2)))
    of_power = np.log(np.gradient(POWERS)) - ((POWERS - 1) / POWER_SD) ** 2 / 2
    return of_size[:, None] + of_power


def slope_posterior(spectrum: Spectrum) -> SlopePosterior:
    """From the spectrum of two columns, the treatment and the outcome."""
    (t, y), counts, n = spectrum.coordinates.T, spectrum.counts, spectrum.counts.sum()
    eigenvalues = spectrum.eigenvalues.clip(min=0)
    shapes = eigenvalues * eigenvalues.clip(LEAST_EIGENVALUE) ** (POWERS[:, None] - 1)
    shapes /= (shapes @ counts / n)[:, None]
    # Ratios x powers x directions, in units of the noise. They serve treatment and outcome alike.
    precisions = 1 / (1 + RATIOS[:, None, None] * shapes)
    log_determinants = -np.log(precisions) @ counts
    treatment_noise = precisions @ t**2 / n
    of_treatment = -(log_determinants + n * np.log(treatment_noise)) / 2

    # From here, axes are the treatment's ratio (a) and power (p), and then the outcome's (b, q).
    # The regressor for the confounding is `shared` times the treatment's coordinates.
    covariances = np.sqrt(RATIOS[:, None, None, None] * shapes[:, None] * shapes)
    shared = covariances * precisions[:, :, None]

    def weighted_sum(values: Array) -> Array:
        return np.einsum("apqk,bqk->apbq", values, precisions, optimize=True)

    tt, ty, yy = precisions @ t**2, precisions @ (t * y), precisions @ y**2
    regression, overlap = ty / tt, weighted_sum(shared * t**2) / tt
    prior_precision = treatment_noise[:, :, None, None] / (CORRELATION_SD**2 * RATIOS[:, None])
    precision = weighted_sum(shared**2 * t**2) - overlap**2 * tt + prior_precision
    confounding = (weighted_sum(shared * t * y) - overlap * ty) / precision
    noise = np.maximum(yy - regression * ty - confounding**2 * precision, 1e-12 * yy) / n
    of_outcome = -(log_determinants + n * np.log(noise) + np.log(tt * precision / prior_precision))

    of_treatment_with_prior = of_treatment + _log_prior(TREATMENT_SD, TREATMENT_SHAPE)
    heights = of_treatment_with_prior[:, :, None, None] + of_outcome / 2
    heights += _log_prior(OUTCOME_SD, OUTCOME_SHAPE)
    posterior = np.exp(heights - (evidence := logsumexp(heights)))
    of_outcome_signal = posterior.sum(axis=(0, 1))

    slopes = regression - overlap * confounding
    slope, mean_regression = np.vdot(posterior, slopes), np.vdot(of_outcome_signal, regression)
    variance = np.vdot(posterior, (slopes - slope) ** 2 + noise * overlap**2 / precision)

    # Weighted least squares is least squares on the columns times the root of the precisions.
    roots = np.sqrt(np.tensordot(of_outcome_signal, precisions, 2))
    whitened = spectrum.to_rows((roots * [t, y - slope * t]).T)
    return SlopePosterior(
        regression=float(mean_regression),
        influence=whitened.prod(axis=1) / (roots**2 @ t**2),
        extrapolation=float(slope - mean_regression),
        extra_sd=float(np.sqrt(variance)),
        evidence=float(evidence),
        treatment_evidence=float(logsumexp(of_treatment)),
        treatment_share=float(posterior.sum(axis=(1, 2, 3)) @ _SHARES),
        outcome_share=float(of_outcome_signal.sum(axis=1) @ _SHARES),
    )


def settled_posterior(spectra: Iterable[Spectrum]) -> SlopePosterior | None:
    """From the first of some ever more exact spectra that is exact enough. Faint signals need few
    steps of the iteration, and strong ones many."""
    last = None
    for found in map(slope_posterior, spectra):
        if last is not None:
            error = np.hypot(np.linalg.norm(found.influence), found.extra_sd)
            slope_settled = abs(found.slope - last.slope) < SETTLED_SLOPE * error
            if slope_settled and abs(found.evidence - last.evidence) < SETTLED_NATS:
                return found
        last = found
    return last
