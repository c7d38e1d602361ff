"""A unit vector for every word of a vocabulary, without a row of numbers for each."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from dowhy_text.arrays import Array, Sparse, tally, unit_rows

WORDS_PER_BLOCK = 2**12  # megabytes of vectors, or of a tokenizer's output, at a time


class WordVectors:
    """Words x width, for indexing by rows and for `@` on either side.

    A word is a few rows of a table, so it takes tens of bytes where its vector takes thousands.
    """

    def __init__(self, n_words: int, words: Array, rows: Array, table: Array) -> None:
        """Each word is the sum of the `rows` of `table` that are paired with it, at unit length."""
        self._table = table
        if not np.isfinite(self._table).all():
            raise ValueError(
                "The encoder's word vectors hold NaN or infinite numbers, so its weights are "
                "damaged. Download it again, or use another encoder."
            )
        self._counts = tally(words, rows, (n_words, len(self._table)))
        self.shape = n_words, table.shape[1]

    def __getitem__(self, words: Array | slice) -> Array:
        return unit_rows(self._counts[words] @ self._table)

    @cached_property
    def _weights(self) -> Sparse:
        """Words x rows of the table, scaled to give unit vectors."""
        starts = range(0, self.shape[0], WORDS_PER_BLOCK)
        sums = (self._counts[start : start + WORDS_PER_BLOCK] @ self._table for start in starts)
        lengths = np.sqrt(np.concatenate([np.einsum("ij,ij->i", block, block) for block in sums]))
        return sparse.diags_array(1 / np.maximum(lengths, 1e-12), format="csr") @ self._counts

    def __matmul__(self, directions: Array) -> Array:
        return self._weights @ (self._table @ directions)

    def __rmatmul__(self, counts: Sparse) -> Array:
        return (counts @ self._weights) @ self._table
