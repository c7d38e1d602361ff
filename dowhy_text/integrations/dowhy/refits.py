"""Notice when one of DoWhy's refuters is feeding us data that would make its verdict wrong."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

import pandas as pd

REPEATS = 3


class RefitWatch:
    """Shared by an estimator's refits within one process."""

    def __init__(self, data: pd.DataFrame) -> None:
        self._n_rows = len(data)
        self._last: tuple[weakref.ref[pd.DataFrame], int] | None = None
        self._repeats = 0

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_last": None}

    def check(self, data: pd.DataFrame, treatment: Hashable, outcome: Hashable) -> None:
        content = hash(pd.util.hash_pandas_object(data[[treatment, outcome]]).to_numpy().tobytes())
        last, self._last = self._last, (weakref.ref(data), content)
        if last is not None and last[0]() is data and last[1] != content:
            self._last = None
            raise ValueError(
                "DoWhy's add_unobserved_common_cause adds each strength of a grid on top of the "
                "last, so its results would be wrong. Call it once for each pair of strengths, "
                "or use estimate.sensitivity()."
            )
        same = last is not None and last[1] == content and len(data) < self._n_rows
        self._repeats = self._repeats + 1 if same else 1
        if self._repeats >= REPEATS:
            self._last = None
            raise ValueError(
                "The refuter keeps drawing the same rows, as DoWhy's data_subset_refuter does "
                "with an integer random_state. Pass random_seed= instead."
            )
