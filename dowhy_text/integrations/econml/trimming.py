"""The population that a DR learner with a `trimming_threshold` speaks for."""

from __future__ import annotations

from dataclasses import replace

from dowhy_text.arrays import Array
from dowhy_text.estimation.estimand import Estimand


def trimmed(estimand: Estimand, kept: Array) -> Estimand:
    if kept.all() or estimand.new_rows is not None:
        return estimand
    return replace(estimand.within(kept), name=f"{estimand.name} after trimming")
