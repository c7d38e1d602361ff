"""A document as HTML, with its words shaded."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from markupsafe import Markup

from dowhy_text.arrays import Array
from dowhy_text.text.rules import COLUMN_BREAK, TextRules
from dowhy_text.text.stamps import NEXT_NOTE, notes_of, stamp
from dowhy_text.text.tokens import readable, token_pattern

BLACKED_OUT = "███"  # in place of an excluded word
FAINTEST = 0.02
_MARK = Markup('<mark style="color:inherit;background:rgba(240,150,20,{:.2f})">{}</mark>')


class Shaded(Markup):
    """Escaped HTML that a notebook shows as such."""

    def _repr_html_(self) -> str:
        return str(self)


def _pieces(text: str, rules: TextRules, shades: Iterator[float]) -> Iterator[str]:
    done = 0
    for token, shade in zip(token_pattern(rules, True).finditer(text), shades, strict=False):
        if np.isnan(shade) or shade > FAINTEST:
            yield text[done : token.start()]
            yield BLACKED_OUT if np.isnan(shade) else _MARK.format(0.15 + 0.75 * shade, token[0])
            done = token.end()
    yield text[done:]


def shaded(document: str, rules: TextRules, shades: Array) -> Shaded:
    """`shades` has a number up to 1 for each token, or NaN to black it out."""
    pieces, remaining = [], iter(shades)
    for note in notes_of(document, rules):
        pieces += [f"{stamp(note.ages)}\n"] if note.ages else []
        pieces += _pieces(readable(note.text, rules), rules, remaining)
    return Shaded(Markup().join(pieces).replace(NEXT_NOTE, "\n\n").replace(COLUMN_BREAK, "¶"))
