"""Each stage passes a check that fails when the stage is switched off."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import dowhy_text
from dowhy_text.channels.base import Channel
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role
from dowhy_text.channels.offered import CHANNELS
from dowhy_text.designs import choice
from dowhy_text.designs.base import StudyDesign
from dowhy_text.inputs.outcome import Outcome
from dowhy_text.methods import stages
from dowhy_text.neural import objective
from dowhy_text.results.measures import Measures
from dowhy_text.stored import stored
from dowhy_text.text.encoders import DEFAULT_ENCODER
from tests.helpers import (
    assert_near,
    confounded,
    estimate,
    filler,
    many_slight_words,
    topical,
    without,
)

N = 1500
FLAG = np.random.default_rng(7).random(N) < 0.35


def search():
    frame = confounded(filler(N) + np.where(FLAG, " sepsis", " rash"), FLAG)
    return estimate(frame, n_folds=2).rationale.channels.share["phrases"] > 0.9


def selector():
    """The network opens gates for related words that it never saw."""
    seen = ["france", "germany", "italy", "spain", "portugal", "belgium", "austria", "poland",
            "sweden", "norway", "denmark", "hungary", "romania", "greece", "russia"]  # fmt: skip
    frame = confounded(filler(N) + " " + np.where(FLAG, np.resize(seen, N), filler(N, 1, 1)), FLAG)
    with without("topics"):
        model = estimate(frame, encoder=DEFAULT_ENCODER).model

    def outcome(*words):
        return model.predict(pd.DataFrame({"note": words}))["outcome", "0"].to_numpy()

    assert outcome("spoon", "tuesday", "slowly", "kidney") == pytest.approx(outcome("")[0])
    return outcome("finland", "bulgaria", "switzerland", "netherlands").min() > outcome("") + 0.3


def terms(seed=0):
    """Without trees, which would find the same curve and products."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=N)
    t = (rng.random(N) < expit(FLAG + 0.5 * x - 0.5)) * 1
    mean = 2 * FLAG * (1 + x) + x**2 + t * (1 + x)
    frame = pd.DataFrame({"note": filler(N) + np.where(FLAG, " sepsis", ""), "x": x, "t": t})
    with without("trees", "link"):
        rows = estimate(frame.assign(y=rng.normal(mean)), n_folds=2).diagnostics.rows
    predicted = np.where(t, rows.outcome_if_treated, rows.outcome_if_control)
    return np.sqrt(np.mean((predicted - mean) ** 2)) < 0.7


def partners():
    """A word whose effect cancels over all rows."""
    x = np.random.default_rng(1).normal(size=N)
    frame = confounded(filler(N) + np.where(FLAG, " fall", " rash"), FLAG * x, 0, 2.0, 1.2)
    return abs(estimate(frame.assign(x=x), n_folds=2).value - 1) < 0.3


def log_scale():
    frame = confounded(filler(N) + np.where(FLAG, " sepsis", ""), FLAG, to_outcome=0.4)
    frame["t"] = np.arange(N) % 2  # so that only the outcome can show the word
    top = estimate(frame.assign(y=np.exp(3 * frame.y))).rationale.top(30)
    return top.query("gate > 0.5").phrase.tolist() == ["sepsis"]


def instruments():
    frame = confounded(filler(N) + np.where(FLAG, " ward", ""), FLAG, 0, 0.0, 6.5)
    return estimate(frame).diagnostics.effective_sample_size > N / 2


def length():
    frame = confounded(filler(N) + np.where(FLAG, " " + filler(N, 1, 1), ""), FLAG)
    return estimate(frame, n_folds=2).diagnostics.fit.model["outcome RMSE"] < 1.1


def topics():
    return abs(estimate(topical(), contextual=False).value - 1) < 0.2


def extrapolation():
    result = estimate(many_slight_words(), contextual=False, n_folds=2)
    assert result.get_standard_error() < 0.4
    return abs(result.value - 1) < 0.25 * (result.contrast.unadjusted.value - 1)


def numbers():
    doses = np.random.default_rng(1).lognormal(size=N)
    frame = confounded(filler(N) + [f". Dose {dose:.3f}." for dose in doses], np.log(doses) / 2)
    return abs(estimate(frame, n_folds=2).value - 1) < 0.2


def trees():
    x = np.random.default_rng(1).normal(size=(N, 2))
    frame = confounded("", np.hypot(*x.T) < 1).drop(columns="note").assign(a=x[:, 0], b=x[:, 1])
    with without("terms"):
        return estimate(frame, text=None, n_folds=2).diagnostics.fit.model["outcome RMSE"] < 1.25


def link(seed=0):
    """Against the same fit without it, as a few extreme rows move any fixed limit."""
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=(800, 8)), rng.integers(2, size=800)
    index = x.sum(axis=1) / 3
    treated, control = 2 * index + 4, 2 * np.exp(index)
    frame = pd.DataFrame(x).add_prefix("x").assign(t=t, y=rng.normal(np.where(t, treated, control)))

    def error():
        effects = estimate(frame, text=None, n_folds=2).cate_estimates
        return np.mean(np.abs(effects - (treated - control)))

    with without("link"):
        baseline = error()
    return error() < 0.7 * baseline


