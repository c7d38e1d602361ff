"""A linear model of outcome and treatment, cheap enough to refit after every step of a search.

A *term* is a product of one or two columns, named by their numbers.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.inputs.sample import Sample
from dowhy_text.stats.regression import best_ridge, repetition, surprise

Term = tuple[int, ...]

OUTLIER = 5.0  # residuals beyond this many standard deviations count as this many
MAX_OPTIONAL_TERMS = 30
MAX_INTERACTING = 24


def build_design(columns: dict[int, Array], terms: list[Term], n: int) -> Array:
    design = np.ones((n, len(terms)), order="F")
    for j, term in enumerate(terms):
        for column in term:
            design[:, j] *= columns[column]
    return design


def base_columns(table: Array, curves: Array, indicators: Array) -> dict[int, Array]:
    """Numbered columns: the arms but the first, the table, then its curves."""
    return dict(enumerate([*indicators.T[1:], *table.T, *curves.T]))


class Wide:
    """A ridge on the whole-document features, at one penalty."""

    def __init__(self, features: Array, weights: Array, gram: Array, penalty: float) -> None:
        self.features, self.weights, self.penalty = features, weights, penalty
        self.inverse = np.linalg.inv(gram + penalty * np.eye(len(gram)))

    def project(self, values: Array) -> Array:
        return self.features.T @ (self.weights[:, None] * values).astype(np.float32)

    def expand(self, coef: Array) -> Array:
        return self.features @ coef.astype(np.float32)


@dataclass(frozen=True)
class Side:
    """The fit to the outcome, or to the arm indicators."""

    terms: list[Term]
    design: Array
    coef: Array  # terms x targets
    covariance: Array  # of coef, per unit of noise variance
    unexplained: Array  # what the terms leave: the residual plus the whole-document part
    residual: Array
    weights: Array
    units: Array | None
    indicators: Array | None  # the targets, if they are classes

    @cached_property
    def repeats(self) -> Array:
        """For each target, how many times over the rows of a unit repeat each other."""
        ones, weighted = np.ones((len(self.weights), 1)), self.weights * self.residual.T
        return np.array(
            [1.0 if self.units is None else repetition(ones, r, self.units) for r in weighted]
        )

    @cached_property
    def scale(self) -> Array:
        """The noise level, raised so that repeated evidence counts once."""
        freedom = np.maximum(len(self.weights) / self.repeats - len(self.terms), 1)
        return np.sqrt(((self.weights[:, None] * self.residual) ** 2).sum(axis=0) / freedom) + 1e-3

    @cached_property
    def standard(self) -> Array:
        clipped = np.clip(self.residual / self.scale, -OUTLIER, OUTLIER)
        return clipped - self.weights @ clipped / len(clipped)

    @cached_property
    def skew(self) -> Array:
        squares = self.standard**2
        return (squares * self.standard).sum(axis=0) / (squares.sum(axis=0) + 1e-9)

    def gain(self, candidates: Array, squares: Array) -> Array:
        """Nats gained by adding each candidate column, dense or sparse, to this side."""
        overlap = candidates.T @ (self.weights[:, None] * self.design)
        size = squares.T @ self.weights
        novel = size - np.einsum("ij,ij->i", overlap @ self.covariance, overlap)
        totals = candidates.T @ (self.weights[:, None] * self.standard)
        # Where a candidate's rows are noisier than the rest, judge it by their noise.
        noise = squares.T @ (self.weights[:, None] * self.standard**2)
        noise = (noise - totals**2 / np.maximum(novel, 1)[:, None]) / np.maximum(size, 1)[:, None]
        variance = np.maximum(novel, 0.5 + 0.002 * size)[:, None] * np.maximum(noise, 1)
        return surprise(totals, variance, self.skew).sum(axis=1)

    @cached_property
    def _own_class(self) -> tuple[Array, Array, Array]:
        """How a row's own class moves with each target, its fitted chance, and a floor for that."""
        assert self.indicators is not None
        in_first = 1 - self.indicators.sum(axis=1, keepdims=True)
        signs, classes = self.indicators - in_first, np.hstack([in_first, self.indicators])
        return signs, 1 - (signs * self.residual).sum(axis=1), 0.1 * classes @ classes.mean(axis=0)

    def switch_gain(self, slope: Array, now: Array) -> Array:
        """For each row, the log-likelihood ratio of a column at 1 to the column at 0."""
        if self.indicators is None or not slope.size:
            slope = slope / self.scale
            return (slope * (self.standard + (now - 0.5) * slope)).sum(axis=1)
        signs, chance, floor = self._own_class
        step = (signs * slope).sum(axis=1)
        on, off = (np.clip(chance + (end - now[:, 0]) * step, floor, 1) for end in (1, 0))
        return np.log(on / off) / self.repeats.mean()

    def support(self, terms: list[Term]) -> float:
        """Nats lost by dropping some terms."""
        at = [j for j, term in enumerate(self.terms) if term in terms]
        coef = self.coef[at] / self.scale
        return float(np.sum(coef * np.linalg.solve(self.covariance[np.ix_(at, at)], coef)) / 2)


