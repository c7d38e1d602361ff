"""The user's own scikit-learn models, which join the others on the same terms."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils.validation import has_fit_parameter

from dowhy_text.arrays import Array
from dowhy_text.channels.design_matrix import DesignMatrix
from dowhy_text.learners.base import Attempt, Target
from dowhy_text.learners.flexible import in_each_arm, inner_folds, input_names, inputs_of
from dowhy_text.selection.select import Selection


def _as_pair(learner: Any) -> tuple[Any, ...]:
    return tuple(learner) if isinstance(learner, (tuple, list)) else (learner, None)


def check_learner(learner: Any) -> None:
    def is_a(model: Any, kind: Callable[[Any], bool]) -> bool:
        is_instance = hasattr(model, "__sklearn_tags__") and not isinstance(model, type)
        return model is None or (is_instance and kind(model))

    pair = _as_pair(learner)
    fits = len(pair) == 2 and is_a(pair[0], is_regressor) and is_a(pair[1], is_classifier)
    if not fits or not (pair[1] is None or hasattr(pair[1], "predict_proba")):
        raise ValueError(
            "learner must be a scikit-learn regressor, such as RandomForestRegressor(), or a pair "
            "of a regressor and a classifier that has predict_proba."
        )


@dataclass(frozen=True)
class UserLearner:
    """The mean of one model for each inner fold. No model file can hold it."""

    name = "own"

    models: list[Any]
    names: list[str]
    n_arms: int
    target: Target

    def _predict(self, model: Any, inputs: Array) -> Array:
        if self.target == "outcome":
            return np.ravel(model.predict(inputs))
        chances = np.full((len(inputs), self.n_arms), 1e-4)
        chances[:, model.classes_] += model.predict_proba(inputs)
        return chances / chances.sum(axis=1, keepdims=True)

    def predict(self, design: DesignMatrix) -> Array:
        if self.target == "treatment":
            inputs = inputs_of(design, self.names)
            return np.mean([self._predict(model, inputs) for model in self.models], axis=0)
        inputs = in_each_arm(design, self.names, self.n_arms)
        predicted = np.mean([self._predict(model, inputs) for model in self.models], axis=0)
        return predicted.reshape(self.n_arms, -1).T

    @property
    def columns(self) -> set[str]:
        return set(self.names)


def _fit(model: Any, target: Target, selection: Selection, best: Attempt | None) -> Attempt | None:
    design, sample = selection.model.design, selection.model.sample
    names, of_outcome = input_names(selection.model), target == "outcome"
    if not names or (sample.n_arms == 1 and not of_outcome):
        return None
    inputs = inputs_of(design, names, sample.indicators if of_outcome else None)
    labels, folds = sample.y if of_outcome else sample.arms, inner_folds(sample)
    # An unset seed would make the estimate differ from run to run.
    seeds = {
        k: 0 for k, v in model.get_params().items() if k.endswith("random_state") and v is None
    }
    weighted = np.ptp(sample.weights) > 0 and has_fit_parameter(model, "sample_weight")
    learner, parts = UserLearner([], names, sample.n_arms, target), []
    for training, held_out in folds:
        weights = {"sample_weight": sample.weights[training]} if weighted else {}
        fitted = clone(model).set_params(**seeds).fit(inputs[training], labels[training], **weights)
        learner.models.append(fitted)
        parts.append(learner._predict(fitted, inputs[held_out]))
    order = np.argsort(np.concatenate([rows for _, rows in folds]))
    return Attempt(learner, np.concatenate(parts)[order])


def user_fits(
    learner: Any, target: Target
) -> list[Callable[[Selection, Attempt | None], Attempt | None]]:
    model = _as_pair(learner)[0 if target == "outcome" else 1]
    return [] if model is None else [partial(_fit, model, target)]
