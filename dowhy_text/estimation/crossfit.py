"""Cross-fitting: every row is predicted by a model that never saw its treatment or outcome."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from joblib import delayed

from dowhy_text.arrays import Array
from dowhy_text.estimation.extrapolation import Extrapolation, extrapolate
from dowhy_text.estimation.folds import assign_folds
from dowhy_text.estimation.leaks import Leak, outcome_leaks
from dowhy_text.estimation.nuisances import FoldModel, Predictions, Trained
from dowhy_text.estimation.row_effects import RowEffects
from dowhy_text.estimation.scoring import Scoring
from dowhy_text.estimation.study import Study
from dowhy_text.estimation.validation import Validation, learn_labels
from dowhy_text.inputs.sample import Sample
from dowhy_text.parallel import run_tasks
from dowhy_text.stats.scores import FLOOR, bounded, effective_size
from dowhy_text.threads import one_blas_thread

if TYPE_CHECKING:
    from dowhy_text.designs.base import StudyDesign
    from dowhy_text.methods.base import Method

# The repeats that an effective size calls for. On simulated notes, a new draw of the folds moved
# the estimate by a fifth of its standard error above 100 rows, and by up to a half below.
AUTO_REPEATS = ((100, 1), (50, 3), (0, 5))
UNCHECKED = 2 * FLOOR  # of an arm's share: a propensity this near the floor may truly be zero
LEAST_UNCHECKED = 0.02  # of the rows: fewer cannot move an average


@dataclass(frozen=True)
class Repeat:
    """One split into folds."""

    folds: Array
    trained: list[Trained]
    predictions: Predictions  # out of fold, in row order
    learned_propensity: Array  # the models' own, even if the true one is known

    @classmethod
    def of(
        cls,
        sample: Sample,
        held_out: Sequence[Array],
        trained: Sequence[Trained],
        parts: Sequence[Predictions],
    ) -> Repeat:
        """From each fold's held-out rows, its model, and its predictions for those rows."""
        folds = np.repeat(np.arange(len(held_out)), [len(rows) for rows in held_out])
        folds = folds[np.argsort(np.concatenate(held_out))]
        predictions = learned = Predictions.in_row_order(parts, held_out)
        if (known := sample.known.propensity) is not None:  # which leaves no bias to allow for
            predictions = replace(learned, propensity=known, instruments=0 * learned.instruments)
        return cls(folds, list(trained), predictions, learned.propensity)


