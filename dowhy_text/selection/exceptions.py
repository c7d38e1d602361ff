"""Learn where a concept's mentions do not count: after "denies", under "family history", and so on.

No list of cues is needed. Each word that stands near some of the mentions is tried, and stays if
treatment and outcome are better explained without the mentions that it governs, or with only those.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dowhy_text.arrays import Array, Sparse, distinct, presence, tally
from dowhy_text.selection.periods import with_best_period
from dowhy_text.selection.search import Search, members
from dowhy_text.text.keys import cues_of
from dowhy_text.text.timeline import FINAL

MAX_EXCEPTIONS = 6  # for one concept
MIN_ROWS = 4  # that an exception changes, and that it leaves
COST = 4.0  # nats, beside the log of the number of settings that were tried
LAST_MENTION_COST = 1.0  # nats more if only the last mention counts, which doubles the settings
STRONG = 1.5  # noise SDs by which a concept moves the outcome
TRIED = 4  # the best of the screen, which get a refit
MAX_MENTIONS = 4_000  # rows beyond this many mentions add little evidence and much time


def find_exceptions(search: Search) -> Search:
    for name in search.concepts:
        # A concept is looked at again only when it has new members.
        if (state := (name, len(members(search.concepts[name])))) in search.examined:
            continue
        if search.candidates.corpus.is_dated:
            search = with_best_period(search, name)
        while search.exceptions.get(name, "").count("|") < MAX_EXCEPTIONS and _may_be_mixed(
            search, name
        ):
            if (better := _best_exception(search, name)) is None:
                break
            search = better
        search = replace(search, examined=search.examined | {state})
    return search


def _may_be_mixed(search: Search, name: str) -> bool:
    """Exceptions to a strong concept would stand out among its rows' outcomes. Looking for those
    first is far quicker than listing its settings."""
    model, outcome = search.model, search.model.outcome
    rows = model.design[name] > 0
    rise = (model.slope(outcome, name) / outcome.scale)[rows, 0]
    if model.sample.outcome.binary or np.mean(rise**2) < STRONG**2 or rows.mean() > 0.9:
        return True
    return looks_mixed(search, name)


def looks_mixed(search: Search, name: str) -> bool:
    """Whether the outcomes of a concept's rows suggest that some of them do not have it."""
    outcome, rows = search.model.outcome, search.model.design[name] > 0
    if rows.all() or not rows.any():
        return False
    rise = (search.model.slope(outcome, name) / outcome.scale)[rows, 0]
    # Rows that look more like having none of the concept than all of it, against the other side.
    along = outcome.standard[rows, 0] * np.sign(rise) / np.maximum(np.abs(rise), 1)
    low, high = np.sum(along < -0.6), np.sum(along > 0.6)
    spread = np.mean(outcome.standard[rows] ** 2) / np.mean(outcome.standard[~rows] ** 2)
    return bool(low - high > 2 * np.sqrt(high + 1) or spread > 1 + 2 * np.sqrt(2 / rows.sum()))


class _Mentions:
    """A concept's mentions in the training rows."""

    def __init__(self, search: Search, name: str) -> None:
        self.model, self.corpus = search.model, search.candidates.corpus
        ending, documents = search.exceptions.get(name, ""), search.candidates.documents
        positions = distinct(self.corpus.occurrences([k + ending for k in search.keys(name)])[0])
        self.positions = positions[np.isin(self.corpus.tokens.documents_at(positions), documents)]
        self.positions = self.positions[:MAX_MENTIONS]
        owners, n = self.corpus.tokens.documents_at(self.positions), len(self.positions)
        self.by_row = tally(owners, np.arange(n), (len(self.corpus), n))[documents]
        self.rise = [search.model.slope(e, name).mean(axis=0) for e in search.model.equations]

    def wholly_in(self, settings: Sparse) -> Sparse:
        """Rows x settings: where all of a row's mentions are in the setting."""
        counts = self.by_row @ settings
        counts.data = 1.0 * (counts.data == np.repeat(self.by_row.sum(1), np.diff(counts.indptr)))
        counts.eliminate_zeros()
        return counts

    def gains(self, rows: Sparse, direction: int) -> Array:
        """For each column of rows: the evidence that they have more (1) or less (-1) of the
        concept than the model thinks."""
        sizes, held = rows.sum(axis=0), np.count_nonzero(self.by_row.sum(axis=1))
        usable = np.flatnonzero((sizes >= MIN_ROWS) & (sizes <= held - MIN_ROWS))
        gains, rows = np.full(len(sizes), -np.inf), rows[:, usable]
        equations = self.model.equations
        score = sum(
            e.standard @ (rise / e.scale) for e, rise in zip(equations, self.rise, strict=True)
        )
        found = sum(equation.gain(rows) for equation in equations)
        gains[usable] = np.where(direction * (rows.T @ score) > 0, found, -np.inf)
        return gains


