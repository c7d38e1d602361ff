"""A Hugging Face checkpoint as an encoder: its word vectors, and the network that reads context."""

from __future__ import annotations

import hashlib
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.text.checkpoint import Checkpoint, cached_folder
from dowhy_text.text.encoder_id import EncoderId
from dowhy_text.text.plain_bert import read_plain_bert
from dowhy_text.text.word_vectors import WordVectors

USUAL_POSITIONS = 512


class TransformerEncoder:
    def __init__(self, name: str, folder: Path | None, revision: str | None) -> None:
        """Read `folder`, or without one, download `name` from the hub."""
        self._source = name, folder, revision
        if folder and (plain := read_plain_bert(folder)):
            self.splitter, weights = plain
            weights = chain([table := next(weights)], weights)
        else:
            self.splitter, table = self.checkpoint.splitter, self.checkpoint.word_table()
            weights = self.checkpoint.trained_weights()
        digest = hashlib.sha256()
        for weight in weights:
            digest.update(weight.ravel()[::97].tobytes())  # a sample: any training moves them all
        if folder is None and (downloaded := cached_folder(name, revision)):
            revision = downloaded.name
        self.id = EncoderId(
            name, revision, digest.hexdigest(), marker_is_piece=False, spaced_punctuation=False
        )
        self._table, self._centre = table, table.mean(axis=0)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(*self._source)

    @property
    def width(self) -> int:
        return int(self.checkpoint.model.config.hidden_size)

    @property
    def max_pieces(self) -> int:
        """The most that a window can hold besides its special tokens."""
        positions = getattr(self.checkpoint.model.config, "max_position_embeddings", -1)
        if positions < 0:  # as in T5 and XLNet, whose positions are relative
            positions = USUAL_POSITIONS
        special = len(self.splitter.before) + len(self.splitter.after)
        return int(min(positions - 2, self.checkpoint.tokenizer.model_max_length)) - special

    def word_vectors(
        self, words: list[str], marker_is_piece: bool = False
    ) -> tuple[WordVectors, Array]:
        """Each word's mean piece vector, at unit length, and whether the word is unknown."""
        pieces, owners = self.splitter.split(words)
        unknown = pieces == self.splitter.unknown
        # A bare marker is half of every Chinese character's pieces, and would make them all alike.
        marker = np.isin(pieces, self.splitter.markers)
        kept = ~unknown if marker_is_piece else ~unknown & ~marker
        unreadable = np.bincount(owners[~marker], minlength=len(words)) == 0
        unreadable[owners[unknown]] = True
        used, rows = np.unique(pieces[kept], return_inverse=True)
        table = self._table[used]
        table -= self._centre
        return WordVectors(len(words), owners[kept], rows, table), unreadable
