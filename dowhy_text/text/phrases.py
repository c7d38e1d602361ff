"""Everything that recurs enough for a search to screen: words, phrases, and either in a setting.

In a long record nearly every common word occurs somewhere, so its mere presence says nothing. Such
phrases are also listed by the *part* of the record that they are in: a period, or a section.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np
from joblib import delayed
from scipy import sparse

from dowhy_text.arrays import Array, Sparse, distinct, positions_in, presence
from dowhy_text.parallel import side_by_side
from dowhy_text.products import sparse_times
from dowhy_text.text.phrase_kinds import (
    MAX_WORDS,
    Batch,
    Kind,
    Mentions,
    Survey,
    cued,
    last_affirmed,
    plain_settings,
    runs,
)
from dowhy_text.text.scopes import Scopes, spans
from dowhy_text.text.timeline import is_period
from dowhy_text.text.tokens import FIRST_WORD, PAUSE
from dowhy_text.threads import release_memory

MAX_HEADINGS, HEADING_SHARE = 11, 0.2  # a section is a part if this share of the documents have it
PART_BUDGET = (300_000, 0.2)  # as those of the kinds of phrase
NOVEL_SHARE = 0.3  # of a phrase's rows, at least, must lack it in the part, or the part adds little


@dataclass(frozen=True)
class PhraseIndex:
    """Which documents hold which phrases. The first phrases are the words, by their ids."""

    by_phrase: Sparse  # phrases x documents, in booleans
    words: Array  # phrases x MAX_WORDS word ids, padded with PAUSE; any cue comes after its word
    settings: Array  # by phrase: its setting, without the cue, or ""
    parts: Array  # by phrase: the part of the record that it must be in, or ""
    timeless: Array  # by phrase: the same phrase in any period

    @property
    def is_plain(self) -> Array:
        return (self.settings == "") & (self.parts == "")

    @property
    def has_cue(self) -> Array:
        return ((self.settings != "") & (self.words[:, 1] != PAUSE)) | (self.parts != "")

    def totals(self, values: Array, n_phrases: int | None = None) -> Array:
        """For each phrase, or the first few: sums of values over the documents that have it."""
        totals = sparse_times(self.by_phrase, values.reshape(len(values), -1), n_phrases)
        return totals.reshape(-1, *values.shape[1:]).astype(values.dtype, copy=False)

    def present(self, phrases: Array | slice = slice(None)) -> sparse.csc_array:
        """Documents x some phrases: ones where they occur."""
        return presence(self.by_phrase[phrases]).T

    def key(self, column: int, vocabulary: list[str]) -> str:
        words = [vocabulary[i] for i in self.words[column] if i != PAUSE]
        setting, part = self.settings[column], self.parts[column]
        key = f"{words[0]}|{' '.join([setting, *words[1:]])}" if setting else " ".join(words)
        return f"{key}|{part}" if part else key


def _incidence(phrases: Array, documents: Array, shape: tuple[int, int]) -> Sparse:
    places = phrases.astype(np.int32, copy=False), documents.astype(np.int32, copy=False)
    return sparse.csr_array((np.ones(len(phrases), bool), places), shape=shape)


def _common_headings(sample: Batch) -> list[str]:
    """The words that head the most text, of those that many documents have."""
    tokens, (starts, ends) = sample.scopes.tokens, sample.scopes.sections
    places, sections = spans(starts, ends)
    words, n_words = tokens.ids[places], len(tokens.words)
    shape = n_words, len(sample.documents)
    shares = _incidence(words, sample.owners[places], shape) @ sample.copies / sample.copies.sum()
    governed = np.bincount(words, np.diff(ends, append=len(tokens.ids))[sections], n_words)
    governed[(shares < HEADING_SHARE) | (np.arange(n_words) < FIRST_WORD)] = 0
    ranked = np.argsort(-governed, kind="stable")[: min(MAX_HEADINGS, np.count_nonzero(governed))]
    return [f"under {tokens.words[word]}" for word in ranked]


def _part_bits(batch: Batch, parts: list[str]) -> Array:
    """By token: a bit for each part that it is in."""
    scopes = batch.scopes
    starts = distinct(scopes.timeline.starts, scopes.sections[1])
    bits = np.zeros(len(starts), np.uint16)
    for number, part in enumerate(parts):
        bits[scopes.holds(part, starts)] |= 1 << number
    return np.repeat(bits, np.diff(starts, append=len(batch.ids)))


class _Indexer:
    """Chooses the phrases on a sample. It can then list those of any batch."""

    def __init__(self, survey: Survey, counts: Sparse) -> None:
        self._counts, sample = counts, survey.sample
        choosers = (cued, runs, plain_settings, last_affirmed)  # the slowest first
        tasks = [delayed(choose)(survey) for choose in choosers]
        of_cues, of_runs, of_settings, of_finals = side_by_side(tasks)
        self.kinds: list[Kind] = [*of_runs, *of_settings, *of_cues, *of_finals]
        mentions = side_by_side([delayed(self._in_sample)(kind, sample) for kind in self.kinds])
        blocks = self._blocks(sample, mentions)
        self.parts = sample.scopes.timeline.usual_periods() + _common_headings(sample)
        self._firsts = np.cumsum([0] + [block.shape[0] for block in blocks])
        self._wanted = np.zeros(self._firsts[-1], np.uint16)  # by phrase: the bits of its parts
        self.in_parts: list[Array] = []  # by part: its phrases
        if self.parts:
            self._choose_parts(survey, mentions, blocks)
        self.of_sample = sparse.vstack(blocks + self._part_blocks(sample, mentions), format="csr")

    @staticmethod
    def _in_sample(kind: Kind, sample: Batch) -> Mentions:
        return kind.in_sample or kind.find(sample)

    def _blocks(self, batch: Batch, mentions: list[Mentions]) -> list[Sparse]:
        """Phrases x documents: for the words, and then for each kind."""
        return [presence(self._counts[batch.documents], bool).T.tocsr()] + [
            _incidence(phrases, batch.owners.take(places), (len(kind.words), len(batch.documents)))
            for kind, (places, phrases) in zip(self.kinds, mentions, strict=True)
        ]

    def _part_blocks(self, batch: Batch, mentions: list[Mentions]) -> list[Sparse]:
        """For each part: its phrases x documents."""
        if not self._wanted.any():
            return []
        bits, found = _part_bits(batch, self.parts), []
        of_words = np.arange(len(batch.ids)), batch.ids
        for (places, phrases), first in zip([of_words, *mentions], self._firsts, strict=False):
            shared = bits.take(places) & self._wanted[first:].take(phrases)
            at = np.flatnonzero(shared)
            found.append((batch.owners.take(places[at]), first + phrases[at], shared[at]))
        documents, phrases, shared = map(np.concatenate, zip(*found, strict=True))
        blocks, numbers = [], np.zeros(len(self._wanted), np.int32)
        for number, chosen in enumerate(self.in_parts):
            at = np.flatnonzero(shared & (1 << number))
            numbers[chosen] = np.arange(len(chosen))
            shape = len(chosen), len(batch.documents)
            blocks.append(_incidence(numbers.take(phrases[at]), documents[at], shape))
        return blocks

    def _choose_parts(self, survey: Survey, mentions: list[Mentions], blocks: list[Sparse]) -> None:
        """First those whose presence in the part varies most among the rows that have them."""
        copies = survey.sample.copies
        rows = np.concatenate([block @ copies for block in blocks])
        usable = np.flatnonzero(rows * (1 - NOVEL_SHARE) >= survey.least_pairs)
        self._wanted[usable], self.in_parts = 2 ** len(self.parts) - 1, [usable] * len(self.parts)
        inside = np.zeros((len(self.parts), len(usable)))
        for number, block in enumerate(self._part_blocks(survey.sample, mentions)):
            inside[number] = block @ copies
        lacking = 1 - inside / rows[usable]
        parts, at = np.nonzero((inside >= survey.least_pairs) & (lacking >= NOVEL_SHARE))
        # A word is likelier to matter than a longer phrase.
        worth = (inside * lacking)[parts, at] * np.where(usable[at] < self._firsts[1], 2, 1)
        ranked = np.argsort(-worth, kind="stable")
        kept = np.sort(ranked[survey.within(PART_BUDGET, inside[parts, at][ranked])])
        self.in_parts = [usable[at[kept[parts[kept] == n]]] for n in range(len(self.parts))]
        self._wanted[:] = 0
        for number, chosen in enumerate(self.in_parts):
            self._wanted[chosen] |= 1 << number

    def listed(self, batch: Batch) -> Sparse:
        """Phrases x the batch's documents."""
        mentions = [kind.find(batch) for kind in self.kinds]
        blocks = self._blocks(batch, mentions) + self._part_blocks(batch, mentions)
        return sparse.vstack(blocks, format="csr")

    def index(self, by_phrase: Sparse) -> PhraseIndex:
        tables = [np.arange(self._firsts[1])[:, None], *(kind.words for kind in self.kinds)]
        words = np.vstack([np.pad(own, ((0, 0), (0, MAX_WORDS - own.shape[1]))) for own in tables])
        named = zip(tables, ["", *(kind.settings for kind in self.kinds)], strict=True)
        settings = np.concatenate([np.full(len(own), name, object) for own, name in named])
        chosen = [np.arange(len(words)), *self.in_parts]
        sizes, bases, names = list(map(len, chosen)), np.concatenate(chosen), ["", *self.parts]
        in_period = np.repeat([is_period(name) for name in names], sizes)
        return PhraseIndex(
            by_phrase,
            words[bases],
            settings[bases],
            parts=np.repeat(np.array(names, object), sizes),
            timeless=np.where(in_period, bases, np.arange(len(bases))),
        )


