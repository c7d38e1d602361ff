"""Write each subject's notes as one document, with a stamp on each that gives its age."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array, batches
from dowhy_text.text.stamps import stamped
from dowhy_text.text.texts import CHARACTERS_AT_ONCE


def _in_order(table: pd.DataFrame) -> pd.DataFrame:
    """By subject, the oldest note first. A note that has an id dates from its newest row."""
    if "note_id" in table:
        by_note = table.groupby(["owner", "note_id"], sort=False)
        table = table.assign(age=by_note.age.transform("min"), note=by_note.ngroup())
    keys = [name for name in ("owner", "age", "note", "line") if name in table]
    return table.sort_values(keys, ascending=[key != "age" for key in keys], kind="stable")


def _texts_at(texts: list[pd.Series], rows: Array) -> list[str]:
    """Of some rows, counted through all the batches."""
    starts, found = np.cumsum([0, *map(len, texts)]), np.empty(len(rows), object)
    places = pd.Series(rows).groupby(np.searchsorted(starts, rows, "right") - 1).indices
    for batch, at in places.items():
        found[at] = texts[batch].array.take(rows[at] - starts[batch]).tolist()
    return found.tolist()


def _notes(rows: list[str], are_one_note: bool) -> Iterator[str]:
    """From rows with one time. Unless ids say more, a row with several lines is a whole note."""
    if are_one_note:
        yield "\n".join(row.rstrip("\r\n") for row in rows)
        return
    unrepeated = (row.rstrip("\r\n") for row, _ in groupby(rows))
    for is_whole, group in groupby(unrepeated, lambda row: "\n" in row):
        alike = list(group)
        yield from alike if is_whole else ["\n".join(alike)]


def _records(table: pd.DataFrame, texts: list[str]) -> Iterator[tuple[int, tuple[str, int, int]]]:
    """For each subject: their number, their document, and its counts of notes and of copies."""
    has_ids = "note" in table
    rows = zip(table.owner, table.age, table["note" if has_ids else "age"], texts, strict=True)
    for owner, own in groupby(rows, lambda row: row[0]):
        ages: dict[str, list[float]] = {}  # by note, in the order of their last copies
        for (age, _), alike in groupby(own, lambda row: row[1:3]):
            for note in _notes([row[3] for row in alike], has_ids):
                ages[note] = [*ages.pop(note, []), age]
        document = "\n\n".join(stamped(note, dict.fromkeys(when)) for note, when in ages.items())
        document = document.encode(errors="replace").decode()  # pandas refuses half a character
        yield owner, (document, len(ages), sum(map(len, ages.values())) - len(ages))


def write_records(table: pd.DataFrame, texts: list[pd.Series], n_subjects: int) -> pd.DataFrame:
    """Each subject's "text", "n_notes" and "n_copies". The table's index counts through `texts`."""
    table = _in_order(table)
    lengths = np.concatenate([batch.str.len().to_numpy(int) for batch in texts])[table.index]
    parts = []
    for owners in batches(np.bincount(table.owner, lengths, n_subjects), CHARACTERS_AT_ONCE):
        rows = table.iloc[slice(*np.searchsorted(table.owner, [owners.start, owners.stop]))]
        records = dict.fromkeys(range(owners.start, owners.stop), ("", 0, 0))
        records.update(_records(rows, _texts_at(texts, rows.index.to_numpy())))
        parts.append(pd.DataFrame(records.values(), columns=["text", "n_notes", "n_copies"]))
    return pd.concat(parts, ignore_index=True)
