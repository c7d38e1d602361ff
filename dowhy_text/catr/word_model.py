"""CATR on words and phrases: warm start, train the selector, then refit the heads."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch

from dowhy_text.arrays import Array
from dowhy_text.catr.correction import Correction, fit_correction
from dowhy_text.catr.gates import OpenGates, Selector
from dowhy_text.catr.heads import (
    OutcomeHead,
    PropensityHead,
    fit_outcome_head,
    fit_propensity_head,
    treatment_indexes,
)
from dowhy_text.catr.instruments import set_instruments_aside, suspect_columns
from dowhy_text.catr.selector import train_selector
from dowhy_text.catr.skew import evened_out
from dowhy_text.catr.warm_start import WIDE_THRESHOLD, Search
from dowhy_text.catr.working import WorkingModel, base_columns
from dowhy_text.inputs.sample import Covariates, Predictions, Sample, Selection
from dowhy_text.text.corpus import Corpus
from dowhy_text.text.topics import Topics


def _concept_columns(gates: OpenGates, covariates: Covariates, numbers: Array) -> dict[int, Array]:
    """Any mention of each concept, and two measures of repetition; `numbers` is 3 x concepts."""
    assert covariates.corpus is not None
    mentioned, counts = gates.pool(covariates.corpus, covariates.documents, numbers.shape[1])
    repeats = np.maximum(counts - 1, 0)
    values = np.hstack([mentioned, repeats, np.log1p(repeats)])
    return dict(zip(numbers.ravel().tolist(), np.ascontiguousarray(values.T), strict=True))


@dataclass(frozen=True)
class WordModel:
    selector: Selector | None
    numbers: Array  # of the concepts' columns
    topics: Topics | None  # None while the whole-document channel is closed
    outcome: OutcomeHead
    propensity: PropensityHead
    correction: Correction | None
    selection: Selection
    curve_range: Array  # curves, those of length above all, are not extrapolated

    def concepts(self, covariates: Covariates) -> dict[int, Array]:
        """The selected channel: all that the heads see of the gated phrases."""
        if self.selector is None or covariates.corpus is None:
            return {}
        return _concept_columns(self.selector.gates(covariates.corpus), covariates, self.numbers)

    def predict(self, covariates: Covariates) -> Predictions:
        return self.predict_from(covariates, self.concepts(covariates))

    def predict_from(self, covariates: Covariates, concepts: dict[int, Array]) -> Predictions:
        n, n_arms = len(covariates), self.outcome.coef.shape[1]
        base = base_columns(
            covariates.table, covariates.curves.clip(*self.curve_range), np.zeros((n, n_arms))
        )
        columns, features, correction = base | concepts, np.zeros((n, 0)), np.zeros((n, n_arms))
        if self.topics is not None and covariates.corpus is not None:
            view = covariates.corpus.topic_view(self.topics)
            features = view.features[covariates.documents]
            if self.correction is not None:
                correction = self.correction.predict(columns, view, covariates.documents)
        outcome = self.outcome.predict(columns, features)

        # Open the channels one after another to see what each adds. Length is whole-document.
        absent, no_features = dict.fromkeys(concepts, np.zeros(n)), np.zeros_like(features)
        lengths = list(base)[len(base) - covariates.n_length_curves :]
        no_length = dict.fromkeys(lengths, np.zeros(n))
        table = self.outcome.predict(base | absent | no_length, no_features)
        selected = self.outcome.predict(columns | no_length, no_features)
        channels = np.stack([selected - table, outcome + correction - selected, table], axis=1)
        propensity = self.propensity.predict(columns, features)
        return Predictions(propensity, outcome, correction, channels.mean(axis=2), np.zeros((n, 0)))


def _selection(
    model: WorkingModel, gates: OpenGates, columns: Array, aside: list[str]
) -> Selection:
    """A phrase's importance is the spread that it puts into the outcome, in outcome SDs."""
    covariates = model.sample.covariates
    if not gates.keys or covariates.corpus is None:
        return Selection({}, {}, aside, model.wide is not None)
    mentions = covariates.corpus.mentions(gates.keys)[covariates.documents]
    share = np.bincount(mentions.indices, minlength=len(gates.keys)) / len(covariates)
    effects = np.array([np.sqrt(np.mean(model.slope(model.outcome, c) ** 2)) for c in columns])
    spreads = gates.values * effects[gates.concepts] * np.sqrt(share * (1 - share))
    spreads /= model.sample.outcome.std() + 1e-9
    opened: dict[str, float] = {}
    importance: dict[str, float] = {}
    for key, gate, spread in zip(gates.keys, gates.values.tolist(), spreads.tolist(), strict=True):
        opened[key] = max(gate, opened.get(key, 0))
        importance[key] = max(spread, importance.get(key, 0))
    return Selection(opened, importance, aside, model.wide is not None)


