"""One fold's hazards of the event and of censoring, given the arm, the table and the text."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.base import Finding
from dowhy_text.estimation.completion import Completed
from dowhy_text.inputs.incomplete import Survival
from dowhy_text.inputs.outcome import Outcome
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.learners.linear import LinearOutcome
from dowhy_text.learners.offered import LEARNERS
from dowhy_text.methods.pipeline import Pipeline, Settings, train_pipeline
from dowhy_text.stats.hazards import (
    baseline_hazards,
    cumulative,
    fit_cox,
    relative_risk,
    robust_survival,
)
from dowhy_text.threads import one_blas_thread

MIN_ENDINGS = 10  # fewer cannot show what they depend on
LEAST_FOLLOWED = 0.025  # no row stands for more than 40 that were censored
# The prior variance of a log hazard, shared among its columns; and of an arm's departure from it.
SHARED_VARIANCE, DEPARTURE_VARIANCE = 4.0, 1.0
# Only the columns that selection finds are wanted here. The final fit has all of these stages.
_UNWANTED = {"selector", "instruments", "prognosis"} | (
    {own.name for own in LEARNERS} - {"linear", "logistic"}
)


def _survival(sample: Sample) -> Survival:
    assert isinstance(sample.outcome, Survival)
    return sample.outcome


def with_martingale(sample: Sample, last: Array, ended: Array) -> Sample:
    """On these residuals, a linear model's test of a phrase is the log-rank test."""
    hazards = baseline_hazards(last, ended, sample.arms, sample.weights, last.max() + 1)
    return replace(sample, outcome=Outcome(ended - cumulative(hazards, last, sample.arms)))


@dataclass(frozen=True)
class _Screen:
    """Selection for one hazard."""

    pipeline: Pipeline
    to_log_hazard: float
    findings: list[Finding]

    @classmethod
    def fit(cls, sample: Sample, last: Array, ended: Array, off: frozenset[str]) -> _Screen | None:
        if ended.sum() < MIN_ENDINGS:
            return None
        standard, _, scale = with_martingale(sample, last, ended).standardised()
        rng = np.random.default_rng(0)
        pipeline, choices = train_pipeline(standard, Settings(off | _UNWANTED), None, rng)
        return cls(pipeline, scale / np.average(ended, weights=sample.weights), choices.findings)

    def read(self, covariates: Covariates) -> tuple[Array, Array]:
        """The selected terms, and rows x arms of a first guess at the log hazard. The guess also
        holds what the whole document says, which has too many columns to fit again."""
        design, outcome = self.pipeline.design(covariates), self.pipeline.outcome
        assert isinstance(outcome, LinearOutcome)
        relative = self.to_log_hazard * outcome.predict(design)
        return design.products(outcome.linear.terms[1:]), np.arcsinh(relative)


def _read(screens: list[_Screen | None], sample: Sample) -> tuple[Array, list[Array]]:
    """The terms that either hazard selected, and each one's first guess."""
    nothing = np.zeros((len(sample), 0)), np.zeros((len(sample), sample.n_arms))
    parts = [nothing if own is None else own.read(sample.covariates) for own in screens]
    return np.hstack([terms for terms, _ in parts]), [guess for _, guess in parts]


@dataclass(frozen=True)
class _Cox:
    coef: Array  # terms x arms
    baseline: Array  # arms x steps

    @classmethod
    def fit(cls, sample: Sample, terms: Array, guess: Array, last: Array, ended: Array) -> _Cox:
        width, arms, weights = terms.shape[1], sample.arms, sample.weights / sample.weights.mean()
        coef = np.zeros((width, sample.n_arms))
        if width and ended.sum() >= MIN_ENDINGS:
            design = np.hstack([terms, *(terms * own[:, None] for own in sample.indicators.T)])
            variances = np.repeat([SHARED_VARIANCE, DEPARTURE_VARIANCE], [width, coef.size])
            offset = sample.treatment.own(guess)
            found = fit_cox(design, offset, width / variances, last, ended, arms, weights)
            coef = found[:width, None] + found[width:].reshape(-1, width).T
        risk = relative_risk(sample.treatment.own(guess + terms @ coef))
        n_steps = len(_survival(sample).times)
        return cls(coef, baseline_hazards(last, ended, arms, weights, n_steps, risk))

    def hazards(self, terms: Array, guess: Array) -> Array:
        """Rows x arms x steps."""
        return np.minimum(relative_risk(guess + terms @ self.coef)[:, :, None] * self.baseline, 1)


@dataclass(frozen=True)
class Hazards:
    """Both are Cox models on the terms that either selected."""

    screens: list[_Screen | None]  # of the event, then of censoring
    distinct: Array  # the terms without repeats
    models: list[_Cox]

    @classmethod
    def fit(cls, sample: Sample, off: frozenset[str]) -> Hazards:
        outcome = _survival(sample)
        # At one time, the event comes first, and leaves nothing to censor.
        endings = (outcome.last, outcome.ended), (outcome.last - outcome.ended, outcome.censored)
        with one_blas_thread():
            screens = [_Screen.fit(sample, *ending, off) for ending in endings]
            terms, guesses = _read(screens, sample)
            distinct = np.array(list({own.tobytes(): j for j, own in enumerate(terms.T)}.values()))
            distinct = distinct.astype(int)
            models = [
                _Cox.fit(sample, terms[:, distinct], guess, *ending)
                for guess, ending in zip(guesses, endings, strict=True)
            ]
        return cls(screens, distinct, models)

    @property
    def findings(self) -> list[Finding]:
        return [] if self.screens[1] is None else self.screens[1].findings

    def curves(self, sample: Sample) -> tuple[Array, Array, Array]:
        """Each row's stand-in for its survival curve (rows x steps), its predicted curves (rows x
        arms x steps), and its chance of outliving the follow-up of rows like it (rows x arms)."""
        outcome, (terms, guesses) = _survival(sample), _read(self.screens, sample)
        event, censoring = (
            model.hazards(terms[:, self.distinct], guess)
            for model, guess in zip(self.models, guesses, strict=True)
        )
        followed, predicted = np.ones_like(censoring), np.cumprod(1 - event, axis=2)
        np.cumprod(1 - censoring[:, :, :-1], axis=2, out=followed[:, :, 1:])
        own = sample.treatment.own
        chances = np.maximum(own(followed), LEAST_FOLLOWED)
        robust = robust_survival(outcome.last, outcome.ended, own(event), chances)
        return robust, predicted, predicted.max(axis=2, initial=0, where=followed < LEAST_FOLLOWED)

    def complete(self, sample: Sample) -> Completed:
        robust, _, unseen = self.curves(sample)
        return Completed(_survival(sample).area(robust), unseen)
