"""The rows of a hospital's export: from a frame, from Parquet, or in batches."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from dowhy_text.arrays import Array
from dowhy_text.inputs.cells import refuse_containers
from dowhy_text.inputs.documents import documents_of
from dowhy_text.inputs.table import refuse_gaps
from dowhy_text.options import suggestion

type NoteSource = pd.DataFrame | str | os.PathLike[str] | Iterable[pd.DataFrame] | Any

ROWS_AT_ONCE = 10_000


def one_column(frame: pd.DataFrame, role: str, option: str, name: Hashable) -> pd.Series:
    if (count := list(frame.columns).count(name)) != 1:
        hint = "" if count else suggestion(name, frame.columns)
        raise ValueError(
            f"The {role} have {count} columns named {name!r}, and need one. Set {option}= to its "
            f"name.{hint}"
        )
    return frame[name]


def _ids(column: pd.Series, as_numbers: bool) -> Array:
    """As strings, in which 7, 7.0 and "7" agree; and "007" too, if `as_numbers`."""
    codes, values = pd.factorize(column)
    digits = re.compile(r"0*(\d+)(?:\.0+)?" if as_numbers else r"(\d+)(?:\.0+)?")
    ids = []
    for value in values.to_numpy():
        if isinstance(value, (float, np.floating)):
            if np.spacing(np.abs(value)) > 1:
                raise ValueError(
                    f"Column {column.name!r} holds ids as floats, which have lost their last "
                    "digits. Read it again with dtype=str."
                )
            value = np.format_float_positional(value, trim="-")
        whole = digits.fullmatch(written := str(value).strip())
        ids.append(whole[1] if whole else written)
    return np.array([*ids, ""], object)[codes]


def _has_numbers(column: pd.Series) -> bool:
    refuse_containers(column)
    return any(isinstance(value, Real) for value in column.dropna().unique())


def _subjects_ids(column: pd.Series, as_numbers: bool) -> pd.Index:
    known = pd.Index(_ids(column, as_numbers), object)
    refuse_gaps(column.name, "subjects' id", known == "")
    if known.has_duplicates:
        raise ValueError(
            f"Column {column.name!r} repeats an id in {known.duplicated().sum():,} rows of the "
            "subjects. Keep one row for each, such as their first index date."
        )
    return known


def _frames(notes: NoteSource, names: dict[str, Hashable]) -> Iterator[pd.DataFrame]:
    if isinstance(notes, (str, os.PathLike)):
        notes = pyarrow.dataset.dataset(notes, partitioning="hive")
    if isinstance(notes, pyarrow.dataset.Dataset):
        for option, name in names.items():
            one_column(pd.DataFrame(columns=notes.schema.names), "notes", option, name)
        notes = notes.to_batches(columns=list(names.values()), batch_size=ROWS_AT_ONCE)
    elif isinstance(notes, pd.DataFrame):
        notes = [notes]
    elif hasattr(notes, "__arrow_c_stream__"):
        notes = pa.RecordBatchReader.from_stream(notes)
    for batch in notes if isinstance(notes, Iterable) else [notes]:
        if isinstance(batch, (pa.Table, pa.RecordBatch)):
            batch = batch.to_pandas(integer_object_nulls=True)  # floats would round long ids
        if not isinstance(batch, pd.DataFrame):
            raise ValueError(
                "notes must be a frame, the path of a Parquet file or folder, an Arrow table, or "
                f"an iterable of frames, but holds a {type(batch).__name__}."
            )
        yield batch


@dataclass(frozen=True)
class NoteRows:
    """The subjects' own rows. Their text is not joined into one column, which would copy it."""

    table: pd.DataFrame  # "owner", "is_blank", and the named columns but the id and the text
    texts: list[pd.Series]
    n_strangers: int  # the rows of other people

    @classmethod
    def read(cls, notes: NoteSource, names: dict[str, Hashable], ids: pd.Series) -> NoteRows:
        """`names` has the column for each of `collect_notes`' options."""
        subjects = cache(lambda as_numbers: _subjects_ids(ids, as_numbers))
        tables, texts, n_rows, numbered = [], [], 0, _has_numbers(ids)
        for frame in _frames(notes, names):
            columns = {key: one_column(frame, "notes", key, name) for key, name in names.items()}
            as_numbers = _has_numbers(columns["id"]) or numbered
            owners = subjects(as_numbers).get_indexer(_ids(columns.pop("id"), as_numbers))
            rows = slice(None) if (owners >= 0).all() else owners >= 0  # a slice copies nothing
            own = documents_of(columns.pop("text").iloc[rows].to_frame(), [names["text"]])
            table = pd.DataFrame({key: column.array[rows] for key, column in columns.items()})
            is_blank = (own.lengths == 0) | own.column.str.isspace().to_numpy(bool)
            tables.append(table.assign(owner=owners[rows], is_blank=is_blank))
            texts += own.batches()
            n_rows += len(frame)
        if not tables:
            raise ValueError("notes gave no batch. An iterator can be gone through only once.")
        if n_rows and not sum(map(len, tables)):
            raise ValueError(
                f"No note's {ids.name!r} is a subject's {ids.name!r}. Write the ids alike in both "
                "frames."
            )
        table = pd.concat(tables, ignore_index=True)
        return cls(table, texts, n_rows - len(table))
