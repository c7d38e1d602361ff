"""More ways in which patients' records hold a confounder. Each stands for a kind."""

from functools import cache

import numpy as np

from benchmarks.records import PATIENTS, collected, prose
from benchmarks.traps import FINDINGS

WORDINGS = [
    "emaciated", "underweight", "malnourished", "sarcopenic", "debilitated", "bedridden",
    "poor appetite", "very thin", "skin and bone", "wasted away", "severely weakened", "frail",
]  # fmt: skip


def _visits(rng, count, longest=400):
    """Patients x visits: days before the index date, the oldest first."""
    return -np.sort(-rng.uniform(1, longest, (PATIENTS, count)))


def _written(days, write, level):
    return collected([(i, days[i, k], write(i, k)) for i, k in np.ndindex(days.shape)], 1.0 * level)


def problem_over():
    """A problem comes and goes. It counts unless its last mention says that it is over."""
    rng = np.random.default_rng(10)
    days, events = _visits(rng, 10), rng.choice(3, (PATIENTS, 10), p=[0.5, 0.25, 0.25])
    said = ["", "The patient has cellulitis.", "The cellulitis has settled."]
    active = np.array([own[own > 0][-1:].tolist() == [1] for own in events])
    return _written(days, lambda i, k: prose(rng, 2, said[events[i, k]]), active)


def denied_in_latest():
    """Every note asks, and the last answer counts."""
    rng = np.random.default_rng(11)
    days, has = _visits(rng, 8), rng.random((PATIENTS, 8)) < 0.4
    said = ["No orthopnoea.", "Reports orthopnoea."]
    return _written(days, lambda i, k: prose(rng, 2, said[int(has[i, k])]), has[:, -1])


def form_in_latest():
    rng = np.random.default_rng(12)
    days, has = _visits(rng, 6), rng.random((PATIENTS, 6, 4)) < 0.4

    def form(i, k):
        answers = zip(FINDINGS, np.where(has[i, k], "yes", "no"), strict=False)
        return prose(rng, 1) + "".join(f"\n{name}: {answer}" for name, answer in answers)

    return _written(days, form, has[:, -1, 0])


def odd_window():
    """Any of three wordings counts for 45 days, in records of 2,000 words."""
    rng = np.random.default_rng(13)
    days, said = _visits(rng, 12, 300), rng.choice(4, (PATIENTS, 12), p=[0.7, 0.1, 0.1, 0.1])
    words = ["", "He is delirious.", "She seems muddled.", "Acutely confused today."]
    recent = ((said > 0) & (days < 45)).any(axis=1)
    return _written(days, lambda i, k: prose(rng, 10, words[said[i, k]]), recent)


def falling_score():
    """Levels differ widely between patients, and only the trend counts."""
    rng = np.random.default_rng(14)
    days, slope = _visits(rng, 6), rng.normal(size=(PATIENTS, 1))
    values = rng.normal(60, 15, (PATIENTS, 1)) + slope * (200 - days) / 40
    return _written(days, lambda i, k: prose(rng, 2, f"eGFR {values[i, k]:.1f}."), -slope[:, 0])


def copied_forward():
    """Each note repeats the one before and adds to it. The number of falls counts."""
    rng = np.random.default_rng(15)
    days, fell = _visits(rng, 7), rng.random((PATIENTS, 7)) < 0.3
    new = [[prose(rng, 3, "She had a tumble." * int(f)) for f in own] for own in fell]
    return _written(days, lambda i, k: " ".join(new[i][: k + 1]), fell.sum(axis=1))


def twelve_wordings():
    """One confounder, said once in 5,000 words, in any of twelve ways."""
    rng = np.random.default_rng(16)
    days, has = _visits(rng, 10), rng.random(PATIENTS) < 0.4
    place, wording = rng.integers(10, size=PATIENTS), rng.choice(WORDINGS, PATIENTS)

    def note(i, k):
        return prose(rng, 33, f"The patient is {wording[i]}." * int(has[i] and k == place[i]))

    return _written(days, note, has)


def rtf_table():
    rng = np.random.default_rng(17)
    has, row = rng.random((PATIENTS, len(FINDINGS))) < 0.4, r"\trowd {}\cell {}\cell\row ".format

    def note(i, _):
        rows = (row(FINDINGS[j], "yes" if has[i, j] else "no") for j in rng.permutation(len(has.T)))
        return r"{\rtf1\ansi{\fonttbl{\f0 Arial;}}\f0\fs20 " + "".join(rows) + "}"

    return _written(_visits(rng, 1), note, has[:, 0])


def values_under_names():
    """A panel's names are in one row, in any order, and its values in the next."""
    rng, names = np.random.default_rng(18), np.array(["Lactate", "Urea", "Glucose", "WBC", "K"])
    days, values = _visits(rng, 3), rng.normal(6, 1.5, (PATIENTS, 3, 5)).round(1)

    def note(i, k):
        order = rng.permutation(5)
        rows = ("  ".join(map(str, own[order])) for own in (names, values[i, k]))
        return "\n".join([prose(rng, 2), *rows])

    return _written(days, note, values[:, -1, 0])


FURTHER_RECORDS = {
    build.__name__: cache(build)
    for build in (
        problem_over,
        denied_in_latest,
        form_in_latest,
        odd_window,
        falling_score,
        copied_forward,
        twelve_wordings,
        rtf_table,
        values_under_names,
    )
}
