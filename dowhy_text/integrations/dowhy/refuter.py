"""The residual-HSIC test as a DoWhy refuter."""

from __future__ import annotations

import copy
from typing import Any

import pandas as pd
from dowhy.causal_estimator import CausalEstimate
from dowhy.causal_refuter import CausalRefutation, CausalRefuter

from dowhy_text.estimation.contrast import Contrast
from dowhy_text.inputs.documents import as_list, is_free_text, text_columns
from dowhy_text.inputs.dose import looks_continuous
from dowhy_text.integrations.dowhy.estimate import TextEstimate
from dowhy_text.integrations.dowhy.estimator import CATREstimator
from dowhy_text.options import suggestion
from dowhy_text.results.audit import Audit, audit_fit, check_refutable, check_test

_OPTIONS = ("text", "groups", "test", "significance_level")
_HOST_OPTIONS = ("n_jobs", "verbose", "random_seed", "random_state")  # the test is not random


class HsicRefutation(CausalRefutation):
    def __init__(self, effect: float, audit: Audit) -> None:
        super().__init__(effect, effect, "Refute: residual HSIC")
        self.audit, self.words = audit, audit.words
        self.add_significance_test_results(
            {
                "p_value": audit.p_value,
                "is_statistically_significant": audit.refuted,
                "hsic": audit.hsic,
                "phrase_p_value": audit.phrase_p_value,
                "diffuse_p_value": audit.diffuse_p_value,
                "meaning_p_value": audit.meaning_p_value,
            }
        )

    def interpret(self, method_name: Any = None, **kwargs: Any) -> None:
        print(self.audit.verdict())

    def __str__(self) -> str:
        return (
            f"{self.refutation_type}\nEstimated effect: {self.estimated_effect}\n{self.audit!r}\n"
        )

    __repr__ = __str__


def _tabular_contrast(
    data: pd.DataFrame, estimand: Any, estimate: CausalEstimate, groups: Any
) -> Contrast:
    """Cross-fit the columns that another estimator adjusted for, to get held-out residuals."""
    if not str(estimand.identifier_method or "backdoor").startswith(
        ("backdoor", "general_adjustment")
    ):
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
    values = as_list(estimate.treatment_value)[0], estimate.control_value
    if looks_continuous(treatment := data[estimand.treatment_variable[0]]):
        values = treatment.max(), treatment.min()  # a slope's 1 and 0 need not be among the doses
    return estimator.fit(frame).estimate_effect(frame, *values).contrast


def refute_residual_hsic(
    data: pd.DataFrame,
    target_estimand: Any,
    estimate: CausalEstimate,
    text: Any = None,
    groups: Any = None,
    test: str = "text",
    significance_level: float = 0.05,
    **_: Any,
) -> HsicRefutation:
    """Does the text hold a confounder that `estimate` missed? For DoWhy's `refute_estimate`.

    `text` defaults to the estimate's own text, or else to the data's obvious text column.
    `groups` is for estimates of other estimators; ours remember theirs.
    """
    check_test(test, significance_level)
    check_refutable(estimate.value)
    if isinstance(estimate, TextEstimate):
        data = estimate.in_fitted_order(data, as_list(text))
    own_text = estimate.contrast.fit.study.schema.text if isinstance(estimate, TextEstimate) else []
    columns = (
        own_text
        if text is None and own_text
        else text_columns(data, "auto" if text is None else text)
    )
    if not isinstance(estimate, TextEstimate):
        contrast = _tabular_contrast(data, target_estimand, estimate, groups)
    elif groups is not None:
        raise ValueError("Pass groups to estimate_effect, so that the folds respect them too.")
    else:
        contrast = estimate.contrast
    other = None if columns == own_text else data[columns]
    return HsicRefutation(
        estimate.value, audit_fit(contrast.fit, contrast.pair[0], other, test, significance_level)
    )


class ResidualHsic(CausalRefuter):
    """`method_name="residual_hsic"`; the options are those of `refute_residual_hsic`."""

    def __init__(
        self, data: pd.DataFrame, identified_estimand: Any, estimate: CausalEstimate, **options: Any
    ) -> None:
        super().__init__(data, identified_estimand, estimate)
        for name in set(options) - {*_OPTIONS, *_HOST_OPTIONS}:
            raise ValueError(
                f"{name!r} is not an option of residual_hsic.{suggestion(name, _OPTIONS)} The "
                f"options are {', '.join(_OPTIONS)}."
            )
        self._options = options

    def refute_estimate(self, show_progress_bar: bool = False) -> HsicRefutation:
        # No `add_refuter`, by which DoWhy's own refutations hold all the data.
        return refute_residual_hsic(
            self._data, self._target_estimand, self._estimate, **self._options
        )
