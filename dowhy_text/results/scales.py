"""A result's members for the effect on other scales. Its design's `Measures` computes them."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Literal

import pandas as pd

from dowhy_text.estimation.contrast import Contrast
from dowhy_text.results.measures import Measures

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TIMED = "a time to an event: pass event= and horizon="


class Scales:
    contrast: Contrast

    @cached_property
    def _measures(self) -> Measures:
        return self.contrast.fit.study.design.measures(self.contrast)

    def _table(self, name: str, needs: str) -> pd.DataFrame:
        if name not in self._measures.table_names:
            raise AttributeError(f"{name} needs {needs}.")
        return getattr(self._measures, name)

    @property
    def scale(self) -> str:
        """What kind of difference the effect is.

        Returns
        -------
        str
            Such as "risk difference".
        """
        return self._measures.scale

    @property
    def arm_means(self) -> pd.DataFrame:
        """The target's mean outcome, had all of it been in each arm, or at each of two doses.

        Returns
        -------
        pandas.DataFrame
            By arm, with the columns of `summary`. For a time to an event these are restricted
            means: of survival, or with `cause` of the time lost to it.
        """
        return self._measures.arm_means

    @property
    def ratio(self) -> pd.DataFrame:
        """The risk ratio, which for a time to an event is at the horizon; or the ratio of means.

        Returns
        -------
        pandas.DataFrame
            One row, with the columns of `summary`. `std_error` is that of the logarithm. It is
            nan if an arm has no event.
        """
        return self._measures.ratio

    @property
    def odds_ratio(self) -> pd.DataFrame:
        """The odds ratio of the two arms' risks: marginal, unlike a logistic regression's.

        Returns
        -------
        pandas.DataFrame
            Like `ratio`.
        """
        return self._measures.odds_ratio

    @property
    def hazard_ratio(self) -> pd.DataFrame:
        """The ratio of the arms' adjusted cumulative hazards at the horizon.

        It is marginal, and with `cause` it is cause-specific. If hazards are not proportional,
        it is an average that depends on the horizon.

        Returns
        -------
        pandas.DataFrame
            Like `ratio`.
        """
        return self._table("hazard_ratio", _TIMED)

    @property
    def e_value(self) -> pd.Series:
        """The risk ratio that an unrecorded confounder would need, with treatment and outcome.

        Returns
        -------
        pandas.Series
            That which would explain away the "estimate", and bring its "interval" to no effect.
        """
        return self._measures.e_value

    def contrasts(
        self, scale: Literal["difference", "ratio", "odds_ratio", "hazard_ratio"] = "difference"
    ) -> pd.DataFrame:
        """Compare every two arms, on the estimate's own population.

        Parameters
        ----------
        scale : {"difference", "ratio", "odds_ratio", "hazard_ratio"}
            How to compare them.

        Returns
        -------
        pandas.DataFrame
            A row for each pair. The intervals are not widened for their number.
        """
        return self._measures.contrasts(scale)

    @property
    def survival(self) -> pd.DataFrame:
        """The share of the target that would still be free of the event.

        Returns
        -------
        pandas.DataFrame
            By arm and time: `survival`, `std_error`, and an interval at each time.
        """
        return self._table("survival", f"{_TIMED}. With cause=, use cumulative_incidence")

    @property
    def cumulative_incidence(self) -> pd.DataFrame:
        """The share of the target that would have had the event, despite any competing ones.

        Returns
        -------
        pandas.DataFrame
            By arm and time: `incidence`, `std_error`, and an interval at each time.
        """
        return self._table("cumulative_incidence", _TIMED)

    @property
    def at_horizon(self) -> pd.DataFrame:
        """The two arms' risks of the event by the horizon, and their difference.

        Returns
        -------
        pandas.DataFrame
            Three rows, with the columns of `summary`.
        """
        return self._table("at_horizon", _TIMED)

    @property
    def at_risk(self) -> pd.DataFrame:
        """How many rows were still followed, and free of any event.

        Returns
        -------
        pandas.DataFrame
            Unweighted counts at a few round times, with a column for each arm.
        """
        return self._table("at_risk", _TIMED)

    @property
    def dose_response(self) -> pd.DataFrame:
        """The target's mean outcome, had all of it been given each dose.

        Returns
        -------
        pandas.DataFrame
            By dose: `mean`, its error and interval, the `unadjusted` curve, and whether the dose
            is `supported`. Where it is not, the mean is nan.
        """
        needs = "a numeric treatment with more than 20 values. For fewer, use arm_means"
        return self._table("dose_response", needs)

    def plot(self) -> Figure:
        """Draw the survival, incidence or dose-response curves; or else the arms' means.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self._measures.plot()
