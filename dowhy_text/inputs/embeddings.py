"""The user's own vectors, as a column of arrays or as many columns of numbers."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.extmath import randomized_svd

from dowhy_text.arrays import Array
from dowhy_text.inputs.table import refuse_gaps
from dowhy_text.stored import stored

MAX_WIDTH = 384  # main axes: a few thousand rows can teach a model no more
MAX_FIT_ROWS = 4_000  # more would hardly move those axes
LONGEST = 2.0  # times the usual distance from the mean: a wild vector is drawn in to this


def _of_arrays(column: pd.Series) -> Array:
    cells = column.tolist()
    is_vector = np.array([isinstance(cell, (list, tuple, np.ndarray)) for cell in cells])
    if not is_vector.any():
        raise ValueError(
            f"The embeddings column {column.name!r} must hold an array or a list in each row. If "
            "they were saved as text, read them with .map(json.loads). If they are spread over "
            "many columns, list all of those."
        )
    cure = "Give every row a vector; for a blank text, that of an empty string."
    refuse_gaps(column.name, "embeddings column", ~is_vector, cure)
    if len(sizes := sorted(set(map(len, cells)))) > 1:
        raise ValueError(
            f"The vectors in {column.name!r} have from {sizes[0]:,} to {sizes[-1]:,} numbers. "
            "Embed every row with one model, and pool a long text's vectors into one."
        )
    try:
        return np.array(cells, np.float32).reshape(len(cells), -1)
    except (TypeError, ValueError):
        raise ValueError(
            f"Every entry of the vectors in {column.name!r} must be a number."
        ) from None


def _stacked(frame: pd.DataFrame, columns: list[Hashable]) -> Array:
    """Rows x numbers."""
    if len(columns) == 1:
        values = _of_arrays(frame[columns[0]])
    else:
        values = np.empty((len(frame), len(columns)), np.float32, order="F")
        for place, name in enumerate(columns):
            values[:, place] = pd.to_numeric(frame[name], errors="coerce")
    if not (finite := np.isfinite(values)).all():
        name = columns[min(int(finite.all(axis=0).argmin()), len(columns) - 1)]
        cure = "Every entry of every vector must be a number."
        refuse_gaps(name, "embeddings column", ~finite.all(axis=1), cure)
    return values


@stored("embedding")
@dataclass(frozen=True)
class Embedding:
    """Centres the vectors, keeps their main axes, and scales them to a usual length of 1."""

    columns: list[Hashable]
    mean: Array
    axes: Array  # numbers x kept axes

    @classmethod
    def fit(cls, frame: pd.DataFrame, columns: list[Hashable]) -> Embedding:
        values = _stacked(frame, columns)
        chosen = values[np.random.default_rng(0).permutation(len(values))[:MAX_FIT_ROWS]]
        centred = chosen - (mean := chosen.mean(axis=0))
        if not np.ptp(chosen, axis=0).any():
            raise ValueError(
                f"The vectors in {columns[0]!r} are all the same. Embed each row's text."
            )
        axes = randomized_svd(centred, MAX_WIDTH, n_iter=1, random_state=0)[2].T
        lengths = np.linalg.norm(centred @ axes, axis=1)
        return cls(columns, mean, np.ascontiguousarray(axes / np.median(lengths[lengths > 0])))

    def encode(self, frame: pd.DataFrame) -> Array:
        values = _stacked(frame, self.columns)
        if values.shape[1] != len(self.mean):
            raise ValueError(
                f"The vectors in {self.columns[0]!r} have {values.shape[1]:,} numbers, but had "
                f"{len(self.mean):,} in training. Embed these rows with the same model."
            )
        values -= self.mean
        reduced = values @ self.axes
        return reduced / np.maximum(np.linalg.norm(reduced, axis=1) / LONGEST, 1)[:, None]


@dataclass(frozen=True)
class Vectors:
    """Some rows' view of all the vectors that were read together, which folds share."""

    every: Array
    documents: Array  # for each of those, like the next
    groups: Array
    rows: Array
    derived: dict[str, Any] = field(default_factory=dict)

    @property
    def values(self) -> Array:
        return self.every[self.rows]

    def take(self, rows: Array) -> Vectors:
        return replace(self, rows=self.rows[rows])

    def once[Derived](self, name: str, derive: Callable[[], Derived]) -> Derived:
        """As `Corpus.once`."""
        if name not in self.derived:
            self.derived[name] = derive()
        return self.derived[name]
