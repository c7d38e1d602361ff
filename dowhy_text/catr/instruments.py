"""Decide which concepts are instruments, to be left out of the adjustment.

Keeping an instrument costs variance; dropping a weak confounder costs bias. So a concept needs
evidence of an effect on the outcome in proportion to the overlap that keeping it would cost.
"""

from __future__ import annotations

import numpy as np

from dowhy_text.catr.working import Side, WorkingModel

CERTAIN = 12.0  # a squared z-score on the outcome that keeps any concept
PRICE = 30.0  # times the square of the rise in variance: the squared z-score that is asked
STRONG = 0.1  # the squared z-score a row, on treatment, that makes a tabular column suspect
UNTESTABLE = 0.05  # the share of the treatment's variance below which no test has power


def _weight_variance(model: WorkingModel) -> float:
    """The mean inverse propensity, summed over arms, to which an effect's variance is tied."""
    indicators = model.sample.indicators
    others = indicators[:, 1:] - model.treatment.residual
    propensity = np.column_stack([1 - others.sum(axis=1), others])
    floor = 0.05 * indicators.mean(axis=0) + 1e-6
    return float((1 / np.maximum(propensity, floor)).sum(axis=1).mean())


def _z_squared(side: Side, columns: set[int]) -> float:
    own = [term for term in side.terms if columns.intersection(term)]
    return 2 * side.support(own) - 2 * (len(own) - 1)


def _independent_rows(model: WorkingModel) -> float:
    return len(model.sample) / model.treatment.repeats.max(initial=1)


def suspect_columns(model: WorkingModel) -> list[int]:
    """The table's columns that, each by itself, go far towards fixing the treatment."""
    columns = [term[0] for term in model.fixed[model.sample.n_arms :]]
    limit = STRONG * _independent_rows(model)
    return [c for c in columns if _z_squared(model.treatment, model.with_curves(c)) > limit]


def set_instruments_aside(model: WorkingModel, candidates: list[int]) -> list[int]:
    """Take the instruments' terms out of the model, and return their columns."""
    terms, families = list(model.terms), {c: model.with_curves(c) for c in candidates}
    evidence = {column: _z_squared(model.outcome, families[column]) for column in candidates}
    doubtful = sorted((c for c in candidates if evidence[c] < CERTAIN), key=lambda c: -evidence[c])
    if not doubtful or model.sample.n_arms == 1:
        return []
    # What each costs beside all the others. One ward of four costs little when it is alone.
    n = _independent_rows(model)
    beside = {c: _z_squared(model.treatment, families[c]) / n for c in doubtful}
    least_left = model.treatment.residual.var(axis=0)

    def refit_without(columns: list[int]) -> set[int]:
        gone = {member for column in columns for member in families[column]}
        model.terms = [term for term in terms if gone.isdisjoint(term)]
        model.refit()
        return gone

    refit_without(doubtful)
    # If these all but fix the treatment, the data cannot show that they spare the outcome.
    # They stay, and the lack of overlap is then reported.
    if (least_left < UNTESTABLE * model.treatment.residual.var(axis=0)).any():
        refit_without([])
        return []
    aside, budget = list(doubtful), _weight_variance(model)
    for column in doubtful:
        refit_without([other for other in aside if other != column])
        price = PRICE * max(_weight_variance(model) / budget - 1, beside[column], 0) ** 2
        if _z_squared(model.outcome, families[column]) > min(CERTAIN, price):
            aside.remove(column)
    gone = refit_without(aside)
    model.fixed = [term for term in model.fixed if gone.isdisjoint(term)]
    model.optional = [column for column in model.optional if column not in gone]
    return aside
