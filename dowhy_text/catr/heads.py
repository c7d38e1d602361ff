"""Outcome and propensity heads, refitted without the sparsity penalty once the gates are fixed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from dowhy_text.arrays import Array
from dowhy_text.catr.bend import Bend, fit_bend
from dowhy_text.catr.working import Term, WorkingModel, build_design
from dowhy_text.inputs.sample import Sample
from dowhy_text.stats.regression import Fit, best_ridge, fit_regression, loss, own_influence


def propensity_fits(
    design: Array, sample: Sample, offset: Array | None = None
) -> tuple[Array, dict[int, tuple[Array, Fit]]]:
    """Multinomial coefficients (columns x arms), from a logistic fit of each arm against the
    largest; and each fit with its rows. The design's first column is the intercept."""
    reference = int(np.argmax(sample.weights @ sample.indicators))
    penalty = np.r_[1e-3, np.full(design.shape[1] - 1, 0.5)]
    coef, fits = np.zeros((design.shape[1], sample.n_arms)), {}
    for arm in set(range(sample.n_arms)) - {reference}:
        rows = np.flatnonzero((sample.arms == arm) | (sample.arms == reference))
        target = sample.indicators[rows, arm]
        start = 0.0 if offset is None else offset[rows, arm] - offset[rows, reference]
        fit = fit_regression(design[rows], target, sample.weights[rows], penalty, True, start)
        coef[:, arm], fits[arm] = fit.coef, (rows, fit)
    return coef, fits


def calibrated_propensity(design: Array, sample: Sample) -> Array:
    """Multinomial coefficients, scaled by Platt's method on leave-one-out logits."""
    coef, fits = propensity_fits(design, sample)
    for arm, (rows, fit) in fits.items():
        target, weights = sample.indicators[rows, arm], sample.weights[rows]
        ones = np.ones((len(rows), 1))
        platt = np.column_stack([ones, fit.left_out(sample.units[rows])])
        slope = fit_regression(platt, target, weights, np.array([1e-3, 1e-2]), True).coef[1]
        # Left-out logits lean against their own labels, so a slope below zero means "no signal".
        slope = float(np.clip(slope, 0, 1.5))
        shift = 0.0
        for _ in range(20):
            mean = expit(shift + slope * fit.linear)
            shift += np.clip(weights @ (target - mean) / (weights @ (mean - mean**2) + 1e-6), -1, 1)
        coef[:, arm] *= slope
        coef[0, arm] += shift
    return coef


@dataclass(frozen=True)
class PropensityHead:
    terms: list[Term]
    wide: Array  # whole-document features x indexes
    coef: Array  # (terms, then indexes) x arms

    def predict(self, columns: dict[int, Array], features: Array) -> Array:
        design = build_design(columns, self.terms, len(features))
        return softmax(np.hstack([design, features @ self.wide]) @ self.coef, axis=1)


def treatment_indexes(model: WorkingModel, features: Array) -> tuple[Array, Array]:
    """The whole document's part in each arm: coefficients, and each row's left-out prediction."""
    targets, weights, units = model.treatment.unexplained, model.sample.weights, model.sample.units
    coef, left_out = np.zeros((features.shape[1], targets.shape[1])), np.zeros(targets.shape)
    for j, target in enumerate(targets.T if features.shape[1] else ()):
        target = target - weights @ target / len(target)
        ridge = model.ridge(best_ridge(features, target, weights, units)[0])
        coef[:, j] = ridge.inverse @ ridge.project(target[:, None])[:, 0]
        fitted, solved = ridge.expand(coef[:, j]), ridge.expand(ridge.inverse)
        left_out[:, j] = fitted - own_influence(
            solved, features, weights * (target - fitted), weights, units
        )
    return 4 * coef, 4 * left_out  # roughly logits, the scale that the head's penalty assumes


def fit_propensity_head(model: WorkingModel, indexes: tuple[Array, Array]) -> PropensityHead:
    wide, left_out = indexes
    design = np.hstack([model.treatment.design, left_out])
    return PropensityHead(model.treatment.terms, wide, calibrated_propensity(design, model.sample))


@dataclass(frozen=True)
class OutcomeHead:
    """One regression for each arm, on shared terms that have no arm in them."""

    terms: list[Term]
    coef: Array  # terms x arms
    wide: Array  # whole-document features x arms
    bend: Bend | None
    binary: bool

    def predict(self, columns: dict[int, Array], features: Array) -> Array:
        design = build_design(columns, self.terms, len(features))
        linear = design @ self.coef + features @ self.wide
        if self.bend is not None:
            linear += self.bend.predict(design)
        return expit(linear) if self.binary else linear


