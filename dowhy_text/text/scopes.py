"""Where a word stands: after some cue, under a heading, inside a negation, in which column.

No list says which cues matter. Any word can be one, and selection finds out from the data.
A *setting* is one of these strings, or "not" before one:

    negated, affirmed, column 2
    after denies, before excluded      in the same sentence
    following denies, preceding no     in the same sentence and line
    behind no, ahead absent            within two tokens, in the same clause
    after denies until reports         with no second cue between
    under family                       in a section whose heading has the word

The settings of time are in `timeline.py`.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array, Sparse, positions_in, presence, tally
from dowhy_text.text.rules import TextRules
from dowhy_text.text.timeline import PERIODS, Timeline
from dowhy_text.text.tokens import (
    FIRST_WORD,
    NEXT_COLUMN,
    PAUSE,
    STOP,
    TOKENS_AT_ONCE,
    Tokens,
    starts_of,
)

# For each way to stand beside a cue: the side that the cue is on, and what both must share.
BESIDE = {
    "after": (-1, "sentence"),
    "before": (1, "sentence"),
    "following": (-1, "line"),
    "preceding": (1, "line"),
    "behind": (-1, "clause"),
    "ahead": (1, "clause"),
}
KINDS = (*BESIDE, "under")
NEAR = 2  # tokens, as in "fever: no"


def spans(starts: Array, ends: Array) -> tuple[Array, Array]:
    """Every position in some half-open ranges, and the number of the range that it is in."""
    sizes = np.maximum(ends - starts, 0)
    return positions_in(starts, sizes), np.repeat(np.arange(len(sizes)), sizes)


@dataclass(frozen=True)
class Scopes:
    tokens: Tokens
    rules: TextRules
    _places: dict[str, Array] = field(default_factory=dict)

    def where(self, is_wanted: Array) -> Array:
        """The positions of the tokens whose ids are marked."""
        ids = self.tokens.ids
        parts = (
            np.flatnonzero(is_wanted.take(ids[start : start + TOKENS_AT_ONCE])) + start
            for start in range(0, len(ids) + 1, TOKENS_AT_ONCE)
        )
        return np.concatenate(list(parts))

    def _marked(self, *words: str | int) -> Array:
        """By id: which are among some words and boundaries."""
        index = self.tokens.index
        chosen = np.zeros(len(index) + FIRST_WORD, bool)
        chosen[[word for word in words if isinstance(word, int)]] = True
        chosen[[index[word] for word in words if isinstance(word, str) and word in index]] = True
        return chosen

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.tokens)

    @cached_property
    def negated(self) -> Array:
        """By token."""
        ids, index, rules = self.tokens.ids, self.tokens.index, self.rules
        ends = self._marked(STOP, NEXT_COLUMN, *rules.contrasts, *rules.answer_marks)
        suffixed = index if rules.negating_endings else ()
        endings = (word for word in suffixed if word.endswith(rules.negating_endings))
        openings = [self.where(self._marked(*rules.negators, *endings))]
        for words in (negator.split() for negator in rules.negators if " " in negator):
            if all(word in index for word in words):
                openings.append(starts_of(ids, [index[word] for word in words]))
        negated, reached = np.zeros(len(ids), bool), np.concatenate(openings)
        for _ in range(rules.negation_reach):
            reached = reached[~ends[ids[reached + 1]]] + 1
            negated[reached] = True
        return negated

    @cached_property
    def column_breaks(self) -> Array:
        return self.where(self._marked(NEXT_COLUMN))

    def columns(self, positions: Array) -> Array:
        """Each position's text column, from 1."""
        if not len(self.column_breaks):
            return np.ones(len(positions), int)
        firsts = self.tokens.bounds[self.tokens.documents_at(positions)]
        earlier = np.searchsorted(self.column_breaks, firsts)
        return np.searchsorted(self.column_breaks, positions, "right") - earlier + 1

    @property
    def _ends_sentence(self) -> Array:
        """By id."""
        return self._marked(STOP, NEXT_COLUMN, *self.rules.contrasts)

    @cached_property
    def _sentence_ends(self) -> Array:
        return self.where(self._ends_sentence)

    @cached_property
    def _line_ends(self) -> Array:
        """Those within a sentence."""
        ends = self.tokens.line_starts - 1
        return ends[~self._ends_sentence[self.tokens.ids[ends]]]

    @cached_property
    def _pauses(self) -> Array:
        return self.where(self._marked(PAUSE))

    @property
    def has_lines(self) -> bool:
        return len(self._line_ends) > 0

    def window(self, positions: Array, kind: str) -> tuple[Array, Array]:
        """The half-open range in which a cue must lie, for each position."""
        side, shared = BESIDE[kind]
        stops = [self._sentence_ends]  # kept apart, as their unions would take a byte a word
        if shared != "sentence":
            stops.append(self._line_ends)
        if shared == "clause":
            stops.append(self._pauses)
        edge = positions + side * (NEAR if shared == "clause" else self.rules.scope_reach)
        for ends in filter(len, stops):
            at = np.searchsorted(ends, positions)
            if side > 0:
                edge = np.where(at < len(ends), np.minimum(edge, ends.take(at, mode="clip")), edge)
            else:
                edge = np.maximum(edge, np.where(at > 0, ends[at - 1] + 1, 0))
        return (positions + 1, edge + 1) if side > 0 else (edge, positions)

    @cached_property
    def sections(self) -> tuple[Array, Array]:
        """Where each section's heading starts and ends. Its body runs on to the next heading's end.

        A heading is the few words before a colon, or a short line without punctuation. Each
        document and text column starts with an empty one.
        """
        tokens, most = self.tokens, self.rules.heading_words
        lines, firsts = tokens.line_starts, np.r_[tokens.bounds[:-1], self.column_breaks]
        is_break = self._marked(PAUSE, STOP, NEXT_COLUMN) | tokens.is_mark
        colons = self.places(":")
        ends, starts = np.r_[colons, lines], np.r_[colons, lines - 1]
        line_starts = np.r_[0, lines][np.searchsorted(lines, starts, "right")]
        earliest = np.maximum(line_starts, ends - most)
        for _ in range(most):  # back to the start of the clause
            starts -= (starts > earliest) & ~is_break[tokens.ids[starts - 1]]
        alone = np.isin(starts, np.r_[firsts, lines]) & ~is_break[tokens.ids[ends - 1]]
        kept = alone | (np.arange(len(ends)) < len(colons))
        starts, ends = np.r_[firsts, starts[kept]], np.r_[firsts, ends[kept]]
        order = np.lexsort([-starts, ends])
        return starts[order], ends[order]

    def heading(self, positions: Array) -> tuple[Array, Array]:
        """The half-open range of the heading that each position stands under."""
        starts, ends = self.sections
        at = np.searchsorted(ends, positions, "right") - 1
        return starts[at], ends[at]

    def cue_range(self, positions: Array, kind: str) -> tuple[Array, Array]:
        return self.heading(positions) if kind == "under" else self.window(positions, kind)

    def locate(self, words: Iterable[str]) -> None:
        """Find several words in one pass. An index of them all would double the memory."""
        index = self.tokens.index
        if new := [word for word in set(words) if word in index and word not in self._places]:
            positions = self.where(self._marked(*new))
            found = self.tokens.ids[positions]
            order = np.argsort(found, kind="stable")
            positions, ids = positions[order], np.array([index[word] for word in new])
            ranges = np.searchsorted(found[order], [ids, ids + 1]).T.tolist()
            self._places.update(zip(new, (positions[a:b] for a, b in ranges), strict=True))

    def places(self, word: str) -> Array:
        self.locate([word])
        return self._places.get(word, np.empty(0, int))

    def holds(self, setting: str, positions: Array) -> Array:
        """Whether each position stands in a setting."""
        match setting.split():
            case ["not", *rest]:
                return ~self.holds(" ".join(rest), positions)
            case ["negated" | "affirmed" as kind]:
                return self.negated[positions] == (kind == "negated")
            case ["column", number] if len(self.column_breaks):
                return self.columns(positions) == int(number)
            case [kind, _] if kind in PERIODS:
                return self.timeline.holds(setting, positions)
            case [kind, cue, "until", other]:
                start = self.window(positions, kind)[0]
                last, ended = (self._last_before(word, positions) for word in (cue, other))
                return (last >= start) & (last > ended)
            case [kind, cue] if kind in KINDS:
                starts, ends = self.cue_range(positions, kind)
                places = self.places(cue)
                return np.searchsorted(places, ends) > np.searchsorted(places, starts)
        return np.zeros(len(positions), bool)

    def _last_before(self, word: str, positions: Array) -> Array:
        """Where a word last stood before each position, or -1."""
        places = np.r_[-1, self.places(word)]
        return places[np.searchsorted(places, positions) - 1]

    def cues(self, positions: Array, kind: str) -> tuple[Array, Array]:
        """The position of every word that is a cue of this kind, and whose cue it is."""
        places, owners = spans(*self.cue_range(positions, kind))
        words = self.tokens.ids[places] >= FIRST_WORD
        return places[words], owners[words]

    def settings(self, positions: Array) -> tuple[Sparse, Array]:
        """Positions x the settings that any of them stands in; and a code for each of those."""
        owners, codes = [np.flatnonzero(self.negated[positions])], []
        codes.append(np.full(len(owners[0]), -1))
        for number, kind in enumerate(KINDS):
            if self.has_lines or "line" not in BESIDE.get(kind, ()):
                places, cued = self.cues(positions, kind)
                owners.append(cued)
                codes.append(self.tokens.ids[places].astype(np.int64) * len(KINDS) + number)
        columns, found = pd.factorize(np.concatenate(codes))
        shape = len(positions), len(found)
        return presence(tally(np.concatenate(owners), columns, shape)), found

    def enders(self, positions: Array, cue: str) -> tuple[Array, Array]:
        """The id of each word between a position and the `cue` before it, and whose it is."""
        last = self._last_before(cue, positions)
        inside = last >= self.window(positions, "after")[0]
        between, owners = spans(np.where(inside, last + 1, positions), positions)
        words = self.tokens.ids[between]
        return words[words >= FIRST_WORD], owners[words >= FIRST_WORD]

    def setting_of(self, code: int) -> str:
        word, number = divmod(code, len(KINDS))
        return "negated" if code < 0 else f"{KINDS[number]} {self.tokens.words[word]}"
