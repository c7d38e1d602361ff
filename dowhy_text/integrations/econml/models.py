"""CATR and CTAM as the two nuisance models of an EconML learner.

EconML fits its propensity model and then its outcome model, and the first never sees Y. So the
propensity model only leaves T behind, and the outcome model trains once for both.

Both are also EconML `ModelSelector`s. A selector is shown all rows before the folds are cut,
which is when the text is read.
"""

from __future__ import annotations

import hashlib
import threading
import warnings
import weakref
from dataclasses import dataclass, replace
from typing import Any, Self
from uuid import uuid4

import numpy as np
import pandas as pd
from econml.sklearn_extensions.model_selection import SingleModelSelector
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if

from dowhy_text.arrays import Array
from dowhy_text.estimation.folds import find_units
from dowhy_text.estimation.nuisances import Predictions, Trained
from dowhy_text.estimation.study import read_study
from dowhy_text.inputs.dose import Doses
from dowhy_text.inputs.groups import read_groups, read_weights
from dowhy_text.inputs.outcome import read_outcome
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.inputs.schema import Schema
from dowhy_text.inputs.subjects import first_rows, mean_by_subject
from dowhy_text.inputs.treatment import MAX_ARMS, Treatment
from dowhy_text.integrations.econml.shared import (
    SharedCorpus,
    Subjects,
    Verdict,
    without_rare_findings,
)
from dowhy_text.methods.base import Method
from dowhy_text.methods.catr import CATR
from dowhy_text.options import check_choice
from dowhy_text.results.giveaways import (
    describe_giveaways,
    describe_never_treated,
    find_giveaways,
    split_never_treated,
)
from dowhy_text.stats.scores import bounded

_waiting = threading.local()  # the propensity fit that awaits its outcome fit, in this thread

_USE_STANDALONE = "For one model alone, use dowhy_text.TextClassifier or TextRegressor."


def as_frame(values: Any) -> pd.DataFrame:
    """Columns by position, as EconML hands them over."""
    array = np.asarray(values, object)
    if array.ndim != 2:
        raise ValueError('Pass the confounders in two dimensions: df[["note"]], not df["note"].')
    return pd.DataFrame(array, dtype=object)


@dataclass(frozen=True)
class Joint:
    """One training, which serves both models."""

    schema: Schema
    shared: SharedCorpus
    subjects: Subjects
    trained: Trained
    order: Array  # the model's number for each of EconML's arms
    shares: Array
    width: int
    centres: Array | None = None  # of the bands, if the treatment is continuous

    def predict(self, frame: pd.DataFrame) -> Predictions:
        if frame.shape[1] != self.width:
            raise ValueError(
                f"X has {frame.shape[1]} columns, but the model was fitted on {self.width}."
            )
        # EconML asks about the same rows once for each arm, and again for each score.
        last = getattr(_waiting, "predicted", None)
        if last is None or last[0]() is not self or not last[1].equals(frame):
            covariates = self.schema.covariates(frame, self.shared.corpus, self.subjects.of(frame))
            found = self.trained.model.predict(covariates)
            if self.centres is None:  # a floor would draw the expected dose to the middle
                found = replace(found, propensity=bounded(found.propensity, self.shares))
            last = _waiting.predicted = weakref.ref(self), frame.copy(), found
        return last[2]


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

    @property
    def _joint(self) -> Joint:
        if not hasattr(self, "joint_"):
            raise NotFittedError(
                "The two models of nuisance_models() are trained together: the propensity is "
                f"fitted first, then the outcome on the same rows. {_USE_STANDALONE}"
            )
        return self.joint_


