"""An EconML learner with text confounders, run from a DoWhy `CausalModel`."""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from econml.dr import LinearDRLearner
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone

from dowhy_text.arrays import Array
from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.estimation.estimand import Estimand
from dowhy_text.estimation.study import Study
from dowhy_text.inputs.table import Table
from dowhy_text.integrations.dowhy.estimator import TextEstimator
from dowhy_text.integrations.econml.final_stage import FinalStage, kept_rows
from dowhy_text.integrations.econml.models import OutcomeModel
from dowhy_text.methods.base import Method
from dowhy_text.methods.catr import CATR
from dowhy_text.storage.learner_effects import LearnerEffects, LiveLearnerEffects


class _Lookup(BaseEstimator):
    """Serves out-of-fold predictions (rows x arms). The learner's W is the row's number."""

    def __init__(self, values: Array) -> None:
        self.values = values

    def fit(self, X: Array, y: Array, sample_weight: Any = None) -> Self:
        return self


class _Propensities(ClassifierMixin, _Lookup):
    def predict_proba(self, X: Array) -> Array:
        return self.values[X[:, -1].astype(int)]

    def predict(self, X: Array) -> Array:
        return self.predict_proba(X).argmax(axis=1)


class _Outcomes(RegressorMixin, _Lookup):
    def predict(self, X: Array) -> Array:
        n_arms = self.values.shape[1]  # the row's number is followed by T, one-hot
        arms = X[:, X.shape[1] - n_arms + 1 :] @ np.arange(1, n_arms)
        return self.values[X[:, -n_arms].astype(int), arms.astype(int)]


class TextEconMLEstimator(TextEstimator):
    """The estimator behind `method_name="backdoor.text_econml"`: an EconML learner on text.

    The method is cross-fitted as usual, and the learner's final stage is fitted on its predictions
    with the effect modifiers as X. `cate_estimates` and `model.effect` are the learner's. Averages
    are AIPW, which is right for "att" and "atc" even if X misses some of the heterogeneity. It also
    takes the method's keywords, and those of `CATREstimator` but `score`.

    Parameters
    ----------
    identified_estimand : dowhy.causal_identifier.IdentifiedEstimand
        From `identify_effect`. DoWhy passes it.
    learner : EconML learner, default LinearDRLearner()
        A DR learner, or a DML one with `discrete_treatment=True`.
    method : CATR or CTAM, default CATR()
        What makes its nuisance predictions.

    Examples
    --------
    >>> by_age = model.estimate_effect(estimand, "backdoor.text_econml", effect_modifiers=["age"])
    >>> by_age.cate_estimates.shape
    (500,)
    """

    estimation_options = tuple(name for name in TextEstimator.estimation_options if name != "score")

    def _base_method(self, params: dict[str, Any]) -> Method:
        learner = params.pop("learner", None)
        self._template = learner = LinearDRLearner() if learner is None else learner
        is_dr = hasattr(learner, "model_regression")
        self._slots = ("model_propensity", "model_regression") if is_dr else ("model_t", "model_y")
        usable = all(hasattr(learner, name) for name in (*self._slots, "effect"))
        if not (usable and getattr(learner, "discrete_treatment", False)):
            raise ValueError(
                "learner must be an EconML DR learner such as LinearDRLearner(), or a DML one with "
                "discrete_treatment=True."
            )
        given = getattr(learner, self._slots[1])
        method = params.pop("method", given.method if isinstance(given, OutcomeModel) else CATR())
        if not isinstance(method, Method):
            raise ValueError('method must be an instance, as in {"method": CATR()} or CTAM().')
        return clone(method)

    @property
    def score_name(self) -> str:
        return "aipw"

    def _cross_fit(self, study: Study, data: pd.DataFrame) -> CrossFit:
        if in_x := [name for name in self._effect_modifier_names if name in study.schema.text]:
            raise ValueError(
                f"The text {in_x} cannot be an effect modifier, as the final model needs numbers. "
                "Turn it into columns with dowhy_text.TextFeatures."
            )
        study.design.require_arms(
            study,
            "backdoor.text_econml compares arms. Use backdoor.catr for a dose-response curve, or "
            'give a DML learner nuisance_models(family="dml") for slopes',
        )
        fit = super()._cross_fit(study, data)
        sample = fit.study.sample  # with pseudo-outcomes, if some outcomes were not seen
        firsts = np.unique(study.for_rows(sample.arms), return_index=True)[1]
        self._labels = np.array(data[study.arms.name].iloc[firsts].tolist())
        order = np.argsort(self._labels)
        propensity = fit.served_propensity[:, order]
        self.learner = learner = copy.deepcopy(self._template)
        modifiers = Table.fit(data[self._effect_modifier_names]).unscaled()
        self._effects = LiveLearnerEffects(modifiers, np.empty(0), [], learner, self._labels)
        inputs, x = self._effects.inputs(data), None
        if inputs.shape[1]:
            x = pd.DataFrame(study.for_sample(inputs.to_numpy()), columns=inputs.columns)
        rows = np.arange(len(sample))
        final = FinalStage(self._template, x, fit, rows, sample.weights, order)
        is_dml = self._slots[1] == "model_y"
        outcome = final.mean_outcomes()[:, None] if is_dml else final.outcomes()[:, order]

        vars(learner).update(
            zip(self._slots, (_Propensities(propensity), _Outcomes(outcome)), strict=True)
        )
        learner.categories, learner.discrete_outcome = "auto", False
        weights = {"sample_weight": sample.weights} if np.ptp(sample.weights) else {}
        treatment = self._labels[sample.arms]
        learner.fit(sample.y, treatment, X=x, W=rows[:, None], groups=study.groups, **weights)
        self._kept = kept_rows(learner, propensity)
        return fit

    def _estimand(
        self, units: object, data: pd.DataFrame, fit: CrossFit, pair: tuple[int, int]
    ) -> Estimand:
        return super()._estimand(units, data, fit, pair).trimmed(self._kept)

    def row_effects(self, data: pd.DataFrame) -> Array:
        rows = self._target_units if isinstance(self._target_units, pd.DataFrame) else data
        effects = self._effects.of(rows)[:, self.contrast.pair] @ [1, -1]
        return np.full(len(rows), np.nan) if self.contrast.violation else effects

    def learner_effects(self, data: pd.DataFrame) -> LearnerEffects:
        return self._effects.retraced(data)
