"""Regression with a prior variance for each block of columns, chosen by the data's evidence."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, lapack

from dowhy_text.arrays import Array

STEPS = 12  # of MacKay's fixed point; by then a useless block has all but gone
FIRST_SHARE = 0.02  # of the target's variance, for each block
# Variances that fit best are too large on average, as each was picked for its luck. With this much
# off, the slope of true on predicted effects was near 1 in simulations.
SCEPTICISM = 0.1


@dataclass(frozen=True)
class BlockFit:
    coef: Array
    nats: float  # the log marginal likelihood, over that of no column at all


def fit_blocks(columns: Array, target: Array, blocks: Array) -> BlockFit:
    """`blocks` numbers each column's block. There is no intercept."""
    n, total = len(target), float(target @ target)
    if not (total and len(blocks)):
        return BlockFit(np.zeros(len(blocks)), 0.0)
    gram, moments = (columns.T @ columns).astype(float), columns.T @ target
    # Each block's prior variance, in units of the noise.
    priors = FIRST_SHARE * n / (np.bincount(blocks, gram.diagonal()) + 1e-12 * n)
    for _ in range(STEPS):
        spreads = np.sqrt(priors[blocks])
        root = cholesky(spreads[:, None] * gram * spreads + np.eye(len(gram)), lower=True)
        inverse_root = lapack.dtrtri(root, lower=True)[0]
        coef = spreads * (inverse_root.T @ (inverse_root @ (spreads * moments)))
        unexplained = max(total - coef @ moments, 1e-6 * total)
        freedom = np.bincount(blocks, 1 - (inverse_root**2).sum(axis=0)).clip(min=0)
        priors = (
            np.bincount(blocks, coef**2) * n / unexplained / ((1 + SCEPTICISM) * freedom + 1e-12)
        )
    return BlockFit(coef, n / 2 * np.log(total / unexplained) - np.log(root.diagonal()).sum())
