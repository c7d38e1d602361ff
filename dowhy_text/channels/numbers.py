"""Numbers in the text, such as ages and laboratory values, as numbers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import delayed
from scipy import sparse
from scipy.special import ndtri

from dowhy_text.arrays import Array, Sparse
from dowhy_text.channels.base import Channel, Finding
from dowhy_text.channels.curves import Curves, fit_curves, used_curves, with_curves
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role
from dowhy_text.channels.quantities import Quantity, quantity_values, split_pick
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.parallel import side_by_side
from dowhy_text.stats.regression import score_test_nats
from dowhy_text.stored import stored
from dowhy_text.text.corpus import Corpus, per_corpus
from dowhy_text.text.keys import SUMMARY, is_number
from dowhy_text.text.scopes import Scopes
from dowhy_text.text.series import PICKS, NumberSeries
from dowhy_text.text.timeline import ROUND_DAYS

MIN_DOCUMENTS, MIN_SHARE = 12, 0.005  # that give a label a number
MAX_QUANTITIES, MAX_LABELS = 16, 8
COST = 5.0  # nats, beside the log of the number of candidates: chance pays one time in a hundred
REPEATED = 0.15  # the share of documents with several values, from which it matters which is taken
SCREENED_PICKS = ("first", "last", "max", "min")
# Documents with a label, over all labels: this many, or this many for each token if that is more.
FREE_ENTRIES, ENTRIES_PER_TOKEN = 200_000, 0.012
PERIOD_COST = 4.0  # nats for a rarer summary, or for a period: about the log of their number


@dataclass(frozen=True)
class _Candidates:
    """Each recurring label, with each way to pick among a document's values."""

    labels: list[str]
    picks: list[str]
    values: Sparse  # documents x candidates, like the next
    scores: Sparse