def _warm_start(sample: Sample, corpus: Corpus) -> Search:
    search = Search(WorkingModel(sample), corpus).run()
    evened = evened_out(search.model)
    return search if evened is None else Search(WorkingModel(evened), corpus).run()


def train_word_model(
    sample: Sample,
    hsic_weight: float,
    sparsity_weight: float,
    device: torch.device,
    rng: np.random.Generator,
    doubt_table: bool = False,
) -> WordModel:
    """Train on a standardised sample. If `doubt_table`, its columns too can be instruments."""
    corpus = sample.covariates.corpus
    search = None if corpus is None else _warm_start(sample, corpus)
    model = WorkingModel(sample) if search is None else search.model
    concepts = [] if search is None else list(search.concepts)
    if search is None:
        model.revise_terms()

    features = np.zeros((len(sample), 0), np.float32)
    if model.wide is not None:
        features = model.wide.features
    # Fitted while the instruments are still in the model, so that the topics do not take them up.
    indexes = treatment_indexes(model, features)
    arm_residuals = model.treatment.residual
    suspects = suspect_columns(model) if doubt_table else []
    instruments = set_instruments_aside(model, concepts + suspects)
    concepts = [column for column in concepts if column not in instruments]

    selector, aside = None, []
    gates = OpenGates([], np.empty(0, int), np.empty(0))
    repeats = max(model.columns, default=0) + 1 + np.arange(2 * len(concepts)).reshape(2, -1)
    numbers = np.vstack([np.array(concepts, int), repeats])
    if search is not None:
        members = [m for c in instruments if c not in suspects for m in search.concepts[c].members]
        aside = list(dict.fromkeys(search.corpus.key(m) for m in members if search.frequency[m]))
        if concepts:
            selector = train_selector(search, concepts, hsic_weight, sparsity_weight, device, rng)
            gates = selector.gates(search.corpus)
            model.columns |= _concept_columns(gates, sample.covariates, numbers)
            model.optional += repeats.ravel().tolist()
        model.sample = sample  # the heads work on the outcome's own scale
        model.refit()
        model.revise_terms()
        if model.wide is not None:
            penalty, gain = model.wide_gain()
            model.set_wide(penalty if gain > WIDE_THRESHOLD else None)
        if model.wide is None:
            features = features[:, :0]
            indexes = treatment_indexes(model, features)

    outcome = fit_outcome_head(model, features)
    topics = correction = None
    if model.wide is not None and corpus is not None:
        topics = corpus.own_topics.topics
        if sample.n_arms > 1:
            residual = sample.residual(outcome.predict(model.columns, features))
            correction = fit_correction(model, corpus.own_topics, residual, arm_residuals)
    selection = _selection(model, gates, numbers[0], aside)
    places = [column - sample.n_arms + 1 for column in suspects if column in instruments]
    selection = replace(selection, columns_set_aside=places)
    propensity = fit_propensity_head(model, indexes)
    curve_range = np.stack(
        [sample.covariates.curves.min(axis=0), sample.covariates.curves.max(axis=0)]
    )
    return WordModel(
        selector, numbers, topics, outcome, propensity, correction, selection, curve_range
    )
