"""A sparse matrix times a dense one, at up to three times scipy's speed and without its copies."""

from __future__ import annotations

import numpy as np

from dowhy_text.arrays import Array, Sparse
from dowhy_text.threads import one_torch_thread


@one_torch_thread()
def sparse_times(matrix: Sparse, dense: Array) -> Array:
    """In single precision. A boolean matrix must store no False."""
    import torch

    # Unlike `from_numpy`, this takes the read-only arrays that Ray's workers get.
    shared = torch.from_dlpack
    weights = None if matrix.dtype == bool else shared(matrix.data.astype(np.float32, copy=False))
    # Each row of the product is a weighted sum of rows of `dense`, which torch calls a bag.
    return torch.nn.functional.embedding_bag(
        shared(matrix.indices),
        shared(np.ascontiguousarray(dense, np.float32)),
        shared(matrix.indptr),
        mode="sum",
        per_sample_weights=weights,
        include_last_offset=True,
    ).numpy()
