"""Numbers and dates as people save them: "13.5%", "$52,300", "04-Mar-2021"."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import regex
from pandas.api.types import infer_dtype

from dowhy_text.arrays import Array
from dowhy_text.text.numbers import decimal_mark_of, value_of
from dowhy_text.text.spelling import normalise

FEW_LEVELS = 12  # so few values serve as a category, whatever they look like
MOSTLY = 0.7
OTHER_SCALE = 10  # times as large or small as those with a unit: bare numbers then have another

_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATED = {"datetime64", "datetime", "date"}
_GAPS = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "--", ".", "?")
BOOLEANS = {"true": "1", "false": "0"}
_AMOUNT = regex.compile(
    r"""(?<minus>\()?(?:(?<minus>[−–-])|\+)?\ ?(?<unit>[a-z]{0,2}\p{Sc}|usd|eur|gbp|chf)?\ ?
    (?<minus>[−–-])?(?<digits>\d{1,3}(?:[\ '’]\d{3})+(?:[.,]\d+)?|[.,]?\d+(?:[.,]\d+)*)
    \ ?(?<unit>[%‰°\p{Sc}\p{L}][\p{L}/\p{Sc}]*+(?<=/\p{L}+)\d|[%‰°\p{Sc}\p{L}][\p{L}/]*)?\.?\)?""",
    regex.VERBOSE,
)
_ZONE = r"(?<=\d:\d\d)((?::[\d.]+)?(?: ?[ap]m)?) ?(?:z|utc|[+-]\d\d(?::?\d\d)?)$"
_CLOCK = r"\d\d?:\d\d(?::[\d.]+)?(?: ?[ap]m)?"
_TIME = rf"(?:[t ,]+{_CLOCK} ?(?:z|utc|[+-]\d\d(?::?\d\d)?)?)?"
_YEAR_FIRST = rf"[12]\d{{3}}(?:[./-]\d\d?[./-]\d\d?{_TIME}|[/-](?:0\d|1[012]))"
_YEAR_LAST = rf"(\d\d?)[./-](\d\d?)[./-](?:\d\d|\d{{4}}){_TIME}"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_NAMED = (
    rf"(?:[a-z]{{3,9}},? )?(?:{_DAY}\W*{_MONTH}\W*\d{{2,4}}|{_MONTH}\W+(?:{_DAY}\W+)?\d{{4}}"
    rf"|\d{{4}}\W{_MONTH}\W{_DAY}){_TIME}"
)
_MONTH_ALONE = rf"\d{{4}}[/-]\d\d|{_MONTH}\W+\d{{4}}"
_LIKE_A_DATE = r"\d\d?\W+(?:de )?[^\W\d]{3,}\W+(?:de )?\d{2,4}|\d{4}年.*"

# Styles that the values of one column settle, and that later rows must be read in too.
DAY_FIRST, MONTH_FIRST, EIGHT_DIGITS = "day first", "month first", "yyyymmdd"

FROM_NUMBERS = (
    'Numbers need their unit and origin: unit="D", origin="1899-12-30" for Excel\'s, and unit="s" '
    "for Unix time. Without those they all become 1970."
)


@dataclass(frozen=True)
class Cells:
    numbers: Array  # NaN for gaps; dates in days, by UTC
    style: str = ""  # one of the three above, or the decimal mark
    local: Array | None = None  # for dates: days by the clock on the wall


def refuse_containers(column: pd.Series) -> None:
    if column.dtype == object or isinstance(column.dtype, pd.ArrowDtype):
        for kind in set(map(type, column.tolist())):
            if issubclass(kind, (list, tuple, set, dict, np.ndarray, bytes)):
                raise ValueError(
                    f"Column {column.name!r} holds {kind.__name__} values, but each cell must be "
                    'one string or number. Join lists with .str.join(" "), and decode bytes with '
                    '.str.decode("utf-8"). If they are vectors, name the column in embeddings=.'
                )


def _days(dates: pd.Series) -> Array:
    start = pd.Timestamp(0, unit="s", tz=dates.dt.tz and "UTC")  # nanoseconds span few centuries
    return ((dates - start) / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)


def _of_dates(column: pd.Series) -> Cells:
    if column.dtype == object:  # which may mix time zones
        local = column.map(lambda date: pd.Timestamp(date).tz_localize(None), "ignore")
    else:
        local = pd.to_datetime(column).dt.tz_localize(None)
    return Cells(_days(pd.to_datetime(column, utc=True)), "", _days(pd.to_datetime(local)))


def as_eight_digit_dates(numbers: Array) -> Cells | None:
    """Numbers such as 20210304, if all are dates."""
    known = numbers[~np.isnan(numbers)]
    if not ((known > 1900_00_00) & (known < 2100_00_00) & (known % 1 == 0)).all():
        return None
    dates = pd.to_datetime(pd.Series(numbers), format="%Y%m%d", errors="coerce")
    return Cells(_days(dates), EIGHT_DIGITS, _days(dates)) if dates.count() == len(known) else None


def _matching(values: pd.Series, pattern: str) -> pd.Series:
    return values.str.fullmatch(pattern).astype(bool)


def _day_order(name: Hashable, values: pd.Series) -> str:
    first, second = (values.str.extract(_YEAR_LAST).astype(float) > 12).any()
    if first == second:
        raise ValueError(
            f"Column {name!r} holds dates whose day and month could be either way round. "
            "Convert it with pd.to_datetime(..., format=...)."
        )
    return DAY_FIRST if first else MONTH_FIRST


def _check_century(name: Hashable, values: pd.Series, days: Array) -> None:
    """Pandas puts a year of two digits within 50 of today, so a birth in '45 is still to come."""
    next_year = _days(pd.Series([pd.Timestamp.now()]))[0] + 366
    if not _matching(values[days > next_year], r".*\d{4}.*").all():
        raise ValueError(
            f"Column {name!r} holds dates with years of two digits, some of which would lie in "
            "the future. Write them with their century."
        )


def _written_dates(name: Hashable, values: pd.Series, style: str) -> Cells | None:
    if _matching(values, _CLOCK).all():
        hours = _days(pd.to_datetime("1970-01-01 " + values, format="mixed", errors="coerce"))
        return None if np.isnan(hours).any() else Cells(hours)
    numbered = _matching(values, _YEAR_LAST)
    dated = numbered | _matching(values, f"{_YEAR_FIRST}|{_NAMED}")
    if dated.all() and (len(values) > FEW_LEVELS or style or not numbered.any()):
        style = style or (_day_order(name, values[numbered]) if numbered.any() else "")

        def days(texts: pd.Series) -> Array:
            texts, found = texts.str.upper(), np.full(len(texts), np.nan)
            ways = ({"format": "ISO8601"}, {"format": "mixed", "dayfirst": style == DAY_FIRST})
            for way in ways:  # the first is far quicker
                left = np.isnan(found)
                found[left] = _days(pd.to_datetime(texts[left], utc=True, errors="coerce", **way))
            return found

        if not np.isnan(found := days(values)).any():
            _check_century(name, values, found)
            return Cells(found, style, days(values.str.replace(_ZONE, r"\1", regex=True)))
    if len(values) > FEW_LEVELS and (dated | _matching(values, _LIKE_A_DATE)).mean() > MOSTLY:
        raise ValueError(
            f"Column {name!r} holds dates, but some are impossible, are not dates, or name their "
            "month in a language other than English. Convert it with pd.to_datetime."
        )
    return None


def _count_units(units: Array, numbers: Array) -> int:
    """Bare numbers share the others' unit, as 72 does beside "70 kg", unless it changes their
    meaning, as in "1.2k" and "2a", or they are on another scale, as 0.5 is beside "50%"."""
    named, is_bare = set(units) - {""}, units == ""
    if len(named) != 1 or not is_bare.any():
        return len(named)
    smaller, larger = sorted(np.median(np.abs(numbers[rows])) for rows in (is_bare, ~is_bare))
    return 2 if named <= {"a", "b", "k", "m"} or larger > OTHER_SCALE * smaller > 0 else 1


def _written_numbers(name: Hashable, values: pd.Series, style: str) -> Cells | None:
    plain = pd.to_numeric(values.replace(BOOLEANS), errors="coerce").to_numpy(float, copy=True)
    if not np.isnan(plain).any() and style != ",":
        return Cells(plain)
    found = [_AMOUNT.fullmatch(value) for value in values]
    digits = [regex.sub(r"[ '’]", "", match["digits"]) if match else "" for match in found]
    digits = [regex.sub(r"^(?=[.,])", "0", numeral) for numeral in digits]
    style = style or decimal_mark_of(digits)
    signs = [-1 if match and match["minus"] else 1 for match in found]
    numbers = np.array([value_of(numeral, style) for numeral in digits]) * signs
    numbers = np.where(np.isnan(numbers), plain, numbers)
    written = ("".join(match.captures("unit")) if match else "" for match in found)
    units = np.array([regex.sub(r"(?<=\w\w)s$", "", unit) for unit in written])  # "days" is "day"
    n_units = _count_units(units, numbers)
    if not np.isnan(numbers).any() and n_units <= 1:
        return Cells(numbers, style)
    if len(values) <= FEW_LEVELS or np.mean(~np.isnan(numbers)) <= MOSTLY:
        return None
    cause = (
        f"{np.isnan(numbers).sum():,} of its values are not, such as a word, a range or '<5'"
        if np.isnan(numbers).any()
        else f"they are in {n_units} different units"
    )
    raise ValueError(
        f"Column {name!r} is mostly numbers, but {cause}. Convert it to numbers in one unit, or "
        'use .astype("category") if they are codes.'
    )


def read_cells(column: pd.Series, style: str = "") -> Cells | None:
    """The column as floats; None if it holds labels."""
    refuse_containers(column)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype == object or isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object).where(column.notna(), None)
    kind = infer_dtype(column)
    if kind in _DATED:
        return _of_dates(column)
    if kind in ("timedelta64", "timedelta"):
        return Cells(
            (pd.to_timedelta(column) / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)
        )
    cells = Cells(column.to_numpy(float, na_value=np.nan)) if kind in _NUMERIC else None
    cells = cells or _of_strings(column, style)
    if cells is not None and style == EIGHT_DIGITS and cells.local is None:
        return as_eight_digit_dates(cells.numbers)
    return cells


def _of_strings(column: pd.Series, style: str) -> Cells | None:
    codes, values = _spellings(column)
    filled = ~values.isin(_GAPS).to_numpy()
    values = values[filled]
    if values.empty:
        return None if len(filled) > 1 else Cells(np.full(len(column), np.nan))
    cells = _written_dates(column.name, values, style if style in (DAY_FIRST, MONTH_FIRST) else "")
    cells = cells or _written_numbers(column.name, values, style if style in (".", ",") else "")
    if cells is None:
        return None

    def by_row(found: Array) -> Array:
        spread = np.full(len(filled) + 1, np.nan)
        spread[np.flatnonzero(filled)] = found
        return spread[codes]

    return Cells(
        by_row(cells.numbers), cells.style, None if cells.local is None else by_row(cells.local)
    )


def _spellings(column: pd.Series) -> tuple[Array, pd.Series]:
    """Each row's code, and the distinct values as text."""
    codes, distinct = pd.factorize(column)
    return codes, pd.Series([normalise(str(value)) for value in distinct], dtype=object)


def read_dates(column: pd.Series) -> tuple[Array, Array]:
    """For a column that must hold days: those by UTC, and by the clock on the wall."""
    refuse_containers(column)
    style, by_month = EIGHT_DIGITS, False
    if isinstance(column.dtype, pd.PeriodDtype):
        by_month = (column.dt.end_time - column.dt.start_time > pd.Timedelta(days=1)).any()
    elif column.dtype.kind != "M":
        values = _spellings(column)[1]
        by_month = _matching(values, _MONTH_ALONE).any()
        if (numbered := _matching(values, _YEAR_LAST)).any():
            style = _day_order(column.name, values[numbered])
    cells = read_cells(column, style)
    if by_month or cells is None or cells.local is None:
        raise ValueError(
            f"Column {column.name!r} must hold dates, each with its day, but some values do not. "
            f"Convert it with pd.to_datetime. {FROM_NUMBERS}"
        )
    return cells.numbers, cells.local


def has_zone(column: pd.Series) -> Array:
    """Which of some dates say what time zone they are in."""
    if isinstance(column.dtype, (np.dtypes.DateTime64DType, pd.DatetimeTZDtype)):
        return column.notna().to_numpy() & (column.dt.tz is not None)
    codes, values = _spellings(column)
    return np.r_[_matching(values, f".*{_ZONE}"), False][codes]


def has_leading_zeros(column: pd.Series) -> bool:
    """Whether some strings are written like "007", as only codes are."""
    return column.dtype.kind not in "biufmM" and any(
        isinstance(value, str) and regex.fullmatch(r"\s*0\d+\s*", value)
        for value in column.unique()
    )
