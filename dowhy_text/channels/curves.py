"""Curves of a number, among which selection picks the few that help."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline

from dowhy_text.arrays import Array
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role
from dowhy_text.stored import stored

QUANTILES = np.linspace(0, 1, 11)  # a step at each decile, and a hinge at every other
REACH = 5.0  # standard deviations beyond which powers level off, so that no row dominates them
CLEAR_STEP = 8.0  # nats, which the best of all cuts seldom reaches by chance
MIN_STEP_ROWS = 5  # a step at a few extreme rows is damped


@stored("curves")
@dataclass(frozen=True)
class Curves:
    """B-splines of one column that share their knots. Beyond the knots they are level."""

    parent: str
    names: list[str]
    knots: Array
    coef: Array  # B-splines x curves
    degree: int

    def of(self, design: DesignMatrix) -> DesignMatrix:
        parent = design.columns[self.parent]
        x = parent.values.clip(self.knots[0], self.knots[-1])
        values = BSpline.construct_fast(self.knots, self.coef, self.degree)(x)
        columns = {
            name: Column(
                curve, parent.channel, Role.OPTIONAL, self.parent, is_step=self.degree == 0
            )
            for name, curve in zip(
                self.names, np.array(values.T, np.float32, order="C"), strict=True
            )
        }
        return DesignMatrix(design.n_rows, columns)


def curves_through(parent: str, x: Array, values: dict[str, Array], degree: int) -> Curves:
    spline = make_interp_spline(x, np.column_stack(list(values.values())), degree)
    return Curves(parent, [f"{parent}, {name}" for name in values], spline.t, spline.c, degree)


def _best_step(values: Array, residuals: Array) -> list[float]:
    """The value above which the residuals jump the most, beyond a line, if they clearly do."""
    order, n = np.argsort(values, kind="stable"), len(values)
    x, residuals = values[order] - values.mean(), residuals[order] - residuals.mean(axis=0)
    residuals = residuals - np.outer(x, x @ residuals / (x @ x))
    cuts = np.flatnonzero(np.diff(x))
    novel = (cuts + 1) * (1 - (cuts + 1) / n) - np.cumsum(x)[cuts] ** 2 / (x @ x)
    gains = (np.cumsum(residuals, axis=0)[cuts] ** 2).sum(axis=1) / (2 * novel + MIN_STEP_ROWS)
    return [values[order[cuts[gains.argmax()]]]] if gains.max() > CLEAR_STEP else []


def fit_curves(parent: str, values: Array, residuals: Array) -> list[Curves]:
    """Powers, ranks, hinges and steps of a standardised column with more than two values."""
    if not ((values > values.min()) & (values < values.max())).any():
        return []
    knots = np.unique(np.quantile(values, QUANTILES, method="lower"))
    grid = np.linspace(-REACH, REACH, 4)
    lines = {f"beyond {knot}": np.maximum(knots - knot, 0) for knot in knots[1:-1:2]}
    curves = [
        curves_through(parent, grid, {"squared": grid**2 / 2, "cubed": grid**3 / 4}, 3),
        curves_through(parent, knots, {"ranked": np.linspace(-2, 2, len(knots)), **lines}, 1),
    ]
    knots = np.union1d(knots, _best_step(values, residuals))
    if steps := {f"above {knot}": 1.0 * (knots[:-1] >= knot) for knot in knots[1:-1]}:
        curves.append(curves_through(parent, np.nextafter(knots[:-1], np.inf), steps, 0))
    return curves


def with_curves(design: DesignMatrix, curves: list[Curves]) -> DesignMatrix:
    added = {name: column for part in curves for name, column in part.of(design).columns.items()}
    return design | DesignMatrix(design.n_rows, added)


def used_curves(curves: list[Curves], names: Collection[str]) -> list[Curves]:
    kept = []
    for family in curves:
        if at := [j for j, name in enumerate(family.names) if name in names]:
            coef = np.ascontiguousarray(family.coef[:, at])
            kept.append(replace(family, names=[family.names[j] for j in at], coef=coef))
    return kept
