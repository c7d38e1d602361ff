"""A sparse matrix times a dense one, at up to three times scipy's speed and without its copies."""

from __future__ import annotations

import numpy as np

from dowhy_text.arrays import Array, Sparse
from dowhy_text.threads import one_torch_thread


@one_torch_thread()
def sparse_times(matrix: Sparse, dense: Array, n_rows: int | None = None) -> Array:
    """In single precision, for all rows or the first few. A boolean matrix must store no False."""
    import torch

    starts = matrix.indptr if n_rows is None else matrix.indptr[: n_rows + 1]
    columns, values = matrix.indices[: starts[-1]], matrix.data[: starts[-1]]
    shared = torch.from_dlpack  # unlike `from_numpy`, it takes Ray's read-only arrays
    weights = None if values.dtype == bool else shared(values.astype(np.float32, copy=False))
    # Each row of the product is a weighted sum of rows of `dense`, which torch calls a bag.
    return torch.nn.functional.embedding_bag(
        shared(columns),
        shared(np.ascontiguousarray(dense, np.float32)),
        shared(starts),
        mode="sum",
        per_sample_weights=weights,
        include_last_offset=True,
    ).numpy()
