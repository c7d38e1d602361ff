"""Everything that recurs enough for a search to screen: words, phrases, and words in a setting."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from dowhy_text.arrays import Array, Sparse, positions_in, presence, tally
from dowhy_text.text.scopes import Scopes
from dowhy_text.text.tokens import PAUSE, Tokens

MAX_WORDS = 3
MIN_ROWS, ROWS_PER_FLOOR_ROW = 3, 2000  # a phrase in under 1 row of 2,000 cannot confound
# A word in a setting is screened for the case in which its mere presence says nothing, as when
# every note asks about it. That takes a common word, and a setting that it is often in. In other
# cases the word is found first, and then its exceptions.
COMMON_SHARE, MIN_COMMON_ROWS, MAX_COMMON = 0.03, 12, 1000
SETTING_SHARE = 0.05  # of the word's mentions
PAIR_SHARE = 0.015  # of the documents
# Pairs that meet no more than by chance are kept only within this many entries, or this share of
# the tokens, which bounds the time that they add to each screen.
FREE_ENTRIES, ENTRIES_PER_TOKEN = 100_000, 0.25
RARER = 0.7
OPPOSITE = {"after": "before", "following": "preceding"}
MAX_TOKENS_AT_ONCE = 200_000  # bounds the memory of listing pairs

# Some columns: documents x phrases, their words, and their kind of setting.
Block = tuple[Sparse, Array, str | Array]


@dataclass(frozen=True)
class PhraseIndex:
    """Which documents hold which phrases. The first columns are the words, by their ids."""

    present: Sparse
    words: Array  # phrases x MAX_WORDS word ids, padded with PAUSE; any cue comes after its word
    settings: Array  # by phrase: its setting, without the cue, or ""

    @cached_property
    def by_phrase(self) -> Sparse:
        """Phrases x documents."""
        return self.present.T.tocsr()

    @property
    def has_cue(self) -> Array:
        return (self.settings != "") & (self.words[:, 1] != PAUSE)

    def key(self, column: int, vocabulary: list[str]) -> str:
        words, setting = (
            [vocabulary[i] for i in self.words[column] if i != PAUSE],
            self.settings[column],
        )
        return f"{words[0]}|{' '.join([setting, *words[1:]])}" if setting else " ".join(words)


def index_phrases(tokens: Tokens, scopes: Scopes, present: Sparse, copies: Array) -> PhraseIndex:
    """From documents x words; and the number of rows that have each document."""
    floor = max(MIN_ROWS, copies.sum() // ROWS_PER_FLOOR_ROW)
    rows = copies @ present
    blocks = [
        (present, np.arange(len(rows))[:, None], ""),
        *_runs(tokens, rows >= floor, copies, floor),
        *_plain_settings(tokens, scopes, rows >= floor, floor),
        *_cued(tokens, scopes, rows, copies),
    ]

    def padded(words: Array) -> Array:
        return np.pad(words, ((0, 0), (0, MAX_WORDS - words.shape[1])), constant_values=PAUSE)

    return PhraseIndex(
        sparse.hstack([matrix for matrix, _, _ in blocks], format="csr"),
        np.vstack([padded(words) for _, words, _ in blocks]),
        np.concatenate([np.full(len(words), name, object) for _, words, name in blocks]),
    )


def _runs(tokens: Tokens, recurs: Array, copies: Array, floor: int) -> Iterator[Block]:
    """Runs of two words or more."""
    ids, n_words = tokens.ids, len(recurs)
    starts = np.flatnonzero(recurs[ids])
    codes, words = ids[starts], np.arange(n_words)[:, None]
    for size in range(2, MAX_WORDS + 1):
        # A phrase can only recur if its two shorter phrases do, and these are adjacent.
        joined = np.flatnonzero(np.diff(starts) == 1)
        starts = starts[joined]
        codes, pairs = pd.factorize(
            codes[joined].astype(np.int64) * n_words + ids[starts + size - 1]
        )
        frequent = np.bincount(codes, copies[tokens.owners[starts]], len(pairs)) >= floor
        kept = frequent[codes]
        starts, codes, pairs = starts[kept], (np.cumsum(frequent) - 1)[codes[kept]], pairs[frequent]
        words = np.column_stack([words[pairs // n_words], pairs % n_words])
        yield presence(tally(tokens.owners[starts], codes, (len(copies), len(words)))), words, ""


def _plain_settings(tokens: Tokens, scopes: Scopes, recurs: Array, floor: int) -> Iterator[Block]:
    ids, negated, columns = tokens.ids, scopes.negated, scopes.columns
    denials = np.bincount(ids[negated], minlength=len(recurs))
    negatable = recurs & (
        denials >= np.maximum(floor, SETTING_SHARE * np.bincount(ids, minlength=len(recurs)))
    )
    settings = [("negated", negated, negatable), ("affirmed", ~negated, negatable)]
    if columns is not None:
        settings += [(f"column {c}", columns == c, recurs) for c in range(1, columns.max() + 1)]
    for name, inside, marked in settings:
        chosen = inside & marked[ids]
        shape = (len(tokens.lengths), int(marked.sum()))
        matrix = tally(tokens.owners[chosen], (np.cumsum(marked) - 1)[ids[chosen]], shape)
        yield presence(matrix), np.flatnonzero(marked)[:, None], name


def _cued(tokens: Tokens, scopes: Scopes, rows: Array, copies: Array) -> Iterator[Block]:
    """Common words after a common cue, or under one. "Before" would list the same pairs again."""
    common = np.flatnonzero(rows >= max(MIN_COMMON_ROWS, COMMON_SHARE * copies.sum()))
    common = common[np.argsort(-rows[common], kind="stable")[:MAX_COMMON]]
    size, ranks = len(common), np.full(len(rows), -1, np.int32)
    ranks[common] = np.arange(size)
    places = np.flatnonzero(ranks[tokens.ids] >= 0)
    ranks, owners = ranks[tokens.ids[places]], tokens.owners[places]
    before = np.zeros(len(tokens.ids) + 1, np.int32)  # common tokens before each position
    before[places + 1] = 1
    before = np.cumsum(before, dtype=np.int32)
    mentions = np.bincount(ranks, copies[owners], size)

    def pairs(kind: str, start: int) -> tuple[Array, Array]:
        """Each pair's code, and its document."""
        part = slice(start, start + MAX_TOKENS_AT_ONCE)
        positions = places[part]
        ends = scopes.heading(positions) if kind == "under" else scopes.window(positions, kind)
        firsts = before[ends[0]]
        sizes = np.maximum(before[ends[1]] - firsts, 0)
        codes = np.repeat(ranks[part] * size, sizes) + ranks.take(positions_in(firsts, sizes))
        return codes, np.repeat(owners[part], sizes)

    kinds = ["after", "under", "following"] if scopes.has_lines else ["after", "under"]
    for kind in kinds if size else ():
        # Pairs are chosen on the first stretch of text, which is ample, and then found in the rest.
        first = codes, documents = pairs(kind, 0)
        stretches = len(places) / min(len(places), MAX_TOKENS_AT_ONCE)
        found = stretches * np.bincount(codes, copies.take(documents), size**2).reshape(size, size)
        if kind == "after":
            in_sentence = found
        elif kind == "following":  # only where the lines make a difference
            found = found * (found < (1 - SETTING_SHARE) * in_sentence)
        # A pair must be a fair part of the mentions of at least one of its two words.
        least = SETTING_SHARE * np.minimum.outer(mentions, mentions)
        least = np.maximum(least, max(MIN_COMMON_ROWS, PAIR_SHARE * copies.sum()))
        chosen = np.flatnonzero(found >= least)
        words, cues = np.divmod(chosen, size)
        lift = found[words, cues] / (mentions[words] * mentions[cues])
        chosen = chosen[np.argsort(-lift, kind="stable")]
        budget = max(FREE_ENTRIES, ENTRIES_PER_TOKEN * len(tokens.ids)) * copies.mean()
        chosen = chosen[np.cumsum(found.ravel()[chosen]) <= budget]
        columns = np.full(size**2, -1, np.int32)
        columns[chosen] = np.arange(len(chosen))
        entries, is_chosen = [], columns >= 0
        for start in range(0, len(places), MAX_TOKENS_AT_ONCE):
            codes, documents = pairs(kind, start) if start else first
            kept = np.flatnonzero(is_chosen.take(codes))
            entries.append(np.stack([documents[kept], columns[codes[kept]]]))
        documents, phrases = np.hstack(entries)
        matrix = presence(tally(documents, phrases, (len(copies), len(chosen))))
        both = np.column_stack(np.divmod(chosen, size))
        # The rarer word is more likely the finding: `sepsis (before "excluded")`.
        turned = (mentions[both[:, 1]] < RARER * mentions[both[:, 0]]) & (kind in OPPOSITE)
        both[turned] = both[turned, ::-1]
        yield matrix, common[both], np.where(turned, OPPOSITE.get(kind, ""), kind)
