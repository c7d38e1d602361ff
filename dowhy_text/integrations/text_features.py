"""Text as a few named columns, for any learner's X."""

from __future__ import annotations

from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from dowhy_text.arrays import Array
from dowhy_text.channels.meaning import Meaning, meaning_of
from dowhy_text.channels.topics import Topics, topics_of
from dowhy_text.inputs.documents import documents_of, sole_or_text_columns, text_columns
from dowhy_text.inputs.schema import read_confounders
from dowhy_text.methods.base import Method, TextColumns
from dowhy_text.methods.catr import CATR
from dowhy_text.options import check_integer
from dowhy_text.results.phrase_tables import marking_phrases
from dowhy_text.text.corpus import Corpus
from dowhy_text.threads import one_blas_thread

PHRASES_IN_A_NAME = 2  # at each end


def _names(corpus: Corpus, documents: Array, scores: Array) -> list[str]:
    """Without the commas, colons and brackets that boosting libraries refuse in a name."""
    high, low = (marking_phrases(corpus, documents, s * scores, PHRASES_IN_A_NAME) for s in (1, -1))
    names = [
        " vs ".join(" / ".join(phrases) or "other" for phrases in ends) if any(ends) else "text"
        for ends in zip(high, low, strict=True)
    ]
    plain = pd.Series(names).str.replace(r"""[,:"\[\]{}<>]""", "", regex=True)
    return plain.mask(
        plain.duplicated(keep=False), plain + " " + (plain.index + 1).astype(str)
    ).tolist()


class TextFeatures(TransformerMixin, BaseEstimator):
    """A transformer from text to the few directions in which its meaning varies most.

    A column is named by the phrases that mark its high and its low end, as in "delicious / friendly
    vs rude / never". It has mean 0 and standard deviation 1. Nothing is learned from a treatment or
    an outcome, so a learner may be fitted on the same rows, and its intervals stay valid.

    Parameters
    ----------
    n_components : int, default 12
        How many columns. Text with little variety gives fewer.
    text : column or list of columns, default "auto"
        Where the text is, in a frame of several columns.
    method : CATR or CTAM, default CATR()
        Its `encoder`, `exclude`, `device` and `cache_dir` apply. With `contextual=False`, the
        columns come from the words alone, and the encoder is not run.

    Examples
    --------
    >>> TextFeatures(3).fit_transform(frame.note).shape
    (500, 3)
    """

    def __init__(
        self, n_components: int = 12, *, text: TextColumns = "auto", method: Method | None = None
    ) -> None:
        self.n_components = n_components
        self.text = text
        self.method = method

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Find the directions, and name them.

        Parameters
        ----------
        X : DataFrame, Series or list of str
            The documents. Other columns are ignored.
        y
            Unused.

        Returns
        -------
        self
        """
        self.fit_transform(X)
        return self

    def fit_transform(self, X: ArrayLike, y: object = None) -> pd.DataFrame:
        """Do `fit` and `transform`, with one reading of the text.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        pandas.DataFrame
        """
        check_integer("n_components", self.n_components, 1)
        frame, method = pd.DataFrame(X), clone(self.method or CATR())
        self.text_ = sole_or_text_columns(frame, self.text)
        method.set_params(text=self.text_).validate()
        covariates = read_confounders(frame[self.text_], method)[1]
        corpus, documents = covariates.text, covariates.documents
        if reads := method.contextual is not False and corpus.can_be_read:
            corpus.spans.encode_all(progress=True)
        with one_blas_thread():
            channel: Meaning | Topics = meaning_of(corpus) if reads else topics_of(corpus)
            if not channel.rotation.size:
                raise ValueError(f"The documents in {self.text_} are too few or too alike to vary.")
            scores = channel.view(corpus)[documents, : self.n_components].astype(float)
        self.channel_, self.reading_ = channel, corpus.reading
        self.centre_, self.scale_ = scores.mean(axis=0), scores.std(axis=0) + 1e-12
        self.names_ = _names(corpus, documents, scores)
        return pd.DataFrame((scores - self.centre_) / self.scale_, frame.index, self.names_)

    def transform(self, X: ArrayLike) -> pd.DataFrame:
        """Place documents along the directions.

        Parameters
        ----------
        X : DataFrame, Series or list of str
            The documents.

        Returns
        -------
        pandas.DataFrame
            Rows x directions.
        """
        check_is_fitted(self)
        frame = pd.DataFrame(X)
        is_alone = frame.shape[1] == len(self.text_) == 1
        texts = documents_of(frame, list(frame) if is_alone else text_columns(frame, self.text_))
        if not len(texts):
            return pd.DataFrame(index=frame.index, columns=self.names_, dtype=float)
        corpus = Corpus(texts, self.reading_)
        scores = self.channel_.view(corpus)[corpus.numbers(texts), : len(self.names_)]
        return pd.DataFrame((scores - self.centre_) / self.scale_, frame.index, self.names_)

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Name the columns.

        Parameters
        ----------
        input_features
            Unused.

        Returns
        -------
        numpy.ndarray
        """
        check_is_fitted(self)
        return np.array(self.names_, object)
