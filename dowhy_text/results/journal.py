"""Numbers and tables, written as journals print them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from dowhy_text.results.table_one import ARMS, STAGES

MAX_DECIMALS = 4  # beyond these, a figure is easier to read with an exponent


def _or_dash(value: float, style: str) -> str:
    return "–" if np.isnan(value) else f"{value:{style}}"


def percent(share: float) -> str:
    return _or_dash(share, ".1%")


def _mean_with_sd(mean: float, sd: float) -> str:
    """Both to the precision of three digits of the spread."""
    decimals = max(0, 2 - int(np.floor(np.log10(sd if sd > 1e-9 * abs(mean) else abs(mean) or 1))))
    style = f",.{decimals}f" if decimals <= MAX_DECIMALS else ".3g"
    return f"{mean:{style}} ({_or_dash(sd, style)})"


def _cell(row: Any, arm: str, stage: str) -> str:
    mean, sd = row[f"{arm}_{stage}"], row[f"{arm}_sd_{stage}"]
    if np.isnan(mean):
        return "–"
    if row.statistic == "date":
        return f"{np.datetime64(int(np.floor(mean)), 'D')} ({_or_dash(sd, ',.0f')} days)"
    if row.statistic == "mean":
        return _mean_with_sd(mean, sd)
    return f"{row[f'{arm}_rows']:,} ({percent(mean)})" if stage == "before" else percent(mean)


def table_one_rows(table: pd.DataFrame) -> list[list[str]]:
    """For each characteristic: its name, then the arms and their difference, before and after."""
    rows = []
    for name, row in table.iterrows():
        cells = [str(name)]
        for stage in STAGES:
            difference = row[f"smd_{stage}"]
            cells += [_cell(row, arm, stage) for arm in ARMS]
            cells.append(_or_dash(difference, "z.2f"))
        rows.append(cells)
    return rows


def printed_outcomes(outcomes: pd.DataFrame) -> pd.DataFrame:
    risks = {
        name: outcomes[name].map(percent) for name in ("risk", "weighted_risk") if name in outcomes
    }
    return outcomes.assign(**risks).rename(columns={"sd": "SD"})
