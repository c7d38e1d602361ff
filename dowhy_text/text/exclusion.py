"""Turn the terms of `exclude` into digests, and find them in text by those alone."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.text.finder import Finder
from dowhy_text.text.hidden import SALT, ExcludedTerm, Exclusions, digests_of
from dowhy_text.text.keys import is_number, key_of_term, respelt, split_key, terms_of
from dowhy_text.text.rules import RULES, TextRules
from dowhy_text.text.tokens import FIRST_WORD, Tokens, is_mark, words_of

_HINTS = 256


def hidden_key(key: str, salt: str) -> str:
    return respelt(key, lambda word: str(digests_of([word], salt)[0]))


def _hidden(term: str, rules: TextRules) -> ExcludedTerm:
    tokens = words_of(term, rules)
    plain = [word for word in tokens if not is_mark(word, rules)]
    words = plain or tokens
    whole, first = digests_of([" ".join(words), words[0]], SALT).tolist()
    return ExcludedTerm(whole, len(words), first % _HINTS, not plain)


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
    return Exclusions(SALT * bool(plain or labels), tuple(sorted(plain)), tuple(sorted(labels)))


def _shape(term: ExcludedTerm) -> tuple[bool, int]:
    return term.is_marks, term.n_words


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
    ids, digests = tokens.ids, digests_of(tokens.words, exclusions.salt)
    hints = digests % _HINTS
    is_last = np.diff(tokens.owners, append=-1) != 0
    positions, n_absent = [], 0
    for (is_marks, n_words), alike in groupby(sorted(exclusions.terms, key=_shape), _shape):
        terms, marks = list(alike), tokens.is_mark[ids] & (not is_marks)
        places = np.flatnonzero(((ids >= FIRST_WORD) & ~marks) | is_last)
        may_begin = np.isin(hints, [term.hint for term in terms])
        starts = np.flatnonzero(may_begin[ids[places[: max(len(places) - n_words, 0)]]])
        runs = places[starts[:, None] + np.arange(n_words)]
        distinct, codes = np.unique(ids[runs], axis=0, return_inverse=True)
        spelt = (" ".join(tokens.words[word] for word in run) for run in distinct.tolist())
        found, wanted = digests_of(spelt, exclusions.salt), [term.digest for term in terms]
        n_absent += int(np.count_nonzero(~np.isin(wanted, found)))
        positions.append(_with_marks_beside(runs[np.isin(found, wanted)[codes.ravel()]], marks))
    if exclusions.labels:
        words = dict(zip(map(str, digests.tolist()), tokens.words, strict=True))
        keys = [respelt(key, lambda own: words.get(own, own)) for key in exclusions.labels]
        places, numbers = Finder(tokens, rules).extents(keys)
        n_absent += len(keys) - len(np.unique(numbers))
        positions.append(_with_marks_beside(places, tokens.is_mark[ids]))
    return np.unique(np.concatenate(positions)), n_absent
