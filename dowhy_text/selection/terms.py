"""Add the optional columns and products that pay for the search, and drop the rest."""

from __future__ import annotations

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.design_matrix import Role, Term
from dowhy_text.parallel import stop_if_abandoned
from dowhy_text.selection.joint_model import JointModel

MAX_TERMS = 60  # each costs a refit, and a model that needs more is better left to trees
ROWS_PER_TERM = 20
MAX_ORDER = 3  # columns in a product
MAX_FACTORS = 32  # the strongest terms, which alone may start a product
SCREENED = 32  # products, and likewise curves, that a quick screen passes on for an exact look
STEPS_PER_SCREEN = 6
# An added term must gain the log of the number of its rivals, which chance can supply, and these.
ENTRY_NATS = 2.0
TREATMENT_TOLL = 1.5  # nats: a term that shows only in the treatment removes no bias
STAYING_NATS = 4.0  # less than any term needed to enter, so that none goes in and out


def _searched_terms(model: JointModel) -> list[Term]:
    optional = set(model.design.named(Role.OPTIONAL))
    return [term for term in model.terms if len(term) > 1 or optional.intersection(term)]


def _centred(model: JointModel, terms: list[Term]) -> Array:
    """Terms x rows."""
    values = model.design.products(terms, np.float32).T
    return values - values.mean(axis=1, keepdims=True)


def _promising_products(model: JointModel) -> tuple[list[Term], int]:
    """The absent products that a quick screen ranks best, and how many it looked at."""
    outcome = model.outcome
    z_squared = outcome.coef[:, 0] ** 2 / outcome.covariance.diagonal()
    strength = dict(zip(model.terms, z_squared, strict=True))
    present = [term for term in model.terms if 0 < len(term) < MAX_ORDER]
    arms = {(arm,) for arm in model.arms}
    factors = sorted(present, key=lambda term: (term not in arms, -strength[term]))[:MAX_FACTORS]
    names = model.design.named(Role.ARM, Role.REQUIRED, Role.CONCEPT, Role.OPTIONAL)
    if not factors:
        return [], 1
    left, values = _centred(model, factors), _centred(model, [(name,) for name in names])
    sizes = left**2 @ (values**2).T + 1
    residuals = [equation.standard.astype(np.float32) for equation in model.equations]
    in_outcome, in_treatment = (
        sum((((left * r) @ values.T) ** 2 for r in targets.T), np.zeros_like(sizes)) / sizes
        for targets in residuals
    )
    armless = np.outer(
        [not model.has_arm(t) for t in factors], [n not in model.arms for n in names]
    )
    known, found = set(model.terms), dict[Term, None]()
    for flat in np.argsort(-(in_outcome + armless * in_treatment), axis=None)[: 3 * SCREENED]:
        i, j = divmod(int(flat), len(names))
        term = tuple(sorted([*factors[i], names[j]]))
        if len(set(term)) == len(term) and term not in known:
            found[term] = None
    return list(found)[:SCREENED], sizes.size


def _gains(model: JointModel, terms: list[Term], matrix: Array) -> Array:
    squares, armless = matrix**2, np.array([not model.has_arm(term) for term in terms])
    in_treatment = np.maximum(model.treatment.gain(matrix, squares) - TREATMENT_TOLL, 0)
    return model.outcome.gain(matrix, squares) + armless * in_treatment


def _with_additions(model: JointModel, room: int) -> JointModel:
    stop_if_abandoned()
    products, n_products = _promising_products(model)
    known, optional = set(model.terms), model.design.named(Role.OPTIONAL)
    # A curve is much like its own column, so the quick screen would underrate it: try them all.
    terms = products + [(name,) for name in optional if (name,) not in known]
    if not terms:
        return model
    costs = ENTRY_NATS + np.log([n_products if len(term) > 1 else len(optional) for term in terms])
    matrix = model.design.products(terms, np.float32)
    for _ in range(min(room, STEPS_PER_SCREEN)):
        gains = _gains(model, terms, matrix) - costs
        if gains.max() <= 0:
            break
        best, *rest = np.argsort(-gains, kind="stable")[: 2 * SCREENED]
        model = model.with_term(terms[best])
        if not (rest := [j for j in rest if gains[j] > -costs[j] / 2]):
            break
        terms, costs, matrix = [terms[j] for j in rest], costs[rest], matrix[:, rest]
    return model


def revise_terms(model: JointModel) -> JointModel:
    most = min(MAX_TERMS, len(model.sample) // ROWS_PER_TERM)
    while (room := most - len(_searched_terms(model))) > 0:
        model, before = _with_additions(model, room), model
        if model is before:
            break
    while searched := _searched_terms(model):
        support = [model.support([term]) for term in searched]
        if min(support) > STAYING_NATS:
            break
        model = model.without_terms([searched[int(np.argmin(support))]])
    return model
