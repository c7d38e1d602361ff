"""Decide which concepts are instruments, to be left out of the adjustment.

Keeping an instrument costs variance; dropping a weak confounder costs bias. So a concept needs
evidence of an effect on the outcome in proportion to the overlap that keeping it would cost.
"""

from __future__ import annotations

import numpy as np

from dowhy_text.catr.working import Side, Term, WorkingModel

CERTAIN = 9.0  # a squared z-score on the outcome that keeps any concept
PRICE = 6.0  # the squared z-score asked for each doubling of the variance
UNTESTABLE = 0.05  # the share of the treatment's variance below which no test has power


def _weight_variance(model: WorkingModel) -> float:
    """The mean inverse propensity, summed over arms, to which an effect's variance is tied."""
    indicators = model.sample.indicators
    others = indicators[:, 1:] - model.treatment.residual
    propensity = np.column_stack([1 - others.sum(axis=1), others])
    floor = 0.05 * indicators.mean(axis=0) + 1e-6
    return float((1 / np.maximum(propensity, floor)).sum(axis=1).mean())


def _z_squared(side: Side, terms: list[Term], column: int) -> float:
    own = [term for term in terms if column in term]
    return 2 * side.support(own) - 2 * (len(own) - 1)


def set_instruments_aside(model: WorkingModel, concepts: list[int]) -> list[int]:
    """Take the instruments' terms out of the model, and return their columns."""
    terms = list(model.terms)
    evidence = {column: _z_squared(model.outcome, terms, column) for column in concepts}
    doubtful = sorted((c for c in concepts if evidence[c] < CERTAIN), key=lambda c: -evidence[c])
    if not doubtful or model.sample.n_arms == 1:
        return []
    least_left = model.treatment.residual.var(axis=0)

    def refit_without(columns: list[int]) -> None:
        model.terms = [term for term in terms if not set(term) & set(columns)]
        model.refit()

    refit_without(doubtful)
    # If these all but fix the treatment, the data cannot show that they spare the outcome.
    # They stay, and the lack of overlap is then reported.
    if (least_left < UNTESTABLE * model.treatment.residual.var(axis=0)).any():
        refit_without([])
        return []
    aside, budget = list(doubtful), _weight_variance(model)
    for column in doubtful:
        refit_without([other for other in aside if other != column])
        variance = _weight_variance(model)
        z_squared = _z_squared(model.outcome, model.terms, column)
        if z_squared > min(CERTAIN, PRICE * (variance / budget - 1)):
            aside.remove(column)
    refit_without(aside)
    return aside
