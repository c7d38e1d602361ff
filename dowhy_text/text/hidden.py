"""Words kept as salted digests: a model can recognise them, but nobody can read them off it.

Someone who guesses a word can still confirm it. Numbers can all be tried, so excluded ones have
digests that are slow to make.
"""

from __future__ import annotations

import hashlib
import re
import secrets
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from joblib import delayed

from dowhy_text.arrays import Array
from dowhy_text.parallel import side_by_side
from dowhy_text.stored import stored

# One for the process, so that equal options stay equal and a vocabulary is hashed once.
SALT = secrets.token_hex(16)
# Scrypt at 4 MB and a hundredth of a second: a day of one core for all numbers of seven digits.
# A loaded model pays it for each number of that shape in new rows, so it cannot be much dearer.
# Saved digests were made with these, so they are part of the file format.
SCRYPT_COST, SCRYPT_BLOCK = 2**12, 8

_DIGIT = re.compile(r"\d")
_slow_by_quick: dict[int, int] = {}  # for the terms that were hidden in this process


def digests_of(texts: Iterable[str], salt: str) -> Array:
    """Of 64 bits, at which the largest vocabulary has a collision one time in ten million."""
    salted = (f"{salt}{text}".encode(errors="surrogatepass") for text in texts)
    return np.frombuffer(b"".join(hashlib.sha256(text).digest()[:8] for text in salted), "<i8")


def shape_of(text: str) -> str:
    """The text with a zero for every digit."""
    return text if text.isalpha() else _DIGIT.sub("0", text)


def has_digits(text: str) -> bool:
    return _DIGIT.search(text) is not None


def _scrypt(text: str, salt: str) -> int:
    secret = text.encode(errors="surrogatepass")
    digest = hashlib.scrypt(secret, salt=salt.encode(), n=SCRYPT_COST, r=SCRYPT_BLOCK, p=1, dklen=8)
    return int.from_bytes(digest, "little", signed=True)


def slow_digest(text: str, salt: str) -> int:
    if (quick := int(digests_of([text], salt)[0])) not in _slow_by_quick:
        _slow_by_quick[quick] = _scrypt(text, salt)
    return _slow_by_quick[quick]


def recognise_slowly(texts: Sequence[str], wanted: Collection[int], salt: str) -> dict[str, int]:
    """The texts whose slow digests are `wanted`, with them. It is quick where they were made."""
    digests: Iterable[int | None]
    if set(_slow_by_quick.values()).issuperset(wanted):
        digests = map(_slow_by_quick.get, digests_of(texts, salt).tolist())
    else:
        digests = side_by_side([delayed(_scrypt)(text, salt) for text in texts])
    pairs = zip(texts, digests, strict=True)
    return {text: digest for text, digest in pairs if digest is not None and digest in wanted}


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
    slow_digest: int = 0  # if it has digits; `digest` and `hint` are then of its shape alone


@stored("exclusions")
@dataclass(frozen=True)
class Exclusions:
    salt: str = ""
    terms: tuple[ExcludedTerm, ...] = ()
    labels: tuple[str, ...] = ()  # keys of numbers and of words in a setting, spelt in digests

    def __or__(self, other: Exclusions) -> Exclusions:
        if not (self and other):
            return self or other
        if self.salt != other.salt:
            raise ValueError("These excluded terms were hidden by another process. Estimate again.")
        terms, labels = ({*self.terms, *other.terms}, {*self.labels, *other.labels})
        return Exclusions(self.salt, tuple(sorted(terms)), tuple(sorted(labels)))

    def __len__(self) -> int:
        return len(self.terms) + len(self.labels)

    def __repr__(self) -> str:
        return "1 term" if len(self) == 1 else f"{len(self):,} terms"
