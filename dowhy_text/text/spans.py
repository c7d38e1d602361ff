"""The encoder's reading of whole documents: one state for each span of a few tokens.

A span's state is the mean of its tokens' states. Gates on spans read opinions better than gates on
single tokens do, and a corpus's spans fit in memory where its tokens would not.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np
import torch
from joblib import delayed
from torch import Tensor
from tqdm.auto import tqdm

from dowhy_text.arrays import SPANS_AT_ONCE, Array, batches, positions_in
from dowhy_text.neural.training import resolve_device, to_tensor
from dowhy_text.parallel import each_result, run_tasks
from dowhy_text.text.hidden_states import fastest_precision, half_states, hidden_states
from dowhy_text.text.rules import Reading
from dowhy_text.text.scopes import spans
from dowhy_text.text.state_cache import cached_states
from dowhy_text.text.states import WordPieces, transformer_of
from dowhy_text.text.tokens import FIRST_WORD, PAUSE, Tokens
from dowhy_text.threads import one_torch_thread, release_memory

# Saved gates were trained on spans and windows of these sizes, in pieces, so they are part of the
# file format. A document of several windows has spans twice as long, which halves their memory.
SPAN, WINDOW = 6, 126
PIECES_PER_TASK = {"cpu": 6_000, "cuda": 500_000}
TRIAL_TASKS, TASKS_BEFORE_A_FORECAST = 4, 100
WORTH_A_FORECAST = 90  # seconds
TASKS_BETWEEN_RELEASES = 16  # batches of many shapes leave holes in the heap, which add up

Window = tuple[Array, Array]  # its pieces, and the sizes of its spans


def _even_cuts(starts: Array, sizes: Array, most: Array) -> Array:
    """Cut some runs into equal parts of at most `most` each, and give every part's start."""
    counts = -(-sizes // most)
    part, run = spans(0 * counts, counts)
    return starts[run] + part * sizes[run] // counts[run]


def pooled(network: Any, reading: Reading, windows: Sequence[Window], device: Any) -> Tensor:
    """Spans x width. `network` is the encoder's own, or a copy that is being trained."""
    encoder = transformer_of(reading)
    first, parts, order = len(encoder.splitter.before), [], []
    ends = np.cumsum([len(sizes) for _, sizes in windows])
    how = device, fastest_precision(device), network, reading.depth
    for batch, hidden, _ in hidden_states(encoder, [pieces for pieces, _ in windows], *how):
        sizes = np.concatenate([windows[w][1] for w in batch])
        lengths = np.array([len(windows[w][0]) for w in batch])
        starts = first + hidden.shape[1] * np.arange(len(batch))
        tokens = hidden.flatten(0, 1)[to_tensor(spans(starts, starts + lengths)[0], device)]
        parts.append(torch.segment_reduce(tokens, "mean", lengths=to_tensor(sizes, device)))
        order += [np.arange(ends[w] - len(windows[w][1]), ends[w]) for w in batch]
    return torch.cat(parts)[to_tensor(np.argsort(np.concatenate(order)), device)]


def _encode(reading: Reading, windows: Sequence[Window]) -> list[Array]:
    """Each window's span states."""

    def key_of(window: Window) -> Array:
        return np.r_[window[0], -round(1 / reading.depth), window[1]]

    def encode(some: Sequence[Window]) -> Sequence[Tensor]:
        states = pooled(None, reading, some, resolve_device(reading.device))
        return half_states(states, reading).cpu().split([len(sizes) for _, sizes in some])

    return [states.numpy() for states in cached_states(reading, windows, key_of, encode)]


def _readable(tokens: Tokens, gone: Array) -> Array:
    """The positions to read. An excluded term goes with any punctuation that would betray it."""
    positions = np.arange(len(tokens.ids))
    last_kept = np.maximum.accumulate(np.where(gone, -1, positions))
    closes = (tokens.ids < FIRST_WORD) & np.roll(gone, 1)
    closes[tokens.bounds[1:] - 1] = False
    stood_alone = tokens.ids[np.roll(last_kept, 1)] < FIRST_WORD
    between = np.roll(gone, -1) & (tokens.ids == PAUSE)
    return positions[~gone & ~(closes & (stood_alone | between))]


def _cut(reading: Reading, tokens: Tokens, gone: Array, pieces: WordPieces) -> list[Array]:
    """A batch's pieces; and for each span its size, its first token, and if it opens a window."""
    kept = _readable(tokens, gone)
    flat, token_of = pieces.of(tokens.ids[kept])
    token_of = kept[token_of]
    owners, most = tokens.documents_at(token_of), min(WINDOW, transformer_of(reading).max_pieces)
    # A clause starts at a word that follows a boundary, or with its document.
    word = tokens.ids[token_of] >= FIRST_WORD
    clauses = np.flatnonzero((word & ~np.r_[False, word[:-1]]) | (np.diff(owners, prepend=-1) > 0))
    lengths = np.bincount(owners)
    longest = np.where(lengths > most, 2 * SPAN, SPAN)[owners[clauses]]
    starts = _even_cuts(clauses, np.diff(clauses, append=len(word)), longest)
    firsts = np.cumsum(lengths) - lengths
    cuts = _even_cuts(firsts, lengths, np.where(lengths > most, most - 2 * SPAN, most))
    opens = np.isin(numbers := np.arange(len(starts)), np.searchsorted(starts, cuts))
    if reading.most_spans is not None:
        merged = -(-np.bincount(owners[starts]) // reading.most_spans)[owners[starts]]
        stays = (numbers - np.maximum.accumulate(numbers * opens)) % merged == 0
        starts, opens = starts[stays], opens[stays]
    return [flat, np.diff(starts, append=len(word)), token_of[starts], opens]


def _forecast(seconds: float, words: int) -> None:
    if seconds > WORTH_A_FORECAST:
        tqdm.write(
            f"The encoder will take about {seconds / 60:,.0f} minutes to read {words:,} words. "
            "contextual=False goes without it.",
            sys.stderr,
        )


class Spans:
    """Clauses, cut into spans. The encoder reads the corpus's own words, so never excluded ones."""

    def __init__(self, reading: Reading, tokens: Tokens, excluded: Array) -> None:
        self.reading, self._n_words = reading, int(np.count_nonzero(tokens.ids >= FIRST_WORD))
        gone, pieces, parts = (
            np.zeros(len(tokens.ids), bool),
            WordPieces(reading, tokens.spellings),
            [],
        )
        gone[excluded] = True
        for documents in tokens.batches():
            start, end = tokens.bounds[[documents[0], documents[-1] + 1]]
            parts.append(_cut(reading, tokens.take(documents), gone[start:end], pieces))
            parts[-1][2] += start
        self._pieces, self.sizes, self.first_tokens, opens = map(
            np.concatenate, zip(*parts, strict=True)
        )
        self._starts = np.cumsum(self.sizes) - self.sizes
        self.owners = tokens.documents_at(self.first_tokens)
        self.offsets = np.searchsorted(self.owners, np.arange(len(tokens.lengths) + 1))
        self._windows = np.r_[np.flatnonzero(opens), len(opens)]
        self._states: Array | None = None

    def of(self, documents: Array) -> tuple[Array, Array]:
        """The spans of some documents, and the position in `documents` of each one's own."""
        return spans(self.offsets[documents], self.offsets[documents + 1])

    def _window(self, number: int) -> Window:
        first, end = self._windows[number : number + 2]
        sizes = self.sizes[first:end]
        return self._pieces[self._starts[first] :][: sizes.sum()], sizes

    def windows(self, documents: Array) -> list[Window]:
        ends = (np.searchsorted(self._windows, self.offsets[documents + k]) for k in (0, 1))
        return list(map(self._window, spans(*ends)[0]))

    def encode_all(self, n_jobs: int | None = None, progress: bool = False) -> Array:
        """Spans x width, in half precision. Each distinct window is encoded once."""
        if self._states is None:
            self._states = self._encoded(n_jobs, progress)
        return self._states

    def _encoded(self, n_jobs: int | None, progress: bool) -> Array:
        firsts, counts = self._windows[:-1], np.diff(self._windows)
        windows = map(self._window, range(len(firsts)))
        digests = [
            blake2b(pieces.tobytes() + sizes.tobytes()).digest() for pieces, sizes in windows
        ]
        _, distinct, codes = np.unique(digests, return_index=True, return_inverse=True)
        lengths, originals = np.add.reduceat(self.sizes, firsts), distinct[codes]
        distinct = distinct[np.lexsort([distinct, lengths[distinct]])]  # so that little is padded
        kind = resolve_device(self.reading.device).type
        tasks = [distinct[part] for part in batches(lengths[distinct], PIECES_PER_TASK[kind])]
        threads = len(tasks) if kind == "cpu" else 1

        def task(numbers: Array) -> Any:
            return delayed(_encode)(self.reading, list(map(self._window, numbers)))

        if progress and len(tasks) > TASKS_BEFORE_A_FORECAST:
            started, trial = time.perf_counter(), tasks[len(tasks) // 2 :][:TRIAL_TASKS]
            run_tasks(list(map(task, trial)), n_jobs, None, threads)
            _forecast((time.perf_counter() - started) * len(tasks) / len(trial), self._n_words)
        states = np.empty((len(self.sizes), transformer_of(self.reading).width), np.float16)
        results = each_result(
            list(map(task, tasks)), n_jobs, "Reading" if progress else None, threads
        )
        for done, (result, numbers) in enumerate(zip(results, tasks, strict=True), 1):
            states[positions_in(firsts[numbers], counts[numbers])] = np.concatenate(result)
            if done % TASKS_BETWEEN_RELEASES == 0:
                release_memory()
        for part in batches(counts, SPANS_AT_ONCE):  # repeated windows take their original's states
            own, original = (
                positions_in(at, counts[part]) for at in (firsts[part], firsts[originals[part]])
            )
            states[own[own != original]] = states[original[own != original]]
        return states

    @cached_property
    def means(self) -> Array:
        """Documents x width: the mean over tokens."""
        return self._means_of(self.encode_all())

    @one_torch_thread()
    def _means_of(self, states: Array) -> Array:
        parts = []
        for documents in np.array_split(
            np.arange(len(self.offsets) - 1), 1 + len(states) // SPANS_AT_ONCE
        ):
            at, owners = self.of(documents)
            weights = self.sizes[at] / np.bincount(owners, self.sizes[at])[owners]
            weighted = (
                torch.from_numpy(states[at]).float() * torch.from_numpy(weights).float()[:, None]
            )
            empty = weighted.new_zeros(len(documents), states.shape[1])
            parts.append(empty.index_add(0, torch.from_numpy(owners), weighted).numpy())
        return np.vstack(parts)
