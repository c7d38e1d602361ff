"""Put the estimate's own adjustment on trial, with outcomes that treatment cannot change.

The rows, folds, propensities and weights are the estimate's. A control's outcome model may use only
what the estimate's models made of each row: a new search of the text could remove a bias from the
control that the estimate still has.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.crossfit import CrossFit, Repeat
from dowhy_text.estimation.leaks import Leak
from dowhy_text.estimation.nuisances import Choices, FoldModel, Predictions, Trained
from dowhy_text.estimation.study import Study
from dowhy_text.inputs.outcome import outcome_numbers, outcome_of
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.inputs.table import refuse_gaps
from dowhy_text.stats.links import Link
from dowhy_text.stats.regression import fit_regression
from dowhy_text.threads import one_blas_thread

PENALTY = 5.0  # rows' worth, on standardised columns: it steadies a rare control's fit


@dataclass(frozen=True, repr=False)
class NegativeControls:
    """The result of the negative-control test.

    Attributes
    ----------
    effects : pandas.DataFrame
        By control: its effect, with the columns of `summary`, and its `unadjusted` difference.
    p_value : float
        That of no effect on any of them, with Bonferroni's correction.
    level : float
        The significance level.
    """

    effects: pd.DataFrame
    p_value: float
    level: float

    @property
    def refuted(self) -> bool:
        """Whether treatment seems to change a control.

        Returns
        -------
        bool
        """
        return self.p_value < self.level

    def verdict(self) -> str:
        """Say what was found, and what to do.

        Returns
        -------
        str
        """
        if not self.refuted:
            return (
                "Not refuted: after the same adjustment, treatment has no clear effect on the "
                "controls. That rules out only biases that lie outside their intervals, and only "
                "from confounders that the controls share with the outcome."
            )
        clear = self.effects.index[self.effects.p_value * len(self.effects) < self.level]
        return (
            "Refuted: after the same adjustment, treatment still seems to change "
            f"{', '.join(map(str, clear))}. The arms differ in something that was not adjusted "
            "for, which biases the estimate too if it affects the outcome. Add what else drives "
            "treatment to the confounders or to include=, or choose a more similar comparator."
        )

    def __repr__(self) -> str:
        return f"{self.effects.to_string()}\np value: {self.p_value:.3g}\n{self.verdict()}"


def _adjusted_for(covariates: Covariates, found: Predictions) -> Array:
    parts = np.log(found.propensity + 1e-6), found.instruments, *found.contributions.values()
    return np.column_stack([covariates.table, *parts])


@dataclass(frozen=True)
class _ControlModel:
    """One fold's own propensity, beside a regression of the control on what it adjusted for."""

    main: FoldModel
    centre: Array
    slopes: Array
    levels: Array  # by arm
    link: Link

    @classmethod
    def fit(cls, main: FoldModel, training: Sample) -> FoldModel:
        sample, shift, scale = training.standardised()
        columns = _adjusted_for(sample.covariates, main.predict(sample.covariates))
        centre, spread = columns.mean(axis=0), columns.std(axis=0)
        spread[spread <= 1e-9 * np.abs(columns).max(axis=0)] = np.inf
        design = np.hstack([sample.indicators, (columns - centre) / spread])
        link = sample.outcome.link
        penalty = np.repeat([1e-3, PENALTY / link.unit], [sample.n_arms, len(centre)])
        coef = fit_regression(design, sample.y, sample.weights, penalty, link.logistic).coef
        levels, slopes = np.split(coef, [sample.n_arms])
        return FoldModel(cls(main, centre, slopes / spread, levels, link), shift, scale)

    def predict(self, covariates: Covariates) -> Predictions:
        found = self.main.predict(covariates)
        index = (_adjusted_for(covariates, found) - self.centre) @ self.slopes
        outcome = self.link.mean(index[:, None] + self.levels)
        return replace(found, outcome=outcome, correction=np.zeros_like(outcome))


def _refit(repeat: Repeat, sample: Sample) -> Repeat:
    held_out, trained, parts = [], [], []
    for number, fold in enumerate(repeat.trained):
        training = np.flatnonzero((repeat.folds != number) & (sample.weights > 0))
        model = _ControlModel.fit(fold.model, sample.take(training))
        held_out.append(np.flatnonzero(repeat.folds == number))
        trained.append(Trained(model, Choices()))
        parts.append(model.predict(sample.covariates.take(held_out[-1])))
    return Repeat.of(sample, held_out, trained, parts)


class _ControlFit(CrossFit):
    @cached_property
    def leaks(self) -> list[Leak]:
        return []  # a control may well be in the text, as it can come before treatment


def _read_control(column: pd.Series, study: Study) -> Sample:
    if column.name in [study.arms.name, *study.outcome_columns, *study.confounders]:
        raise ValueError(
            f"{column.name!r} cannot be a negative control, as the estimate already uses it. "
            "Choose an outcome that treatment cannot change, and that is not among the confounders."
        )
    values = outcome_numbers(column)
    cure = "It must be known in every row of the estimate: fill those in, or estimate without them."
    refuse_gaps(column.name, "negative control", ~np.isfinite(values), cure)
    if not np.ptp(values):
        raise ValueError(f"The negative control {column.name!r} is constant. Give one that varies.")
    return replace(study.sample, outcome=outcome_of(study.for_sample(values)))


def try_controls(contrast: Contrast, controls: pd.DataFrame, level: float) -> NegativeControls:
    """`controls` has the rows of the fit, in their order."""
    fit, rows = contrast.fit, {}
    for name, column in controls.items():
        study = replace(fit.study, sample=_read_control(column, fit.study), outcome_name=name)
        with one_blas_thread():
            repeats = [_refit(repeat, study.sample) for repeat in fit.repeats]
        control = replace(contrast, fit=_ControlFit(study, fit.method, repeats))
        rows[name] = control.inference.row() | {"unadjusted": control.unadjusted.value}
    effects = pd.DataFrame.from_dict(rows, "index").rename_axis("control")
    return NegativeControls(effects, min(1.0, float(len(effects) * effects.p_value.min())), level)
