"""Everything that a gate can open on: words, short phrases, and words in a given setting.

A phrase is named by a key: its words, then optionally "|" and a setting, as in "fever|negated".
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from dowhy_text.arrays import Array, Sparse, presence, tally
from dowhy_text.text.rules import TextRules
from dowhy_text.text.tokens import FIRST_WORD, NEXT_COLUMN, PAUSE, STOP

MAX_WORDS = 3


def settings_of(
    ids: Array, lengths: Array, index: dict[str, int], rules: TextRules
) -> dict[str, Array]:
    """For each setting, which tokens stand in it."""
    kinds = np.zeros(len(index) + FIRST_WORD, np.int8)  # 1 opens a negation, 2 ends one
    kinds[[i for word, i in index.items() if word.endswith(rules.negating_endings)]] = 1
    kinds[[index[word] for word in rules.negators if word in index]] = 1
    kinds[[STOP, NEXT_COLUMN, *(index[word] for word in rules.contrasts if word in index)]] = 2
    negated = np.zeros(len(ids), bool)
    reached = np.flatnonzero(kinds[ids] == 1)
    for _ in range(rules.negation_reach):
        reached = reached[kinds[ids[reached + 1]] != 2] + 1
        negated[reached] = True
    settings = {"negated": negated, "affirmed": ~negated}
    if (breaks := ids == NEXT_COLUMN).any():
        passed = np.cumsum(breaks, dtype=np.int32)
        column = passed - np.repeat(np.r_[0, passed[np.cumsum(lengths)[:-1] - 1]], lengths)
        settings |= {f"column {c + 1}": column == c for c in range(column.max() + 1)}
    return settings


def starts_of(ids: Array, phrase: list[int]) -> Array:
    """The positions at which a run of word ids begins."""
    starts = np.flatnonzero(ids == phrase[0])
    for offset, word in enumerate(phrase[1:], 1):
        starts = starts[ids[starts + offset] == word]
    return starts


@dataclass(frozen=True)
class Phrases:
    """Which documents hold which phrases. The first columns are the words, by their ids."""

    present: Sparse
    words: Array  # phrases x MAX_WORDS word ids, padded with PAUSE
    settings: Array  # by phrase: the name of its setting, or ""


def find_phrases(ids: Array, owners: Array, counts: Sparse, settings: dict[str, Array]) -> Phrases:
    """All words, and those longer phrases and settings that recur in enough documents."""
    n_documents, n_words = counts.shape
    floor = max(3, n_documents // 2000)
    blocks = [(presence(counts), np.arange(n_words)[:, None], "")]

    recurs = np.bincount(counts.indices, minlength=n_words) >= floor
    starts = np.flatnonzero(recurs[ids])
    codes, words = ids[starts], blocks[0][1]
    for size in range(2, MAX_WORDS + 1):
        # A phrase can only recur if its two shorter phrases do, and these are adjacent.
        joined = np.flatnonzero(np.diff(starts) == 1)
        starts = starts[joined]
        codes, pairs = pd.factorize(
            codes[joined].astype(np.int64) * n_words + ids[starts + size - 1]
        )
        frequent = np.bincount(codes, minlength=len(pairs)) >= floor
        kept = frequent[codes]
        starts, codes, pairs = starts[kept], (np.cumsum(frequent) - 1)[codes[kept]], pairs[frequent]
        words = np.column_stack([words[pairs // n_words], pairs % n_words])
        blocks.append(
            (presence(tally(owners[starts], codes, (n_documents, len(words)))), words, "")
        )

    negatable = np.bincount(ids[settings["negated"]], minlength=n_words) >= floor
    for name, inside in settings.items():
        marked = recurs if name.startswith("column") else recurs & negatable
        chosen = inside & marked[ids]
        shape = (n_documents, int(marked.sum()))
        matrix = tally(owners[chosen], (np.cumsum(marked) - 1)[ids[chosen]], shape)
        blocks.append((presence(matrix), np.flatnonzero(marked)[:, None], name))

    def padded(words: Array) -> Array:
        return np.pad(words, ((0, 0), (0, MAX_WORDS - words.shape[1])), constant_values=PAUSE)

    return Phrases(
        sparse.hstack([matrix for matrix, _, _ in blocks], format="csr"),
        np.vstack([padded(words) for _, words, _ in blocks]),
        np.concatenate([np.full(len(words), name, object) for _, words, name in blocks]),
    )
