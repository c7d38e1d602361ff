"""Tabular confounders, as people hold them, turned into numbers."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import regex

from dowhy_text.arrays import Array
from dowhy_text.inputs.cells import (
    BOOLEANS,
    FEW_LEVELS,
    Cells,
    as_eight_digit_dates,
    has_leading_zeros,
    read_cells,
    refuse_containers,
)
from dowhy_text.stats.wild import fences
from dowhy_text.stored import stored
from dowhy_text.text.spelling import normalise, without_accents

MAX_COLUMNS = 1000
MAX_WILD_SHARE = 0.25
STRAY = 5.0  # standard deviations beyond the last ordinary value
MIN_LEVEL_ROWS = 3  # rarer categories are pooled with the commonest
EXACT_INTEGERS = 10**15  # a label has 15 digits, so longer codes share one even as integers


def refuse_gaps(
    name: object, role: str, gaps: Array, cure: str = "Drop those rows or fill them in."
) -> None:
    if gaps.any():
        raise ValueError(
            f"The {role} {name!r} is missing or infinite in {gaps.sum():,} of {len(gaps):,} rows, "
            f"the first at position {gaps.argmax()}. {cure}"
        )


def label_of(value: object) -> str:
    """One label for a category, however it is typed: True, 1 and 1.0 are all "1"."""
    label = without_accents(normalise(str(value)))
    try:
        return f"{float(BOOLEANS.get(label, label)) + 0:.15g}"
    except ValueError:
        return label


def spelling_of(value: object) -> str:
    """As `label_of`, but with digits as they were written: "250.10" stays so."""
    written = normalise(str(value))
    has_spelling = isinstance(value, (str, int, np.integer)) and regex.search(r"\d", written)
    return without_accents(written) if has_spelling else label_of(value)


def shared_labels(column: pd.Series) -> list[str]:
    """The labels that would merge codes, as "250.1" would merge "250.1" and "250.10"."""
    if column.dtype.kind in "bfmM":
        return []
    spellings = set(map(spelling_of, column.dropna().unique()))
    counts = Counter(map(label_of, spellings))
    shared = sorted(label for label, count in counts.items() if count > 1)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return shared
    # Whole numbers that were printed now as integers and now as floats are no codes.
    numbers = [spelling for spelling in spellings if regex.search(r"\d", spelling)]
    all_whole = all(regex.fullmatch(r"-?(0|[1-9]\d{0,14})(\.0)?", number) for number in numbers)
    return [] if all_whole else shared


def labels_of(column: pd.Series, shared: Collection[str] | None = None) -> Array:
    """Each row's label; "" if it is missing or blank.

    Values with one of the `shared` labels, by default the column's, keep their spelling.
    """
    shared = set(shared_labels(column) if shared is None else shared)
    codes, values = pd.factorize(column)
    labels = [
        spelling_of(value) if label in shared else label
        for value, label in zip(values, map(label_of, values), strict=True)
    ]
    return np.array([*labels, ""], object)[codes]


def gaps_of(column: pd.Series) -> Array:
    cells = read_cells(column)
    return labels_of(column) == "" if cells is None else np.isnan(cells.numbers)


def _finite_cells(column: pd.Series, style: str = "") -> Cells | None:
    cells = read_cells(column, style)
    if cells is not None and np.isinf(cells.numbers).any():
        raise ValueError(
            f"Column {column.name!r} has infinite values. Cap them or make them missing."
        )
    return cells


@stored("number column")
@dataclass(frozen=True)
class Number:
    """A standardised column; gaps take the median, and an indicator if training had any."""

    name: Hashable
    fill: float
    centre: float
    scale: float
    has_gaps: bool
    style: str = ""
    is_date: bool = False
    fences: tuple[float, float] = (-np.inf, np.inf)  # wild values are drawn in to these, in order
    marks_wild: bool = False

    def cells(self, column: pd.Series) -> Cells:
        if (cells := _finite_cells(column, self.style)) is None:
            raise ValueError(
                f"Column {self.name!r} held numbers in training, but now holds labels."
            )
        return cells

    def encode(self, column: pd.Series) -> dict[str, Array]:
        numbers = self.cells(column).numbers
        gaps = np.isnan(numbers)
        filled = np.where(gaps, self.fill, numbers)
        tame = filled.clip(*self.fences)
        beyond = np.log1p(np.abs(filled - tame) / self.scale)
        x = (tame - self.centre) / self.scale + np.sign(filled - tame) * beyond / (1 + beyond)
        if not self.marks_wild:  # too few to learn what they mean, so they count as typical
            x[beyond > np.log1p(STRAY)] = (self.fill - self.centre) / self.scale
        columns = {str(self.name): x.round(7)}
        columns |= {f"{self.name} is missing": gaps} if self.has_gaps else {}
        return columns | ({f"{self.name} is extreme": beyond > 0} if self.marks_wild else {})


@stored("category column")
@dataclass(frozen=True)
class Category:
    """An indicator for each level but the commonest, which unseen levels join."""

    name: Hashable
    levels: list[str]
    shared: list[str] = field(default_factory=list)  # labels whose spellings are different levels

    def _refuse_lost_spellings(self, column: pd.Series) -> None:
        values = column.dropna().unique()
        if any(isinstance(value, str) for value in values):
            return
        for value in values:
            if label_of(value) in self.shared and abs(value) < EXACT_INTEGERS:
                raise ValueError(
                    f"Column {self.name!r} held codes that differ only in how {value} is written, "
                    "but now holds numbers, which cannot tell them apart. Read it with dtype=str."
                )

    def encode(self, column: pd.Series) -> dict[str, Array]:
        refuse_containers(column)
        if self.shared:
            self._refuse_lost_spellings(column)
        codes = pd.Index(self.levels, object).get_indexer(labels_of(column, self.shared))
        names = [f"{self.name} = {level or '(missing)'}" for level in self.levels]
        return {name: codes == code for code, name in enumerate(names)}


def _fit_number(name: Hashable, cells: Cells) -> Number | None:
    if cells.local is None and not np.isnan(cells.numbers).all():
        cells = as_eight_digit_dates(cells.numbers) or cells
    numbers, is_date = cells.numbers, cells.local is not None
    gaps = np.isnan(numbers)
    distinct = np.unique(numbers[~gaps])
    if len(distinct) + gaps.any() < 2:
        return None
    if not is_date and len(distinct) == len(numbers) > 50 and (np.diff(distinct) == 1).all():
        warnings.warn(
            f"Column {name!r} looks like a row ID: it counts up one by one. It is adjusted for as "
            "a number. Remove it from the confounders unless the order matters.",
            stacklevel=2,
        )
    fill = float(np.median(numbers[~gaps]))
    kind = bool(gaps.any()), cells.style, is_date
    if len(distinct) <= 2:
        return Number(name, fill, distinct[0], np.ptp(distinct) or 1.0, *kind)
    ends = fences(numbers[~gaps], most=int(MAX_WILD_SHARE * np.sum(~gaps)))
    filled = np.where(gaps, fill, numbers)
    tame = filled[filled == filled.clip(*ends)]
    marked = len(filled) - len(tame) >= MIN_LEVEL_ROWS
    return Number(name, fill, tame.mean(), tame.std(), *kind, ends, marked)


def _fit_category(column: pd.Series) -> Category:
    name, shared = column.name, shared_labels(column)
    counts = pd.Series(labels_of(column, shared)).value_counts(sort=False)
    filled = counts.index[counts.index != ""]
    if (
        len(filled) > FEW_LEVELS
        and counts[counts < MIN_LEVEL_ROWS].sum() > 0.3 * counts.drop("", errors="ignore").sum()
    ):
        raise ValueError(
            f"Column {name!r} has {len(filled):,} different values in {len(column):,} rows, too "
            "many for a category. If it is an ID, remove it from the confounders (an ID shared by "
            "several rows belongs in groups=). If it is free text, name it in text=."
        )
    levels = counts.index[counts >= MIN_LEVEL_ROWS].drop(counts.idxmax(), errors="ignore")
    # A model file has no need to name the codes that were too rare to get a level.
    return Category(name, levels.tolist(), sorted(set(shared) & set(map(label_of, levels))))


def _numbers_of(column: pd.Series) -> Cells | None:
    """None if the column holds labels, or codes that only look like numbers."""
    if isinstance(column.dtype, pd.CategoricalDtype) or has_leading_zeros(column):
        return None
    cells = _finite_cells(column)
    if cells is None or cells.local is not None or column.dtype.kind in "biuf":
        return cells
    known = ~np.isnan(cells.numbers)
    n_numbers = len(np.unique(cells.numbers[known]))
    if column[known].nunique() == n_numbers or not (shared := shared_labels(column)):
        return cells
    if n_numbers <= FEW_LEVELS:  # as levels they are right either way
        return None
    spellings = {spelling_of(v) for v in column.dropna().unique() if label_of(v) == shared[0]}
    first, second, *_ = sorted(spellings)
    raise ValueError(
        f"Column {column.name!r} holds both {first!r} and {second!r}, which are one number but "
        "two codes. If it holds numbers, convert it with pd.to_numeric. If it holds codes, use "
        '.astype("category"); or for EconML, which drops dtypes, put a letter before each.'
    )


@stored("table")
@dataclass(frozen=True)
class Table:
    """How each tabular confounder is encoded. Constant columns carry nothing and have no entry."""

    columns: list[Number | Category]

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> Table:
        columns: list[Number | Category | None] = []
        for name, column in frame.items():
            cells = _numbers_of(column)
            columns.append(_fit_category(column) if cells is None else _fit_number(name, cells))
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
        plain: dict[str, Any] = {"centre": 0.0, "scale": 1.0, "marks_wild": False}
        plain["fences"] = (-np.inf, np.inf)
        return Table([replace(c, **plain) if isinstance(c, Number) else c for c in self.columns])

    def dates(self, frame: pd.DataFrame) -> Array:
        """Rows x the columns of dates: days by the clock on the wall."""
        dated = [
            c.cells(frame[c.name]) for c in self.columns if isinstance(c, Number) and c.is_date
        ]
        days = [cells.numbers if cells.local is None else cells.local for cells in dated]
        return np.array(days, float).reshape(-1, len(frame)).T

    def encode(self, frame: pd.DataFrame) -> tuple[list[str], Array]:
        """The names of the encoded columns, and rows x those."""
        named = [item for c in self.columns for item in c.encode(frame[c.name]).items()]
        values = np.array([column for _, column in named], float).reshape(-1, len(frame)).T
        return [name for name, _ in named], values
