"""Whether the adjustment worked, for a continuous treatment."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score

from dowhy_text.estimation.dose_contrast import DoseContrast
from dowhy_text.estimation.identification import MAX_WITHOUT_OVERLAP
from dowhy_text.options import check_choice
from dowhy_text.results.curves import doses_to_show
from dowhy_text.results.diagnostics import Diagnostics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOTS = ("support", "overlap", "balance", "estimators", "stability")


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
            "expected_outcome": dose.own(self._predictions.adjusted),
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
        supported = [contrast.obstacle_at(dose) is None for dose in doses]
        return table.assign(supported=supported).rename_axis("dose")

    @cached_property
    def overlap(self) -> pd.DataFrame:
        """`support` at the two compared doses."""
        return self.support.loc[list(self._contrast.doses)]

    @property
    def extreme_propensity_share(self) -> float:
        """The share of rows for which one of the two doses is all but ruled out."""
        return self._contrast.share_without_overlap

    @cached_property
    def estimators(self) -> pd.DataFrame:
        rows = {"unadjusted": self._contrast.unadjusted, "aipw": self._contrast.inference}
        return pd.DataFrame({name: own.row() for name, own in rows.items()}).T.rename_axis(
            "estimator"
        )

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
        from dowhy_text.results.curve_plots import plot_support

        check_choice("kind", kind, PLOTS)
        if kind in ("support", "overlap"):
            return plot_support(self.support, MAX_WITHOUT_OVERLAP, str(self._study.arms.name))
        return super().plot(kind)

    def __repr__(self) -> str:
        sizes = " and ".join(
            f"{own.effective_size:,.0f} of {own.rows:,} rows {own.Index}"
            for own in self.weights.itertuples()
        )
        lacking = np.count_nonzero(~self.support.supported)
        return (
            f"Effective sample size {sizes}; {lacking or 'none'} of the curve's "
            f"{len(self.support)} doses lack support"
        )