def _hopeful(mentions: _Mentions) -> Iterator[tuple[str, float]]:
    """Settings that the mentions might have to be in, and the cost of each."""
    corpus, scopes = mentions.corpus, mentions.corpus.scopes
    settings, codes = scopes.settings(mentions.positions)
    recurring = np.flatnonzero(settings.sum(axis=0) >= MIN_ROWS)
    settings, codes = settings[:, recurring], codes[recurring]
    cost = COST + np.log(2 * len(codes) + 1)
    barring = mentions.gains(mentions.wholly_in(settings), -1)
    requiring = mentions.gains(presence(mentions.by_row @ settings), 1)
    # Of two that do the same, barring keeps the mentions in settings that training never saw.
    for prefix, gains, toll in (("not ", barring, 0), ("", requiring, 1)):
        for j in np.argsort(-gains, kind="stable")[:TRIED]:
            if gains[j] < cost:
                break
            setting = scopes.setting_of(codes[j])
            if any(corpus.one_groups_words[corpus.index[cue]] for cue in cues_of(f"|{setting}")):
                continue
            yield prefix + setting, cost + toll
            if setting.startswith("after ") and (ender := _ender(mentions, setting, prefix)):
                yield f"{prefix}{setting} until {ender}", 2 * cost


def _ender(mentions: _Mentions, setting: str, prefix: str) -> str | None:
    """The word that most looks as if it ends a cue's scope, as "reports" ends that of "denies"."""
    corpus, n = mentions.corpus, len(mentions.positions)
    words, owners = corpus.scopes.enders(mentions.positions, setting.removeprefix("after "))
    inside = mentions.by_row @ corpus.scopes.holds(setting, mentions.positions) > 0
    ended = presence(mentions.by_row @ tally(owners, words, (n, len(corpus.words))))[inside]
    rise, outcome = mentions.rise[0][0], mentions.model.outcome.standard[inside, 0]
    score = ended.T @ (outcome - outcome.mean()) * np.sign(rise) * (1 if prefix else -1)
    sizes = ended.sum(axis=0)
    z = score / np.sqrt(sizes * (1 - sizes / len(outcome)) + 1)
    z[corpus.one_groups_words | (sizes < 2)] = 0  # a model holds its cues in clear text
    return corpus.words[z.argmax()] if z.max() > 2 else None


def _best_exception(search: Search, name: str) -> Search | None:
    ending = search.exceptions.get(name, "")
    starts, trials = [(search, ending, 0.0)], []
    if search.candidates.corpus.is_dated and FINAL not in ending.split("|"):
        # What a later note says of a problem, as that it is over, overrules the earlier notes.
        at_last_mention = search.with_exceptions(name, f"{ending}|{FINAL}")
        starts.append((at_last_mention, f"{ending}|{FINAL}", LAST_MENTION_COST))
        trials.append((at_last_mention, COST))
    trials += [
        (search.with_exceptions(name, f"{before}|{setting}"), cost + extra_cost)
        for start, before, extra_cost in starts
        for setting, cost in _hopeful(_Mentions(start, name))
    ]
    best, cost = min(trials, key=lambda trial: trial[0].loss + trial[1], default=(search, 0))
    return best if best.loss + cost < search.loss else None