def representation():
    """CTAM's network drops the columns that do not predict the outcome."""
    x = np.random.default_rng(0).normal(size=(N, 8))
    frame = confounded("", x[:, 0], 1, 1.0, 0.0).join(pd.DataFrame(x).add_prefix("x"))
    pairs = estimate(frame.drop(columns="note"), "ctam", text=None, preset="paper").matches.pairs()
    return np.corrcoef(x[pairs.row, 0], x[pairs.match, 0])[0, 1] > 0.9


STAGES = [search, selector, partners, log_scale, instruments, length, topics, extrapolation,
          numbers, trees, representation]  # fmt: skip


@pytest.mark.parametrize("check", STAGES, ids=lambda check: check.__name__)
def test_the_check_passes_only_with_its_stage(check):
    assert check()
    with without(check.__name__.replace("_", " ")):
        assert not check()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("check", [terms, link], ids=lambda check: check.__name__)
def test_the_check_passes_only_with_its_stage_on_any_seed(check, seed):
    assert check(seed)
    with without(check.__name__):
        assert not check(seed)


@pytest.mark.parametrize("options", [{}, {"preset": "paper"}], ids=["selector", "token network"])
def test_the_hsic_term_lowers_the_residuals_dependence(monkeypatch, options):
    frame = confounded(filler(N, length=3) + np.where(FLAG, " sepsis", ""), FLAG)
    frame["y"] += 2 * frame.t * np.random.default_rng(1).exponential(size=N)
    measure, paths = objective.residual_hsic, []

    def recording(*args):
        paths[-1].append((value := measure(*args)).item())
        return value

    sample = estimate(frame, text="note", n_folds=2).contrast.sample
    monkeypatch.setattr(objective, "residual_hsic", recording)
    for weight in (0, 1e3):
        paths.append([])
        dowhy_text.CATR(hsic_weight=weight, **options).train(sample)
    # The same seed draws the same rows at each step, so the two paths can be compared.
    steps = min(map(len, paths))
    free, penalised = (np.mean(path[steps // 2 : steps]) for path in paths)
    assert penalised < 0.97 * free


def only_the_encoder_can_read():
    """Numbers confound, and no token occurs twice."""
    rng = np.random.default_rng(0)
    numbers, letters = 10_000 + rng.permutation(N), rng.choice(list("bcdfghklmnprstvz"), (N, 5))
    tokens = np.where(FLAG, numbers.astype(str), ["".join(own) for own in letters])
    return confounded("seen " + pd.Series(tokens), FLAG)


@pytest.mark.parametrize("options", [{"contextual": True}, {"preset": "paper"}], ids=str)
def test_token_gates_read_what_phrases_cannot(options):
    frame, common = only_the_encoder_can_read(), {"text": "note", "n_folds": 2}
    with without("numbers"):
        assert estimate(frame, contextual=False, **common).value > 1.7
        assert_near(estimate(frame, **options, **common), 1)


@stored("shouting channel")
@dataclass(frozen=True)
class Shouting(Channel):
    """The example of docs/architecture.md."""

    name = source = "shouting"

    @classmethod
    def fit(cls, sample):
        return None if sample.covariates.corpus is None else cls()

    def transform(self, covariates):
        counts = covariates.corpus.mentions(["!"]).toarray()[:, 0]
        column = Column(counts[covariates.documents], self.name, Role.OPTIONAL)
        return DesignMatrix(len(covariates), {"shouting/marks": column})


def test_a_new_channel_needs_only_its_class_and_the_list(monkeypatch, tmp_path):
    frame = confounded(filler(N) + np.where(FLAG, "!!", ""), FLAG)
    monkeypatch.setattr(stages, "CHANNELS", [*CHANNELS, Shouting])
    with without("search"):
        result = estimate(frame)
    assert_near(result, 1)
    assert result.rationale.channels.share["shouting"] > 0.9
    result.save(tmp_path / "model")
    loaded = dowhy_text.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict(frame), result.model.predict(frame))


class LogMeasures(Measures):
    scale, mean_name = "log ratio of geometric means", "mean logarithm"


class LogOutcome(StudyDesign):
    """The example of docs/architecture.md."""

    measures = LogMeasures

    def read_outcome(self, column):
        return Outcome(np.log(super().read_outcome(column).values))


def test_a_new_design_needs_only_its_class_and_the_choice(monkeypatch, tmp_path):
    frame = confounded(filler(N) + np.where(FLAG, " sepsis", ""), FLAG)
    expected = estimate(frame, n_folds=2).value
    monkeypatch.setattr(choice, "StudyDesign", LogOutcome)
    result = estimate(frame.assign(y=np.exp(frame.y)), n_folds=2)
    assert result.value == pytest.approx(expected)
    assert "Mean logarithm in arm 1" in str(result) and "geometric means" in result.report()
    result.save(tmp_path / "model")
    assert dowhy_text.load(tmp_path / "model").facts["Scale"] == LogMeasures.scale
