"""The user's data, checked and encoded."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.estimation.folds import find_units
from dowhy_text.inputs.groups import read_groups
from dowhy_text.inputs.outcome import read_outcome
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.schema import Reader, Schema, read_confounders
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

    @property
    def corpus(self) -> Corpus | None:
        return self.sample.covariates.corpus


def read_study(
    confounders: pd.DataFrame,
    treatment: pd.Series,
    outcome: pd.Series,
    groups: pd.Series | None,
    reader: Reader,
    least_rows: int = MIN_ARM_ROWS,
    known: Corpus | None = None,
) -> Study:
    parts = confounders, treatment, outcome, groups
    if len({len(part) for part in parts if part is not None}) > 1:
        raise ValueError(
            "The confounders, treatment, outcome and groups differ in their numbers of rows."
        )
    arms, treated = read_treatment(treatment, least_rows)
    observed = read_outcome(outcome)
    clusters = None if groups is None else read_groups(groups)
    with one_blas_thread():
        schema, covariates = read_confounders(confounders, reader, known)
    units = find_units(covariates, confounders.index, clusters)
    sample = Sample(covariates, treated, observed, np.ones(len(units)), units)
    return Study(confounders, schema, sample, arms, outcome.name, clusters)
