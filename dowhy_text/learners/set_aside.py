"""What the instruments may still do to the outcome, although the weights ignore them.

Only one mixture of them can bias an effect: their index in the treatment's model. So one slope for
each arm is enough, and it costs far less precision than weighting by them would.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.design_matrix import DesignMatrix
from dowhy_text.learners.base import Linear
from dowhy_text.selection.select import Selection
from dowhy_text.stats.regression import slope_weights
from dowhy_text.stored import stored

# Standard errors by which a slope is moved towards zero. This halves its variance if they are true
# instruments, and adds at most a sixth to its error if they are not.
THRESHOLD = 0.6


@stored("set aside")
@dataclass(frozen=True)
class SetAside:
    # For each arm but the first, beyond what the adjusted columns explain.
    index: Linear = field(metadata={"stored_as": "pull"})
    slopes: Array


def fit_set_aside(selection: Selection, design: DesignMatrix, residual: Array) -> SetAside | None:
    """`design` also has the instruments' columns."""
    kept, full = selection.model.treatment, selection.with_instruments.treatment
    sample, gone = selection.model.sample, set(selection.instruments)
    at = [j for j, term in enumerate(full.terms) if gone.intersection(term)]
    if not at:
        return None
    terms, weights = [full.terms[j] for j in at], sample.weights
    index = design.products(terms) @ full.coef[at]
    explained = kept.covariance @ (kept.matrix.T @ (weights[:, None] * index))
    by_row = slope_weights(index - kept.matrix @ explained, kept.residual, weights)
    slopes, errors = residual @ by_row, np.sqrt(residual**2 @ by_row**2)
    shrunk = np.sign(slopes) * np.maximum(np.abs(slopes) - THRESHOLD * errors, 0)
    return SetAside(Linear(terms + kept.terms, np.vstack([full.coef[at], -explained])), shrunk)
