"""Formatted notes as plain lines: HTML, RTF, and tables whose labels stand above their values."""

from __future__ import annotations

import re
from collections.abc import Iterator

from selectolax.lexbor import LexborHTMLParser
from striprtf.striprtf import rtf_to_text

_BLOCKS = "p|div|br|hr|li|ul|ol|dl|dt|table|tr|caption|h[1-6]|blockquote|section|pre|body|html"
_INLINE = "td|th|span|font|b|i|u|a|em|strong|sup|sub"
# Only known tags make a note HTML, so that "BP <90 and HR >100" and "<name>" do not.
_TAG = r"</?(?:{})(?:\s+[\w-]+\s*=[^<>]*)?\s*/?>"
_BLOCK_TAG = re.compile(_TAG.format(_BLOCKS), re.IGNORECASE)
_ANY_TAG = re.compile(_TAG.format(f"{_BLOCKS}|{_INLINE}"), re.IGNORECASE)
# A parser would take "Hb<baseline" for a tag, and drop all that follows up to the next ">".
_LESS_THAN = re.compile(
    rf"<(?=[a-z])(?!(?:{_BLOCKS}|td|th)\b[^<>]*>|[\w:-]+(?:\s[\s\w:-]+=[^<>]*)?\s*/?>)",
    re.IGNORECASE,
)
_BLOCK_ELEMENTS = _BLOCKS.replace("h[1-6]", "h1|h2|h3|h4|h5|h6").replace("|", ",")
_NEXT_CELL, _NEXT_ROW = "\ue000", "\ue001"  # private characters, which outlast spaces around them
_AROUND_CELLS = re.compile(rf"\s*([{_NEXT_CELL}{_NEXT_ROW}])\s*")

# The ways to part a line into cells, from the surest. The first two mark a table by themselves.
_SEPARATORS = [re.compile(pattern) for pattern in (r"[\t|]", r" {2,}", ";", ",", r"\s+")]
_NUMERIC = re.compile(r"[<>≤≥−-]?\s?\d")
# How a row of values begins: with a cell's end, or with a number after at most a short name.
_MAY_BE_VALUES = re.compile(r".{0,40}?(?:[\t|]|\S  )|\s*(?:\S+[ ,;]+){0,2}[<>≤≥−-]?\d")
LONGEST_CELL, LONGEST_ROW = 30, 400  # characters: anything longer is prose


def _from_html(html: str) -> str:
    if _BLOCK_TAG.search(html) and "<pre" not in html.lower():  # then its own breaks mean nothing
        html = " ".join(html.split())
    tree = LexborHTMLParser(_LESS_THAN.sub("&lt;", html))
    tree.strip_tags(["head", "script", "style"])
    for block in tree.css(_BLOCK_ELEMENTS):
        if block.tag not in ("html", "body"):
            block.insert_before(_NEXT_ROW if block.tag == "tr" else "\n")
            block.insert_after("\n")
    for cell in tree.css(":is(td, th) + :is(td, th), dd"):
        cell.insert_before(_NEXT_CELL)
    text = _AROUND_CELLS.sub(r"\1", tree.text())
    return text.replace(_NEXT_CELL, "\t").replace(_NEXT_ROW, "\n")


def without_markup(note: str) -> str:
    """A table becomes lines, with a tab between cells."""
    if "{\\rtf" in note[:20]:
        return rtf_to_text(note, errors="replace").replace("|\n", "\n").replace("|", "\t")
    return _from_html(note) if "<" in note and _ANY_TAG.search(note) else note


def _cells(line: str, separator: re.Pattern[str]) -> list[str]:
    cells = [cell.strip() for cell in separator.split(line.strip(" \r").strip("|"))]
    return cells if max(map(len, cells)) <= LONGEST_CELL else []


def _paired(names: list[str], cells: list[str]) -> str:
    return "\n".join(f"{name}: {cell};" for name, cell in zip(names, cells, strict=True) if cell)


def _measurements(names: list[str], cells: list[str], may_be_named: bool) -> str | None:
    """A row of numbers, which may begin with a name of its own, such as "Admission"."""
    if may_be_named and len(cells) == len(names) > 2 and not _NUMERIC.match(cells[0]):
        names, cells = [f"{cells[0]} {name}" for name in names[1:]], cells[1:]
    elif not cells or not _NUMERIC.match(cells[0]):
        return None
    numeric = [bool(_NUMERIC.match(cell)) for cell in cells if cell]
    is_row = len(names) == len(cells) and 2 * sum(numeric) > len(numeric)
    return _paired(names, cells) if is_row else None


def _rows_under(lines: list[str], first: int) -> Iterator[str]:
    """The lines after `first` with its cells as their labels, for as long as they fit them."""
    for rank, separator in enumerate(_SEPARATORS):
        names, is_plainly_table = _cells(lines[first], separator), rank < 2
        if len(set(names)) < max(len(names), 2) or any(map(_NUMERIC.match, names)):
            continue
        for at in range(first + 1, len(lines)):
            cells = _cells(lines[at], separator)
            if (row := _measurements(names, cells, may_be_named=is_plainly_table)) is None:
                break
            yield row
        else:
            return
        if at > first + 1:
            return
        # One row of answers that recur, as yes and no do. More rows would be a list of findings.
        is_last = at + 1 == len(lines) or len(_cells(lines[at + 1], separator)) != len(names)
        if is_plainly_table and is_last and len(set(cells)) < len(cells) == len(names):
            yield _paired(names, cells)
            return


def with_labels_beside_values(note: str) -> str:
    """Turn "Na  K" above "140  4.1" into "Na: 140;" and "K: 4.1;"."""
    lines = [line for line in note.split("\n") if line.strip("-=+|:_ \r\t")]
    parts, at = [], 0
    while at < len(lines):
        may_be_names = at + 1 < len(lines) and len(lines[at]) <= LONGEST_ROW
        is_hopeful = may_be_names and _MAY_BE_VALUES.match(lines[at + 1])
        rows = list(_rows_under(lines, at)) if is_hopeful else []
        parts += rows or [lines[at]]
        at += len(rows) + 1
    return "\n".join(parts) if len(parts) < len(lines) else note
