"""Turn the terms of `exclude` into digests, and find them in text by those alone."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import compress, groupby

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.text.finder import Finder
from dowhy_text.text.hidden import (
    SALT,
    ExcludedTerm,
    Exclusions,
    digests_of,
    has_digits,
    recognise_slowly,
    shape_of,
    slow_digest,
)
from dowhy_text.text.keys import is_number, key_of_term, respelt, split_key, terms_of
from dowhy_text.text.rules import RULES, TextRules
from dowhy_text.text.tokens import FIRST_WORD, Tokens, is_mark, words_of

_HINTS = 256


def hidden_key(key: str, salt: str) -> str:
    """A word is spelt as its digest; or with digits, as "its shape's digest:its slow digest"."""

    def spelling(word: str) -> str:
        quick = digests_of([shape_of(word)], salt)[0]
        return f"{quick}:{slow_digest(word, salt)}" if has_digits(word) else str(quick)

    return respelt(key, spelling)


def _revealed_labels(exclusions: Exclusions, words: list[str]) -> list[str]:
    """The keys, with each of these words in its plain spelling."""
    salt = exclusions.salt
    plain = dict(zip(map(str, digests_of(words, salt).tolist()), words, strict=True))
    for shape, slow in re.findall(r"(-?\d+):(-?\d+)", " ".join(exclusions.labels)):
        for word in _with_digits(words, [int(shape)], [int(slow)], salt):
            plain[f"{shape}:{slow}"] = word
    return [respelt(key, lambda word: plain.get(word, word)) for key in exclusions.labels]


def _with_digits(
    texts: Sequence[str], shapes: list[int], slow_digests: list[int], salt: str
) -> dict[str, int]:
    """Only texts of one of the shapes are worth a slow digest."""
    alike = np.isin(digests_of(map(shape_of, texts), salt), shapes)
    return recognise_slowly(list(compress(texts, alike)), set(slow_digests), salt)


def _recognised(texts: list[str], terms: list[ExcludedTerm], salt: str) -> Array:
    """Which texts are among the terms. The terms have slow digests either all or none."""
    digests = [term.digest for term in terms]
    if not terms[0].slow_digest:
        return np.isin(digests_of(texts, salt), digests)
    found = _with_digits(texts, digests, [term.slow_digest for term in terms], salt)
    return np.array([text in found for text in texts], bool)


def _hidden(term: str, rules: TextRules) -> ExcludedTerm:
    tokens = words_of(term, rules)
    plain = [word for word in tokens if not is_mark(word, rules)]
    words = plain or tokens
    text = " ".join(words)
    whole, first = digests_of([shape_of(text), shape_of(words[0])], SALT).tolist()
    slow = slow_digest(text, SALT) if has_digits(text) else 0
    return ExcludedTerm(whole, len(words), first % _HINTS, not plain, slow)


def exclusions_of(
    terms: str | Iterable[str] | Exclusions | None, rules: TextRules = RULES
) -> Exclusions:
    if isinstance(terms, Exclusions):
        return terms
    plain, labels = set(), set()
    for term in terms_of(terms, "exclude"):
        key = key_of_term(term, "exclude")
        if is_number(key) or split_key(key)[1]:
            labels.add(hidden_key(key, SALT))
        else:
            plain.add(_hidden(term, rules))
    salt = SALT if plain or labels else ""
    return Exclusions(salt, tuple(sorted(plain)), tuple(sorted(labels)))


def _kind(term: ExcludedTerm) -> tuple[bool, int, bool]:
    return term.is_marks, term.n_words, bool(term.slow_digest)


def _with_marks_beside(places: Array, marks: Array) -> Array:
    inside = np.zeros(len(marks), bool)
    inside[places] = True
    while (beside := marks & ~inside & (np.roll(inside, 1) | np.roll(inside, -1))).any():
        inside |= beside
    return np.flatnonzero(inside)


def find_excluded(
    exclusions: Exclusions, tokens: Tokens, rules: TextRules = RULES
) -> tuple[Array, int]:
    """The positions of the terms, whatever punctuation lies within them, and of the marks within
    and beside them, which would otherwise betray them; and how many terms never occur."""
    if not exclusions:
        return np.empty(0, int), 0
    ids, salt, terms = tokens.ids, exclusions.salt, sorted(exclusions.terms, key=_kind)
    hints = {
        is_slow: digests_of(map(shape_of if is_slow else str, tokens.words), salt) % _HINTS
        for is_slow in {bool(term.slow_digest) for term in terms}
    }
    is_last = np.zeros(len(ids), bool)
    is_last[tokens.bounds[1:] - 1] = True
    positions, n_absent = [], 0
    for (is_marks, n_words, is_slow), alike in groupby(terms, _kind):
        wanted, marks = list(alike), tokens.is_mark[ids] & (not is_marks)
        places = np.flatnonzero(((ids >= FIRST_WORD) & ~marks) | is_last)
        may_begin = np.isin(hints[is_slow], [term.hint for term in wanted])
        starts = np.flatnonzero(may_begin[ids[places[: max(len(places) - n_words, 0)]]])
        runs = places[starts[:, None] + np.arange(n_words)]
        distinct, codes = np.unique(ids[runs], axis=0, return_inverse=True)
        spelt = [" ".join(tokens.words[word] for word in run) for run in distinct.tolist()]
        found = _recognised(spelt, wanted, salt)
        n_absent += len(wanted) - int(found.sum())
        positions.append(_with_marks_beside(runs[found[codes.ravel()]], marks))
    if exclusions.labels:
        keys = _revealed_labels(exclusions, tokens.words)
        places, numbers = Finder(tokens, rules).extents(keys)
        n_absent += len(keys) - len(np.unique(numbers))
        positions.append(_with_marks_beside(places, tokens.is_mark[ids]))
    return np.unique(np.concatenate(positions)), n_absent
