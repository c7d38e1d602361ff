"""Frames of results, as parts of a model file."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd

from dowhy_text.stored import stored


@stored("frame")
@dataclass(frozen=True)
class StoredFrame:
    levels: list[str | None]  # the names of the index's levels
    labels: list[list[Any]]  # for each level
    columns: dict[str, list[Any]]

    @classmethod
    def of(cls, frame: pd.DataFrame) -> StoredFrame:
        index = frame.index
        labels = [index.get_level_values(level).tolist() for level in range(index.nlevels)]
        return cls(list(index.names), labels, frame.to_dict("list"))

    def frame(self) -> pd.DataFrame:
        frame = pd.DataFrame(self.columns).set_index([pd.Index(own) for own in self.labels])
        return frame.rename_axis(self.levels)
