"""What the methods train on."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.inputs.embeddings import Vectors
from dowhy_text.inputs.knowledge import Knowledge
from dowhy_text.inputs.outcome import Outcome, outcome_of
from dowhy_text.inputs.treatment import Treatment
from dowhy_text.text.corpus import Corpus

OUTLIER = 5.0  # residuals beyond this many standard deviations count as this many


@dataclass(frozen=True)
class Covariates:
    """The confounders of some rows."""

    corpus: Corpus | None
    documents: Array  # each row's number in the corpus
    names: list[str]  # of the table's columns
    table: Array  # standardised numbers and indicators
    dates: Array  # rows x the table's dates, in days by the clock on the wall
    vectors: Vectors | None = None  # the user's own

    def __len__(self) -> int:
        return len(self.table)

    @property
    def has_text(self) -> bool:
        """In words, or as the user's vectors."""
        return self.corpus is not None or self.vectors is not None

    @property
    def text(self) -> Corpus:
        """The corpus, for code that runs only if there is one."""
        assert self.corpus is not None
        return self.corpus

    def take(self, rows: Array) -> Covariates:
        documents, table, dates = self.documents[rows], self.table[rows], self.dates[rows]
        vectors = self.vectors and self.vectors.take(rows)
        return Covariates(self.corpus, documents, self.names, table, dates, vectors)


@dataclass(frozen=True)
class Sample:
    covariates: Covariates
    treatment: Treatment
    outcome: Outcome
    weights: Array
    units: Array  # rows with the same number are not independent, and are never split
    known: Knowledge = field(default_factory=Knowledge)

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: Array) -> Sample:
        typed = self.covariates.take(rows), self.treatment.take(rows), self.outcome.take(rows)
        return Sample(*typed, self.weights[rows], self.units[rows], self.known.take(rows))

    @property
    def y(self) -> Array:
        return self.outcome.values

    @property
    def arms(self) -> Array:
        return self.treatment.arms

    @property
    def n_arms(self) -> int:
        return self.treatment.n_arms

    @property
    def indicators(self) -> Array:
        return self.treatment.indicators

    @property
    def shares(self) -> Array:
        """Each arm's share of the weight."""
        return self.weights @ self.indicators / self.weights.sum()

    def complete_cases(self) -> Sample:
        """The rows whose outcome was seen, as recorded; for a time, the event by the horizon."""
        seen, values = self.outcome.observed()
        rows = self if seen.all() else self.take(np.flatnonzero(seen))
        return replace(rows, outcome=outcome_of(values))

    def residual(self, predicted: Array) -> Array:
        """The outcome less the prediction (rows x arms) for the arm that each row was in."""
        return self.y - self.treatment.factual(predicted)

    @cached_property
    def crude_residuals(self) -> Array:
        """Of the outcome and of each arm but the first, after a line in the table; standardised.

        A channel with too many columns to offer can screen them on these.
        """
        columns = np.column_stack([np.ones(len(self)), self.covariates.table])
        both = np.column_stack([self.y, self.indicators[:, 1:]])
        gram = columns.T @ columns + 1e-3 * np.eye(columns.shape[1])
        both = both - columns @ np.linalg.solve(gram, columns.T @ both)
        both[:, 0] -= both[:, 1:] @ np.linalg.lstsq(both[:, 1:], both[:, 0], rcond=None)[0]
        return (both / (both.std(axis=0) + 1e-6)).clip(-OUTLIER, OUTLIER)

    def standardised(self) -> tuple[Sample, float, float]:
        """The sample to train on, with a standard outcome; and the shift and scale that undo it."""
        weights = self.weights / self.weights.mean()
        outcome, shift, scale = self.outcome.standardised(weights)
        # Training holds some units out. A fold that has only one group must split its rows.
        units = self.units if np.ptp(self.units) else np.arange(len(self))
        return replace(self, outcome=outcome, weights=weights, units=units), shift, scale

    def validation_rows(self, rng: np.random.Generator) -> Array:
        """A mask of about a fifth of the units, held out for early stopping."""
        units, codes = np.unique(self.units, return_inverse=True)
        return (rng.permutation(len(units)) % 5 == min(4, len(units) - 1))[codes]
