"""Word vectors from a GloVe-format file."""

from __future__ import annotations

import hashlib
from pathlib import Path

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.text.encoder_id import EncoderId
from dowhy_text.text.spelling import normalise, without_accents
from dowhy_text.text.word_vectors import WordVectors


class VectorFile:
    """A text file with a word and its numbers on each line."""

    def __init__(self, name: str) -> None:
        self._path = Path(name)
        with self._path.open("rb") as file:
            self._width = len([float(number) for number in file.readline().split()[1:]])
            file.seek(0)
            self.id = EncoderId(name, digest=hashlib.file_digest(file, "sha256").hexdigest())
        if self._width < 2:
            raise ValueError("its first line is not a word followed by a vector")

    def word_vectors(
        self, words: list[str], marker_is_piece: bool = False
    ) -> tuple[WordVectors, Array]:
        """Each word's vector, and whether the word is unknown. Files have no word markers."""
        wanted = {word: i for i, word in enumerate(words) if word}
        found = {}
        with self._path.open(encoding="utf-8") as file:
            for line in file:
                word, _, numbers = line.partition(" ")
                if (i := wanted.pop(without_accents(normalise(word)), None)) is not None:
                    found[i] = np.array(numbers.split()[-self._width :], np.float32)
        known = np.array(list(found), int)
        table = np.array(list(found.values()), np.float32).reshape(len(known), self._width)
        unknown = np.ones(len(words), bool)
        unknown[known] = ~table.any(axis=1)
        return WordVectors(len(words), known, np.arange(len(known)), table), unknown
