"""A linear model of outcome and treatment, cheap enough to refit after every step of a search."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from dowhy_text.arrays import Array
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role, Term
from dowhy_text.inputs.sample import OUTLIER, Sample
from dowhy_text.stats.regression import best_ridge, repetition, score_test_nats, self_influence

JITTER = 0.02  # a ridge of a fiftieth of a row, which only keeps copied columns solvable
MIN_NOVELTY = 0.002  # of a candidate's size: rounding makes less than this look like evidence
CLASS_FLOOR = 0.1  # of a class's share: a linear model's chances can reach zero, and logs must not
RIDGE_THRESHOLD = 4.0  # held-out nats at which the blocks enter: odds of 50 to 1


@dataclass(frozen=True)
class Blocks:
    """The design's RIDGE blocks, side by side."""

    features: Array
    weights: Array
    whiteners: dict[float, Array] = field(default_factory=dict)  # by penalty, as each is dear

    @cached_property
    def gram(self) -> Array:
        scaled = self.features * np.sqrt(self.weights, dtype=np.float32)[:, None]
        return (scaled.T @ scaled).astype(float)


@dataclass(frozen=True)
class Ridge:
    """A ridge on the blocks, at one penalty."""

    blocks: Blocks
    penalty: float

    @property
    def _whitener(self) -> Array:
        """Times its own transpose, the inverse of the penalised Gram matrix."""
        known, gram = self.blocks.whiteners, self.blocks.gram
        if self.penalty not in known:
            root = np.linalg.cholesky(gram + self.penalty * np.eye(len(gram)))
            known[self.penalty] = lapack.dtrtri(root.T)[0]
        return known[self.penalty]

    def solve(self, projected: Array) -> Array:
        return self._whitener @ (self._whitener.T @ projected)

    def project(self, values: Array) -> Array:
        return self.blocks.features.T @ (self.blocks.weights[:, None] * values).astype(np.float32)

    def expand(self, coef: Array) -> Array:
        return self.blocks.features @ coef.astype(np.float32)

    def self_influence(self, residual: Array, units: Array) -> Array:
        """How far each row's own unit moved its fitted value."""
        whitened, weights = self.expand(self._whitener), self.blocks.weights
        return self_influence(whitened, weights * residual, weights, units)


