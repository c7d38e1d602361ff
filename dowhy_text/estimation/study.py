"""The user's data, checked and encoded."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.estimation.folds import find_units
from dowhy_text.inputs.dose import Doses, read_dose
from dowhy_text.inputs.groups import read_groups, read_weights
from dowhy_text.inputs.incomplete import Incomplete, Survival
from dowhy_text.inputs.outcome import Outcome, read_outcome
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.schema import Reader, Schema, read_confounders
from dowhy_text.inputs.subjects import find_subjects, first_rows, mean_by_subject
from dowhy_text.inputs.treatment import MIN_ARM_ROWS, Arms, read_treatment
from dowhy_text.text.corpus import Corpus
from dowhy_text.threads import one_blas_thread


@dataclass(frozen=True)
class Study:
    confounders: pd.DataFrame
    schema: Schema
    sample: Sample
    arms: Arms
    outcome_name: Hashable
    groups: Array | None
    subjects: Array | None = None  # each row's place in the sample, if rows were read together

    @property
    def corpus(self) -> Corpus | None:
        return self.sample.covariates.corpus

    @property
    def dosed(self) -> bool:
        return isinstance(self.arms, Doses)

    @property
    def outcome_columns(self) -> list[Hashable]:
        outcome = self.sample.outcome
        return [self.outcome_name, *([outcome.event_name] if isinstance(outcome, Survival) else [])]

    @property
    def index(self) -> pd.Index:
        """The user's label for each row of the sample; for a subject, that of their first row."""
        index = self.confounders.index
        return index if self.subjects is None else index[first_rows(self.subjects)]

    @property
    def places(self) -> Array:
        """For each of the user's rows, its place in the sample."""
        return self.for_rows(np.arange(len(self.sample)))

    def for_rows(self, values: Array) -> Array:
        """From the sample to the user's rows."""
        return values if self.subjects is None else values[self.subjects]

    def for_sample(self, values: Array) -> Array:
        """From the user's rows to the sample, by the mean."""
        means = mean_by_subject(values.reshape(len(values), -1), self.subjects)
        return means.reshape(-1, *values.shape[1:])


def _sample_weights(weights: object, n_rows: int, subjects: Array | None) -> Array:
    """From the user's weights, or None: one for each row of the sample, with a mean of 1."""
    values = read_weights(weights, n_rows)
    values = mean_by_subject(values[:, None] / values.mean(), subjects)[:, 0]
    return values / values.mean()


def read_study(
    confounders: pd.DataFrame,
    treatment: pd.Series,
    outcome: pd.Series,
    groups: pd.Series | None,
    reader: Reader,
    least_rows: int = MIN_ARM_ROWS,
    known: Corpus | None = None,
    weights: object = None,
    read_y: Callable[[pd.Series], Outcome] = read_outcome,
    dosed: bool = False,
) -> Study:
    """The one way to a study, from either host. `dosed` says that the treatment is continuous."""
    parts = confounders, treatment, outcome, groups
    if len({len(part) for part in parts if part is not None}) > 1:
        raise ValueError(
            "The confounders, treatment, outcome and groups differ in their numbers of rows."
        )
    read_t = read_dose if dosed else partial(read_treatment, least=least_rows)
    arms, treated = read_t(treatment)
    observed = read_y(outcome)
    clusters = None if groups is None else read_groups(groups)
    subjects, index = find_subjects(clusters, treated.arms, observed.values), confounders.index
    weighting = _sample_weights(weights, len(index), subjects)
    with one_blas_thread():
        schema, covariates = read_confounders(confounders, reader, known, subjects, clusters)
    if subjects is not None:
        assert groups is not None and clusters is not None
        rows = first_rows(subjects)
        arms, treated = read_t(treatment.iloc[rows])
        observed, clusters, index = observed.take(rows), clusters[rows], index[rows]
        schema = replace(schema, subject=groups.name)
    units = find_units(covariates, treated.arms, observed.values, index, clusters)
    sample = Sample(covariates, treated, observed, weighting, units)
    if (weighed := (weighting > 0) @ treated.indicators).min() < min(least_rows, MIN_ARM_ROWS):
        raise ValueError(
            f"sample_weight is zero for all but {weighed.min():.0f} of the rows where "
            f"{arms.name!r} is {arms.shown[weighed.argmin()]}. Give every arm some weight."
        )
    if isinstance(observed, Incomplete):
        observed.check(sample, arms, outcome.name)
    return Study(confounders, schema, sample, arms, outcome.name, clusters, subjects)
