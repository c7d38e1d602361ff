"""Tabular confounders, as people hold them, turned into numbers."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from dowhy_text.arrays import Array
from dowhy_text.stored import stored
from dowhy_text.text.spelling import normalise, without_accents

MAX_COLUMNS = 1000
MIN_LEVEL_ROWS = 3  # rarer categories are pooled with the commonest

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATES = {"datetime64", "datetime", "date"}
_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]+)?"
_OTHER_DATE = r"\d\d?[./-]\d\d?[./-]\d{2,4}(?: [\d:]+)?"
_NUMBER_WITH_COMMA = r"[+-]?\d[\d.]*,[\d,.]+"


def refuse_containers(column: pd.Series) -> None:
    if column.dtype == object or isinstance(column.dtype, pd.ArrowDtype):
        for kind in set(map(type, column.tolist())):
            if issubclass(kind, (list, tuple, set, dict, np.ndarray, bytes)):
                raise ValueError(
                    f"Column {column.name!r} holds {kind.__name__} values, but each cell must be "
                    'one string or number. Join lists with .str.join(" "), and decode bytes with '
                    '.str.decode("utf-8").'
                )


def refuse_gaps(name: object, role: str, gaps: Array) -> None:
    if gaps.any():
        raise ValueError(
            f"The {role} {name!r} is missing or infinite in {gaps.sum():,} of {len(gaps):,} rows, "
            f"the first at position {gaps.argmax()}. Drop those rows or fill them in."
        )


def label_of(value: object) -> str:
    """One label for a category, however it is typed: True, 1 and 1.0 are all "1"."""
    label = without_accents(normalise(str(value)))
    try:
        return f"{float({'true': '1', 'false': '0'}.get(label, label)) + 0:.15g}"
    except ValueError:
        return label


def labels_of(column: pd.Series) -> Array:
    """Each row's label; "" if it is missing or blank."""
    codes, values = pd.factorize(column)
    return np.array([*map(label_of, values), ""], object)[codes]


