"""The learners of every fold, in the order in which they try to improve on those before."""

from __future__ import annotations

from dowhy_text.learners.base import Learner
from dowhy_text.learners.linear import LinearOutcome
from dowhy_text.learners.link import ExponentialLink
from dowhy_text.learners.logistic import LogisticPropensity
from dowhy_text.learners.trees import OutcomeTrees, PropensityTrees

LEARNERS: list[type[Learner]] = [
    LinearOutcome,
    ExponentialLink,
    OutcomeTrees,
    LogisticPropensity,
    PropensityTrees,
]
