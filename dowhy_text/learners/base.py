"""What every learner provides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Protocol

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.design_matrix import DesignMatrix, Role, Term
from dowhy_text.selection.select import Selection
from dowhy_text.stored import stored

Target = Literal["outcome", "treatment"]


class Predictor(Protocol):
    def predict(self, design: DesignMatrix) -> Array:
        """Rows x arms: each arm's expected outcome, or its propensity."""

    @property
    def columns(self) -> set[str]:
        """The names of the columns that it reads."""


@dataclass(frozen=True)
class Attempt:
    """A predictor, and what it predicts for training rows when they are held out.

    That is rows x arms for the treatment, and for the outcome one number a row, in its own arm.
    """

    predictor: Predictor
    held_out: Array


class Learner:
    """A subclass is a frozen, `stored` dataclass, and a `Predictor`."""

    name: ClassVar[str]
    target: ClassVar[Target]

    @classmethod
    def fit(cls, selection: Selection, best: Attempt | None) -> Attempt | None:
        """None if it has nothing to add to the `best` of the learners before it."""
        raise NotImplementedError


@stored("linear predictor")
@dataclass(frozen=True)
class Linear:
    terms: list[Term]
    coef: Array  # terms x outputs
    blocks: dict[str, Array] = field(default_factory=dict)  # for each: its features x outputs

    def predict(self, design: DesignMatrix) -> Array:
        total = design.products(self.terms) @ self.coef
        return sum((design[name] @ coef for name, coef in self.blocks.items()), total)

    @property
    def columns(self) -> set[str]:
        return {*self.blocks, *(name for term in self.terms for name in term)}


def by_block(design: DesignMatrix, coef: Array) -> dict[str, Array]:
    """Coefficients of the RIDGE blocks side by side, cut into those of each."""
    names: Sequence[str] = design.named(Role.RIDGE)
    cuts = np.cumsum([design[name].shape[1] for name in names])
    return dict(zip(names, np.split(coef, cuts[:-1]), strict=True))
