"""Regression when some of its columns are known only in a sample of the rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from sklearn.metrics.pairwise import linear_kernel

from dowhy_text.arrays import Array, Sparse
from dowhy_text.stats.regression import basis_of, beyond
from dowhy_text.stats.scores import Score

PENALTIES = np.logspace(-1.5, 2, 8)  # beside a kernel whose diagonal is about 1
MAX_TRAINING_ROWS = 3_000  # the cost is cubic in them


def _solve(outcome: Array, columns: Array, controls: Array) -> tuple[Array, Array, Array]:
    """Least squares: the columns' slopes, the map from the outcome to them, and the residual."""
    basis = basis_of(controls)
    columns, outcome = beyond(basis, columns), beyond(basis, outcome)
    solution = np.linalg.pinv(columns, 1e-6)
    slopes = solution @ outcome
    return slopes, solution, outcome - columns @ slopes


def slopes_of(outcome: Array, columns: Array, controls: Array, weights: Array) -> list[Score]:
    """By weighted least squares, with an intercept."""
    root = np.sqrt(weights)[:, None]
    controls = np.hstack([root, root * controls])
    slopes, solution, residual = _solve(root[:, 0] * outcome, root * columns, controls)
    return list(map(Score, slopes, len(weights) * solution * residual))


def completed_slopes(
    outcome: Array, columns: Array, controls: Array, labels: Array, weights: Array, sampled: Array
) -> list[Score]:
    """`slopes_of`, had the `labels` been among the controls in every row.

    `sampled` has weights that make the labelled rows stand for all. Those rows give only the
    labels' regression on all else, the outcome included; every other moment comes from all the
    rows (Anderson, 1957).
    """
    rows, n_rows = np.flatnonzero(sampled), len(weights)
    shares, label_shares = weights / weights.sum(), sampled[rows] / sampled.sum()
    # All that every row has, as coordinates on uncorrelated features.
    given = np.column_stack([outcome, columns, np.ones(n_rows), controls])
    root = np.sqrt(shares)[:, None]
    coordinates = basis_of(root * given).T @ (root * given)
    features = given @ np.linalg.pinv(coordinates, 1e-12)

    # One row's worth of prior serves a feature that the labelled rows lack, such as a rare event.
    seen, prior = features[rows], 1 / len(rows)
    inverse = np.linalg.inv((seen.T * label_shares) @ seen + prior * np.eye(len(coordinates)))
    centred = labels[rows] - label_shares @ labels[rows]
    regression = inverse @ (seen.T * label_shares) @ centred
    freedom = np.maximum(1 - label_shares * ((seen @ inverse) * seen).sum(axis=1), 0.1)
    scale = np.sqrt(label_shares / freedom)[:, None]
    noise, sizes, axes = np.linalg.svd(scale * (centred - seen @ regression), full_matrices=False)

    # The labels' own noise adds coordinates, in which all else is zero.
    outcome, columns, controls = np.split(
        np.pad(coordinates, ((0, len(sizes)), (0, 0))), [1, 1 + columns.shape[1]], axis=1
    )
    completed = np.vstack([regression, sizes[:, None] * axes])
    slopes, solution, residual = _solve(outcome[:, 0], columns, np.hstack([controls, completed]))

    # A slope's error is the mean of its solution times the residual. Each has a part that all rows
    # show, and a part that only the labelled do. These count as in a jackknife.
    noise, scores = noise / scale, []
    residual_shown, residual_hidden = np.split(residual, [len(coordinates)])
    for slope, (shown, hidden) in zip(
        slopes, (np.split(each, [len(coordinates)]) for each in solution), strict=True
    ):
        by_regression = inverse @ (
            np.outer(shown, residual_hidden) + np.outer(residual_shown, hidden)
        )
        product = hidden @ residual_hidden
        of_labels = ((seen @ by_regression) * noise).sum(axis=1) / freedom
        of_labels += (noise @ hidden) * (noise @ residual_hidden) / freedom - product
        of_labels *= label_shares
        unseen = np.sum((prior * by_regression) ** 2) / (of_labels @ of_labels + 1e-300)
        influence = shares * ((features @ shown) * (features @ residual_shown) + product)
        influence[rows] += np.sqrt(1 + unseen) * of_labels
        scores.append(Score(slope, n_rows * influence))
    return scores


def _best_penalties(kernel: Array, targets: Array) -> Array:
    """For each column, by its leave-one-out error."""
    values, vectors = np.linalg.eigh(kernel)
    inverses = 1 / (values.clip(0) + PENALTIES[:, None])
    duals = vectors @ (inverses[:, :, None] * (vectors.T @ targets))
    residuals = duals / (inverses @ (vectors**2).T)[:, :, None]
    return PENALTIES[(residuals**2).sum(axis=1).argmin(axis=0)]


def predicted_labels(features: Sequence[Array | Sparse], labels: Array, folds: Array) -> Array:
    """A kernel ridge's predictions for each fold, from the labels of the others.

    Leaving one row out would not do: a high label then lowers its own prediction against its
    neighbours', and a regression on both can read it back.
    """
    rows = np.flatnonzero(~np.isnan(labels[:, 0]))
    rows = np.random.default_rng(0).permutation(rows)[:MAX_TRAINING_ROWS]
    kernel = np.sum(
        [linear_kernel(part[rows]) for part in features if part.shape[1]], axis=0
    ).astype(float)
    targets = labels[rows] - (mean := labels[rows].mean(axis=0))
    penalties, predicted = _best_penalties(kernel, targets), np.tile(mean, (len(labels), 1))
    for fold in np.unique(folds):
        others, duals = folds[rows] != fold, np.zeros_like(targets)
        for penalty in np.unique(penalties):
            block = np.ix_(others, penalties == penalty)
            ridged = kernel[np.ix_(others, others)] + penalty * np.eye(others.sum())
            duals[block] = np.linalg.solve(ridged, targets[block])
        for part in features:
            predicted[folds == fold] += part[folds == fold] @ (part[rows].T @ duals)
    return predicted
