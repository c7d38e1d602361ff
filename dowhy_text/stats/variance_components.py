"""Split an outcome's variance between some kernels and noise, and find slopes within the noise.

The kernels are block-diagonal, so time and memory are linear in the rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from joblib import delayed
from scipy.optimize import nnls

from dowhy_text.arrays import Array
from dowhy_text.parallel import side_by_side
from dowhy_text.threads import one_torch_thread

MAX_STEPS, SETTLED = 12, 0.5  # the squared z-score of a step that is too small to take
NOISE_STEP = 0.3  # the most that the noise may fall in a step: Newton's method overshoots
LEAST_NOISE = 0.05  # of the variance, which keeps the inverses sound in single precision

Block = tuple[Array, list[Array]]  # its rows, and its part of each kernel


@one_torch_thread()
def _inverse(kernels: Sequence[Array], variances: Array) -> Array:
    import torch  # whose factorisations, unlike scipy's, let other threads run

    matrix = sum(np.float32(v) * kernel for v, kernel in zip(variances[:-1], kernels, strict=True))
    assert isinstance(matrix, np.ndarray)
    matrix.flat[:: len(matrix) + 1] += variances[-1]
    factor = torch.linalg.cholesky_ex(torch.from_numpy(matrix.T))[0]
    return torch.cholesky_inverse(factor).numpy().T


@one_torch_thread()
def _log_determinant(matrix: Array) -> float:
    import torch

    factor = torch.linalg.cholesky_ex(torch.from_numpy(matrix.T))[0]
    return 2 * float(factor.diagonal().double().log().sum())


def _inverses(blocks: list[Block], variances: Array) -> list[Array]:
    tasks = [delayed(_inverse)(kernels, variances) for _, kernels in blocks]
    return side_by_side(tasks)


@dataclass(frozen=True)
class Components:
    blocks: list[Block]
    fixed: Array  # orthonormal columns, whose effects are not random
    variances: Array  # for each kernel, and then the noise
    covariance: Array  # of those
    inverses: list[Array]  # by block: of the outcome's covariance

    def _inverse_times(self, values: Array) -> Array:
        single, solved = values.astype(np.float32), np.empty(values.shape)
        for (rows, _), inverse in zip(self.blocks, self.inverses, strict=True):
            solved[rows] = inverse @ single[rows]
        return solved

    def solve(self, values: Array) -> Array:
        """The inverse covariance times some columns, with the fixed effects taken out."""
        solved, p = self._inverse_times(np.hstack([self.fixed, values])), self.fixed.shape[1]
        moments = self.fixed.T @ solved
        return solved[:, p:] - solved[:, :p] @ np.linalg.solve(moments[:, :p], moments[:, p:])

    def log_likelihood(self, outcome: Array) -> float:
        """The restricted one, but for a constant that does not depend on the kernels."""
        of_blocks = sum(side_by_side([delayed(_log_determinant)(own) for own in self.inverses]))
        of_fixed = np.linalg.slogdet(self.fixed.T @ self._inverse_times(self.fixed))[1]
        return float(of_blocks - of_fixed - outcome @ self.solve(outcome[:, None])[:, 0]) / 2

    def _with(self, variances: Array) -> Components:
        if np.array_equal(variances, self.variances):
            return self
        return replace(self, variances=variances, inverses=_inverses(self.blocks, variances))

    def without(self, kernel: int) -> Components:
        """With one kernel's variance counted as noise."""
        variances = self.variances.copy()
        variances[[kernel, -1]] = 0, variances[kernel] + variances[-1]
        return self._with(variances)

    def scaled(self, kernel: int, share: float) -> Components:
        """With only a share of one kernel's variance."""
        variances = self.variances.copy()
        variances[kernel] *= share
        return self._with(variances)

    def noise_weights(self, values: Array) -> Array:
        """Weights whose product with any variable estimates its noise's covariance with `values`.

        With W the inverse covariance, E[a'Wb] and E[a'WWb] are both linear in the covariances of
        the signals and of the noises of a and b. This solves the two for the second.
        """
        n, noise = len(values), self.variances[-1]
        first = sum(float(np.trace(own)) for own in self.inverses)
        second = sum(float(np.square(own).sum(dtype=float)) for own in self.inverses)
        mix = np.linalg.inv([[n - noise * first, first], [first - noise * second, second]])[1]
        solved = self.solve(values)
        return mix[0] * solved + mix[1] * self.solve(solved)

    def unchecked_share(self) -> float:
        """Of the signal that other rows fail to predict, the share that they could not even if
        there were no noise. No pair of rows says anything about that part."""
        tiny = 1e-3 * self.variances[:-1].sum()
        left = np.zeros(2)
        noiseless = _inverses(self.blocks, np.r_[self.variances[:-1], tiny])
        for exact, inverse in zip(noiseless, self.inverses, strict=True):
            left += [
                np.sum(1 / exact.diagonal() - tiny),
                np.sum(1 / inverse.diagonal() - self.variances[-1]),
            ]
        return float(np.clip(left[0] / max(left[1], 1e-9), 0, 1))


def fit_components(blocks: list[Block], fixed: Array, outcome: Array) -> Components:
    """Restricted maximum likelihood by average information, with no variance below zero."""
    n_kernels, total = len(blocks[0][1]), float(outcome.var()) + 1e-12
    # Start well inside: a signal on a kernel's minor axes leaves a false peak at zero.
    variances = total * np.r_[np.full(n_kernels, 0.4 / n_kernels), 0.6]
    for _ in range(MAX_STEPS):
        inverses = _inverses(blocks, variances)
        fit = Components(blocks, fixed, variances, np.eye(n_kernels + 1), inverses)
        solved = fit.solve(outcome[:, None])[:, 0].astype(np.float32)
        information, score = 1e-6 / total**2 * np.eye(n_kernels + 1), np.zeros(n_kernels + 1)
        for (rows, kernels), inverse in zip(blocks, inverses, strict=True):
            pulls = np.column_stack([*(kernel @ solved[rows] for kernel in kernels), solved[rows]])
            information += pulls.T @ (inverse @ pulls) / 2
            traces = [*(np.vdot(inverse, kernel) for kernel in kernels), np.trace(inverse)]
            score += (pulls.T @ solved[rows] - traces) / 2
        information += 1e-5 * np.diag(information.diagonal())  # kernels can all but coincide
        root = np.linalg.cholesky(information).T
        best = nnls(root, root @ variances + np.linalg.solve(root.T, score))[0]
        step = np.r_[best[:-1], max(best[-1], LEAST_NOISE * total)] - variances
        if step @ information @ step < SETTLED:
            break
        variances = variances + step * min(1, NOISE_STEP * variances[-1] / max(-step[-1], 1e-300))
    return Components(blocks, fixed, fit.variances, np.linalg.inv(information), inverses)
