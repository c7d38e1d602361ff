"""The rationale, diagnostics and residual-HSIC test of a fitted EconML learner."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.crossfit import CrossFit, Repeat
from dowhy_text.estimation.nuisances import Predictions
from dowhy_text.estimation.populations import read_estimand
from dowhy_text.estimation.study import Study, sample_weights
from dowhy_text.inputs.groups import read_groups
from dowhy_text.inputs.outcome import read_outcome
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.subjects import first_rows
from dowhy_text.inputs.treatment import read_treatment
from dowhy_text.integrations.econml.models import OutcomeModel, as_frame, fingerprint
from dowhy_text.integrations.econml.trimming import kept_rows, trimmed
from dowhy_text.results.audit import Audit, audit_fit, check_refutable
from dowhy_text.results.result import Result
from dowhy_text.stats.scores import bounded


def fold_models(learner: Any) -> list[list[OutcomeModel]]:
    """The outcome model of each fold of each of the learner's iterations."""
    for holder in (learner, getattr(learner, "drlearner_", None)):
        for name in ("models_regression", "models_y"):
            models = getattr(holder, name, None)
            if models and isinstance(models[0][0], OutcomeModel):
                return models
    raise ValueError("Pass a learner that was built with **nuisance_models(...) and then fitted.")


def _repeat(models: list[OutcomeModel], study: Study) -> Repeat:
    covariates, places = study.sample.covariates, study.for_rows(np.arange(len(study.sample)))
    rows = [np.unique(places[own]) for own in models[0].held_out_]
    folds = np.full(len(covariates), -1)
    for fold, own in enumerate(rows):
        folds[own] = fold
    if len(rows) < 2 or folds.min() < 0:
        raise ValueError("Every row must be held out once. Fit the learner with cv of 2 or more.")
    trained = [model.joint_.trained for model in models]
    parts = [
        fold.model.predict(covariates.take(own)) for fold, own in zip(trained, rows, strict=True)
    ]
    return Repeat(folds, trained, Predictions.in_row_order(parts, rows))


def _served_propensity(learner: Any, iterations: list[list[OutcomeModel]], fit: CrossFit) -> Array:
    """Each row's propensities as the learner's final stage saw them."""
    served = []
    for models, repeat in zip(iterations, fit.repeats, strict=True):
        shares = np.array([model.joint_.shares for model in models])[repeat.folds]
        served.append(fit.study.for_rows(bounded(repeat.predictions.propensity, shares)))
    combine: Any = np.median if getattr(learner, "mc_agg", None) == "median" else np.mean
    return combine(served, axis=0)


class Explanation(Result):
    """What `explain` returns. Its estimate is the AIPW average on the learner's own folds."""

    @cached_property
    def refutation(self) -> Audit:
        check_refutable(self.contrast.inference.value)
        return audit_fit(self.contrast.fit, self.contrast.pair[0])

    def __str__(self) -> str:
        testable = self.contrast.fit.study.corpus is not None and not self.contrast.obstacle
        return super().__str__() + (f"\nResidual HSIC, {self.refutation!r}" if testable else "")


def _series(values: Any, name: str) -> pd.Series:
    frame = pd.DataFrame(values).copy()  # the user may edit theirs later
    return frame.iloc[:, 0].rename(frame.columns[0] or name)


def explain(
    learner: Any,
    Y: Any,
    T: Any,
    *,
    X: Any = None,
    W: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    T0: Any = None,
    T1: Any = None,
) -> Explanation:
    """The `rationale`, `diagnostics` and `refutation` of a fitted learner, with no new training.

    Pass the data and any `sample_weight` that it was fitted on, since a learner does not keep its
    data. `T0` and `T1` are the arms to compare, by default the learner's first two.
    """
    iterations = fold_models(learner)
    first = iterations[0][0]
    different = ValueError(
        "Pass the same Y, T, X and W, in the same order, as the learner was fitted on."
    )
    parts = [pd.DataFrame(part) for part in (X, W) if part is not None]
    names = [name for part in parts for name in part.columns]
    if len(names) != first.joint_.width or {len(part) for part in parts} != {len(Y), len(T)}:
        raise different

    frame, schema = as_frame(np.hstack([part.to_numpy(object) for part in parts])), first.schema_
    if len(set(names)) == len(names):  # give the columns back the names that EconML lost
        frame, schema = frame.set_axis(names, axis=1), schema.renamed(names)
    frame = frame.set_axis(parts[-1].index)
    outcome = _series(Y, "Y")
    if getattr(learner, "discrete_outcome", False):
        outcome = outcome == np.unique(outcome)[-1]
    arms, treatment = read_treatment(_series(T, "T"))
    clusters = None if groups is None else read_groups(_series(groups, "groups"))
    subjects = first.subjects_.of(frame)
    covariates, n = schema.covariates(frame, first.shared_.corpus, subjects), len(frame)
    sample = Sample(covariates, treatment, read_outcome(outcome), np.ones(n), np.arange(n))
    if subjects is not None:
        sample = sample.take(rows := first_rows(subjects))
        clusters = None if clusters is None else clusters[rows]
    if fingerprint(sample) != first.fingerprint_:
        raise different
    sample = replace(sample, weights=sample_weights(sample_weight, n, subjects))
    if not np.allclose(sample.weights, first.weights_):
        raise ValueError(
            "The learner was fitted with other weights, so it is about another population. Pass "
            "explain the same sample_weight as fit, or none if fit had none."
        )

    study = Study(frame, schema, sample, arms, outcome.name, clusters, subjects)
    fit = CrossFit(study, first.method_, [_repeat(models, study) for models in iterations])
    control, treated = (arms.labels[code] for code in first.joint_.order[:2])
    pair = arms.pair(treated if T1 is None else T1, control if T0 is None else T0)
    kept = kept_rows(learner, _served_propensity(learner, iterations, fit))
    estimand = trimmed(read_estimand("ate", frame, fit, pair), study.for_sample(1.0 * kept))
    return Explanation(Contrast(fit, estimand, "aipw"))
