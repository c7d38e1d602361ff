"""The estimate on the other scales that a paper reports, and as curves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.dose_contrast import DoseContrast
from dowhy_text.estimation.scales import Means
from dowhy_text.estimation.survival import SurvivalCurves
from dowhy_text.inputs.incomplete import Incomplete, Survival, recorded, seen_rows
from dowhy_text.inputs.outcome import BinaryOutcome
from dowhy_text.results import curves
from dowhy_text.results.phrase_tables import MIN_DOCUMENTS, describe
from dowhy_text.results.rationale import CONSISTENT
from dowhy_text.stats.ratios import LOG_RATIO_PER_SD, Ratio
from dowhy_text.stats.scores import Inference

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCALES = ("difference", "ratio", "odds_ratio")
N_PHRASES = 8
SELECTED = ("phrases", "included", "numbers")
CLEAR_Z = 2.0  # a phrase's importance, times the root of the rows, is about its z-score
_UNDEFINED = Ratio(Inference(np.nan, np.inf))


def _frame(rows: Mapping[str, Inference | Ratio], name: str | None = None) -> pd.DataFrame:
    return pd.DataFrame([own.row() for own in rows.values()], pd.Index(list(rows), name=name))


def _check_scale(scale: object) -> None:
    """The nearest spelling is no help here: "risk_ratio" would be sent to the odds ratio."""
    if scale in SCALES:
        return
    if str(scale).lower() == "hr" or "hazard" in str(scale).lower():
        raise ValueError(
            f"scale={scale!r} is not estimated, as hazards are not assumed to be proportional. "
            'With event= and horizon=, "ratio" is the risk ratio at the horizon, and "difference" '
            "compares restricted mean survival. Neither is a hazard ratio."
        )
    raise ValueError(
        f'scale={scale!r} is not one of "difference" (of risks or means), "ratio" (of risks or '
        'means) and "odds_ratio".'
    )


class Scales:
    """Frames have the columns of `summary`. A ratio's `std_error` is that of its logarithm."""

    contrast: Contrast

    @property
    def level(self) -> float:
        """The confidence level of every interval that is shown."""
        return self.contrast.level

    @cached_property
    def _curves(self) -> SurvivalCurves | None:
        outcome = self.contrast.sample.outcome
        return SurvivalCurves(self.contrast.fit, outcome) if isinstance(outcome, Survival) else None

    @cached_property
    def _levels(self) -> tuple[float, float] | None:
        """The two values of an outcome that is an event."""
        outcome = recorded(self.contrast.sample).outcome
        return outcome.levels if isinstance(outcome, BinaryOutcome) else None

    @property
    def _has_risks(self) -> bool:
        return self._curves is not None or self._levels is not None

    def _risks(self, contrast: Contrast) -> Means:
        if self._curves is not None:
            return self._curves.risks(contrast)
        if self._levels is None:
            raise ValueError(
                f"Odds need an outcome with two values, and {contrast.fit.study.outcome_name!r} "
                "has more. Use ratio, for the ratio of its means."
            )
        return Means.of(contrast).as_risks(*self._levels)

    def _ratio(self, contrast: Contrast, odds: bool = False) -> Ratio:
        seen = recorded(contrast.sample)
        if not (odds or self._has_risks):
            if seen.y.min() < 0:
                raise ValueError(
                    f"The outcome {contrast.fit.study.outcome_name!r} has negative values, so a "
                    "ratio of its means has no meaning. Use the difference, or arm_means."
                )
            return Means.of(contrast).ratio()
        risks = self._risks(contrast)
        # Without an event in an arm, its risk is the model's guess, and the logarithm is noise.
        drawn_on = (contrast.weights != 0)[seen_rows(contrast.sample)]
        kinds = [seen.y > seen.y.min(), *([seen.y < seen.y.max()] if odds else [])]
        if not all(drawn_on[kind].any(axis=0).all() for kind in kinds):
            return _UNDEFINED
        return risks.odds_ratio() if odds else risks.ratio()

    def _between(self, treated: int, control: int) -> Contrast:
        """The same population, and two other arms."""
        contrast = self.contrast
        if (treated, control) == contrast.pair:
            return contrast
        served = contrast.estimand.within(~contrast.left_out)
        return replace(contrast, estimand=replace(served, pair=(treated, control)))

    @cached_property
    def _by_arm(self) -> dict[str, tuple[Contrast, int]]:
        """For each arm, a contrast that has it, and on which side. The compared two are first."""
        contrast, shown = self.contrast, self.contrast.fit.study.arms.shown
        found = {label: (contrast, side) for side, label in enumerate(contrast.labels)}
        if not isinstance(contrast, DoseContrast):
            others = (arm for arm in range(len(shown)) if arm not in contrast.pair)
            found |= {shown[arm]: (self._between(arm, contrast.pair[1]), 0) for arm in others}
        return found

    @cached_property
    def arm_means(self) -> pd.DataFrame:
        """The target's mean outcome, had all of it been in each arm, or at each of two doses."""
        rows = {arm: Means.of(own).mean(side) for arm, (own, side) in self._by_arm.items()}
        frame = _frame(rows, "arm").assign(p_value=np.nan)  # nobody asks whether a mean is 0
        if self._curves is None and self._levels is not None:
            frame[["ci_low", "ci_high"]] = frame[["ci_low", "ci_high"]].clip(*self._levels)
        return frame

    @cached_property
    def ratio(self) -> pd.DataFrame:
        """The risk ratio, which for a time to an event is at the horizon; or the ratio of means."""
        name = "risk ratio" if self._has_risks else "ratio of means"
        return _frame({name: self._ratio(self.contrast)})

    @cached_property
    def odds_ratio(self) -> pd.DataFrame:
        """Of the two arms' risks, and so marginal, unlike a logistic regression's."""
        return _frame({"odds ratio": self._ratio(self.contrast, odds=True)})

    @cached_property
    def e_value(self) -> pd.Series:
        """The risk ratio that an unrecorded confounder would need, with both the treatment and the
        outcome, to explain away the "estimate", or to bring its "interval" to no effect."""
        if self._has_risks:
            ratio = self._ratio(self.contrast)
        else:
            seen, effect = recorded(self.contrast.sample), self.contrast.inference
            per_unit = LOG_RATIO_PER_SD / (np.sqrt(np.cov(seen.y, aweights=seen.weights)) or np.nan)
            value, error = per_unit * effect.value, per_unit * effect.std_error
            ratio = Ratio(replace(effect, value=value, std_error=error))
        return pd.Series(ratio.e_values(), ["estimate", "interval"], name="e_value")

    def contrasts(self, scale: str = "difference") -> pd.DataFrame:
        """Every two arms, compared on the estimate's own population.

        `scale` is "difference", "ratio" or "odds_ratio". Intervals hold for each row by itself.
        """
        _check_scale(scale)
        arms = [own.pair[side] for own, side in self._by_arm.values()]
        pairs = combinations([arms[0], *arms[2:], arms[1]], 2)  # so that the control stays one
        rows: dict[str, Inference | Ratio] = {}
        for own in (self._between(*pair) for pair in pairs):
            odds = scale == "odds_ratio"
            figure = own.inference if scale == "difference" else self._ratio(own, odds)
            rows["{} against {}".format(*own.labels)] = figure
        return _frame(rows, "arms")

    @property
    def _timed(self) -> SurvivalCurves:
        if self._curves is None:
            raise AttributeError("Survival needs a time to an event: pass event= and horizon=.")
        return self._curves

    @cached_property
    def survival(self) -> pd.DataFrame:
        """By arm and time: the share of the target that would still be free of the event."""
        frames = {
            arm: curves.survival_curve(self._timed, *own) for arm, own in self._by_arm.items()
        }
        return pd.concat(frames, names=["arm"])

    @cached_property
    def at_horizon(self) -> pd.DataFrame:
        """The two arms' risks of the event by the horizon, and their difference."""
        risks = self._timed.risks(self.contrast)
        names = [f"risk in arm {label}" for label in self.contrast.labels]
        frame = _frame({name: risks.mean(side) for side, name in enumerate(names)})
        frame = frame.assign(p_value=np.nan, **frame[["effect", "ci_low", "ci_high"]].clip(0, 1))
        return pd.concat([frame, _frame({"risk difference": risks.difference()})])

    @cached_property
    def dose_response(self) -> pd.DataFrame:
        """By dose: the target's mean outcome, had all of it been given that dose."""
        if not isinstance(self.contrast, DoseContrast):
            raise AttributeError(
                "A dose-response curve needs a numeric treatment with more than 20 values. For "
                "fewer, arm_means has the mean at each."
            )
        return curves.dose_response(self.contrast)

    def plot(self) -> Figure:
        """The survival curves, the dose-response curve, or else the arms' means."""
        from dowhy_text.results import curve_plots

        study = self.contrast.fit.study
        names = str(study.arms.name), str(study.outcome_name)
        if self._curves is not None:
            event = str(self._curves.outcome.event_name)
            return curve_plots.plot_survival(self.survival, *names, event)
        if isinstance(self.contrast, DoseContrast):
            return curve_plots.plot_dose_response(self.dose_response, self.contrast, *names)
        return curve_plots.plot_arm_means(self.arm_means, *names, self.level)

    def _tables(self) -> dict[str, pd.DataFrame]:
        """Those of these frames that this kind of study has."""
        if not self.contrast.members.any():
            return {}
        names = ["arm_means"]
        if self._has_risks:
            names += ["ratio", "odds_ratio"]
        elif recorded(self.contrast.sample).y.min() >= 0:
            names += ["ratio"]
        names += ["survival", "at_horizon"] * (self._curves is not None)
        names += ["dose_response"] * isinstance(self.contrast, DoseContrast)
        return {name: getattr(self, name) for name in names}

    def other_scales(self) -> pd.DataFrame:
        """What the summary and the report show beneath the estimate."""
        kind = "risk" if self._levels == (0, 1) else "mean"
        kind = kind if self._curves is None else "restricted mean"
        place = "at dose" if isinstance(self.contrast, DoseContrast) else "in arm"
        parts = [self.arm_means.rename(lambda arm: f"{kind} {place} {arm}")]
        if self._has_risks:
            risks = [self.at_horizon] if self._curves is not None else []
            by = "" if self._curves is None else f" by {self._curves.outcome.horizon:g}"
            parts += [own.add_suffix(by, axis=0) for own in (*risks, self.ratio, self.odds_ratio)]
        return pd.concat(parts).rename_axis("measure")

    def _scale_lines(self) -> list[str]:
        if self.contrast.obstacle:
            return []
        lines = [
            f"{name[0].upper()}{name[1:]}: {row.effect:.4g} "
            f"({100 * self.level:g}% interval {row.ci_low:.4g} to {row.ci_high:.4g})"
            for name, row in self.other_scales().dropna(subset="effect").iterrows()
        ]
        if self._has_risks and self.e_value.notna().all():
            lines.append(
                "E-value: {estimate:.3g}; for the interval, {interval:.3g}".format(**self.e_value)
            )
        return lines

    def _outcome_facts(self) -> dict[str, str]:
        """What was not seen of the outcome, and which phrases were used to allow for it."""
        fit, outcome = self.contrast.fit, self.contrast.sample.outcome
        if not isinstance(outcome, Incomplete):
            return {}
        count = f"{np.count_nonzero(~outcome.known()[0]):,} of {len(outcome.values):,}"
        facts = {"Missing outcomes": f"{count}, taken to be missing at random"}
        if isinstance(outcome, Survival):
            facts = {"Censored": f"{count} before the horizon"}
        # Selection also takes phrases that predict only the treatment.
        least = CLEAR_Z / np.sqrt(len(outcome.values))
        folds = Counter(
            key
            for _, own in fit.completions
            for key in dict.fromkeys(
                f.key for f in own.findings if f.channel in SELECTED and f.importance > least
            )
        )
        keys = [key for key, n in folds.most_common() if n >= CONSISTENT * len(fit.trained)]
        table = describe(fit.study, self.contrast.pair, keys)
        phrases = table.phrase[table.documents >= MIN_DOCUMENTS].head(N_PHRASES)
        return facts | {f"Phrases that predict {outcome.loss_name}": ", ".join(phrases)}