@dataclass(frozen=True)
class Equation:
    """The fit to the outcome, or to the arm indicators."""

    terms: list[Term]
    matrix: Array
    coef: Array  # terms x targets
    covariance: Array  # of coef, per unit of noise variance
    unexplained: Array  # what the terms leave: the residual plus the ridge's part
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

    @property
    def loss(self) -> float:
        """The negative log-likelihood, in nats, with repeated evidence counted once."""
        return float(np.sum(len(self.weights) / self.repeats * np.log(self.scale)))

    @cached_property
    def standard(self) -> Array:
        clipped = np.clip(self.residual / self.scale, -OUTLIER, OUTLIER)
        return clipped - self.weights @ clipped / len(clipped)

    @cached_property
    def skew(self) -> Array:
        squares = self.standard**2
        return (squares * self.standard).sum(axis=0) / (squares.sum(axis=0) + 1e-9)

    @property
    def with_ridge(self) -> Array:
        """The terms' columns, and the ridge's part as one more for each target."""
        return np.hstack([self.matrix, self.unexplained - self.residual])

    @cached_property
    def _screened(self) -> Array:
        """What `gain` sums over a candidate's values; and then what it sums over their squares."""
        parts = [self.matrix, self.standard, np.ones((len(self.weights), 1)), self.standard**2]
        return np.multiply(self.weights[:, None], np.hstack(parts), order="C")

    def gain(self, candidates: Array, squares: Array | None = None) -> Array:
        """Nats gained by adding each candidate column, dense or sparse, to this equation.

        Columns of zeros and ones need no `squares`.
        """
        summed, n_terms = self._screened.astype(candidates.dtype, copy=False), len(self.terms)
        sums, cut = candidates.T @ summed, n_terms + self.residual.shape[1]
        if squares is not None:
            sums[:, cut:] = squares.T @ summed[:, cut:]
        overlap, totals = sums[:, :n_terms], sums[:, n_terms:cut]
        size, noise = sums[:, cut], sums[:, cut + 1 :]
        novel = size - np.einsum("ij,ij->i", overlap @ self.covariance, overlap)
        # Where a candidate's rows are noisier than the rest, judge it by their noise.
        noise = (noise - totals**2 / np.maximum(novel, 1)[:, None]) / np.maximum(size, 1)[:, None]
        variance = np.maximum(novel, 0.5 + MIN_NOVELTY * size)[:, None] * np.maximum(noise, 1)
        return score_test_nats(totals, variance, self.skew).sum(axis=1)

    @cached_property
    def _observed_class(self) -> tuple[Array, Array, Array]:
        """How a row's own class moves with each target, its fitted chance, and a floor for that."""
        assert self.indicators is not None
        in_first = 1 - self.indicators.sum(axis=1, keepdims=True)
        signs, classes = self.indicators - in_first, np.hstack([in_first, self.indicators])
        floor = CLASS_FLOOR * classes @ classes.mean(axis=0)
        return signs, 1 - (signs * self.residual).sum(axis=1), floor

    def switch_gain(self, slope: Array, now: Array) -> Array:
        """For each row, the log-likelihood ratio of a column at 1 to the column at 0."""
        if self.indicators is None or not slope.size:
            slope = slope / self.scale
            return (slope * (self.standard + (now - 0.5) * slope)).sum(axis=1)
        signs, chance, floor = self._observed_class
        step = (signs * slope).sum(axis=1)
        on, off = (np.clip(chance + (end - now[:, 0]) * step, floor, 1) for end in (1, 0))
        return np.log(on / off) / self.repeats.mean()

    def support(self, terms: Collection[Term]) -> float:
        """Nats lost by dropping some terms."""
        at = [j for j, term in enumerate(self.terms) if term in terms]
        coef = self.coef[at] / self.scale
        return float(np.sum(coef * np.linalg.solve(self.covariance[np.ix_(at, at)], coef)) / 2)


