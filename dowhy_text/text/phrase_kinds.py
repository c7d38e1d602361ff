"""The kinds of phrase to screen. Each is chosen on a sample, and then found in the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array, positions_in
from dowhy_text.text.scopes import Scopes
from dowhy_text.text.timeline import FINAL

MAX_WORDS = 3
MIN_ROWS, ROWS_PER_FLOOR_ROW = 3, 2000  # a phrase in under 1 row of 2,000 cannot confound
# A word in a setting is screened for the case in which its mere presence says nothing, as when
# every note asks about it. That takes a common word, and a setting that it is often in. In other
# cases the word is found first, and then its exceptions.
COMMON_SHARE, MIN_COMMON_ROWS, MAX_COMMON = 0.03, 12, 1000
SETTING_SHARE = 0.05  # of the word's mentions
PAIR_SHARE = 0.015  # of the documents
# Each kind may put this many entries in the index, or this many for each token if that is more.
# That bounds the memory, and the time of each screen.
RUN_BUDGETS = {2: (1_500_000, 0.4), 3: (750_000, 0.1)}
RUN_SHARE = 0.01  # of the rows, for a run beyond the fixed number
PAIR_BUDGET = (100_000, 0.2)
RARER = 0.7
OPPOSITE = {"after": "before", "following": "preceding"}
PAIRS_CHOSEN_ON, PAIRS_LISTED_AT_ONCE = 200_000, 30_000  # tokens

type Mentions = tuple[Array, Array]  # positions, and the phrase at each


@dataclass(frozen=True)
class Batch:
    """Some of a corpus's documents."""

    documents: Array
    scopes: Scopes
    copies: Array  # by document

    @property
    def ids(self) -> Array:
        return self.scopes.tokens.ids

    @cached_property
    def owners(self) -> Array:
        """Each token's place in `documents`."""
        return np.repeat(np.arange(len(self.copies), dtype=np.int32), self.scopes.tokens.lengths)

    @cached_property
    def finals(self) -> Array:
        """The positions at which each document last has each of its words."""
        return self.scopes.timeline.final_words()

    def finals_among(self, is_wanted: Array) -> Array:
        return self.finals[is_wanted.take(self.ids.take(self.finals))]


