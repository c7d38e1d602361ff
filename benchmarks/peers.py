"""What a practitioner would run today: DoubleML's cross-fitted AIPW on text features.

Needs `doubleml`, `lightgbm` and `sentence-transformers`.
Each peer maps a study's frame and confounder names to (estimate, standard error).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import doubleml
import numpy as np
import pandas as pd
from doubleml.utils import PSProcessorConfig
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

Peer = Callable[[pd.DataFrame, list[str]], tuple[float, float]]


@cache
def sentence_encoder():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")


@cache
def embed(texts: tuple[str, ...]) -> NDArray[np.float32]:
    return sentence_encoder().encode(list(texts))


def _table(frame: pd.DataFrame, confounders: list[str]) -> NDArray[np.float64]:
    columns = [name for name in confounders if name != "text"]
    if not columns:
        return np.empty((len(frame), 0))
    dates = frame[columns].select_dtypes("datetime")
    table = frame[columns].assign(**{name: dates[name].astype("int64") for name in dates})
    table = pd.get_dummies(table, drop_first=True).to_numpy(float)
    return (table - table.mean(axis=0)) / table.std(axis=0)


def _words(frame: pd.DataFrame, confounders: list[str]) -> sparse.csr_matrix:
    if "text" not in confounders:
        return sparse.csr_matrix(_table(frame, confounders))
    words = CountVectorizer(binary=True, min_df=5, ngram_range=(1, 2)).fit_transform(frame.text)
    return sparse.hstack([words, _table(frame, confounders)], format="csr", dtype=float)


def _aipw(
    frame: pd.DataFrame,
    features: NDArray[np.float64] | sparse.csr_matrix,
    regressor: BaseEstimator,
    classifier: BaseEstimator,
) -> tuple[float, float]:
    """DoubleML takes dense input only, so it is given row numbers and the learners look rows up."""
    rows = FunctionTransformer(lambda index: features[index[:, 0].astype(int)])
    data = doubleml.DoubleMLData.from_arrays(np.arange(len(frame))[:, None], frame.y, frame.t)
    np.random.seed(0)  # DoubleML draws its folds from the global generator
    fit = doubleml.DoubleMLIRM(
        data,
        make_pipeline(rows, regressor),
        make_pipeline(rows, classifier),
        n_folds=5,
        ps_processor_config=PSProcessorConfig(clipping_threshold=0.03),
    ).fit()
    return float(fit.coef[0]), float(fit.se[0])


def lasso(frame: pd.DataFrame, confounders: list[str]) -> tuple[float, float]:
    """Word and word-pair presence, sparse linear models."""
    regressor = LassoCV(alphas=frame.y.std() / np.array([100, 200, 400]), cv=3, tol=1e-3)
    classifier = LogisticRegression(l1_ratio=1, C=0.1, solver="liblinear", random_state=0)
    return _aipw(frame, _words(frame, confounders), regressor, classifier)


def boosting(frame: pd.DataFrame, confounders: list[str]) -> tuple[float, float]:
    """Word and word-pair presence, gradient-boosted trees."""
    common = {"num_leaves": 8, "min_child_samples": 10, "verbose": -1}
    regressor = LGBMRegressor(n_estimators=150, learning_rate=0.08, **common)
    classifier = LGBMClassifier(n_estimators=60, learning_rate=0.06, **common)
    return _aipw(frame, _words(frame, confounders), regressor, classifier)


def tfidf(frame: pd.DataFrame, confounders: list[str]) -> tuple[float, float]:
    """TF-IDF, ridge and logistic regression."""
    words = TfidfVectorizer(min_df=5, stop_words="english").fit_transform(frame.text)
    features = sparse.hstack([words, _table(frame, confounders)], format="csr")
    return _aipw(frame, features, Ridge(alpha=0.5), LogisticRegression(max_iter=500))


def embeddings(frame: pd.DataFrame, confounders: list[str]) -> tuple[float, float]:
    """MiniLM sentence embeddings, ridge and logistic regression."""
    features = np.hstack([embed(tuple(frame.text)), _table(frame, confounders)])
    regressor = RidgeCV(alphas=np.logspace(-2, 2, 9))
    return _aipw(frame, features, regressor, LogisticRegression(max_iter=500))


def both(frame: pd.DataFrame, confounders: list[str]) -> tuple[float, float]:
    """Sentence embeddings beside TF-IDF of words and word pairs, ridge and logistic regression."""
    words = TfidfVectorizer(min_df=2, ngram_range=(1, 2), sublinear_tf=True).fit_transform(
        frame.text
    )
    dense = np.hstack([embed(tuple(frame.text)), _table(frame, confounders)])
    features = sparse.hstack([words, dense], format="csr")
    return _aipw(frame, features, Ridge(alpha=2.0), LogisticRegression(max_iter=500))


PEERS: dict[str, Peer] = {
    peer.__name__: peer for peer in (lasso, boosting, tfidf, embeddings, both)
}
