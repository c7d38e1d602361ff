"""A synthetic drug-safety cohort, with dated notes."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import expit

from dowhy_text.arrays import Array
from dowhy_text.options import check_integer

REVIEWED_SHARE = 0.15
_ROUTINE = [
    "Medication reviewed.", "Pulse irregular.", "No chest pain.", "Sleeping well.",
    "Blood pressure stable.", "Ankles a little swollen.", "Flu vaccine given.", "Diet discussed.",
    "Eczema is better.", "Hearing aid checked.", "Mild knee pain.", "Attends with a neighbour.",
]  # fmt: skip


def _days(counts: Array) -> pd.Series:
    return pd.Series(pd.to_timedelta(counts, unit="D"))


def _notes(
    rng: np.random.Generator, index_dates: pd.Series, fell: Array, frailty: Array, days: Array
) -> pd.DataFrame:
    """One for each patient, some `days` before their index date."""
    routine = [" ".join(rng.choice(_ROUTINE, 3, replace=False)) for _ in days]
    looks_frail = frailty + rng.normal(0, 1.5, len(days)) > 1.5
    findings = np.where(fell, " Fell.", "") + np.where(looks_frail, " Frail.", "")
    dates = index_dates - _days(days)
    return pd.DataFrame({"id": range(len(days)), "date": dates, "text": routine + findings})


def make_cohort(
    n: int = 3000, *, random_state: int | None = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Write patients who did or did not start a new anticoagulant, and their notes.

    The drug changes nothing. It is given more often to the old, to the frail, and after a fall in
    the last two months; and those patients bleed, die and break bones more. The notes name each
    fall, but only hint at frailty.

    Parameters
    ----------
    n : int, default 3000
        The number of patients.
    random_state : int or None, default 0
        Seeds the notes and the draws.

    Returns
    -------
    patients : pandas.DataFrame
        "id", "index_date", "age" and "drug"; the "days" to a "status" of 0 (censored), 1 (a bleed)
        or 2 (death); any later "fracture"; and "frailty", in a random sample of reviewed charts.
    notes : pandas.DataFrame
        "id", "date" and "text". Some were written after the index date.

    Examples
    --------
    >>> [len(frame) for frame in make_cohort(100)]
    [100, 400]
    """
    check_integer("n", n, 1)
    rng = np.random.default_rng(random_state)
    age, frailty = rng.normal(76, 7, n).round(), rng.normal(size=n)
    *earlier_falls, recent_fall = rng.random((3, n)) < 0.25
    risk = 1.3 * recent_fall + 0.6 * frailty + 0.03 * (age - 76)
    drug = rng.binomial(1, expit(risk - 0.6))
    times = rng.exponential([np.full(n, 2500), 1500 * np.exp(-risk), 3000 * np.exp(-risk)])
    index_dates = pd.Timestamp("2021-01-01") + _days(rng.integers(700, size=n))
    patients = pd.DataFrame(
        {
            "id": range(n),
            "index_date": index_dates,
            "age": age,
            "drug": drug,
            "days": np.ceil(times.min(axis=0)),
            "status": times.argmin(axis=0),
            "fracture": rng.random(n) < expit(risk - 2),
            "frailty": np.where(rng.random(n) < REVIEWED_SHARE, frailty.round(1), np.nan),
        }
    )
    visits = zip([*earlier_falls, recent_fall], [(250, 365), (120, 250), (1, 60)], strict=True)
    notes = [
        _notes(rng, index_dates, fell, frailty, rng.integers(*span, n)) for fell, span in visits
    ]
    later = np.where(drug, "Tolerating the new drug.", "Continues on warfarin.")
    notes.append(notes[0].assign(date=index_dates + pd.Timedelta(days=14), text=later))
    return patients, pd.concat(notes, ignore_index=True)