@dataclass(frozen=True)
class JointModel:
    """Both equations share the terms, except that those with an arm in them skip the treatment's.

    It never changes. Each variation is a new model, which is fitted when first read.
    """

    sample: Sample
    design: DesignMatrix
    terms: tuple[Term, ...]
    arms: tuple[str, ...]  # the indicators of all arms but the first
    units: Array | None  # numbered from 0; None if each row is its own
    blocks: Blocks
    ridge: Ridge | None = None

    @classmethod
    def start(cls, sample: Sample, design: DesignMatrix) -> JointModel:
        """The arms and the required columns."""
        arms = {
            f"arm/{arm}": Column(sample.indicators[:, arm], "arm", Role.ARM)
            for arm in range(1, sample.n_arms)
        }
        design = DesignMatrix(len(sample), arms) | design
        terms = ((), *((name,) for name in design.named(Role.ARM, Role.REQUIRED, Role.LEVEL)))
        units, codes = np.unique(sample.units, return_inverse=True)
        parts = [design[name] for name in design.named(Role.RIDGE)]
        none = np.zeros((len(sample), 0), np.float32)
        features = parts[0] if len(parts) == 1 else np.hstack([none, *parts])  # a copy is large
        shared = codes if len(units) < len(sample) else None
        return cls(sample, design, terms, tuple(arms), shared, Blocks(features, sample.weights))

    def has_arm(self, term: Term) -> bool:
        return any(name in self.arms for name in term)

    def with_term(self, term: Term) -> JointModel:
        return replace(self, terms=(*self.terms, term))

    def with_columns(self, design: DesignMatrix) -> JointModel:
        """With new columns, or new values for old ones."""
        return replace(self, design=self.design | design)

    def without_terms(self, terms: Collection[Term]) -> JointModel:
        return replace(self, terms=tuple(term for term in self.terms if term not in terms))

    def without_columns(self, names: Collection[str]) -> JointModel:
        terms = tuple(term for term in self.terms if not any(name in names for name in term))
        return replace(self, design=self.design.without(names), terms=terms)

    def with_ridge(self, penalty: float | None) -> JointModel:
        return replace(self, ridge=None if penalty is None else Ridge(self.blocks, penalty))

    @cached_property
    def equations(self) -> tuple[Equation, Equation]:
        weights, ridge = self.sample.weights, self.ridge
        matrix = self.design.products(self.terms)
        both = np.column_stack([matrix, self.sample.y, self.sample.indicators[:, 1:]])
        moments = both.T @ (weights[:, None] * both)
        if ridge is not None:
            projected = ridge.project(both)
            ridge_coef = ridge.solve(projected)
            moments -= projected.T @ ridge_coef

        def equation(at: list[int], of: list[int], classes: bool) -> Equation:
            covariance = np.linalg.inv(moments[np.ix_(at, at)] + JITTER * np.eye(len(at)))
            coef, columns = covariance @ moments[np.ix_(at, of)], matrix[:, at]
            residual = unexplained = both[:, of] - columns @ coef
            if ridge is not None:
                residual = unexplained - ridge.expand(ridge_coef[:, of] - ridge_coef[:, at] @ coef)
            fitted = [self.terms[j] for j in at], columns, coef, covariance, unexplained, residual
            return Equation(*fitted, weights, self.units, both[:, of] if classes else None)

        p = len(self.terms)
        armless = [j for j, term in enumerate(self.terms) if not self.has_arm(term)]
        return (
            equation(list(range(p)), [p], self.sample.outcome.binary),
            equation(armless, list(range(p + 1, both.shape[1])), True),
        )

    @property
    def outcome(self) -> Equation:
        return self.equations[0]

    @property
    def treatment(self) -> Equation:
        return self.equations[1]

    def support(self, terms: Collection[Term]) -> float:
        return sum(equation.support(terms) for equation in self.equations)

    def slope(self, equation: Equation, name: str) -> Array:
        """Rows x targets: how an equation's prediction moves when a column goes from 0 to 1."""
        at = [j for j, term in enumerate(equation.terms) if name in term]
        partners = [tuple(other for other in equation.terms[j] if other != name) for j in at]
        return self.design.products(partners) @ equation.coef[at]

    def part(self, name: str) -> Array:
        """What the terms with a column, or with a curve of it, add to each row's outcome."""
        family = self.design.with_curves(name)
        at = [j for j, term in enumerate(self.outcome.terms) if family.intersection(term)]
        return self.outcome.matrix[:, at] @ self.outcome.coef[at, 0]

    def switch_gain(self, name: str) -> Array:
        """For each row, the nats gained by having a 0/1 column at 1 and not at 0."""
        now = self.design[name][:, None]
        outcome, treatment = (e.switch_gain(self.slope(e, name), now) for e in self.equations)
        return (outcome + treatment) * self.sample.weights

    @cached_property
    def best_ridge(self) -> tuple[float, float]:
        """The best penalty for the blocks, and their held-out gain on the outcome."""
        if not self.blocks.features.shape[1]:
            return np.inf, 0.0
        unexplained = self.outcome.unexplained[:, 0]
        limit = OUTLIER * (unexplained.std() + 1e-9)
        clipped, sample = np.clip(unexplained, -limit, limit), self.sample
        centred = clipped - clipped.mean()
        return best_ridge(self.blocks.features, centred, sample.weights, sample.units)

    def with_best_ridge(self) -> JointModel:
        """With the blocks if held-out loss wants them, and otherwise without."""
        penalty, gain = self.best_ridge
        return self.with_ridge(penalty if gain > RIDGE_THRESHOLD else None)
