"""Array types, and the few constructions that every layer needs."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

type Array = NDArray[Any]
type Sparse = sparse.csr_array


def tally(rows: Array, columns: Array, shape: tuple[int, int]) -> Sparse:
    """How often each (row, column) pair occurs."""
    places = rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False)
    # Rows usually come in order, and then going by columns spares scipy a sort in each row.
    return sparse.csc_array((np.ones(len(rows), np.float32), places), shape=shape).tocsr()


def distinct(*positions: Array) -> Array:
    """The sorted union of some runs that are each sorted: many times as fast as numpy's."""
    joined = np.sort(np.concatenate(positions), kind="stable")
    return joined[np.diff(joined, prepend=joined[:1] - 1) > 0]


def positions_in(starts: Array, sizes: Array) -> Array:
    """Every position in some runs, in order."""
    positions = np.repeat(starts - np.cumsum(sizes, dtype=starts.dtype) + sizes, sizes)
    positions += np.arange(len(positions), dtype=positions.dtype)
    return positions


def presence(counts: Sparse, dtype: type = np.float32) -> Sparse:
    """Ones where `counts` has entries."""
    ones = np.ones(counts.nnz, dtype)
    return type(counts)((ones, counts.indices, counts.indptr), shape=counts.shape)


def unit_rows(matrix: Array) -> Array:
    """Rows scaled to length one; rows of zeros stay."""
    lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    return matrix / np.maximum(lengths, 1e-12)[:, None]
