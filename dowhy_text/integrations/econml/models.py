"""CATR and CTAM as the two nuisance models of an EconML learner.

EconML fits its propensity model and then its outcome model, and the first never sees Y. So the
propensity model only leaves T behind, and the outcome model does the work for both.

Both are also EconML `ModelSelector`s. A selector is shown all rows and the folds before any fold
is fitted, so the whole cross-fit is done then. Each fold's copy later takes up its own part.
"""

from __future__ import annotations

import hashlib
import threading
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from econml.sklearn_extensions.model_selection import SingleModelSelector
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if

from dowhy_text.arrays import Array
from dowhy_text.designs.choice import design_for_learner
from dowhy_text.estimation.crossfit import CrossFit, fit_splits
from dowhy_text.estimation.known_propensity import check_known_propensity
from dowhy_text.estimation.nuisances import Trained
from dowhy_text.estimation.study import Study, read_study
from dowhy_text.inputs.alignment import aligned
from dowhy_text.inputs.groups import read_weights
from dowhy_text.inputs.outcome import outcome_numbers
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.treatment import MAX_ARMS
from dowhy_text.integrations.callers import caller_variables
from dowhy_text.integrations.econml.columns import (
    as_array,
    as_frame,
    with_chances_by_position,
    with_names,
)
from dowhy_text.integrations.econml.final_stage import FinalStage
from dowhy_text.integrations.econml.joint import HeldOut, Joint, Served
from dowhy_text.integrations.econml.refusals import check_folds, check_identified, check_inference
from dowhy_text.integrations.econml.shared import Loan, digest_of, without_rare_findings
from dowhy_text.methods.base import Method

_waiting = threading.local()  # the propensity fit that awaits its outcome fit, in this thread

_USE_STANDALONE = "For one model alone, use dowhy_text.TextClassifier or TextRegressor."


class _Nuisance(BaseEstimator, SingleModelSelector):
    joint_: Joint

    def __init__(self, pair: str = "") -> None:
        self.pair = pair

    def __getattr__(self, name: str) -> Any:
        # EconML's would ask best_model, which is this object, for ever.
        return object.__getattribute__(self, name)

    @property
    def best_model(self) -> Self:
        return self

    @property
    def best_score(self) -> float:
        raise ValueError(f"The paired models cannot be one of a list of models. {_USE_STANDALONE}")

    def _check_fitted(self) -> None:
        if not hasattr(self, "joint_"):
            raise NotFittedError(
                "The two models of nuisance_models() are trained together: the propensity is "
                f"fitted first, then the outcome on the same rows. {_USE_STANDALONE}"
            )

    @property
    def _joint(self) -> Joint:
        self._check_fitted()
        return self.joint_


class PropensityModel(ClassifierMixin, _Nuisance):
    is_continuous_ = False

    def train(
        self, is_selecting: bool, folds: Any, X: Any, y: Any, groups: Any = None, **kwargs: Any
    ) -> Self:
        return self.fit(X, y, **kwargs)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Leaves the treatment for the outcome model, which does the training."""
        self.__dict__.pop("joint_", None)
        if np.size(y) != len(X):
            raise ValueError(
                "T must be one column. For arms in a DML learner, pass discrete_treatment=True."
            )
        treatment = pd.Series(np.ravel(y), name="T")
        self.classes_ = np.unique(treatment)
        _waiting.fit = self, as_frame(X), treatment
        return self

    def predict_proba(self, X: Any) -> Array:
        return self._joint.predict(as_frame(X)).propensity[:, self._joint.order]

    def predict(self, X: Any) -> Array:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class TreatmentModel(PropensityModel):
    """For the DML family, in which it becomes a regressor if the treatment is continuous."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        super().fit(X, y)
        # EconML does not say which it is, but it numbers arms 0, 1, ... as integers.
        values, kind = self.classes_, self.classes_.dtype.kind
        counts_up = kind in "iu" and np.array_equal(values, np.arange(len(values)))
        numbered = counts_up and len(values) <= MAX_ARMS
        self.is_continuous_ = kind in "iuf" and not numbered
        self.classes_ = values[:0] if self.is_continuous_ else values
        return self

    @available_if(lambda self: not self.is_continuous_)
    def predict_proba(self, X: Any) -> Array:
        return super().predict_proba(X)

    def predict(self, X: Any) -> Array:
        if not self.is_continuous_:
            return super().predict(X)
        return self._joint.predict(as_frame(X)).propensity @ self._joint.levels

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        judge = r2_score if self.is_continuous_ else accuracy_score
        return float(judge(y, self.predict(X), sample_weight=sample_weight))


