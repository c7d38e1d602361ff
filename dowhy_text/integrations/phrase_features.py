"""Selected phrases as named columns, to ask for whom a treatment works."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

from dowhy_text.arrays import Array
from dowhy_text.estimation.study import read_study
from dowhy_text.inputs.documents import as_list, documents_of, text_columns
from dowhy_text.methods.base import Method, TextColumns
from dowhy_text.methods.catr import CATR
from dowhy_text.options import check_integer, check_number
from dowhy_text.text.corpus import read_words
from dowhy_text.text.keys import key_of_label


class PhraseFeatures(TransformerMixin, BaseEstimator):
    """A 0/1 column for each phrase, written as `rationale.top` writes them. It learns nothing."""

    def __init__(self, phrases: Sequence[str], text: TextColumns = "auto") -> None:
        self.phrases = phrases
        self.text = text

    def fit(self, X: Any = None, y: Any = None) -> Self:
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        return np.array(as_list(self.phrases), object)

    def transform(self, X: Any) -> pd.DataFrame:
        frame = pd.DataFrame(X)
        columns = list(frame.columns) if frame.shape[1] == 1 else text_columns(frame, self.text)
        texts, names = documents_of(frame, columns), self.get_feature_names_out()
        corpus, documents = read_words(texts)
        counts = corpus.mentions([key_of_label(name) for name in names])[documents]
        return pd.DataFrame((counts.toarray() > 0) * 1.0, frame.index, names)


def discover_phrases(
    Y: Any,
    T: Any,
    W: Any,
    *,
    method: Method | None = None,
    k: int = 10,
    share: float = 0.3,
    groups: Any = None,
) -> tuple[PhraseFeatures, Array]:
    """Select up to `k` phrases on a `share` of the rows; return them and a mask of the other rows.

    Selection uses Y, so intervals for these phrases are valid only on the rows of the mask.
    """
    check_integer("k", k, 1)
    check_number("share", share, positive=True, below=1)
    method = CATR() if method is None else method
    method.validate()
    treatment, outcome = pd.Series(np.ravel(T), name="T"), pd.Series(np.ravel(Y), name="Y")
    clusters = None if groups is None else pd.Series(np.ravel(groups), name="groups")
    study = read_study(pd.DataFrame(W), treatment, outcome, clusters, method)
    if study.corpus is None:
        raise ValueError("There are no phrases without text. Give W a text column.")
    units = study.sample.units
    used = (np.random.default_rng(method.random_state).random(units.max() + 1) < share)[units]
    findings = method.train(study.sample.take(np.flatnonzero(used))).choices.findings
    selected = [finding for finding in findings if finding.channel == "phrases"] or findings
    scores = {own.key: own.importance for own in sorted(selected, key=lambda own: own.importance)}
    best = sorted(filter(scores.__getitem__, scores), key=scores.__getitem__, reverse=True)[:k]
    # A phrase that only a handful of the other rows have cannot carry an estimate.
    counts = (study.corpus.mentions(best)[study.sample.covariates.documents[~used]] > 0).sum(axis=0)
    phrases = [
        study.corpus.label(key) for key, count in zip(best, counts, strict=True) if count >= 20
    ]
    if not phrases:
        raise ValueError(
            "No common phrase predicts Y in those rows. Raise share, or use PhraseFeatures([...])."
        )
    return PhraseFeatures(phrases, study.schema.text), study.for_rows(~used)
