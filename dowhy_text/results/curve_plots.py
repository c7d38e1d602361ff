"""Figures of the estimate itself."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from dowhy_text.estimation.dose_contrast import DoseContrast
from dowhy_text.results.plots import BLUE, GREY, ORANGE, canvas, literal, name_rows

BAND: dict[str, Any] = {"alpha": 0.18, "linewidth": 0}


def plot_survival(survival: pd.DataFrame, treatment: str, time: str, event: str) -> Figure:
    figure, (axes,) = canvas(n_rows=12)
    colours = [ORANGE, BLUE, *colormaps["tab20"](np.r_[4:20:2, 1:20:2])]
    for (arm, own), colour in zip(survival.groupby("arm", sort=False), colours, strict=False):
        times = own.index.get_level_values("time")
        axes.step(times, own.survival, where="post", color=colour, label=f"{treatment} = {arm}")
        axes.fill_between(times, own.ci_low, own.ci_high, step="post", color=colour, **BAND)
    axes.set(xlabel=time, ylabel=f"share without the event ({event})", xlim=(0, times.max()))
    axes.set_ylim(top=1 + 0.02 * (1 - axes.get_ylim()[0]))
    axes.legend(frameon=False)
    return literal(figure)


def plot_dose_response(
    curve: pd.DataFrame, contrast: DoseContrast, treatment: str, outcome: str
) -> Figure:
    figure, (axes,) = canvas(n_rows=12)
    doses, shown = curve.index, curve.where(curve.supported)
    axes.plot(
        doses, shown["mean"], color=BLUE, label=f"adjusted, with {100 * contrast.level:g}% band"
    )
    axes.fill_between(doses, shown.ci_low, shown.ci_high, color=BLUE, **BAND)
    axes.plot(doses, curve.unadjusted, color=GREY, linestyle="--", label="unadjusted")
    compared = list(contrast.doses)
    axes.scatter(compared, shown["mean"][compared], color=BLUE, zorder=3, label="doses compared")
    if not curve.supported.all():
        span = {"transform": axes.get_xaxis_transform(), "where": ~curve.supported}
        axes.fill_between(doses, 0, 1, color=ORANGE, label="no support", **span, **BAND)
    axes.set(xlabel=treatment, ylabel=f"mean {outcome}")
    axes.legend(frameon=False)
    return literal(figure)


def plot_support(support: pd.DataFrame, limit: float, treatment: str) -> Figure:
    figure, (rows, lacking) = canvas(2, 8)
    rows.plot(support.index, support.rows, color=GREY, label="rows")
    rows.plot(support.index, support.effective_size, color=BLUE, label="effective size")
    rows.set(xlabel=treatment, ylabel="rows near the dose", ylim=(0, None))
    rows.legend(frameon=False)
    lacking.plot(support.index, support.ruled_out, color=BLUE)
    lacking.axhline(limit, color=ORANGE, linestyle=":")
    lacking.set(xlabel=treatment, ylabel="share for whom it is ruled out", ylim=(-0.02, 1))
    return literal(figure)


def plot_arm_means(means: pd.DataFrame, treatment: str, outcome: str, level: float) -> Figure:
    figure, (axes,) = canvas(n_rows=len(means) + 1)
    y = name_rows(axes, [f"{treatment} = {arm}" for arm in means.index])
    axes.hlines(y, means.ci_low, means.ci_high, color=BLUE)
    axes.scatter(means.effect, y, color=BLUE)
    axes.set_xlabel(f"mean {outcome}, with {100 * level:g}% interval")
    return literal(figure)
