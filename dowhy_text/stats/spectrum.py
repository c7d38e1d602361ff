"""Some columns in a kernel's eigenbasis, without forming the kernel.

Block Lanczos iteration finds a few directions that stand for all the eigenvectors: any smooth
function of the kernel acts on the columns as it does along those. Random columns go along, and show
how many eigenvectors each direction stands for (stochastic Lanczos quadrature). Time and memory are
linear in the rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from joblib import delayed
from scipy import sparse

from dowhy_text.arrays import Array, Sparse
from dowhy_text.parallel import side_by_side
from dowhy_text.products import sparse_times
from dowhy_text.stats.regression import beyond, orthonormal_basis
from dowhy_text.threads import one_torch_thread

type Product = Callable[[Array], Array]
type Kernel = Sequence[tuple[float, Gram]]  # a weighted sum

RANDOM_COLUMNS = 8  # their noise adds an eighth to the variance of a fitted variance
STEPS = (4, 6, 9, 12, 16, 20, 25, 32)  # after which a spectrum is offered
NEGLIGIBLE = 1e-3  # of a length or a mean eigenvalue near 1: less is single precision's rounding


@dataclass(frozen=True)
class Spectrum:
    eigenvalues: Array  # by direction, with a mean of 1 over all eigenvectors
    counts: Array  # by direction: the eigenvectors that it stands for
    coordinates: Array  # directions x columns
    to_rows: Callable[[Array], Array]  # from directions x any, to rows x those


def _times_gram(features: Array | Sparse) -> Product:
    """Multiplication by the features' inner products."""
    if not sparse.issparse(features):  # BLAS is quicker with the narrow matrix on the left
        return lambda block: (block.T @ features @ features.T).T
    by_feature = sparse.csr_array(features.T)
    return lambda block: sparse_times(features, sparse_times(by_feature, block))


@dataclass(frozen=True)
class Gram:
    """The inner products of some documents' features, between rows of one block."""

    features: Array | Sparse  # by document, so that a large corpus's are not copied whole
    documents: Array  # by row
    blocks: Sequence[Array]  # of rows

    @cached_property
    def products(self) -> list[Product]:
        return [_times_gram(self.features[self.documents[rows]]) for rows in self.blocks]


def blocks_of(kernel: Kernel) -> Sequence[Array]:
    """The blocks of rows, which all of a kernel's parts share."""
    _, gram = kernel[0]
    return gram.blocks


class _Lanczos:
    """The iteration for one block of rows."""

    def __init__(self, products: list[tuple[float, Product]], fixed: Array, columns: Array) -> None:
        self._products = products
        fixed = orthonormal_basis(fixed)
        random = np.random.default_rng(0).choice([-1.0, 1.0], (len(columns), RANDOM_COLUMNS))
        start = beyond(fixed, np.hstack([columns, random]))
        self._next = (start / (np.linalg.norm(start, axis=0) + 1e-300)).astype(np.float32)
        self._fixed, self._start = fixed.astype(np.float32), start.astype(np.float32)
        most = STEPS[-1] * start.shape[1]
        self._basis = np.empty((len(start), most), np.float32, order="F")
        self._projected_kernel = np.zeros((most, most))
        self._size = self._steps = 0

    def _step(self) -> None:
        block, known = self._next, self._basis[:, : self._size]
        for _ in range(2):  # once leaves rounding errors that later steps would magnify
            block = beyond(known, beyond(self._fixed, block))
            squares, axes = np.linalg.eigh((block.T @ block).astype(float))
            kept = squares > max(NEGLIGIBLE**2, 1e-6 * squares.max(initial=0))
            block = block @ (axes[:, kept] / np.sqrt(squares[kept])).astype(np.float32)
        new = slice(self._size, self._size + block.shape[1])
        self._basis[:, new], self._size = block, new.stop
        self._next = np.sum([weight * times(block) for weight, times in self._products], axis=0)
        self._projected_kernel[new, : new.stop] = self._next.T @ self._basis[:, : new.stop]

    def spectrum(self, steps: int) -> Spectrum:
        """With the kernel's eigenvalues as they are."""
        for _ in range(self._steps, steps):
            if self._next.size:  # or else the basis holds all that the kernel can reach
                self._step()
        self._steps, basis = steps, self._basis[:, : self._size]
        eigenvalues, axes = np.linalg.eigh(self._projected_kernel[: self._size, : self._size])
        coordinates, random = np.hsplit(axes.T @ (basis.T @ self._start), [-RANDOM_COLUMNS])
        weights, freedom = (random**2).sum(axis=1), len(basis) - self._fixed.shape[1]
        counts = weights * freedom / (weights.sum() or 1)
        return Spectrum(eigenvalues, counts, coordinates, lambda along: basis @ (axes @ along))


def _pooled(parts: list[Spectrum], blocks: Sequence[Array]) -> Spectrum | None:
    eigenvalues, counts, coordinates = (
        np.concatenate(arrays)
        for arrays in zip(*((p.eigenvalues, p.counts, p.coordinates) for p in parts), strict=True)
    )
    if (total := eigenvalues @ counts) <= NEGLIGIBLE * counts.sum():
        return None
    cuts, order = np.cumsum([len(p.counts) for p in parts]), np.argsort(np.concatenate(blocks))

    def to_rows(along: Array) -> Array:
        pieces = zip(parts, np.split(along, cuts[:-1]), strict=True)
        return np.vstack([part.to_rows(piece) for part, piece in pieces])[order]

    return Spectrum(eigenvalues * counts.sum() / total, counts, coordinates, to_rows)


def spectra_of(kernel: Kernel, fixed: Array, columns: Array) -> Iterator[Spectrum]:
    """Ever more exact ones, of what the `fixed` columns leave.

    There are none if the kernel tells no rows apart.
    """
    blocks = blocks_of(kernel)
    iterations = [
        _Lanczos(
            [(weight, gram.products[k]) for weight, gram in kernel], fixed[rows], columns[rows]
        )
        for k, rows in enumerate(blocks)
    ]
    for steps in STEPS:
        with one_torch_thread():
            parts = side_by_side([delayed(each.spectrum)(steps) for each in iterations])
        if (spectrum := _pooled(parts, blocks)) is None:
            return
        yield spectrum
