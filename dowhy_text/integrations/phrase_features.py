"""Selected phrases as named columns, to ask for whom a treatment works."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin

from dowhy_text.arrays import Array
from dowhy_text.designs.base import StudyDesign
from dowhy_text.estimation.crossfit import cross_fit
from dowhy_text.estimation.modifiers import find_modifiers
from dowhy_text.estimation.study import read_study
from dowhy_text.inputs.alignment import aligned
from dowhy_text.inputs.documents import as_list, documents_of, sole_or_text_columns
from dowhy_text.inputs.treatment import MIN_ARM_ROWS
from dowhy_text.methods.base import Method, TextColumns
from dowhy_text.methods.catr import CATR
from dowhy_text.options import check_integer, check_number
from dowhy_text.text.corpus import read_words
from dowhy_text.text.keys import key_of_label

N_FOLDS = 3  # the scores only rank phrases, which does not repay five trainings


class PhraseFeatures(TransformerMixin, BaseEstimator):
    """A transformer from text to a 0/1 column for each phrase. It learns nothing.

    Parameters
    ----------
    phrases : list of str
        Written as `rationale.top` writes them.
    text : column or list of columns, default "auto"
        Where the text is, in a frame of several columns.

    Examples
    --------
    >>> PhraseFeatures(["gout"]).transform(["Gout.", "Well."]).gout.tolist()
    [1.0, 0.0]
    """

    def __init__(self, phrases: Sequence[str], text: TextColumns = "auto") -> None:
        self.phrases = phrases
        self.text = text

    def fit(self, X: object = None, y: object = None) -> Self:
        """Do nothing.

        Parameters
        ----------
        X, y
            Unused.

        Returns
        -------
        self
        """
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Name the columns.

        Parameters
        ----------
        input_features
            Unused.

        Returns
        -------
        numpy.ndarray
            The phrases.
        """
        return np.array(as_list(self.phrases), object)

    def transform(self, X: ArrayLike) -> pd.DataFrame:
        """Find the phrases.

        Parameters
        ----------
        X : DataFrame, Series or list of str
            The documents.

        Returns
        -------
        pandas.DataFrame
            Rows x phrases.
        """
        frame = pd.DataFrame(X)
        columns = sole_or_text_columns(frame, self.text)
        texts, names = documents_of(frame, columns), self.get_feature_names_out()
        corpus, documents = read_words(texts)
        counts = corpus.mentions([key_of_label(name) for name in names])[documents]
        return pd.DataFrame((counts.toarray() > 0) * 1.0, frame.index, names)


def discover_phrases(
    Y: ArrayLike,
    T: ArrayLike,
    W: pd.DataFrame,
    *,
    method: Method | None = None,
    k: int = 10,
    share: float = 0.3,
    groups: ArrayLike | None = None,
) -> tuple[PhraseFeatures, Array]:
    """Find, on a share of the rows, the phrases that change the effect.

    Each has more evidence than the best of all phrases would have by chance. There may be none.

    Parameters
    ----------
    Y, T : array-like
        The outcome and the treatment.
    W : pandas.DataFrame
        The confounders, with the text.
    method : CATR or CTAM, default CATR()
        What adjusts for them.
    k : int, default 10
        How many phrases, at most.
    share : float, default 0.3
        Of the rows, to search in.
    groups : array-like, optional
        Rows of one group stay on one side of the split.

    Returns
    -------
    features : PhraseFeatures
        The phrases, best first.
    rest : numpy.ndarray
        A mask of the other rows. Intervals for these phrases are valid on those alone.

    Examples
    --------
    >>> features, rest = discover_phrases(frame.y, frame.t, frame[["note", "age"]], k=2)
    >>> X = features.transform(frame.note[rest])
    """
    check_integer("k", k, 1)
    check_number("share", share, positive=True, below=1)
    method = CATR() if method is None else method
    method.validate()
    treatment, outcome = aligned(T, W, "T"), aligned(Y, W, "Y")
    clusters = None if groups is None else aligned(groups, W, "groups")
    study = read_study(StudyDesign(), method, pd.DataFrame(W), treatment, outcome, clusters)
    if study.corpus is None:
        raise ValueError("There are no phrases without text. Give W a text column.")
    units = study.sample.units
    # A stream of its own: the seed's may have drawn a simulated T, which the split would follow.
    rng = np.random.default_rng(method.random_state).spawn(1)[0]
    used = (rng.random(units.max() + 1) < share)[units]
    selecting = replace(study, sample=study.sample.take(np.flatnonzero(used)))
    if selecting.sample.indicators.sum(axis=0).min() < MIN_ARM_ROWS:
        raise ValueError(
            f"That share leaves an arm of T with under {MIN_ARM_ROWS} rows to select on. Raise "
            "share, or use PhraseFeatures([...])."
        )
    fit = cross_fit(selecting, method, N_FOLDS, n_repeats=1)
    keys = find_modifiers(fit, study.sample.covariates.documents[~used], k)
    if not keys:
        warnings.warn(
            "No phrase clearly changes the effect in those rows, so none is returned. If the "
            "effect follows what the text means, TextFeatures and estimate.heterogeneity show it.",
            stacklevel=2,
        )
    phrases = [study.corpus.label(key) for key in keys]
    return PhraseFeatures(phrases, study.schema.text), study.for_rows(~used)
