"""Learn the period in which a concept's mentions count, such as the last 30 days."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.channels.phrases import REPEATS
from dowhy_text.selection.search import Search
from dowhy_text.text.timeline import PERIODS, ROUND_DAYS, is_period

COST = 6.0  # nats for having a period: the log of the number that differ, and odds of 20 to 1
ROUND = 2.5  # nats by which a round number of days, or a single note, is likelier than any other
MIN_ROWS = 4  # that a period leaves


def _timeless(search: Search, name: str) -> tuple[Search, str]:
    """The concept in any period, and its other exceptions."""
    timeless = search.candidates.corpus.phrases.timeless
    concept = {entry: timeless[phrases] for entry, phrases in search.concepts[name].items()}
    settings = search.exceptions.get(name, "").split("|")
    ending = "|".join(setting for setting in settings if not is_period(setting))
    concepts = {**search.concepts, name: concept}
    return replace(search, concepts=concepts).with_exceptions(name, ending), ending


def _limits(measures: Array) -> Array:
    """The values at which a period could end, to two digits."""
    return np.unique([float(f"{value:.2g}") for value in np.unique(measures.round(1))])


def _hopeful(
    search: Search, timeless: Search, name: str, ending: str
) -> Iterator[tuple[str, float]]:
    """The best period of each kind, and its cost."""
    corpus, gains = search.candidates.corpus, search.model.switch_gain(name)
    gains = np.bincount(search.candidates.documents, gains, len(corpus))
    rows = np.bincount(search.candidates.documents, minlength=len(corpus))
    positions = corpus.occurrences([key + ending for key in timeless.keys(name)])[0]
    owners = corpus.tokens.documents_at(positions)
    for kind in PERIODS:
        # A document is in a period as soon as one mention is, so the nearest decides.
        sign = -1 if kind == "over" else 1
        measures = pd.Series(sign * corpus.scopes.timeline.measure(kind, positions))
        nearest = measures.groupby(owners).min().dropna().sort_values()
        round_limits = ROUND_DAYS if kind in ("within", "over") else np.ones(1)
        limits = np.union1d(_limits(sign * nearest.to_numpy()), round_limits)
        ends = np.searchsorted(nearest, sign * limits, "left" if kind == "over" else "right")
        fairly_round = (limits % 5 == 0) | (limits % 7 == 0)
        costs = COST - np.select([np.isin(limits, round_limits), fairly_round], [ROUND, ROUND / 2])
        worth = np.r_[0, np.cumsum(gains[nearest.index])][ends] - costs
        worth[np.r_[0, np.cumsum(rows[nearest.index])][ends] < MIN_ROWS] = -np.inf
        if worth[best := worth.argmax()] > -np.inf:
            yield f"{kind} {limits[best]:g}", costs[best]


def with_best_period(search: Search, name: str) -> Search:
    """One period for all of a concept's phrases, unless they do better with their own.

    A phrase that is written more often is likelier to fall in any period. So the number of its
    mentions competes too, or else periods would stand in for it.
    """
    for _ in range(2):  # the first choice sharpens the slope by which the second is made
        timeless, ending = _timeless(search, name)
        trials = [(timeless, 0.0)] + [
            (timeless.with_exceptions(name, f"{ending}|{period}"), cost)
            for period, cost in _hopeful(search, timeless, name, ending)
        ]
        if name + REPEATS not in search.model.design.columns:
            trials += [(own.with_repeats(name), cost + COST) for own, cost in trials[:3]]
        best, cost = min(trials, key=lambda trial: trial[0].loss + trial[1])
        if best.loss + cost > search.loss + COST:
            break
        search, gain = best, search.loss - best.loss
        if gain < 1:
            break
    return search
