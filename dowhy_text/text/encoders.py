"""Pretrained word vectors, from a Hugging Face model or a GloVe-format file."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from dowhy_text.arrays import Array, tally, unit_rows
from dowhy_text.stored import stored
from dowhy_text.text.spelling import normalise, without_accents

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@stored("encoder")
@dataclass(frozen=True)
class EncoderId:
    """A hub name or path. Once loaded, also its hub revision and a digest of its weights."""

    name: str
    revision: str | None = None
    digest: str | None = None


class TransformerEncoder:
    def __init__(self, wanted: EncoderId) -> None:
        from huggingface_hub import try_to_load_from_cache
        from tokenizers import Tokenizer
        from transformers import AutoModel, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(wanted.name, revision=wanted.revision)
        self.model = AutoModel.from_pretrained(wanted.name, revision=wanted.revision).float().eval()
        # A copy, so that the settings below cannot disturb anyone else's use of the tokenizer.
        self.splitter = Tokenizer.from_str(self.tokenizer.backend_tokenizer.to_str())
        self.splitter.no_padding()
        self.splitter.no_truncation()
        table = self.model.get_input_embeddings().weight.detach().numpy()
        self._table = table - table.mean(axis=0)
        digest = hashlib.sha256()
        for weights in self.model.parameters():
            digest.update(weights.detach().flatten()[::97].contiguous().numpy())
        revision = None
        if not Path(wanted.name).is_dir():  # the hub's cache names each folder for its revision
            cached = try_to_load_from_cache(wanted.name, "config.json", revision=wanted.revision)
            revision = Path(cached).parent.name if isinstance(cached, str) else None
        self.id = EncoderId(wanted.name, revision, digest.hexdigest())

    @property
    def width(self) -> int:
        return int(self.model.config.hidden_size)

    @property
    def max_length(self) -> int:
        positions = getattr(self.model.config, "max_position_embeddings", 512) - 2
        return int(min(positions, self.tokenizer.model_max_length))

    def on(self, device: Any) -> Any:
        """The model's encoder half, moved to a device."""
        whole = self.model.to(device)
        return whole.get_encoder() if whole.config.is_encoder_decoder else whole

    def special_tokens(self) -> tuple[list[int], list[int]]:
        """The ids that go before and after a window."""
        probe = self.splitter.encode("a")
        inner = [i for i, sequence in enumerate(probe.sequence_ids) if sequence is not None]
        return probe.ids[: inner[0]], probe.ids[inner[-1] + 1 :]

    def pieces(self, words: list[str]) -> list[list[int]]:
        spaced = [f" {word}" for word in words]  # byte-level tokenizers mark a word by its space
        return [e.ids for e in self.splitter.encode_batch_fast(spaced, add_special_tokens=False)]

    def word_vectors(self, words: list[str]) -> tuple[Array, Array]:
        """Each word's mean piece vector, at unit length, and whether the word is unknown."""
        pieces = self.pieces(words)
        owners = np.repeat(np.arange(len(words)), [len(ids) for ids in pieces])
        ids = np.array([piece for word in pieces for piece in word], int)
        known = ids != self.tokenizer.unk_token_id
        counts = tally(owners[known], ids[known], (len(words), len(self._table)))
        return unit_rows(counts @ self._table), np.isin(np.arange(len(words)), owners[~known])


class VectorFile:
    """A text file with a word and its numbers on each line."""

    def __init__(self, wanted: EncoderId) -> None:
        self._path = Path(wanted.name)
        with self._path.open("rb") as file:
            self._width = len([float(number) for number in file.readline().split()[1:]])
            file.seek(0)
            self.id = replace(wanted, digest=hashlib.file_digest(file, "sha256").hexdigest())
        if self._width < 2:
            raise ValueError("its first line is not a word followed by a vector")

    def word_vectors(self, words: list[str]) -> tuple[Array, Array]:
        wanted = {word: i for i, word in enumerate(words) if word}
        vectors = np.zeros((len(words), self._width), np.float32)
        with self._path.open(encoding="utf-8") as file:
            for line in file:
                word, _, numbers = line.partition(" ")
                if (i := wanted.pop(without_accents(normalise(word)), None)) is not None:
                    vectors[i] = numbers.split()[-self._width :]
        return unit_rows(vectors), np.count_nonzero(vectors, axis=1) == 0


@lru_cache(maxsize=2)
def _load(name: str, revision: str | None) -> TransformerEncoder | VectorFile:
    try:
        kind = VectorFile if Path(name).is_file() else TransformerEncoder
        return kind(EncoderId(name, revision))
    except (OSError, ValueError, KeyError) as error:
        raise OSError(
            f"The encoder {name!r} could not be loaded: {str(error).splitlines()[0]}\n"
            "Give a Hugging Face model name, a GloVe-format file or a local folder. To make a "
            f"folder on a connected machine, run `hf download {DEFAULT_ENCODER} --local-dir "
            'my_encoder`, copy it here and pass encoder="my_encoder".'
        ) from error


def load_encoder(wanted: EncoderId) -> TransformerEncoder | VectorFile:
    """The encoder, loaded once a process. If `wanted` has a digest, the weights must match it."""
    encoder = _load(wanted.name, None)
    if wanted.digest not in (None, encoder.id.digest) and wanted.revision:
        encoder = _load(wanted.name, wanted.revision)
    if wanted.digest not in (None, encoder.id.digest):
        raise ValueError(
            f"The weights of the encoder {wanted.name!r} are not those that this model was fitted "
            "with. Pass the original as encoder=, or fit again."
        )
    return encoder
