"""One call through each interface, on a frame with "text", "t" and "y"."""

import logging
from unittest import mock

from dowhy import CausalModel
from econml.dr import LinearDRLearner

import dowhy_text
from dowhy_text.methods.base import Method
from dowhy_text.text.corpus import IN_USE

logging.getLogger("dowhy").setLevel(logging.ERROR)

# Text stays read only while an estimate on it lives, and a scenario's studies share their text.
_latest = []


def _text(confounders):
    return "text" if "text" in confounders else None


def without(*stages):
    """A context in which fits in this process leave some stages out."""
    return mock.patch.object(Method, "_switched_off", frozenset(stages))


class Analysis:
    def __init__(self, frame, confounders, method="catr", call=None, **options):
        self.model = CausalModel(frame, "t", "y", common_causes=confounders)
        self.estimand = self.model.identify_effect(optimize_backdoor=True)
        self.estimate = self.model.estimate_effect(
            self.estimand,
            f"backdoor.{method}",
            method_params={"text": _text(confounders), "progress": False} | options,
            **(call or {}),
        )
        _latest[:] = [self.estimate]

    def refute(self, name="residual_hsic", **options):
        return self.model.refute_estimate(self.estimand, self.estimate, name, **options)


def through_econml(frame, confounders, modifiers=(), **options):
    method = dowhy_text.CATR(text=_text(confounders), **options)
    learner = LinearDRLearner(**dowhy_text.nuisance_models(method), cv=5, random_state=0)
    x = frame[list(modifiers)] if modifiers else None
    learner.fit(frame.y, frame.t, X=x, W=frame[[c for c in confounders if c not in modifiers]])
    _latest[:] = [learner]
    return learner


def forget_text():
    """Make the next call read its corpus from scratch."""
    _latest.clear()
    IN_USE.clear()


def warm_up():
    """Pay for imports and the encoder's loading, which are timed apart."""
    frame = dowhy_text.datasets.make_notes(300).frame.rename(columns={"note": "text"})
    Analysis(frame, ["text"])