class PropensityModel(ClassifierMixin, _Nuisance):
    dosed_ = False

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
        """Bounded away from zero, as EconML itself clips only at 1e-6."""
        return self._joint.predict(as_frame(X)).propensity[:, self._joint.order]

    def predict(self, X: Any) -> Array:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class TreatmentModel(PropensityModel):
    """For the DML family, in which it becomes a regressor if the treatment is continuous."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        super().fit(X, y)
        # EconML does not say which it is, but it numbers arms 0, 1, ... as integers.
        values, kind = self.classes_, self.classes_.dtype.kind
        numbered = kind in "iu" and values[0] == 0 and values[-1] == len(values) - 1 < MAX_ARMS
        self.dosed_ = kind in "iuf" and not numbered
        self.classes_ = values[:0] if self.dosed_ else values
        return self

    @available_if(lambda self: not self.dosed_)
    def predict_proba(self, X: Any) -> Array:
        return super().predict_proba(X)

    def predict(self, X: Any) -> Array:
        if not self.dosed_:
            return super().predict(X)
        return self._joint.predict(as_frame(X)).propensity @ self._joint.centres

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        judge = r2_score if self.dosed_ else accuracy_score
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
        own, width = np.asarray(X, object), frame.shape[1]
        one_hot = treatment.to_numpy()[:, None] == partner.classes_[1:]
        self.takes_treatment_ = own.shape[1] != width
        if not as_frame(own[:, :width]).equals(frame) or (
            self.takes_treatment_ and not np.array_equal(own[:, width:].astype(float), one_hot)
        ):
            raise RuntimeError(
                f"The two models were given different rows or columns. {_USE_STANDALONE}"
            )
        return partner, frame, treatment

    def train(
        self, is_selecting: bool, folds: Any, X: Any, y: Any, groups: Any = None, **kwargs: Any
    ) -> Self:
        partner, frame, treatment = self._collect(X)
        weights = kwargs.get("sample_weight")
        if not is_selecting:
            return self._fit(partner, frame, treatment, y, weights, groups)
        # The list is EconML's copy. Arrays of our own in it die with the fit, while those of a
        # `cv` list live on in the learner.
        folds[:] = [(np.array(train), np.array(test)) for train, test in folds]
        self._read(frame, treatment, y, weights, groups, folds, partner.dosed_)
        self.held_out_ = [np.array(test) for _, test in folds]
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        partner, frame, treatment = self._collect(X)
        self._read(frame, treatment, y, sample_weight, None, [], partner.dosed_)
        return self._fit(partner, frame, treatment, y, sample_weight, None)

    def _read(
        self,
        frame: pd.DataFrame,
        treatment: pd.Series,
        y: Any,
        weights: Any,
        groups: Any,
        folds: Any,
        dosed: bool,
    ) -> None:
        """Check the data and read the text. Nothing is fitted to T or Y here."""
        self.method.validate()
        clusters = None if groups is None else pd.Series(np.ravel(groups))
        outcome = outcome_series(y, len(frame))
        study = read_study(
            frame, treatment, outcome, clusters, self.method, weights=weights, dosed=dosed
        )
        self.method.check_serves(study.sample)
        self.subjects_ = Subjects(frame, study.subjects, [rows for fold in folds for rows in fold])
        lender = folds[0][1] if folds else None  # the folds die with the fit
        self.method_ = self.method.prepare(study.sample, None, True)
        control = study.arms.code(np.unique(treatment)[0], "T")  # as EconML takes it
        giveaways, never = split_never_treated(study, find_giveaways(study), control)
        for concern in describe_giveaways(giveaways, False) + describe_never_treated(never, False):
            warnings.warn(concern, stacklevel=2)
        self.verdict_ = Verdict(max(len(folds), 1), giveaways.empty and not never.empty)
        self.schema_, self.arms_, self.shared_ = (
            study.schema,
            study.arms,
            SharedCorpus(study.corpus, lender),
        )
        self.fingerprint_, self.weights_ = fingerprint(study.sample), study.sample.weights

    def _fit(
        self,
        partner: PropensityModel,
        frame: pd.DataFrame,
        treatment: pd.Series,
        y: Any,
        weights: Any,
        groups: Any,
    ) -> Self:
        arms, centres = self.arms_, None
        treated: Treatment
        if isinstance(arms, Doses):
            order, centres = np.arange(len(arms.centres)), arms.centres
            treated = arms.treatment(treatment.to_numpy(float))
        else:
            order = np.array([arms.code(value, "T") for value in partner.classes_])
            treated = Treatment(order[np.searchsorted(partner.classes_, treatment)], len(order))
        subjects = self.subjects_.of(frame)
        covariates = self.schema_.covariates(frame, self.shared_.corpus, subjects)
        sample = training_sample(covariates, treated, y, weights, groups, subjects)
        shares = sample.shares
        if not shares.all() and centres is None:
            raise ValueError(
                "sample_weight is zero for a whole arm of T. Give every arm some weight."
            )
        trained = without_rare_findings(self.method_.train(sample), covariates.corpus)

        self.verdict_.check(sample, trained)
        self.verdict_.warn_of_allowances(trained.choices, self.method_.reads)
        self.joint_ = partner.joint_ = Joint(
            self.schema_,
            self.shared_,
            self.subjects_,
            trained,
            order,
            shares,
            frame.shape[1],
            centres,
        )
        self.outcome_values_ = np.unique(sample.y) if sample.outcome.binary else None
        return self

    def _expected(self, X: Any) -> Array:
        joint, values = self._joint, np.asarray(X, object)
        if not self.takes_treatment_:
            predictions = joint.predict(as_frame(values))
            return (predictions.propensity * predictions.adjusted).sum(axis=1)
        n_others = len(joint.order) - 1
        arms = values[:, -n_others:].astype(float) @ np.arange(1, n_others + 1)
        predictions = joint.predict(as_frame(values[:, :-n_others]))
        return predictions.adjusted[np.arange(len(arms)), joint.order[arms.astype(int)]]


class OutcomeRegressor(RegressorMixin, OutcomeModel):
    def predict(self, X: Any) -> Array:
        return self._expected(X)


class OutcomeClassifier(ClassifierMixin, OutcomeModel):
    """For `discrete_outcome=True`."""

    @property
    def classes_(self) -> Array:
        if self._joint and self.outcome_values_ is None:
            raise ValueError("discrete_outcome=True needs an outcome with exactly two values.")
        return np.asarray(self.outcome_values_)

    def predict_proba(self, X: Any) -> Array:
        chance = ((self._expected(X) - self.classes_[0]) / np.ptp(self.classes_)).clip(0, 1)
        return np.column_stack([1 - chance, chance])

    def predict(self, X: Any) -> Array:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def outcome_series(y: Any, n: int) -> pd.Series:
    if np.size(y) != n:
        raise ValueError(f"Y must be one value for each of {n} rows, but has shape {np.shape(y)}.")
    return pd.Series(np.ravel(y), name="Y")


def fingerprint(sample: Sample) -> str:
    """Tells whether rows are the same ones in the same order."""
    covariates = sample.covariates
    parts = sample.arms, sample.y, pd.factorize(covariates.documents)[0], covariates.table
    return hashlib.sha256(np.column_stack(parts).tobytes()).hexdigest()


def training_sample(
    covariates: Covariates,
    treatment: Treatment,
    y: Any,
    weights: Any,
    groups: Any = None,
    subjects: Array | None = None,
) -> Sample:
    """A sample from scikit-learn's arguments, without the rows that have no weight."""
    n = len(covariates)
    clusters = None if groups is None else read_groups(pd.Series(np.ravel(groups), name="groups"))
    outcome = read_outcome(outcome_series(y, n))
    units = find_units(covariates, treatment.arms, outcome.values, pd.RangeIndex(n), clusters)
    sample = Sample(covariates, treatment, outcome, read_weights(weights, n), units)
    if subjects is not None:
        weights = mean_by_subject(sample.weights[:, None], subjects)[:, 0]
        sample = replace(sample.take(first_rows(subjects)), weights=weights)
    return sample if sample.weights.all() else sample.take(np.flatnonzero(sample.weights))


def nuisance_models(
    method: Method | None = None, *, family: str = "dr", discrete_outcome: bool = False
) -> dict[str, Any]:
    """The two nuisance keywords of an EconML learner, served by one joint fit a fold.

    `family` is "dr" for the DR learners and policies, or "dml" for LinearDML and CausalForestDML,
    whose treatment can also be continuous. Set `discrete_outcome` as on the learner.
    """
    check_choice("family", family, ("dr", "dml"))
    method = CATR() if method is None else method
    if not isinstance(method, Method):
        raise ValueError(
            "Pass an instance, as in nuisance_models(CATR()) or nuisance_models(CTAM())."
        )
    if method.get_params().get("caliper") or method.get_params().get("n_neighbors"):
        raise ValueError(
            "EconML does not match: drop caliper and n_neighbors, or use backdoor.ctam."
        )
    pair, outcome = uuid4().hex, OutcomeClassifier if discrete_outcome else OutcomeRegressor
    names = ("model_propensity", "model_regression") if family == "dr" else ("model_t", "model_y")
    propensity = PropensityModel if family == "dr" else TreatmentModel
    return dict(zip(names, (propensity(pair), outcome(clone(method), pair)), strict=True))
