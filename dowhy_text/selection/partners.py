"""Words that matter only together with a column of the table, such as "fall" in the very old.

Over all rows their effect is faint or cancels, so the search's own screen passes them by.
"""

from __future__ import annotations

import numpy as np

from dowhy_text.channels.design_matrix import Role
from dowhy_text.selection.candidates import Candidates
from dowhy_text.selection.joint_model import JointModel

MAX_PARTNERS = 8  # the columns that matter most by themselves
MIN_ROWS = 20  # with the word: fewer cannot show a slope
COST = 3.0  # nats, beside the word's own cost and the log of the number of partners
REACH = 2.5  # standard deviations at which a column is cut, so that no few rows decide


def best_partnership(model: JointModel, candidates: Candidates) -> tuple[int, str] | None:
    """A word and a column, if the word and their product gain more than they cost."""
    names = model.design.named(Role.REQUIRED)
    words = np.flatnonzero(candidates.frequency[: len(candidates.corpus.words)] >= MIN_ROWS)
    if not names or not len(words):
        return None

    def strength(name: str) -> float:
        return float(model.part(name).var())

    names = sorted(names, key=strength, reverse=True)[:MAX_PARTNERS]
    columns = model.design.products([(name,) for name in names])
    columns = ((columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-9)).clip(-REACH, REACH)
    residuals = np.hstack([equation.standard for equation in model.equations])
    parts = [columns, columns**2, residuals, residuals**2]
    parts += [columns * residual[:, None] for residual in residuals.T]
    totals = candidates.word_totals(model.sample.weights[:, None] * np.hstack(parts))[words]
    sums, squares, levels, noises, *products = np.hsplit(
        totals, np.cumsum([part.shape[1] for part in parts[:-1]])
    )
    size = candidates.frequency[words, None]
    spread, gains = squares - sums**2 / size + 1, np.zeros(sums.shape)
    for k, product in enumerate(products):
        level, noise = levels[:, [k]], np.maximum(noises[:, [k]], size)
        gains += (level**2 + (product - sums / size * level) ** 2 * size / spread) / (2 * noise) - 1
    gains -= candidates.cost[words, None] + COST + np.log(len(names))
    word, partner = np.unravel_index(gains.argmax(), gains.shape)
    return (int(words[word]), names[partner]) if gains[word, partner] > 0 else None
