"""One spelling for every letter case, Unicode form and accent.

Saved words and category labels are in this spelling, so it is part of the file format. Anything
that may change belongs in `TextRules`.
"""

from __future__ import annotations

import unicodedata

import regex

_INVISIBLE = regex.compile("[\u00ad\u200c-\u200f\u2060\ufeff]")
_ACCENT = regex.compile("[\u0300-\u036f]")


def tidy(text: str) -> str:
    """One Unicode form, without invisible characters."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).replace("\u200b", " ")


def normalise(text: str) -> str:
    """One spelling for every letter case, Unicode form and run of white space."""
    return " ".join(tidy(text).casefold().split())


def without_accents(word: str) -> str:
    if word.isascii():
        return word
    bare = _ACCENT.sub("", unicodedata.normalize("NFD", word))
    return unicodedata.normalize("NFC", bare).replace("’", "'")
