"""Bands of doses.

Bands of doses take the place of arms, so folds, propensities and the check of overlap work as they
do for arms. Outcomes are predicted at each band's mean dose and interpolated to the exact one.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.inputs.cells import read_cells, refuse_containers
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.table import refuse_gaps
from dowhy_text.inputs.treatment import MAX_ARMS, Arms, Treatment
from dowhy_text.stats.dose_curve import spikes_of
from dowhy_text.stored import stored

MAX_BANDS = 20  # a twentieth of the doses is so narrow that little confounding is left within it
ROWS_PER_BAND, MIN_BANDS = 25, 4


def _interpolation(centres: Array, doses: Array) -> Array:
    """Doses x bands: the weights of a line between the two nearest centres."""
    left = (np.searchsorted(centres, doses) - 1).clip(0, len(centres) - 2)
    share = ((doses - centres[left]) / np.diff(centres)[left])[:, None]
    return (1 - share) * np.eye(len(centres))[left] + share * np.eye(len(centres))[left + 1]


@dataclass(frozen=True)
class Dose(Treatment):
    values: Array
    centres: Array  # each band's mean dose

    def take(self, rows: Array) -> Dose:
        return replace(self, arms=self.arms[rows], values=self.values[rows])

    def factual(self, by_arm: Array) -> Array:
        return (by_arm * _interpolation(self.centres, self.values)).sum(axis=1)

    def sides(self, pair: tuple[int, int]) -> Array:
        """The rows with more than the median dose, and the rest."""
        high = self.arms > min(np.median(self.arms), self.n_arms - 2)
        return 1.0 * np.column_stack([high, ~high])

    def residual(self, propensity: Array, treated: int) -> Array:
        return (self.values - propensity @ self.centres)[:, None]

    def axes(self, shares: Array) -> Array:
        """The dose itself, from 0 to 1."""
        return ((self.centres - self.centres[0]) / np.ptp(self.centres))[:, None]

    def linear_part(self, outcomes: Array, propensity: Array, shares: Array) -> tuple[Array, Array]:
        """The whole curve is taken out, so that only a line in the dose can be left."""
        return outcomes @ shares, outcomes @ shares


def dose_of(sample: Sample) -> Dose:
    assert isinstance(sample.treatment, Dose)
    return sample.treatment


@stored("doses")
@dataclass(frozen=True)
class Doses(Arms):
    """The bands, in ascending order."""

    centres: Array
    edges: Array  # the least dose, the greatest of each band

    @property
    def levels(self) -> Array:
        return self.centres

    def band(self, doses: Array | float) -> Array:
        return np.searchsorted(self.edges[1:-1], doses)

    def dose(self, value: object, role: str) -> float:
        low, high = self.edges[[0, -1]]
        if isinstance(value, (pd.Timedelta, np.timedelta64)):
            value = pd.Timedelta(value) / pd.Timedelta(days=1)
        if not isinstance(value, Real) or not low <= float(value) <= high:
            raise ValueError(
                f"{role}={value!r} is not among the doses of {self.name!r}, which run from "
                f"{low:.4g} to {high:.4g}. Set treatment_value and control_value to two doses in "
                "that range."
            )
        return float(value)

    def doses(self, treatment_value: object, control_value: object) -> tuple[float, float]:
        treated = self.dose(treatment_value, "treatment_value")
        if treated == (control := self.dose(control_value, "control_value")):
            raise ValueError("treatment_value and control_value are the same dose. Give two.")
        return treated, control

    def code(self, value: object, role: str) -> int:
        return int(self.band(self.dose(value, role)))

    def pair(self, treatment_value: object, control_value: object) -> tuple[int, int]:
        treated, control = self.band(np.array(self.doses(treatment_value, control_value)))
        return int(treated), int(control)

    def at(self, dose: float) -> Array:
        """The weights that turn predictions for the bands into those for one dose."""
        return _interpolation(self.centres, np.array([dose]))[0]

    def difference(self, treatment_value: object, control_value: object) -> Array:
        treated, control = self.doses(treatment_value, control_value)
        return self.at(treated) - self.at(control)


def looks_continuous(column: pd.Series) -> bool:
    """Numbers, with too many values to be arms."""
    refuse_containers(column)
    if isinstance(column.dtype, pd.CategoricalDtype) or column.nunique() <= MAX_ARMS:
        return False
    cells = read_cells(column)
    return cells is not None and cells.local is None and len(np.unique(cells.numbers)) > MAX_ARMS


def _band_tops(values: Array) -> Array:
    """The greatest dose of each band but the last. A spike has a band to itself."""
    distinct, count = np.unique(values), min(MAX_BANDS, len(values) // ROWS_PER_BAND)
    spikes = spikes_of(values)
    rest = values[~np.isin(values, spikes)]
    levels = np.linspace(0, 1, 1 + max(1, count * len(rest) // len(values)))[1:]
    cuts = np.quantile(rest, levels, method="lower") if len(rest) else rest
    below = distinct[np.isin(np.roll(distinct, -1), spikes)]
    tops, ordered, done = list[float](), np.sort(values), 0
    for top in np.unique(np.r_[cuts, spikes, below]):
        upto = int(np.searchsorted(ordered, top, "right"))
        if min(upto - done, len(values) - upto) >= ROWS_PER_BAND / 2:
            tops, done = [*tops, top], upto
    return np.array(tops)


def read_dose(column: pd.Series) -> tuple[Doses, Dose]:
    if (cells := read_cells(column)) is None:
        raise ValueError(f"The dose {column.name!r} holds labels. Make it a number.")
    refuse_gaps(column.name, "treatment", ~np.isfinite(values := cells.numbers))
    if len(values) < MIN_BANDS * ROWS_PER_BAND or not len(tops := _band_tops(values)):
        raise ValueError(
            f"The treatment {column.name!r} is continuous, which needs "
            f"{MIN_BANDS * ROWS_PER_BAND} rows or more, spread over several doses. Add rows, or "
            "cut it into two arms with pd.cut."
        )
    bands = pd.Series(values).groupby(np.searchsorted(tops, values)).agg(["min", "max", "mean"])
    shown = [f"{low:.6g} to {high:.6g}" for low, high, _ in bands.to_numpy()]
    edges = np.r_[values.min(), bands["max"]]
    doses = Doses(column.name, shown, shown, bands["mean"].to_numpy(), edges)
    return doses, Dose(doses.band(values), len(shown), values, doses.centres)
