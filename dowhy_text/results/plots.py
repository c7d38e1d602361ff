"""Figures. They are made without pyplot, so they need no display."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter

from dowhy_text.estimation.scoring import score_in_words
from dowhy_text.results.phrase_tables import UNSELECTED_CHANNELS
from dowhy_text.stats.scores import EXTREME

if TYPE_CHECKING:
    from dowhy_text.results.diagnostics import Diagnostics

BLUE, ORANGE, GREY = "#2166ac", "#d6801a", "#8a8f98"
BAND: dict[str, Any] = {"alpha": 0.18, "linewidth": 0}
MAX_ROWS = 30
MAX_LABEL = 40
N_BINS = 40
N_LARGEST = 10  # weights that are marked one by one, as a bar of one row is too low to see


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Lets a notebook show the figure even if pyplot was never imported."""
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def canvas(n_panels: int = 1, n_rows: int = 9, **options: Any) -> tuple[Figure, list[Axes]]:
    figure = _Figure((7.5, 1.1 + 0.24 * max(n_rows, 4)), layout="constrained")
    panels = list(figure.subplots(1, n_panels, squeeze=False, **options)[0])
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def literal(figure: Figure) -> Figure:
    """Users' words are never mathematics, whatever dollar signs they hold."""
    for text in figure.findobj(Text):
        text.set(parse_math=False, usetex=False)
    return figure


def name_rows(axes: Axes, names: Iterable[object]) -> np.ndarray:
    labels = [s if len(s) <= MAX_LABEL else f"{s[: MAX_LABEL - 1]}…" for s in map(str, names)]
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    return np.arange(len(labels))


def _by_arm(diagnostics: Diagnostics, column: str) -> Iterator[tuple[np.ndarray, str, str]]:
    """Each arm's values, colour and label."""
    rows = diagnostics.rows
    for arm, colour in zip(diagnostics.overlap.index, (ORANGE, BLUE), strict=True):
        values = rows[column][rows.arm == arm].to_numpy()
        yield values, colour, f"arm {arm} ({len(values):,} rows)"


def _draw_shares(axes: Axes, values: np.ndarray, edges: Any, sign: int = 1, **style: Any) -> None:
    """Heights are shares of the arm, so that a small arm is as plain to see as a large one."""
    axes.hist(values, edges, weights=np.full(len(values), sign / len(values)), **style)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * abs(share):.3g}%"))
    axes.set_ylabel("share of the arm")


def plot_overlap(diagnostics: Diagnostics) -> Figure:
    """The treated arm above the axis, and the control below."""
    figure, (axes,) = canvas(n_rows=10)
    propensity = diagnostics.rows.propensity
    low, high = max(propensity.min() - 0.02, 0), min(propensity.max() + 0.02, 1)
    edges = np.linspace(low, high, N_BINS + 1)
    for sign, (values, colour, label) in zip(
        (1, -1), _by_arm(diagnostics, "propensity"), strict=True
    ):
        _draw_shares(axes, values, edges, sign, color=colour, label=label)
    axes.axhline(0, color=GREY, linewidth=0.8)
    for edge in (limit for limit in (EXTREME, 1 - EXTREME) if low < limit < high):
        axes.axvline(edge, color=GREY, linestyle=":")
    axes.set_xlabel(f"held-out propensity for arm {diagnostics.overlap.index[0]}")
    figure.legend(frameon=False, loc="outside upper right", ncols=2)
    return literal(figure)


def plot_weights(diagnostics: Diagnostics) -> Figure:
    """A panel for each arm, as a small arm's weights are many times the other's."""
    figure, panels = canvas(2)
    for axes, (values, colour, label) in zip(panels, _by_arm(diagnostics, "weight"), strict=True):
        _draw_shares(axes, values, np.linspace(0, 1.02 * values.max() or 1, N_BINS), color=colour)
        largest = np.sort(values)[-N_LARGEST:]
        axes.plot(largest, 0 * largest, "|", color="black", markersize=8, clip_on=False)
        axes.set_title(label, fontsize="medium")
        axes.set_xlabel(f"weight of a row (ticks: the {N_LARGEST} largest)")
    return literal(figure)


def plot_balance(diagnostics: Diagnostics) -> Figure:
    table = pd.concat([diagnostics.balance, diagnostics.word_balance.rename('"{}"'.format)])
    table = table.sort_values("before", key=abs, ascending=False).head(MAX_ROWS)
    figure, (axes,) = canvas(n_rows=len(table) + 1)
    y = name_rows(axes, table.index)
    axes.axvspan(-0.1, 0.1, color=GREY, alpha=0.15, linewidth=0)
    axes.hlines(y, table.before, table.after, color=GREY, linewidth=0.8)
    axes.scatter(table.before, y, facecolor="white", edgecolor=ORANGE, label="before", zorder=2)
    axes.scatter(table.after, y, color=BLUE, label="after", zorder=2)
    axes.set_xlabel("standardised difference between the arms")
    figure.legend(frameon=False, loc="outside upper right", ncols=2)
    return literal(figure)


