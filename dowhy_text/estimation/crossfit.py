"""Cross-fitting: every row is predicted by a model that never saw its treatment or outcome."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Literal, Protocol, Self

import numpy as np
from joblib import delayed

from dowhy_text.arrays import Array
from dowhy_text.estimation.completion import Completion, completed
from dowhy_text.estimation.extrapolation import Extrapolation, extrapolate
from dowhy_text.estimation.folds import assign_folds
from dowhy_text.estimation.leaks import Leak, outcome_leaks
from dowhy_text.estimation.nuisances import FoldModel, Predictions, Trained
from dowhy_text.estimation.scoring import Scorer, Scoring
from dowhy_text.estimation.study import Study
from dowhy_text.inputs.sample import Sample
from dowhy_text.parallel import run_tasks
from dowhy_text.stats.scores import FLOOR, bounded, effective_size
from dowhy_text.text.hidden import Exclusions
from dowhy_text.threads import one_blas_thread

# The repeats that an effective size calls for. On simulated notes, a new draw of the folds moved
# the estimate by a fifth of its standard error above 100 rows, and by up to a half below.
AUTO_REPEATS = ((100, 1), (50, 3), (0, 5))
UNCHECKED = 2 * FLOOR  # of an arm's share: a propensity this near the floor may truly be zero
LEAST_UNCHECKED = 0.02  # of the rows: fewer cannot move an average


class Recipe(Protocol):
    """A method, as cross-fitting and the results see it."""

    random_state: int | None

    @property
    def title(self) -> str: ...

    def exclusions(self) -> Exclusions: ...

    @property
    def reads(self) -> bool: ...

    @property
    def extrapolates(self) -> bool: ...

    def what_is_read(self) -> str: ...

    def prepare(self, sample: Sample, n_jobs: int | None, progress: bool) -> Self:
        """Settle what to read, and do the work that all folds share."""

    def folds_at_once(self, sample: Sample) -> int:
        """How many may train side by side in one process."""

    def train(self, sample: Sample, seed: Sequence[int] = ()) -> Trained: ...

    def scorers(self) -> Mapping[str, Scorer]:
        """The ways in which its predictions can become an effect."""


@dataclass(frozen=True)
class Repeat:
    """One split into folds."""

    folds: Array
    trained: list[Trained]
    predictions: Predictions  # out of fold, in row order

    @classmethod
    def of(
        cls, held_out: Sequence[Array], trained: Sequence[Trained], parts: Sequence[Predictions]
    ) -> Repeat:
        """From each fold's held-out rows, its model, and its predictions for those rows."""
        folds = np.repeat(np.arange(len(held_out)), [len(rows) for rows in held_out])
        folds = folds[np.argsort(np.concatenate(held_out))]
        return cls(folds, list(trained), Predictions.in_row_order(parts, held_out))


@dataclass(frozen=True)
class CrossFit:
    study: Study
    method: Recipe
    repeats: list[Repeat]

    def __deepcopy__(self, memo: dict[int, Any]) -> CrossFit:
        return self

    @property
    def trained(self) -> list[Trained]:
        return [own for repeat in self.repeats for own in repeat.trained]

    @property
    def models(self) -> list[FoldModel]:
        return [own.model for own in self.trained]

    @property
    def completions(self) -> list[tuple[Array, Completion]]:
        """For an incomplete outcome: each fold's held-out rows, and its models for them."""
        return [
            (np.flatnonzero(repeat.folds == fold), own.completion)
            for repeat in self.repeats
            for fold, own in enumerate(repeat.trained)
            if own.completion is not None
        ]

    @cached_property
    def predictions(self) -> Predictions:
        return Predictions.mean([repeat.predictions for repeat in self.repeats])

    @cached_property
    def extrapolation(self) -> Extrapolation | None:
        if self.study.corpus is None or not self.method.extrapolates:
            return None
        with one_blas_thread():
            return extrapolate(self.study.sample, self.predictions)

    @cached_property
    def model_doubts(self) -> Array:
        """Models x rows x arms: how each fold's model departs from their mean, where a row's
        propensity for the arm is too low for weights to check it. There may be no models."""
        sample = self.study.sample
        unchecked = self.predictions.propensity < UNCHECKED * sample.shares
        if len(rows := np.flatnonzero(unchecked.any(axis=1))) < LEAST_UNCHECKED * len(sample):
            return np.zeros((0, *unchecked.shape))
        covariates, models = sample.covariates.take(rows), self.repeats[0].trained
        outcomes = np.array([own.model.predict(covariates).outcome for own in models])
        doubts = np.zeros((len(models), *unchecked.shape))
        doubts[:, rows] = (outcomes - outcomes.mean(axis=0)) * unchecked[rows]
        return doubts

    @cached_property
    def leaks(self) -> list[Leak]:
        return outcome_leaks(self.study.sample, [own.choices for own in self.trained])

    @cached_property
    def scorings(self) -> dict[str, list[Scoring]]:
        """By the score's name: its work on each repeat, which is done when first needed."""
        sample = self.study.sample
        return {
            name: [scorer(sample, repeat.folds, repeat.predictions) for repeat in self.repeats]
            for name, scorer in self.method.scorers().items()
        }


