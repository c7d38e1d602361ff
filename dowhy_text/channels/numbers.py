"""Numbers in the text, such as ages and laboratory values, as numbers."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from dowhy_text.arrays import Array, Sparse
from dowhy_text.channels.base import Channel, Finding
from dowhy_text.channels.curves import Curves, fit_curves, used_curves, with_curves
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.stats.regression import score_test_nats
from dowhy_text.stored import stored
from dowhy_text.text.corpus import Corpus, per_corpus
from dowhy_text.text.keys import is_number

MIN_DOCUMENTS, MIN_SHARE = 12, 0.005  # that give a label a number
MAX_QUANTITIES, MAX_LABELS = 16, 8
COST = 5.0  # nats, beside the log of the number of candidates: chance pays one time in a hundred
REPEATED = 0.15  # the share of documents with several values, from which it matters which is taken
PICKS = ("first", "last", "max", "min")
QUANTILES = np.linspace(0.004, 0.996, 41)  # beyond the outermost, a value counts as that one
# A number may be a record's, so a model sees it rounded. Few measurements have more digits than
# these; and where values lie close together, this many steps still span their middle half.
LEAST_DIGITS, LEAST_STEPS = 3, 30
IDENTIFIER_DIGITS = 5  # a number this long never keeps its last


def _digits_needed(values: Array) -> int:
    """Significant digits, which suit skewed values as well as even ones."""
    low, middle, high = np.quantile(np.unique(values), [0.25, 0.5, 0.75])
    if low == high or middle == 0:
        return LEAST_DIGITS
    length = int(np.floor(np.log10(abs(middle)))) + 1  # before the decimal mark
    digits = max(length - int(np.floor(np.log10((high - low) / LEAST_STEPS))), LEAST_DIGITS)
    return min(digits, length - 1) if length >= IDENTIFIER_DIGITS else digits


def _rounded(values: Array, digits: int | None) -> Array:
    if digits is None:
        return values
    scale = 10.0 ** (digits - 1 - np.floor(np.log10(np.maximum(np.abs(values), 1e-100))))
    return np.round(values * scale) / scale


@stored("quantity")
@dataclass(frozen=True)
class Quantity:
    """One measurement, under any of its labels."""

    labels: list[str]
    pick: str
    knots: Array
    scores: Array  # the normal scores of the knots
    digits: int | None = None  # significant ones, to which values are rounded; None keeps all

    @classmethod
    def of(cls, labels: list[str], pick: str, values: Array) -> Quantity:
        digits = _digits_needed(given := values[~np.isnan(values)])
        quantiles = np.quantile(_rounded(given, digits), QUANTILES, method="nearest")
        knots, codes = np.unique(quantiles, return_inverse=True)
        scores = ndtri(np.bincount(codes, QUANTILES) / np.bincount(codes))
        return cls(labels, pick, knots, scores, digits)

    @property
    def name(self) -> str:
        name = f"numbers/{self.labels[0]}"
        return name if self.pick == "first" else f"{name} ({self.pick})"

    def score(self, values: Array) -> Array:
        """Normal scores, which no wild value can upset; 0 for a gap."""
        return np.nan_to_num(np.interp(_rounded(values, self.digits), self.knots, self.scores))

    def as_written(self, values: Array) -> Array:
        """On their own scale, standardised; 0 for a gap."""
        values = _rounded(values, self.digits).clip(self.knots[0], self.knots[-1])
        return np.nan_to_num((values - np.median(self.knots)) / (self.knots.std() or 1))


def quantity_values(corpus: Corpus, labels: list[str], pick: str, decimal_mark: str) -> Array:
    """By document; NaN if it has none. A label serves only where those before it are absent."""
    found, values = np.full(len(corpus), np.nan), corpus.numerals.values(decimal_mark)
    for label in reversed(labels):
        places = corpus.numerals.places([label])[0]
        read = pd.Series(values[corpus.ids[places]]).dropna()
        picked = read.groupby(corpus.tokens.owners[places][read.index]).agg(pick)
        found[picked.index] = picked
    return found


@dataclass(frozen=True)
class _Candidates:
    """Each recurring label, with each way to pick among a document's values."""

    labels: list[str]
    picks: list[str]
    values: Sparse  # documents x candidates, like the next
    scores: Sparse


