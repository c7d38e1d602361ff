"""Array types, and the few constructions that every layer needs."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
Sparse: TypeAlias = sparse.csr_array


def tally(rows: Array, columns: Array, shape: tuple[int, int]) -> Sparse:
    """How often each (row, column) pair occurs."""
    ones = np.ones(len(rows), np.float32)
    return sparse.csr_array((ones, (rows.astype(np.int32), columns.astype(np.int32))), shape=shape)


def distinct(*positions: Array) -> Array:
    """The sorted union of some runs that are each sorted: many times as fast as numpy's."""
    joined = np.sort(np.concatenate(positions), kind="stable")
    return joined[np.diff(joined, prepend=joined[:1] - 1) > 0]


def presence(counts: Sparse, dtype: type = np.float32) -> Sparse:
    """Ones where `counts` has entries."""
    ones = np.ones(counts.nnz, dtype)
    return type(counts)((ones, counts.indices, counts.indptr), shape=counts.shape)


def unit_rows(matrix: Array) -> Array:
    """Rows scaled to length one; rows of zeros stay."""
    lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    return matrix / np.maximum(lengths, 1e-12)[:, None]