@dataclass(frozen=True)
class CrossFit:
    study: Study
    method: Method
    repeats: list[Repeat]
    progress: bool = True  # whether further work on it may show bars

    def __deepcopy__(self, memo: dict[int, Any]) -> CrossFit:
        return self

    @property
    def trained(self) -> list[Trained]:
        return [fold for repeat in self.repeats for fold in repeat.trained]

    @property
    def n_folds(self) -> int:
        return len(self.repeats[0].trained)

    @property
    def learners(self) -> list[str]:
        """The names of those that any fold uses."""
        return list(dict.fromkeys(name for fold in self.trained for name in fold.choices.learners))

    @property
    def models(self) -> list[FoldModel]:
        return [fold.model for fold in self.trained]

    @cached_property
    def predictions(self) -> Predictions:
        return Predictions.mean([repeat.predictions for repeat in self.repeats])

    @property
    def served_propensity(self) -> Array:
        """Rows x arms, for an EconML learner's final stage."""
        if (known := self.study.sample.known.propensity) is not None:
            return known
        shares = self.study.sample.shares
        return self.study.design.served_propensity(self.predictions.propensity, shares)

    @cached_property
    def trend(self) -> Extrapolation | None:
        """The bias that the models leave, as far as the text shows it."""
        sample = self.study.sample
        is_trial = sample.known.propensity is not None
        if is_trial or not (sample.covariates.has_text and self.method.extrapolates):
            return None
        with one_blas_thread():
            return extrapolate(sample, self.predictions)

    @cached_property
    def validation(self) -> Validation | None:
        sample = self.study.sample
        if sample.known.labels is None or sample.known.propensity is not None:
            return None
        with one_blas_thread():
            predicted = learn_labels(sample, self.predictions, self.repeats[0].folds)
        return Validation(sample, self.predictions, self.trend, self.study.groups, predicted)

    @property
    def extrapolation(self) -> Extrapolation | None:
        """The correction for that bias, from the trend and any validation sample."""
        return self.trend if self.validation is None else self.validation.correction

    @property
    def outcome_shifts(self) -> Array | None:
        """By arm: what the outcome model's own effects need, to be free of its bias."""
        sample = self.study.sample
        if sample.known.propensity is None:
            return None if self.extrapolation is None else self.extrapolation.shifts
        weights = sample.weights[:, None] * sample.indicators / sample.known.propensity
        return sample.residual(self.predictions.adjusted) @ weights / weights.sum(axis=0)

    @cached_property
    def row_effects(self) -> RowEffects | None:
        """The final stage, which is fitted when first read. The papers and doses have none."""
        if self.method.preset or not self.study.design.has_final_stage:
            return None
        return RowEffects(self)

    @cached_property
    def fold_deviations(self) -> Array:
        """Models x rows x arms: how each fold's model departs from their mean, where a row's
        propensity for the arm is too low for weights to check it. There may be no models."""
        sample = self.study.sample
        unchecked = self.predictions.propensity < UNCHECKED * sample.shares
        if len(rows := np.flatnonzero(unchecked.any(axis=1))) < LEAST_UNCHECKED * len(sample):
            return np.zeros((0, *unchecked.shape))
        covariates, models = sample.covariates.take(rows), self.repeats[0].trained
        outcomes = np.array([fold.model.predict(covariates).outcome for fold in models])
        deviations = np.zeros((len(models), *unchecked.shape))
        deviations[:, rows] = (outcomes - outcomes.mean(axis=0)) * unchecked[rows]
        return deviations

    @cached_property
    def leaks(self) -> list[Leak]:
        return outcome_leaks(self.study.sample, [fold.choices for fold in self.trained])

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
    design: StudyDesign, method: Method, sample: Sample, rows: tuple[Array, Array], seed: list[int]
) -> tuple[Trained, Predictions]:
    training, held_out = rows
    trained = design.train(method, sample.take(training[sample.weights[training] > 0]), seed)
    return trained, trained.model.predict(sample.covariates.take(held_out))


def fit_splits(
    method: Method,
    study: Study,
    splits: Mapping[int, Split],
    n_jobs: int | None = None,
    progress: bool = True,
) -> list[Repeat]:
    """Train a prepared method on every fold of some splits, whose numbers seed them."""
    tasks = [
        delayed(_fit_fold)(study.design, method, study.sample, rows, [number, fold])
        for number, split in splits.items()
        for fold, rows in enumerate(split)
    ]
    shown = "Cross-fitting" if progress else None
    results = iter(run_tasks(tasks, n_jobs, shown, method.folds_at_once(study.sample)))
    repeats = []
    for split in splits.values():
        trained, parts = zip(*islice(results, len(split)), strict=True)
        repeats.append(Repeat.of(study.sample, [held_out for _, held_out in split], trained, parts))
    return repeats


def _repeats_needed(sample: Sample, first: Repeat) -> int:
    """The fewer rows an arm rests on, the more one draw of the folds can move the estimate."""
    propensity = bounded(first.predictions.propensity, sample.shares)
    sizes = effective_size(sample.weights[:, None] * sample.indicators / propensity)
    return next(count for least, count in AUTO_REPEATS if sizes.min() >= least)


def cross_fit(
    study: Study,
    method: Method,
    n_folds: int,
    n_repeats: int | Literal["auto"],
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
    method = method.prepare(study.design.for_screening(sample), n_jobs, progress)
    repeats = fit_splits(method, study, splits, n_jobs, progress)
    if n_repeats == "auto" and (more := range(1, _repeats_needed(sample, repeats[0]))):
        repeats += fit_splits(method, study, draw_splits(more), n_jobs, progress)
    completed = replace(study, sample=study.design.completed(sample, repeats))
    return CrossFit(completed, method, repeats, progress)
