"""One fold's training, which serves both of a learner's nuisance models."""

from __future__ import annotations

import threading
import weakref
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.designs.base import StudyDesign
from dowhy_text.estimation.nuisances import Trained
from dowhy_text.inputs.schema import Schema
from dowhy_text.integrations.econml.shared import Loan, digest_of
from dowhy_text.text.corpus import Corpus

_last = threading.local()  # EconML asks about the same rows for each arm, and again for each score


class Served(NamedTuple):
    """What the two models answer for some rows."""

    propensity: Array  # rows x arms, like the next
    outcomes: Array
    targeted: Array | None = None  # the outcomes for the final stage, from `FinalStage`

    def take(self, rows: Array) -> Served:
        targeted = None if self.targeted is None else self.targeted[rows]
        return Served(self.propensity[rows], self.outcomes[rows], targeted)


class HeldOut(NamedTuple):
    digest: str  # of a fold's held-out rows
    served: Served


@dataclass(frozen=True)
class Joint:
    schema: Schema
    corpus: Loan[Corpus]
    trained: Trained
    order: Array  # the model's number for each of EconML's arms
    shares: Array
    columns: pd.Index
    design: StudyDesign
    levels: Array  # as in `Arms.levels`
    held_out: Loan[HeldOut] = field(default_factory=lambda: Loan(None))

    def predict(self, frame: pd.DataFrame) -> Served:
        if frame.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {frame.shape[1]} columns, but the model was fitted on {len(self.columns)}."
            )
        digest, held_out = digest_of(frame), self.held_out.content
        if held_out is not None and held_out.digest == digest:
            return held_out.served
        joint, last_digest, served = getattr(_last, "asked", (lambda: None, "", None))
        if joint() is not self or last_digest != digest:
            frame = frame.set_axis(self.columns, axis=1)
            found = self.trained.model.predict(self.schema.covariates(frame, self.corpus.content))
            propensity = self.design.served_propensity(found.propensity, self.shares)
            served = Served(propensity, found.adjusted)
            _last.asked = weakref.ref(self), digest, served
        assert served is not None
        return served