def _gathered(listings: list[Sparse], sets: list[Array], n_documents: int) -> Sparse:
    """Side by side, with their documents' own numbers. This empties the list, to spare a copy."""
    if len(listings) == 1:
        return listings[0]
    starts = reduce(np.add, (listing.indptr for listing in listings))
    indices, filled = np.empty(starts[-1], np.int32), starts[:-1].copy()
    for documents in sets:
        sizes = np.diff((listing := listings.pop(0)).indptr)
        indices[positions_in(filled, sizes)] = documents.take(listing.indices)
        filled += sizes
    release_memory()  # the listings were made in other threads
    parts = np.ones(len(indices), bool), indices, starts
    return sparse.csr_array(parts, (len(filled), n_documents))


def index_phrases(scopes: Scopes, counts: Sparse, rows: Array, copies: Array) -> PhraseIndex:
    """From documents x words; the rows that have each word; and those that have each document."""
    tokens = scopes.tokens
    sampled, *sets = tokens.sample_and_rest()

    def batch(documents: Array) -> Batch:
        own = Scopes(tokens.take(documents), scopes.rules) if sets else scopes
        return Batch(documents, own, copies[documents])

    indexer = _Indexer(Survey(batch(sampled), rows, copies.sum(), len(tokens.ids)), counts)
    tasks = [delayed(lambda own: indexer.listed(batch(own)))(documents) for documents in sets]
    listings = [indexer.of_sample, *side_by_side(tasks)]
    return indexer.index(_gathered(listings, [sampled, *sets], len(copies)))
