"""The encoder's reading of whole documents: one state for each span of a few tokens.

A span's state is the mean of its tokens' states. Gates on spans read opinions better than gates on
single tokens do, and a corpus's spans fit in memory where its tokens would not.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from joblib import delayed
from torch import Tensor

from dowhy_text.arrays import Array
from dowhy_text.neural.training import resolve_device, to_tensor
from dowhy_text.parallel import run_tasks
from dowhy_text.text.hidden_states import fastest_precision, half_states, hidden_states
from dowhy_text.text.rules import Reading
from dowhy_text.text.scopes import spans
from dowhy_text.text.state_cache import StateCache
from dowhy_text.text.states import pieces_of, transformer_of
from dowhy_text.text.tokens import FIRST_WORD, PAUSE, Tokens
from dowhy_text.threads import one_torch_thread

# Saved gates were trained on spans and windows of these sizes, in pieces, so they are part of the
# file format. A document of several windows has spans twice as long, which halves their memory.
SPAN, WINDOW = 6, 126
PIECES_PER_TASK = {"cpu": 6_000, "cuda": 500_000}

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
    """Each window's span states: from the cache folder where there is one."""
    keys = [np.r_[pieces, -round(1 / reading.depth), sizes] for pieces, sizes in windows]
    cache = reading.cache_dir and StateCache(reading.cache_dir, str(reading.encoder.digest))
    found = [cache.read(key) if cache else None for key in keys]
    if missing := [w for w, part in enumerate(found) if part is None]:
        states = pooled(
            None, reading, [windows[w] for w in missing], resolve_device(reading.device)
        )
        parts = half_states(states, reading).cpu().split([len(windows[w][1]) for w in missing])
        for w, part in zip(missing, parts, strict=True):
            found[w] = part
            if cache:
                cache.write(keys[w], part.clone())
    return [part.numpy() for part in found if part is not None]


def _readable(tokens: Tokens, excluded: Array) -> Array:
    """The positions to read. An excluded term goes with any punctuation that would betray it."""
    gone, positions = np.isin(np.arange(len(tokens.ids)), excluded), np.arange(len(tokens.ids))
    last_kept = np.maximum.accumulate(np.where(gone, -1, positions))
    closes = (tokens.ids < FIRST_WORD) & np.roll(gone, 1) & (np.diff(tokens.owners, append=-1) == 0)
    stood_alone = tokens.ids[np.roll(last_kept, 1)] < FIRST_WORD
    between = np.roll(gone, -1) & (tokens.ids == PAUSE)
    return positions[~gone & ~(closes & (stood_alone | between))]


class Spans:
    """Clauses, cut into spans. The encoder reads the corpus's own words, so never excluded ones."""

    def __init__(self, reading: Reading, tokens: Tokens, excluded: Array) -> None:
        self.reading, encoder = reading, transformer_of(reading)
        kept = _readable(tokens, excluded)
        self._pieces, token_of = pieces_of(reading, tokens.ids[kept], tokens.spellings)
        token_of = kept[token_of]
        owners, most = tokens.owners[token_of], min(WINDOW, encoder.max_pieces)
        # A clause starts at a word that follows a boundary, or with its document.
        word = tokens.ids[token_of] >= FIRST_WORD
        opens = (word & ~np.r_[False, word[:-1]]) | (np.diff(owners, prepend=-1) > 0)
        clauses = np.flatnonzero(opens)
        longest = np.where(np.bincount(owners) > most, 2 * SPAN, SPAN)[owners[clauses]]
        self._starts = _even_cuts(clauses, np.diff(clauses, append=len(word)), longest)
        self.sizes = np.diff(self._starts, append=len(word))
        self.first_tokens, self.owners = token_of[self._starts], owners[self._starts]
        self.offsets = np.searchsorted(self.owners, np.arange(len(tokens.lengths) + 1))

        firsts = self._starts[self.offsets[:-1]]
        lengths = np.diff(firsts, append=len(word))
        cuts = _even_cuts(firsts, lengths, np.where(lengths > most, most - 2 * SPAN, most))
        self._windows = np.union1d(np.searchsorted(self._starts, cuts), len(self.sizes))
        self._states: Array | None = None

    def of(self, documents: Array) -> tuple[Array, Array]:
        """The spans of some documents, and the position in `documents` of each one's own."""
        return spans(self.offsets[documents], self.offsets[documents + 1])

    def windows(self, documents: Array) -> list[Window]:
        ends = (np.searchsorted(self._windows, self.offsets[documents + k]) for k in (0, 1))
        bounds = (self._windows[w : w + 2] for w in spans(*ends)[0])
        return [
            (self._pieces[self._starts[a] :][: self.sizes[a:b].sum()], self.sizes[a:b])
            for a, b in bounds
        ]

    def encode_all(self, n_jobs: int | None = None, progress: bool = False) -> Array:
        """Spans x width, in half precision. Each distinct window is encoded once."""
        if self._states is None:
            windows = self.windows(np.arange(len(self.offsets) - 1))
            keys = [pieces.tobytes() + sizes.tobytes() for pieces, sizes in windows]
            distinct = sorted(
                dict(zip(keys, windows, strict=True)).items(), key=lambda w: len(w[1][0])
            )
            kind = resolve_device(self.reading.device).type
            size = PIECES_PER_TASK[kind]
            task_of = np.cumsum([len(window[0]) for _, window in distinct]) // size
            tasks = [
                delayed(_encode)(self.reading, [distinct[w][1] for w in task])
                for task in np.split(np.arange(len(distinct)), np.flatnonzero(np.diff(task_of)) + 1)
            ]
            results = run_tasks(
                tasks, n_jobs, "Reading" if progress else None, len(tasks) if kind == "cpu" else 1
            )
            parts = (part for result in results for part in result)
            found = dict(zip((key for key, _ in distinct), parts, strict=True))
            self._states = np.concatenate([found[key] for key in keys])
        return self._states

    @cached_property
    def means(self) -> Array:
        """Documents x width: the mean over tokens."""
        return self._means_of(self.encode_all())

    @one_torch_thread()
    def _means_of(self, states: Array) -> Array:
        parts = []
        for documents in np.array_split(np.arange(len(self.offsets) - 1), 1 + len(states) // 2**16):
            at, owners = self.of(documents)
            weights = self.sizes[at] / np.bincount(owners, self.sizes[at])[owners]
            weighted = (
                torch.from_numpy(states[at]).float() * torch.from_numpy(weights).float()[:, None]
            )
            empty = weighted.new_zeros(len(documents), states.shape[1])
            parts.append(empty.index_add(0, torch.from_numpy(owners), weighted).numpy())
        return np.vstack(parts)
