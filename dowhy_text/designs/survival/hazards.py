"""One fold's hazards of each cause and of censoring, given the arm, the table and the text."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.base import Finding
from dowhy_text.designs.survival.outcome import time_to_event
from dowhy_text.inputs.outcome import Outcome
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.learners.linear import LinearOutcome
from dowhy_text.learners.offered import LEARNERS
from dowhy_text.methods.pipeline import Pipeline, train_pipeline
from dowhy_text.methods.stages import Settings
from dowhy_text.stats.hazards import (
    baseline_hazards,
    cumulative,
    cumulative_incidence,
    fit_cox,
    pseudo_incidence,
    relative_risk,
)
from dowhy_text.threads import one_blas_thread

MIN_ENDINGS = 10  # fewer cannot show what they depend on
LEAST_FOLLOWED = 0.025  # no row stands for more than 40 that were censored
# The prior variance of a log hazard, shared among its columns; and of an arm's departure from it.
SHARED_VARIANCE, DEPARTURE_VARIANCE = 4.0, 1.0
# Only the columns that selection finds are wanted here. The final fit has all of these stages.
_FLEXIBLE = {learner.name for learner in LEARNERS} - {"linear", "logistic"}
_UNWANTED = {"selector", "instruments", *_FLEXIBLE}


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
    """The terms that any hazard selected, and each one's first guess."""
    nothing = np.zeros((len(sample), 0)), np.zeros((len(sample), sample.n_arms))
    parts = [screen.read(sample.covariates) if screen else nothing for screen in screens]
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
            design = np.hstack([terms, *(terms * arm[:, None] for arm in sample.indicators.T)])
            variances = np.repeat([SHARED_VARIANCE, DEPARTURE_VARIANCE], [width, coef.size])
            offset = sample.treatment.factual(guess)
            found = fit_cox(design, offset, width / variances, last, ended, arms, weights)
            coef = found[:width, None] + found[width:].reshape(-1, width).T
        risk = relative_risk(sample.treatment.factual(guess + terms @ coef))
        n_steps = len(time_to_event(sample).times)
        return cls(coef, baseline_hazards(last, ended, arms, weights, n_steps, risk))

    def hazards(self, terms: Array, guess: Array) -> Array:
        """Rows x arms x steps."""
        return relative_risk(guess + terms @ self.coef)[:, :, None] * self.baseline


@dataclass(frozen=True)
class Hazards:
    """A Cox model for each cause, and last for censoring, on the terms that any selected."""

    screens: list[_Screen | None]
    distinct: list[int]  # the terms without repeats
    models: list[_Cox]

    @classmethod
    def fit(cls, sample: Sample, off: frozenset[str]) -> Hazards:
        endings = time_to_event(sample).endings
        with one_blas_thread():
            screens = [_Screen.fit(sample, *ending, off) for ending in endings]
            terms, guesses = _read(screens, sample)
            distinct = list({term.tobytes(): j for j, term in enumerate(terms.T)}.values())
            models = [
                _Cox.fit(sample, terms[:, distinct], guess, *ending)
                for guess, ending in zip(guesses, endings, strict=True)
            ]
        return cls(screens, distinct, models)

    @property
    def findings(self) -> list[Finding]:
        return self.screens[-1].findings if self.screens[-1] else []

    def curves(self, sample: Sample) -> tuple[Array, Array, Array]:
        """Each row's pseudo-outcomes for its incidence (causes x steps), its predicted incidence in
        each arm, and in each arm its chance of outliving the follow-up of rows like it."""
        outcome, (terms, guesses) = time_to_event(sample), _read(self.screens, sample)
        *by_cause, censoring = (
            model.hazards(terms[:, self.distinct], guess)
            for model, guess in zip(self.models, guesses, strict=True)
        )
        hazards, followed = np.stack(by_cause, axis=2), np.ones_like(censoring)
        hazards /= np.maximum(hazards.sum(axis=2, keepdims=True), 1)
        np.cumprod(1 - censoring[:, :, :-1].clip(max=1), axis=2, out=followed[:, :, 1:])
        factual, predicted = sample.treatment.factual, cumulative_incidence(hazards)
        chances = np.maximum(factual(followed), LEAST_FOLLOWED)
        pseudo = pseudo_incidence(outcome.last, outcome.causes, factual(hazards), chances)
        alive = 1 - predicted.sum(axis=2)
        return pseudo, predicted, alive.max(axis=2, initial=0, where=followed < LEAST_FOLLOWED)

    def complete(self, sample: Sample) -> tuple[Array, Array]:
        pseudo, _, extrapolated = self.curves(sample)
        return time_to_event(sample).restricted_mean(pseudo), extrapolated
