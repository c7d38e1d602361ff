"""Combine learners by held-out loss."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from scipy.optimize import minimize_scalar

from dowhy_text.arrays import Array
from dowhy_text.channels.design import Design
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

    def predict(self, design: Design) -> Array:
        first, second = self.first.predict(design), self.second.predict(design)
        return first + self.share * (second - first)

    @property
    def columns(self) -> set[str]:
        return self.first.columns | self.second.columns


def _blended(best: Attempt, newcomer: Attempt, loss: Callable[[Array], float]) -> Attempt:
    def mixed(share: float) -> Array:
        return best.held_out + share * (newcomer.held_out - best.held_out)

    found = minimize_scalar(lambda s: loss(mixed(s)), bounds=(0, 1), options={"xatol": 0.01})
    if found.fun > loss(best.held_out) - MARGIN:
        return best
    if found.fun > loss(newcomer.held_out) - MARGIN:
        return newcomer
    return Attempt(Blend(best.predictor, newcomer.predictor, float(found.x)), mixed(found.x))


def combine(
    fits: Iterable[Callable[[Selection, Attempt | None], Attempt | None]],
    selection: Selection,
    target: Target,
) -> Attempt:
    """Each learner in turn gets the share that held-out loss gives it, which may be none or all."""
    sample, best = selection.model.sample, None
    judge = sample.outcome if target == "outcome" else sample.treatment
    for fit in fits:
        if (attempt := fit(selection, best)) is not None:
            best = (
                attempt
                if best is None
                else _blended(best, attempt, lambda p: judge.loss(p, sample.weights))
            )
    assert best is not None
    return best