class OutcomeModel(_Nuisance):
    """Takes [X, W, one-hot T] in the DR family, and [X, W] in the DML family."""

    def __init__(self, method: Method, pair: str = "") -> None:
        super().__init__(pair)
        self.method = method

    def _collect(self, X: Any) -> tuple[PropensityModel, pd.DataFrame, pd.Series]:
        """Take over from the propensity model, checking all that the pairing assumes."""
        waiting, _waiting.fit = getattr(_waiting, "fit", None), None
        if waiting is None or waiting[0].pair != self.pair:
            raise RuntimeError(
                "The outcome model must be fitted straight after the propensity model from the "
                f"same call of nuisance_models(), in the same thread. {_USE_STANDALONE}"
            )
        partner, frame, treatment = waiting
        given, width = as_array(X), frame.shape[1]
        one_hot = treatment.to_numpy()[:, None] == partner.classes_[1:]
        self.takes_treatment_ = given.shape[1] != width
        if not as_frame(given[:, :width]).equals(frame) or (
            self.takes_treatment_ and not np.array_equal(given[:, width:].astype(float), one_hot)
        ):
            raise RuntimeError(
                f"The two models were given different rows or columns. {_USE_STANDALONE}"
            )
        return partner, frame, treatment

    def train(
        self, is_selecting: bool, folds: Any, X: Any, y: Any, groups: Any = None, **kwargs: Any
    ) -> Self:
        partner, frame, treatment = self._collect(X)
        if is_selecting:
            weights = kwargs.get("sample_weight")
            check_folds(folds, len(frame))
            study = self._read(partner, frame, treatment, y, weights, groups)
            # The list is EconML's copy. Arrays of our own in it die with the fit, while those of
            # a `cv` list live on in the learner.
            folds[:] = [(np.array(train), np.array(test)) for train, test in folds]
            self._cross_fit(study, partner, treatment, folds, read_weights(weights, len(frame)))
        else:
            assert self.joints_.content is not None
            self.joint_ = partner.joint_ = self.joints_.content[_fold_digest(frame, treatment, y)]
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One training on all rows, outside a learner."""
        partner, frame, treatment = self._collect(X)
        study = self._read(partner, frame, treatment, y, sample_weight, None)
        weighted = study.sample.take(np.flatnonzero(study.sample.weights))
        trained = study.design.train(self.method_, weighted, ())
        self.joint_ = partner.joint_ = _joint(study, partner, trained)
        return self

    def _read(
        self,
        partner: PropensityModel,
        frame: pd.DataFrame,
        treatment: pd.Series,
        y: Any,
        weights: Any,
        groups: Any,
    ) -> Study:
        self.method.validate()
        design = design_for_learner(partner.is_continuous_)
        outcome = aligned(np.asarray(y), frame, "Y")
        groups = None if groups is None else aligned(np.asarray(groups), frame, "groups")
        frame, method = with_names(frame), with_chances_by_position(self.method)
        study = read_study(design, method, frame, treatment, outcome, groups, weights)
        sample = study.sample
        self.method_ = method.prepare(design.for_screening(sample), None, True)
        self.outcome_values_ = np.unique(sample.y) if sample.outcome.binary else None
        # By these, `explain` knows the data again.
        self.fingerprint_, self.weights_ = fingerprint(sample), sample.weights
        self.groups_ = None if study.groups is None else study.for_rows(study.groups)
        return study

    def _cross_fit(
        self,
        study: Study,
        partner: PropensityModel,
        treatment: pd.Series,
        folds: list[tuple[Array, Array]],
        weights: Array,
    ) -> None:
        frame, places, lender = study.confounders, study.places, folds[0][0]
        split = [(np.unique(places[train]), np.unique(places[test])) for train, test in folds]
        self.held_out_ = [held_out for _, held_out in split]
        check_folds(split, len(study.sample))
        fit = CrossFit(study, self.method_, fit_splits(self.method_, study, {0: split}))
        order = _order(study, partner)
        check_known_propensity(fit)
        check_identified(fit, order[0])

        fitting = caller_variables("econml._ortho_learner", "_fit_nuisances")
        final = FinalStage(fitting.get("self"), fitting.get("X"), fit, places, weights, order)
        check_inference(final.contrasts)
        targeted = final.outcomes() if self.takes_treatment_ else final.mean_outcomes()
        served = Served(fit.served_propensity[places], fit.predictions.adjusted[places], targeted)

        joints, y = {}, study.sample.y[places]
        for (train, test), trained in zip(folds, fit.trained, strict=True):
            held_out = Loan(HeldOut(digest_of(frame.iloc[test]), served.take(test)), lender)
            joint = replace(_joint(study, partner, trained), held_out=held_out)
            joints[_fold_digest(frame.iloc[train], treatment.iloc[train], y[train])] = joint
        self.joints_ = Loan(joints, lender)

    def _expected(self, X: Any, for_final_stage: bool) -> Array:
        joint, values = self._joint, as_array(X)
        if not self.takes_treatment_:
            served = joint.predict(as_frame(values))
            if for_final_stage and served.targeted is not None:
                return served.targeted
            return (served.propensity * served.outcomes).sum(axis=1)
        n_others = len(joint.order) - 1
        arms = values[:, -n_others:].astype(float) @ np.arange(1, n_others + 1)
        served = joint.predict(as_frame(values[:, :-n_others]))
        outcomes = served.outcomes
        if for_final_stage and served.targeted is not None:
            outcomes = served.targeted
        return outcomes[np.arange(len(arms)), joint.order[arms.astype(int)]]


class OutcomeRegressor(RegressorMixin, OutcomeModel):
    def predict(self, X: Any) -> Array:
        return self._expected(X, for_final_stage=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        predicted = self._expected(X, for_final_stage=False)
        return float(r2_score(y, predicted, sample_weight=sample_weight))


class OutcomeClassifier(ClassifierMixin, OutcomeModel):
    """For `discrete_outcome=True`."""

    @property
    def classes_(self) -> Array:
        self._check_fitted()
        if self.outcome_values_ is None:
            raise ValueError("discrete_outcome=True needs an outcome with exactly two values.")
        return np.asarray(self.outcome_values_)

    def _risk(self, X: Any, for_final_stage: bool) -> Array:
        return (self._expected(X, for_final_stage) - self.classes_[0]) / np.ptp(self.classes_)

    def predict_proba(self, X: Any) -> Array:
        """What the final stage is served can lie beyond 0 and 1, and clipping it would be bias."""
        risk = self._risk(X, for_final_stage=True)
        return np.column_stack([1 - risk, risk])

    def predict(self, X: Any) -> Array:
        return self.classes_[(self._risk(X, for_final_stage=False) > 0.5).astype(int)]


def _order(study: Study, partner: PropensityModel) -> Array:
    """Our number for each of EconML's arms, or for each band of doses."""
    if partner.is_continuous_:
        return np.arange(study.sample.n_arms)
    return np.array([study.arms.code(value, "T") for value in partner.classes_])


def _joint(study: Study, partner: PropensityModel, trained: Trained) -> Joint:
    return Joint(
        study.schema,
        Loan(study.corpus),
        without_rare_findings(trained, study.corpus),
        _order(study, partner),
        study.sample.shares,
        study.confounders.columns,
        study.design,
        study.arms.levels,
    )


def _fold_digest(frame: pd.DataFrame, treatment: pd.Series, y: Any) -> str:
    outcome = outcome_numbers(pd.Series(np.ravel(y), name="Y"), check_codes=False)
    return digest_of(frame) + digest_of(pd.DataFrame({"T": treatment.to_numpy(), "Y": outcome}))


def fingerprint(sample: Sample) -> str:
    """Tells whether rows are the same ones in the same order."""
    covariates = sample.covariates
    parts = sample.arms, sample.y, pd.factorize(covariates.documents)[0], covariates.table
    return hashlib.sha256(np.column_stack(parts).tobytes()).hexdigest()
