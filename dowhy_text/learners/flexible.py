"""What trees and the user's own learners share: their inputs, and their inner folds."""

from __future__ import annotations

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.design_matrix import DesignMatrix, Role
from dowhy_text.inputs.sample import Sample
from dowhy_text.selection.joint_model import JointModel

N_INNER_FOLDS = 4


def input_names(model: JointModel) -> list[str]:
    """The table and what was selected from the text, without curves, which they find themselves."""
    design, used = model.design, {name for term in model.terms for name in term}
    optional = [
        name
        for name, column in design.columns.items()
        if column.role is Role.OPTIONAL and not column.parent and (name in used or column.for_trees)
    ]
    return design.named(Role.REQUIRED, Role.CONCEPT) + optional


def inputs_of(design: DesignMatrix, names: list[str], arms: Array | None = None) -> Array:
    """Rows x columns, and then any `arms` (rows x arms) but the first."""
    parts = [design.products([(name,) for name in names])]
    return np.hstack(parts if arms is None else [*parts, arms[:, 1:]])


def in_each_arm(design: DesignMatrix, names: list[str], n_arms: int) -> Array:
    """The inputs of all rows in the first arm, then of all in the second, and so on."""
    arms = (np.tile(arm, (design.n_rows, 1)) for arm in np.eye(n_arms))
    return np.vstack([inputs_of(design, names, arm) for arm in arms])


def inner_folds(sample: Sample) -> list[tuple[Array, Array]]:
    """Training and held-out rows. Units are dealt out by arm, so that each fold has all arms."""
    _, first, codes = np.unique(sample.units, return_index=True, return_inverse=True)
    order = np.lexsort([np.random.default_rng(0).random(len(first)), sample.arms[first]])
    folds = (np.argsort(order) % N_INNER_FOLDS)[codes]
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in np.unique(folds)]
