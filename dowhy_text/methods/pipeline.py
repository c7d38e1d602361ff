"""One fold: channels, then selection, then learners."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.base import Channel
from dowhy_text.channels.design import Design, Role
from dowhy_text.channels.offered import CHANNELS
from dowhy_text.channels.phrases import Phrases
from dowhy_text.channels.table import column_names
from dowhy_text.estimation.nuisances import Choices, Predictions
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.learners.base import Predictor, Target
from dowhy_text.learners.blend import combine
from dowhy_text.learners.correction import fit_correction
from dowhy_text.learners.offered import LEARNERS
from dowhy_text.selection.search import Search
from dowhy_text.selection.select import Selection, select
from dowhy_text.stored import stored
from dowhy_text.text.corpus import Corpus


@dataclass(frozen=True)
class Settings:
    off: frozenset[str]  # the names of channels, steps of selection and learners to leave out
    hsic_weight: float = 1.0
    sparsity_weight: float = 1.0
    doubt_table: bool = False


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
    correction: Predictor | None

    def design(self, covariates: Covariates) -> Design:
        return _transform(self.channels, covariates).clipped(self.limits)

    def predict(self, covariates: Covariates) -> Predictions:
        return self.predict_from(self.design(covariates))

    def predict_from(self, design: Design) -> Predictions:
        outcome = self.outcome.predict(design)
        correction = np.zeros_like(outcome)
        if self.correction is not None:
            correction = self.correction.predict(design)
        contributions = self._contributions(design, (outcome + correction).mean(axis=1))
        plain = Predictions.plain(self.propensity.predict(design), outcome, **contributions)
        return replace(plain, correction=correction)

    def _contributions(self, design: Design, total: Array) -> dict[str, Array]:
        """Silence the sources in turn, the whole document first, to see what each adds."""
        sources = {channel.source for channel in self.channels} - {"table"}
        found = {}
        for source in sorted(sources, key=lambda own: (own != "document", own)):
            design = design.silenced([c.name for c in self.channels if c.source == source])
            rest = self.outcome.predict(design).mean(axis=1)
            found[source], total = total - rest, rest
        return found | {"table": total}


def prepare_channels(corpus: Corpus) -> None:
    Phrases.prepare(corpus)
    for channel in CHANNELS:
        channel.prepare(corpus)


def train_pipeline(
    sample: Sample, settings: Settings, device: Any, rng: np.random.Generator
) -> tuple[Pipeline, Choices]:
    """Train on a standardised sample."""
    off = settings.off

    def gate(search: Search, names: list[str]) -> Phrases:
        from dowhy_text.selection.selector import train_selector

        weights = settings.hsic_weight, settings.sparsity_weight
        return train_selector(search, names, *weights, device, rng)

    def learn(target: Target) -> Predictor:
        fits = [own.fit for own in LEARNERS if own.target == target and own.name not in off]
        return combine(fits, selection, target).predictor

    fitted = [kind.fit(sample) for kind in CHANNELS if kind.name not in off]
    channels = [channel for channel in fitted if channel is not None]
    design = _transform(channels, sample.covariates)

    selection = select(sample, design, gate, settings.doubt_table, off)
    design = selection.model.design
    channels += [] if selection.phrases is None else [selection.phrases]

    outcome, propensity, correction = learn("outcome"), learn("treatment"), None
    if "correction" not in off:
        correction = fit_correction(selection, sample.residual(outcome.predict(design)))

    used = {name for own in (outcome, propensity, correction) if own for name in own.columns}
    needed = {design.columns[name].channel for name in used}
    channels = [channel.keeping(used) for channel in channels if channel.name in needed]
    curves = [name for name in design.named(Role.OPTIONAL) if name in used]
    limits = {name: (float(design[name].min()), float(design[name].max())) for name in curves}
    return Pipeline(channels, limits, outcome, propensity, correction), _choices(
        selection, channels
    )


def _choices(selection: Selection, channels: list[Channel]) -> Choices:
    model, table = selection.model, column_names(selection.model.sample.covariates)
    findings = [
        finding
        for channel in channels
        for finding in channel.describe(model.sample, lambda name: model.slope(model.outcome, name))
    ]
    places = [place for place, name in enumerate(table) if name in selection.columns_set_aside]
    return Choices(findings, model.ridge is not None, selection.phrases_set_aside, places)
