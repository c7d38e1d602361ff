"""What the methods train on and what they predict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.text.corpus import Corpus


def length_curves(words: Array) -> Array:
    return np.column_stack([words == 0, np.log1p(words), np.sqrt(words) / 5, words / 100])


@dataclass(frozen=True)
class Covariates:
    """The confounders of some rows."""

    corpus: Corpus | None
    documents: Array  # each row's number in the corpus
    table: Array  # standardised numbers and indicators
    curves: Array  # nonlinear functions of the numbers and of length, used only if they help
    names: list[str]  # of the table's columns
    parents: Array  # for each curve of a number, that number's place in the table

    def __len__(self) -> int:
        return len(self.table)

    @property
    def n_length_curves(self) -> int:
        """How many of the last curves describe the document's length."""
        return self.curves.shape[1] - len(self.parents)

    def take(self, rows: Array) -> Covariates:
        parts = self.documents[rows], self.table[rows], self.curves[rows]
        return Covariates(self.corpus, *parts, self.names, self.parents)


@dataclass(frozen=True)
class Sample:
    """Rows to train on."""

    covariates: Covariates
    arms: Array  # 0 .. n_arms - 1
    n_arms: int
    outcome: Array
    weights: Array
    units: Array  # rows with the same number are not independent, and are never split

    def __len__(self) -> int:
        return len(self.arms)

    def take(self, rows: Array) -> Sample:
        parts = self.outcome[rows], self.weights[rows], self.units[rows]
        return Sample(self.covariates.take(rows), self.arms[rows], self.n_arms, *parts)

    @cached_property
    def binary(self) -> bool:
        return len(np.unique(self.outcome)) == 2

    @cached_property
    def indicators(self) -> Array:
        """Rows x arms."""
        return np.eye(self.n_arms)[self.arms]

    def residual(self, predicted: Array) -> Array:
        """The outcome less the prediction (rows x arms) for each row's own arm."""
        return self.outcome - predicted[np.arange(len(self)), self.arms]

    def standardised(self) -> tuple[Sample, float, float]:
        """The sample with a 0/1 or unit-variance outcome, and the shift and scale that undo it."""
        weights = self.weights / self.weights.mean()
        if self.binary:
            shift, scale = self.outcome.min(), np.ptp(self.outcome)
        else:
            shift = np.average(self.outcome, weights=weights)
            scale = np.sqrt(np.average((self.outcome - shift) ** 2, weights=weights))
            scale = scale if np.ptp(self.outcome) else 1.0
        # Rounding makes every scale of the outcome the same problem, to the last bit.
        outcome = ((self.outcome - shift) / scale).round(7)
        return replace(self, outcome=outcome, weights=weights), float(shift), float(scale)

    def validation_rows(self, rng: np.random.Generator) -> Array:
        """A mask of about a fifth of the units, held out for early stopping."""
        units, codes = np.unique(self.units, return_inverse=True)
        return (rng.permutation(len(units)) % 5 == min(4, len(units) - 1))[codes]


@dataclass(frozen=True)
class Predictions:
    """Nuisance predictions for some rows."""

    propensity: Array  # rows x arms
    outcome: Array  # rows x arms: the best prediction
    correction: Array  # rows x arms: noisy, but undoes the bias that shrinkage would leave
    channels: Array  # rows x 3: what phrases, the whole document and the table add to the outcome
    representation: Array  # rows x any: the space in which to match

    @property
    def adjusted(self) -> Array:
        """The outcome predictions that go into effects."""
        return self.outcome + self.correction

    def rescaled(self, shift: float, scale: float) -> Predictions:
        return replace(
            self,
            outcome=shift + scale * self.outcome,
            correction=scale * self.correction,
            channels=scale * self.channels,
        )

    @classmethod
    def in_row_order(cls, parts: Sequence[Predictions], rows: Sequence[Array]) -> Predictions:
        order = np.argsort(np.concatenate(rows))
        return cls(*(np.vstack([getattr(p, f.name) for p in parts])[order] for f in fields(cls)))

    @classmethod
    def mean(cls, parts: Sequence[Predictions]) -> Predictions:
        return cls(*(np.mean([getattr(p, f.name) for p in parts], axis=0) for f in fields(cls)))


@dataclass(frozen=True)
class Selection:
    """The phrases that one training chose, by key."""

    gates: dict[str, float] = field(default_factory=dict)
    importance: dict[str, float] = field(default_factory=dict)
    set_aside: list[str] = field(default_factory=list)  # these predict only the treatment
    whole_document: bool = False  # whether a channel that reads every word is open
    context: dict[str, float] = field(default_factory=dict)  # words' mean contextual gates
    columns_set_aside: list[int] = field(default_factory=list)  # places in the table


class FoldModel(Protocol):
    """The result of one training."""

    @property
    def selection(self) -> Selection: ...

    def predict(self, covariates: Covariates) -> Predictions: ...
