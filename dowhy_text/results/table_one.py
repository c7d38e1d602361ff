"""Who was in each arm and what became of them, in the user's own units, for a paper's tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array, presence
from dowhy_text.channels.numbers import quantity_values
from dowhy_text.estimation.study import Study
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.table import MIN_LEVEL_ROWS, Number, labels_of
from dowhy_text.stats.balance import bessel_factor, standardised_differences
from dowhy_text.text.keys import is_number

MAX_LEVELS = 20  # of one category: more would not fit a printed page
ARMS, STAGES = ("treated", "control"), ("before", "after")
COLUMNS = [
    "statistic",
    *(f"{arm}_rows" for arm in ARMS),
    *(f"{name}_{stage}" for stage in STAGES for name in (*ARMS, "treated_sd", "control_sd", "smd")),
]

Characteristic = tuple[str, str, Array]  # its name, its statistic, and its values with NaN for gaps


def _number(name: str, statistic: str, values: Array) -> Iterator[Characteristic]:
    gaps = np.isnan(values)
    yield name, "share" if np.isin(values[~gaps], (0, 1)).all() else statistic, values
    if gaps.any():
        yield f"{name} is missing", "share", 1.0 * gaps


def _levels(column: pd.Series) -> Iterator[tuple[str, Array]]:
    labels = labels_of(column)
    counts = pd.Series(labels[labels != ""]).value_counts()
    named = counts.index[counts >= MIN_LEVEL_ROWS][:MAX_LEVELS]
    for label in sorted(named):
        rows = labels == label
        yield f"{column.name} = {str(column.iloc[int(rows.argmax())]).strip()}", rows
    if len(named) < len(counts):
        yield f"{column.name} = (other)", ~np.isin(labels, [*named, ""])
    if (labels == "").any():
        yield f"{column.name} is missing", labels == ""


def _of_table(study: Study) -> Iterator[Characteristic]:
    for column in study.schema.table.columns:
        given = study.confounders[column.name]
        if isinstance(column, Number):
            values = study.for_sample(column.cells(given).numbers)
            yield from _number(str(column.name), "date" if column.is_date else "mean", values)
        else:
            for name, rows in _levels(given):
                yield name, "share", study.for_sample(1.0 * rows)


def _of_text(study: Study, keys: Sequence[str]) -> Iterator[Characteristic]:
    corpus, documents = study.corpus, study.sample.covariates.documents
    for key in keys:
        assert corpus is not None
        name = f'"{corpus.label(key)}"'
        if is_number(key):
            values = quantity_values(corpus, [key], "first", corpus.numerals.decimal_mark)
            yield from _number(name, "mean", values[documents])
        else:
            yield name, "share", presence(corpus.mentions([key])).toarray()[documents, 0] * 1.0


def _mean_and_sd(values: Array, weights: Array) -> tuple[Array, Array]:
    """For each column of weights; NaN for one that has none."""
    totals = weights.sum(axis=0)
    shares = weights / np.where(totals > 0, totals, np.nan)
    means = values @ shares if len(values) else np.full(len(totals), np.nan)
    variances = ((values[:, None] - means) ** 2 * shares).sum(axis=0)
    return means, np.sqrt(variances * bessel_factor(shares))


def _row(statistic: str, values: Array, before: Array, after: Array) -> list[object]:
    known = ~np.isnan(values)
    values, before, after = values[known].astype(float), before[known], after[known]
    counted = values > 0 if statistic == "share" else np.ones(len(values), bool)
    row: list[object] = [statistic, *(before[counted] > 0).sum(axis=0)]
    differences = standardised_differences(values[:, None], before, after)[0]
    for weights, difference in zip((before, after), differences, strict=True):
        means, spreads = _mean_and_sd(values, weights)
        row += [*means, *spreads, np.nan if np.isnan(means).any() else difference]
    return row


def table_one(study: Study, keys: Sequence[str], before: Array, after: Array) -> pd.DataFrame:
    """`before` and `after` are rows x 2: the weights in the treated arm, and in the control."""
    found = [*_of_table(study), *_of_text(study, keys)]
    rows = [_row(statistic, values, before, after) for _, statistic, values in found]
    return pd.DataFrame(rows, pd.Index([item[0] for item in found], name="characteristic"), COLUMNS)


def observed_outcomes(sample: Sample, before: Array, after: Array) -> dict[str, Array]:
    """Columns with a value for each arm. An event is the higher of a binary outcome's values."""
    seen, y = sample.outcome.observed()
    columns = {} if seen.all() else {"missing": (before[~seen] > 0).sum(axis=0)}
    before, after = before[seen], after[seen]
    if len(np.unique(y)) != 2:
        columns["mean"], columns["sd"] = _mean_and_sd(y, before)
        return columns | {"weighted_mean": _mean_and_sd(y, after)[0]}
    event = y == y.max()
    columns["events"] = (before[event] > 0).sum(axis=0)
    for name, weights in (("risk", before), ("weighted_risk", after)):
        columns[name] = _mean_and_sd(event.astype(float), weights)[0]
    return columns
