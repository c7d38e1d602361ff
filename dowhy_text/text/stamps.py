"""How a document holds several notes, and the age of each.

A stamp such as "[[35, 2.5 days before]]" opens a note, and lists each time that it was written. It
is plain text, so it survives any frame or file, and it is never read as words.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from dowhy_text.text.layout import with_labels_beside_values, without_markup
from dowhy_text.text.rules import COLUMN_BREAK, TextRules

NEXT_NOTE = " .\n:\n"  # ends the sentence, and with an empty heading the section
_AGE = r"\d{1,6}(?:\.\d+)?"
_STAMP = re.compile(rf"\[\[((?:{_AGE}, )*{_AGE}) days before\]\]", re.IGNORECASE)
_BETWEEN_NOTES = re.compile(f"({re.escape(NEXT_NOTE)}|{COLUMN_BREAK})")


class Note(NamedTuple):
    text: str  # with whatever parts it from the next note
    ages: tuple[float, ...] = ()  # in days before the index time


def stamp(ages: Iterable[float]) -> str:
    """To within ten seconds."""
    shown = (f"{age:.4f}".rstrip("0").rstrip(".") for age in ages)
    return f"[[{', '.join(shown)} days before]]"


def stamped(note: str, ages: Iterable[float]) -> str:
    """What looks like a stamp within the note itself becomes ordinary text."""
    return f"{stamp(ages)}\n{_STAMP.sub(r'(\1 days before)', note) if '[[' in note else note}"


def _laid_out(text: str, rules: TextRules) -> str:
    if not rules.layout or ("\n" not in text and "<" not in text and "\\" not in text):
        return text
    parts = _BETWEEN_NOTES.split(text) if COLUMN_BREAK in text or NEXT_NOTE in text else [text]
    parts[::2] = (with_labels_beside_values(without_markup(part)) for part in parts[::2])
    return "".join(parts).replace(COLUMN_BREAK, f" {COLUMN_BREAK} ")


def notes_of(document: str, rules: TextRules) -> list[Note]:
    """As they are to be read. A document without stamps is one note."""
    if "[[" not in document:
        return [Note(_laid_out(document, rules))]
    notes: list[Note] = []
    for number, column in enumerate(document.split(COLUMN_BREAK)):
        opening, *parts = _STAMP.split(column)
        found = [Note(opening)] if opening.strip() or not parts else []
        found += [
            Note(text, tuple(map(float, ages.split(","))))
            for ages, text in zip(parts[::2], parts[1::2], strict=True)
        ]
        endings = [NEXT_NOTE] * (len(found) - 1) + [""]
        notes += [Note(f" {COLUMN_BREAK} ")] if number else []
        notes += [
            Note(_laid_out(note.text.strip(" \r\n"), rules) + ending, note.ages)
            for note, ending in zip(found, endings, strict=True)
        ]
    return notes
