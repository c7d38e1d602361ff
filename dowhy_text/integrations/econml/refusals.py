"""The fits of an EconML learner whose figures could not be made right."""

from __future__ import annotations

import warnings

import numpy as np
from econml.inference import BootstrapInference

from dowhy_text.arrays import Array
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.estimation.identification import find_violation, lacks_overlap
from dowhy_text.integrations.callers import caller_variables
from dowhy_text.results.giveaways import (
    describe_giveaways,
    describe_never_treated,
    find_giveaways,
    split_never_treated,
)

MAX_UNSEEN_ERROR = 0.4  # of the standard error: an interval without it still covers 93%


def check_folds(folds: list[tuple[Array, Array]], n_rows: int) -> None:
    held_out = np.concatenate([test for _, test in folds])
    if len(folds) < 2 or len(held_out) != n_rows:
        raise ValueError(
            "Every row must be held out once, as a model predicts its own training rows too well. "
            "Give the learner cv=5, or folds that cover all rows."
        )


def check_identified(fit: CrossFit, control: int) -> None:
    """Warn of text that gives a column away, and refuse an effect that is not identified."""
    study = fit.study
    giveaways, never = split_never_treated(study, find_giveaways(study, fit.leaks), control)
    for concern in describe_giveaways(giveaways, False) + describe_never_treated(never, False):
        warnings.warn(concern, stacklevel=2)
    lacking = lacks_overlap(fit.predictions.propensity, study.sample.shares)
    without_overlap = float(np.mean(lacking.mean(axis=1) > study.design.dispensable_arms))
    if violation := find_violation(study.sample, fit.predictions, without_overlap, fit.leaks):
        raise ValueError(violation.message(giveaways.empty and not never.empty))


def check_inference(contrasts: list[Contrast]) -> None:
    """Resampling cannot show the allowances."""
    inference = caller_variables("econml._cate_estimator", "call").get("inference")
    if isinstance(inference, BootstrapInference) and any(
        contrast.allowance > MAX_UNSEEN_ERROR * contrast.inference.std_error
        for contrast in contrasts
    ):
        raise ValueError(
            "A bootstrap interval would be too narrow here: the text may hold confounding that "
            "the models missed, and resampling cannot show that error. Leave inference= out."
        )
