"""The residual-HSIC and negative-control tests as DoWhy refuters."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from dowhy.causal_estimator import CausalEstimate
from dowhy.causal_identifier import IdentifiedEstimand
from dowhy.causal_refuter import CausalRefutation, CausalRefuter

from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.inputs.documents import as_list, is_free_text, text_columns
from dowhy_text.integrations.dowhy.estimate import TextEstimate
from dowhy_text.integrations.dowhy.estimation import RowValues
from dowhy_text.integrations.dowhy.estimator import ADJUSTING_METHODS
from dowhy_text.integrations.dowhy.methods import CATREstimator
from dowhy_text.methods.base import TextColumns
from dowhy_text.options import check_number, refuse_unknown, suggestion
from dowhy_text.results.audit import Audit, audit_fit, check_refutable, check_test
from dowhy_text.results.negative_control import NegativeControls, try_controls

_HOST_OPTIONS = ("n_jobs", "verbose", "random_seed", "random_state")  # the tests are not random


class Refutation(CausalRefutation):
    """What the "residual_hsic" and "negative_control" refuters return. It holds no document.

    Attributes
    ----------
    audit : Audit or NegativeControls
        The test's own result, with `p_value`, `refuted` and `verdict()`.
    words : pandas.DataFrame
        Of "residual_hsic": the phrases that best explain both residuals.
    effects : pandas.DataFrame
        Of "negative_control": the effect on each control.
    refutation_result : dict
        DoWhy's, with "p_value" and "is_statistically_significant".
    """

    words: pd.DataFrame
    effects: pd.DataFrame

    def __init__(self, name: str, effect: float, audit: Audit | NegativeControls) -> None:
        super().__init__(effect, effect, f"Refute: {name}")
        self.audit = audit
        result = {"p_value": audit.p_value, "is_statistically_significant": audit.refuted}
        self.add_significance_test_results(result)

    def interpret(self, method_name: Any = None, **kwargs: Any) -> None:
        """Print the verdict.

        Parameters
        ----------
        method_name, **kwargs
            DoWhy's, and unused.
        """
        print(self.audit.verdict())

    def __str__(self) -> str:
        return f"{self.refutation_type}\nEstimated effect: {self.estimated_effect}\n{self.audit}\n"

    __repr__ = __str__


def _tabular_fit(
    data: pd.DataFrame, estimand: Any, estimate: CausalEstimate, groups: RowValues
) -> CrossFit:
    """Cross-fit the columns that another estimator adjusted for, to get held-out residuals."""
    if not str(estimand.identifier_method or "backdoor").startswith(ADJUSTING_METHODS):
        raise ValueError("residual_hsic checks backdoor estimates only.")
    estimand = copy.deepcopy(estimand)
    # DoWhy's own estimators one-hot free text, which adjusts for nothing.
    names = [name for name in estimand.get_adjustment_set() or [] if not is_free_text(data[name])]
    modifiers = getattr(estimate.estimator, "_effect_modifier_names", None) or []
    names += [name for name in modifiers if name not in names and not is_free_text(data[name])]
    estimand.set_identifier_method("backdoor")
    estimand.set_backdoor_variables([*names, "(intercept)"])
    frame = data.assign(**{"(intercept)": 1})
    estimator = CATREstimator(estimand, text=None, groups=groups).get_new_estimator_object(estimand)
    return estimator.fit(frame)._fitted


def refute_residual_hsic(
    data: pd.DataFrame,
    target_estimand: IdentifiedEstimand,
    estimate: CausalEstimate,
    text: TextColumns = None,
    groups: RowValues = None,
    test: Literal["text", "permutation"] = "text",
    significance_level: float = 0.05,
    **_: object,
) -> Refutation:
    """Test whether the text holds a confounder that an estimate missed.

    This is `method_name="residual_hsic"`, for DoWhy's functional API.

    Parameters
    ----------
    data, target_estimand, estimate
        As DoWhy passes them. The estimate may come from any backdoor estimator.
    text : column or list of columns, optional
        By default the estimate's own text, or else the data's obvious text column.
    groups : column, Series or array, optional
        For estimates of other estimators; ours remember theirs.
    test : {"text", "permutation"}
        "permutation" is the CATR paper's test, which looks at the two residuals alone.
    significance_level : float, default 0.05
        A smaller p-value refutes the estimate.

    Returns
    -------
    Refutation

    Examples
    --------
    >>> model.refute_estimate(estimand, estimate, "residual_hsic").audit.refuted
    False
    """
    check_test(test, significance_level)
    check_refutable(estimate.value)
    if not isinstance(estimate, TextEstimate):
        documents = data[text_columns(data, "auto" if text is None else text)]
        fit = _tabular_fit(data, target_estimand, estimate, groups)
        arms, value = fit.study.arms, as_list(estimate.treatment_value)[0]
        # Only between two arms do the residuals depend on which is the treated one.
        treated = arms.code(value, "treatment_value") if len(arms.labels) == 2 else 0
    elif groups is not None:
        raise ValueError("Pass groups to estimate_effect, so that the folds respect them too.")
    else:
        data = estimate._in_fitted_order(data, as_list(text))
        fit, treated = estimate.contrast.fit, estimate.contrast.pair[0]
        fitted = fit.study.schema.text
        has_vectors = fit.study.schema.embedding is not None
        columns = text_columns(data, (fitted or "auto") if text is None else text, has_vectors)
        documents = None if columns == fitted else data[columns]
    audit = audit_fit(fit, treated, documents, test, significance_level)
    refutation = Refutation("residual HSIC", estimate.value, audit)
    refutation.words = audit.words
    for name in ("hsic", "phrase_p_value", "diffuse_p_value", "meaning_p_value"):
        refutation.refutation_result[name] = getattr(audit, name)
    return refutation


def refute_negative_control(
    data: pd.DataFrame,
    target_estimand: IdentifiedEstimand,
    estimate: TextEstimate,
    outcomes: Hashable | Sequence[Hashable] = None,
    significance_level: float = 0.05,
    **_: object,
) -> Refutation:
    """Test the estimate's adjustment on outcomes that treatment cannot change.

    This is `method_name="negative_control"`, for DoWhy's functional API. Each control's effect is
    estimated on the same rows, folds and weights. One that is not zero shows hidden confounding.

    Parameters
    ----------
    data, target_estimand, estimate
        As DoWhy passes them. The estimate must come from one of this package's estimators.
    outcomes : column or list of columns
        Numbers or booleans that share the outcome's confounders, and are known in every row.
    significance_level : float, default 0.05
        For all controls together.

    Returns
    -------
    Refutation
        Its `new_effect` is the effect on the control with the smallest p-value.

    Examples
    --------
    >>> frame["seen_before"] = frame.index % 3 == 0
    >>> test = model.refute_estimate(estimand, estimate, "negative_control", outcomes="seen_before")
    >>> test.audit.refuted
    False
    """
    check_number("significance_level", significance_level, positive=True, below=1)
    if not isinstance(estimate, TextEstimate):
        raise ValueError(
            "negative_control tries an estimate's own folds and weights, so it needs one from "
            "backdoor.catr, backdoor.ctam or backdoor.text_econml. Without text, pass text=None."
        )
    check_refutable(estimate.value)
    if not (names := as_list(outcomes)):
        raise ValueError('Name outcomes that treatment cannot change, as in outcomes=["fracture"].')
    for name in names:
        if not isinstance(name, Hashable):
            raise ValueError("outcomes takes the names of columns. Add the control to the data.")
        if name not in data:
            raise ValueError(f"The outcome {name!r} is not a column.{suggestion(name, data)}")
    data = estimate._in_fitted_order(data, names)
    controls = try_controls(estimate.contrast, data[names], significance_level)
    refutation = Refutation("negative control", estimate.value, controls)
    refutation.effects = effects = controls.effects
    refutation.new_effect = float(effects.effect.iloc[np.argmin(effects.p_value)])
    return refutation


class _Refuter(CausalRefuter):
    test: ClassVar[Callable[..., Refutation]]

    def __init__(
        self, data: pd.DataFrame, identified_estimand: Any, estimate: CausalEstimate, **options: Any
    ) -> None:
        super().__init__(data, identified_estimand, estimate)
        test, self._options = type(self).test, options
        known = list(inspect.signature(test).parameters)[3:-1]
        refuse_unknown(
            set(options) - {*_HOST_OPTIONS}, known, test.__name__.removeprefix("refute_")
        )

    def refute_estimate(self, show_progress_bar: bool = False) -> Refutation:
        # No `add_refuter`, by which DoWhy's own refutations hold all the data.
        return type(self).test(self._data, self._target_estimand, self._estimate, **self._options)


class ResidualHsic(_Refuter):
    test = refute_residual_hsic


class NegativeControl(_Refuter):
    test = refute_negative_control
