"""Link functions: how a linear predictor becomes a mean."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from scipy.special import expit, logit

from dowhy_text.arrays import Array
from dowhy_text.stored import stored


@stored("identity link")
@dataclass(frozen=True)
class Identity:
    logistic: ClassVar[bool] = False
    unit: ClassVar[float] = 1.0

    def mean(self, linear: Array) -> Array:
        return linear

    def linear(self, mean: Array) -> Array:
        return mean


@stored("logit link")
@dataclass(frozen=True)
class Logit:
    logistic: ClassVar[bool] = True
    unit: ClassVar[float] = 5.0  # a logit moves about this much more than a probability

    def mean(self, linear: Array) -> Array:
        return expit(linear)

    def linear(self, mean: Array) -> Array:
        return logit(mean.clip(1e-6, 1 - 1e-6))


type Link = Identity | Logit
