"""In long records, look for a concept whose many wordings pay only together.

There, thousands of words are common enough to compete, so each wording costs more than it gains. A
broad phrase that goes with them all, such as "the patient is", may also have taken their place.
This starts from the words that follow such a phrase, and lets rare words in cheaply. The result is
kept only if it is better at full cost.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dowhy_text.arrays import presence, tally
from dowhy_text.selection.exceptions import looks_mixed
from dowhy_text.selection.search import (
    ENTRY_RENT,
    WIDENING_DISCOUNT,
    Search,
    Steps,
    grown,
    members,
    search_concepts,
)
from dowhy_text.selection.terms import STAYING_NATS
from dowhy_text.text.keys import split_key
from dowhy_text.text.scopes import NEAR
from dowhy_text.text.tokens import FIRST_WORD

LONG = 500  # tokens: in shorter documents, topics and meaning find what rare words have in common
RARE = 0.15  # of the rows: a commoner word pays by itself
EXCEPTION_COST = 10.0  # nats: about what one needs to be taken
FOUNDERS = 4  # one for each direction in treatment and outcome, as the first may be by chance
CHEAP_ROUNDS = 2
FEWEST_WORDINGS = 3  # after one phrase: fewer are found as exceptions to it


def _description_length(search: Search) -> float:
    """In nats: the loss, and the cost of everything that was chosen."""
    entries = [entry for concept in search.concepts.values() for entry in concept]
    exceptions = sum(search.exceptions.get(name, "").count("|") for name in search.concepts)
    chosen = np.sum(search.candidates.cost[entries] - WIDENING_DISCOUNT)
    terms = STAYING_NATS * len(search.model.terms)
    return search.loss + float(chosen) + EXCEPTION_COST * exceptions + terms


def _paying(search: Search, start: Search) -> Search:
    """With only the new entries that pay their full cost, and the best of the new concepts."""
    margins = {}
    for name, concept in search.concepts.items():
        margin = {
            entry: gain + WIDENING_DISCOUNT - search.candidates.cost[entry]
            for entry, gain in search.entry_gains(name).items()
        }
        known = start.concepts.get(name, {})
        kept = {entry: own for entry, own in concept.items() if entry in known or margin[entry] > 0}
        search = search.with_concept(name, kept)
        if kept and not known:
            margins[name] = sum(margin[entry] for entry in kept)
    for name in sorted(margins, key=margins.__getitem__)[:-1]:
        search = search.with_concept(name, {})
    return search


def _is_broad(search: Search, name: str) -> bool:
    return search.exceptions.get(name, "").count("|") > 1 or looks_mixed(search, name)


def _with_what_follows(search: Search, name: str) -> Search:
    """In place of a concept's commonest phrase, the words after it that have its effect."""
    candidates, corpus = search.candidates, search.candidates.corpus
    phrases, rest = members(search.concepts[name]), search.with_concept(name, {})
    key = corpus.key(phrases[candidates.frequency[phrases].argmax()])
    lead, positions = split_key(key)[0], corpus.occurrences([key])[0]
    followers, numbers = np.unique(corpus.ids[positions + len(lead)], return_inverse=True)
    shape = len(corpus), len(followers)
    rows = presence(tally(corpus.tokens.documents_at(positions), numbers, shape), float)
    rows = rows[candidates.documents]
    rise = search.model.slope(search.model.outcome, name).mean()
    gains = sum(equation.gain(rows) for equation in rest.model.equations)
    same_direction = rise * (rest.model.outcome.standard[:, 0] @ rows) > 0
    gains = np.where(same_direction, gains, 0)
    words = followers[(gains > ENTRY_RENT * candidates.cost[followers]) & (followers >= FIRST_WORD)]
    if len(words) < FEWEST_WORDINGS:
        return rest
    cue = lead[max(len(lead) - NEAR, 0)]  # the earliest of its words that is still near
    rest = replace(rest, exceptions={**rest.exceptions, name: f"|behind {cue}"})
    return rest.with_concept(name, {int(word): np.array([word]) for word in words})


def with_second_start(search: Search, steps: Steps) -> Search:
    candidates, corpus = search.candidates, search.candidates.corpus
    if corpus.lengths.mean() < LONG:
        return search
    start, broad = search, [name for name in search.concepts if _is_broad(search, name)]
    for name in broad:
        start = _with_what_follows(start, name)
    # Whatever has founded a concept (None) may do so again. Such steps are renamed and not dropped,
    # as their count gives new concepts their names.
    taken = frozenset((entry, name or "former founding") for entry, name in start.taken)
    other = start = replace(start, taken=taken)
    is_cheap = candidates.frequency < RARE * len(search.model.sample)
    is_cheap[len(corpus.words) :] = False
    cost = np.where(is_cheap, ENTRY_RENT * candidates.cost, np.inf)
    for _ in range(CHEAP_ROUNDS):
        other = grown(other, cost, most_concepts=len(start.concepts) + FOUNDERS)
    other = _paying(other, start)
    other = min([start, other], key=_description_length)
    if other is start and start.concepts.keys().isdisjoint(broad):
        return search
    # The concept takes its other wordings before any broad phrase can come back.
    other = search_concepts(grown(other, candidates.cost, len(other.concepts)), steps)
    comparable = (other.model.ridge is None) == (search.model.ridge is None)
    return min([search, other], key=_description_length) if comparable else search
