"""Turn the terms of `include` into keys, and refuse those that cannot be adjusted for."""

from __future__ import annotations

from collections.abc import Iterable

from dowhy_text.text.corpus import Corpus, read_words
from dowhy_text.text.exclusion import find_excluded, hidden_key
from dowhy_text.text.hidden import Exclusions
from dowhy_text.text.keys import NUMBER, cues_of, key_of_term, label_of_key, split_key, terms_of


def _labels(keys: Iterable[str]) -> list[str]:
    return [label_of_key(key, str) for key in keys]


def _is_hidden(key: str, exclusions: Exclusions) -> bool:
    """Whether the key is excluded itself, or needs a word that is."""
    words = " ".join("0" if word == NUMBER else word for word in split_key(key)[0])
    tokens = read_words([words, *cues_of(key)])[0].tokens
    plain = Exclusions(exclusions.salt, exclusions.terms)
    itself = hidden_key(key, exclusions.salt) in exclusions.labels
    return itself or bool(find_excluded(plain, tokens)[0].size)


def inclusions_of(terms: str | Iterable[str] | None, exclusions: Exclusions) -> tuple[str, ...]:
    """Sorted, so that their order cannot affect a result."""
    keys = sorted({key_of_term(term, "include") for term in terms_of(terms, "include")})
    if exclusions and (both := [key for key in keys if _is_hidden(key, exclusions)]):
        raise ValueError(
            f"The terms {_labels(both)} are in include, but exclude hides them. Take each out of "
            "one of the two."
        )
    return tuple(keys)


def check_included(corpus: Corpus, columns: object) -> None:
    keys = corpus.reading.include
    counts = corpus.mentions(keys).sum(axis=0) if keys else []
    if absent := [key for key, count in zip(keys, counts, strict=True) if not count]:
        where = f"{columns} outside what exclude hides" if corpus.reading.exclude else columns
        raise ValueError(
            f"The terms {_labels(absent)} of include never occur in {where}. Terms match whole "
            "words, so write each as the text does, or take it out."
        )
