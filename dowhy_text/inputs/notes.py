"""From dated notes to one row a subject, with only what was written before their index time."""

from __future__ import annotations

import re
import warnings
from collections.abc import Hashable
from datetime import timedelta
from numbers import Real

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.inputs.cells import FROM_NUMBERS, refuse_containers
from dowhy_text.inputs.documents import documents_of
from dowhy_text.inputs.moments import DAY, Moments, Zone, read_moments
from dowhy_text.inputs.subjects import documents_by_subject
from dowhy_text.inputs.table import refuse_gaps
from dowhy_text.options import suggestion

# The reasons for leaving a note out that come from the data's faults, and not the study's design.
NO_SUBJECT, NO_DATE, UNSURE = "no such subject", "no date", "perhaps not before the index time"
LIFETIME = 100 * 365.25 * DAY
LONGEST_SILENCE = 25 * 365.25 * DAY  # between the last of all the notes and anyone's index date


def _column(frame: pd.DataFrame, role: str, option: str, name: Hashable) -> pd.Series:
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


def _owners(of_notes: pd.Series, of_subjects: pd.Series) -> Array:
    """Each note's row among the subjects, or -1."""
    columns, name = (of_notes, of_subjects), of_subjects.name
    for column in columns:
        refuse_containers(column)
    as_numbers = any(isinstance(v, Real) for column in columns for v in column.dropna().unique())
    wanted, known = (pd.Index(_ids(column, as_numbers), object) for column in columns)
    refuse_gaps(name, "subjects' id", known == "")
    if known.has_duplicates:
        raise ValueError(
            f"Column {name!r} repeats an id in {known.duplicated().sum():,} rows of the subjects. "
            "Keep one row for each, such as their first index date."
        )
    owners = known.get_indexer(wanted)
    if len(owners) and owners.max() < 0:
        raise ValueError(
            f"No note's {name!r} is a subject's {name!r}. Write the ids alike in both frames."
        )
    return owners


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
    notes: pd.DataFrame,
    subjects: pd.DataFrame,
    *,
    id: Hashable = "id",
    text: Hashable = "text",
    date: Hashable = "date",
    index_date: Hashable = "index_date",
    lookback: float | str | timedelta | None = None,
    time_zone: Zone = None,
) -> pd.DataFrame:
    """Give each subject their notes from before the index time, as one document.

    Parameters
    ----------
    notes : pandas.DataFrame
        A row for each note.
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

    Returns
    -------
    pandas.DataFrame
        A copy of `subjects`, with the columns `text`, oldest note first, and "n_notes". Its
        `attrs["left_out"]` counts the other notes by reason.

    Examples
    --------
    >>> import pandas as pd
    >>> dates = ["2024-03-01", "2024-03-09"]
    >>> notes = pd.DataFrame({"id": 1, "date": dates, "text": ["frail", "discharged"]})
    >>> subjects = pd.DataFrame({"id": [1], "index_date": ["2024-03-05"]})
    >>> collect_notes(notes, subjects).text.item()
    'frail'
    """
    window = _window(lookback)
    _column(notes, "notes", "text", text)
    if taken := [name for name in (text, "n_notes") if name in subjects]:
        raise ValueError(f"The subjects already have the columns {taken}. Rename or drop them.")
    if subjects.empty:
        raise ValueError("There are no subjects. Give a frame with one row for each.")
    owners = _owners(_column(notes, "notes", "id", id), _column(subjects, "subjects", "id", id))
    dates = [
        _column(notes, "notes", "date", date),
        _column(subjects, "subjects", "index_date", index_date),
    ]
    written, index = read_moments(dates, time_zone)
    _refuse_impossible(written, index, date, index_date)

    table = pd.DataFrame({"owner": owners, "note": documents_of(notes, [text])})
    table = table.astype({"note": object})
    reasons = {NO_SUBJECT: owners < 0} | _untimely(written, index.take(owners), window)
    reasons["blank"] = np.array([not note.strip() for note in table.note], bool)
    kept, left_out = np.ones(len(notes), bool), {}
    for reason, applies in reasons.items():
        left_out[reason], kept = int(np.sum(kept & applies)), kept & ~applies
    table = table[kept].iloc[np.argsort(written.start[kept], kind="stable")].drop_duplicates()
    left_out["a copy of an earlier note"] = int(kept.sum()) - len(table)
    if faults := [f"{left_out[r]:,} ({r})" for r in (NO_SUBJECT, NO_DATE, UNSURE) if left_out[r]]:
        warnings.warn(
            f'Notes were left out: {", ".join(faults)}. See attrs["left_out"].', stacklevel=2
        )

    counts = np.bincount(table.owner, minlength=len(subjects))
    # A blank note for everyone keeps the subjects who have none.
    table = pd.concat([table, pd.DataFrame({"owner": np.arange(len(subjects)), "note": ""})])
    collected = subjects.copy()
    collected[text] = documents_by_subject(
        table.note.to_frame(text), [text], table.owner.to_numpy()
    )
    collected["n_notes"] = counts
    collected.attrs["left_out"] = left_out
    return collected