@per_corpus
def _list_candidates(corpus: Corpus) -> _Candidates:
    table = corpus.numerals.table(max(MIN_DOCUMENTS, int(MIN_SHARE * len(corpus))))
    by_document = table.groupby(["label", "document"]).value
    wide = by_document.agg(list(PICKS))
    repeated = (wide["max"] > wide["min"]).groupby("label").transform("mean") > REPEATED
    parts = {pick: wide.loc[repeated | (pick == "first"), pick] for pick in PICKS}
    long = pd.concat(parts, names=["pick"]).rename("value").reset_index()
    by_candidate = long.groupby(["pick", "label"], sort=False).value
    scores = ndtri((by_candidate.rank() - 0.5) / by_candidate.transform("size"))
    names = long.drop_duplicates(["pick", "label"])
    at, shape = (long.document, by_candidate.ngroup()), (len(corpus), len(names))
    values, scored = (sparse.csr_array((entries, at), shape) for entries in (long.value, scores))
    return _Candidates([*map(corpus.numerals.key, names.label)], [*names.pick], values, scored)


def number_indicators(corpus: Corpus) -> tuple[list[str], Sparse]:
    """Documents x tests, and their labels: a number above its median, and one far from it."""
    candidates = _list_candidates(corpus)
    tests = [candidates.scores > 0, abs(candidates.scores) > 1]
    return 2 * candidates.labels, sparse.hstack(tests, format="csr", dtype=np.float32)


def _shapes(score: Array) -> Array:
    """A line and a parabola, uncorrelated if the scores are normal."""
    return np.stack([score, (score**2 - 1) / np.sqrt(2)])


def _screen(scores: Sparse) -> Callable[[Array], Array]:
    """From rows x candidates. It gives each one's evidence, in nats, for any standard residuals."""
    at, n_candidates, parts = scores.indices, scores.shape[1], []
    sizes = np.maximum(np.bincount(at, minlength=n_candidates), 1)
    for shape in _shapes(scores.data):
        shape = shape - (np.bincount(at, shape, n_candidates) / sizes)[at]
        parts.append(
            [
                sparse.csr_array((entries, at, scores.indptr), scores.shape).T
                for entries in (shape, shape**2)
            ]
        )

    def gains(residuals: Array) -> Array:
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
    """In nats. Of labels that serve equally, the longest word is the most telling."""
    plainness = [
        0.01 * max(map(len, label.split())) - 0.05 * (label[0] == "#")
        for label in candidates.labels
    ]
    return np.array(plainness) - 2 * (np.array(candidates.picks, str) != "first")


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
        quantity = Quantity.of(labels, pick, values := values_of(labels, pick))
        if worth.size and len(labels) < MAX_LABELS:
            gains = _widening_gains(quantity, values, raw, residuals) + worth
            if (
                gains.max() >= cost - 2
                and (other := candidates.labels[gains.argmax()]) not in labels
            ):
                return with_other_names([*labels, other], pick)
        return quantity, values

    named = filter(is_number, corpus.reading.include)
    included = [label for label in named if np.isfinite(values_of([label], "first")).any()]
    found, most = dict[str, Quantity](), MAX_QUANTITIES + len(included)
    while len(found) < most:
        gains = evidence(residuals) + worth
        if included:  # these go first, whatever their evidence
            at = np.flatnonzero(np.isin(candidates.labels, label := included.pop()))
            pick = candidates.picks[at[gains[at].argmax()]] if at.size else "first"
            worth[at] = -np.inf
        elif gains.size and gains[best := int(gains.argmax())] >= cost:
            label, pick, worth[best] = candidates.labels[best], candidates.picks[best], -np.inf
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
        found = quantity_values(covariates.text, quantity.labels, quantity.pick, self.decimal_mark)
        return found[covariates.documents]

    def transform(self, covariates: Covariates) -> DesignMatrix:
        columns, included = {}, covariates.text.reading.include
        for quantity in self.quantities:
            values, name = self.values(quantity, covariates), quantity.name
            pinned = quantity.labels[0] in included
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
        for quantity in self.quantities:
            if (effect := part(quantity.name)).any():
                given = corpus.mentions(quantity.labels)[sample.covariates.documents].toarray() > 0
                served = np.bincount(
                    given.argmax(axis=1)[given.any(axis=1)], minlength=given.shape[1]
                )
                spreads = effect.std() / (sample.y.std() + 1e-9) * np.sqrt(served / served.sum())
                findings += [
                    Finding(label, self.name, 1.0, float(spread))
                    for label, spread in zip(quantity.labels, spreads, strict=True)
                ]
        return findings
