"""The outcome: one regression for each arm, refitted without the search's penalty."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.design_matrix import DesignMatrix, Role, Term
from dowhy_text.learners.base import Attempt, Learner, Linear, by_block
from dowhy_text.selection.joint_model import JointModel
from dowhy_text.selection.select import Selection
from dowhy_text.stats.links import Link
from dowhy_text.stats.regression import Fit, best_ridge, fit_regression, loss
from dowhy_text.stored import stored

# Penalties, in rows' worth of evidence. Held-out loss picks among those in a tuple.
UNSHRUNK = 0.05  # for selected terms, as shrinkage is bias; it only stops separation
TABLE_PENALTIES = (0.25, 5.0, 50.0)  # many columns of little use are better shrunk
DEPARTURE_PENALTIES = (1e4, 100.0, 5.0)  # for an arm's own slopes: from none to nearly free
ROWS_PER_TABLE_COLUMN = 100  # with more, shrinking the table gains nothing
MAX_DEPARTURES, ROWS_PER_DEPARTURE = 400, 4  # beyond these they are slow, and mostly noise
LOGIT_CURVATURE = 6.0  # a logistic row holds about this much less information than a linear one


@stored("linear outcome")
@dataclass(frozen=True)
class LinearOutcome(Learner):
    name, target = "linear", "outcome"

    linear: Linear
    link: Link

    def predict(self, design: DesignMatrix) -> Array:
        return self.link.mean(self.linear.predict(design))

    @property
    def columns(self) -> set[str]:
        return self.linear.columns

    @classmethod
    def fit(cls, selection: Selection, best: Attempt | None) -> Attempt:
        model, link = selection.model, selection.model.sample.outcome.link
        shared, sources, patterns = _layout(model)
        matrix = model.design.products(shared)[:, sources] * patterns[:, model.sample.arms].T
        index, offset, self_fit = None, np.zeros(len(matrix)), np.zeros(len(matrix))
        if model.ridge is not None:
            index, self_fit = _block_index(model, matrix[:, : len(model.terms)])
            offset = model.blocks.features @ index
        fit, left_out = _best_fit(model, matrix, offset)
        coef = np.zeros((len(shared), model.sample.n_arms))
        np.add.at(coef, sources, fit.coef[:, None] * patterns)
        blocks = {}
        if index is not None:
            blocks = by_block(model.design, index[:, None] + _block_departures(model, fit))
        return Attempt(cls(Linear(shared, coef, blocks), link), link.mean(left_out - self_fit))


def _layout(model: JointModel) -> tuple[list[Term], list[int], Array]:
    """The terms that the arms share. Each regressor is one of those times a pattern over the arms:
    first the model's own terms, then each arm's departures from the shared slopes."""
    n_arms, arms = model.sample.n_arms, np.eye(model.sample.n_arms)
    armless = [tuple(name for name in term if name not in model.arms) for term in model.terms]
    shared = list(dict.fromkeys(armless))
    sources = [shared.index(term) for term in armless]
    of_arm = dict(zip(model.arms, arms[1:], strict=True))
    patterns = [
        np.prod([np.ones(n_arms), *(of_arm[name] for name in term if name in of_arm)], axis=0)
        for term in model.terms
    ]
    mains = [j for j, term in enumerate(shared) if len(term) == 1]
    if len(mains) * (n_arms - 1) < min(len(model.sample) / ROWS_PER_DEPARTURE, MAX_DEPARTURES):
        for pattern in arms[1:] - 1 / n_arms:
            sources += mains
            patterns += [pattern] * len(mains)
    return shared, sources, np.array(patterns)


def _best_fit(model: JointModel, matrix: Array, offset: Array) -> tuple[Fit, Array]:
    """The regression at the best penalties, and its left-out linear predictor."""
    sample, link = model.sample, model.sample.outcome.link
    required = set(model.design.named(Role.REQUIRED, Role.LEVEL))
    required -= {name for name in required if model.design.columns[name].pinned}
    of_table = [j for j, term in enumerate(model.terms) if len(term) == 1 and term[0] in required]

    def fit(table_penalty: float, departure_penalty: float) -> tuple[float, Fit, Array]:
        penalty = np.full(matrix.shape[1], departure_penalty / link.unit)
        penalty[: len(model.terms)] = UNSHRUNK
        penalty[of_table], penalty[: sample.n_arms] = table_penalty / link.unit, 1e-3
        fitted = fit_regression(matrix, sample.y, sample.weights, penalty, link.logistic, offset)
        left_out = fitted.left_out(sample.units)
        return loss(left_out, sample.y, sample.weights, link.logistic), fitted, left_out

    table_penalty = TABLE_PENALTIES[0]
    if len(of_table) > len(sample) / ROWS_PER_TABLE_COLUMN:
        table_penalty = min(TABLE_PENALTIES, key=lambda p: fit(p, DEPARTURE_PENALTIES[0])[0])
    return min((fit(table_penalty, p) for p in DEPARTURE_PENALTIES), key=lambda trial: trial[0])[1:]


def _block_index(model: JointModel, selected: Array) -> tuple[Array, Array]:
    """The blocks' coefficients for all arms, and how far each row pulled its own prediction."""
    sample, ridge = model.sample, model.ridge
    assert ridge is not None
    if not sample.outcome.link.logistic:
        coef = ridge.solve(ridge.project(model.outcome.unexplained)[:, 0])
        return coef, ridge.self_influence(model.outcome.residual[:, 0], sample.units)
    features = model.blocks.features
    sizes = selected.shape[1], features.shape[1]
    penalty = np.repeat([UNSHRUNK, ridge.penalty / LOGIT_CURVATURE], sizes)
    fit = fit_regression(np.hstack([selected, features]), sample.y, sample.weights, penalty, True)
    return fit.coef[sizes[0] :], fit.linear - fit.left_out(sample.units)


def _block_departures(model: JointModel, fit: Fit) -> Array:
    """Features x arms: effects that vary with the blocks, where held-out loss shows them."""
    sample, features = model.sample, model.blocks.features
    departures = np.zeros((features.shape[1], sample.n_arms))
    if sample.n_arms == 1:
        return departures
    for arm in range(sample.n_arms):
        rows = sample.arms == arm
        block, weights, score = features[rows], sample.weights[rows], fit.score[rows]
        penalty, gain = best_ridge(block, score / weights, weights, sample.units[rows])
        if gain > 1:
            scaled = block * np.sqrt(weights, dtype=np.float32)[:, None]
            step = np.linalg.solve(
                scaled.T @ scaled + penalty * np.eye(block.shape[1]), score @ block
            )
            departures[:, arm] = step * weights.sum() / fit.curvature[rows].sum()
    return departures
