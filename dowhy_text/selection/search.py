"""The search for concepts: sets of phrases, of which any one means the same for T and Y.

It is greedy. Each step founds a concept or widens one, if that gains more log-likelihood than the
phrase's prior improbability costs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role
from dowhy_text.channels.phrases import REPEATS
from dowhy_text.parallel import stop_if_abandoned
from dowhy_text.selection.candidates import Candidates
from dowhy_text.selection.joint_model import RIDGE_THRESHOLD, JointModel
from dowhy_text.selection.partners import best_partnership
from dowhy_text.stats.regression import score_test_nats

# Limits on the work. Text that needs more is diffuse, which is the ridge's job.
MAX_CONCEPTS, ROWS_PER_CONCEPT = 64, 10
MAX_ROUNDS, STEPS_PER_ROUND = 10, 16
POOL = 40  # candidates that each screen passes on
SCREEN_SHARE = 0.5  # of its cost: correlation with the model hides part of a gain from the screen
SPENT_SHARE = 0.25  # of its cost: a candidate that gains less waits for the next screen
MIN_ROWS_TO_JOIN, MIN_ROWS_TO_FOUND = 1.5, 2.5  # one outlier must not make a concept
WIDENING_DISCOUNT = 2.0  # nats: a concept is more likely to have another name than to be new
EXCEPTION = -3.0  # nats at which a word leaves the family that brought it in: odds of 20 to 1
# What is in stays in for less than it cost, so that nothing goes in and out.
ENTRY_RENT, CONCEPT_RENT = 0.6, 0.8
# Words only stand in for topics when the ridge gains this many times the best word's gain.
STAND_IN = 3.0
MANY_CONCEPTS = 7  # a confounder that takes this many is said in more ways than were found
# Likewise if this many phrases gained under twice their cost: as many more fell just short.
MANY_BARELY_FOUND, BARELY = 4, 2.0

Concept = Mapping[int, Array]  # each candidate that joined it -> the phrases that it brought


def members(concept: Concept) -> Array:
    return np.unique(np.concatenate(list(concept.values())))


@dataclass(frozen=True)
class Search:
    """The state of the search. Each step returns a new one, or this one if it changed nothing."""

    model: JointModel
    candidates: Candidates
    concepts: Mapping[str, Concept] = field(default_factory=dict)  # by the model's column
    exceptions: Mapping[str, str] = field(default_factory=dict)  # endings for a concept's keys
    examined: frozenset[tuple[str, int]] = frozenset()  # for exceptions: concepts, and their sizes
    taken: frozenset[tuple[int, str | None]] = frozenset()  # no step is taken twice, so it ends

    @property
    def loss(self) -> float:
        """In nats."""
        return sum(equation.loss for equation in self.model.equations)

    def with_concept(self, name: str, concept: Concept) -> Search:
        if not concept:
            concepts = {other: kept for other, kept in self.concepts.items() if other != name}
            model = self.model.without_columns([name, name + REPEATS])
            return replace(self, model=model, concepts=concepts)
        mentioned = self.candidates.hits(members(concept), self.exceptions.get(name, "")) > 0
        column = Column(mentioned.astype(float), "phrases", Role.CONCEPT)
        model = self.model.with_columns(DesignMatrix(len(mentioned), {name: column}))
        model = model if name in self.concepts else model.with_term((name,))
        search = replace(self, model=model, concepts={**self.concepts, name: concept})
        return search.with_repeats(name) if name + REPEATS in model.design.columns else search

    def with_repeats(self, name: str) -> Search:
        """With a term for the number of a concept's further mentions."""
        keys = [key + self.exceptions.get(name, "") for key in self.keys(name)]
        counts = self.candidates.corpus.mentions(keys).sum(axis=1)[self.candidates.documents]
        column = Column(np.maximum(counts - 1, 0), "phrases", Role.OPTIONAL, name)
        model = self.model.with_columns(DesignMatrix(len(counts), {name + REPEATS: column}))
        is_new = name + REPEATS not in self.model.design.columns
        return replace(self, model=model.with_term((name + REPEATS,)) if is_new else model)

    def with_exceptions(self, name: str, ending: str) -> Search:
        search = replace(self, exceptions={**self.exceptions, name: ending})
        return search.with_concept(name, self.concepts[name])

    def keys(self, name: str) -> list[str]:
        """A concept's phrases, without its exceptions."""
        return [self.candidates.corpus.key(phrase) for phrase in members(self.concepts[name])]

    def entry_gains(self, name: str) -> dict[int, float]:
        """For each entry of a concept: the nats from the rows that it alone brings in."""
        ending, concept = self.exceptions.get(name, ""), self.concepts[name]
        covers = {c: self.candidates.hits(phrases, ending) > 0 for c, phrases in concept.items()}
        alone = self.model.switch_gain(name) * (np.sum(list(covers.values()), axis=0) == 1)
        return {candidate: float(alone @ cover) for candidate, cover in covers.items()}

    def is_partial(self) -> bool:
        """Whether the concepts look like the visible part of something said in more ways."""
        barely_found = sum(
            gain < BARELY * self.candidates.cost[candidate]
            for name in self.concepts
            for candidate, gain in self.entry_gains(name).items()
        )
        return len(self.concepts) >= MANY_CONCEPTS or barely_found >= MANY_BARELY_FOUND

    def widening_gains(self) -> Array:
        """Rows x concepts: the gain if a row that lacks the concept came to have it."""
        model = self.model
        gains = [model.switch_gain(name) * (1 - model.design[name]) for name in self.concepts]
        return np.array(gains).reshape(len(gains), len(model.sample)).T


