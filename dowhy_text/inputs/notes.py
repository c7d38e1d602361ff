"""From dated notes to one row a subject, with only what was written before their index time."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from datetime import timedelta
from numbers import Real

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.inputs.cells import FROM_NUMBERS
from dowhy_text.inputs.moments import DAY, Moments, Zone, read_moments
from dowhy_text.inputs.note_rows import NoteRows, NoteSource, one_column
from dowhy_text.inputs.records import write_records
from dowhy_text.inputs.table import refuse_gaps

# The reasons for leaving a note out that come from the data's faults, and not the study's design.
NO_SUBJECT, NO_DATE, UNSURE = "no such subject", "no date", "perhaps not before the index time"
LIFETIME = 100 * 365.25 * DAY
LONGEST_SILENCE = 25 * 365.25 * DAY  # between the last of all the notes and anyone's index date


def _window(lookback: float | str | timedelta | None) -> float:
    """In milliseconds."""
    if lookback is None:
        return np.inf
    try:
        in_days = isinstance(lookback, Real) or str(lookback).replace(".", "").isdigit()
        span = pd.Timedelta(days=float(str(lookback))) if in_days else pd.Timedelta(lookback)
        days = span / pd.Timedelta(days=1)
    except (OverflowError, TypeError, ValueError):
        days = np.nan
    if not days > 0:
        raise ValueError(
            f'lookback must be a positive number of days, or a span like "48h", not {lookback!r}.'
        )
    return float(np.round(days * DAY))


def _refuse_impossible(
    written: Moments, index: Moments, date: Hashable, index_date: Hashable
) -> None:
    """Notes that all seem early, or an index date that seems late, would let in every note."""
    refuse_gaps(index_date, "index date", np.isnan(index.start))
    dated = written.start[~written.is_unknown]
    if not len(dated) and not np.isnan(written.start).all():
        raise ValueError(
            f"Every date in {date!r} is one that software writes for an unknown day, such as "
            f"1970-01-01. Convert the column again. {FROM_NUMBERS}"
        )
    # All but the last hundredth, as some notes may have the same impossible date.
    latest = np.quantile(dated, 0.99, method="higher") if len(dated) else np.inf
    if (wrong := index.is_unknown | (index.start > latest + LONGEST_SILENCE)).any():
        day = np.datetime64(int(index.wall[wrong][0] // DAY), "D")
        raise ValueError(
            f"Column {index_date!r} has {wrong.sum():,} dates, such as {day}, that stand for an "
            f"unknown day or come decades after the notes' {date!r}. Give each subject a real "
            f"index date, the untreated too, and check how both were converted. {FROM_NUMBERS}"
        )


def _untimely(notes: Moments, index: Moments, window: float) -> dict[str, Array]:
    """By reason, the notes to leave out, each beside its own subject's index time."""
    # An offset alone does not say how long its day is, so the calendar must agree as well.
    same_day = notes.whole_day & (notes.wall + DAY > index.wall)
    certainly_late = notes.start >= np.where(index.whole_day, index.end, index.start)
    opening = index.start - window
    return {
        NO_DATE: notes.is_unknown | (notes.start < index.start - LIFETIME),
        "at or after the index time": certainly_late,
        UNSURE: (notes.end > index.start) | same_day,
        "before the look-back window": np.where(
            notes.whole_day, notes.end <= opening, notes.start < opening
        ),
    }


def collect_notes(
    notes: NoteSource,
    subjects: pd.DataFrame,
    *,
    id: Hashable = "id",
    text: Hashable = "text",
    date: Hashable = "date",
    index_date: Hashable = "index_date",
    lookback: float | str | timedelta | None = None,
    time_zone: Zone = None,
    note_id: Hashable = None,
    line: Hashable = None,
) -> pd.DataFrame:
    """Give each subject their notes from before the index time, as one document.

    Parameters
    ----------
    notes : pandas.DataFrame, path, Arrow table or iterable of frames
        A row for each note, or for each line of one. A path is that of a Parquet file or folder.
    subjects : pandas.DataFrame
        A row for each subject.
    id : column of both frames, default "id"
        Whose note it is.
    text, date : columns of `notes`
        The note, and when it was written.
    index_date : column of `subjects`
        When treatment was decided. If it or a note has no time, notes of that day are left out.
    lookback : days, or a span such as "48h", optional
        Older notes are left out.
    time_zone : str, such as "Europe/Paris", optional
        The zone of the dates that name none. It is needed if others do.
    note_id : column of `notes`, optional
        Which rows are one note. By default they are a subject's single lines with one time.
    line : column of `notes`, optional
        Numbers that put a note's rows in order. By default the rows are in order already.

    Returns
    -------
    pandas.DataFrame
        A copy of `subjects`, with the columns `text` and "n_notes". Each note in the text has a
        stamp with its age. `attrs["left_out"]` counts the other rows by reason.

    Examples
    --------
    >>> import pandas as pd
    >>> dates = ["2024-03-01", "2024-03-09"]
    >>> notes = pd.DataFrame({"id": 1, "date": dates, "text": ["frail", "discharged"]})
    >>> subjects = pd.DataFrame({"id": [1], "index_date": ["2024-03-05"]})
    >>> collect_notes(notes, subjects).text.item()
    '[[4 days before]]\\nfrail'
    """
    window = _window(lookback)
    if taken := [name for name in (text, "n_notes") if name in subjects]:
        raise ValueError(f"The subjects already have the columns {taken}. Rename or drop them.")
    if subjects.empty:
        raise ValueError("There are no subjects. Give a frame with one row for each.")
    names = {"id": id, "text": text, "date": date, "note_id": note_id, "line": line}
    names = {option: name for option, name in names.items() if name is not None}
    rows = NoteRows.read(notes, names, one_column(subjects, "subjects", "id", id))
    table, index_dates = rows.table, one_column(subjects, "subjects", "index_date", index_date)
    written, index = read_moments([table.date.rename(date), index_dates], time_zone)
    _refuse_impossible(written, index, date, index_date)

    index = index.take(table.owner.to_numpy())
    reasons = _untimely(written, index, window) | {"blank": table.is_blank.to_numpy()}
    kept, left_out = np.ones(len(table), bool), {NO_SUBJECT: rows.n_strangers}
    for reason, applies in reasons.items():
        left_out[reason], kept = int(np.sum(kept & applies)), kept & ~applies
    if faults := [f"{left_out[r]:,} ({r})" for r in (NO_SUBJECT, NO_DATE, UNSURE) if left_out[r]]:
        warnings.warn(
            f'Notes were left out: {", ".join(faults)}. See attrs["left_out"].', stacklevel=2
        )
    table = table.assign(age=(index.start - written.start) / DAY)[kept]
    if line is not None:
        table["line"] = pd.to_numeric(table.line, errors="coerce")
        refuse_gaps(line, "line number", table.line.isna().to_numpy())
    if note_id is not None:
        refuse_gaps(note_id, "note's id", table.note_id.isna().to_numpy())
    records = write_records(table, rows.texts, len(subjects))

    collected = subjects.copy()
    collected[text], collected["n_notes"] = records.text.array, records.n_notes.to_numpy()
    copies = {"a copy of an earlier note": int(records.n_copies.sum())}
    collected.attrs["left_out"] = left_out | copies
    return collected
