"""The steps of selection, in order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dowhy_text.channels.design_matrix import DesignMatrix
from dowhy_text.channels.phrases import HiddenGates, Instruments, Phrases
from dowhy_text.inputs.sample import Sample
from dowhy_text.selection.candidates import Candidates
from dowhy_text.selection.exceptions import find_exceptions
from dowhy_text.selection.instruments import find_instruments, suspect_columns, without
from dowhy_text.selection.joint_model import JointModel
from dowhy_text.selection.log_scale import on_log_scale
from dowhy_text.selection.search import Search, Steps, members, search_concepts, with_partnership
from dowhy_text.selection.second_start import with_second_start
from dowhy_text.selection.terms import revise_terms


@dataclass(frozen=True)
class Selection:
    model: JointModel  # what is to be adjusted for
    with_instruments: JointModel
    phrases: Phrases | None
    instruments: list[str] = field(default_factory=list)  # the columns set aside, with their curves
    instrument_phrases: Phrases | None = None  # the channel of those that are concepts
    phrases_set_aside: list[str] = field(default_factory=list)  # keys
    is_partial: bool = False  # as `Search.is_partial`


def _as_found(search: Search, names: list[str], kind: type[Phrases] = Phrases) -> Phrases:
    """The search's own phrases, each fully open."""
    found = [(key, k) for k, name in enumerate(names) for key in search.keys(name)]
    gates = HiddenGates.of(
        [key for key, _ in found], np.array([k for _, k in found]), np.ones(len(found))
    )
    return kind(names, gates, None, dict(search.exceptions))


def _keys(search: Search, names: list[str]) -> list[str]:
    candidates = search.candidates
    phrases = [phrase for name in names for phrase in members(search.concepts[name])]
    return list(dict.fromkeys(candidates.corpus.key(p) for p in phrases if candidates.frequency[p]))


def _missing(full: JointModel, kept: JointModel) -> list[str]:
    return [name for name in full.design.columns if name not in kept.design.columns]


def _unchanged(state: Any) -> Any:
    return state


def select(
    sample: Sample,
    design: DesignMatrix,
    train_selector: Callable[[Search, list[str]], Phrases],
    table_has_instruments: bool,
    off: frozenset[str],
) -> Selection:
    """Choose from a standardised sample."""
    steps = Steps(
        revise=_unchanged if "terms" in off else revise_terms,
        narrow=_unchanged if "exceptions" in off else find_exceptions,
        pair=_unchanged if off & {"partners", "terms"} else with_partnership,
    )

    def instruments_of(model: JointModel, concepts: list[str]) -> list[str]:
        suspects = suspect_columns(model, table_has_instruments)
        return [] if "instruments" in off else find_instruments(model, concepts + suspects)

    model, corpus = JointModel.start(sample, design), sample.covariates.corpus
    if corpus is None or "search" in off:
        model = steps.revise(model).with_best_ridge()
        kept_model = without(model, instruments_of(model, []))
        return Selection(kept_model, model, None, _missing(model, kept_model))

    candidates = Candidates.of(corpus, sample)
    start = steps.revise(model) if len(model.terms) > sample.n_arms else model
    search = search_concepts(Search(start, candidates), steps)
    if "second start" not in off:
        search = with_second_start(search, steps)
    if "log scale" not in off and (logged := on_log_scale(search.model)) is not None:
        search = search_concepts(Search(replace(model, sample=logged), candidates), steps)

    instruments = instruments_of(search.model, list(search.concepts))
    full, phrases = search.model, None
    if kept := [name for name in search.concepts if name not in instruments]:
        gate = _as_found if "selector" in off else train_selector
        phrases = gate(replace(search, model=without(full, instruments)), kept)
        full = full.with_columns(phrases.transform(sample.covariates))
    # With the instruments still in, so that no proxy takes their place.
    full = steps.revise(replace(full, sample=sample))  # learners work on the outcome's own scale
    full = full if full.ridge is None else full.with_best_ridge()
    model = without(full, instruments) if instruments else full
    concepts = [name for name in instruments if name in search.concepts]
    aside = _as_found(search, concepts, Instruments) if concepts else None
    gone = _missing(full, model)
    keys = _keys(search, concepts)
    return Selection(model, full, phrases, gone, aside, keys, search.is_partial())
