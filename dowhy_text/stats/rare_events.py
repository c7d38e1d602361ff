"""The error of a mean over rows that nearly all have one outcome, such as no event or no cost."""

from __future__ import annotations

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.stats.scores import effective_size

# With no event in n rows, the exact 95% interval reaches 3.7 / n. The variance of four events
# takes a normal interval about as far.
UNSEEN_EVENTS = 4.0


def unseen_event_error(outcomes: Array, weights: Array) -> float:
    """What to add, in quadrature, to the standard error of a weighted mean.

    That error comes from the events that were seen, so it vanishes with them. This is the variance
    of a few more, which fades as real ones take their place. An event is any outcome but the one
    that most of the weight has, and `outcomes` that have no weight still show how large one is.
    """
    if not (drawn_on := weights != 0).any():
        return 0.0
    values, codes = np.unique(outcomes[drawn_on], return_inverse=True)
    weights = np.abs(weights[drawn_on])
    shares = np.bincount(codes, weights) / weights.sum()
    departures = outcomes - values[shares.argmax()]
    if shares.max() < 0.5 or not departures.any():
        return 0.0
    n_rows = effective_size(weights)
    n_unseen = UNSEEN_EVENTS * np.exp(-n_rows * (1 - shares.max()) / UNSEEN_EVENTS)
    return float(np.sqrt(n_unseen * np.mean(departures[departures != 0] ** 2)) / n_rows)
