"""A fitted model without its data: predict with it, save it and load it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.estimation.identification import not_identified
from dowhy_text.estimation.nuisances import FoldModel, Predictions, predict_new
from dowhy_text.inputs.schema import Schema
from dowhy_text.inputs.treatment import Arms
from dowhy_text.stats.scores import Inference
from dowhy_text.storage.model_file import write_part
from dowhy_text.storage.tables import StoredFrame
from dowhy_text.stored import stored


@stored("model")
@dataclass(frozen=True, repr=False)
class FittedModel:
    schema: Schema
    arms: Arms
    pair: tuple[int, int]
    models: list[FoldModel]
    inference: Inference
    obstacle: str | None
    facts: dict[str, str]
    phrases: dict[str, list[object]]
    shifts: Array | None = None  # by arm: what extrapolation adds to its effect against the first
    doses: tuple[float, float] | None = None  # those compared, if the treatment is continuous
    frames: dict[str, StoredFrame] = field(default_factory=dict)

    @property
    def summary(self) -> pd.DataFrame:
        """The estimate on the training data."""
        return pd.DataFrame([self.inference.row()], [self.facts["Estimand"]])

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The estimate's frames by their names: `arm_means`, `survival` and so on."""
        return {name: own.frame() for name, own in self.frames.items()}

    def top(self, k: int = 20) -> pd.DataFrame:
        """As `rationale.top` was, up to 200 phrases, without rare words that nothing selected."""
        return pd.DataFrame(self.phrases).head(k)

    def _predict(self, rows: pd.DataFrame) -> Predictions:
        return predict_new(self.models, self.schema.covariates(rows))

    def predict(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Each arm's propensity and expected outcome, for rows that were not trained on."""
        predictions = self._predict(rows)
        columns = pd.MultiIndex.from_product([["propensity", "outcome"], self.arms.shown])
        return pd.DataFrame(
            np.hstack([predictions.propensity, predictions.outcome]), rows.index, columns
        )

    def effect(
        self, rows: pd.DataFrame, treatment_value: object = None, control_value: object = None
    ) -> Array:
        """One effect a row. The arms or doses default to those that the estimate compared."""
        if self.obstacle:
            raise ValueError(not_identified(self.obstacle))
        defaults = self.doses or [self.arms.labels[arm] for arm in self.pair]
        given = zip((treatment_value, control_value), defaults, strict=True)
        difference = self.arms.difference(
            *(own if value is None else value for value, own in given)
        )
        outcomes = self._predict(rows).adjusted + (0 if self.shifts is None else self.shifts)
        return outcomes @ difference

    def save(self, path: str | os.PathLike[str]) -> None:
        reading = self.schema.reading and replace(
            self.schema.reading, device="auto", cache_dir=None
        )
        write_part(replace(self, schema=replace(self.schema, reading=reading)), path)

    def __repr__(self) -> str:
        return f"<FittedModel: {self.facts['Title']}; {self.facts['Method']}>"
