"""The outcome, which supplies its own link, loss and standard scale."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.inputs.cells import read_cells
from dowhy_text.inputs.table import refuse_gaps
from dowhy_text.stats.links import Identity, Link, Logit
from dowhy_text.stats.regression import loss
from dowhy_text.stats.wild import fences, missing_value_codes

ROWS_PER_STRAY = 200
_MISSING_CURE = (
    "Leaving such rows out can bias the effect. If the confounders and the treatment explain which "
    'are missing, pass missing_outcome="at_random" to backdoor.catr, backdoor.ctam or '
    "backdoor.text_econml."
)


@dataclass(frozen=True)
class Outcome:
    """A number."""

    link: ClassVar[Link] = Identity()
    binary: ClassVar[bool] = False
    cure: ClassVar[str] = ""  # for too many rows whose like never show their outcome

    values: Array

    def take(self, rows: Array) -> Self:
        return replace(self, values=self.values[rows])

    def observed(self) -> tuple[Array, Array]:
        """A mask of the rows whose outcome was seen, and those outcomes as they were recorded."""
        return np.ones(len(self.values), bool), self.values

    def observed_amounts(self) -> Array:
        """The observed outcomes in the units of the effect."""
        return self.observed()[1]

    def never_observed(self, pair: tuple[int, int], members: Array) -> tuple[float, str]:
        """The share of a target whose like almost never show their outcome, and that in words."""
        return 0.0, ""

    def loss(self, mean: Array, weights: Array) -> float:
        """The negative log-likelihood of a standardised outcome, in nats."""
        return loss(self.link.linear(mean), self.values, weights, self.link.logistic)

    def _shift_and_scale(self, weights: Array) -> tuple[float, float]:
        shift = np.average(self.values, weights=weights)
        variance = np.average((self.values - shift) ** 2, weights=weights)
        return shift, np.sqrt(variance) if np.ptp(self.values) else 1.0

    def standardised(self, weights: Array) -> tuple[Self, float, float]:
        """The outcome on the scale that training assumes, and the shift and scale that undo it."""
        # A stray value is not for the models to learn. The effect's scores still see it.
        ends = fences(self.values, most=1 + len(self.values) // ROWS_PER_STRAY)
        tame = replace(self, values=self.values.clip(*ends))
        shift, scale = tame._shift_and_scale(weights)
        # Rounding makes every scale of the outcome the same problem, to the last bit.
        values = ((tame.values - shift) / scale).round(7)
        return replace(self, values=values), float(shift), float(scale)


@dataclass(frozen=True)
class BinaryOutcome(Outcome):
    """Any two numbers, which training takes as 0 and 1."""

    link = Logit()
    binary = True

    levels: tuple[float, float]

    def _shift_and_scale(self, weights: Array) -> tuple[float, float]:
        return self.levels[0], self.levels[1] - self.levels[0]


def outcome_of(values: Array) -> Outcome:
    levels = np.unique(values)
    return BinaryOutcome(values, (levels[0], levels[1])) if len(levels) == 2 else Outcome(values)


def _refuse_codes(name: object, values: Array) -> None:
    if len(codes := missing_value_codes(values)):
        coded, listed = np.isin(values, codes), ", ".join(f"{code:.10g}" for code in codes)
        raise ValueError(
            f"The outcome {name!r} runs from {values[~coded].min():g} to {values[~coded].max():g}, "
            f'but {coded.sum():,} rows have {listed}, which looks like a code for "no answer". If '
            f"so, make those missing, as in df[{name!r}].mask(df[{name!r}].isin([{listed}])), and "
            'pass missing_outcome="at_random". If the values are real, move them off the code '
            f"with df[{name!r}].astype(float) + 1e-6, which changes no effect."
        )


def outcome_numbers(column: pd.Series, check_codes: bool = True) -> Array:
    if (cells := read_cells(column)) is None:
        raise ValueError(
            f"The outcome {column.name!r} holds labels. Make it a number or a boolean, as in "
            f'df[{column.name!r}] == "yes".'
        )
    if check_codes:
        _refuse_codes(column.name, cells.numbers[np.isfinite(cells.numbers)])
    return cells.numbers


def read_outcome(column: pd.Series, check_codes: bool = True) -> Outcome:
    values = outcome_numbers(column, check_codes)
    refuse_gaps(column.name, "outcome", ~np.isfinite(values), _MISSING_CURE)
    return outcome_of(values)
