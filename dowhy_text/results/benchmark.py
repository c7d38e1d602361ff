"""How strong an observed confounder is, as a yardstick for one that was never recorded."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.crossfit import CrossFit, cross_fit
from dowhy_text.inputs.documents import as_list
from dowhy_text.inputs.schema import read_confounders
from dowhy_text.methods.base import Method
from dowhy_text.options import suggestion
from dowhy_text.text.exclusion import exclusions_of
from dowhy_text.text.keys import key_of_term

MAX_SHARE = 0.99  # at 1 there are no bounds


def _refit_without(fit: CrossFit, names: list[Any]) -> CrossFit:
    study, method = fit.study, copy.copy(fit.method)
    assert isinstance(method, Method)
    table = [name for name in study.confounders if name not in study.schema.text]
    phrases = {key_of_term(str(name), "benchmark"): name for name in names if name not in table}
    for key, name in phrases.items():
        if (
            study.corpus is None
            or name in study.schema.text
            or not study.corpus.mentions([key]).nnz
        ):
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
    known = None if phrases else study.corpus
    schema, covariates = read_confounders(frame, method, known, study.subjects)
    short = replace(study, schema=schema, sample=replace(study.sample, covariates=covariates))
    refit = cross_fit(short, method, len(fit.repeats[0].trained), len(fit.repeats))
    return replace(refit, study=short)  # both are judged on the same stand-ins, if there are any


def benchmark_shares(contrast: Contrast, names: list[Any]) -> tuple[float, float]:
    """What some columns and phrases gain, as Chernozhukov et al. (2022) measure it: in the
    outcome's explained variance, and in the variance of the Riesz representer."""
    short = replace(contrast, fit=_refit_without(contrast.fit, names))
    noise, size = (own.mean() for own in contrast.sensitivity_moments)
    short_noise, short_size = (own.mean() for own in short.sensitivity_moments)
    gains = np.clip([short_noise / noise - 1, size / short_size - 1], 0, MAX_SHARE)
    return float(gains[0]), float(gains[1])
