"""Undo the bias that shrinkage leaves when confounding is spread over thousands of words.

An effect's bias is the product of the outcome's and the propensity's errors. Shrinkage makes
both err the same way. An unshrunk outcome model errs by noise that is independent of the
propensity's, which only widens the interval.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve

from dowhy_text.arrays import Array
from dowhy_text.catr.working import Term, WorkingModel, build_design
from dowhy_text.stats.regression import fit_regression
from dowhy_text.text.topics import TopicView

UNDERSMOOTHING = 0.02  # of the penalty that predicts best
N_NULL_DRAWS = 12
MAX_FREEDOM = 0.2  # degrees of freedom a row


@dataclass(frozen=True)
class Correction:
    terms: list[Term]
    coef: Array  # terms x arms
    wide: Array
    words: Array  # a coefficient for each TF-IDF column
    level: float

    def predict(self, columns: dict[int, Array], view: TopicView, documents: Array) -> Array:
        shared = view.features[documents] @ self.wide + view.tfidf[documents] @ self.words
        design = build_design(columns, self.terms, len(documents))
        return design @ self.coef + (shared - self.level)[:, None]


def fit_correction(
    model: WorkingModel, view: TopicView, residual: Array, arm_residuals: Array
) -> Correction:
    """From the training rows' outcome and treatment residuals."""
    assert model.wide is not None
    sample, n = model.sample, len(model.sample)
    weights, energy = sample.weights, model.gram.diagonal()
    penalty = UNDERSMOOTHING * model.wide.penalty
    while np.sum(energy / (energy + penalty)) > MAX_FREEDOM * n:
        penalty *= 1.5
    features, shared = model.wide.features, model.treatment
    design = np.hstack([shared.design, sample.indicators[:, 1:], features])
    n_plain = design.shape[1] - features.shape[1]
    penalties = np.r_[np.full(n_plain, 0.05), np.full(features.shape[1], penalty)]
    fit = fit_regression(design, residual, weights, penalties)
    plain, by_arm, wide = np.split(fit.coef, [len(shared.terms), n_plain])
    coef = np.tile(plain[:, None], sample.n_arms)
    coef[0, 1:] += by_arm

    # What the axes miss is estimated word by word, by moments (as in Haseman-Elston regression).
    tfidf, axes = view.tfidf[sample.covariates.documents], view.topics.axes
    noise = weights[:, None] * np.random.default_rng(0).normal(size=(n, N_NULL_DRAWS))
    noise -= weights[:, None] * (design @ cho_solve((fit.factor, False), design.T @ noise))
    residuals = np.column_stack([fit.score, weights[:, None] * arm_residuals, noise])
    residuals = residuals - residuals.mean(axis=0)
    spread = residuals.std(axis=0) + 1e-12
    totals = tfidf.T @ residuals
    totals -= axes @ (axes.T @ totals)
    diagonal, off_diagonal = view.leftover_kernel
    pairs = (totals.T @ totals - diagonal * residuals.T @ residuals) / np.outer(spread, spread)
    z = pairs / (n * np.sqrt(off_diagonal) + 1e-12)

    # It costs variance, so it is applied only as far as the residuals show such words: in the
    # outcome beyond what pure noise shows, and between outcome and treatment.
    in_outcome = (z[0, 0] - z.diagonal()[-N_NULL_DRAWS:].mean()) / np.sqrt(2)
    evidence = (in_outcome + np.abs(z[0, 1 : sample.n_arms]).max()) / np.sqrt(2)
    share = float(np.clip((evidence - 2.5) / 1.5, 0, 1))
    # The features absorbed part of this signal, and carry it into held-out rows as error.
    left = (1 - np.sum(energy / (energy + penalty)) / n) ** 2
    words = totals[:, 0] * share * diagonal / (n * off_diagonal * left + 1e-12)
    return Correction(shared.terms, coef, wide, words, float(weights @ (tfidf @ words) / n))
