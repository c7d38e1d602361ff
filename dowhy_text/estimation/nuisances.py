"""What a method must provide to be cross-fitted: a training, and its predictions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Protocol

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.base import Finding
from dowhy_text.inputs.sample import Covariates
from dowhy_text.stored import stored
from dowhy_text.threads import one_blas_thread

SOURCES = ("phrases", "numbers", "document", "table")  # always reported, if only as zeros


@dataclass(frozen=True)
class Predictions:
    """Nuisance predictions for some rows."""

    propensity: Array  # rows x arms
    outcome: Array  # rows x arms: the best prediction
    correction: Array  # rows x arms: what only an effect needs, such as what was set aside
    contributions: dict[str, Array]  # what each source adds to a row's outcome
    representation: Array  # rows x any: the space in which to match
    instruments: Array  # rows x arms but the first: the index of what was set aside, for each
    explicit: Array  # rows x any: outcomes and propensities by all but the diffuse channels
    vectors: Array  # rows x any: what the encoder's selector read

    @classmethod
    def plain(cls, propensity: Array, outcome: Array, **contributions: Array) -> Predictions:
        nothing = dict.fromkeys(SOURCES, np.zeros(len(outcome)))
        none = np.zeros((len(outcome), 0))
        return cls(
            propensity,
            outcome,
            correction=np.zeros_like(outcome),
            contributions=nothing | contributions,
            representation=none,
            instruments=np.zeros_like(propensity[:, 1:]),
            explicit=none,
            vectors=none,
        )

    @property
    def adjusted(self) -> Array:
        """The outcome predictions that go into effects."""
        return self.outcome + self.correction

    @property
    def from_text(self) -> Array:
        return np.sum([part for source, part in self.contributions.items() if source != "table"], 0)

    def rescaled(self, shift: float, scale: float) -> Predictions:
        return replace(
            self,
            outcome=shift + scale * self.outcome,
            correction=scale * self.correction,
            contributions={source: scale * part for source, part in self.contributions.items()},
        )

    @classmethod
    def _joined(
        cls, parts: Sequence[Predictions], join: Callable[[list[Array]], Array]
    ) -> Predictions:
        sources = dict.fromkeys(source for part in parts for source in part.contributions)
        joined: dict[str, Any] = {
            member.name: join([getattr(part, member.name) for part in parts])
            for member in fields(cls)
            if member.name != "contributions"
        }
        contributions = {
            source: join([p.contributions.get(source, np.zeros(len(p.outcome))) for p in parts])
            for source in sources
        }
        return cls(**joined, contributions=contributions)

    @classmethod
    def in_row_order(cls, parts: Sequence[Predictions], rows: Sequence[Array]) -> Predictions:
        order = np.argsort(np.concatenate(rows))
        return cls._joined(parts, lambda arrays: np.concatenate(arrays)[order])

    @classmethod
    def mean(cls, parts: Sequence[Predictions]) -> Predictions:
        return cls._joined(parts, lambda arrays: np.mean(arrays, axis=0))


class Nuisances(Protocol):
    def predict(self, covariates: Covariates) -> Predictions: ...


@stored("fold")
@dataclass(frozen=True)
class FoldModel:
    """Nuisances of a standardised outcome, predicting in the outcome's own units."""

    nuisances: Nuisances
    shift: float
    scale: float

    def predict(self, covariates: Covariates) -> Predictions:
        with one_blas_thread():
            return self.nuisances.predict(covariates).rescaled(self.shift, self.scale)


@dataclass(frozen=True)
class Choices:
    """What one training chose, for the rationale. It is not saved."""

    findings: list[Finding] = field(default_factory=list)
    whole_document: bool = False  # whether a channel that reads every word is open
    phrases_set_aside: list[str] = field(default_factory=list)  # these predict only the treatment
    columns_set_aside: list[int] = field(default_factory=list)  # places in the table
    learners: list[str] = field(default_factory=list)  # those that held-out loss gave a share
    held_out: Array | None = None  # with one arm: each training row's left-out prediction


@dataclass(frozen=True)
class Trained:
    model: FoldModel
    choices: Choices


def predict_new(models: Sequence[FoldModel], covariates: Covariates) -> Predictions:
    """For rows that no model has seen: the mean over all folds."""
    return Predictions.mean([model.predict(covariates) for model in models])