@dataclass(frozen=True)
class Survey:
    """What is known when the phrases are chosen."""

    sample: Batch
    rows_with_word: Array  # in the whole corpus, like the next two
    n_rows: float
    n_tokens: int

    @property
    def floor(self) -> float:
        return max(MIN_ROWS, self.n_rows // ROWS_PER_FLOOR_ROW)

    @property
    def recurs(self) -> Array:
        return self.rows_with_word >= self.floor

    @cached_property
    def common(self) -> Array:
        """Word ids, the commonest first."""
        rows = self.rows_with_word
        common = np.flatnonzero(rows >= max(MIN_COMMON_ROWS, COMMON_SHARE * self.n_rows))
        return common[np.argsort(-rows[common], kind="stable")[:MAX_COMMON]]

    @property
    def least_pairs(self) -> float:
        """The rows of the sample that a phrase in a setting needs."""
        share = self.sample.copies.sum() / self.n_rows
        return max(MIN_ROWS, share * max(MIN_COMMON_ROWS, PAIR_SHARE * self.n_rows))

    def within(self, budget: tuple[int, float], rows: Array) -> Array:
        """Which phrases fit, taken in order, given their rows in the sample."""
        free, per_token = budget
        allowed = max(free / self.n_tokens, per_token) * len(self.sample.ids)
        return np.cumsum(rows) <= allowed * self.sample.copies.mean()


@dataclass(frozen=True)
class Kind:
    words: Array  # phrases x their word ids; any cue comes after its word
    settings: str | Array  # of each, without its cue
    find: Callable[[Batch], Mentions]
    in_sample: Mentions | None = None  # if choosing them has found that already


def _joined(found: list[Array]) -> Mentions:
    positions, phrases = np.hstack(found)
    return positions, phrases


def runs(survey: Survey) -> list[Kind]:
    """Runs of two words or more, the commonest first if there are too many."""
    sample, recurs = survey.sample, survey.recurs
    n_words, n_rows = len(recurs), sample.copies.sum()
    floor = max(MIN_ROWS, n_rows // ROWS_PER_FLOOR_ROW)
    chosen: list[pd.Index] = []

    def longer(ids: Array, starts: Array, codes: Array, size: int) -> Mentions:
        # A phrase can only recur if its two shorter phrases do, and these are adjacent.
        joined = np.flatnonzero(np.diff(starts) == 1)
        starts = starts[joined]
        return starts, codes[joined].astype(np.int64) * n_words + ids[starts + size - 1]

    def find(batch: Batch) -> Mentions:
        starts = batch.scopes.where(recurs)
        codes, found, first = batch.ids[starts], [], 0
        for size, known in enumerate(chosen, 2):
            starts, pairs = longer(batch.ids, starts, codes, size)
            codes = known.get_indexer(pairs)
            starts, codes = starts[codes >= 0], codes[codes >= 0]
            found.append(np.stack([starts, first + codes]))
            first += len(known)
        return _joined(found)

    starts = sample.scopes.where(recurs)
    codes, words, tables, found = sample.ids[starts], np.arange(n_words)[:, None], [], []
    for size, budget in RUN_BUDGETS.items():
        starts, pairs = longer(sample.ids, starts, codes, size)
        codes, pairs = pd.factorize(pairs)
        mentions = np.bincount(codes, sample.copies[sample.owners[starts]], len(pairs))
        frequent = mentions >= floor
        ranked = np.flatnonzero(frequent)[np.argsort(-mentions[frequent], kind="stable")]
        rows = -n_rows * np.expm1(-mentions[ranked] / n_rows)  # were they spread at random
        is_worth = survey.within(budget, rows) & (rows >= RUN_SHARE * n_rows)
        frequent[ranked[~is_worth & ~survey.within((budget[0], 0), rows)]] = False
        kept = frequent[codes]
        starts, codes, pairs = starts[kept], (np.cumsum(frequent) - 1)[codes[kept]], pairs[frequent]
        words = np.column_stack([words[pairs // n_words], pairs % n_words])
        found.append(np.stack([starts, sum(map(len, chosen)) + codes]))
        tables.append(np.pad(words, ((0, 0), (0, MAX_WORDS - size))))
        chosen.append(pd.Index(pairs))
        chosen[-1].get_indexer(pairs[:1])  # builds its table now, before threads share it
    return [Kind(np.vstack(tables), "", find, _joined(found))]


def _words_in(setting: str, is_chosen: Array) -> Kind:
    numbers = np.cumsum(is_chosen) - 1

    def find(batch: Batch) -> Mentions:
        places = batch.scopes.where(is_chosen)
        places = places[batch.scopes.holds(setting, places)]
        return places, numbers[batch.ids[places]]

    return Kind(np.flatnonzero(is_chosen)[:, None], setting, find)


def plain_settings(survey: Survey) -> list[Kind]:
    """Words that are often negated, either way; and all words by text column."""
    scopes, ids, recurs = survey.sample.scopes, survey.sample.ids, survey.recurs
    denials = np.bincount(ids[scopes.negated], minlength=len(recurs))
    least = max(MIN_ROWS, survey.sample.copies.sum() // ROWS_PER_FLOOR_ROW)
    least = np.maximum(least, SETTING_SHARE * np.bincount(ids, minlength=len(recurs)))
    kinds = [_words_in(setting, recurs & (denials >= least)) for setting in ("negated", "affirmed")]
    n_columns = scopes.columns(scopes.column_breaks).max(initial=0)
    return kinds + [_words_in(f"column {number + 1}", recurs) for number in range(n_columns)]


@dataclass(frozen=True)
class _Pairs:
    """Lists each common word with each common cue that it has."""

    kind: str
    only_final: bool
    word_ranks: Array  # by word id: its place among the common words, or -1 if it is not listed
    cue_ranks: Array
    size: int

    def narrowed(self, chosen: Array) -> _Pairs:
        """Without the words that are in none of some pairs, as the very commonest seldom are."""
        words, cues = (
            np.where(np.isin(self.word_ranks, ranks), self.word_ranks, -1)
            for ranks in np.divmod(chosen, self.size)
        )
        return replace(self, word_ranks=words, cue_ranks=cues)

    def listed(self, batch: Batch, most: int | None = None) -> Iterator[tuple[Array, Array, Array]]:
        """By stretches: the words' positions, each one's number of cues, and the pairs' codes."""
        is_listed, scopes = self.word_ranks >= 0, batch.scopes
        marks = (self.cue_ranks >= 0).take(batch.ids)
        before = np.r_[np.int32(0), np.cumsum(marks, dtype=np.int32)]  # the cues so far
        cues = self.cue_ranks.take(batch.ids[marks])
        places = batch.finals_among(is_listed) if self.only_final else scopes.where(is_listed)
        for start in range(0, len(places[:most]), PAIRS_LISTED_AT_ONCE):
            at = places[:most][start : start + PAIRS_LISTED_AT_ONCE]
            first, end = scopes.cue_range(at, self.kind)
            first = before.take(first)
            sizes = np.maximum(before.take(end) - first, 0)
            codes = np.repeat(self.word_ranks.take(batch.ids[at]) * self.size, sizes)
            codes += cues.take(positions_in(first, sizes))
            yield at, sizes, codes

    def counted(self, sample: Batch) -> Array:
        """Words x cues: their pairs in the sample, judged by its first stretch, which is ample."""
        codes, weights, last = [np.empty(0, int)], [np.empty(0)], 0
        for at, sizes, listed in self.listed(sample, PAIRS_CHOSEN_ON):
            codes.append(listed)
            weights.append(np.repeat(sample.copies[sample.owners[at]], sizes))
            last = at[-1]
        counts = np.bincount(np.concatenate(codes), np.concatenate(weights), self.size**2)
        return counts.reshape(self.size, self.size) * len(sample.ids) / (last + 1)

    def find(self, columns: Array, is_chosen: Array, batch: Batch) -> Mentions:
        found = [np.empty((2, 0), int)]
        for at, sizes, codes in self.listed(batch):
            kept = np.flatnonzero(is_chosen.take(codes))
            found.append(np.stack([np.repeat(at, sizes).take(kept), columns.take(codes[kept])]))
        return _joined(found)


def cued(survey: Survey) -> list[Kind]:
    """Common words after a common cue, or under one. "Before" would list the same pairs again,
    except at a word's last mention, which is not its cue's."""
    sample, common = survey.sample, survey.common
    if not len(common):
        return []
    size, ranks = len(common), np.full(len(survey.recurs), -1, np.int32)
    ranks[common] = np.arange(size)
    mentions = np.bincount(sample.ids, sample.copies[sample.owners], len(ranks))[common] + 1e-9
    listings = [("after", False), ("under", False)]
    if sample.scopes.has_lines:
        listings.append(("following", False))
    if sample.scopes.timeline.is_dated:
        listings += [("after", True), ("before", True)]
    kinds = []
    for kind, only_final in listings:
        pairs = _Pairs(kind, only_final, ranks, ranks, size)
        found = pairs.counted(sample)
        if kind == "after" and not only_final:
            in_sentence = found
        elif kind == "following":  # only where the lines make a difference
            found = found * (found < (1 - SETTING_SHARE) * in_sentence)
        # A pair must be a fair part of the mentions of at least one of its two words.
        least = SETTING_SHARE * np.minimum.outer(mentions, mentions)
        if only_final:  # or of the documents that have the word, but far from all of them
            rows = survey.rows_with_word[common, None] * sample.copies.sum() / survey.n_rows
            least = np.where(
                found < (1 - 2 * SETTING_SHARE) * rows, 2 * SETTING_SHARE * rows, np.inf
            )
        chosen = np.flatnonzero(found >= np.maximum(least, survey.least_pairs))
        words, cues = np.divmod(chosen, size)
        lift = found[words, cues] / (mentions[words] * mentions[cues])
        chosen = chosen[np.argsort(-lift, kind="stable")]
        free, per_token = PAIR_BUDGET
        budget = free, per_token / (8 if only_final else 1)
        if not len(chosen := chosen[survey.within(budget, found.ravel()[chosen])]):
            continue
        columns = np.full(size**2, -1, np.int32)
        columns[chosen] = np.arange(len(chosen))
        both = np.column_stack(np.divmod(chosen, size))
        # The rarer word is more likely the finding: `sepsis (before "excluded")`.
        turned = mentions[both[:, 1]] < RARER * mentions[both[:, 0]]
        turned &= kind in OPPOSITE and not only_final
        both[turned] = both[turned, ::-1]
        settings = np.where(
            turned, OPPOSITE.get(kind, ""), f"{FINAL}|{kind}" if only_final else kind
        )
        kinds.append(
            Kind(
                common[both], settings, partial(pairs.narrowed(chosen).find, columns, columns >= 0)
            )
        )
    return kinds


def last_affirmed(survey: Survey) -> list[Kind]:
    """Common words whose last mention is not negated, where it often is."""
    sample, is_chosen = survey.sample, np.zeros(len(survey.recurs), bool)
    if not sample.scopes.timeline.is_dated:
        return []
    is_chosen[survey.common] = True
    finals = sample.finals_among(is_chosen)
    denials = np.bincount(sample.ids[finals], sample.scopes.negated[finals], len(is_chosen))
    least = SETTING_SHARE * np.bincount(sample.ids[finals], minlength=len(is_chosen))
    is_chosen = denials >= np.maximum(least, survey.least_pairs)
    numbers = np.cumsum(is_chosen) - 1

    def find(batch: Batch) -> Mentions:
        places = batch.finals_among(is_chosen)
        places = places[~batch.scopes.negated[places]]
        return places, numbers[batch.ids[places]]

    return [Kind(np.flatnonzero(is_chosen)[:, None], f"{FINAL}|affirmed", find)]
