"""The encoder's contextual state for every token, streamed within a fixed memory budget."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from joblib import delayed
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dowhy_text.arrays import Array
from dowhy_text.files import write_atomically
from dowhy_text.neural.training import resolve_device
from dowhy_text.parallel import run_tasks
from dowhy_text.text.encoders import TransformerEncoder, load_encoder
from dowhy_text.text.rules import Reading
from dowhy_text.text.tokens import FIRST_WORD

MEMORY_BUDGET = 2**30  # bytes of states kept on a CPU; a GPU keeps a quarter of its memory
MAX_WINDOW = 256
OVERLAP = 24  # tokens of the previous window that give a later one its context
TOKENS_PER_BATCH = {"cpu": 2048, "cuda": 65536}
DOCUMENTS_PER_TASK = {"cpu": 256, "cuda": 2048}


def _transformer(reading: Reading) -> TransformerEncoder:
    encoder = load_encoder(reading.encoder)
    if not isinstance(encoder, TransformerEncoder):
        raise ValueError(
            "Contextual gates need a Hugging Face encoder, not a file of word vectors."
        )
    return encoder


@torch.no_grad()
def _run_encoder(reading: Reading, documents: Sequence[Array]) -> list[Tensor]:
    """Half-precision states for documents of any length, in windows sorted by length."""
    encoder, device = _transformer(reading), resolve_device(reading.device)
    model = encoder.on(device)
    before, after = encoder.special_tokens()
    size = min(MAX_WINDOW, encoder.max_length) - len(before) - len(after)
    overlap = min(OVERLAP, size // 4)
    windows = [
        (number, start)
        for number, pieces in enumerate(documents)
        for start in range(0, max(len(pieces) - overlap, 1), size - overlap)
    ]
    inputs = [
        torch.from_numpy(np.r_[before, documents[d][s : s + size], after].astype(np.int64))
        for d, s in windows
    ]
    states = [
        torch.empty(len(d), encoder.width, dtype=torch.half, device=device) for d in documents
    ]
    waiting = sorted(range(len(windows)), key=lambda w: len(inputs[w]))
    while waiting:
        count = max(1, TOKENS_PER_BATCH.get(device.type, 2048) // len(inputs[waiting[-1]]))
        waiting, batch = waiting[:-count], waiting[-count:]
        ids = pad_sequence([inputs[w] for w in batch], batch_first=True, padding_value=-1).to(
            device
        )
        with torch.autocast("cuda", torch.half, enabled=device.type == "cuda"):
            hidden = model(input_ids=ids.clamp(min=0), attention_mask=(ids >= 0).long())[0]
        for row, w in zip(hidden, batch, strict=True):
            (number, start), length = windows[w], len(inputs[w]) - len(before) - len(after)
            skip = overlap if start else 0
            states[number][start + skip : start + length] = row[len(before) :][skip:length]
    return states


def _encode(reading: Reading, documents: Sequence[Array]) -> list[Tensor]:
    """States from the cache folder where there is one, and from the encoder otherwise."""
    if reading.cache_dir is None:
        return _run_encoder(reading, documents)
    device, folder = (
        resolve_device(reading.device),
        Path(reading.cache_dir, str(reading.encoder.digest)),
    )
    digests = [hashlib.sha256(pieces.tobytes()).hexdigest() for pieces in documents]
    paths = [folder / digest[:2] / f"{digest}.safetensors" for digest in digests]
    states = {}
    for number, path in enumerate(paths):
        try:
            states[number] = load(path.read_bytes())["states"].to(device)
        except (FileNotFoundError, SafetensorError):
            continue
    missing = [number for number in range(len(paths)) if number not in states]
    for number, fresh in zip(
        missing, _run_encoder(reading, [documents[i] for i in missing]), strict=True
    ):
        paths[number].parent.mkdir(parents=True, exist_ok=True)
        write_atomically(paths[number], save({"states": fresh.cpu()}))
        states[number] = fresh
    return [states[number] for number in range(len(paths))]


def _encode_ahead(reading: Reading, documents: Sequence[Array], keep: bool) -> list[Tensor]:
    states = _encode(reading, documents)
    return states if keep else []


class TokenStates:
    """States beyond the budget are read from the cache folder, or computed again, when needed.

    The encoder reads the corpus's own words, so excluded ones never reach it.
    """

    def __init__(self, reading: Reading, ids: Array, lengths: Array, spellings: list[str]) -> None:
        self.reading = reading
        encoder = _transformer(self.reading)
        self.width = encoder.width
        by_word = encoder.pieces([",", ".", ".", *spellings[FIRST_WORD:]])
        sizes = np.array([len(pieces) for pieces in by_word])
        flat = np.array([piece for pieces in by_word for piece in pieces], np.int32)
        per_token = sizes[ids]
        ends = np.cumsum(per_token)
        shift = (np.cumsum(sizes) - sizes)[ids] - (ends - per_token)
        cuts = ends[np.cumsum(lengths)[:-1] - 1]
        self.pieces = np.split(flat[np.repeat(shift, per_token) + np.arange(ends[-1])], cuts)
        self.words = np.split(np.repeat(ids, per_token), cuts)  # the word of each piece
        self.lengths = np.array([len(pieces) for pieces in self.pieces])

        self.device = resolve_device(self.reading.device)
        budget = MEMORY_BUDGET
        if self.device.type == "cuda":
            budget = torch.cuda.get_device_properties(self.device).total_memory // 4
        self._n_kept = int(np.searchsorted(np.cumsum(self.lengths) * 2 * self.width, budget))
        self._kept: list[Tensor] | None = None

    def encode_all(self, n_jobs: int | None = None, progress: bool = False) -> None:
        if self._kept is not None:
            return
        step = DOCUMENTS_PER_TASK.get(self.device.type, 256)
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
