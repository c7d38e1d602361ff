"""Decide which concepts are instruments, to be left out of the adjustment.

No evidence of an effect on the outcome is not evidence of none, so everything stays if that can be
afforded. If not, a concept needs evidence in proportion to the overlap that it would cost.
"""

from __future__ import annotations

import numpy as np

from dowhy_text.channels.design_matrix import Role
from dowhy_text.selection.joint_model import Equation, JointModel

AFFORDABLE = 3.0  # times the variance without them: the standard error rises by three quarters
# A concept is kept at any cost with this squared z-score on the outcome, if it also explains this
# share of the outcome's noise. A smaller effect can be allowed for without weighting by it.
CERTAIN, MATERIAL = 12.0, 0.01
PRICE = 30.0  # times the square of the rise in variance: the squared z-score that is asked
STRONG = 0.1  # the squared z-score a row, on treatment, that makes a tabular column suspect
UNTESTABLE = 0.05  # the share of the treatment's variance below which no test has power


def _weight_variance(model: JointModel) -> float:
    """The mean inverse propensity, summed over arms, to which an effect's variance is tied."""
    indicators = model.sample.indicators
    others = indicators[:, 1:] - model.treatment.residual
    propensity = np.column_stack([1 - others.sum(axis=1), others])
    floor = 0.05 * indicators.mean(axis=0) + 1e-6
    return float((1 / np.maximum(propensity, floor)).sum(axis=1).mean())


def _z_squared(equation: Equation, columns: set[str]) -> float:
    terms = [term for term in equation.terms if columns.intersection(term)]
    return 2 * equation.support(terms) - 2 * (len(terms) - 1)


def _independent_rows(model: JointModel) -> float:
    return len(model.sample) / model.treatment.repeats.max(initial=1)


def suspect_columns(model: JointModel, table_has_instruments: bool) -> list[str]:
    """The required columns that, each by itself, go far towards fixing the treatment."""
    design, limit = model.design, STRONG * _independent_rows(model)
    names = [name for name in design.named(Role.REQUIRED) if not design.columns[name].pinned]
    names = [
        name for name in names if table_has_instruments or design.columns[name].channel != "table"
    ]
    return [name for name in names if _z_squared(model.treatment, design.with_curves(name)) > limit]


def without(model: JointModel, names: list[str]) -> JointModel:
    """The model without some columns and their curves."""
    return model.without_columns(
        {column for name in names for column in model.design.with_curves(name)}
    )


def find_instruments(model: JointModel, candidates: list[str]) -> list[str]:
    families = {name: model.design.with_curves(name) for name in candidates}
    evidence = {name: _z_squared(model.outcome, families[name]) for name in candidates}
    n = _independent_rows(model)
    certain = max(CERTAIN, MATERIAL * n)
    doubtful = sorted((c for c in candidates if evidence[c] < certain), key=lambda c: -evidence[c])
    if not doubtful or model.sample.n_arms == 1:
        return []
    # What each costs beside all the others. One ward of four costs little when it is alone.
    beside = {name: _z_squared(model.treatment, families[name]) / n for name in doubtful}
    # If these all but fix the treatment, the data cannot show that they spare the outcome.
    # They stay, and the lack of overlap is then reported.
    bare = without(model, doubtful)
    left = model.treatment.residual.var(axis=0)
    if (left < UNTESTABLE * bare.treatment.residual.var(axis=0)).any():
        return []
    aside, budget = list(doubtful), _weight_variance(bare)
    if _weight_variance(model) < AFFORDABLE * budget:
        return []
    for name in doubtful:
        trial = without(model, [other for other in aside if other != name])
        price = PRICE * max(_weight_variance(trial) / budget - 1, beside[name], 0) ** 2
        if _z_squared(trial.outcome, families[name]) > min(certain, price):
            aside.remove(name)
    return aside
