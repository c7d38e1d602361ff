"""Boosted trees on the table and the selected text, for thresholds and deep interactions.

Trees first try to improve on the best learner so far. Only if they can, which is quick to see, or
if selection found thresholds, is a second set grown from nothing. That does better where a line
was the wrong start.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.special import softmax
from threadpoolctl import ThreadpoolController

from dowhy_text.arrays import Array
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role
from dowhy_text.inputs.sample import Sample
from dowhy_text.learners.base import Attempt, Learner, Predictor, Target
from dowhy_text.learners.blend import MARGIN, blended, loss_of
from dowhy_text.learners.flexible import in_each_arm, inner_folds, input_names, inputs_of
from dowhy_text.parallel import stop_if_abandoned
from dowhy_text.selection.select import Selection
from dowhy_text.stats.links import Link
from dowhy_text.stored import stored

PROGNOSIS = "outcome/prognosis"
MIN_UNITS = 200  # with fewer, held-out loss cannot tell trees from luck
FEW_CONCEPTS = 6  # by themselves, these are served well enough by their products
MAX_ROUNDS, ROUNDS_PER_CHECK, PATIENCE = 600, 8, 2
SETTINGS = {
    "learning_rate": 0.15,
    "num_leaves": 12,  # enough for interactions of three or four columns
    "min_data_in_leaf": 10,
    "lambda_l2": 5.0,
    "max_bin": 127,
    "min_data_in_bin": 1,
    # One thread gives the same trees on any machine, and folds already run side by side.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "metric": "none",
    "verbosity": -1,
}


def prognosis(outcomes: Array) -> DesignMatrix:
    """The predicted outcome as one more column, from rows x arms."""
    column = Column(outcomes.mean(axis=1), "outcome", Role.REQUIRED)
    return DesignMatrix(len(outcomes), {PROGNOSIS: column})


@cache
def _thread_pools() -> ThreadpoolController:
    """It knows only the libraries that are loaded by its first call, so import LightGBM first."""
    return ThreadpoolController()


@stored("forest")
@dataclass(frozen=True)
class Forest:
    """The mean of one set of trees for each inner fold, in LightGBM's text format."""

    names: list[str]
    texts: list[str]

    @cached_property
    def _boosters(self) -> list[Any]:
        from lightgbm import Booster

        # Reading takes no `num_threads`. On macOS, LightGBM's threads can crash beside torch's.
        with _thread_pools().limit(limits=1, user_api="openmp"):
            return [Booster(model_str=text) for text in self.texts]

    def raw(self, inputs: Array) -> Array:
        parts = [
            booster.predict(inputs, raw_score=True, num_threads=1) for booster in self._boosters
        ]
        return np.mean(parts, axis=0)


@stored("outcome trees")
@dataclass(frozen=True)
class OutcomeTrees(Learner):
    name, target = "trees", "outcome"

    start: Predictor | None
    level: float  # stands in for `start`
    forest: Forest
    link: Link
    n_arms: int

    def predict(self, design: DesignMatrix) -> Array:
        start: Array | float = self.level
        if self.start is not None:
            outcomes = self.start.predict(design)
            start, design = self.link.linear(outcomes), design | prognosis(outcomes)
        inputs = in_each_arm(design, self.forest.names, self.n_arms)
        return self.link.mean(start + self.forest.raw(inputs).reshape(self.n_arms, -1).T)

    @property
    def columns(self) -> set[str]:
        return {*self.forest.names, *(self.start.columns if self.start else ())}

    @classmethod
    def fit(cls, selection: Selection, best: Attempt | None) -> Attempt | None:
        return _on_top_then_afresh(selection, best, "outcome")

    @classmethod
    def grow(
        cls, sample: Sample, design: DesignMatrix, names: list[str], on: Attempt | None
    ) -> Attempt:
        link = sample.outcome.link
        level = float(link.linear(np.array(np.average(sample.y, weights=sample.weights))))
        start = np.full(len(sample), level) if on is None else link.linear(on.held_out)
        task = {"objective": "binary" if link.logistic else "l2"}
        if on is not None and not on.predictor.columns.intersection(design.named(Role.RIDGE)):
            # One cut in a sum of steps is a score's threshold. A ridge would leak each outcome.
            design, names = design | prognosis(on.predictor.predict(design)), [*names, PROGNOSIS]
        inputs = inputs_of(design, names, sample.indicators)
        texts, held_out = _boost(sample, "outcome", inputs, sample.y, start, task, link.mean)
        trees = cls(on.predictor if on else None, level, Forest(names, texts), link, sample.n_arms)
        return Attempt(trees, held_out)


