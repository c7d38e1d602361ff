"""The season, weekday and hour of each date in the table."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.base import Channel
from dowhy_text.channels.codes import indicators, rough_levels
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.stored import stored

YEAR = 365.2425


def _parts(covariates: Covariates) -> tuple[dict[str, Array], dict[str, Array]]:
    """Numbered parts of each date, and smooth ones. A gap is 0 in all, and has its own column."""
    numbered, smooth = dict[str, Array](), dict[str, Array]()
    for place, days in enumerate(covariates.dates.T):
        known, days = ~np.isnan(days), np.nan_to_num(days)
        whole = np.floor(days + 1e-9).astype(int)
        weekday, month = (whole + 3) % 7, whole.astype("M8[D]").astype("M8[M]").astype(int) % 12
        counted = {"month": month, "weekday": weekday, "hour": (24 * (days - whole) + 1e-6) // 1}
        numbered |= {f"calendar/{place} {name}": (1.0 + x) * known for name, x in counted.items()}
        cycles = {"weekend": 1.0 * (weekday >= 5)}
        for name, turns in (("year", days / YEAR), ("half year", 2 * days / YEAR), ("day", days)):
            angle = 2 * np.pi * turns
            cycles |= {f"{name} sine": np.sin(angle), f"{name} cosine": np.cos(angle)}
        smooth |= {f"calendar/{place} {name}": x.round(7) * known for name, x in cycles.items()}
    return numbered, smooth


@stored("calendar channel")
@dataclass(frozen=True)
class Calendar(Channel):
    name, source = "calendar", "table"

    varying: list[str]
    levels: dict[str, Array]  # of the numbered parts that follow no smooth course

    @classmethod
    def fit(cls, sample: Sample) -> Self | None:
        numbered, smooth = _parts(sample.covariates)
        varying = [name for name, part in (numbered | smooth).items() if np.ptp(part) > 1e-4]
        levels = {name: rough_levels(part, sample) for name, part in numbered.items()}
        rough = {name: found for name, found in levels.items() if found is not None}
        return cls(varying, rough) if varying else None

    def transform(self, covariates: Covariates) -> DesignMatrix:
        numbered, smooth = _parts(covariates)
        parts = {name: part / 5 for name, part in numbered.items()} | smooth  # to vary by about 1
        columns = {
            name: Column(parts[name], self.name, Role.OPTIONAL, for_trees=True)
            for name in self.varying
        }
        for name, levels in self.levels.items():
            columns |= indicators(name, numbered[name], levels, self.name)
        return DesignMatrix(len(covariates), columns)