Split = list[tuple[Array, Array]]  # for each fold: the rows to train on, and those held out


def _fit_fold(
    method: Recipe, sample: Sample, training: Array, held_out: Array, seed: tuple[int, int]
) -> tuple[Trained, Predictions]:
    trained = method.train(sample.take(training[sample.weights[training] > 0]), seed)
    return trained, trained.model.predict(sample.covariates.take(held_out))


def fit_splits(
    method: Recipe,
    sample: Sample,
    splits: Mapping[int, Split],
    n_jobs: int | None = None,
    progress: bool = True,
) -> list[Repeat]:
    """Train a prepared method on every fold of some splits, whose numbers seed them."""
    tasks = [
        delayed(_fit_fold)(method, sample, training, held_out, (number, fold))
        for number, split in splits.items()
        for fold, (training, held_out) in enumerate(split)
    ]
    shown = "Cross-fitting" if progress else None
    results = iter(run_tasks(tasks, n_jobs, shown, method.folds_at_once(sample)))
    repeats = []
    for split in splits.values():
        trained, parts = zip(*islice(results, len(split)), strict=True)
        repeats.append(Repeat.of([held_out for _, held_out in split], trained, parts))
    return repeats


def _repeats_needed(sample: Sample, first: Repeat) -> int:
    """The fewer rows an arm rests on, the more one draw of the folds can move the estimate."""
    propensity = bounded(first.predictions.propensity, sample.shares)
    sizes = effective_size(sample.weights[:, None] * sample.indicators / propensity)
    return next(count for least, count in AUTO_REPEATS if sizes.min() >= least)


def cross_fit(
    study: Study,
    method: Recipe,
    n_folds: int = 5,
    n_repeats: int | Literal["auto"] = "auto",
    n_jobs: int | None = None,
    progress: bool = True,
) -> CrossFit:
    sample, rng = study.sample, np.random.default_rng(method.random_state)

    def draw_splits(numbers: range) -> dict[int, Split]:
        splits = {}
        for number in numbers:
            folds = assign_folds(sample.units, sample.arms, study.arms, n_folds, rng)
            held_out = folds == np.arange(n_folds)[:, None]
            splits[number] = [(np.flatnonzero(~rows), np.flatnonzero(rows)) for rows in held_out]
        return splits

    splits = draw_splits(range(1 if n_repeats == "auto" else n_repeats))
    method = method.prepare(sample, n_jobs, progress)
    repeats = fit_splits(method, sample, splits, n_jobs, progress)
    if n_repeats == "auto" and (more := range(1, _repeats_needed(sample, repeats[0]))):
        repeats += fit_splits(method, sample, draw_splits(more), n_jobs, progress)
    if parts := CrossFit(study, method, repeats).completions:
        study = replace(study, sample=completed(sample, parts))
    return CrossFit(study, method, repeats)