def numbers_of(column: pd.Series) -> Array | None:
    """The column as floats, with NaN for gaps and dates in days; None if it holds labels."""
    refuse_containers(column)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype == object or isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object).where(column.notna(), None)
    kind = infer_dtype(column)
    if kind in _NUMBERS:
        return column.to_numpy(float, na_value=np.nan)
    if kind in ("timedelta64", "timedelta"):
        return (pd.to_timedelta(column) / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)
    if kind not in _DATES:
        labels = pd.Series(labels_of(column), dtype="string")
        filled = labels != ""
        numbers = pd.to_numeric(labels, errors="coerce").to_numpy(float, na_value=np.nan)
        if not np.isnan(numbers[filled]).any():
            return numbers
        if not labels[filled].str.upper().str.fullmatch(_ISO_DATE).all():
            return None
        column = labels.str.upper().where(filled)
    dates = pd.to_datetime(column, utc=True, format="ISO8601")
    return ((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(
        float, na_value=np.nan
    )


def _finite_numbers(column: pd.Series) -> Array | None:
    numbers = numbers_of(column)
    if numbers is not None and np.isinf(numbers).any():
        raise ValueError(
            f"Column {column.name!r} has infinite values. Cap them or make them missing."
        )
    return numbers


@stored("number column")
@dataclass(frozen=True)
class Number:
    """A standardised column; gaps take the median, and an indicator if training had any."""

    name: Hashable
    fill: float
    centre: float
    scale: float
    has_gaps: bool

    def encode(self, column: pd.Series) -> dict[str, Array]:
        numbers = _finite_numbers(column)
        if numbers is None:
            raise ValueError(
                f"Column {self.name!r} held numbers in training, but now holds labels."
            )
        gaps = np.isnan(numbers)
        x = ((np.where(gaps, self.fill, numbers) - self.centre) / self.scale).round(7)
        return {str(self.name): x} | ({f"{self.name} is missing": gaps} if self.has_gaps else {})


@stored("category column")
@dataclass(frozen=True)
class Category:
    """An indicator for each level but the commonest, which unseen levels join."""

    name: Hashable
    levels: list[str]

    def encode(self, column: pd.Series) -> dict[str, Array]:
        refuse_containers(column)
        codes = pd.Index(self.levels, object).get_indexer(labels_of(column))
        names = [f"{self.name} = {level or '(missing)'}" for level in self.levels]
        return {name: codes == code for code, name in enumerate(names)}


def _fit_number(name: Hashable, numbers: Array) -> Number | None:
    gaps = np.isnan(numbers)
    distinct = np.unique(numbers[~gaps])
    if len(distinct) + gaps.any() < 2:
        return None
    if len(distinct) == len(numbers) > 50 and (np.diff(distinct) == 1).all():
        warnings.warn(
            f"Column {name!r} looks like a row ID: it counts up one by one. It is adjusted for as "
            "a number. Remove it from the confounders unless the order matters.",
            stacklevel=2,
        )
    fill = float(np.median(numbers[~gaps]))
    filled = np.where(gaps, fill, numbers)
    if len(distinct) <= 2:
        return Number(name, fill, distinct[0], np.ptp(distinct) or 1.0, bool(gaps.any()))
    return Number(name, fill, filled.mean(), filled.std(), bool(gaps.any()))


def _fit_category(column: pd.Series) -> Category:
    name, counts = column.name, pd.Series(labels_of(column)).value_counts(sort=False)
    filled = pd.Series(counts.index[counts.index != ""], dtype="string")
    numeric = pd.to_numeric(filled, errors="coerce").notna() | filled.str.fullmatch(
        _NUMBER_WITH_COMMA
    )
    if len(filled) > 12 and not isinstance(column.dtype, pd.CategoricalDtype):
        if numeric.mean() > 0.7:
            raise ValueError(
                f"Column {name!r} is mostly numbers, but some values have commas or letters. "
                'Convert it with pd.to_numeric, or with .astype("category") if they are codes.'
            )
        if filled.str.fullmatch(_OTHER_DATE).all():
            raise ValueError(
                f"Column {name!r} holds dates whose day and month could be either way round. "
                "Convert it with pd.to_datetime(..., format=...)."
            )
    if (
        len(filled) > 12
        and counts[counts < MIN_LEVEL_ROWS].sum() > 0.3 * counts.drop("", errors="ignore").sum()
    ):
        raise ValueError(
            f"Column {name!r} has {len(filled):,} different values in {len(column):,} rows, too "
            "many for a category. If it is an ID, remove it from the confounders (an ID shared by "
            "several rows belongs in groups=). If it is free text, name it in text=."
        )
    levels = counts.index[counts >= MIN_LEVEL_ROWS].drop(counts.idxmax(), errors="ignore")
    return Category(name, levels.tolist())


@stored("table")
@dataclass(frozen=True)
class Table:
    """How each tabular confounder is encoded. Constant columns carry nothing and have no entry."""

    columns: list[Number | Category]

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> Table:
        columns: list[Number | Category | None] = []
        for name, column in frame.items():
            is_category = isinstance(column.dtype, pd.CategoricalDtype)
            numbers = None if is_category else _finite_numbers(column)
            columns.append(_fit_category(column) if numbers is None else _fit_number(name, numbers))
        widths = {c.name: len(c.levels) if isinstance(c, Category) else 1 for c in columns if c}
        if sum(widths.values()) > MAX_COLUMNS:
            raise ValueError(
                f"The tabular confounders come to {sum(widths.values()):,} columns, most from "
                f"{max(widths, key=widths.__getitem__)!r}; the limit is {MAX_COLUMNS:,}. Merge "
                "rare categories, or pass an ID as groups= and not as a confounder."
            )
        return cls([column for column in columns if column])

    def unscaled(self) -> Table:
        """The same columns with numbers in their own units."""
        return Table(
            [
                replace(c, centre=0.0, scale=1.0) if isinstance(c, Number) else c
                for c in self.columns
            ]
        )

    def encode(self, frame: pd.DataFrame) -> tuple[list[str], Array]:
        """The names of the encoded columns, and rows x those."""
        named = [item for c in self.columns for item in c.encode(frame[c.name]).items()]
        values = np.array([own for _, own in named], float).reshape(-1, len(frame)).T
        return [name for name, _ in named], values
