"""The table's columns, which are always adjusted for, and curves of its numbers."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from dowhy_text.channels.base import Channel
from dowhy_text.channels.curves import Curves, fit_curves, used_curves, with_curves
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.stored import stored


def column_names(covariates: Covariates) -> list[str]:
    """The table's columns as a design knows them. The user's names need not be distinct."""
    return [f"table/{place}: {name}" for place, name in enumerate(covariates.names)]


@stored("table channel")
@dataclass(frozen=True)
class TableColumns(Channel):
    name = source = "table"

    columns: list[str]
    curves: list[Curves]

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        names = column_names(sample.covariates)
        pairs = zip(names, sample.covariates.table.T, strict=True)
        return cls(
            names, [curve for pair in pairs for curve in fit_curves(*pair, sample.crude_residuals)]
        )

    def transform(self, covariates: Covariates) -> DesignMatrix:
        columns = {
            name: Column(values, self.name, Role.REQUIRED)
            for name, values in zip(self.columns, covariates.table.T, strict=True)
        }
        return with_curves(DesignMatrix(len(covariates), columns), self.curves)

    def keeping(self, names: Collection[str]) -> Self:
        return replace(self, curves=used_curves(self.curves, names))
