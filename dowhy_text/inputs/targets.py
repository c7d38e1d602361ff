"""Treatment, outcome and groups, checked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.inputs.table import label_of, labels_of, numbers_of, refuse_containers

MAX_ARMS = 20
MIN_ARM_ROWS = 10

# DoWhy's refuters rename the treatment, and some of them spoil it.
_PLACEBO_CURE = (
    ' DoWhy\'s placebo refuter does this to a float treatment: pass placebo_type="permute".'
)


def _refuse_gaps(name: object, role: str, gaps: Array) -> None:
    if gaps.any():
        raise ValueError(
            f"The {role} {name!r} is missing or infinite in {gaps.sum():,} of {len(gaps):,} rows, "
            f"the first at position {gaps.argmax()}. Drop those rows or fill them in."
        )


@dataclass(frozen=True)
class Arms:
    """The arms in order of first appearance, so that their labels cannot affect a result."""

    name: Any
    labels: list[str]  # comparable whatever the dtype
    shown: list[str]

    def code(self, value: object, role: str) -> int:
        if label_of(value) not in self.labels:
            raise ValueError(
                f"{role}={value!r} is not an arm of {self.name!r}, which has {self.shown}. Set "
                "treatment_value and control_value to two of these."
            )
        return self.labels.index(label_of(value))

    def pair(self, treatment_value: object, control_value: object) -> tuple[int, int]:
        pair = (
            self.code(treatment_value, "treatment_value"),
            self.code(control_value, "control_value"),
        )
        if pair[0] == pair[1]:
            raise ValueError("treatment_value and control_value are the same arm. Give two arms.")
        return pair


def read_treatment(column: pd.Series, least: int = MIN_ARM_ROWS) -> tuple[Arms, Array]:
    """The arms, and each row's number among them."""
    refuse_containers(column)
    name, labels = column.name, labels_of(column)
    _refuse_gaps(name, "treatment", pd.Series(labels).isin(["", "inf", "-inf", "nan"]).to_numpy())
    codes, distinct = pd.factorize(labels)
    if len(distinct) > MAX_ARMS:
        raise ValueError(
            f"The treatment {name!r} has {len(distinct):,} values, so it looks continuous. It must "
            f"have 2 to {MAX_ARMS} arms: bin it with pd.cut. (In DoWhy's unobserved common cause "
            'refuter, use confounders_effect_on_treatment="binary_flip".)'
        )
    if len(distinct) < 2:
        raise ValueError(
            f"The treatment {name!r} has only one arm, so there is nothing to compare."
            + (_PLACEBO_CURE if name == "placebo" else " Include both treated and control rows.")
        )
    _, first, counts = np.unique(codes, return_index=True, return_counts=True)
    shown = [str(value).strip() for value in column.iloc[first]]
    if counts.min() < least:
        raise ValueError(
            f"Arm {shown[counts.argmin()]!r} of the treatment {name!r} has too few rows: "
            f"{counts.min()}, where each needs {least}. Merge it with another arm or drop its rows."
        )
    return Arms(name, distinct.tolist(), shown), codes


def read_outcome(column: pd.Series) -> Array:
    numbers = numbers_of(column)
    if numbers is None:
        raise ValueError(
            f"The outcome {column.name!r} holds labels. Make it a number or a boolean, as in "
            f'df[{column.name!r}] == "yes".'
        )
    _refuse_gaps(column.name, "outcome", ~np.isfinite(numbers))
    return numbers


def read_groups(column: pd.Series) -> Array:
    refuse_containers(column)
    codes = pd.factorize(column)[0]
    _refuse_gaps(column.name, "groups column", codes < 0)
    return codes


def read_weights(weights: object, n: int) -> Array:
    values = np.ones(n) if weights is None else np.asarray(weights, float)
    if values.shape != (n,) or not (np.isfinite(values) & (values >= 0)).all() or not values.any():
        raise ValueError(
            f"sample_weight must be {n} finite weights, not negative and not all zero."
        )
    return values
