"""Undo the bias that shrinkage leaves when confounding is spread over thousands of words.

An effect's bias is the product of the outcome's and the propensity's errors. Shrinkage makes
both err the same way. An unshrunk outcome model errs by noise that is independent of the
propensity's, which only widens the interval.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import cho_solve

from dowhy_text.arrays import Array, Sparse
from dowhy_text.channels.topics import WORDS, topics_of
from dowhy_text.learners.base import Linear, by_block
from dowhy_text.learners.linear import UNSHRUNK
from dowhy_text.selection.select import Selection
from dowhy_text.stats.regression import Fit, fit_regression

UNDERSMOOTHING = 0.02  # of the penalty that predicts best, which leaves as little of its bias
MAX_FREEDOM = 0.2  # degrees of freedom a row: more would add over a tenth to the standard error
N_NULL_DRAWS = 12  # their mean adds a twelfth to the variance of the test
# The word-by-word part costs variance, so it fades in between these z-scores of evidence for it.
SOME_EVIDENCE, CLEAR_EVIDENCE = 2.5, 4.0
KERNEL_DOCUMENTS = 1000  # a million pairs settle two moments


def fit_correction(selection: Selection, residual: Array) -> Linear | None:
    """What to add to each arm's predicted outcome, from the training rows' residuals."""
    model, sample = selection.model, selection.model.sample
    if model.ridge is None or sample.n_arms == 1:
        return None
    energy, penalty = model.blocks.gram.diagonal(), UNDERSMOOTHING * model.ridge.penalty
    while (freedom := np.sum(energy / (energy + penalty)) / len(sample)) > MAX_FREEDOM:
        penalty *= 1.5
    shared = model.treatment
    matrix = np.hstack([shared.matrix, sample.indicators[:, 1:], model.blocks.features])
    n_plain = matrix.shape[1] - len(energy)
    penalties = np.repeat([UNSHRUNK, penalty], [n_plain, len(energy)])
    fit = fit_regression(matrix, residual, sample.weights, penalties)
    plain, by_arm, of_blocks = np.split(fit.coef, [len(shared.terms), n_plain])
    coef = np.tile(plain[:, None], sample.n_arms)
    coef[0, 1:] += by_arm
    blocks = by_block(model.design, of_blocks[:, None])
    if WORDS in model.design.columns:
        # The blocks absorbed part of this signal, and carry it into held-out rows as error.
        blocks[WORDS] = _word_by_word(selection, fit)[:, None] / (1 - freedom) ** 2
        coef[0] -= np.average(model.design[WORDS] @ blocks[WORDS][:, 0], weights=sample.weights)
    return Linear(shared.terms, coef, blocks)


def _leftover_kernel(tfidf: Sparse, axes: Array) -> tuple[float, float]:
    """The mean diagonal and mean squared off-diagonal of TF-IDF's kernel beyond the axes."""
    tfidf = tfidf[np.random.default_rng(0).permutation(tfidf.shape[0])[:KERNEL_DOCUMENTS]]
    coordinates = tfidf @ axes
    kernel = (tfidf @ tfidf.T).toarray() - coordinates @ coordinates.T
    diagonal = kernel.diagonal().copy()
    np.fill_diagonal(kernel, 0)
    return float(diagonal.mean()), float((kernel**2).sum() / max(kernel.size - len(kernel), 1))


def _word_by_word(selection: Selection, fit: Fit) -> Array:
    """What the topics' axes miss, estimated by moments (as in Haseman-Elston regression)."""
    sample, tfidf = selection.model.sample, selection.model.design[WORDS]
    corpus, weights, n = sample.covariates.corpus, sample.weights[:, None], len(sample)
    assert corpus is not None
    topics = topics_of(corpus)
    noise = weights * np.random.default_rng(0).normal(size=(n, N_NULL_DRAWS))
    noise -= weights * (fit.design @ cho_solve((fit.factor, False), fit.design.T @ noise))
    of_arms = weights * selection.with_instruments.treatment.residual
    residuals = np.column_stack([fit.score, of_arms, noise])
    residuals = residuals - residuals.mean(axis=0)
    spread = residuals.std(axis=0) + 1e-12
    totals = tfidf.T @ residuals
    totals -= topics.axes @ (topics.axes.T @ totals)
    diagonal, off_diagonal = corpus.once(
        "leftover kernel", lambda: _leftover_kernel(topics.view(corpus)[0], topics.axes)
    )
    pairs = (totals.T @ totals - diagonal * residuals.T @ residuals) / np.outer(spread, spread)
    z = pairs / (n * np.sqrt(off_diagonal) + 1e-12)

    # Such words must show in the outcome, beyond pure noise, and between outcome and treatment.
    in_outcome = (z[0, 0] - z.diagonal()[-N_NULL_DRAWS:].mean()) / np.sqrt(2)
    evidence = (in_outcome + np.abs(z[0, 1 : sample.n_arms]).max()) / np.sqrt(2)
    share = np.interp(evidence, [SOME_EVIDENCE, CLEAR_EVIDENCE], [0, 1])
    return totals[:, 0] * share * diagonal / (n * off_diagonal + 1e-12)
