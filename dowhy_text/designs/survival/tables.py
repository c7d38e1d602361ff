"""Doubly robust curves, whose areas are the contrast's restricted means; and what they give."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from dowhy_text.arrays import Array
from dowhy_text.designs.incomplete import Completion, held_out_mean
from dowhy_text.designs.survival.hazards import Hazards
from dowhy_text.designs.survival.outcome import COMPETING, EVENT, TimeToEvent, time_to_event
from dowhy_text.estimation.arm_means import ArmMeans
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.inputs.sample import Sample
from dowhy_text.results.diagnostics import Diagnostics
from dowhy_text.results.measures import BOUNDS, Measures, curve_frame, frame_of
from dowhy_text.stats.hazards import cumulative_hazard
from dowhy_text.stats.ratios import Ratio
from dowhy_text.stats.scores import Score, augmented_mean

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHANCE_ROWS = 25  # so the confounders count for half when they show at five standard errors


class SurvivalMeasures(Measures):
    template, curve_name = "survival.html", "survival"
    mean_name, restricted_name = "restricted mean", "restricted mean survival"
    hazard_name, time_name = "hazard ratio", "the time without the event"

    @property
    def outcome(self) -> TimeToEvent:
        return time_to_event(self.contrast.sample)

    @property
    def event_name(self) -> str:
        return str(self.study.outcome_columns[-1])

    @property
    def horizon(self) -> str:
        return self.outcome.horizon_in_words

    @property
    def scale(self) -> str:
        return f"difference in {self.restricted_name}, up to {self.horizon}"

    def wording(self) -> tuple[str, float, str]:
        subject = f"{self.time_name} ({self.event_name}), up to {self.horizon},"
        return subject, 1, f" {self.outcome.unit}" if self.outcome.unit else ""

    @cached_property
    def _held_out(self) -> list[Array]:
        """Incidences: pseudo-outcomes (rows x causes x steps), and predictions for each arm."""

        def curves(hazards: Completion, rows: Sample) -> tuple[Array, ...]:
            assert isinstance(hazards, Hazards)
            return hazards.curves(rows)[:2]

        return held_out_mean(self.contrast.sample, self.contrast.fit.repeats, curves)

    @cached_property
    def _slopes(self) -> Array:
        """Causes x steps: how far each incidence moves with the restricted mean, when a confounder
        moves both. Those that were missed are taken to act as those that were learned.

        Chance would not do as a guide: by chance, more events mean fewer competing ones, while
        frailty brings more of both. It serves only where next to nothing was learned.
        """
        sample, learned = self.contrast.sample, self.contrast.fit.predictions.outcome.mean(axis=1)
        guide = learned + CHANCE_ROWS / len(sample) * sample.y
        in_arm = sample.weights[:, None] * sample.indicators
        centred = sample.weights * (guide - (guide @ in_arm / in_arm.sum(axis=0))[sample.arms])
        return np.tensordot(centred, self._held_out[0], 1) / (centred @ sample.y or np.inf)

    def _incidence(self, contrast: Contrast, side: int, at: list[tuple[int, int]]) -> list[Score]:
        """One arm's, at some (cause, step) pairs.

        The restricted mean has the method's full models behind it, and the hazards only Cox's.
        What that adds is passed on to the curves.
        """
        pseudo, predicted = self._held_out[0], self._held_out[1][:, contrast.pair[side]]
        weighting = contrast.weights[:, side], contrast.members
        area = self.outcome.restricted_mean
        added = contrast.arm_mean(side) - augmented_mean(area(pseudo), area(predicted), *weighting)
        return [
            augmented_mean(pseudo[:, *point], predicted[:, *point], *weighting)
            + added * self._slopes[point]
            for point in at
        ]

    def risks(self, contrast: Contrast) -> ArmMeans:
        """Of the event by the horizon."""
        (treated,), (control,) = (self._incidence(contrast, side, [(0, -1)]) for side in (0, 1))
        return ArmMeans(contrast, treated, control, (self._slopes[0, -1],) * 2)

    def hazard_ratio_of(self, contrast: Contrast) -> Ratio:
        hazards, slopes = [], []
        for side in (0, 1):
            points = self._incidence(contrast, side, list(np.ndindex(self._slopes.shape)))
            value, gradient = cumulative_hazard(
                np.reshape([point.value for point in points], self._slopes.shape)
            )
            hazards.append(Score(value, gradient.ravel() @ [point.influence for point in points]))
            slopes.append(float(np.vdot(gradient, self._slopes)))
        means = ArmMeans(contrast, hazards[0], hazards[1], (slopes[0], slopes[1]))
        return self.ratio_if_defined(means)

    def _curve(self, contrast: Contrast, side: int) -> pd.DataFrame:
        times = self.outcome.times
        points = self._incidence(contrast, side, [(0, step) for step in range(len(times))])
        inferences = [
            ArmMeans(contrast, point, point, (slope, slope)).mean(side)
            for point, slope in zip(points, self._slopes[0], strict=True)
        ]
        frame = curve_frame(inferences, pd.Index(times, name="time"), "incidence")
        if not contrast.violation:
            # A doubly robust curve can fall a little. The nearest that never does is closer to the
            # truth, and has the same area (Westling, van der Laan and Carone, 2020).
            widths = np.r_[np.diff(times), 1e-9 * times[-1]]
            for name in ("incidence", *BOUNDS):
                frame[name] = isotonic_regression(frame[name], weights=widths).x.clip(0, 1)
        return frame

    @property
    def table_names(self) -> list[str]:
        added = "at_horizon", "hazard_ratio", "at_risk", "cumulative_incidence", self.curve_name
        return [*super().table_names, *added]

    @cached_property
    def cumulative_incidence(self) -> pd.DataFrame:
        frames = {arm: self._curve(*place) for arm, place in self.by_arm.items()}
        return pd.concat(frames, names=["arm"])

    @cached_property
    def survival(self) -> pd.DataFrame:
        risks = self.cumulative_incidence
        frame = risks.assign(ci_low=1 - risks.ci_high, ci_high=1 - risks.ci_low)
        return frame.assign(incidence=1 - risks.incidence).rename(columns={"incidence": "survival"})

    @cached_property
    def at_horizon(self) -> pd.DataFrame:
        risks, labels = self.risks(self.contrast), self.contrast.labels
        frame = frame_of({f"risk in arm {labels[side]}": risks.mean(side) for side in (0, 1)})
        frame = frame.assign(p_value=np.nan, **frame[["effect", *BOUNDS]].clip(0, 1))
        return pd.concat([frame, frame_of({"risk difference": risks.difference()})])

    @cached_property
    def hazard_ratio(self) -> pd.DataFrame:
        return frame_of({self.hazard_name: self.hazard_ratio_of(self.contrast)})

    @cached_property
    def at_risk(self) -> pd.DataFrame:
        from matplotlib.ticker import MaxNLocator

        sample, horizon = self.contrast.sample, self.outcome.horizon
        ticks = np.round(MaxNLocator(6, steps=[1, 2, 3, 5, 6]).tick_values(0, horizon), 10)
        times = pd.Index([*ticks[ticks < 0.95 * horizon], horizon], name="time")
        inside = sample.indicators.T * (self.contrast.estimand.compared(sample) > 0)
        counts = inside @ (self.outcome.follow_up[:, None] >= times.to_numpy())
        frame = pd.DataFrame(counts.astype(int).T, times, self.study.arms.shown)
        return frame[list(self.by_arm)]

    def other_scales(self) -> pd.DataFrame:
        parts = self.at_horizon, self.ratio, self.odds_ratio, self.hazard_ratio
        by_horizon = pd.concat(parts).add_suffix(f" by {self.horizon}", axis=0)
        return pd.concat([self.named_means(), by_horizon]).rename_axis("measure")

    def plot(self) -> Figure:
        from dowhy_text.results.plots import plot_curves

        label = f"{self.curve_name.replace('_', ' ')} (event: {self.event_name})"
        time = self.outcome.unit or str(self.study.outcome_name)
        return plot_curves(getattr(self, self.curve_name), str(self.study.arms.name), time, label)


class SurvivalDiagnostics(Diagnostics):
    def _outcome_columns(self) -> dict[str, Array]:
        outcome, inside = time_to_event(self._study.sample), self._in_arm.astype(int)
        events, person_time = (outcome.causes == EVENT) @ inside, outcome.follow_up @ inside
        columns = {"events": events}
        if outcome.n_causes > 1:
            columns["competing_events"] = (outcome.causes == COMPETING) @ inside
        columns |= {"censored": outcome.censored @ inside, "person_time": person_time}
        columns["rate_per_1000"] = 1000 * events / np.where(person_time, person_time, np.nan)
        for name, weights in (("risk", self._before), ("weighted_risk", self._contrast.weights)):
            columns[name] = np.array([outcome.aalen_johansen(arm)[0, -1] for arm in weights.T])
        return columns