def _recurring_labels(corpus: Corpus, documents: Array) -> pd.Index:
    """Their codes, from a sample. If there are too many, words that seldom label a number go."""
    sample, share = corpus.tokens.take(documents), len(documents) / len(corpus)
    numbers, words, codes = corpus.numerals.pairings(sample.ids)
    table = pd.DataFrame({"label": codes, "document": sample.documents_at(numbers)})
    table["share"] = 1 / np.bincount(sample.ids)[sample.ids[words]]
    labels = table.groupby("label").agg(rows=("document", "nunique"), share=("share", "sum"))
    labels = labels[labels.rows >= max(share * max(MIN_DOCUMENTS, MIN_SHARE * len(corpus) // 1), 3)]
    ranked = labels.rows.iloc[np.argsort(-labels.rows * labels.share.clip(upper=1), kind="stable")]
    budget = share * max(FREE_ENTRIES, ENTRIES_PER_TOKEN * len(corpus.ids))
    return ranked.index[ranked.cumsum() <= budget].sort_values()


def _summaries(
    corpus: Corpus, documents: Array, labels: Array, picks: Sequence[str]
) -> pd.DataFrame:
    """A row for each label in each of some documents."""
    scopes = Scopes(corpus.tokens.take(documents), corpus.reading.rules)
    numbers, _, codes = corpus.numerals.pairings(scopes.tokens.ids)
    at = pd.Index(labels).get_indexer(codes)
    values = corpus.numerals.values(corpus.numerals.decimal_mark)
    series = NumberSeries(scopes, numbers[at >= 0], at[at >= 0], values)
    keys = {"label": series.labels, "document": documents[series.documents]}
    return pd.DataFrame(keys | {pick: series.summary(pick) for pick in picks})


@per_corpus
def _list_candidates(corpus: Corpus) -> _Candidates:
    sets = corpus.tokens.sample_and_rest()
    picks = (*SCREENED_PICKS, "change") if corpus.is_dated else SCREENED_PICKS
    labels = _recurring_labels(corpus, sets[0]).to_numpy()
    wide = pd.concat(
        side_by_side([delayed(_summaries)(corpus, own, labels, picks) for own in sets])
    )
    repeated = (wide["max"] > wide["min"]).groupby(wide.label).transform("mean") > REPEATED
    names, values, scores = [], [], []
    for pick in picks:
        own = wide.loc[(repeated | (pick == "first")) & wide[pick].notna()]
        by_label = own.groupby("label")[pick]
        normal = ndtri((by_label.rank() - 0.5) / by_label.transform("size"))
        at = own.document.to_numpy(np.int32), by_label.ngroup().to_numpy(np.int32)
        shape = len(corpus), by_label.ngroups
        values.append(sparse.csr_array((own[pick], at), shape))
        scores.append(sparse.csr_array((normal, at), shape, np.float32))
        names += [(corpus.numerals.key(labels[label]), pick) for label in np.unique(own.label)]
    return _Candidates(
        [label for label, _ in names],
        [pick for _, pick in names],
        *(sparse.hstack(parts, format="csr") for parts in (values, scores)),
    )


def _key(corpus: Corpus, label: str, pick: str) -> str:
    """In dated notes, the key tells readers which of a document's values it is."""
    return f"{label}|{SUMMARY}{pick}" if corpus.is_dated else label


def number_indicators(corpus: Corpus) -> tuple[list[str], Sparse]:
    """Documents x tests, and their labels: a number above its median, and one far from it."""
    candidates = _list_candidates(corpus)
    tests = [candidates.scores > 0, abs(candidates.scores) > 1]
    keys = [_key(corpus, *pair) for pair in zip(candidates.labels, candidates.picks, strict=True)]
    return 2 * keys, sparse.hstack(tests, format="csr", dtype=np.float32)


def _shapes(score: Array) -> Array:
    """A line and a parabola, uncorrelated if the scores are normal."""
    return np.stack([score, (score**2 - 1) / 2**0.5])


def _screen(scores: Sparse) -> Callable[[Array], Array]:
    """From rows x candidates. It gives each one's evidence, in nats, for any standard residuals."""
    at, n_candidates, parts = scores.indices, scores.shape[1], []
    sizes = np.maximum(np.bincount(at, minlength=n_candidates), 1)
    for shape in _shapes(scores.data):
        shape -= (np.bincount(at, shape, n_candidates) / sizes)[at]
        parts.append(
            [
                sparse.csr_array((entries, at, scores.indptr), scores.shape).T
                for entries in (shape, shape**2)
            ]
        )

    def gains(residuals: Array) -> Array:
        residuals = residuals.astype(scores.dtype)
        noise = np.maximum(residuals**2, 0.5)
        found = [
            score_test_nats(shapes @ residuals, squares @ noise + 1, 0.0)
            for shapes, squares in parts
        ]
        return np.hstack(found).sum(axis=1) - residuals.shape[1]

    return gains


def _fitted(quantity: Quantity, values: Array, residuals: Array) -> Callable[[Array], Array]:
    """The residuals that go with any values."""
    known = ~np.isnan(values)

    def basis(given: Array) -> Array:
        return np.vstack([np.ones(len(given)), _shapes(quantity.score(given))]).T

    coef = np.linalg.lstsq(basis(values[known]), residuals[known], rcond=1e-6)[0]
    return lambda given: basis(given) @ coef * ~np.isnan(given)[:, None]


def _widening_gains(quantity: Quantity, values: Array, raw: Any, residuals: Array) -> Array:
    """By candidate: the nats gained if its values stood in where the quantity has none."""
    missing, fitted = np.isnan(values), _fitted(quantity, values, residuals)
    filled = missing[raw.row] & (raw.data >= quantity.knots[0]) & (raw.data <= quantity.knots[-1])
    shift = fitted(raw.data[filled]) - fitted(values[~missing]).mean(axis=0)
    rest = residuals - residuals[missing].sum(axis=0) / max(missing.sum(), 1)
    each = (shift * (rest[raw.row[filled]] - shift / 2)).sum(axis=1)
    return np.bincount(raw.col[filled], each, raw.shape[1])


def _preferences(candidates: _Candidates) -> Array:
    """In nats. Of labels that serve equally, the longest word is the most telling, and a colon
    the least."""
    plainness = [
        0.01 * max(map(len, label.split())) - 0.05 * (label[0] == "#") - 2 * (":" in label)
        for label in candidates.labels
    ]
    return np.array(plainness) - 2 * (np.array(candidates.picks, str) != "first")


def _best_in_time(
    sample: Sample, residuals: Array, label: str, pick: str, decimal_mark: str
) -> tuple[str, str]:
    """The period and the summary under which a label's values explain the most."""
    corpus, documents = sample.covariates.text, sample.covariates.documents
    days = ROUND_DAYS[np.nanmax(corpus.scopes.timeline.ages) > ROUND_DAYS]
    options = [(label, other) for other in PICKS]
    options += [(f"{label}|within {n}", other) for n in days for other in ("max", "min", "mean")]
    values = pd.DataFrame(
        np.array([quantity_values(corpus, [own], how, decimal_mark) for own, how in options]).T
    ).iloc[documents]
    scores = ndtri((values.rank() - 0.5) / values.count()).fillna(0)
    gains = _screen(sparse.csr_array(scores.to_numpy()))(residuals)
    gains[options.index((label, pick))] += PERIOD_COST
    return options[gains.argmax()]


def _find_quantities(sample: Sample, corpus: Corpus, decimal_mark: str) -> list[Quantity]:
    candidates = _list_candidates(corpus)
    documents, residuals = sample.covariates.documents, sample.crude_residuals
    evidence, raw = _screen(candidates.scores[documents]), candidates.values[documents].tocoo()
    cost, worth = COST + np.log(len(candidates.labels) + 1), _preferences(candidates)
    worth[corpus.is_one_groups(candidates.values)] = -np.inf

    def values_of(labels: list[str], pick: str) -> Array:
        return quantity_values(corpus, labels, pick, decimal_mark)[documents]

    def with_other_names(labels: list[str], pick: str) -> tuple[Quantity, Array]:
        """They join as long as they explain rows that lack it."""
        while True:
            quantity = Quantity.of(labels, pick, values := values_of(labels, pick))
            if not worth.size or len(labels) >= MAX_LABELS:
                return quantity, values
            gains = _widening_gains(quantity, values, raw, residuals) + worth
            _, *settings = labels[0].split("|")
            other = "|".join([candidates.labels[gains.argmax()], *settings])
            if gains.max() < cost - 2 or other in labels:
                return quantity, values
            labels = [*labels, other]

    named = map(split_pick, filter(is_number, corpus.reading.include))
    included = [own for own in named if np.isfinite(values_of([own[0]], own[1] or "first")).any()]
    found, most = dict[str, Quantity](), MAX_QUANTITIES + len(included)
    while len(found) < most:
        gains = evidence(residuals) + worth
        if included:  # these go first, whatever their evidence
            label, asked = included.pop()
            at = np.flatnonzero(np.isin(candidates.labels, label))
            pick = asked or (candidates.picks[at[gains[at].argmax()]] if at.size else "first")
            worth[at] = -np.inf
        elif gains.size and gains[best := int(gains.argmax())] >= cost:
            label, pick, worth[best] = candidates.labels[best], candidates.picks[best], -np.inf
            if corpus.is_dated:
                label, pick = _best_in_time(sample, residuals, label, pick, decimal_mark)
        else:
            break
        quantity, values = with_other_names([label], pick)
        found[quantity.name] = quantity
        residuals = residuals - _fitted(quantity, values, residuals)(values)
        residuals = (residuals - residuals.mean(axis=0)) / (residuals.std(axis=0) + 1e-9)
    return list(found.values())


@stored("numbers channel")
@dataclass(frozen=True)
class TextNumbers(Channel):
    """For each quantity: its normal score with curves, its value, and whether it is given."""

    name = source = "numbers"

    decimal_mark: str
    quantities: list[Quantity]
    curves: list[Curves]

    @classmethod
    def prepare(cls, corpus: Corpus) -> None:
        _list_candidates(corpus)

    @classmethod
    def fit(cls, sample: Sample) -> Self | None:
        if (corpus := sample.covariates.corpus) is None:
            return None
        mark = corpus.numerals.decimal_mark
        channel = cls(mark, _find_quantities(sample, corpus, mark), [])
        curves = []
        for quantity in channel.quantities:
            values = channel.values(quantity, sample.covariates)
            given = ~np.isnan(values)
            residuals = sample.crude_residuals[given]
            curves += fit_curves(quantity.name, quantity.score(values[given]), residuals)
        return replace(channel, curves=curves) if channel.quantities else None

    def values(self, quantity: Quantity, covariates: Covariates) -> Array:
        covariates.text.require_dates(quantity.labels)
        found = quantity_values(covariates.text, quantity.labels, quantity.pick, self.decimal_mark)
        return found[covariates.documents]

    def transform(self, covariates: Covariates) -> DesignMatrix:
        columns, included = {}, covariates.text.reading.include
        for quantity in self.quantities:
            values, name = self.values(quantity, covariates), quantity.name
            pinned = quantity.labels[0] in (split_pick(key)[0] for key in included)
            columns[name] = Column(quantity.score(values), self.name, Role.REQUIRED, pinned=pinned)
            columns[f"{name}, as written"] = Column(
                quantity.as_written(values), self.name, Role.OPTIONAL, name
            )
            columns[f"{name}, given"] = Column(1.0 * ~np.isnan(values), self.name, Role.OPTIONAL)
        return with_curves(DesignMatrix(len(covariates), columns), self.curves)

    def keeping(self, names: Collection[str]) -> Self:
        return replace(self, curves=used_curves(self.curves, names))

    def describe(self, sample: Sample, part: Callable[[str], Array]) -> list[Finding]:
        corpus, findings = sample.covariates.text, []
        included = {split_pick(key): key for key in corpus.reading.include}

        def key_of(label: str, pick: str) -> str:
            as_included = included.get((label, pick)) or included.get((label, None))
            return as_included or _key(corpus, label, pick)

        for quantity in self.quantities:
            if (effect := part(quantity.name)).any():
                given = corpus.mentions(quantity.labels)[sample.covariates.documents].toarray() > 0
                served = np.bincount(
                    given.argmax(axis=1)[given.any(axis=1)], minlength=given.shape[1]
                )
                spreads = effect.std() / (sample.y.std() + 1e-9) * np.sqrt(served / served.sum())
                findings += [
                    Finding(key_of(label, quantity.pick), self.name, 1.0, float(spread))
                    for label, spread in zip(quantity.labels, spreads, strict=True)
                ]
        return findings
