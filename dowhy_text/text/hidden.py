"""Words kept as salted digests: a model can recognise them, but nobody can read them off it.

Someone who guesses a word can still confirm it.
"""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.stored import stored

# One for the process, so that equal options stay equal and a vocabulary is hashed once.
SALT = secrets.token_hex(16)


def digests_of(texts: Iterable[str], salt: str) -> Array:
    """Of 64 bits, at which the largest vocabulary has a collision one time in ten million."""
    salted = (f"{salt}{text}".encode(errors="surrogatepass") for text in texts)
    return np.frombuffer(b"".join(hashlib.sha256(own).digest()[:8] for own in salted), "<i8")


@stored("hidden keys")
@dataclass(frozen=True)
class HiddenKeys:
    """Keys that `Corpus.reveal` gives back. Only selection makes keys longer than a word, so
    those need no hiding."""

    salt: str
    digests: Array
    longer: list[str]

    @classmethod
    def of(cls, keys: Sequence[str]) -> HiddenKeys:
        return cls(SALT, digests_of(keys, SALT), [key for key in keys if " " in key or "|" in key])


@stored("excluded term")
@dataclass(frozen=True, order=True)
class ExcludedTerm:
    digest: int  # of its words, joined by spaces
    n_words: int
    hint: int  # one byte of its first word's digest, which spares hashing every run of words
    is_marks: bool  # whether it is made of signs alone


@stored("exclusions")
@dataclass(frozen=True)
class Exclusions:
    salt: str = ""
    terms: tuple[ExcludedTerm, ...] = ()
    labels: tuple[str, ...] = ()  # keys of numbers and of words in a setting, spelt in digests

    def __len__(self) -> int:
        return len(self.terms) + len(self.labels)

    def __repr__(self) -> str:
        return f"{len(self):,} term" + "s" * (len(self) != 1)
