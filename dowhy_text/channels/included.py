"""The phrases that the user insists on, as columns that selection cannot drop."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from dowhy_text.arrays import Array
from dowhy_text.channels.base import Channel, Finding
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.stored import stored


@stored("included channel")
@dataclass(frozen=True)
class Included(Channel):
    """Whether each term is mentioned. An included number's value comes from `TextNumbers`."""

    name, source = "included", "phrases"

    keys: list[str]

    @classmethod
    def fit(cls, sample: Sample) -> Self | None:
        corpus = sample.covariates.corpus
        return cls(list(corpus.reading.include)) if corpus and corpus.reading.include else None

    def transform(self, covariates: Covariates) -> DesignMatrix:
        covariates.text.require_dates(self.keys)
        mentioned = covariates.text.mentions(self.keys)[covariates.documents].T.toarray() > 0
        columns = {
            f"{self.name}/{key}": Column(1.0 * present, self.name, Role.REQUIRED, pinned=True)
            for key, present in zip(self.keys, mentioned, strict=True)
        }
        return DesignMatrix(len(covariates), columns)

    def describe(self, sample: Sample, part: Callable[[str], Array]) -> list[Finding]:
        scale = sample.y.std() + 1e-9
        return [
            Finding(key, self.name, 1.0, float(part(f"{self.name}/{key}").std() / scale))
            for key in self.keys
        ]