@stored("propensity trees")
@dataclass(frozen=True)
class PropensityTrees(Learner):
    name, target = "trees", "treatment"

    start: Predictor | None
    shares: Array  # stand in for `start`
    forest: Forest

    def predict(self, design: DesignMatrix) -> Array:
        start = self.shares[None] if self.start is None else self.start.predict(design)
        return _chances(_logits(start) + self.forest.raw(inputs_of(design, self.forest.names)))

    @property
    def columns(self) -> set[str]:
        return {*self.forest.names, *(self.start.columns if self.start else ())}

    @classmethod
    def fit(cls, selection: Selection, best: Attempt | None) -> Attempt | None:
        return (
            None
            if selection.model.sample.n_arms == 1
            else _on_top_then_afresh(selection, best, "treatment")
        )

    @classmethod
    def grow(
        cls, sample: Sample, design: DesignMatrix, names: list[str], on: Attempt | None
    ) -> Attempt:
        start = _logits(np.tile(sample.shares, (len(sample), 1)) if on is None else on.held_out)
        task: dict[str, Any] = {"objective": "binary"}
        if sample.n_arms > 2:
            task = {"objective": "multiclass", "num_class": sample.n_arms}
        inputs = inputs_of(design, names)
        texts, held_out = _boost(sample, "treatment", inputs, sample.arms, start, task, _chances)
        return Attempt(
            cls(on.predictor if on else None, sample.shares, Forest(names, texts)), held_out
        )


def _logits(chances: Array) -> Array:
    """One for each row if there are two arms, as LightGBM has them."""
    logs = np.log(chances + 1e-9)
    return logs[:, 1] - logs[:, 0] if chances.shape[1] == 2 else logs


def _chances(logits: Array) -> Array:
    return softmax(logits if logits.ndim == 2 else np.outer(logits, [0, 1]), axis=1)


def _on_top_then_afresh(
    selection: Selection, best: Attempt | None, target: Target
) -> Attempt | None:
    model, sample = selection.model, selection.model.sample
    names, loss = input_names(model), loss_of(sample, target)
    simple = len(names) <= FEW_CONCEPTS and set(names) <= set(model.design.named(Role.CONCEPT))
    if best is None or simple or len(np.unique(sample.units)) < MIN_UNITS:
        return None
    grow = OutcomeTrees.grow if target == "outcome" else PropensityTrees.grow
    on_top = grow(sample, model.design, names, best)
    if loss(on_top.held_out) > loss(best.held_out) - MARGIN:
        on_top = best
        steps = {name for name, column in model.design.columns.items() if column.is_step}
        if not any(len(term) > 2 or steps.intersection(term) for term in model.treatment.terms):
            return None
    return blended(on_top, grow(sample, model.design, names, None), loss)


def _boost(
    sample: Sample,
    target: Target,
    inputs: Array,
    labels: Array,
    start: Array,
    task: dict[str, Any],
    mean: Any,
) -> tuple[list[str], Array]:
    """Trees for each inner fold, stopped together where their held-out loss is least."""
    from lightgbm import Booster, Dataset

    settings, loss, folds = SETTINGS | task, loss_of(sample, target), inner_folds(sample)
    data = Dataset(inputs, labels, weight=sample.weights, init_score=start, params=settings)
    boosters = [Booster(settings, data.subset(rows.tolist())) for rows, _ in folds]
    raw, held_out = start.astype(float), mean(start)
    best_loss, best_rounds = loss(held_out), 0
    for done in range(0, MAX_ROUNDS, ROUNDS_PER_CHECK):
        for booster, (_, rows) in zip(boosters, folds, strict=True):
            stop_if_abandoned()
            before = booster.current_iteration()
            for _ in range(ROUNDS_PER_CHECK):
                booster.update()
            if booster.current_iteration() > before:
                raw[rows] += booster.predict(inputs[rows], before, raw_score=True, num_threads=1)
        if (now := loss(mean(raw))) < best_loss - 0.5:
            best_loss, best_rounds, held_out = now, done + ROUNDS_PER_CHECK, mean(raw.copy())
        elif not best_rounds or done >= best_rounds + (PATIENCE - 1) * ROUNDS_PER_CHECK:
            break
    return [booster.model_to_string(max(best_rounds, 1)) for booster in boosters], held_out
