"""Notice when one of DoWhy's refuters was called in a way that would make its verdict wrong.

A refuter tells the estimator nothing, and the data that it passes cannot show these mistakes on
the first refit, or in a worker. So its options are read from the call stack. The names are those
of DoWhy 0.14, and tests pin them.
"""

from __future__ import annotations

from numbers import Integral

import numpy as np

from dowhy_text.integrations.callers import caller_variables

REFUTERS = "dowhy.causal_refuters."


def check_refuter(is_copy: bool) -> None:
    """`is_copy` says whether the estimator was made in another process."""
    strengths = caller_variables(REFUTERS, "sensitivity_simulation")
    grids = (strengths.get(name, 0) for name in ("kappa_t", "kappa_y"))
    if any(np.size(grid) > 1 for grid in grids):
        raise ValueError(
            "DoWhy's add_unobserved_common_cause adds each strength of a grid on top of the "
            "last, so its results would be wrong. Call it once for each pair of strengths, "
            "or use estimate.sensitivity()."
        )
    random_state = caller_variables(REFUTERS, "_refute_once").get("random_state")
    if isinstance(random_state, Integral):
        raise ValueError(
            "With an integer random_state, this refuter draws the same rows in every simulation, "
            "so its p-value would be wrong. Pass random_seed= instead."
        )
    # An estimate that was merely unpickled here has the refuter itself among its callers.
    in_worker = is_copy and not caller_variables(REFUTERS, "refute_estimate")
    if random_state is not None and in_worker:
        raise ValueError(
            "With n_jobs, each simulation gets the same copy of random_state, so the refuter's "
            "p-value would be wrong. Leave random_state out."
        )
