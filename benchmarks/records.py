"""Patients' records: many dated notes each, as hospitals export them.

Each world passes its notes through `dowhy_text.collect_notes`. The confounder is fully written
down, so the oracle is within reach. Every one stands for a kind: other words, windows, headings and
formats of that kind must work too.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from benchmarks.scenarios import Floats, World, corpus
from benchmarks.traps import FINDINGS

PATIENTS, INDEX = 1000, pd.Timestamp("2022-01-01")
PLANTED = "delirious|cachectic|assessment|lactate|grade|" + "|".join(FINDINGS)


@cache
def sentences() -> NDArray[np.object_]:
    text = corpus("case_reports", 9774).text
    found = (s for document in text for s in re.split(r"(?<=[.!?])\s+", document))
    plain = (s for s in found if 4 < len(s.split()) < 25 and ":" not in s)
    return np.array([s for s in plain if not re.search(PLANTED, s, re.IGNORECASE)], object)


def prose(rng: np.random.Generator, count: int, *said: str) -> str:
    """Some sentences, with those that are `said` among them."""
    own = [*sentences()[rng.integers(len(sentences()), size=count)], *filter(None, said)]
    return " ".join(own[i] for i in rng.permutation(len(own)))


def collected(notes: Sequence[tuple[int, float, str]], level: Floats) -> World:
    """`notes` holds the patient, the days before the index date, and the text."""
    from dowhy_text import collect_notes

    table = pd.DataFrame(notes, columns=["id", "days", "text"])
    table["date"] = INDEX - pd.to_timedelta(table.pop("days"), "D")
    subjects = pd.DataFrame({"id": range(len(level)), "index_date": INDEX})
    level = (level - level.mean()) / level.std()
    propensity = expit(-0.2 + 0.9 * np.clip(level, -2.5, 2.5))
    return World(collect_notes(table, subjects)[["text"]], propensity, level, level + 1)


def latest_note() -> World:
    """Nearly everyone was delirious once. Only the last note's word on it counts."""
    rng = np.random.default_rng(0)
    said = rng.random((PATIENTS, 8)) < 0.4
    notes = [
        (i, 300 - 35 * k, prose(rng, 1, "The patient is delirious." * int(said[i, k])))
        for i, k in np.ndindex(said.shape)
    ]
    return collected(notes, said[:, -1] * 1.0)


def recent_month() -> World:
    """Visits are irregular, and a mention counts if it is under thirty days old."""
    rng = np.random.default_rng(1)
    days, said = rng.exponential(90, (PATIENTS, 6)) + 1, rng.random((PATIENTS, 6)) < 0.35
    notes = [
        (i, days[i, k], prose(rng, 1, "The patient is delirious." * int(said[i, k])))
        for i, k in np.ndindex(said.shape)
    ]
    return collected(notes, (said & (days < 30)).any(axis=1) * 1.0)


def repeated_scores() -> World:
    """Notes repeat word for word, and the last score counts."""
    grades = np.random.default_rng(2).integers(4, size=(PATIENTS, 6))
    notes = [
        (i, 60 - 9 * k, f"Dyspnoea grade {grades[i, k]}.") for i, k in np.ndindex(grades.shape)
    ]
    return collected(notes, grades[:, -1] * 1.0)


def long_sections() -> World:
    """In 4,000 words, the word is nearly always in some history. It counts in an assessment."""
    rng, word = np.random.default_rng(3), "The patient is cachectic."
    counts, place = rng.random(PATIENTS) < 0.4, rng.integers(10, size=PATIENTS)

    def note(i: int, k: int) -> str:
        history = prose(rng, 22, word * (rng.random() < 0.4))
        assessment = prose(rng, 5, word * int(counts[i] and k == place[i]))
        return f"History:\n{history}\nAssessment:\n{assessment}"

    return collected(
        [(i, 300 - 25 * k, note(i, k)) for i, k in np.ndindex(PATIENTS, 10)], counts * 1.0
    )


def _form(write: Callable[[list[tuple[str, bool]]], list[str]], seed: int) -> World:
    """One form, whose rows `write` gives. It names all the findings, and the first confounds."""
    rng = np.random.default_rng(seed)
    has = rng.random((PATIENTS, len(FINDINGS))) < 0.4
    facts = ([(FINDINGS[j], bool(row[j])) for j in rng.permutation(len(row))] for row in has)
    notes = [(i, 10, part) for i, own in enumerate(facts) for part in (prose(rng, 1), *write(own))]
    return collected(notes, has[:, 0] * 1.0)


def html_table() -> World:
    cells = "<tr><td>{}</td><td>{}</td></tr>".format
    return _form(
        lambda f: ["<table>" + "".join(cells(n, "yes" if h else "no") for n, h in f) + "</table>"],
        4,
    )


def row_for_each_line() -> World:
    """The export has a row for each line of a note, all with one time."""
    return _form(
        lambda f: ["Reports:", *(n for n, h in f if h), "Denies:", *(n for n, h in f if not h)], 5
    )


RECORDS: dict[str, Callable[[], World]] = {
    build.__name__: cache(build)
    for build in (
        latest_note,
        recent_month,
        repeated_scores,
        long_sections,
        html_table,
        row_for_each_line,
    )
}
