"""CATR on each kind of confounding. The true effect is 1 unless a test says otherwise."""

import numpy as np
import pandas as pd
import pytest

from dowhy_text.datasets import make_notes
from tests.helpers import (
    assert_near,
    confounded,
    estimate,
    filler,
    made_up_words,
    three_arms,
    topical,
)

N = 1500


@pytest.fixture
def flag():
    return np.random.default_rng(7).random(N) < 0.35


def test_recovers_effect_and_words(analysis, study):
    result = analysis.estimate
    assert_near(result, study.ate, widest=0.11)
    assert result.diagnostics.estimators.effect["unadjusted"] > study.ate + 0.7
    assert set(result.rationale.top(7).phrase) == set(study.phrases)
    assert np.sqrt(np.mean((result.cate_estimates - study.ite) ** 2)) < 0.3


def test_binary_outcome():
    study = make_notes(2000, binary=True)
    result = estimate(study.frame)
    assert_near(result, study.ate, widest=0.03)
    assert result.diagnostics.rows.outcome_if_treated.between(0, 1).all()


@pytest.mark.parametrize("method", ["catr", "ctam"])
def test_three_labelled_arms(frame, method):
    for treated, control, truth in [("high", "none", 3), ("low", "high", -2)]:
        call = {"treatment_value": treated, "control_value": control}
        assert_near(estimate(three_arms(frame), method, call=call), truth)


def test_no_confounding_selects_nothing():
    result = estimate(confounded(filler(N), np.zeros(N)))
    assert_near(result, 1, widest=0.06)
    assert "No phrase" in str(result)


def test_skewed_outcome(flag):
    frame = confounded(filler(N) + np.where(flag, " sepsis", ""), flag, to_outcome=1.0)
    frame["y"] = np.exp(frame.y)
    result = estimate(frame)
    assert result.rationale.top(30).query("gate > 0.3").phrase.tolist() == ["sepsis"]
    assert_near(result, (np.e - 1) * np.exp(flag + 0.5).mean(), widest=0.5)


def test_word_order(flag):
    order = np.where(flag, " gout before rash", " rash before gout")
    assert_near(estimate(confounded(filler(N) + order, flag)), 1)


def test_negation_at_a_distance(flag):
    between = filler(N, seed=1, length=3)
    texts = (
        filler(N) + np.where(flag, ". clear ", ". no ") + between + " fever. no rash. clear lungs"
    )
    result = estimate(confounded(texts, flag))
    assert_near(result, 1)
    assert result.rationale.top(1).phrase[0] in ("fever (negated)", "fever (affirmed)")


def test_words_far_into_long_documents(flag):
    texts = filler(600, length=900) + np.where(flag[:600], " sepsis", " well")
    assert_near(estimate(confounded(texts, flag[:600])), 1)


def test_words_seen_once_are_selected_by_their_ending(flag):
    stems = pd.Series(
        ["".join(s) for s in np.random.default_rng(1).choice(list("abcdeklmnor"), (N, 7))]
    )
    result = estimate(confounded(filler(N) + " " + stems + np.where(flag, "itis", ""), flag))
    assert_near(result, 1)
    assert result.rationale.top(20).phrase.str.endswith("itis").all()


def test_length_can_confound_and_is_not_extrapolated(flag):
    frame = confounded(filler(N) + np.where(flag, " " + filler(N, 1, 1), ""), flag)
    result = estimate(frame)
    assert_near(result, 1)
    extremes = pd.DataFrame({"note": ["short", filler(1, length=500)[0]]})
    assert result.model.predict(extremes)["outcome", "0"].tolist() == pytest.approx([0, 3], abs=0.3)


def test_weak_confounder_that_looks_like_an_instrument_is_kept():
    flag = np.random.default_rng(0).random(3000) < 0.4
    result = estimate(
        confounded(
            filler(3000) + np.where(flag, " male", ""), flag, to_outcome=0.2, to_treatment=1.7
        )
    )
    assert result.rationale.top(1).loc[0, ["phrase", "folds"]].tolist() == ["male", 1.0]


@pytest.mark.parametrize("method", ["catr", "ctam"])
def test_topics_open_the_whole_document_channel_and_say_so(method):
    result = estimate(topical(), method)
    assert_near(result, 1)
    assert result.rationale.channels.share["document"] > 0.8
    top = result.rationale.top(10)
    extremes = set(made_up_words(900).reshape(6, 150)[[0, -1]].ravel())
    assert (top.channel == "document").all() and set(top.phrase) <= extremes
    assert "The whole document" in str(result)


def test_closed_words_cannot_move_a_prediction_and_open_ones_do(catr, frame):
    fit, rows = catr.estimate.contrast.fit, frame[:200]

    def concepts(notes):
        covariates = fit.study.schema.covariates(rows.assign(note=notes))
        return np.array(
            [
                column.values
                for model in fit.models
                for column in model.nuisances.design(covariates).columns.values()
                if column.channel == "phrases"
            ]
        )

    assert "omeprazole" not in set(catr.estimate.rationale.top(1000).phrase)
    np.testing.assert_array_equal(
        concepts(rows.note.str.replace("omeprazole", "noon")), concepts(rows.note)
    )
    assert (concepts(rows.note.str.replace("cellulitis", "noon")) != concepts(rows.note)).any()


def test_excluded_words_have_no_effect_through_any_channel():
    frame = topical(800)
    leaky = frame.assign(note=frame.note + np.where(frame.y > 1, ". Died today", ". "))
    result = estimate(leaky, exclude=["DIED today"])
    assert result.value == pytest.approx(estimate(frame.assign(note=frame.note + ". ")).value)
    assert "died" not in set(result.rationale.top(500).phrase)
