"""A scale on which a skewed outcome's noise is even, for choosing phrases."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.inputs.outcome import Outcome
from dowhy_text.inputs.sample import Sample
from dowhy_text.selection.joint_model import JointModel

MIN_SKEW = 0.5  # below this, no logarithm gains enough to be worth trying
OFFSETS = (0.05, 0.2, 1.0)  # of the logarithm, in the outcome's SDs: from strong to mild
WORTHWHILE = 0.05  # nats a row, which pay for a second search


def on_log_scale(model: JointModel) -> Sample | None:
    """The sample with a logarithmic outcome, if the model's terms fit that clearly better.

    Under multiplicative noise, a few huge outcomes decide every test, and true words are lost
    among those that happen to share their rows.
    """
    sample, skew = model.sample, float(model.outcome.skew[0])
    if sample.outcome.binary or abs(skew) < MIN_SKEW:
        return None
    weights = sample.weights
    design = model.outcome.with_ridge * np.sqrt(weights)[:, None]

    def log_likelihood(values: Array, slopes: Array) -> float:
        values = values * np.sqrt(weights)
        residual = values - design @ np.linalg.lstsq(design, values, rcond=None)[0]
        return float(np.average(np.log(slopes), weights=weights) - np.log(residual.std() + 1e-9))

    signed = np.sign(skew) * sample.y
    # A quantile, not the minimum, so that one stray value cannot set the scale.
    above = np.maximum(signed - np.quantile(signed, 0.005), 0)
    fits = {d: log_likelihood(np.log(above + d), 1 / (above + d)) for d in OFFSETS}
    offset = max(fits, key=fits.__getitem__)
    if fits[offset] < log_likelihood(above, np.ones(len(above))) + WORTHWHILE or not above.any():
        return None
    logged = Outcome(np.sign(skew) * np.log(above + offset))
    return replace(sample, outcome=logged).standardised()[0]
