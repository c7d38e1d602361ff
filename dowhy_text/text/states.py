"""The encoder's contextual state for every token, streamed within a fixed memory budget."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from joblib import delayed
from joblib.parallel import get_active_backend
from torch import Tensor

from dowhy_text.arrays import Array
from dowhy_text.neural.training import resolve_device
from dowhy_text.parallel import run_tasks
from dowhy_text.text.encoders import load_encoder
from dowhy_text.text.hidden_states import half_states, hidden_states
from dowhy_text.text.pieces import CLOSING_MARKS
from dowhy_text.text.rules import Reading
from dowhy_text.text.scopes import spans
from dowhy_text.text.state_cache import cached_states
from dowhy_text.text.tokens import FIRST_WORD, UNSPACED
from dowhy_text.text.transformer import TransformerEncoder

MEMORY_BUDGET = 2**30  # bytes of states kept on a CPU, or by a worker
GPU_SHARE = 0.25  # kept by the main process; the rest is for the encoder, workers and others
MAX_WINDOW = 256
OVERLAP = 24  # tokens of the previous window that give a later one its context
DOCUMENTS_PER_TASK = {"cpu": 256, "cuda": 2048}


def transformer_of(reading: Reading) -> TransformerEncoder:
    encoder = load_encoder(reading.encoder)
    if not isinstance(encoder, TransformerEncoder):
        raise ValueError(
            "Contextual gates need a Hugging Face encoder, not a file of word vectors."
        )
    return encoder


def _run_encoder(reading: Reading, documents: Sequence[Array]) -> list[Tensor]:
    """Half-precision states for documents of any length."""
    encoder, device = transformer_of(reading), resolve_device(reading.device)
    first = len(encoder.splitter.before)
    size = min(MAX_WINDOW - first - len(encoder.splitter.after), encoder.max_pieces)
    overlap = min(OVERLAP, size // 4)
    places = [
        (number, start)
        for number, pieces in enumerate(documents)
        for start in range(0, max(len(pieces) - overlap, 1), size - overlap)
    ]
    windows = [documents[number][start : start + size] for number, start in places]
    states = [
        torch.empty(len(d), encoder.width, dtype=torch.half, device=device) for d in documents
    ]
    for batch, hidden, _ in hidden_states(encoder, windows, device, depth=reading.token_depth):
        hidden = half_states(hidden, reading)
        for row, w in zip(hidden, batch, strict=True):
            (number, start), length = places[w], len(windows[w])
            skip = overlap if start else 0
            states[number][start + skip : start + length] = row[first + skip : first + length]
    return states


def _encode(reading: Reading, documents: Sequence[Array]) -> list[Tensor]:
    device = resolve_device(reading.device)
    depth = [-round(1 / reading.token_depth)] if reading.token_depth < 1 else []

    def key_of(pieces: Array) -> Array:
        return np.r_[pieces, depth].astype(pieces.dtype)

    found = cached_states(reading, documents, key_of, partial(_run_encoder, reading))
    return [states.to(device) for states in found]


def _encode_ahead(reading: Reading, documents: Sequence[Array], keep: bool) -> list[Tensor]:
    states = _encode(reading, documents)
    return states if keep else []


def _budget(device: torch.device) -> float:
    """Bytes of states to keep. Workers share a GPU, so none of them takes a share of its own."""
    if device.type == "cuda" and not get_active_backend()[0].nesting_level:
        return torch.cuda.get_device_properties(device).total_memory * GPU_SHARE
    return MEMORY_BUDGET


def _pieces_by_word(reading: Reading, words: list[str]) -> tuple[Array, Array]:
    """Every word's pieces end to end, and how many each word has."""
    splitter = transformer_of(reading).splitter
    pieces, owners = splitter.split(
        words, () if reading.encoder.spaced_punctuation else CLOSING_MARKS
    )
    kept = np.ones(len(pieces), bool)
    if not reading.encoder.marker_is_piece:  # the encoder never saw spaces within such scripts
        markers = np.flatnonzero(np.isin(pieces, splitter.markers))
        kept[markers] = [not UNSPACED.match(words[owner]) for owner in owners[markers]]
    return pieces[kept], np.bincount(owners[kept], minlength=len(words))


class WordPieces:
    """The encoder's pieces for each word of a vocabulary."""

    def __init__(self, reading: Reading, spellings: list[str]) -> None:
        self._flat, self._sizes = _pieces_by_word(reading, [",", ".", ".", *spellings[FIRST_WORD:]])

    def of(self, ids: Array) -> tuple[Array, Array]:
        """Some tokens as one run of pieces, and the position of each piece's token."""
        starts = (np.cumsum(self._sizes) - self._sizes)[ids]
        places, tokens = spans(starts, starts + self._sizes[ids])
        return self._flat[places], tokens


class TokenStates:
    """States beyond the budget are read from the cache folder, or computed again, when needed.

    The encoder reads the corpus's own words, so excluded ones never reach it.
    """

    def __init__(self, reading: Reading, ids: Array, lengths: Array, spellings: list[str]) -> None:
        self.reading = reading
        self.width = transformer_of(reading).width
        pieces, tokens = WordPieces(reading, spellings).of(ids)
        cuts = np.searchsorted(tokens, np.cumsum(lengths)[:-1])
        self.pieces = np.split(pieces, cuts)
        self.words = np.split(ids[tokens], cuts)  # the word of each piece
        self.lengths = np.array([len(pieces) for pieces in self.pieces])

        self.device = resolve_device(self.reading.device)
        self._n_kept = self._documents_within(_budget(self.device))
        self._kept: list[Tensor] | None = None

    def _documents_within(self, budget: float) -> int:
        return int(np.searchsorted(np.cumsum(self.lengths) * 2 * self.width, budget))

    def __getstate__(self) -> dict[str, Any]:
        """A worker's copy, which would otherwise take as much of the GPU again."""
        n_kept = min(self._n_kept, self._documents_within(MEMORY_BUDGET))
        return vars(self) | {"_n_kept": n_kept, "_kept": self._kept and self._kept[:n_kept]}

    def encode_all(self, n_jobs: int | None = None, progress: bool = False) -> None:
        if self._kept is not None:
            return
        step = DOCUMENTS_PER_TASK[self.device.type]
        spans = [(self.pieces[: self._n_kept], True)]
        if self.reading.cache_dir is not None:
            spans.append((self.pieces[self._n_kept :], False))
        tasks = [
            delayed(_encode_ahead)(self.reading, pieces[start : start + step], keep)
            for pieces, keep in spans
            for start in range(0, len(pieces), step)
        ]
        chunks = run_tasks(tasks, n_jobs, "Encoding" if progress else None)
        self._kept = [states for chunk in chunks for states in chunk]

    def batch(self, documents: Array) -> tuple[Tensor, Array]:
        """Tokens x width, and the position in `documents` of each token's document."""
        self.encode_all()
        assert self._kept is not None
        streamed = documents[documents >= self._n_kept]
        fresh = iter(
            _encode(self.reading, [self.pieces[d] for d in streamed]) if len(streamed) else ()
        )
        states = [self._kept[d] if d < self._n_kept else next(fresh) for d in documents]
        return torch.cat(states).float(), np.repeat(
            np.arange(len(documents)), self.lengths[documents]
        )
