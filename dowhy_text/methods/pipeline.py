"""One fold's models of the treatment and the outcome, from text to predictions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.base import Channel, design_matrix
from dowhy_text.channels.design_matrix import DesignMatrix, Role
from dowhy_text.channels.numbers import TextNumbers
from dowhy_text.channels.spans import VECTORS
from dowhy_text.channels.table import column_names
from dowhy_text.estimation.nuisances import Choices, Predictions
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.learners.base import Predictor
from dowhy_text.learners.blend import learners_in
from dowhy_text.learners.set_aside import SetAside
from dowhy_text.learners.stack import Stack
from dowhy_text.learners.trees import prognosis
from dowhy_text.methods.stages import REFINEMENTS, Progress, Settings, learn, select_columns
from dowhy_text.selection.select import Selection
from dowhy_text.stored import stored

EXTRAPOLATION = 0.25  # of a column's range: how far beyond it a line is followed
LINK_MARGIN = 2.0  # likewise of the outcome's range, under an exponential link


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

    def design(self, covariates: Covariates) -> DesignMatrix:
        return design_matrix(self.channels, covariates).clipped(self.limits)

    def predict(self, covariates: Covariates) -> Predictions:
        return self.predict_from(self.design(covariates))

    def predict_from(self, design: DesignMatrix) -> Predictions:
        outcome = self.outcome.predict(design).clip(*self.outcome_range)
        adjusted = outcome + (0 if self.correction is None else self.correction.predict(design))
        contributions = self._contributions(design, adjusted.mean(axis=1))
        found = Predictions.plain(self._propensity(design, outcome), outcome, **contributions)
        if self.set_aside is not None:
            found = replace(found, instruments=self.set_aside.index.predict(design))
            adjusted = adjusted + (found.instruments @ self.set_aside.slopes)[:, None]
        if VECTORS in design.columns:
            found = replace(found, vectors=design[VECTORS])
        explicit = np.hstack([outcome, found.propensity])
        if diffuse := [channel.name for channel in self.channels if channel.diffuse]:
            design = design.silenced(diffuse)
            rest = self.outcome.predict(design)
            explicit = np.hstack([rest, self._propensity(design, rest)])
        correction = adjusted.clip(*self.outcome_range) - outcome
        return replace(found, correction=correction, explicit=explicit)

    def _propensity(self, design: DesignMatrix, outcome: Array) -> Array:
        # A saved model's propensity may read the predicted outcome.
        return self.propensity.predict(design | prognosis(outcome))

    def _contributions(self, design: DesignMatrix, total: Array) -> dict[str, Array]:
        """Silence the sources in turn, the whole document first, to see what each adds."""
        sources = {channel.source for channel in self.channels} - {"table"}
        found = {}
        for source in sorted(sources, key=lambda name: (name != "document", name)):
            design = design.silenced([c.name for c in self.channels if c.source == source])
            rest = self.outcome.predict(design).mean(axis=1)
            found[source], total = total - rest, rest
        return found | {"table": total}


def train_pipeline(
    sample: Sample, settings: Settings, device: Any, rng: np.random.Generator
) -> tuple[Pipeline, Choices]:
    """Train on a standardised sample."""
    selection, channels = select_columns(sample, settings, device, rng)
    propensity = learn("treatment", selection, settings).predictor
    made = Progress(
        selection, channels, selection.model.design, learn("outcome", selection, settings)
    )
    for name, refine in REFINEMENTS.items():
        if settings.uses(name):
            made = refine(made, settings, device, rng)

    outcome, design, set_aside = made.outcome.predictor, made.design, made.set_aside
    used = outcome.columns | propensity.columns | (set_aside.index.columns if set_aside else set())
    needed = {column.channel for name, column in design.columns.items() if name in used}
    channels = [channel.keeping(used) for channel in made.channels if channel.name in needed]
    # An outcome that has shown itself to be exponential has its largest values still to come.
    margin = float(np.ptp(sample.y)) * LINK_MARGIN if "link" in learners_in(outcome) else 0.0
    span = float(sample.y.min()) - margin, float(sample.y.max()) + margin
    pipeline = Pipeline(channels, _limits(design, used), outcome, propensity, None, set_aside, span)
    held_out = made.outcome.held_out if sample.n_arms == 1 else None
    return pipeline, replace(_choices(selection, pipeline), held_out=held_out)


def _limits(design: DesignMatrix, used: set[str]) -> dict[str, tuple[float, float]]:
    limits = {}
    for role, margin in ((Role.OPTIONAL, 0.0), (Role.REQUIRED, EXTRAPOLATION)):
        for name in filter(used.__contains__, design.named(role)):
            low, high = float(design[name].min()), float(design[name].max())
            limits[name] = low - margin * (high - low), high + margin * (high - low)
    return limits


def _choices(selection: Selection, pipeline: Pipeline) -> Choices:
    model, table = selection.model, column_names(selection.model.sample.covariates)
    findings = [found for c in pipeline.channels for found in c.describe(model.sample, model.part)]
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
