"""Combine learners by held-out loss."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from scipy.optimize import minimize_scalar

from dowhy_text.arrays import Array
from dowhy_text.channels.design_matrix import DesignMatrix
from dowhy_text.inputs.sample import Sample
from dowhy_text.learners.base import Attempt, Predictor, Target
from dowhy_text.selection.select import Selection
from dowhy_text.stored import stored

MARGIN = 3.0  # held-out nats that a newcomer must gain: by chance, under one time in a hundred


@stored("blend")
@dataclass(frozen=True)
class Blend:
    first: Predictor
    second: Predictor
    share: float  # of the second

    def predict(self, design: DesignMatrix) -> Array:
        first, second = self.first.predict(design), self.second.predict(design)
        return first + self.share * (second - first)

    @property
    def columns(self) -> set[str]:
        return self.first.columns | self.second.columns


def blended(best: Attempt, newcomer: Attempt, loss: Callable[[Array], float]) -> Attempt:
    def mixed(share: float) -> Array:
        return best.held_out + share * (newcomer.held_out - best.held_out)

    found = minimize_scalar(lambda s: loss(mixed(s)), bounds=(0, 1), options={"xatol": 0.01})
    if found.fun > loss(best.held_out) - MARGIN:
        return best
    if found.fun > loss(newcomer.held_out) - MARGIN:
        return newcomer
    return Attempt(Blend(best.predictor, newcomer.predictor, float(found.x)), mixed(found.x))


def loss_of(sample: Sample, target: Target) -> Callable[[Array], float]:
    judge = sample.outcome if target == "outcome" else sample.treatment
    return lambda predicted: judge.loss(predicted, sample.weights)


def learners_in(predictor: Predictor) -> list[str]:
    if isinstance(predictor, Blend):
        return learners_in(predictor.first) + learners_in(predictor.second)
    start = getattr(predictor, "start", None)
    return [*(learners_in(start) if start else []), getattr(predictor, "name")]  # noqa: B009


def combine(
    fits: Iterable[Callable[[Selection, Attempt | None], Attempt | None]],
    selection: Selection,
    target: Target,
) -> Attempt:
    """Each learner in turn gets the share that held-out loss gives it, which may be none or all."""
    loss, best = loss_of(selection.model.sample, target), None
    for fit in fits:
        if (attempt := fit(selection, best)) is not None:
            best = attempt if best is None else blended(best, attempt, loss)
    assert best is not None
    return best
