"""How long a document is, and whether it is blank."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from dowhy_text.channels.base import Channel
from dowhy_text.channels.design import Column, Design, Role
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.stored import stored


@stored("length channel")
@dataclass(frozen=True)
class Length(Channel):
    name, source = "length", "document"

    @classmethod
    def fit(cls, sample: Sample) -> Self | None:
        return None if sample.covariates.corpus is None else cls()

    def transform(self, covariates: Covariates) -> Design:
        assert covariates.corpus is not None
        words = covariates.corpus.word_totals[covariates.documents]
        curves = {  # each scaled to vary by about 1
            "length/blank": np.float32(1) * (words == 0),
            "length/log": np.log1p(words),
            "length/root": np.sqrt(words) / 5,
            "length/words": words / 100,
        }
        columns = {name: Column(own, self.name, Role.OPTIONAL) for name, own in curves.items()}
        return Design(len(covariates), columns)
