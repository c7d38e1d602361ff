"""Ask whether the text still explains both residuals, and with which words."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.linear_model import Ridge

from dowhy_text.arrays import Array, Sparse
from dowhy_text.channels.embeddings import embeddings_of
from dowhy_text.channels.meaning import meaning_of
from dowhy_text.channels.numbers import number_indicators
from dowhy_text.channels.topics import topics_of
from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.inputs.alignment import aligned, in_order_of
from dowhy_text.inputs.groups import read_groups
from dowhy_text.inputs.subjects import documents_by_subject
from dowhy_text.options import check_choice, check_number
from dowhy_text.results.phrase_tables import may_be_named, without_echoes
from dowhy_text.stats import hsic
from dowhy_text.text.corpus import Corpus, read_words
from dowhy_text.text.exclusion import exclusions_of, find_excluded
from dowhy_text.text.hidden import Exclusions
from dowhy_text.text.tfidf import tfidf_of
from dowhy_text.threads import one_blas_thread

TESTS = ("text", "permutation")
# Shares of the level, for phrases and numbers, all words together, and meaning if it is tested.
SHARES, SHARES_WITH_MEANING = (0.7, 0.3), (0.5, 0.15, 0.35)
N_WORDS = 20


@dataclass(frozen=True, repr=False)
class Audit:
    """The result of the residual-HSIC test.

    Attributes
    ----------
    test, level
        As they were asked for.
    p_value : float
        Of all the parts together.
    phrase_p_value, diffuse_p_value, meaning_p_value : float
        Of single phrases and numbers, of all words together, and of the documents' meaning. The
        last is None unless there are embeddings, or the text called for the encoder.
    hsic : float
        The CATR paper's HSIC(r_T, r_Y).
    words : pandas.DataFrame
        The phrases that best explain both residuals.
    """

    test: str
    level: float
    p_value: float
    hsic: float
    phrase_p_value: float
    diffuse_p_value: float
    words: pd.DataFrame
    meaning_p_value: float | None
    common: frozenset[str]  # the phrases of `words` that enough groups have for a report to name

    @property
    def refuted(self) -> bool:
        """Whether the text still holds a confounder.

        Returns
        -------
        bool
        """
        return self.p_value < self.level

    def verdict(self) -> str:
        """Say what was found, and what to do.

        Returns
        -------
        str
        """
        if self.test == "permutation":
            return (
                f"The residuals of treatment and outcome are {'' if self.refuted else 'not '}"
                "detectably dependent. This test assumes independent rows and additive noise of "
                "one shape for all of them. It rejects correct analyses of binary outcomes or of "
                "noise that differs by arm, and can miss a large bias. Passing does not prove "
                'unconfoundedness. Prefer test="text".'
            )
        if not self.refuted:
            return (
                "Not refuted: nothing in the text explains both the treatment's and the outcome's "
                "residuals. This does not prove unconfoundedness: the test cannot see a weak "
                "confounder, or one that was never written down."
            )
        shares = SHARES if self.meaning_p_value is None else SHARES_WITH_MEANING
        guilty = self.words[self.words.p_value < self.level * shares[0]].head(5)
        found, cure = "Many words together, each slight, do so.", ""
        if self.meaning_p_value is not None and self.meaning_p_value < self.diffuse_p_value:
            found = (
                "What the documents mean does so: try contextual=True, or label some rows and "
                "name that column as validated."
            )
        if len(guilty):
            found = f"The clearest phrases: {', '.join(guilty.phrase)}."
            if guilty.excluded.any():
                cure = (
                    f" You excluded {', '.join(guilty.phrase[guilty.excluded])}: that is right "
                    "only for text written after treatment began; otherwise take it out of exclude."
                )
        return (
            "Refuted: the text still explains both the treatment's and the outcome's residuals, "
            f"so the estimate is probably biased. {found}{cure} Adjust for the text with "
            "backdoor.catr if you have not, or add a column for what these words describe. "
            "Passing would not prove unconfoundedness."
        )

    def __repr__(self) -> str:
        meaning = "" if self.meaning_p_value is None else f", meaning {self.meaning_p_value:.3g}"
        return (
            f"p value: {self.p_value:.3g} (phrases {self.phrase_p_value:.3g}, diffuse "
            f"{self.diffuse_p_value:.3g}{meaning}); HSIC(r_T, r_Y) = {self.hsic:.3g}\n"
            f"{self.verdict()}"
        )


def check_test(test: str, level: float) -> None:
    check_choice("test", test, TESTS)
    check_number("significance_level", level, positive=True, below=1)


def check_refutable(effect: float) -> None:
    if pd.isna(effect):
        raise ValueError(
            "There is no estimate to refute: the effect is nan, as it was not identified. Print "
            "the estimate for the reason and the cure."
        )


def audit(
    corpus: Corpus,
    documents: Array,
    treatment: Array,
    outcome: Array,
    clusters: Array | None,
    exclusions: Exclusions,
    test: str,
    level: float,
    meaning: Array | Sparse | None = None,
) -> Audit:
    """Test residuals (the treatment's are rows x arms) against a corpus with nothing excluded."""
    if test == "permutation" and clusters is not None:
        raise ValueError(
            'The permutation test needs independent rows. With groups, use test="text".'
        )
    phrases, (labels, numbers) = corpus.phrases, number_indicators(corpus)
    present = sparse.vstack([phrases.by_phrase, numbers.T.tocsr() > 0], "csr")[:, documents].T
    words_in = np.pad(phrases.words, ((0, len(labels)), (0, 0)))
    words_in[len(phrases.words) :, 0] = -1  # so that a number is shown under one label only
    evidence = hsic.phrase_test(present, treatment, outcome, clusters)
    phrase_p = float(evidence.p_values.min(initial=1))
    tfidf = tfidf_of(corpus)[documents]
    diffuse_p = hsic.diffuse_test(tfidf, treatment, outcome, clusters)[1]
    p_value, meaning_p = min(1.0, *np.divide([phrase_p, diffuse_p], SHARES)), None
    if meaning is not None:
        meaning_p = hsic.diffuse_test(meaning, treatment, outcome, clusters)[1]
        p_value = min(1.0, *np.divide([phrase_p, diffuse_p, meaning_p], SHARES_WITH_MEANING))
        if not present.shape[1]:  # there are only vectors
            p_value = meaning_p
    if test == "permutation":
        p_value = hsic.permutation_p_value(treatment, outcome, np.random.default_rng(0))

    z_t, z_y = evidence.z_treatment, evidence.z_outcome
    # Of two wordings that are about as strong, show the plainer.
    wordiness = (words_in != 0).sum(axis=1) + np.pad(~phrases.is_plain, (0, len(labels)))
    strength = np.sqrt(np.abs(z_t * z_y) * np.minimum(np.abs(z_t), np.abs(z_y))) * 0.85**wordiness
    ranked = np.lexsort([-strength, evidence.p_values > level])[: np.count_nonzero(strength)]
    columns = without_echoes(present, ranked, words_in, N_WORDS)
    first = len(phrases.words)
    keys = [corpus.key(c) if c < first else labels[c - first] for c in columns]
    positions, owners = corpus.extents(keys)
    excluded = owners[np.isin(positions, find_excluded(exclusions, corpus.tokens)[0])]
    shown = [corpus.label(key) for key in keys]
    by_group = corpus.grouped(
        documents, np.arange(len(documents)) if clusters is None else clusters
    )
    common = frozenset(compress(shown, may_be_named(by_group, keys)))
    words = {
        "phrase": shown,
        "documents": present[:, columns].sum(axis=0).astype(int),
        "z_treatment": z_t[columns],
        "z_outcome": z_y[columns],
        "p_value": evidence.p_values[columns],
        "excluded": np.isin(np.arange(len(keys)), excluded),
    }
    statistic = hsic.residual_hsic(treatment, outcome)
    found = float(p_value), statistic, phrase_p, diffuse_p, pd.DataFrame(words), meaning_p
    return Audit(test, level, *found, common)


def _read(text: pd.DataFrame, subjects: Array | None = None) -> tuple[Corpus, Array]:
    return read_words(documents_by_subject(text, list(text.columns), subjects))


def _within_folds(features: Array, fit: CrossFit) -> Sparse:
    folds = fit.repeats[0].folds[:, None]
    parts = [sparse.csr_array(features * (folds == fold)) for fold in np.unique(folds)]
    return sparse.hstack(parts, format="csr")


def _meaning_features(fit: CrossFit) -> Array | Sparse | None:
    """The user's vectors; or the encoder's reading of each row, if the text calls for it.

    A row's residual is pulled against those of the rows that trained its model. So rows are
    compared only in what the models did not see, or else only within their folds.
    """
    corpus, covariates, trend = fit.study.corpus, fit.study.sample.covariates, fit.trend
    if (embeddings := embeddings_of(covariates)) is not None:
        return _within_folds(embeddings.features(covariates), fit)
    if corpus is None or trend is None or not corpus.can_be_read:
        return None
    if not (fit.method.reads or trend.calls_for_reading):
        return None
    corpus.spans.encode_all(None, fit.progress)
    with one_blas_thread():
        features = meaning_of(corpus).view(corpus)[covariates.documents]
        if fit.method.reads:
            return _within_folds(features, fit)
        topics = topics_of(corpus).view(corpus)[covariates.documents]
        return features - Ridge(1e-3).fit(topics, features).predict(topics)


def audit_fit(
    fit: CrossFit,
    treated: int,
    text: pd.DataFrame | None = None,
    test: str = "text",
    level: float = 0.05,
) -> Audit:
    """Test a cross-fit's residuals against its own text, or against `text`."""
    check_test(test, level)
    study, predictions, sample = fit.study, fit.predictions, fit.study.sample
    if text is not None:
        corpus, documents = _read(text, study.subjects)
    elif study.corpus is not None:
        corpus, documents = study.corpus.whole, sample.covariates.documents
    elif sample.covariates.vectors is not None:
        corpus, documents = read_words([""] * len(sample))
    else:
        raise ValueError(
            "This estimate used no text. Name the column to check it against as text=."
        )
    treatment = sample.treatment.residual(predictions.propensity, treated)
    # Under weights, it is the weighted residuals that the text should not explain.
    treatment = treatment * sample.weights[:, None]
    outcome = sample.residual(predictions.adjusted) * sample.weights
    has_vectors = sample.covariates.vectors is not None
    return audit(
        corpus,
        documents,
        treatment,
        outcome,
        study.groups,
        fit.method.exclusions(),
        test,
        level,
        _meaning_features(fit) if test == "text" and (text is None or has_vectors) else None,
    )


def residual_hsic_test(
    text: ArrayLike,
    treatment_residuals: ArrayLike,
    outcome_residuals: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    exclude: Iterable[str] = (),
    test: Literal["text", "permutation"] = "text",
    significance_level: float = 0.05,
) -> Audit:
    """Test whether the text holds a confounder that some nuisance models missed.

    Parameters
    ----------
    text : Series, DataFrame or list of str
        One document for each row.
    treatment_residuals : array-like
        T - P(T | X, W), out of fold; with more than two arms, a column for each.
    outcome_residuals : array-like
        Y - E[Y | T, X, W], out of fold.
    groups : array-like, optional
        A label for each row, where rows are not independent.
    exclude : list of str, optional
        These are tested too, and marked.
    test : {"text", "permutation"}
        "permutation" is the CATR paper's test, which looks at the two residuals alone.
    significance_level : float, default 0.05
        A smaller p-value refutes the models.

    Returns
    -------
    Audit

    Examples
    --------
    >>> residual_hsic_test(frame.note, frame.t - frame.t.mean(), frame.y).refuted
    True
    """
    check_test(test, significance_level)
    frame = pd.DataFrame(text)
    given = {"treatment_residuals": treatment_residuals, "outcome_residuals": outcome_residuals}
    arrays = {name: in_order_of(text, values, name) for name, values in given.items()}
    for name, values in arrays.items():
        if np.shape(values)[:1] != (len(frame),):
            raise ValueError(
                f"{name} has shape {np.shape(values)}, but there are {len(frame)} documents."
            )
    treatment, outcome = (
        np.asarray(values, float).reshape(len(frame), -1) for values in arrays.values()
    )
    if not np.isfinite(np.hstack([treatment, outcome])).all() or outcome.shape[1] != 1:
        raise ValueError("The residuals must be finite, with one outcome residual for each row.")
    clusters = None if groups is None else read_groups(aligned(groups, text, "groups"))
    terms = exclusions_of(exclude)
    return audit(*_read(frame), treatment, outcome[:, 0], clusters, terms, test, significance_level)