def plot_estimators(diagnostics: Diagnostics) -> Figure:
    table = diagnostics.estimators.dropna(subset="effect")
    figure, (axes,) = canvas(n_rows=len(table) + 1)
    y = name_rows(axes, map(score_in_words, table.index))
    colours = [GREY if name == "unadjusted" else BLUE for name in table.index]
    axes.hlines(y, table.ci_low, table.ci_high, color=colours)
    axes.scatter(table.effect, y, color=colours)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set_xlabel(f"effect, with {100 * diagnostics.level:g}% interval")
    return literal(figure)


def plot_fit(diagnostics: Diagnostics) -> Figure:
    """Observed against predicted, in tenths of the held-out predictions."""
    figure, panels = canvas(2, 10)
    rows, (treated, control) = diagnostics.rows, diagnostics.overlap.index
    is_treated = rows.arm == treated
    expected = np.where(is_treated, rows.outcome_if_treated, rows.outcome_if_control)
    compared = (is_treated | (rows.arm == control)).to_numpy()
    series = {
        "share treated": (rows.propensity.to_numpy(), is_treated.to_numpy()),
        "outcome": (expected[compared], rows.outcome.to_numpy()[compared]),
    }
    for axes, (name, (predicted, observed)) in zip(panels, series.items(), strict=True):
        tenths = np.array_split(np.argsort(predicted), 10)
        x, y = ([values[tenth].mean() for tenth in tenths] for values in (predicted, observed))
        axes.axline((x[0], x[0]), slope=1, color=GREY, linewidth=0.8)
        axes.scatter(x, y, color=BLUE)
        axes.set(xlabel=f"predicted {name}", ylabel="observed")
    return literal(figure)


def plot_stability(diagnostics: Diagnostics) -> Figure:
    table = diagnostics.stability
    figure, (axes,) = canvas(n_rows=len(table))
    if len(table):
        extent = (0.5, table.shape[1] + 0.5, len(table) - 0.5, -0.5)
        image = axes.imshow(table, cmap="Blues", vmin=0, vmax=1, aspect="auto", extent=extent)
        figure.colorbar(image, label="gate")
    name_rows(axes, table.index)
    axes.set(xlabel="fold", xticks=range(1, table.shape[1] + 1))
    return literal(figure)


def plot_rationale(top: pd.DataFrame) -> Figure:
    figure, panels = canvas(3, len(top), sharey=True)
    y = name_rows(panels[0], top.phrase)
    colours = [GREY if channel in UNSELECTED_CHANNELS else BLUE for channel in top.channel]
    for axes, column in zip(panels, ("importance", "treatment_link", "outcome_link"), strict=True):
        axes.barh(y, top[column], color=colours)
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.set_xlabel(column.replace("_", " "))
    return literal(figure)


def plot_information(table: pd.DataFrame) -> Figure:
    figure, (axes,) = canvas(n_rows=12)
    axes.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    axes.scatter(
        table.before, table.after, s=14, color=[BLUE if a else GREY for a in table.adjusted_for]
    )
    for rank, row in enumerate(table.head(3).itertuples()):
        offset = (0, 6 + 10 * (rank % 2))
        axes.annotate(
            row.phrase, (row.before, row.after), offset, textcoords="offset points", ha="center"
        )
    axes.set(xlabel="information about the arm before matching", ylabel="after matching")
    return literal(figure)


def plot_curves(curves: pd.DataFrame, treatment: str, time: str, label: str) -> Figure:
    """The first column of `curves`, which are by arm and time."""
    figure, (axes,) = canvas(n_rows=12)
    colours = [ORANGE, BLUE, *colormaps["tab20"](np.r_[4:20:2, 1:20:2])]
    for (arm, curve), colour in zip(curves.groupby("arm", sort=False), colours, strict=False):
        times = curve.index.get_level_values("time")
        axes.step(times, curve.iloc[:, 0], where="post", color=colour, label=f"{treatment} = {arm}")
        axes.fill_between(times, curve.ci_low, curve.ci_high, step="post", color=colour, **BAND)
    axes.set(xlabel=time, ylabel=label, xlim=(0, times.max()))
    axes.legend(frameon=False)
    return literal(figure)


def plot_dose_response(
    curve: pd.DataFrame, compared: list[float], treatment: str, outcome: str, level: float
) -> Figure:
    figure, (axes,) = canvas(n_rows=12)
    doses, shown = curve.index, curve.where(curve.supported)
    axes.plot(doses, shown["mean"], color=BLUE, label=f"adjusted, with {100 * level:g}% band")
    axes.fill_between(doses, shown.ci_low, shown.ci_high, color=BLUE, **BAND)
    axes.plot(doses, curve.unadjusted, color=GREY, linestyle="--", label="unadjusted")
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


def plot_fifths(fifths: pd.DataFrame, average: float, level: float) -> Figure:
    figure, (axes,) = canvas(n_rows=2 * len(fifths))
    y = name_rows(axes, [f"{n}. {words}" if words else n for n, words in fifths.phrases.items()])
    axes.axvline(average, color=GREY, linewidth=1, label="average")
    axes.hlines(y, fifths.ci_low, fifths.ci_high, color=BLUE)
    axes.scatter(fifths.effect, y, color=BLUE, label=f"estimated, with {100 * level:g}% interval")
    axes.scatter(fifths.predicted, y, color=ORANGE, marker="|", s=120, label="predicted")
    axes.set(xlabel="effect", ylabel="fifth of the predicted effect")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return literal(figure)
