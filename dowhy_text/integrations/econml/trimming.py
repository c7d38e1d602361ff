"""The population that a DR learner with a `trimming_threshold` speaks for."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.estimation.estimand import Estimand


def kept_rows(learner: Any, propensity: Array) -> Array:
    """A mask, from the propensities (rows x arms) that the learner was given.

    The learner tells how many rows it trimmed but not its threshold, which can be automatic.
    """
    n_trimmed = getattr(learner, "n_samples_trimmed_", 0)
    return np.argsort(np.argsort(propensity.min(axis=1), kind="stable")) >= n_trimmed


def trimmed(estimand: Estimand, kept: Array) -> Estimand:
    if kept.all() or estimand.new_rows is not None:
        return estimand
    return replace(estimand.within(kept), name=f"{estimand.name} after trimming")
