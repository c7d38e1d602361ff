"""The estimate that DoWhy users get."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from dowhy.causal_estimator import CausalEstimate, CausalEstimator

from dowhy_text.arrays import Array
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.inputs.documents import as_list
from dowhy_text.integrations.dowhy.subgroups import CHOICES, subgroup_values
from dowhy_text.results.result import Result
from dowhy_text.results.subgroup_table import subgroup_table
from dowhy_text.stats.scores import Inference
from dowhy_text.storage.learner_effects import LearnerEffects

MAX_SUBGROUPS = 500
type Splits = Hashable | pd.Series | Sequence[Hashable | pd.Series]


class TextEstimate(Result, CausalEstimate):
    """What `estimate_effect` returns: a `CausalEstimate` with a rationale and diagnostics.

    Annotate a variable with it, and an editor can complete its members. Print it for a summary.

    Attributes
    ----------
    value : float
        The effect, or nan if it is not identified. `scale` says what kind of difference it is.

    Examples
    --------
    >>> estimate: TextEstimate = model.estimate_effect(estimand, "backdoor.catr")
    >>> list(estimate.summary)
    ['effect', 'std_error', 'ci_low', 'ci_high', 'p_value']
    """

    def __init__(self, data: pd.DataFrame, contrast: Contrast, estimator: Any) -> None:
        Result.__init__(self, contrast)
        estimand, study = estimator._target_estimand, contrast.fit.study
        CausalEstimate.__init__(
            self,
            data=data.copy(deep=False),  # pandas copies it if either is written to
            treatment_name=estimand.treatment_variable,
            outcome_name=estimand.outcome_variable,
            estimate=contrast.inference.value,
            target_estimand=estimand,
            realized_estimand_expr=f"{study.outcome_name} ~ {study.arms.name} | "
            + " + ".join(map(str, study.confounders.columns)),
            control_value=estimator._control_value,
            treatment_value=estimator._treatment_value,
        )
        del self.conditional_estimates  # computed when first read, which refuters never do
        self.add_estimator(estimator)
        self._users_frame = data

    def _bootstrapped(self, for_test: bool = False) -> Inference | None:
        estimator = self.estimator
        if for_test and estimator._significance_test == "bootstrap":
            return estimator.bootstrapped(estimator.num_null_simulations)
        return estimator.bootstrapped() if estimator._confidence_intervals == "bootstrap" else None

    def _learner_effects(self) -> LearnerEffects | None:
        return self.estimator.learner_effects(self._data)

    def _interval_method(self) -> str:
        resampled = self.estimator._confidence_intervals == "bootstrap"
        return f"bootstrap, {self.estimator.num_simulations:,} refits" if resampled else ""

    def _in_fitted_order(self, data: pd.DataFrame, names: list[Any]) -> pd.DataFrame:
        """`data`, with any columns added since the fit; or if its rows have moved, our copy."""
        if self.estimator.fitted_rows.are_in(data):
            return data
        added = [by.name for by in names if isinstance(by, pd.Series)] or [
            name for name in names if name in data and name not in self._data
        ]
        if added:
            raise ValueError(
                f"The data was sorted or edited after the fit, so the new columns {added} cannot "
                "be matched to its rows. Estimate again."
            )
        return self._data

    def _data_with(self, names: list[Any]) -> pd.DataFrame:
        return self._in_fitted_order(self._users_frame, names)

    @cached_property
    def cate_estimates(self) -> Array:
        """Each row's predicted effect.

        Returns
        -------
        numpy.ndarray
            One for each row of the data, in its order, whatever the target; or for each new row.
        """
        return self.estimator.row_effects(self._data)

    @property
    def _modifiers(self) -> list[Any]:
        text = self.contrast.fit.study.schema.text
        return [name for name in self.estimator._effect_modifier_names if name not in text]

    @cached_property
    def conditional_estimates(self) -> pd.Series | None:
        """The effect in each subgroup of the effect modifiers, if DoWhy was asked for those.

        Returns
        -------
        pandas.Series or None
        """
        wanted = (
            self.estimator.need_conditional_estimates and self.contrast.estimand.new_rows is None
        )
        if not (wanted and self._modifiers):
            return None
        quantiles = self.estimator.num_quantiles_to_discretize_cont_cols
        if self._subgroups(self._modifiers, quantiles).ngroups > MAX_SUBGROUPS:
            return None
        return self.estimate_conditional_effects(num_quantiles=quantiles)

    def _subgroups(self, names: list[Any], num_quantiles: int) -> Any:
        data, study = self._data_with(names), self.contrast.fit.study
        keys = [
            pd.qcut(column.astype(float), num_quantiles, duplicates="drop")
            if pd.api.types.is_numeric_dtype(column) and column.nunique() > num_quantiles
            else column
            for column in (subgroup_values(by, data, study) for by in names)
        ]
        return pd.Series(np.arange(len(data))).groupby(keys, observed=True, dropna=False)

    def effects_by(
        self,
        columns: Splits = None,
        num_quantiles: int = CausalEstimator.NUM_QUANTILES_TO_DISCRETIZE_CONT_COLS,
    ) -> pd.DataFrame:
        """Estimate the effect and its interval in subgroups.

        Parameters
        ----------
        columns : column, phrase, Series or a list of these, optional
            What to split by; by default the effect modifiers.
        num_quantiles : int, default 5
            Numbers with more values are cut into this many groups.

        Returns
        -------
        pandas.DataFrame
            By subgroup, with the columns of `summary` and its `rows`. `p_interaction` tests
            whether all have one effect. A risk adds each arm's events; and with any outcome that
            is never negative, there is the `ratio`, with its own interval and test.

        Examples
        --------
        >>> estimate.effects_by("cellulitis").index.tolist()
        [False, True]
        """
        study, names = self.contrast.fit.study, as_list(columns) or self._modifiers
        if not names:
            raise ValueError(f"There is nothing to split by. {CHOICES}")
        if self.contrast.estimand.new_rows is not None:
            raise ValueError(
                "For new rows, group cate_estimates, or pass each subgroup as target_units."
            )
        subgroups = self._subgroups(names, num_quantiles)
        if subgroups.ngroups > MAX_SUBGROUPS:
            raise ValueError(
                f"{subgroups.size().index.names} make {subgroups.ngroups:,} subgroups; the limit "
                f"is {MAX_SUBGROUPS}."
            )
        numbers = subgroups.ngroup().to_numpy()
        members = [study.for_sample(1.0 * (numbers == n)) for n in range(subgroups.ngroups)]
        return subgroup_table(self.contrast, members).set_index(subgroups.size().index)

    def estimate_conditional_effects(
        self,
        effect_modifiers: Splits = None,
        num_quantiles: int = CausalEstimator.NUM_QUANTILES_TO_DISCRETIZE_CONT_COLS,
    ) -> pd.Series:
        """Estimate the effect in subgroups, under DoWhy's name for that.

        Parameters
        ----------
        effect_modifiers, num_quantiles
            As for `effects_by`.

        Returns
        -------
        pandas.Series
            The effects alone.
        """
        return self.effects_by(effect_modifiers, num_quantiles).effect

    def interpret(self, method_name: str | None = None, **kwargs: Any) -> None:
        """Print the estimate, its rationale and any concerns, in sentences.

        Parameters
        ----------
        method_name : str, optional
            One of DoWhy's interpreters, to use instead. `kwargs` are for it.
        """
        if method_name is not None:
            CausalEstimate.interpret(self, method_name, **kwargs)
        else:
            print(
                self.explanation(), self.rationale.summary(), *self.diagnostics.concerns(), sep="\n"
            )

    def __str__(self) -> str:
        text = Result.__str__(self)
        if self.conditional_estimates is not None:
            text += f"\n\nConditional effects\n{self.conditional_estimates.to_string()}"
        if self.effect_strength is not None:
            share = self.effect_strength["fraction-effect"]
            text += f"\nShare of the unadjusted difference: {share:.3g}"
        return text
