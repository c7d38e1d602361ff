"""Several rows that describe one subject, who has one treatment and one outcome."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.inputs.documents import documents_of
from dowhy_text.text.stamps import NEXT_NOTE
from dowhy_text.text.texts import Texts

CHANCE_TIES = 0.01  # two rows of a group with the same outcome are one subject if ties are rarer
BEYOND_CHANCE = 10.0  # times the ties that chance would give: under a tenth are then mistaken
MOST_SUBJECTS = 0.8  # of the rows: with more, the ties are exceptions


def find_subjects(groups: Array | None, arms: Array, outcome: Array) -> Array | None:
    """Each row's subject, numbered in order of appearance; None if the rows are the subjects."""
    if groups is None:
        return None
    facts = pd.DataFrame({"group": groups, "arm": arms, "outcome": outcome})
    subjects = facts.groupby(list(facts), sort=False, dropna=False).ngroup().to_numpy()
    n_subjects = subjects.max() + 1
    if n_subjects == len(np.unique(groups)) < len(groups):
        return subjects

    def pairs(*alike: str) -> float:
        sizes = facts.groupby(list(alike), dropna=False).size().to_numpy(float)
        return float(sizes @ (sizes - 1))

    # Rows of different groups show how often outcomes tie by chance: zeros, gaps, whole days.
    apart = len(groups) * (len(groups) - 1) - pairs("group")
    chance = (pairs("outcome") - pairs("group", "outcome")) / max(apart, 1)
    beyond_chance = pairs(*facts) > BEYOND_CHANCE * chance * pairs("group", "arm")
    by_design = chance < CHANCE_TIES and beyond_chance and n_subjects < MOST_SUBJECTS * len(groups)
    return subjects if by_design else None


def first_rows(subjects: Array) -> Array:
    return np.unique(subjects, return_index=True)[1]


def mean_by_subject(values: Array, subjects: Array | None) -> Array:
    """Of rows x columns, skipping gaps."""
    if subjects is None:
        return values
    return pd.DataFrame(values, dtype=float).groupby(subjects).mean().to_numpy().round(7)


def documents_by_subject(
    frame: pd.DataFrame, columns: Sequence[Hashable], subjects: Array | None
) -> Texts:
    """Each subject's distinct notes in the order of the rows, as one document."""
    if subjects is None or not columns:
        return documents_of(frame, columns)
    joined = {}
    for name in columns:
        notes: list[dict[str, None]] = [{} for _ in range(subjects.max() + 1)]
        for subject, note in zip(subjects.tolist(), documents_of(frame, [name]), strict=True):
            if note.strip():
                notes[subject][note] = None
        joined[name] = [NEXT_NOTE.join(distinct) for distinct in notes]
    return documents_of(pd.DataFrame(joined, dtype=object), columns)


def readable_notes(document: str) -> str:
    return document.replace(NEXT_NOTE, "\n\n")