def fit_outcome_head(model: WorkingModel, features: Array) -> OutcomeHead:
    """The selected terms unshrunk; every arm's other departures shrunk as held-out loss likes."""
    sample, n = model.sample, len(model.sample)

    def armless(term: Term) -> Term:
        return tuple(column for column in term if not model.has_arm((column,)))

    shared = list(dict.fromkeys(armless(term) for term in model.terms))
    # Each column of the design is a shared term times a pattern over the arms.
    arms = np.eye(sample.n_arms)
    sources = [shared.index(armless(term)) for term in model.terms]
    patterns = [arms[t[0] + 1] if model.has_arm(t) else arms.sum(axis=0) for t in model.terms]
    n_selected = len(sources)
    mains = [j for j, term in enumerate(shared) if len(term) == 1]
    if len(mains) * (sample.n_arms - 1) < min(n / 4, 400):
        for pattern in arms[1:] - 1 / sample.n_arms:
            sources += mains
            patterns += [pattern] * len(mains)
    basis, by_arm = build_design(model.columns, shared, n), np.array(patterns)
    design = basis[:, sources] * by_arm[:, sample.arms].T

    wide = np.zeros((features.shape[1], sample.n_arms))
    target, weights, binary = sample.outcome, sample.weights, sample.binary
    unit = 5.0 if binary else 1.0  # a logit moves about this much more than a probability
    if model.wide is not None:
        if binary:
            penalty = np.r_[
                np.full(n_selected, 0.05), np.full(wide.shape[0], model.wide.penalty / 6)
            ]
            joint = np.hstack([design[:, :n_selected], features])
            index = fit_regression(joint, target, weights, penalty, True).coef[n_selected:]
        else:
            index = model.wide.inverse @ model.wide.project(model.outcome.unexplained)[:, 0]
        wide += index[:, None]
    offset = features @ wide[:, 0]

    # Many table columns of little use are better shrunk; concepts never are.
    n_table = sample.covariates.table.shape[1]
    of_table = np.array([0 < j < len(model.fixed) for j in range(len(sources))])
    of_table[: sample.n_arms] = False

    def fit(table_penalty: float, arm_penalty: float) -> tuple[float, Fit]:
        penalty = np.where(np.arange(len(sources)) < n_selected, 0.05, arm_penalty / unit)
        penalty[of_table], penalty[: sample.n_arms] = table_penalty / unit, 1e-3
        result = fit_regression(design, target, weights, penalty, binary, offset)
        return loss(result.left_out(sample.units), target, weights, binary), result

    tables = (0.25, 5.0, 50.0) if n_table > n / 100 else (0.25,)
    options = [(table_penalty, 1e4) for table_penalty in tables]
    table_penalty = min(options, key=lambda option: fit(*option)[0])[0] if tables[1:] else 0.25
    flat_loss, flat = min((fit(table_penalty, p) for p in (1e4, 100.0, 5.0)), key=lambda f: f[0])
    coef = np.zeros((len(shared), sample.n_arms))
    np.add.at(coef, sources, flat.coef[:, None] * by_arm)

    if model.wide is None and not binary and len(mains) >= 2:
        # Each searched-for term has been fitted to its own rows' luck; charge for that.
        searched = sum(len(term) == 2 and not model.has_arm(term) for term in model.terms)
        if bent := fit_bend(basis, mains, sample, flat_loss + 3 * searched):
            return OutcomeHead(shared, bent[0], wide, bent[1], binary)

    if model.wide is not None and sample.n_arms > 1:
        for arm in range(sample.n_arms):  # effects that vary with the topic
            rows = sample.arms == arm
            own, residual = features[rows], flat.score[rows] / weights[rows]
            penalty, gain = best_ridge(own, residual, weights[rows], sample.units[rows])
            if gain > 1:
                scaled = own * np.sqrt(weights[rows], dtype=np.float32)[:, None]
                gram = scaled.T @ scaled + penalty * np.eye(len(wide))
                step = np.linalg.solve(gram, flat.score[rows] @ own)
                wide[:, arm] += step * weights[rows].sum() / flat.curvature[rows].sum()
    return OutcomeHead(shared, coef, wide, None, binary)
