"""A scikit-learn regressor and classifier on text, for tools that fit one model at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dowhy_text.arrays import Array
from dowhy_text.estimation.folds import find_units
from dowhy_text.inputs.alignment import aligned
from dowhy_text.inputs.documents import documents_of, text_columns
from dowhy_text.inputs.groups import read_weights
from dowhy_text.inputs.outcome import outcome_of, read_outcome
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.schema import read_confounders
from dowhy_text.inputs.treatment import Treatment
from dowhy_text.integrations.econml.shared import Loan
from dowhy_text.methods.base import Method
from dowhy_text.methods.catr import CATR
from dowhy_text.stats.scores import bounded
from dowhy_text.text.corpus import read_corpus


def _is_documents(X: Any) -> bool:
    listed = isinstance(X, (list, pd.Series, np.ndarray))
    return listed and any(isinstance(item, str) for item in X)


class _TextModel(BaseEstimator):
    def __init__(
        self, method: Method | None = None, *, documents: Sequence[str] | None = None
    ) -> None:
        self.method = method
        self.documents = documents

    def __sklearn_clone__(self) -> Self:
        """Tools fit a clone in each fold, and drop it. This keeps its reading for the next."""
        new = super().__sklearn_clone__()
        if self.documents is not None:
            new._last_read = self.__dict__.setdefault("_last_read", Loan(None))
        return new

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if _is_documents(X):
            X = pd.Series(X).to_frame()  # bare documents, as a vectoriser takes them
        is_frame = isinstance(X, pd.DataFrame)
        checked = validate_data(
            self, X, reset=reset, skip_check_array=is_frame, dtype=None, ensure_all_finite=False
        )
        frame = pd.DataFrame(checked)
        if reset:
            self.columns_ = frame.columns
            self.method_ = CATR() if self.method is None else clone(self.method)
        frame = frame.set_axis(self.columns_, axis=1)
        if self.documents is None:
            return frame
        if self.method_.text == "auto":
            self.method_.text = [frame.columns[0]]
        for name in text_columns(frame, self.method_.text):
            positions = frame[name].to_numpy(float)
            if not np.isin(positions, np.arange(len(self.documents))).all():
                raise ValueError(
                    f"Column {name!r} must hold positions in documents, not scaled or missing."
                )
            frame[name] = np.asarray(self.documents, object)[positions.astype(int)]
        return frame

    def _fit(self, X: Any, targets: Array, sample_weight: Any) -> Self:
        """One training for each column of `targets`, as the outcome of a single arm."""
        frame, known = self._frame(X, reset=True), None
        self.method_.validate()
        if self.method_.validated is not None or self.method_.propensity is not None:
            raise ValueError(
                "validated and propensity are for estimating an effect, and this model only "
                "predicts. Use backdoor.catr or nuisance_models, or leave them out."
            )
        if self.documents is not None:
            texts = documents_of(pd.DataFrame({0: np.asarray(self.documents, object)}), [0])
            known = read_corpus(texts, self.method_.reading(len(texts)))
            self.__dict__.setdefault("_last_read", Loan(None)).content = known
        self.schema_, covariates = read_confounders(frame, self.method_, known)
        self.corpus_ = Loan(covariates.corpus)
        one_arm, n = Treatment(np.zeros(len(frame), int), 1), len(frame)
        outcome = read_outcome(aligned(targets[:, 0], frame.to_numpy(), "y"))
        units = find_units(covariates, one_arm.arms, outcome.values, pd.RangeIndex(n), None)
        kept = np.flatnonzero(weights := read_weights(sample_weight, n))
        sample = Sample(covariates, one_arm, outcome, weights, units).take(kept)
        if len(sample) < 2:
            raise ValueError("Cannot fit on 1 sample. Give more rows with a weight above zero.")
        self.models_ = [
            self.method_.train(replace(sample, outcome=outcome_of(y[kept]))).model
            for y in targets.T
        ]
        self.means_ = np.average(targets[kept], axis=0, weights=sample.weights)
        return self

    def _predict(self, X: Any) -> Array:
        check_is_fitted(self)
        covariates = self.schema_.covariates(self._frame(X, reset=False), self.corpus_.content)
        return np.hstack([model.predict(covariates).outcome for model in self.models_])


class TextRegressor(RegressorMixin, _TextModel):
    """A scikit-learn regressor on text and tabular columns.

    Parameters
    ----------
    method : CATR or CTAM, default CATR()
        How the text is read.
    documents : list of str, optional
        For tools that pass only numbers, such as DoubleML. The method's `text` column (by default
        the first) then holds positions in `documents`.

    Examples
    --------
    >>> TextRegressor().fit(frame[["note", "age"]], frame.y).predict(frame[["note", "age"]]).shape
    (500,)
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on all rows.

        Parameters
        ----------
        X : DataFrame, array or list of str
            The text, and any tabular columns.
        y : array-like
            What to predict.
        sample_weight : array-like, optional
            Rows with a weight of zero do not count.

        Returns
        -------
        self
        """
        return self._fit(
            X, validate_data(self, y=y, y_numeric=True).astype(float)[:, None], sample_weight
        )

    def predict(self, X: ArrayLike) -> Array:
        """Predict a number for each row.

        Parameters
        ----------
        X : DataFrame, array or list of str
            The text, and any tabular columns.

        Returns
        -------
        numpy.ndarray
        """
        return self._predict(X)[:, 0]


class TextClassifier(ClassifierMixin, _TextModel):
    """A scikit-learn classifier on text and tabular columns.

    Parameters
    ----------
    method : CATR or CTAM, default CATR()
        How the text is read.
    documents : list of str, optional
        For tools that pass only numbers, such as DoubleML. The method's `text` column (by default
        the first) then holds positions in `documents`.

    Examples
    --------
    >>> TextClassifier().fit(frame.note, frame.t).predict_proba(frame.note).shape
    (500, 2)
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on all rows.

        Parameters
        ----------
        X : DataFrame, array or list of str
            The text, and any tabular columns.
        y : array-like
            What to predict.
        sample_weight : array-like, optional
            Rows with a weight of zero do not count.

        Returns
        -------
        self
        """
        labels = validate_data(self, y=y)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if len(self.classes_) < 2:
            raise ValueError("y has one class. Give rows of at least two.")
        modelled = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        return self._fit(X, (labels[:, None] == modelled) * 1.0, sample_weight)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Predict each class's probability, which is kept away from zero.

        Parameters
        ----------
        X : DataFrame, array or list of str
            The text, and any tabular columns.

        Returns
        -------
        numpy.ndarray
            Rows x `classes_`.
        """
        chances, shares = self._predict(X), self.means_
        if len(self.classes_) == 2:
            chances, shares = np.hstack([1 - chances, chances]), np.r_[1 - shares, shares]
        return bounded(chances / chances.sum(axis=1, keepdims=True), shares)

    def predict(self, X: ArrayLike) -> Array:
        """Predict the likeliest class.

        Parameters
        ----------
        X : DataFrame, array or list of str
            The text, and any tabular columns.

        Returns
        -------
        numpy.ndarray
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]
