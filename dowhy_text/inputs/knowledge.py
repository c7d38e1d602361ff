"""What the researcher already knows: the chance of treatment, and confounders known in a sample."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.inputs.alignment import aligned
from dowhy_text.inputs.cells import read_cells
from dowhy_text.inputs.documents import as_list, find_column
from dowhy_text.inputs.subjects import mean_by_subject
from dowhy_text.inputs.table import Table, gaps_of
from dowhy_text.inputs.treatment import MIN_ARM_ROWS, Arms, Treatment

CHANCE_OPTIONS = ("propensity", "validation_probability")
SPARE_LABELS = 30  # beyond one for each column: the other controls take about half of these


@dataclass(frozen=True)
class Knowledge:
    """By row of a sample. Whatever the researcher does not know is None."""

    propensity: Array | None = None  # rows x arms
    labels: Array | None = None  # rows x encoded columns, with NaN outside the validation sample
    label_chance: Array | None = None  # of being in that sample, if it is not the same for all
    label_names: list[str] = field(default_factory=list)  # of the encoded columns
    label_table: Table | None = None  # by which they were encoded

    @property
    def labelled(self) -> Array:
        assert self.labels is not None
        return ~np.isnan(self.labels[:, 0])

    def take(self, rows: Array) -> Knowledge:
        arrays = {name: getattr(self, name) for name in ("propensity", "labels", "label_chance")}
        return replace(self, **{k: v[rows] for k, v in arrays.items() if v is not None})


def chance_columns(*options: object) -> list[Hashable]:
    """The columns that `propensity` and `validation_probability` name."""
    chances = [c for o in options for c in (o.values() if isinstance(o, Mapping) else [o])]
    return [chance for chance in chances if isinstance(chance, str)]


def with_rows_matched(chances: Any, option: str, match: Callable[[Any, str], Any]) -> Any:
    """`match` takes whatever has a value for each row, and a name for it."""
    if isinstance(chances, Mapping):
        return {a: with_rows_matched(c, f"{option}[{a!r}]", match) for a, c in chances.items()}
    return match(chances, option) if np.ndim(chances) else chances


def partly_known(frame: pd.DataFrame, validated: object) -> list[Hashable]:
    """The columns of `validated` that have gaps. Any other is an ordinary column."""
    names = [find_column(frame, name, "validated column") for name in as_list(validated)]
    return [name for name in dict.fromkeys(names) if gaps_of(frame[name]).any()]


def _chances(value: Any, frame: pd.DataFrame, option: str, may_be_one: bool = False) -> Array:
    """From a number, a column's name, or a value for each row."""
    name = option
    if isinstance(value, str):
        name, value = f"{option} column {value!r}", frame[find_column(frame, value, option)]
    elif isinstance(value, Real):
        name, value = f"{option}={value!r}", np.full(len(frame), value)
    cells = read_cells(aligned(value, frame, option))
    chances = np.full(len(frame), np.nan) if cells is None else cells.numbers
    if (wrong := ~((chances > 0) & ((chances <= 1) if may_be_one else (chances < 1)))).any():
        limits = "above 0 and at most 1" if may_be_one else "between 0 and 1, and neither of them"
        raise ValueError(
            f"The {name} is missing or out of range in {wrong.sum():,} of {len(wrong):,} rows. "
            f"Give probabilities {limits}, and leave out any rows that had no chance."
        )
    return chances


def read_propensity(value: Any, frame: pd.DataFrame, arms: Arms) -> Array:
    """Rows x arms."""
    if isinstance(value, Mapping):
        by_arm = {arms.code(arm, "propensity's key"): chance for arm, chance in value.items()}
        if len(by_arm) == len(arms.labels):
            columns = [_chances(by_arm[arm], frame, "propensity") for arm in sorted(by_arm)]
            if np.allclose(totals := np.sum(columns, axis=0), 1, atol=0.011):  # as 3 x 0.33 does
                return np.column_stack(columns) / totals[:, None]
    else:
        chances, n_arms = _chances(value, frame, "propensity"), len(arms.labels)
        if np.allclose(chances, 1 / n_arms, atol=0.004):
            return np.full((len(frame), n_arms), 1 / n_arms)
        if sorted(arms.labels) == ["0", "1"]:
            return np.column_stack([chances if arm == "1" else 1 - chances for arm in arms.labels])
    example = ", ".join(f"{arm!r}: ..." for arm in arms.shown)
    raise ValueError(
        f"The arms of {arms.name!r} are not 0 and 1, or their chances do not add up to 1. Give one "
        f"for each arm, as a number or a column: propensity={{{example}}}."
    )


def read_labels(
    frame: pd.DataFrame, names: list[Hashable], chance: Any, subjects: Array | None
) -> Knowledge:
    gaps = np.column_stack([gaps_of(frame[name]) for name in names])
    labelled = ~gaps.any(axis=1)
    if (partly := ~gaps.all(axis=1) & ~labelled).any():
        raise ValueError(
            f"The validated columns {names} must be known in the same rows, but {partly.sum():,} "
            "rows have only some of them. Fill those in, or make all of them missing there."
        )
    table = Table.fit(frame.loc[labelled, names]) if labelled.any() else Table([])
    varying = [column.name for column in table.columns if getattr(column, "levels", True)]
    if constant := [name for name in names if name not in varying]:
        raise ValueError(
            f"The validated column {constant[0]!r} hardly varies in the {labelled.sum():,} rows "
            "that have it. Label more rows, and record a finding's absence as 0, not as a gap."
        )
    encoded_names, encoded = table.encode(frame.loc[labelled])
    labels = np.full((len(frame), len(encoded_names)), np.nan)
    labels[labelled] = encoded
    if chance is not None:
        chance = _chances(chance, frame, "validation_probability", may_be_one=True)
        if (certain := (chance == 1) & ~labelled).any():
            raise ValueError(
                f"validation_probability is 1 in {certain.sum():,} rows that lack {names}. Label "
                "them, or give the chance that they really had."
            )
        chance = mean_by_subject(chance[:, None], subjects)[:, 0]
    return Knowledge(None, mean_by_subject(labels, subjects), chance, encoded_names, table)


def check_enough_labels(
    labels: Array, names: list[Hashable], weights: Array, treatment: Treatment, arms: Arms
) -> None:
    labelled = ~np.isnan(labels[:, 0]) & (weights > 0)
    counts = [(labelled @ treatment.sides((arm, arm))).min() for arm in range(treatment.n_arms)]
    if min(counts) < MIN_ARM_ROWS or labelled.sum() < labels.shape[1] + SPARE_LABELS:
        raise ValueError(
            f"The validated columns {names} are known in {labelled.sum():,} rows, and in "
            f"{min(counts):.0f} of those where {arms.name!r} is {arms.shown[np.argmin(counts)]}. "
            f"They need {labels.shape[1] + SPARE_LABELS} in all, and {MIN_ARM_ROWS} in each arm. "
            "Label more rows."
        )
