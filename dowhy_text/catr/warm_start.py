"""A first guess at the concepts, from which the selector network starts.

A *concept* is a set of phrases of which any one has the same meaning for treatment and outcome.
The search is greedy. Each step founds a concept or widens one, if that gains more log-likelihood
than the phrase's prior improbability costs.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from dowhy_text.arrays import Array, Sparse, presence
from dowhy_text.catr.working import WorkingModel
from dowhy_text.stats.regression import surprise
from dowhy_text.text.corpus import Corpus
from dowhy_text.text.tokens import UNSPACED

MAX_CONCEPTS = 64
MAX_ROUNDS = 10
STEPS_PER_ROUND = 16
POOL = 40  # candidates that each screen passes on
WIDE_THRESHOLD = 4.0  # held-out nats at which the whole-document channel opens
WIDENING_DISCOUNT = 2.0  # nats: a concept is more likely to have another name than to be new
EXCEPTION = -3.0  # the evidence at which a word leaves the family that brought it in


@dataclass
class Concept:
    """Members are columns of the phrase matrix. Each entry came in one step: a phrase or family."""

    entries: dict[int, Array] = field(default_factory=dict)  # candidate -> its members

    @property
    def members(self) -> Array:
        return np.unique(np.concatenate(list(self.entries.values())))


class Search:
    """Candidates are the phrase columns, then the word families."""

    def __init__(self, model: WorkingModel, corpus: Corpus) -> None:
        self.model, self.corpus = model, corpus
        self.present = corpus.phrases.present[model.sample.covariates.documents].T.tocsr()
        self.n_phrases = self.present.shape[0]
        self.concepts: dict[int, Concept] = {}  # by column of the model
        self._next_column = model.n_base
        self._rejected: set[tuple[int, int]] = set()

        self.frequency = self._totals(model.sample.weights[:, None])[:, 0]
        # A phrase's prior falls with its rank, as frequent ones can do the most confounding.
        is_word = np.arange(len(self.frequency)) < len(corpus.words)
        # In a script without spaces a character is part of a word, so it must not beat phrases.
        lengths = np.strings.str_len(corpus.word_array)
        parts = [i for i in np.flatnonzero(lengths == 1) if UNSPACED.match(corpus.words[i])]
        is_word[parts] = False
        self.cost = np.where(is_word, 2.5, 4.0)
        self.cost[parts] += 0.1
        for kind in (is_word, ~is_word):
            ranks = np.searchsorted(np.sort(-self.frequency[kind]), -self.frequency[kind], "right")
            self.cost[kind] += np.log(ranks + 50)
        self.cost[self.n_phrases :] += 1
        # Of words that always come together, the longest is usually the one that says the most.
        self.cost[: len(corpus.words)] -= 0.01 * lengths.clip(max=20)

    def run(self) -> Search:
        model = self.model
        for _ in range(MAX_ROUNDS):
            changed = self._grow(self._screen())
            changed |= self._prune()
            changed |= model.revise_terms()
            penalty, gain = model.wide_gain()
            if model.wide is not None or (not changed and gain > WIDE_THRESHOLD):
                changed |= model.wide is None
                model.set_wide(penalty if gain > WIDE_THRESHOLD else None)
            if not changed:
                break
        return self

    def _totals(self, values: Array) -> Array:
        """Sums of row values for every candidate. For a family these count a row once a word."""
        totals = self.present @ values.astype(np.float32)
        return np.vstack([totals, self.corpus.families.members @ totals[: len(self.corpus.words)]])

    def members_of(self, candidate: int) -> Array:
        if candidate < self.n_phrases:
            return np.array([candidate])
        members = self.corpus.families.members
        family = candidate - self.n_phrases
        return members.indices[members.indptr[family] : members.indptr[family + 1]]

    def _hits(self, members: Array) -> Array:
        """How many of the members each row holds."""
        starts, rows = self.present.indptr, self.present.indices
        found = np.concatenate([rows[starts[m] : starts[m + 1]] for m in members])
        return np.bincount(found, minlength=self.present.shape[1])

    def _widening_gains(self) -> Array:
        """Rows x concepts: the gain if a row that lacks the concept came to have it."""
        model = self.model
        gains = [model.switch_gain(c) * (1 - model.columns[c]) for c in self.concepts]
        return np.array(gains).reshape(len(gains), len(model.sample)).T

    def _screen(self) -> Array:
        """One pass over all candidates, for those worth an exact look."""
        model = self.model
        residuals = np.hstack([side.standard for side in model.sides])
        totals = self._totals(
            np.hstack([model.sample.weights[:, None] * residuals, self._widening_gains()])
        )
        usable = np.flatnonzero(self.frequency >= 1.5)
        totals, size, cost = totals[usable], self.frequency[usable], self.cost[usable]
        variance = size * np.maximum(1 - size / len(residuals), 0.05)
        skew = np.concatenate([side.skew for side in model.sides])
        founding = surprise(totals[:, : len(skew)], variance[:, None], skew)
        widening = totals[:, len(skew) :].max(axis=1, initial=-np.inf)
        pool = []
        for gain in (founding[:, 0], founding.sum(axis=1), widening):
            # Correlation with the model's columns hides part of a gain from this screen.
            hopeful = np.flatnonzero(gain > cost / 2)
            ranked = usable[hopeful[np.argsort((cost - gain)[hopeful], kind="stable")]]
            pool += [
                ranked[ranked < self.n_phrases][:POOL],
                ranked[ranked >= self.n_phrases][:POOL],
            ]
        return np.unique(np.concatenate(pool))

    def _rows_of(self, pool: Array) -> Sparse:
        phrases, families = pool[pool < self.n_phrases], pool[pool >= self.n_phrases]
        members = self.corpus.families.members[families - self.n_phrases]
        members.resize((len(families), self.n_phrases))
        rows = sparse.vstack(
            [self.present[phrases], presence(members @ self.present)], format="csr"
        )
        return rows.astype(float).T

    def _grow(self, pool: Array) -> bool:
        if not len(pool):
            return False
        model, rows, cost = self.model, self._rows_of(pool), self.cost[pool]
        room = min(MAX_CONCEPTS, len(model.sample) // 10)
        for step in range(STEPS_PER_ROUND):
            founding = (
                np.sum([side.gain(rows, rows) for side in model.sides], axis=0)
                - model.sample.n_arms / 2
            )
            founding[(self.frequency[pool] < 2.5) | (len(self.concepts) >= room)] = -np.inf
            widening = rows.T @ self._widening_gains() + WIDENING_DISCOUNT
            gains = np.column_stack([founding, widening]) - cost[:, None]
            targets = [-1, *self.concepts]
            for candidate, column in self._rejected:
                if column in targets:
                    gains[pool == candidate, targets.index(column)] = -np.inf
            i, k = np.unravel_index(np.argmax(gains), gains.shape)
            if gains[i, k] <= 0:
                return step > 0
            if model.wide is None and step % 4 == 3:
                penalty, gain = model.wide_gain()
                if gain > 3 * gains[i, k] + 4 * WIDE_THRESHOLD:
                    model.set_wide(penalty)  # these words were only standing in for topics
                    return True
            self._add(int(pool[i]), targets[k])
        return True

    def _add(self, candidate: int, column: int) -> None:
        self._rejected.add((candidate, column))  # no step is taken twice, so the search ends
        if column < 0:
            column, self._next_column = self._next_column, self._next_column + 1
            self.concepts[column] = Concept()
            self.model.terms.append((column,))
        self.concepts[column].entries[candidate] = self.members_of(candidate)
        self._update(column)
        if candidate >= self.n_phrases:
            self._prune_members(column)

    def _update(self, column: int) -> None:
        if self.concepts[column].entries:
            self.model.columns[column] = (self._hits(self.concepts[column].members) > 0) * 1.0
        else:
            del self.concepts[column]
            self.model.drop_column(column)
        self.model.refit()

    def _prune_members(self, column: int) -> bool:
        """Drop a family's exceptions, then the one entry that least earns its place."""
        concept = self.concepts[column]
        if len(concept.members) == 1:
            return False
        gain, hits = self.model.switch_gain(column), self._hits(concept.members)
        changed = False
        for candidate, members in list(concept.entries.items()):
            if candidate >= self.n_phrases:
                kept = self.present[members] @ (gain * (hits == 1)) > EXCEPTION
                if kept.any() and not kept.all():
                    concept.entries[candidate], changed = members[kept], True
        if not changed and len(concept.entries) > 1:
            covers = {c: self._hits(members) > 0 for c, members in concept.entries.items()}
            alone = gain * (np.sum(list(covers.values()), axis=0) == 1)
            margins = {c: alone @ cover - 0.6 * self.cost[c] for c, cover in covers.items()}
            if margins[worst := min(margins, key=margins.__getitem__)] < 0:
                del concept.entries[worst]
                changed = True
        if changed:
            self._update(column)
        return changed

    def _prune(self) -> bool:
        changed = False
        for column in list(self.concepts):
            while self._prune_members(column):
                changed = True
        while self.concepts:
            margins = {}
            for column, concept in self.concepts.items():
                terms = [term for term in self.model.terms if column in term]
                support = sum(side.support(terms) for side in self.model.sides)
                margins[column] = support - 0.8 * self.cost[list(concept.entries)].min()
            if margins[worst := min(margins, key=margins.__getitem__)] > 0:
                break
            self.concepts[worst].entries.clear()
            self._update(worst)
            changed = True
        return changed
