from unittest import mock

import numpy as np
import pandas as pd
import pytest
from dowhy import CausalModel
from scipy.special import expit

from dowhy_text import CATR
from dowhy_text.methods.base import Method
from dowhy_text.text.corpus import Corpus

DEFAULTS = {}  # conftest puts the tiny encoder here
CONFOUNDERS = ["note", "age", "site"]

# "topics" is the default method on data that opens its whole-document channel.
every_kind_of_model = pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "ctam"},
        {"preset": "paper"},
        {"contextual": True},
        {"method": "ctam", "preset": "paper"},
        "topics",
    ],
    ids=str,
)


class Analysis:
    """A DoWhy analysis of a frame with "t" and "y". `call` holds estimate_effect's keywords."""

    def __init__(
        self, frame, method="catr", confounders=None, call=None, modifiers=None, **options
    ):
        confounders = confounders or [name for name in frame if name not in ("t", "y")]
        self.name = f"backdoor.{method}"
        self.model = CausalModel(
            frame, "t", "y", common_causes=confounders, effect_modifiers=modifiers
        )
        self.estimand = self.model.identify_effect(proceed_when_unidentifiable=True)
        self.estimate = self.model.estimate_effect(
            self.estimand, method_name=self.name, method_params=DEFAULTS | options, **(call or {})
        )

    def again(self, **call):
        return self.model.estimate_effect(self.estimand, self.name, fit_estimator=False, **call)

    def refute(self, name="residual_hsic", **options):
        return self.model.refute_estimate(self.estimand, self.estimate, name, **options)


def estimate(frame, *args, **options):
    return Analysis(frame, *args, **options).estimate


def corpus_of(texts, encoder, **options):
    return Corpus(list(texts), CATR(encoder=encoder, device="cpu", **options).reading())


def states_of(corpus):
    return corpus.states.batch(np.arange(len(corpus)))[0]


def without(*stages):
    """A context in which fits leave some more stages out."""
    return mock.patch.object(Method, "_switched_off", Method._switched_off | set(stages))


def assert_near(estimate, truth, widest=0.15):
    """Within 3.5 standard errors, and with an error small enough for that to mean something."""
    assert estimate.get_standard_error() < widest
    assert abs(estimate.value - truth) < 3.5 * estimate.get_standard_error()


def confounded(texts, score, seed=0, to_outcome=3.0, to_treatment=2.0):
    """A frame whose true effect is 1."""
    rng, score = np.random.default_rng(seed), np.asarray(score, float)
    t = (rng.random(len(score)) < expit(to_treatment * (score - score.mean()))).astype(int)
    return pd.DataFrame({"note": texts, "t": t, "y": rng.normal(to_outcome * score + t)})


def made_up_words(count, seed=0):
    letters = np.random.default_rng(seed).choice(list("bcdfghklmnprstvz"), (count, 3))
    return np.array([f"{a}a{b}o{c}{i}" for i, (a, b, c) in enumerate(letters)])


def filler(n, seed=0, length=15):
    words = np.random.default_rng(seed).choice(made_up_words(300), (n, length))
    return pd.Series([" ".join(row) for row in words])


def topical(n=1500, seed=0):
    """Documents that mix six topics of 150 words each, and a score linear in the mixture."""
    rng, words = np.random.default_rng(seed), made_up_words(900).reshape(6, 150)
    topics = [rng.choice(6, 50, p=shares) for shares in rng.dirichlet(np.full(6, 0.5), n)]
    texts = [" ".join(words[own, rng.integers(150, size=50)]) for own in topics]
    score = np.linspace(-1, 1, 6)[np.array(topics)].mean(axis=1)
    return confounded(texts, score / score.std(), seed, to_outcome=1.5, to_treatment=1.0)


def many_slight_words(n=2000):
    """A confounder spread over a thousand words, which is kept as `attrs["level"]`."""
    rng, words = np.random.default_rng(1), made_up_words(1000)
    picks = rng.integers(1000, size=(n, 20))
    level = rng.normal(size=1000)[picks].sum(axis=1)
    frame = confounded(list(map(" ".join, words[picks])), level / level.std(), 0, 1.5, 0.8)
    frame.attrs["level"] = tuple(level / level.std())
    return frame


def three_arms(frame, seed=0):
    """Arms "none", "low" and "high" add 0, 1 and 3."""
    rng = np.random.default_rng(seed)
    sick = frame.note.str.contains("cellulitis|cholangitis").to_numpy(float)
    arm = (np.outer(sick, [0, 1, 2]) + rng.gumbel(size=(len(sick), 3))).argmax(axis=1)
    y = rng.normal(3 * sick + np.array([0, 1, 3])[arm])
    return frame[["note"]].assign(t=np.array(["none", "low", "high"])[arm], y=y)
