"""Named columns, each of which knows its channel and its role."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from dowhy_text.arrays import Array, Sparse

Term = tuple[str, ...]  # a product of columns; of none, the intercept


class Role(Enum):
    ARM = auto()  # an indicator of the treatment
    REQUIRED = auto()  # adjusted for, whatever the evidence
    LEVEL = auto()  # likewise: an indicator for one value of another column
    OPTIONAL = auto()  # enters if it pays for itself
    CONCEPT = auto()  # made by the search
    RIDGE = auto()  # a block of uncorrelated features, shrunk together if held-out loss wants them
    PASSED = auto()  # passed over by selection, for a learner to use


@dataclass(frozen=True)
class Column:
    values: Array | Sparse  # one for each row; in a block, rows x features
    channel: str
    role: Role
    parent: str | None = None  # the column of which this is a curve
    pinned: bool = False  # the user included it, so it is never set aside
    is_step: bool = False  # a threshold of its parent
    for_trees: bool = False  # they get it even if selection passed it over


@dataclass(frozen=True)
class DesignMatrix:
    """Names have the form "channel/column"."""

    n_rows: int
    columns: Mapping[str, Column] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Array:
        return self.columns[name].values

    def __or__(self, other: DesignMatrix) -> DesignMatrix:
        return DesignMatrix(self.n_rows, {**self.columns, **other.columns})

    @cached_property
    def _by_role(self) -> dict[Role, list[str]]:
        found: dict[Role, list[str]] = {role: [] for role in Role}
        for name, column in self.columns.items():
            found[column.role].append(name)
        return found

    def named(self, *roles: Role) -> list[str]:
        return [name for role in roles for name in self._by_role[role]]

    def with_curves(self, name: str) -> set[str]:
        return {name, *(other for other, column in self.columns.items() if column.parent == name)}

    def without(self, names: Collection[str]) -> DesignMatrix:
        return replace(self, columns={n: c for n, c in self.columns.items() if n not in names})

    def silenced(self, channels: Collection[str]) -> DesignMatrix:
        """With zeros in all the columns of some channels."""
        return self | DesignMatrix(
            self.n_rows,
            {
                name: replace(column, values=0 * column.values)
                for name, column in self.columns.items()
                if column.channel in channels
            },
        )

    def clipped(self, limits: Mapping[str, tuple[float, float]]) -> DesignMatrix:
        return self | DesignMatrix(
            self.n_rows,
            {
                name: replace(self.columns[name], values=self[name].clip(*ends))
                for name, ends in limits.items()
            },
        )

    def products(self, terms: Sequence[Term], dtype: type = float) -> Array:
        """Rows x terms."""
        matrix: Array = np.ones((self.n_rows, len(terms)), dtype, order="F")
        for j, term in enumerate(terms):
            for name in term:
                matrix[:, j] *= self[name]
        return matrix
