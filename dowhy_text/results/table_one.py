"""Who was in each arm and what became of them, in the user's own units, for a paper's tables."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array, presence
from dowhy_text.channels.quantities import values_of_key
from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.estimation.study import Study
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.table import MIN_LEVEL_ROWS, Number, Table, gaps_of, labels_of
from dowhy_text.stats.balance import bessel_factor, standardised_differences
from dowhy_text.text.corpus import Corpus
from dowhy_text.text.keys import is_number

MAX_LEVELS = 20  # of one category: more would not fit a printed page
MOSTLY = 0.5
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


def of_columns(study: Study, table: Table, frame: pd.DataFrame) -> Iterator[Characteristic]:
    """`frame` has the study's rows."""
    for column in table.columns:
        given = frame[column.name]
        if isinstance(column, Number):
            values = study.for_sample(column.cells(given).numbers)
            yield from _number(str(column.name), "date" if column.is_date else "mean", values)
        else:
            for name, rows in _levels(given):
                yield name, "share", study.for_sample(1.0 * rows)


def mostly_missing(study: Study) -> dict[Hashable, float]:
    """The table's columns that most rows lack, with the share that do."""
    names = (column.name for column in study.schema.table.columns)
    shares = {name: float(gaps_of(study.confounders[name]).mean()) for name in names}
    return {name: share for name, share in shares.items() if share > MOSTLY}


def of_labels(study: Study) -> Iterator[Characteristic]:
    known = study.sample.known
    if known.label_table is not None:
        for name, statistic, values in of_columns(study, known.label_table, study.confounders):
            if not np.array_equal(values, ~known.labelled):  # which would say who has no label
                yield name, statistic, np.where(known.labelled, values, np.nan)


def of_phrases(
    study: Study, corpus: Corpus | None, keys: Sequence[str]
) -> Iterator[Characteristic]:
    documents = study.sample.covariates.documents
    for key in keys:
        assert corpus is not None
        name = f'"{corpus.label(key)}"'
        if is_number(key):
            values = values_of_key(corpus, key)
            yield from _number(name, "mean", values[documents])
        else:
            yield name, "share", presence(corpus.mentions([key])).toarray()[documents, 0] * 1.0


def _mean_and_sd(values: Array, weights: Array) -> tuple[Array, Array]:
    """For each column of weights; NaN for one that has none."""
    totals = weights.sum(axis=0)
    shares = weights / np.where(totals > 0, totals, np.nan)
    means = values @ shares if len(values) else np.full(len(totals), np.nan)
    variances = ((values[:, None] - means) ** 2 * shares).sum(axis=0)
    variances[variances < 0] = np.nan  # the weights that stand for new rows can be negative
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


def describe(found: Iterable[Characteristic], before: Array, after: Array) -> pd.DataFrame:
    """`before` and `after` are rows x 2: the weights in the treated arm, and in the control."""
    rows = [(name, *_row(statistic, values, before, after)) for name, statistic, values in found]
    return pd.DataFrame(rows, columns=["characteristic", *COLUMNS]).set_index("characteristic")


def describe_labels(fit: CrossFit, before: Array, after: Array) -> pd.DataFrame:
    """The labelled rows are weighted to stand for all."""
    standing = 1.0 if fit.validation is None else fit.validation.sampling.weights[:, None]
    return describe(of_labels(fit.study), before * standing, after * standing)


def table_one(fit: CrossFit, keys: Sequence[str], before: Array, after: Array) -> pd.DataFrame:
    study, parts = fit.study, []
    unbalanceable = mostly_missing(study)
    for column in study.schema.table.columns:
        part = describe(of_columns(study, Table([column]), study.confounders), before, after)
        if column.name in unbalanceable:  # its few rows say little of the cohort's balance
            of_values = part.index != f"{column.name} is missing"
            part.loc[of_values, ["smd_before", *part.filter(like="_after")]] = np.nan
        parts.append(part)
    parts.append(describe_labels(fit, before, after).rename("{} (validation sample)".format))
    parts.append(describe(of_phrases(study, study.corpus, keys), before, after))
    return pd.concat([part for part in parts if len(part)] or parts[-1:])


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
