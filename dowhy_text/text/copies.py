"""Text that was copied forward from note to note: read once, with all of its dates."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array, distinct, hashes_of_runs, positions_in
from dowhy_text.text.rules import TextRules
from dowhy_text.text.scopes import Scopes
from dowhy_text.text.tokens import NEXT_COLUMN, STOP, Dates, Tokens


def _latest_copies(scopes: Scopes, starts: Array) -> Array:
    """For each sentence: the last in its document with the same words, under the same heading."""
    tokens = scopes.tokens
    first, end = scopes.heading(starts)
    sentences = {
        "words": hashes_of_runs(tokens.ids, starts),
        "document": tokens.documents_at(starts),
        "column": scopes.columns(starts),
        "heading's first word": np.where(end > first, tokens.ids[first], -1),
        "heading's last word": np.where(end > first, tokens.ids[end - 1], -1),
    }
    codes = pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(sentences), index=False))[0]
    latest = np.zeros(len(starts), int)
    np.maximum.at(latest, codes, np.arange(len(starts)))
    return latest[codes]


def without_copies(tokens: Tokens, rules: TextRules) -> Tokens:
    """Of each long run of sentences that a later note repeats, only the later is kept."""
    if not (rules.shortest_copy and len(tokens.dates.starts)):
        return tokens
    scopes, ids = Scopes(tokens, rules), tokens.ids
    ends = np.flatnonzero((ids[:-1] == STOP) | (ids[:-1] == NEXT_COLUMN))
    starts = distinct(np.r_[0, ends + 1], tokens.line_starts, tokens.dates.starts)
    sizes, latest = np.diff(starts, append=len(ids)), _latest_copies(scopes, starts)
    first, last = scopes.timeline.entries(starts)
    is_copy = (first != first[latest]) & ~np.isnan(scopes.timeline.ages[first])
    runs = np.cumsum(~is_copy | (np.diff(first, prepend=-1) > 0))
    is_copy &= (np.bincount(runs, sizes * is_copy) >= rules.shortest_copy)[runs]
    # What stays must keep its heading, and the stop that ends the sentence before it.
    headings = scopes.heading(starts[~is_copy])[1]
    is_copy[np.searchsorted(starts, np.maximum(headings - 1, 0), "right") - 1] = False
    is_copy &= (sizes > 1) | (ids[starts] != STOP)
    is_copy[np.searchsorted(starts, tokens.bounds[1:]) - 1] = False
    if not is_copy.any():
        return tokens

    kept = sizes * ~is_copy
    moved = np.cumsum(kept) - kept  # where each sentence now starts, or else the next that stays
    keepers = np.where(is_copy, latest, np.arange(len(starts)))
    counts = last - first + 1
    dates = Dates.of(
        np.repeat(moved[keepers], counts), scopes.timeline.ages[positions_in(first, counts)]
    )
    lines = distinct(moved[np.searchsorted(starts, tokens.line_starts)])
    lengths = np.add.reduceat(kept, np.searchsorted(starts, tokens.bounds[:-1]))
    ids = ids[np.repeat(~is_copy, sizes)]
    return replace(tokens, ids=ids, lengths=lengths, line_starts=lines, dates=dates)
