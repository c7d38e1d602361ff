"""The effect in subgroups, and whether it differs between them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from dowhy_text.arrays import Array
from dowhy_text.estimation.arm_means import ArmMeans
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.stats.ratios import log_of
from dowhy_text.stats.scores import Score, cluster_totals


def interaction_p_value(scores: list[Score], other_errors: Array, groups: Array | None) -> float:
    """Wald's test that some estimates are equal. What they share, as a correction, cancels."""
    if len(scores) < 2:
        return np.nan
    totals = np.array([cluster_totals(score.influence, groups) for score in scores])
    covariance = totals @ totals.T + np.diag(other_errors**2)
    steps = np.diff(np.eye(len(scores)), axis=0)
    gaps, freedom = steps @ [score.value for score in scores], len(steps)
    wald = gaps @ np.linalg.pinv(steps @ covariance @ steps.T) @ gaps
    left = totals.shape[1] - freedom  # Hotelling's form, which allows for having few groups
    return float(stats.f.sf(wald * left / (freedom * (totals.shape[1] - 1)), freedom, left))


def _tested(parts: list[Contrast], scores: list[Score], errors: Array, known: pd.Series) -> float:
    at = np.flatnonzero(known)
    return interaction_p_value([scores[i] for i in at], errors[at], parts[0].fit.study.groups)


def _events(part: Contrast, event: float) -> list[int]:
    """Among the subgroup's treated rows, and its controls."""
    seen, values = part.sample.outcome.observed()
    inside = (part.estimand.compared(part.sample) > 0)[seen] & (values == event)
    return [int(rows[seen] @ (1 * inside)) for rows in part.compared_rows.values()]


def effects_within(
    contrast: Contrast, members: Iterable[Array]
) -> tuple[list[Contrast], pd.DataFrame]:
    """Each subgroup's contrast, and a row with its effect and size."""
    parts = [replace(contrast, estimand=contrast.estimand.within(rows)) for rows in members]
    table = pd.DataFrame([part.inference.row() for part in parts])
    return parts, table.assign(rows=[np.count_nonzero(part.members) for part in parts])


def subgroup_table(contrast: Contrast, members: list[Array]) -> pd.DataFrame:
    """A row for each subgroup, given as a weight for each row of the sample."""
    measures = contrast.fit.study.design.measures(contrast)
    parts, table = effects_within(contrast, members)
    unseen = np.array([part.unseen_event_errors for part in parts])
    known, scores = np.isfinite(table.std_error), [part.score for part in parts]
    table["p_interaction"] = _tested(parts, scores, np.hypot(*unseen.T), known)
    if measures.has_risks:
        events = [_events(part, measures.outcome_range[1]) for part in parts]
        table[["events_treated", "events_control"]] = events
    if "ratio" in measures.table_names:
        ratios = pd.DataFrame([measures.ratio_of(part).row() for part in parts])
        table[["ratio", "ratio_low", "ratio_high"]] = ratios[["effect", "ci_low", "ci_high"]]
        means = [(measures.risks if measures.has_risks else ArmMeans.of)(part) for part in parts]
        logs = [log_of(own.treated) - log_of(own.control) for own in means]
        with np.errstate(divide="ignore", invalid="ignore"):
            relative = unseen * [
                np.divide(own.slopes, [own.treated.value, own.control.value]) for own in means
            ]
        known = np.isfinite(ratios.std_error)
        table["p_interaction_ratio"] = _tested(parts, logs, np.hypot(*relative.T), known)
    return table
