"""The rationale, diagnostics and residual-HSIC test of a fitted EconML learner."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from econml._cate_estimator import BaseCateEstimator
from numpy.typing import ArrayLike

from dowhy_text.arrays import Array
from dowhy_text.estimation.crossfit import CrossFit, Repeat
from dowhy_text.estimation.study import Study, read_study
from dowhy_text.inputs.alignment import INDEXED, aligned
from dowhy_text.inputs.groups import read_groups
from dowhy_text.integrations.econml.columns import as_array, as_frame
from dowhy_text.integrations.econml.final_stage import average_effect, kept_rows
from dowhy_text.integrations.econml.models import OutcomeModel, fingerprint
from dowhy_text.results.audit import Audit, audit_fit, check_refutable
from dowhy_text.results.result import Result

_DIFFERENT = "Pass the same Y, T, X and W, in the same order, as the learner was fitted on."


def fold_models(learner: Any) -> list[list[OutcomeModel]]:
    """The outcome model of each fold of each of the learner's iterations."""
    for holder in (learner, getattr(learner, "drlearner_", None)):
        for name in ("models_regression", "models_y"):
            models = getattr(holder, name, None)
            if models and isinstance(models[0][0], OutcomeModel):
                return models
    raise ValueError("Pass a learner that was built with **nuisance_models(...) and then fitted.")


def _repeat(models: list[OutcomeModel], study: Study) -> Repeat:
    held_out, trained = models[0].held_out_, [model.joint_.trained for model in models]
    parts = [
        fold.model.predict(study.sample.covariates.take(rows))
        for fold, rows in zip(trained, held_out, strict=True)
    ]
    return Repeat.of(study.sample, held_out, trained, parts)


def _kept_rows(learner: Any, fit: CrossFit) -> Array:
    """The rows that the learner did not trim, by the propensities that its final stage saw."""
    served = [CrossFit(fit.study, fit.method, [one]).served_propensity for one in fit.repeats]
    combine: Any = np.median if getattr(learner, "mc_agg", None) == "median" else np.mean
    kept = kept_rows(learner, fit.study.for_rows(combine(served, axis=0)))
    return fit.study.for_sample(1.0 * kept)


class Explanation(Result):
    """What `explain` returns. Its estimate is the AIPW average on the learner's own folds."""

    @cached_property
    def refutation(self) -> Audit:
        """The residual-HSIC test of the learner's nuisance models.

        Returns
        -------
        Audit
        """
        check_refutable(self.contrast.inference.value)
        return audit_fit(self.contrast.fit, self.contrast.pair[0])

    def __str__(self) -> str:
        testable = self.contrast.sample.covariates.has_text and not self.contrast.violation
        return super().__str__() + (f"\nResidual HSIC, {self.refutation!r}" if testable else "")


def _confounders(X: Any, W: Any, columns: pd.Index) -> pd.DataFrame:
    """As EconML handed them over, with the names and the index that it lost."""
    parts = [pd.DataFrame(part) for part in (X, W) if part is not None]
    names = [name for part in parts for name in part.columns]
    if len(names) != len(columns) or len({len(part) for part in parts}) > 1:
        raise ValueError(_DIFFERENT)
    frame = as_frame(np.hstack([as_array(part) for part in parts]))
    if isinstance(columns, pd.RangeIndex) and len(set(names)) == len(names):
        columns = pd.Index(names)  # the fit had none
    return frame.set_axis(columns, axis=1).set_axis(parts[-1].index)


def _check_same_order(arguments: dict[str, Any]) -> None:
    """EconML matched them by position, which is wrong if one was sorted and another was not."""
    indexes = {name: given.index for name, given in arguments.items() if isinstance(given, INDEXED)}
    for (name, index), (other_name, other) in combinations(indexes.items(), 2):
        if not index.equals(other) and index.isin(other).all() and other.isin(index).all():
            raise ValueError(
                f"{name} and {other_name} have their rows in different orders, and EconML matches "
                f"rows by position. {_DIFFERENT} If those differed too, sort them and fit again."
            )


def _column(values: Any, frame: pd.DataFrame, name: str) -> pd.Series:
    """By position, as in the learner's fit."""
    return aligned(values, np.arange(len(frame)), name)


def _groups(groups: Any, frame: pd.DataFrame, model: OutcomeModel) -> pd.Series | None:
    fitted = None if model.groups_ is None else pd.Series(model.groups_, name="groups")
    if groups is None:
        return fitted
    given = _column(groups, frame, "groups")
    if fitted is None or not np.array_equal(read_groups(given), fitted):
        raise ValueError(
            "The learner was not fitted with these groups, so its folds may have parted them. "
            "Pass the same groups to its fit."
        )
    return given


def explain(
    learner: BaseCateEstimator,
    Y: ArrayLike,
    T: ArrayLike,
    *,
    X: ArrayLike | None = None,
    W: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    T0: object = None,
    T1: object = None,
) -> Explanation:
    """Get the rationale, diagnostics and refutation of a fitted learner, with no new training.

    Parameters
    ----------
    learner : EconML learner
        Built with `nuisance_models`, and fitted.
    Y, T, X, W, sample_weight : array-like
        As its `fit` had them, since a learner does not keep its data.
    groups : array-like, optional
        If given, they must be those of its `fit`.
    T0, T1 : optional
        The arms to compare, by default the learner's first two; or the doses, by default the
        quartiles.

    Returns
    -------
    Explanation

    Examples
    --------
    >>> from econml.dr import LinearDRLearner
    >>> W = frame[["note", "age"]]
    >>> learner = LinearDRLearner(**nuisance_models(), random_state=0).fit(frame.y, frame.t, W=W)
    >>> explain(learner, frame.y, frame.t, W=W).estimand
    'ATE'
    """
    iterations = fold_models(learner)
    first = iterations[0][0]
    arguments = {"Y": Y, "T": T, "X": X, "W": W, "sample_weight": sample_weight, "groups": groups}
    _check_same_order(arguments)
    frame = _confounders(X, W, first.joint_.columns)
    outcome = _column(Y, frame, "Y")
    if getattr(learner, "discrete_outcome", False):
        outcome = outcome == np.unique(outcome)[-1]
    text = [frame.columns[first.joint_.columns.get_loc(name)] for name in first.joint_.schema.text]
    method = copy.copy(first.method_).set_params(text=text or None)
    weights = None if sample_weight is None else _column(sample_weight, frame, "sample_weight")
    columns = frame, _column(T, frame, "T"), outcome, _groups(groups, frame, first), weights
    study = read_study(first.joint_.design, method, *columns, first.joint_.corpus.content)
    if fingerprint(study.sample) != first.fingerprint_:
        raise ValueError(_DIFFERENT)
    if not np.allclose(study.sample.weights, first.weights_):
        raise ValueError(
            "The learner was fitted with other weights, so it is about another population. Pass "
            "explain the same sample_weight as fit, or none if fit had none."
        )

    fit = CrossFit(study, method, [_repeat(models, study) for models in iterations])
    treated, control = study.design.default_comparisons(study, first.joint_.order)[0]
    contrast = average_effect(fit, (treated if T1 is None else T1, control if T0 is None else T0))
    estimand = contrast.estimand.trimmed(_kept_rows(learner, fit))
    return Explanation(replace(contrast, estimand=estimand))
