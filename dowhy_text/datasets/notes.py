"""Synthetic admission notes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from dowhy_text.datasets.simulation import Simulation, draw
from dowhy_text.options import check_integer

_INFECTIONS = ["cellulitis", "pyelonephritis", "cholangitis", "endocarditis"]
_FRAILTY = ["frail", "bedbound", "housebound"]
_PARTS = {
    "who": ["man", "woman", "patient", "retired teacher", "farmer", "bus driver", "former nurse"],
    "came": ["presents with", "was brought in with", "was referred for", "complains of"],
    "symptom": ["fatigue", "nausea", "back pain", "dizziness", "headache", "poor appetite",
                "chills", "palpitations", "a dry cough", "abdominal discomfort", "ankle swelling",
                "insomnia"],
    "since": ["since yesterday", "for three days", "for a week", "on and off for a month"],
    "past": ["asthma", "gout", "migraine", "eczema", "reflux", "osteoarthritis", "hay fever",
             "cataract surgery", "a hernia repair", "kidney stones", "hypothyroidism"],
    "drug": ["omeprazole", "salbutamol", "allopurinol", "levothyroxine", "vitamin D", "cetirizine"],
    "test": ["chest film", "ECG", "urine dip", "blood count", "ultrasound", "liver panel"],
    "result": ["is pending", "was unremarkable", "is unchanged from last year", "will be repeated"],
    "manner": ["active", "cheerful", "independent", "anxious", "forgetful", "well"],
    "kin": ["daughter", "son", "partner", "neighbour", "brother", "carer"],
}  # fmt: skip
_OPENING = "{age}-year-old {who} {came} {symptom} {since}."
_ROUTINE = [
    "Past history of {past}.", "Takes {drug} daily.", "The {test} {result}.", "No known allergies.",
    "Accompanied by a {kin}.", "Denies {symptom}.", "Heart sounds normal, abdomen soft.",
    "Stopped smoking years ago.", "Also mentions {symptom} {since}.", "Slept poorly overnight.",
    "Appears {manner}.", "Has been {manner} for a year.",
    "Family describe the patient as {manner}.", "Findings suggest {past}.", "Likely {past}.",
    "Impression: {past}.", "Exam consistent with {past}.",
]  # fmt: skip
_INFECTED = ["Findings suggest {}.", "Likely {}.", "Impression: {}.", "Exam consistent with {}."]
_FRAIL = ["Appears {}.", "Has been {} for a year.", "Family describe the patient as {}."]


def make_notes(
    n: int = 2000, *, effect: float = 1.0, binary: bool = False, random_state: int | None = 0
) -> Simulation:
    """Write synthetic admission notes ("note"), with "age" and "site".

    Infection and frailty appear only in the notes, and raise both the chance of treatment and the
    outcome. So does age. The admitting team sways treatment alone.

    Parameters
    ----------
    n : int, default 2000
        The number of rows.
    effect : float, default 1
        The average effect. It is larger with an infection.
    binary : bool, default False
        Whether the outcome is an event. `effect` is then on the log-odds scale.
    random_state : int or None, default 0
        Seeds the notes and the draws.

    Returns
    -------
    Simulation

    Examples
    --------
    >>> make_notes(100)
    <Simulation: 100 rows, true ATE 1.000>
    """
    check_integer("n", n, 1)
    rng = np.random.default_rng(random_state)
    age = rng.normal(64, 14, n).clip(18, 99).round().astype(int)
    old = (age - 64) / 14
    infected, frail, night = rng.random((3, n)) < [
        np.full(n, 0.3),
        expit(old - 1.3),
        np.full(n, 0.4),
    ]

    def pick(options: Sequence[str]) -> str:
        return options[int(rng.random() * len(options))]

    def fill(template: str, years: int) -> str:
        needed = {part: pick(words) for part, words in _PARTS.items() if f"{{{part}}}" in template}
        return template.format(age=years, **needed)

    notes = []
    for i in range(n):
        body = [
            fill(_ROUTINE[j], age[i]) for j in rng.permutation(len(_ROUTINE))[: rng.integers(4, 10)]
        ]
        body += [pick(_INFECTED).format(pick(_INFECTIONS))] if infected[i] else []
        body += [pick(_FRAIL).format(pick(_FRAILTY))] if frail[i] else []
        rng.shuffle(body)
        team = f"Admitted by the {'night' if night[i] else 'day'} team."
        notes.append(" ".join([fill(_OPENING, age[i]), *body, team]))
    site = rng.choice(["city", "county", "university"], n)
    covariates = pd.DataFrame({"note": notes, "age": age, "site": site})
    to_treatment = 1.5 * infected + frail + 0.3 * old + 0.4 * (site == "city") - 2.5 * night
    baseline = 2.5 * infected + 1.5 * frail + 0.5 * old + 0.3 * (site == "city")
    effects = effect * (1 + infected - infected.mean())
    return draw(
        covariates, _INFECTIONS + _FRAILTY, to_treatment, baseline, effects, 0.45, binary, rng
    )
