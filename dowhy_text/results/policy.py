"""The value of treating where the predicted benefit passes the cost."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.estimation.contrast import DIFFERENCE, Contrast
from dowhy_text.inputs.alignment import aligned
from dowhy_text.options import suggestion
from dowhy_text.results.heterogeneity import final_stage
from dowhy_text.results.measures import BOUNDS, frame_of
from dowhy_text.stats.scores import Inference, Score, standard_error, weighted_mean


def read_costs(cost: Any, data: pd.DataFrame) -> Array:
    """One for each row."""
    if isinstance(cost, str):
        if cost not in data:
            raise ValueError(f"The cost {cost!r} is not a column.{suggestion(cost, data.columns)}")
        cost = data[cost]
    given = pd.Series([cost] * len(data)) if np.ndim(cost) == 0 else aligned(cost, data, "cost")
    costs = pd.to_numeric(given, errors="coerce").to_numpy(float, na_value=np.nan)
    if not np.isfinite(costs).all():
        raise ValueError(
            "cost must be a finite number, or one for each row, in the outcome's units."
        )
    return costs


class Policy:
    """What `estimate.policy` returns. Each row is decided by a model that was not fitted to it.

    For new rows, treat where `estimate.model.effect(rows)` passes the cost.

    Examples
    --------
    >>> 0 <= estimate.policy(cost=1).share <= 1
    True
    """

    def __init__(self, contrast: Contrast, costs: Array, lower_is_better: bool) -> None:
        self._contrast, stage = final_stage(contrast)
        self._costs = contrast.fit.study.for_sample(costs)
        self._sign = -1 if lower_is_better else 1
        self._treated = self._sign * stage.held_out[:, contrast.pair] @ DIFFERENCE > self._costs

    @property
    def treated(self) -> pd.Series:
        """Whom the rule treats.

        Returns
        -------
        pandas.Series
            True or False for each row of the data.
        """
        study = self._contrast.fit.study
        return pd.Series(study.for_rows(self._treated), study.confounders.index, name="treated")

    @property
    def share(self) -> float:
        """The share of the target population that it treats.

        Returns
        -------
        float
        """
        return self._share_of(self._treated).value

    def _share_of(self, rows: Array) -> Score:
        return weighted_mean(1.0 * rows, self._contrast.members, self._contrast.members)

    def _gain(self, rows: Array, direction: int) -> Inference:
        """For each member, from treating (1) or sparing (-1) some rows."""
        contrast, share = self._contrast, self._share_of(rows).value
        plain, members = contrast.without_extrapolation.score, contrast.members
        members = members / members.mean()
        benefits = self._sign * (plain.influence + members * plain.value)
        terms = rows * (benefits - members * self._costs)
        gain = Score(float(terms.mean()), terms - members * terms.mean())
        # The correction is taken to be the same in every row, and so is its error.
        gain += (contrast.score - plain) * (self._sign * share)
        found = contrast.infer(gain * direction, direction * self._sign * share * DIFFERENCE)
        # The rule was learned from these rows' errors too, and a bias may differ from row to row.
        # Both are allowed for as if they could vary by the standard error of the average effect.
        uneven = contrast.inference.std_error * np.sqrt(max(share * (1 - share), 0))
        return replace(found, std_error=float(np.hypot(found.std_error, uneven)))

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The share treated, and the gains, with intervals that take the rule as given.

        Returns
        -------
        pandas.DataFrame
            A gain is net of the cost, in the outcome's units, for each row of the population.
        """
        share, study = self._share_of(self._treated), self._contrast.fit.study
        error = standard_error(share.influence, study.groups)
        rows = {
            "share treated": replace(self._contrast.inference, value=share.value, std_error=error),
            "gain over treating no one": self._gain(self._treated, 1),
            "gain over treating everyone": self._gain(~self._treated, -1),
        }
        table = (
            (frame_of(rows) + 0.0).drop(columns="p_value").rename(columns={"effect": "estimate"})
        )
        table.loc["share treated", BOUNDS] = table.loc["share treated", BOUNDS].clip(0, 1)
        return table

    def __repr__(self) -> str:
        return self.summary.to_string(float_format="{:.3g}".format)
