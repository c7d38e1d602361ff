"""The earliest and the latest instant that each written date can stand for."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import tzinfo

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.inputs.cells import has_zone, read_dates

DAY = 86_400_000.0  # all times here are whole milliseconds, held as floats so that gaps are NaN
TICK = 2.0  # rounding can put two copies of one instant a millisecond apart
# Day zero of .NET, SQL Server, MUMPS, VMS, Excel, SAS and Unix, which exports write for "unknown".
ORIGINS = [
    "0001-01-01", "1753-01-01", "1840-12-31", "1858-11-17", "1899-12-30", "1899-12-31",
    "1900-01-01", "1904-01-01", "1960-01-01", "1969-12-31", "1970-01-01",
]  # fmt: skip

Zone = str | tzinfo | None


@dataclass(frozen=True)
class Moments:
    """Half-open spans by UTC; or by the one clock that everything shares, if no zone is known."""

    start: Array
    end: Array
    wall: Array  # by the clock on the wall

    @property
    def whole_day(self) -> Array:
        """A date without a time cannot be told from midnight, so midnight means the whole day."""
        return self.wall % DAY == 0

    @property
    def is_unknown(self) -> Array:
        origins = np.array(ORIGINS, "datetime64[D]").astype(float)
        return np.isnan(self.start) | np.isin(np.floor(self.wall / DAY), origins)

    def take(self, rows: Array) -> Moments:
        return Moments(self.start[rows], self.end[rows], self.wall[rows])


def _instants(wall: Array, zone: Zone) -> Array:
    """2 x rows: the earlier and the later reading, which differ when the clocks change."""
    if zone is None:
        return np.stack([wall, wall])
    clock, hour = pd.to_datetime(wall, unit="ms"), pd.Timedelta(hours=1)
    readings = [
        clock.tz_localize(zone, ambiguous=np.full(len(wall), summer), nonexistent=shift)
        for summer, shift in ((True, -hour), (False, hour))
    ]
    epoch, unit = pd.Timestamp(0, tz="UTC"), pd.Timedelta(milliseconds=1)
    return np.sort([((reading - epoch) / unit).to_numpy(float) for reading in readings], axis=0)


def _moments(column: pd.Series, days: tuple[Array, Array], zoned: Array, zone: Zone) -> Moments:
    written, wall = np.round(np.array(days) * DAY)
    start, latest = np.where(zoned, written, _instants(wall, zone))
    column_zone = getattr(column.dtype, "tz", None)
    only_offset = zoned & (column_zone is None)
    next_day = np.where(only_offset, written + DAY, _instants(wall + DAY, column_zone or zone)[1])
    return Moments(start, np.where(wall % DAY == 0, next_day, latest + TICK), wall)


def read_moments(columns: list[pd.Series], zone: Zone) -> list[Moments]:
    """Columns that are to be compared. `zone` is that of the values that name none."""
    if zone is not None:
        try:
            pd.Timestamp(0, tz=zone)
        except (KeyError, TypeError, ValueError):
            raise ValueError(f'time_zone={zone!r} is not a zone like "Europe/Paris".') from None
    days, zoned = (
        [read_dates(column) for column in columns],
        [has_zone(column) for column in columns],
    )
    if zone is None and any(has_one.any() for has_one in zoned):
        for column, (written, _), has_one in zip(columns, days, zoned, strict=True):
            if (~has_one & ~np.isnan(written)).any():
                raise ValueError(
                    f"Column {column.name!r} has dates without a time zone, and other dates have "
                    'one. Say which they are in, as in time_zone="America/New_York".'
                )
    return [_moments(*parts, zone) for parts in zip(columns, days, zoned, strict=True)]
