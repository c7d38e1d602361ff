"""A fitted model without its data: predict with it, and save it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.estimation.nuisances import FoldModel, predict_new
from dowhy_text.estimation.row_effects import EffectModel
from dowhy_text.inputs.schema import Schema
from dowhy_text.inputs.treatment import Arms
from dowhy_text.stats.scores import Inference
from dowhy_text.storage.learner_effects import LearnerEffects
from dowhy_text.storage.model_file import write_part
from dowhy_text.stored import stored


@stored("frame")
@dataclass(frozen=True)
class StoredFrame:
    levels: list[str | None]  # the names of the index's levels
    labels: list[list[Any]]  # for each level
    columns: dict[str, list[Any]]

    @classmethod
    def of(cls, frame: pd.DataFrame) -> StoredFrame:
        index = frame.index
        labels = [index.get_level_values(level).tolist() for level in range(index.nlevels)]
        return cls(list(index.names), labels, frame.to_dict("list"))

    def frame(self) -> pd.DataFrame:
        frame = pd.DataFrame(self.columns).set_index([pd.Index(level) for level in self.labels])
        return frame.rename_axis(self.levels)


@stored("model")
@dataclass(frozen=True, repr=False)
class FittedModel:
    """A fitted model without its data, from `estimate.model` or `dowhy_text.load`.

    Its predictions average the folds' models, so they are for rows that were not trained on.

    Examples
    --------
    >>> model = estimate.model
    >>> model.effect(make_notes(5, random_state=1).frame).shape
    (5,)
    """

    schema: Schema
    arms: Arms
    pair: tuple[int, int]
    models: list[FoldModel]
    inference: Inference
    violation: str | None = field(metadata={"stored_as": "obstacle"})  # if it is not identified
    facts: dict[str, str]
    phrases: dict[str, list[object]]
    shifts: Array | None = None  # by arm: what extrapolation adds to its effect against the first
    compared: tuple[object, object] | None = field(default=None, metadata={"stored_as": "doses"})
    frames: dict[str, StoredFrame] = field(default_factory=dict)
    final_stage: EffectModel | None = None  # without one, effects come from the outcome models
    learner: LearnerEffects | None = None  # EconML's final stage, which then answers instead

    @property
    def summary(self) -> pd.DataFrame:
        """The estimate on the training data.

        Returns
        -------
        pandas.DataFrame
            One row, with the effect, its standard error, its interval and its p-value.
        """
        return pd.DataFrame([self.inference.row()], [self.facts["Estimand"]])

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The estimate's frames.

        Returns
        -------
        dict of str to pandas.DataFrame
            `arm_means`, `ratio`, `survival` and the others that its kind of study has.
        """
        return {name: saved.frame() for name, saved in self.frames.items()}

    def top(self, k: int = 20) -> pd.DataFrame:
        """The phrases that mattered most, without rare words that nothing selected.

        Parameters
        ----------
        k : int, default 20
            How many. A file keeps up to 200.

        Returns
        -------
        pandas.DataFrame
            With the columns of `Rationale.top`.
        """
        return pd.DataFrame(self.phrases).head(k)

    def predict(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Predict the treatment and the outcome.

        Parameters
        ----------
        rows : pandas.DataFrame
            New rows, with the confounders' columns.

        Returns
        -------
        pandas.DataFrame
            Each arm's "propensity" and expected "outcome", with the index of `rows`.
        """
        found = predict_new(self.models, self.schema.covariates(rows))
        columns = pd.MultiIndex.from_product([["propensity", "outcome"], self.arms.shown])
        return pd.DataFrame(np.hstack([found.propensity, found.outcome]), rows.index, columns)

    def effect(
        self, rows: pd.DataFrame, treatment_value: object = None, control_value: object = None
    ) -> Array:
        """Predict each row's effect.

        Parameters
        ----------
        rows : pandas.DataFrame
            New rows, with the confounders' columns.
        treatment_value, control_value : optional
            Two arms or doses; by default those that the estimate compared.

        Returns
        -------
        numpy.ndarray
            One effect for each row.
        """
        if self.violation:
            raise ValueError(f"The effect is not identified, because {self.violation}.")
        treated, control = self.compared or [self.arms.labels[arm] for arm in self.pair]
        difference = self.arms.difference(
            treated if treatment_value is None else treatment_value,
            control if control_value is None else control_value,
        )
        if self.learner is not None:
            return self.learner.of(rows) @ difference
        predicted = predict_new(self.models, covariates := self.schema.covariates(rows))
        if self.final_stage is not None:
            return self.final_stage.of(covariates, predicted) @ difference
        return (predicted.adjusted + (0 if self.shifts is None else self.shifts)) @ difference

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, for `dowhy_text.load`.

        Parameters
        ----------
        path : str or path
            It is written whole or not at all.
        """
        reading = self.schema.reading
        if reading is not None:
            reading = replace(reading, device="auto", cache_dir=None)
        schema, learner = replace(self.schema, reading=reading), self.learner
        write_part(replace(self, schema=schema, learner=learner and learner.for_file()), path)

    def __repr__(self) -> str:
        return f"<FittedModel: {self.facts['Title']}; {self.facts['Method']}>"
