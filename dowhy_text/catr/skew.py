"""A scale on which a skewed outcome's noise is even, for choosing phrases."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.catr.working import WorkingModel
from dowhy_text.inputs.sample import Sample

OFFSETS = (0.05, 0.2, 1.0)  # of the logarithm, in standard deviations of the outcome
WORTHWHILE = 0.05  # nats a row


def evened_out(model: WorkingModel) -> Sample | None:
    """The sample with a logarithmic outcome, if the model's terms fit that clearly better.

    Under multiplicative noise, a few huge outcomes decide every test, and true words are lost
    among those that happen to share their rows.
    """
    sample, side = model.sample, model.outcome
    skew = float(side.skew[0])
    if sample.binary or abs(skew) < 0.5:
        return None
    weights, wide_part = sample.weights, side.unexplained - side.residual
    design = np.hstack([side.design, wide_part]) * np.sqrt(weights)[:, None]

    def log_likelihood(values: Array, slopes: Array) -> float:
        values = values * np.sqrt(weights)
        residual = values - design @ np.linalg.lstsq(design, values, rcond=None)[0]
        return float(np.average(np.log(slopes), weights=weights) - np.log(residual.std() + 1e-9))

    signed = np.sign(skew) * sample.outcome
    # A quantile, not the minimum, so that one stray value cannot set the scale.
    above = np.maximum(signed - np.quantile(signed, 0.005), 0)
    fits = {d: log_likelihood(np.log(above + d), 1 / (above + d)) for d in OFFSETS}
    offset = max(fits, key=fits.__getitem__)
    if fits[offset] < log_likelihood(above, np.ones(len(above))) + WORTHWHILE or not above.any():
        return None
    return replace(sample, outcome=np.sign(skew) * np.log(above + offset)).standardised()[0]
