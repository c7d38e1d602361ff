"""Cross-fitting: every row is predicted by a model that never saw its treatment or outcome."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from joblib import delayed

from dowhy_text.arrays import Array
from dowhy_text.ctam.matching import Neighbours, find_neighbours
from dowhy_text.estimation.folds import assign_folds, find_units
from dowhy_text.inputs.sample import Covariates, Predictions, Sample
from dowhy_text.inputs.schema import Schema, read_confounders
from dowhy_text.inputs.targets import MIN_ARM_ROWS, Arms, read_groups, read_outcome, read_treatment
from dowhy_text.methods import CTAM, Method, Trained
from dowhy_text.parallel import run_tasks
from dowhy_text.text.corpus import Corpus
from dowhy_text.threads import one_blas_thread


@dataclass(frozen=True)
class Study:
    """The user's data, checked and encoded."""

    confounders: pd.DataFrame
    schema: Schema
    sample: Sample
    arms: Arms
    outcome_name: Hashable
    groups: Array | None

    @property
    def corpus(self) -> Corpus | None:
        return self.sample.covariates.corpus

    @cached_property
    def shares(self) -> Array:
        return self.sample.indicators.mean(axis=0)


def read_study(
    confounders: pd.DataFrame,
    treatment: pd.Series,
    outcome: pd.Series,
    groups: pd.Series | None,
    method: Method,
    least_rows: int = MIN_ARM_ROWS,
    known: Corpus | None = None,
) -> Study:
    if (
        len({len(part) for part in (confounders, treatment, outcome, groups) if part is not None})
        > 1
    ):
        raise ValueError(
            "The confounders, treatment, outcome and groups differ in their numbers of rows."
        )
    arms, codes = read_treatment(treatment, least_rows)
    values = read_outcome(outcome)
    clusters = None if groups is None else read_groups(groups)
    with one_blas_thread():
        schema, covariates = read_confounders(confounders, method, known)
    units = find_units(covariates, confounders.index, clusters)
    sample = Sample(covariates, codes, len(arms.labels), values, np.ones(len(codes)), units)
    return Study(confounders, schema, sample, arms, outcome.name, clusters)


@dataclass(frozen=True)
class Repeat:
    """One split into folds."""

    folds: Array
    models: list[Trained]
    predictions: Predictions  # out of fold, in row order


@dataclass(frozen=True)
class CrossFit:
    study: Study
    method: Method
    repeats: list[Repeat]

    def __deepcopy__(self, memo: dict[int, Any]) -> CrossFit:
        return self

    @property
    def models(self) -> list[Trained]:
        return [model for repeat in self.repeats for model in repeat.models]

    @cached_property
    def predictions(self) -> Predictions:
        return Predictions.mean([repeat.predictions for repeat in self.repeats])

    @cached_property
    def neighbours(self) -> list[Neighbours]:
        """For each repeat, every row's matches among the held-out rows of its own fold."""
        method, sample = self.method, self.study.sample
        assert isinstance(method, CTAM)
        paper = method.preset == "paper"
        count = method.n_neighbors or (1 if paper else None)
        rng = np.random.default_rng(method.random_state)
        return [
            find_neighbours(r.predictions.representation, sample, r.folds, count, not paper, rng)
            for r in self.repeats
        ]


def predict_new(models: list[Trained], covariates: Covariates) -> Predictions:
    """For rows that no model has seen: the mean over all folds."""
    return Predictions.mean([model.predict(covariates) for model in models])


def prepare_text(corpus: Corpus | None, method: Method, n_jobs: int | None, progress: bool) -> None:
    """Do the work that all folds share, so that no worker repeats it."""
    if corpus is None:
        return
    if method.reads_context:
        corpus.states.encode_all(n_jobs, progress)
    if method.preset is None:
        with one_blas_thread():
            corpus.prepare()


def _fit_fold(
    method: Method, sample: Sample, held_out: Array, seed: tuple[int, int]
) -> tuple[Trained, Predictions]:
    model = method.train(sample.take(np.flatnonzero(~held_out)), seed)
    return model, model.predict(sample.covariates.take(np.flatnonzero(held_out)))


def cross_fit(
    study: Study,
    method: Method,
    n_folds: int = 5,
    n_repeats: int = 1,
    n_jobs: int | None = None,
    progress: bool = True,
) -> CrossFit:
    sample, rng = study.sample, np.random.default_rng(method.random_state)
    splits = [
        assign_folds(sample.units, sample.arms, study.arms, n_folds, rng) for _ in range(n_repeats)
    ]
    prepare_text(study.corpus, method, n_jobs, progress)
    tasks = [
        delayed(_fit_fold)(method, sample, folds == fold, (number, fold))
        for number, folds in enumerate(splits)
        for fold in range(n_folds)
    ]
    results = run_tasks(tasks, n_jobs, "Cross-fitting" if progress else None)
    repeats = []
    for number, folds in enumerate(splits):
        models, parts = zip(*results[number * n_folds : (number + 1) * n_folds], strict=True)
        rows = [np.flatnonzero(folds == fold) for fold in range(n_folds)]
        repeats.append(Repeat(folds, list(models), Predictions.in_row_order(parts, rows)))
    return CrossFit(study, method, repeats)
