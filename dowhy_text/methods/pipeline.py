"""One fold: channels, then selection, then learners."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from joblib import delayed

from dowhy_text.arrays import Array
from dowhy_text.channels.base import Channel
from dowhy_text.channels.design import Column, Design, Role
from dowhy_text.channels.numbers import TextNumbers
from dowhy_text.channels.offered import CHANNELS
from dowhy_text.channels.phrases import Phrases
from dowhy_text.channels.spans import SCORE, VECTORS
from dowhy_text.channels.table import column_names
from dowhy_text.estimation.nuisances import Choices, Predictions
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.learners.base import Attempt, Predictor, Target
from dowhy_text.learners.blend import combine, learners_in
from dowhy_text.learners.flexible import inner_folds
from dowhy_text.learners.linear import LinearOutcome
from dowhy_text.learners.offered import LEARNERS
from dowhy_text.learners.own import own_fits
from dowhy_text.learners.prognosis import PROGNOSIS, prognosis, with_prognosis
from dowhy_text.learners.set_aside import SetAside, fit_set_aside
from dowhy_text.learners.stack import FROM_WORDS, Stack, stacked
from dowhy_text.parallel import side_by_side
from dowhy_text.selection.search import Search
from dowhy_text.selection.select import Selection, select
from dowhy_text.stored import stored
from dowhy_text.text.corpus import Corpus
from dowhy_text.threads import one_blas_thread

EXTRAPOLATION = 0.25  # of a column's range: how far beyond it a line is followed


@dataclass(frozen=True)
class Settings:
    off: frozenset[str]  # the names of channels, steps of selection and learners to leave out
    hsic_weight: float = 1.0
    sparsity_weight: float = 1.0
    doubt_table: bool = False
    learner: Any = None  # the user's
    reads: bool = False  # with the encoder
    fine_tune: bool = False
    token_budget: float | None = None

    @property
    def channels(self) -> list[type[Channel]]:
        unused = self.off | {"topics" if self.reads else "meaning"}
        return [kind for kind in CHANNELS if kind.name not in unused]


def _transform(channels: list[Channel], covariates: Covariates) -> Design:
    designs = (channel.transform(covariates) for channel in channels)
    return reduce(operator.or_, designs, Design(len(covariates)))


@stored("pipeline")
@dataclass(frozen=True)
class Pipeline:
    channels: list[Channel]
    limits: dict[str, tuple[float, float]]  # columns are not extrapolated beyond these
    outcome: Predictor
    propensity: Predictor
    correction: Predictor | None  # only in saved models, where it undoes a ridge's shrinkage
    set_aside: SetAside | None = None
    outcome_range: tuple[float, float] = (-np.inf, np.inf)

    def design(self, covariates: Covariates) -> Design:
        return _transform(self.channels, covariates).clipped(self.limits)

    def predict(self, covariates: Covariates) -> Predictions:
        return self.predict_from(self.design(covariates))

    def predict_from(self, design: Design) -> Predictions:
        outcome = self.outcome.predict(design).clip(*self.outcome_range)
        adjusted = outcome + (0 if self.correction is None else self.correction.predict(design))
        pull = np.zeros_like(outcome[:, 1:])
        if self.set_aside is not None:
            pull = self.set_aside.pull.predict(design)
        contributions = self._contributions(design, adjusted.mean(axis=1))
        if self.set_aside is not None:
            adjusted = adjusted + (pull @ self.set_aside.slopes)[:, None]
        plain = Predictions.plain(
            self.propensity.predict(design | prognosis(outcome)), outcome, **contributions
        )
        correction = adjusted.clip(*self.outcome_range) - outcome
        vectors = design[VECTORS] if VECTORS in design.columns else plain.vectors
        explicit = np.hstack([outcome, plain.propensity])
        if diffuse := [channel.name for channel in self.channels if channel.diffuse]:
            design = design.silenced(diffuse)
            rest = self.outcome.predict(design)
            explicit = np.hstack([rest, self.propensity.predict(design | prognosis(rest))])
        return replace(
            plain, correction=correction, instruments=pull, explicit=explicit, vectors=vectors
        )

    def _contributions(self, design: Design, total: Array) -> dict[str, Array]:
        """Silence the sources in turn, the whole document first, to see what each adds."""
        sources = {channel.source for channel in self.channels} - {"table"}
        found = {}
        for source in sorted(sources, key=lambda own: (own != "document", own)):
            design = design.silenced([c.name for c in self.channels if c.source == source])
            rest = self.outcome.predict(design).mean(axis=1)
            found[source], total = total - rest, rest
        return found | {"table": total}


def prepare_channels(corpus: Corpus, settings: Settings) -> None:
    kinds: list[type[Channel]] = [Phrases, *reversed(settings.channels)]  # the slowest first
    with one_blas_thread():
        side_by_side([delayed(kind.prepare)(corpus) for kind in kinds])


def select_columns(
    sample: Sample, settings: Settings, device: Any, rng: np.random.Generator
) -> tuple[Selection, list[Channel]]:
    def gate(search: Search, names: list[str]) -> Phrases:
        from dowhy_text.selection.selector import train_selector

        weights = settings.hsic_weight, settings.sparsity_weight
        return train_selector(search, names, *weights, device, rng)

    fitted = [kind.fit(sample) for kind in settings.channels]
    channels = [channel for channel in fitted if channel is not None]
    design = _transform(channels, sample.covariates)
    selection = select(sample, design, gate, settings.doubt_table, settings.off)
    return selection, channels + ([] if selection.phrases is None else [selection.phrases])


def _with_spans(
    selection: Selection, best: Attempt, settings: Settings, device: Any, rng: np.random.Generator
) -> tuple[Selection, Attempt, Channel]:
    """Train the span selector on all of the outcome that the table and the arms leave."""
    from dowhy_text.selection.span_network import Terms
    from dowhy_text.selection.span_selector import train_span_gates

    design, sample = selection.model.design, selection.model.sample
    rest = best.predictor.predict(design.silenced(FROM_WORDS))
    terms = Terms(settings.hsic_weight, settings.sparsity_weight, settings.token_budget)
    given = [rows for _, rows in inner_folds(sample)], terms, settings.fine_tune, device, rng
    gates, scores = train_span_gates(sample, sample.residual(rest), *given)
    column = Column(np.nan_to_num(scores), gates.name, Role.PASSED)
    model = selection.model.with_columns(Design(len(sample), {SCORE: column}))
    return replace(selection, model=model), Attempt(*stacked(best, design, sample, scores)), gates


def train_pipeline(
    sample: Sample, settings: Settings, device: Any, rng: np.random.Generator
) -> tuple[Pipeline, Choices]:
    """Train on a standardised sample."""

    def learn(target: Target, selection: Selection) -> Attempt:
        fits = [own.fit for own in LEARNERS if own.target == target and own.name not in off]
        return combine(fits + own_fits(settings.learner, target), selection, target)

    off, (selection, channels) = settings.off, select_columns(sample, settings, device, rng)
    attempt, for_treatment = learn("outcome", selection), selection
    design = selection.model.design
    if settings.reads and "span gates" not in off:
        for_treatment, attempt, gates = _with_spans(selection, attempt, settings, device, rng)
        design, channels = for_treatment.model.design, [*channels, gates]
    elif "prognosis" not in off and not isinstance(attempt.predictor, LinearOutcome):
        for_treatment = with_prognosis(selection, attempt)
    outcome = attempt.predictor
    propensity = learn("treatment", for_treatment).predictor

    set_aside, aside = None, selection.instrument_phrases
    if selection.instruments:
        design = selection.with_instruments.design | design
        if aside is not None:
            channels, design = [*channels, aside], design | aside.transform(sample.covariates)
        set_aside = fit_set_aside(selection, design, sample.residual(outcome.predict(design)))

    parts = outcome, propensity, set_aside and set_aside.pull
    used = {name for own in parts if own for name in own.columns} - {PROGNOSIS}
    needed = {design.columns[name].channel for name in used}
    channels = [channel.keeping(used) for channel in channels if channel.name in needed]
    span = float(sample.y.min()), float(sample.y.max())
    pipeline = Pipeline(channels, _limits(design, used), outcome, propensity, None, set_aside, span)
    held_out = attempt.held_out if sample.n_arms == 1 else None
    return pipeline, replace(_choices(selection, pipeline), held_out=held_out)


def _limits(design: Design, used: set[str]) -> dict[str, tuple[float, float]]:
    limits = {}
    for role, margin in ((Role.OPTIONAL, 0.0), (Role.REQUIRED, EXTRAPOLATION)):
        for name in filter(used.__contains__, design.named(role)):
            low, high = float(design[name].min()), float(design[name].max())
            limits[name] = low - margin * (high - low), high + margin * (high - low)
    return limits


def _choices(selection: Selection, pipeline: Pipeline) -> Choices:
    model, table = selection.model, column_names(selection.model.sample.covariates)
    findings = [f for own in pipeline.channels for f in own.describe(model.sample, model.part)]
    places = [place for place, name in enumerate(table) if name in selection.instruments]
    numbers = [
        quantity.labels[0]
        for channel in pipeline.channels
        if isinstance(channel, TextNumbers)
        for quantity in channel.quantities
        if quantity.name in selection.instruments
    ]
    learners = learners_in(pipeline.outcome) + learners_in(pipeline.propensity)
    aside = selection.phrases_set_aside + numbers
    whole = model.ridge is not None or isinstance(pipeline.outcome, Stack)
    return Choices(findings, whole, aside, places, learners)
