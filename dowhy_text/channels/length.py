"""How long a document is, and whether it is blank."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.base import Channel
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.stored import stored


@stored("length channel")
@dataclass(frozen=True)
class Length(Channel):
    name, source = "length", "document"

    standards: dict[str, tuple[float, float]] = field(default_factory=dict)  # centres and scales

    @classmethod
    def fit(cls, sample: Sample) -> Self | None:
        if sample.covariates.corpus is None:
            return None
        curves = _curves(sample.covariates).items()
        return cls(
            {name: (float(curve.mean()), float(curve.std()) + 0.01) for name, curve in curves}
        )

    def transform(self, covariates: Covariates) -> DesignMatrix:
        columns = {}
        for name, values in _curves(covariates).items():
            centre, scale = self.standards.get(name, (0, 1))
            columns[name] = Column((values - centre) / scale, self.name, Role.OPTIONAL)
        return DesignMatrix(len(covariates), columns)


def _curves(covariates: Covariates) -> dict[str, Array]:
    words = covariates.text.word_totals[covariates.documents]
    return {
        "length/blank": np.float32(1) * (words == 0),
        "length/log": np.log1p(words),
        "length/root": np.sqrt(words) / 5,
        "length/words": words / 100,
    }
