"""Array types, and the few constructions that every layer needs."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

type Array = NDArray[Any]
type Sparse = sparse.csr_array

# These bound the memory of one step: on a sparse matrix, and on the encoder's states.
ENTRIES_AT_ONCE, SPANS_AT_ONCE = 1_000_000, 2**15
_MULTIPLIERS = np.random.default_rng(0).integers(-(2**63), 2**63, 2**14)


def tally(rows: Array, columns: Array, shape: tuple[int, int]) -> Sparse:
    """How often each (row, column) pair occurs."""
    places = rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False)
    # Rows usually come in order, and then going by columns spares scipy a sort in each row.
    return sparse.csc_array((np.ones(len(rows), np.float32), places), shape=shape).tocsr()


def distinct(*positions: Array) -> Array:
    """The sorted union. Where each array is already in order, numpy's is many times slower."""
    joined = np.concatenate(positions)
    joined.sort(kind="stable")
    return np.delete(joined, np.flatnonzero(joined[1:] == joined[:-1]))


def positions_in(starts: Array, sizes: Array) -> Array:
    """Every position in some runs, in order."""
    positions = np.repeat(starts - np.cumsum(sizes, dtype=starts.dtype) + sizes, sizes)
    positions += np.arange(len(positions), dtype=positions.dtype)
    return positions


def stretch_at(starts: Array, end: int, positions: Array) -> Array:
    """Which stretch each position is in. They run from one start to the next, the first from 0."""
    if len(positions) > end // 20:  # then a table is quicker than searches
        numbers = np.arange(len(starts), dtype=np.int32)
        return np.repeat(numbers, np.diff(starts, append=end)).take(positions)
    return (np.searchsorted(starts, positions, "right") - 1).astype(np.int32)


def presence(counts: Sparse, dtype: type = np.float32) -> Sparse:
    """Ones where `counts` has entries."""
    ones = np.ones(counts.nnz, dtype)
    return type(counts)((ones, counts.indices, counts.indptr), shape=counts.shape)


def unit_rows(matrix: Array) -> Array:
    """Rows scaled to length one; rows of zeros stay."""
    lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    return matrix / np.maximum(lengths, 1e-12)[:, None]


def batches(sizes: Array, most: float) -> list[slice]:
    """Neighbouring items whose sizes add up to about `most`. A larger item is never split."""
    before = np.cumsum(sizes, dtype=np.int64) - sizes
    cuts = [0, *(np.flatnonzero(np.diff(before // most)) + 1).tolist(), len(sizes)]
    return [slice(*ends) for ends in pairwise(cuts)]


def hashes_of_runs(values: Array, starts: Array) -> Array:
    """64 bits for each run of 32-bit values, from its start to the next. Their order counts."""
    places = np.arange(len(values)) - np.repeat(starts, np.diff(starts, append=len(values)))
    terms = _MULTIPLIERS.take(places & (len(_MULTIPLIERS) - 1))  # a quick remainder
    terms *= values + 1
    return np.add.reduceat(terms, starts).view(np.uint64)


def row_range(matrix: Sparse, rows: slice) -> Sparse:
    """Some neighbouring rows, without the search that slicing makes."""
    starts = matrix.indptr[rows.start : rows.stop + 1]
    entries = slice(starts[0], starts[-1])
    parts = matrix.data[entries], matrix.indices[entries], starts - starts[0]
    return sparse.csr_array(parts, (len(starts) - 1, matrix.shape[1]))