class WorkingModel:
    """Shared terms for both sides, except that terms with an arm in them skip the treatment's."""

    outcome: Side
    treatment: Side

    def __init__(self, sample: Sample) -> None:
        covariates = sample.covariates
        self.sample = sample
        self.columns = base_columns(covariates.table, covariates.curves, sample.indicators)
        self.n_base = len(self.columns)
        n_fixed = sample.n_arms - 1 + covariates.table.shape[1]
        self.fixed: list[Term] = [(), *((j,) for j in range(n_fixed))]
        self.terms = list(self.fixed)
        self.optional = list(range(n_fixed, self.n_base))  # columns that enter only if they help
        self.wide: Wide | None = None
        self.features: Array | None = None
        if covariates.corpus is not None:
            self.features = covariates.corpus.own_topics.features[covariates.documents]
        units, codes = np.unique(sample.units, return_inverse=True)
        self._units = codes if len(units) < len(sample) else None
        self.refit()

    def has_arm(self, term: Term) -> bool:
        return any(column < self.sample.n_arms - 1 for column in term)

    def with_curves(self, column: int) -> set[int]:
        covariates, first = self.sample.covariates, self.sample.n_arms - 1
        curves = (
            np.flatnonzero(covariates.parents == column - first) + first + len(covariates.names)
        )
        return {column, *curves.tolist()} if column < self.n_base else {column}

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.outcome, self.treatment

    def refit(self) -> None:
        weights = self.sample.weights
        design = build_design(self.columns, self.terms, len(self.sample))
        targets = np.column_stack([self.sample.outcome, self.sample.indicators[:, 1:]])
        both = np.hstack([design, targets])
        moments = both.T @ (weights[:, None] * both)
        if self.wide is not None:
            projected = self.wide.project(both)
            wide_coef = self.wide.inverse @ projected
            moments -= projected.T @ wide_coef

        def side(at: list[int], of: list[int], classes: bool) -> Side:
            covariance = np.linalg.inv(moments[np.ix_(at, at)] + 0.02 * np.eye(len(at)))
            coef = covariance @ moments[np.ix_(at, of)]
            own = design[:, at]
            residual = unexplained = both[:, of] - own @ coef
            if self.wide is not None:
                residual = unexplained - self.wide.expand(
                    wide_coef[:, of] - wide_coef[:, at] @ coef
                )
            terms = [self.terms[j] for j in at]
            return Side(
                terms,
                own,
                coef,
                covariance,
                unexplained,
                residual,
                weights,
                self._units,
                both[:, of] if classes else None,
            )

        p = len(self.terms)
        self.outcome = side(list(range(p)), [p], self.sample.binary)
        armless = [j for j, term in enumerate(self.terms) if not self.has_arm(term)]
        self.treatment = side(armless, list(range(p + 1, both.shape[1])), True)

    def slope(self, side: Side, column: int) -> Array:
        """Rows x targets: how a side's prediction moves when a column goes from 0 to 1."""
        at = [j for j, term in enumerate(side.terms) if column in term]
        partners = [tuple(c for c in side.terms[j] if c != column) for j in at]
        return build_design(self.columns, partners, len(self.sample)) @ side.coef[at]

    def switch_gain(self, column: int) -> Array:
        """For each row, the nats gained by having a 0/1 column at 1 and not at 0."""
        sample, now = self.sample, self.columns[column][:, None]
        outcome = self.outcome.switch_gain(self.slope(self.outcome, column), now)
        treatment = self.treatment.switch_gain(self.slope(self.treatment, column), now)
        return (outcome + treatment) * sample.weights

    def wide_gain(self) -> tuple[float, float]:
        """The best penalty for the whole-document channel, and its held-out gain on the outcome."""
        if self.features is None or not self.features.shape[1]:
            return np.inf, 0.0
        outcome = self.outcome
        scale = outcome.unexplained.std() + 1e-9
        clipped = np.clip(outcome.unexplained[:, 0], -OUTLIER * scale, OUTLIER * scale)
        return best_ridge(
            self.features, clipped - clipped.mean(), self.sample.weights, self.sample.units
        )

    @cached_property
    def gram(self) -> Array:
        assert self.features is not None
        scaled = self.features * np.sqrt(self.sample.weights, dtype=np.float32)[:, None]
        return (scaled.T @ scaled).astype(float)

    def ridge(self, penalty: float) -> Wide:
        assert self.features is not None
        return Wide(self.features, self.sample.weights, self.gram, penalty)

    def set_wide(self, penalty: float | None) -> None:
        self.wide = None if penalty is None else self.ridge(penalty)
        self.refit()

    def drop_column(self, column: int) -> None:
        self.terms = [term for term in self.terms if column not in term]
        del self.columns[column]

    def _optional_terms(self) -> list[Term]:
        return [t for t in self.terms if len(t) == 2 or (t and t[0] in self.optional)]

    def _promising_terms(self) -> tuple[list[Term], int]:
        """The few absent terms that a quick screen ranks best, and how many it looked at."""
        outcome = self.outcome
        mains = [(j, term[0]) for j, term in enumerate(self.terms) if len(term) == 1]
        strength = outcome.coef[:, 0] ** 2 / outcome.covariance.diagonal()
        mains.sort(key=lambda main: (not self.has_arm((main[1],)), -strength[main[0]]))
        factors = [column for _, column in mains[:MAX_INTERACTING]]
        names = factors + [column for column in self.optional if column not in factors]
        if not names:
            return [], 1
        values = np.array([self.columns[column] for column in names], np.float32)
        values -= values.mean(axis=1, keepdims=True)
        left = np.vstack([values[: len(factors)], np.ones(len(self.sample), np.float32)])
        residuals = np.hstack([side.standard for side in self.sides]).astype(np.float32)
        sizes = left**2 @ (values**2).T + 1
        scores = np.array([((left * r) @ values.T) ** 2 / sizes for r in residuals.T])
        is_arm = np.array([self.has_arm((column,)) for column in names])
        scores[1:, :, is_arm] = scores[1:, np.flatnonzero(is_arm)] = 0
        found: list[Term] = []
        for flat in np.argsort(-scores.sum(axis=0), axis=None)[:60]:
            i, j = divmod(int(flat), len(names))
            term = tuple(sorted([*factors[i : i + 1], names[j]]))
            if len(set(term)) == len(term) and term not in self.terms + found:
                found.append(term)
        # A curve is much like its own column, so the screen underrates it: try them all.
        curves = [(column,) for column in self.optional if (column,) not in self.terms + found]
        return found[:16] + curves, sizes.size

    def revise_terms(self) -> bool:
        """Add the curves and products that pay for the search, and drop those that no longer do."""
        before = list(self.terms)
        while len(self._optional_terms()) < min(MAX_OPTIONAL_TERMS, len(self.sample) // 20):
            candidates, looked_at = self._promising_terms()
            if not candidates:
                break
            design = build_design(self.columns, candidates, len(self.sample))
            squares = design**2
            armless = np.array([not self.has_arm(term) for term in candidates])
            gains = self.outcome.gain(design, squares)
            gains += armless * np.maximum(self.treatment.gain(design, squares) - 1.5, 0)
            gains -= [
                np.log(looked_at if len(t) == 2 else len(self.optional)) + 2 for t in candidates
            ]
            if gains.max() <= 0:
                break
            self.terms.append(candidates[int(gains.argmax())])
            self.refit()
        while optional := self._optional_terms():
            support = [sum(side.support([term]) for side in self.sides) for term in optional]
            if min(support) > 4:
                break
            self.terms.remove(optional[int(np.argmin(support))])
            self.refit()
        return self.terms != before
