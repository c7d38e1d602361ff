"""Draw a treatment and an outcome for any text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import expit

from dowhy_text.arrays import Array
from dowhy_text.inputs.alignment import aligned
from dowhy_text.inputs.cells import read_cells
from dowhy_text.inputs.documents import as_list, documents_of
from dowhy_text.inputs.table import labels_of, refuse_gaps
from dowhy_text.options import check_choice, check_number
from dowhy_text.text.corpus import Corpus, read_words
from dowhy_text.text.keys import key_of_label
from dowhy_text.text.tfidf import content_words, tfidf_of


@dataclass(frozen=True, repr=False)
class Simulation:
    """A study whose true effect is known.

    Attributes
    ----------
    frame : pandas.DataFrame
        The confounders, a 0/1 treatment "t" and an outcome "y".
    confounders : list of str
        The columns to adjust for.
    phrases : list of str
        Those that truly confound; empty for topics and labels.
    ite, propensity : numpy.ndarray
        Each row's true effect, and its true chance of treatment.
    """

    frame: pd.DataFrame
    confounders: list[str]
    phrases: list[str]
    ite: Array
    propensity: Array

    @property
    def ate(self) -> float:
        """The true average effect in these rows.

        Returns
        -------
        float
        """
        return float(self.ite.mean())

    def __repr__(self) -> str:
        return f"<Simulation: {len(self.frame):,} rows, true ATE {self.ate:.3f}>"


def draw(
    covariates: pd.DataFrame,
    phrases: list[str],
    to_treatment: Array,
    baseline: Array,
    effects: Array,
    treated_share: float,
    binary: bool,
    rng: np.random.Generator,
) -> Simulation:
    shift = brentq(lambda value: expit(value + to_treatment).mean() - treated_share, -100, 100)
    propensity = expit(shift + to_treatment)
    means = np.stack([baseline, baseline + effects])
    if binary:
        means = expit(means - baseline.mean() - 1)
    t = (rng.random(len(baseline)) < propensity).astype(int)
    mean = np.where(t, means[1], means[0])
    y = (rng.random(len(t)) < mean).astype(int) if binary else rng.normal(mean)
    frame = covariates.assign(t=t, y=y)
    return Simulation(frame, list(covariates.columns), phrases, means[1] - means[0], propensity)


def _topic_score(corpus: Corpus, rng: np.random.Generator) -> Array:
    from sklearn.decomposition import NMF

    tfidf = tfidf_of(corpus)
    if min(tfidf.shape) < 12:
        raise ValueError(
            "The texts have too few recurring words to make topics. Give more of them."
        )
    shares = NMF(12, init="nndsvda", tol=1e-3, max_iter=500, random_state=0).fit_transform(tfidf)
    score = shares / (shares.sum(axis=1, keepdims=True) + 1e-12) @ rng.normal(size=12)
    return np.tanh((score - score.mean()) / score.std())


def _random_words(corpus: Corpus, rng: np.random.Generator) -> list[str]:
    ids, idf = content_words(corpus)
    share = np.exp(1 - idf)
    ids = ids[(share > 0.03) & (share < 0.15)]
    if len(ids) < 5:
        raise ValueError(
            "The texts have too few words of middling frequency. Name some as phrases=."
        )
    return [corpus.spellings[i] for i in rng.choice(ids, 5, replace=False)]


def _label_levels(column: pd.Series, rng: np.random.Generator) -> Array:
    cells = None if isinstance(column.dtype, pd.CategoricalDtype) else read_cells(column)
    if cells is None:
        codes, names = pd.factorize(labels_of(column), sort=True)
        levels = np.where(names == "", np.nan, rng.normal(size=len(names)))[codes]
    else:
        levels = cells.numbers
    refuse_gaps("labels", "argument", ~np.isfinite(levels))
    if not np.ptp(levels):
        raise ValueError("labels are all the same, so they cannot confound. Give some that vary.")
    return (levels - levels.mean()) / levels.std()


def simulate(
    texts: Iterable[str],
    *,
    confounding: str = "phrases",
    phrases: Sequence[str] | None = None,
    labels: ArrayLike | None = None,
    strength: float = 1.0,
    effect: float = 1.0,
    treated_share: float = 0.4,
    binary: bool = False,
    random_state: int | None = 0,
) -> Simulation:
    """Draw a treatment and an outcome for your own texts, to see how well a method does on them.

    Parameters
    ----------
    texts : list or Series of str
        They become the column "text".
    confounding : {"phrases", "topics"}
        Whether any mention of `phrases` confounds, or the documents' topic shares.
    phrases : list of str, optional
        By default, five random words.
    labels : array-like, optional
        One for each text, to confound in place of either: numbers as they are, and each category
        by a random amount. The frame does not hold them.
    strength : float, default 1
        Scales the confounding, and 0 removes it.
    effect : float, default 1
        The true effect, beside noise with a standard deviation of 1.
    treated_share : float, default 0.4
        The mean propensity.
    binary : bool, default False
        Whether the outcome is an event. `effect` is then on the log-odds scale.
    random_state : int or None, default 0
        Seeds the draws.

    Returns
    -------
    Simulation

    Examples
    --------
    >>> simulate(frame.note, phrases=["gout"], effect=2).ate
    2.0
    """
    check_choice("confounding", confounding, ("phrases", "topics"))
    check_number("strength", strength)
    check_number("treated_share", treated_share, positive=True, below=1)
    if isinstance(texts, str) or (confounding == "topics" and phrases is not None):
        raise ValueError('Give a list of texts, and phrases only with confounding="phrases".')
    rng = np.random.default_rng(random_state)
    texts = texts if isinstance(texts, pd.Series) else list(texts)
    covariates = pd.Series(texts).to_frame("text")
    if covariates.empty:
        raise ValueError("texts is empty. Give a few hundred documents or more.")
    effects = np.full(len(covariates), float(effect))
    if labels is not None:
        if phrases is not None or confounding != "phrases":
            raise ValueError("labels take the place of phrases and topics. Give only one of them.")
        level = strength * _label_levels(aligned(labels, texts, "labels"), rng)
        return draw(covariates, [], level.clip(-2, 2), level, effects, treated_share, binary, rng)
    corpus, documents = read_words(documents_of(covariates, ["text"]))
    chosen: list[str] = []
    if confounding == "topics":
        score = _topic_score(corpus, rng)
    else:
        chosen = [str(phrase) for phrase in as_list(phrases)] or _random_words(corpus, rng)
        mentions = corpus.mentions([key_of_label(phrase) for phrase in chosen])
        if absent := [
            p for p, count in zip(chosen, mentions.sum(axis=0), strict=True) if not count
        ]:
            raise ValueError(f"The phrases {absent} never occur in the texts. Choose others.")
        score = (mentions.sum(axis=1) > 0) * 1.0
    score = strength * score[documents]
    return draw(covariates, chosen, 1.6 * score, 2.5 * score, effects, treated_share, binary, rng)
