"""An EconML learner's effects by row, in memory and in a file that can hold no code."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.inputs.table import Table
from dowhy_text.learners.trees import SETTINGS, Forest
from dowhy_text.stored import stored

ROUNDS, LEAVES = 300, 31  # enough for trees to retrace a learner's curve, which has no noise
MAX_ROWS = 20_000


@stored("learner effects")
@dataclass(frozen=True)
class LearnerEffects:
    """A line in the effect modifiers. Unless that is all, trees retrace the rest."""

    modifiers: Table
    coef: Array  # (1 + modifiers) x arms
    forests: list[Forest]  # by arm

    def inputs(self, rows: pd.DataFrame) -> pd.DataFrame:
        """In the user's own units, with an indicator for each category."""
        if missing := [own.name for own in self.modifiers.columns if own.name not in rows]:
            raise ValueError(f"The rows lack the effect modifiers {missing[:20]}.")
        names, values = self.modifiers.encode(rows)
        return pd.DataFrame(values, columns=names)

    def of(self, rows: pd.DataFrame) -> Array:
        """Rows x arms, of which only differences count."""
        inputs = self.inputs(rows).to_numpy(float)
        rest = np.transpose([forest.raw(inputs) for forest in self.forests]) if self.forests else 0
        return self.coef[0] + inputs @ self.coef[1:] + rest

    def for_file(self) -> LearnerEffects:
        return self


@dataclass(frozen=True)
class LiveLearnerEffects(LearnerEffects):
    """It asks the learner itself."""

    learner: Any
    labels: Array  # of the arms, as the learner knows them

    def _predicted(self, inputs: pd.DataFrame) -> Array:
        given, first = (inputs if inputs.shape[1] else None), self.labels[0]
        effects = [np.ravel(self.learner.effect(given, T0=first, T1=arm)) for arm in self.labels]
        return np.broadcast_to(np.transpose(effects), (len(inputs), len(self.labels)))

    def of(self, rows: pd.DataFrame) -> Array:
        return self._predicted(self.inputs(rows))

    def retraced(self, rows: pd.DataFrame) -> LiveLearnerEffects:
        """With the line and the trees that a file keeps, fitted to its effects in these rows."""
        from lightgbm import Dataset, train

        inputs = self.inputs(rows[:: 1 + len(rows) // MAX_ROWS])
        effects, values = self._predicted(inputs), inputs.to_numpy(float)
        matrix = np.column_stack([np.ones(len(values)), values])
        coef = np.linalg.lstsq(matrix, effects, rcond=None)[0]
        rest, forests = effects - matrix @ coef, []
        if np.abs(rest).max() > 1e-6 * np.abs(effects).max():
            settings = SETTINGS | {"num_leaves": LEAVES, "lambda_l2": 0, "max_bin": 255}
            boosters = (train(settings, Dataset(values, own), ROUNDS) for own in rest.T)
            forests = [Forest([], [booster.model_to_string()]) for booster in boosters]
        return replace(self, coef=coef, forests=forests)

    def for_file(self) -> LearnerEffects:
        return LearnerEffects(self.modifiers, self.coef, self.forests)