class Steps(NamedTuple):
    revise: Callable[[JointModel], JointModel]  # between rounds: adds and drops the other terms
    narrow: Callable[[Search], Search]  # between rounds: gives concepts their exceptions
    pair: Callable[[Search], Search]  # when all has settled: may found a concept with a product


def search_concepts(search: Search, steps: Steps) -> Search:
    for _ in range(MAX_ROUNDS):
        pruned = _prune(steps.narrow(grown(search, search.candidates.cost)))
        model = steps.revise(pruned.model)
        settled = pruned.model is search.model and model.terms == pruned.model.terms
        # The blocks enter last, so that they cannot take up what a few phrases explain.
        if model.ridge is not None:
            model = model.with_best_ridge()
        elif settled and model.best_ridge[1] > RIDGE_THRESHOLD:
            model, settled = model.with_best_ridge(), False
        search = replace(pruned, model=model)
        if settled and (search := steps.pair(search)).model is model:
            break
    return search


def with_partnership(search: Search) -> Search:
    found = best_partnership(search.model, search.candidates)
    if found is None or (found[0], None) in search.taken:
        return search
    word, column = found
    search = _join(search, word, None)
    *_, new_concept = search.concepts
    term = tuple(sorted([new_concept, column]))
    return replace(search, model=search.model.with_term(term))


def _screen(search: Search, cost: Array) -> Array:
    """One pass over all candidates, for those worth an exact look."""
    model, candidates = search.model, search.candidates
    residuals = np.hstack([equation.standard for equation in model.equations])
    weighted = model.sample.weights[:, None] * residuals
    totals = candidates.totals(np.hstack([weighted, search.widening_gains()])).T.copy()
    size = candidates.frequency
    variance = size * np.maximum(1 - size / len(residuals), 0.05)
    skew = np.concatenate([equation.skew for equation in model.equations])
    sums, widening = totals[: len(skew)], totals[len(skew) :].max(axis=0, initial=-np.inf)
    # Allowing for skew only lowers a gain, so few candidates need it.
    most = np.maximum(np.square(sums).sum(axis=0) / (2 * variance + 1e-9), widening)
    usable = np.flatnonzero((most > SCREEN_SHARE * cost) & (size >= MIN_ROWS_TO_JOIN))
    cost, widening = cost[usable], widening[usable]
    founding = score_test_nats(sums.T[usable], variance[usable, None], skew)
    pool = []
    for gain in (founding[:, 0], founding.sum(axis=1), widening):
        hopeful = np.flatnonzero(gain > SCREEN_SHARE * cost)
        ranked = usable[hopeful[np.argsort((cost - gain)[hopeful], kind="stable")]]
        is_family = ranked >= candidates.n_phrases
        pool += [ranked[~is_family][:POOL], ranked[is_family][:POOL]]
    return np.unique(np.concatenate(pool))


