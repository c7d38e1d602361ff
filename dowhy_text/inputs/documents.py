"""Find the free-text columns of a frame, and make one document of each row."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from numbers import Integral

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from dowhy_text.inputs.cells import refuse_containers
from dowhy_text.options import suggestion
from dowhy_text.text.rules import COLUMN_BREAK
from dowhy_text.text.texts import Texts
from dowhy_text.text.tokens import words_of

MAX_CHARACTERS = 10_000_000
OPENING = 400  # characters, by which a value is judged to be free text


def as_list(columns: object) -> list[Hashable]:
    if isinstance(columns, (list, tuple, set, pd.Index, np.ndarray)):
        return list(columns)
    return [] if columns is None else [columns]


def _strings(column: pd.Series) -> pd.Series:
    """A column that already holds strings is not copied."""
    if not isinstance(column.dtype, pd.StringDtype):
        refuse_containers(column)
        if infer_dtype(column.dropna()) in ("integer", "floating", "boolean") and column.count():
            raise ValueError(
                f"The text column {column.name!r} holds numbers. Point text= at the free text."
            )
        cells = column.astype(object).where(column.notna(), "")
        column = pd.Series(list(map(str, cells)), dtype=object, name=column.name)
    column = (column.fillna("") if column.hasnans else column).reset_index(drop=True)
    if (longest := column.str.len().max()) > MAX_CHARACTERS:
        raise ValueError(
            f"Column {column.name!r} has a document of {longest:,} characters; the limit is "
            f"{MAX_CHARACTERS:,}. Keep the sections that were written before treatment."
        )
    if column.str.contains(COLUMN_BREAK, regex=False).any():
        return column.str.replace(COLUMN_BREAK, " ")
    return column


def is_free_text(column: pd.Series) -> bool:
    """Whether a column's values run to several words, and are too varied to be labels."""
    if column.dtype.kind in "biufmM":
        return False
    try:
        refuse_containers(column)
    except ValueError:  # which is for whoever reads the column to raise: it may go unused
        return False
    given = column.dropna()
    if isinstance(given.dtype, pd.StringDtype) and given.str.len().mean() > OPENING:
        given = given.str.slice(0, OPENING)  # so that long records are not copied whole
    values = given.unique()
    spread = values[:: max(1, len(values) // 40)]
    words = [
        words_of(value[:OPENING]) for value in spread if isinstance(value, str) and value.strip()
    ]
    length = np.mean([sum(word[0].isalpha() for word in value) for value in words] or [0])
    return bool(length >= 6 or (length >= 2.5 and len(values) > max(12, column.count() / 20)))


def _holds_words(column: pd.Series) -> bool:
    """Whether most of a column's values are strings of several words."""
    values = [value for value in column.dropna().unique()[:200] if isinstance(value, str)]
    lengths = [sum(word[0].isalpha() for word in words_of(value[:OPENING])) for value in values]
    return bool(np.mean(lengths or [0]) > 1.5)


def text_columns(frame: pd.DataFrame, text: object, optional: bool = False) -> list[Hashable]:
    """The columns of `frame` that the `text` option means. If `optional`, "auto" may find none."""
    if text is None:
        return []
    unnamed = isinstance(frame.columns, pd.RangeIndex)
    names = as_list(text)
    automatic = names == ["auto"] and "auto" not in frame
    if automatic or (unnamed and all(isinstance(name, str) for name in names)):
        found = [name for name, column in frame.items() if is_free_text(column)]
        if not automatic and len(found) < len(names):  # short texts, whose names were lost
            worded = [name for name, column in frame.items() if _holds_words(column)]
            found = worded if len(worded) == len(names) else found
        if len(found) == len(names) or (automatic and optional and not found):
            return found
        how = "its position in [X, W]" if unnamed else "its name"
        cure = f"Give {how} as text=, or a list for several, or text=None for tabular data only."
        if len(found) > 1:
            raise ValueError(f"Several columns hold free text: {found}. {cure}")
        if unnamed and not found:
            cure += " DoWhy's backdoor.econml.* methods one-hot the text: use backdoor.text_econml."
        raise ValueError(f"No column is obviously free text. {cure}")
    return list(dict.fromkeys(find_column(frame, name, "text column") for name in names))


def sole_or_text_columns(frame: pd.DataFrame, text: object) -> list[Hashable]:
    """For a transformer, whose one column is the text whatever its name or length."""
    return list(frame) if frame.shape[1] == 1 else text_columns(frame, text)


def find_column(frame: pd.DataFrame, name: Hashable, role: str) -> Hashable:
    """By its name, or else by its position."""
    is_place = isinstance(name, Integral) and -frame.shape[1] <= int(name) < frame.shape[1]
    if name not in frame and not is_place:
        raise ValueError(
            f"The {role} {name!r} is not among the columns {list(frame.columns)[:20]}."
            + suggestion(name, frame.columns)
        )
    return name if name in frame else frame.columns[name]


def documents_of(frame: pd.DataFrame, columns: Sequence[Hashable]) -> Texts:
    """Blank and missing cells are empty documents."""
    first, *others = [_strings(frame[name]) for name in columns] or [pd.Series(dtype=object)]
    return Texts(first.str.cat(others, f" {COLUMN_BREAK} ") if others else first)
