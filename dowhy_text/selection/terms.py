"""Add the optional columns and products that pay for the search, and drop the rest."""

from __future__ import annotations

import numpy as np

from dowhy_text.channels.design import Role, Term
from dowhy_text.selection.joint_model import JointModel

MAX_TERMS = 30  # each costs a refit, and a model that needs more is better left to trees
ROWS_PER_TERM = 20
MAX_FACTORS = 24  # the strongest columns, which alone may start a product
SCREENED, EXAMINED = 60, 16  # products that the quick screen ranks, and that get an exact look
# An added term must gain the log of the number of its rivals, which chance can supply, and these.
ENTRY_NATS = 2.0
TREATMENT_TOLL = 1.5  # nats: a term that shows only in the treatment removes no bias
STAYING_NATS = 4.0  # less than any term needed to enter, so that none goes in and out


def _searched_terms(model: JointModel) -> list[Term]:
    optional = set(model.design.named(Role.OPTIONAL))
    return [term for term in model.terms if len(term) == 2 or optional.intersection(term)]


def _promising_terms(model: JointModel) -> tuple[list[Term], int]:
    """The few absent terms that a quick screen ranks best, and how many it looked at."""
    outcome, optional = model.outcome, model.design.named(Role.OPTIONAL)
    mains = [(j, term[0]) for j, term in enumerate(model.terms) if len(term) == 1]
    strength = outcome.coef[:, 0] ** 2 / outcome.covariance.diagonal()
    mains.sort(key=lambda main: (main[1] not in model.arms, -strength[main[0]]))
    factors = [name for _, name in mains[:MAX_FACTORS]]
    names = factors + [name for name in optional if name not in factors]
    if not names:
        return [], 1
    values = np.array([model.design[name] for name in names], np.float32)
    values -= values.mean(axis=1, keepdims=True)
    left = np.vstack([values[: len(factors)], np.ones(len(model.sample), np.float32)])
    residuals = np.hstack([equation.standard for equation in model.equations]).astype(np.float32)
    sizes = left**2 @ (values**2).T + 1
    scores = np.array([((left * r) @ values.T) ** 2 / sizes for r in residuals.T])
    is_arm = np.array([name in model.arms for name in names])
    scores[1:, :, is_arm] = scores[1:, np.flatnonzero(is_arm)] = 0
    known, found = set(model.terms), list[Term]()
    for flat in np.argsort(-scores.sum(axis=0), axis=None)[:SCREENED]:
        i, j = divmod(int(flat), len(names))
        term = tuple(sorted([*factors[i : i + 1], names[j]]))
        if len(set(term)) == len(term) and term not in known and term not in found:
            found.append(term)
    # A curve is much like its own column, so the screen underrates it: try them all.
    found = found[:EXAMINED]
    curves = [(name,) for name in optional if (name,) not in known and (name,) not in found]
    return found + curves, sizes.size


def _best_addition(model: JointModel) -> Term | None:
    candidates, n_products = _promising_terms(model)
    if not candidates:
        return None
    matrix = model.design.products(candidates)
    squares = matrix**2
    armless = np.array([not model.has_arm(term) for term in candidates])
    gains = model.outcome.gain(matrix, squares)
    gains += armless * np.maximum(model.treatment.gain(matrix, squares) - TREATMENT_TOLL, 0)
    n_optional = len(model.design.named(Role.OPTIONAL))
    gains -= np.log([n_products if len(term) == 2 else n_optional for term in candidates])
    return candidates[int(gains.argmax())] if gains.max() > ENTRY_NATS else None


def revise_terms(model: JointModel) -> JointModel:
    room = min(MAX_TERMS, len(model.sample) // ROWS_PER_TERM)
    while len(_searched_terms(model)) < room and (term := _best_addition(model)):
        model = model.with_term(term)
    while searched := _searched_terms(model):
        support = [model.support([term]) for term in searched]
        if min(support) > STAYING_NATS:
            break
        model = model.without_terms([searched[int(np.argmin(support))]])
    return model
