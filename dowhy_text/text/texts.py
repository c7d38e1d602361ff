"""A column of documents, left where the user holds it and gone through a batch at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

import pandas as pd

from dowhy_text.arrays import Array, batches
from dowhy_text.text.hidden import digests_of

CHARACTERS_AT_ONCE = 3_000_000


class Texts:
    def __init__(self, column: pd.Series) -> None:
        """`column` holds strings, without gaps."""
        self.column = column

    @classmethod
    def of(cls, texts: Iterable[str]) -> Texts:
        return texts if isinstance(texts, Texts) else cls(pd.Series(list(texts), dtype=object))

    def __len__(self) -> int:
        return len(self.column)

    def __getitem__(self, row: int) -> str:
        return self.column.iloc[row]

    def __iter__(self) -> Iterator[str]:
        for batch in self.batches():
            yield from batch.tolist()

    @cached_property
    def lengths(self) -> Array:
        """In characters."""
        return self.column.str.len().to_numpy(int)

    def batches(self) -> list[pd.Series]:
        """Views, not copies."""
        return [self.column.iloc[rows] for rows in batches(self.lengths + 1, CHARACTERS_AT_ONCE)]

    @cached_property
    def digests(self) -> Array:
        """By which a corpus knows a text again, without keeping it."""
        return digests_of(self, salt="")
