"""Turn the terms of `exclude` into digests, and find them in text by those alone."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.text.hidden import SALT, ExcludedTerm, Exclusions, digests_of
from dowhy_text.text.rules import RULES, TextRules
from dowhy_text.text.tokens import FIRST_WORD, Tokens, is_mark, words_of

_HINTS = 256


def _hidden(term: object, rules: TextRules) -> ExcludedTerm:
    if not isinstance(term, str) or not (tokens := words_of(term, rules)):
        raise ValueError(f"exclude takes words and phrases, but holds {term!r}.")
    plain = [word for word in tokens if not is_mark(word, rules)]
    words = plain or tokens
    whole, first = digests_of([" ".join(words), words[0]], SALT).tolist()
    return ExcludedTerm(whole, len(words), first % _HINTS, not plain)


def exclusions_of(
    terms: str | Iterable[str] | Exclusions | None, rules: TextRules = RULES
) -> Exclusions:
    if isinstance(terms, Exclusions):
        return terms
    listed = [] if terms is None else [terms] if isinstance(terms, str) else terms
    hidden = tuple(sorted({_hidden(term, rules) for term in listed}))
    return Exclusions(SALT, hidden) if hidden else Exclusions()


def _shape(term: ExcludedTerm) -> tuple[bool, int]:
    return term.is_marks, term.n_words


def find_excluded(exclusions: Exclusions, tokens: Tokens) -> tuple[Array, int]:
    """The positions of the terms, whatever punctuation lies within them, and of the marks within
    and beside them, which would otherwise betray them; and how many terms never occur."""
    if not exclusions:
        return np.empty(0, int), 0
    ids, hints = tokens.ids, digests_of(tokens.words, exclusions.salt) % _HINTS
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
        inside = np.zeros(len(ids), bool)
        inside[runs[np.isin(found, wanted)[codes.ravel()]]] = True
        while (beside := marks & ~inside & (np.roll(inside, 1) | np.roll(inside, -1))).any():
            inside |= beside
        positions.append(np.flatnonzero(inside))
    return np.unique(np.concatenate(positions)), n_absent
