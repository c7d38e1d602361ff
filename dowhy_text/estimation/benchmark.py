"""How strong an observed confounder is, as a yardstick for one that was never recorded."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.crossfit import Recipe, cross_fit
from dowhy_text.inputs.schema import Reader, read_confounders

MAX_SHARE = 0.99  # at 1 there are no bounds


def benchmark_shares(
    contrast: Contrast, columns: list[Hashable], method: Recipe, reader: Reader
) -> tuple[float, float]:
    """The gains of Chernozhukov et al. (2022), from a fit without `columns` by a `method` that
    may exclude more phrases: in the outcome's explained variance, and in the Riesz representer's."""
    fit, study = contrast.fit, contrast.fit.study
    same_text = method.exclusions() == fit.method.exclusions()
    known, frame = study.corpus if same_text else None, study.confounders.drop(columns=columns)
    schema, covariates = read_confounders(frame, reader, known, study.subjects)
    short = replace(study, schema=schema, sample=replace(study.sample, covariates=covariates))
    refit = cross_fit(short, method, len(fit.repeats[0].trained), len(fit.repeats))
    # Both are judged on the same outcomes, even where those are stand-ins.
    refit = replace(refit, study=short)
    noise, representer = (own.mean() for own in contrast.sensitivity_moments)
    short_noise, short_representer = (
        own.mean() for own in replace(contrast, fit=refit).sensitivity_moments
    )
    gains = np.clip([short_noise / noise - 1, representer / short_representer - 1], 0, MAX_SHARE)
    return float(gains[0]), float(gains[1])