def grown(search: Search, cost: Array, most_concepts: int = MAX_CONCEPTS) -> Search:
    """After one round of founding and widening, at these costs."""
    if not len(pool := _screen(search, cost)):
        return search
    candidates, sample = search.candidates, search.model.sample
    columns, cost = candidates.columns(pool), cost[pool]
    room = min(most_concepts, len(sample) // ROWS_PER_CONCEPT)
    for step in range(STEPS_PER_ROUND):
        stop_if_abandoned()
        model, targets = search.model, [None, *search.concepts]
        founding = np.sum([equation.gain(columns) for equation in model.equations], axis=0)
        founding -= sample.n_arms / 2  # what its coefficients gain by chance
        too_rare = candidates.frequency[pool] < MIN_ROWS_TO_FOUND
        founding[too_rare | (len(search.concepts) >= room)] = -np.inf
        widening = columns.T @ search.widening_gains() + WIDENING_DISCOUNT
        gains = np.column_stack([founding, widening]) - cost[:, None]
        for candidate, name in search.taken:
            if name in targets:
                gains[pool == candidate, targets.index(name)] = -np.inf
        i, k = np.unravel_index(np.argmax(gains), gains.shape)
        if gains[i, k] <= 0:
            break
        due = model.ridge is None and step % 4 == 3  # not at every step, as it is the dearer test
        if due and model.best_ridge[1] > STAND_IN * gains[i, k] + 4 * RIDGE_THRESHOLD:
            return replace(search, model=model.with_best_ridge())
        search = _join(search, int(pool[i]), targets[k])
        # Most of a pool are echoes of a few words. Once those are in, it is cheaper without them.
        if (hopeful := gains.max(axis=1) > (SPENT_SHARE - 1) * cost).mean() < 2 / 3:
            pool, columns, cost = pool[hopeful], columns[:, hopeful], cost[hopeful]
    return search


def _join(search: Search, candidate: int, name: str | None) -> Search:
    """Add a candidate to a concept, or to a new one."""
    search = replace(search, taken=search.taken | {(candidate, name)})
    name = name or f"phrases/concept {len(search.taken)}"
    entry = {candidate: search.candidates.members_of(candidate)}
    search = search.with_concept(name, {**search.concepts.get(name, {}), **entry})
    return _prune_members(search, name) if candidate >= search.candidates.n_phrases else search


def _prune_members(search: Search, name: str) -> Search:
    """Drop a family's exceptions, or else the one entry that least earns its place."""
    concept, candidates = search.concepts[name], search.candidates
    if len(members(concept)) == 1:
        return search
    if families := [candidate for candidate in concept if candidate >= candidates.n_phrases]:
        ending, narrowed = search.exceptions.get(name, ""), {}
        alone = search.model.switch_gain(name) * (candidates.hits(members(concept), ending) == 1)
        for family in families:
            kept = candidates.rows_with(concept[family], ending) @ alone > EXCEPTION
            if kept.any() and not kept.all():
                narrowed[family] = concept[family][kept]
        if narrowed:
            return search.with_concept(name, {**concept, **narrowed})
    if len(concept) == 1:
        return search
    margins = {
        c: gain - ENTRY_RENT * candidates.cost[c] for c, gain in search.entry_gains(name).items()
    }
    if margins[worst := min(margins, key=margins.__getitem__)] >= 0:
        return search
    return search.with_concept(name, {c: phrases for c, phrases in concept.items() if c != worst})


def _prune(search: Search) -> Search:
    for name in search.concepts:
        while (pruned := _prune_members(search, name)) is not search:
            search = pruned
    while search.concepts:
        model, cost = search.model, search.candidates.cost
        margins = {
            name: model.support([term for term in model.terms if {name, name + REPEATS} & {*term}])
            - CONCEPT_RENT * cost[list(concept)].min()
            for name, concept in search.concepts.items()
        }
        if margins[worst := min(margins, key=margins.__getitem__)] > 0:
            break
        search = search.with_concept(worst, {})
    return search
