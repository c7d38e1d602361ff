"""The treatment: which arm each row is in."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.inputs.cells import refuse_containers
from dowhy_text.inputs.table import label_of, labels_of, refuse_gaps, spelling_of
from dowhy_text.stored import stored

MAX_ARMS = 20
MIN_ARM_ROWS = 10

# DoWhy's refuters rename the treatment, and some of them spoil it.
_PLACEBO_CURE = (
    ' DoWhy\'s placebo refuter does this to a float treatment: pass placebo_type="permute".'
)


@dataclass(frozen=True)
class Treatment:
    arms: Array  # 0 .. n_arms - 1
    n_arms: int

    def take(self, rows: Array) -> Treatment:
        return Treatment(self.arms[rows], self.n_arms)

    @cached_property
    def indicators(self) -> Array:
        """Rows x arms."""
        return np.eye(self.n_arms)[self.arms]

    def factual(self, by_arm: Array) -> Array:
        """From rows x arms, the entry of the arm that each row was in."""
        return by_arm[np.arange(len(self.arms)), self.arms]

    def sides(self, pair: tuple[int, int]) -> Array:
        """Rows x 2: the treated and the controls, for plain comparisons."""
        return self.indicators[:, pair]

    def residual(self, propensity: Array, treated: int) -> Array:
        """Rows x any: what the propensity leaves unexplained."""
        left = self.indicators - propensity
        return left[:, [treated]] if self.n_arms == 2 else left

    def axes(self, shares: Array) -> Array:
        """Arms x the regressors that stand for the treatment: all arms but the largest."""
        return np.delete(np.eye(self.n_arms), shares.argmax(), axis=1)

    def linear_part(self, outcomes: Array, propensity: Array, shares: Array) -> tuple[Array, Array]:
        """The part of the predicted `outcomes` that is linear in the axes: under each row's
        treatment, and on average over the treatments that it might have had."""
        return self.factual(outcomes), (propensity * outcomes).sum(axis=1)

    def loss(self, propensity: Array, weights: Array) -> float:
        """The negative log-likelihood, in nats."""
        return float(-weights @ np.log(self.factual(propensity) + 1e-12))


@stored("arms")
@dataclass(frozen=True)
class Arms:
    """The arms in order of first appearance, so that their labels cannot affect a result."""

    name: Any
    labels: list[str]  # comparable whatever the dtype
    shown: list[str]

    @property
    def levels(self) -> Array:
        """A number for each arm, whose mean under the propensities is the expected treatment."""
        return np.arange(len(self.labels))

    def code(self, value: object, role: str) -> int:
        for label in (spelling_of(value), label_of(value)):  # "1.10" may be an arm beside "1.1"
            if label in self.labels:
                return self.labels.index(label)
        raise ValueError(
            f"{role}={value!r} is not an arm of {self.name!r}, which has {self.shown}. Set "
            "treatment_value and control_value to two of these."
        )

    def pair(self, treatment_value: object, control_value: object) -> tuple[int, int]:
        pair = (
            self.code(treatment_value, "treatment_value"),
            self.code(control_value, "control_value"),
        )
        if pair[0] == pair[1]:
            raise ValueError("treatment_value and control_value are the same arm. Give two arms.")
        return pair

    def difference(self, treatment_value: object, control_value: object) -> Array:
        """The weights that turn a prediction for each arm into an effect."""
        return [1, -1] @ np.eye(len(self.labels))[list(self.pair(treatment_value, control_value))]


def read_treatment(column: pd.Series, least: int = MIN_ARM_ROWS) -> tuple[Arms, Treatment]:
    refuse_containers(column)
    name, labels = column.name, labels_of(column)
    refuse_gaps(name, "treatment", pd.Series(labels).isin(["", "inf", "-inf", "nan"]).to_numpy())
    codes, distinct = pd.factorize(labels)
    if len(distinct) > MAX_ARMS:
        raise ValueError(
            f"The treatment {name!r} has {len(distinct):,} values, so it looks continuous, but "
            f"here it must have 2 to {MAX_ARMS} arms. Merge some, as with pd.cut; or if it is a "
            'dose, make it a number and use backdoor.catr or nuisance_models(family="dml"). (In '
            "DoWhy's unobserved common cause refuter, use confounders_effect_on_treatment="
            '"binary_flip".)'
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
    return Arms(name, distinct.tolist(), shown), Treatment(codes, len(distinct))
