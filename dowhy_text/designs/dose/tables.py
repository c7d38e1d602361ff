"""The dose-response curve, and whether the adjustment behind it worked."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score

from dowhy_text.arrays import Array
from dowhy_text.designs.dose.contrast import DoseContrast
from dowhy_text.estimation.identification import MAX_WITHOUT_OVERLAP
from dowhy_text.options import check_choice
from dowhy_text.results.diagnostics import Diagnostics
from dowhy_text.results.measures import Measures, curve_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOTS = ("support", "overlap", "balance", "estimators", "stability")
N_DOSES = 41
OUTER_DOSES = 0.025  # the curve leaves out this share at each end, where few rows hold it


def doses_to_show(contrast: DoseContrast) -> Array:
    ends = np.quantile(contrast.dose.values, [OUTER_DOSES, 1 - OUTER_DOSES])
    even = np.linspace(ends[0], ends[1], N_DOSES)
    rounded = even.round(2 - int(np.floor(np.log10(np.ptp(ends) or 1)))).clip(*ends)
    return np.union1d(rounded, contrast.doses)


class DoseMeasures(Measures):
    template, place = "dose.html", "at dose"
    contrast: DoseContrast

    @property
    def table_names(self) -> list[str]:
        return [*super().table_names, "dose_response"]

    @cached_property
    def dose_response(self) -> pd.DataFrame:
        contrast, doses = self.contrast, doses_to_show(self.contrast)
        frame = curve_frame(list(map(contrast.at, doses)), pd.Index(doses, name="dose"), "mean")
        plain = [contrast.unadjusted_smoother.shares(dose) @ contrast.sample.y for dose in doses]
        return frame.assign(unadjusted=plain, supported=frame["mean"].notna())

    def plot(self) -> Figure:
        from dowhy_text.results.plots import plot_dose_response

        names, contrast = (str(self.study.arms.name), str(self.study.outcome_name)), self.contrast
        return plot_dose_response(self.dose_response, list(contrast.doses), *names, contrast.level)


class DoseDiagnostics(Diagnostics):
    """The rows near each of the two compared doses take the place of the two arms."""

    _contrast: DoseContrast

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Each row's dose and outcome, what was expected of them, its fold and its weight."""
        contrast, dose = self._contrast, self._contrast.dose
        columns = {
            "dose": dose.values,
            "outcome": contrast.sample.y,
            "fold": contrast.fit.repeats[0].folds,
            "expected_dose": self._predictions.propensity @ dose.centres,
            "expected_outcome": dose.factual(self._predictions.adjusted),
            "weight": contrast.stabilised_weights,
        }
        return pd.DataFrame(columns, self._study.index)

    @cached_property
    def support(self) -> pd.DataFrame:
        """By dose: the target's rows near it, their effective size after weighting, and the share
        of the target for which the confounders all but rule it out."""
        contrast, doses = self._contrast, doses_to_show(self._contrast)
        columns = ["rows", "effective_size", "ruled_out"]
        table = pd.DataFrame(map(contrast.support, doses), doses, columns)
        supported = [contrast.violation_at(dose) is None for dose in doses]
        return table.assign(supported=supported).rename_axis("dose")

    @cached_property
    def overlap(self) -> pd.DataFrame:
        """`support` at the two compared doses."""
        return self.support.loc[list(self._contrast.doses)]

    @property
    def extreme_propensity_share(self) -> float:
        """The share of rows for which one of the two doses is all but ruled out."""
        return self._contrast.share_without_overlap

    @property
    def _score_names(self) -> list[str]:
        return ["aipw"]

    @property
    def _untreated_arm(self) -> int:
        return 0

    @cached_property
    def fit(self) -> pd.DataFrame:
        """How well the nuisance models predict held-out rows."""
        rows, weights = self.rows, self._study.sample.weights
        scores = {
            f"{name} R²": r2_score(rows[name], rows[f"expected_{name}"], sample_weight=weights)
            for name in ("dose", "outcome")
        }
        return pd.Series(scores, name="model").rename_axis("measure").to_frame()

    def plot(self, kind: str = "support") -> Figure:
        """One of "support" (or "overlap"), "balance", "estimators" and "stability"."""
        from dowhy_text.results.plots import plot_support

        check_choice("kind", kind, PLOTS)
        if kind in ("support", "overlap"):
            return plot_support(self.support, MAX_WITHOUT_OVERLAP, str(self._study.arms.name))
        return super().plot(kind)

    def __repr__(self) -> str:
        sizes = " and ".join(
            f"{near.effective_size:,.0f} of {near.rows:,} rows {near.Index}"
            for near in self.weights.itertuples()
        )
        lacking = np.count_nonzero(~self.support.supported)
        return (
            f"Effective sample size {sizes}; {lacking or 'none'} of the curve's "
            f"{len(self.support)} doses lack support"
        )
