"""The user's data, checked and encoded."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.estimation.folds import find_units
from dowhy_text.inputs.groups import read_groups, read_weights
from dowhy_text.inputs.knowledge import (
    Knowledge,
    check_enough_labels,
    partly_known,
    read_labels,
    read_propensity,
)
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.schema import Schema, columns_of_knowledge, read_confounders
from dowhy_text.inputs.subjects import find_subjects, first_rows, mean_by_subject
from dowhy_text.inputs.treatment import MIN_ARM_ROWS, Arms
from dowhy_text.text.corpus import Corpus
from dowhy_text.threads import one_blas_thread

if TYPE_CHECKING:
    from dowhy_text.designs.base import StudyDesign
    from dowhy_text.methods.base import Method


@dataclass(frozen=True)
class Study:
    design: StudyDesign
    confounders: pd.DataFrame
    schema: Schema
    sample: Sample
    arms: Arms
    outcome_name: Hashable
    groups: Array | None
    subjects: Array | None = None  # each row's place in the sample, if rows were read together
    known_columns: Sequence[Hashable] = ()  # of the confounders: labels and chances

    @property
    def corpus(self) -> Corpus | None:
        return self.sample.covariates.corpus

    @property
    def outcome_columns(self) -> list[Hashable]:
        return [self.outcome_name, *self.design.other_outcome_columns]

    @property
    def constant_columns(self) -> list[Hashable]:
        """Of the confounders: they carry nothing, and are not used."""
        return [
            name
            for name in self.confounders.columns.drop(self.schema.columns)
            if name not in self.known_columns
        ]

    @property
    def index(self) -> pd.Index:
        """The user's label for each row of the sample; for a subject, that of their first row."""
        index = self.confounders.index
        return index if self.subjects is None else index[first_rows(self.subjects)]

    @property
    def places(self) -> Array:
        """For each of the user's rows, its place in the sample."""
        return self.for_rows(np.arange(len(self.sample)))

    def labels(self, keys: Iterable[str]) -> list[str]:
        """Some phrases as people read them."""
        return [] if self.corpus is None else [self.corpus.label(key) for key in keys]

    def for_rows(self, values: Array) -> Array:
        """From the sample to the user's rows."""
        return values if self.subjects is None else values[self.subjects]

    def for_sample(self, values: Array) -> Array:
        """From the user's rows to the sample, by the mean."""
        means = mean_by_subject(values.reshape(len(values), -1), self.subjects)
        return means.reshape(-1, *values.shape[1:])


def read_study(
    design: StudyDesign,
    method: Method,
    confounders: pd.DataFrame,
    treatment: pd.Series,
    outcome: pd.Series,
    groups: pd.Series | None = None,
    weights: object = None,
    known: Corpus | None = None,
    least_rows: int = MIN_ARM_ROWS,
) -> Study:
    """The one way to a study, from either host."""
    parts = confounders, treatment, outcome, groups
    if len({len(part) for part in parts if part is not None}) > 1:
        raise ValueError(
            "The confounders, treatment, outcome and groups differ in their numbers of rows."
        )
    arms, treated = design.read_treatment(treatment, least_rows)
    observed = design.read_outcome(outcome)
    clusters = None if groups is None else read_groups(groups)
    subjects, index = find_subjects(clusters, treated.arms, observed.values), confounders.index
    weighting = read_weights(weights, len(index))
    weighting = mean_by_subject(weighting[:, None] / weighting.mean(), subjects)[:, 0]
    with one_blas_thread():
        schema, covariates = read_confounders(confounders, method, known, subjects, clusters)
    if subjects is not None:
        assert groups is not None and clusters is not None
        rows = first_rows(subjects)
        arms, treated = design.read_treatment(treatment.iloc[rows], least_rows)
        observed, clusters, index = observed.take(rows), clusters[rows], index[rows]
        schema = replace(schema, subject=groups.name)
    units = find_units(covariates, treated.arms, observed.values, index, clusters)
    knowledge = Knowledge()
    if validated := partly_known(confounders, method.validated):
        knowledge = read_labels(confounders, validated, method.validation_probability, subjects)
        assert knowledge.labels is not None
        check_enough_labels(knowledge.labels, validated, weighting, treated, arms)
    sample = Sample(covariates, treated, observed, weighting / weighting.mean(), units, knowledge)
    if (weighed := (weighting > 0) @ treated.indicators).min() < min(least_rows, MIN_ARM_ROWS):
        raise ValueError(
            f"sample_weight is zero for all but {weighed.min():.0f} of the rows where "
            f"{arms.name!r} is {arms.shown[weighed.argmin()]}. Give every arm some weight."
        )
    known_columns = columns_of_knowledge(confounders, method)
    study = Study(
        design, confounders, schema, sample, arms, outcome.name, clusters, subjects, known_columns
    )
    design.check(study, method)
    if method.propensity is None:
        return study
    design.require_arms(study, "propensity is the chance of an arm. Leave it out")
    propensity = study.for_sample(read_propensity(method.propensity, confounders, arms))
    return replace(study, sample=replace(sample, known=replace(knowledge, propensity=propensity)))
