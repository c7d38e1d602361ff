"""Fits without some confounders, which show how much those matter."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import pandas as pd

from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.crossfit import CrossFit, cross_fit
from dowhy_text.inputs.documents import as_list
from dowhy_text.inputs.knowledge import Knowledge
from dowhy_text.inputs.schema import read_confounders
from dowhy_text.methods.base import Method
from dowhy_text.methods.catr import CATR
from dowhy_text.options import suggestion
from dowhy_text.stats.scores import Inference, effective_size
from dowhy_text.stats.sensitivity import Confounder, measured_share
from dowhy_text.text.corpus import Corpus
from dowhy_text.text.exclusion import exclusions_of
from dowhy_text.text.keys import key_of_term


def _refit_without(fit: CrossFit, names: list[Any]) -> CrossFit:
    study, method = fit.study, copy.copy(fit.method)
    table = [*(column.name for column in study.schema.table.columns), *study.constant_columns]
    phrases = {key_of_term(str(name), "benchmark"): name for name in names if name not in table}
    for key, name in phrases.items():
        if study.schema.embedding is not None and name not in study.confounders:
            raise ValueError(
                f"benchmark={name!r} is not a column, and a phrase cannot be taken out of "
                f"embeddings. Name a tabular column.{suggestion(name, table)}"
            )
        if not study.corpus or name in study.confounders or not study.corpus.mentions([key]).nnz:
            raise ValueError(
                f"benchmark={name!r} is neither a confounder nor a phrase: name a tabular column "
                f"that was adjusted for, or words that occur in the text.{suggestion(name, table)}"
            )
    method.set_params(
        text=study.schema.text or None,
        exclude=method.exclusions() | exclusions_of(list(phrases.values())),
        include=[t for t in as_list(method.include) if key_of_term(t, "include") not in phrases],
    )
    frame = study.confounders.drop(columns=[name for name in names if name in table])
    refit = _refit(fit, method, frame, None if phrases else study.corpus)
    # Both fits are judged on the same pseudo-outcomes.
    sample = replace(refit.study.sample, outcome=study.sample.outcome)
    return replace(refit, study=replace(refit.study, sample=sample))


def _refit(fit: CrossFit, method: Method, frame: pd.DataFrame, known: Corpus | None) -> CrossFit:
    study = fit.study
    groups = None if study.groups is None else study.for_rows(study.groups)
    schema, covariates = read_confounders(frame, method, known, study.subjects, groups)
    short = replace(study, schema=schema, sample=replace(study.sample, covariates=covariates))
    return cross_fit(short, method, fit.n_folds, len(fit.repeats), progress=fit.progress)


def by_table_alone(contrast: Contrast) -> Inference:
    """The same effect, adjusted for the columns of the table and nothing else."""
    fit, schema = contrast.fit, contrast.fit.study.schema
    if not (schema.table.columns or fit.study.design.losses):
        return contrast.unadjusted
    sample = fit.study.sample
    sample = replace(sample, known=Knowledge(propensity=sample.known.propensity))
    method = CATR(text=None, learner=fit.method.learner, device="cpu")
    method.random_state = fit.method.random_state
    frame = fit.study.confounders[[column.name for column in schema.table.columns]]
    fit = replace(fit, study=replace(fit.study, sample=sample))
    return contrast.under(_refit(fit, method, frame, None)).inference


def as_strong_as(contrast: Contrast, names: list[Any]) -> Confounder:
    """What some columns and phrases gain, as Chernozhukov et al. (2022) measure it: in the
    outcome's explained variance, and in the variance of the Riesz representer."""
    noise, size = contrast.sensitivity_moments
    short_noise, short_size = contrast.under(
        _refit_without(contrast.fit, names)
    ).sensitivity_moments
    evidence = contrast.fit.study.groups, float(effective_size(contrast.sample.weights))
    outcome_share, outcome_error = measured_share(short_noise, noise, *evidence)
    treatment_share, treatment_error = measured_share(size, short_size, *evidence)
    errors = outcome_error, treatment_error
    return Confounder(outcome_share, treatment_share, errors, " and ".join(map(str, names)))
