"""Numbers that are really labels, such as sites coded 101 to 140."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.base import Channel
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.inputs.table import MIN_LEVEL_ROWS
from dowhy_text.stored import stored

MAX_LEVELS, ROWS_PER_LEVEL = 300, 5
EVIDENCE = 3.0  # a z-score; a false alarm only costs a little precision
ONE_STEP = 3.5  # the most that one difference counts, since a single step is a curve's job


def rough_levels(values: Array, sample: Sample) -> Array | None:
    """The levels that need an indicator, if neighbouring values differ more than by chance."""
    levels, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    common = counts >= MIN_LEVEL_ROWS
    if not 3 <= common.sum() <= len(levels) <= min(MAX_LEVELS, len(values) / ROWS_PER_LEVEL):
        return None
    means = np.array(
        [np.bincount(codes, residual) / counts for residual in sample.crude_residuals.T]
    )
    noise = np.sqrt(1 / counts[common][1:] + 1 / counts[common][:-1])
    steps = (np.diff(means[:, common]) / noise).clip(-ONE_STEP, ONE_STEP)
    # Neighbouring steps share a level, which adds half to the variance of these sums.
    in_outcome = np.sum(steps[0] ** 2 - 1) / np.sqrt(3 * len(noise))
    in_both = np.abs(steps[1:] @ steps[0]).max(initial=0) / np.sqrt(1.5 * len(noise))
    if max(in_outcome, in_both) < EVIDENCE:
        return None
    common[counts.argmax()] = False
    return levels[common]


def indicators(name: str, values: Array, levels: Array, channel: str) -> dict[str, Column]:
    return {
        f"{name} = {number}": Column(1.0 * (values == level), channel, Role.LEVEL)
        for number, level in enumerate(levels)
    }


@stored("codes channel")
@dataclass(frozen=True)
class Codes(Channel):
    name, source = "codes", "table"

    places: list[int]  # in the table
    levels: list[Array]

    @classmethod
    def fit(cls, sample: Sample) -> Self | None:
        levels = [rough_levels(values, sample) for values in sample.covariates.table.T]
        found = {place: rough for place, rough in enumerate(levels) if rough is not None}
        return cls(list(found), list(found.values())) if found else None

    def transform(self, covariates: Covariates) -> DesignMatrix:
        columns: dict[str, Column] = {}
        for place, levels in zip(self.places, self.levels, strict=True):
            columns |= indicators(f"codes/{place}", covariates.table[:, place], levels, self.name)
        return DesignMatrix(len(covariates), columns)
