"""Words that matter only together with a column of the table, such as "fall" in the very old.

Over all rows their effect is faint or cancels, so the search's own screen passes them by.
"""

from __future__ import annotations

import numpy as np

from dowhy_text.channels.design import Role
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
    present, weights = candidates.present[words], model.sample.weights[:, None]
    size = candidates.frequency[words, None]
    centres = present @ (weights * columns) / size
    spread = present @ (weights * columns**2) - size * centres**2 + 1
    gains = np.zeros(centres.shape)
    for residual in np.hstack([equation.standard for equation in model.equations]).T:
        weighted = weights * residual[:, None]
        total, noise = (
            present @ weighted,
            np.maximum(present @ (weighted * residual[:, None]), size),
        )
        slope = present @ (weighted * columns) - centres * total
        gains += (total**2 + slope**2 * size / spread) / (2 * noise) - 1
    gains -= candidates.cost[words, None] + COST + np.log(len(names))
    word, partner = np.unravel_index(gains.argmax(), gains.shape)
    return (int(words[word]), names[partner]) if gains[word, partner] > 0 else None
