"""Trials, in which the chance of treatment is known."""

import numpy as np
import pandas as pd
import pytest
from econml.dr import LinearDRLearner
from scipy import stats

import dowhy_text
from dowhy_text import CATR, explain, nuisance_models
from tests.helpers import DEFAULTS, Analysis, assert_near, confounded, estimate, filler

N = 800
pytestmark = pytest.mark.xdist_group("known propensity")


def trial(stratified=False):
    rng = np.random.default_rng(0)
    sick, risk = rng.random(N) < 0.4, rng.normal(size=N)
    chance = np.where(risk > 0, 0.8, 0.2) if stratified else np.full(N, 0.3)
    t = 1 * (rng.random(N) < chance)
    notes = filler(N, length=6) + np.where(sick, " sepsis", "")
    return pd.DataFrame({"note": notes, "p": chance, "t": t, "y": rng.normal(3 * sick + risk + t)})


@pytest.fixture(scope="module")
def stratified():
    return Analysis(trial(stratified=True), confounders=["note"], propensity="p")


def aipw(frame, rows):
    treated = rows.outcome_if_treated + frame.t / frame.p * (frame.y - rows.outcome_if_treated)
    weights = (1 - frame.t) / (1 - frame.p)
    return treated - rows.outcome_if_control - weights * (frame.y - rows.outcome_if_control)


def test_the_estimate_is_aipw_with_that_chance_and_nothing_is_corrected(stratified):
    found = stratified.estimate
    scores = aipw(trial(stratified=True), found.diagnostics.rows)
    assert found.value == pytest.approx(scores.mean())
    assert found.get_standard_error() == pytest.approx(stats.sem(scores, ddof=0))
    assert found.contrast.unadjusted.value > 1.8
    assert_near(found, 1)


@pytest.mark.parametrize("method", ["catr", "ctam"])
def test_the_summary_says_how_far_the_text_narrows_the_interval(method):
    frame = trial().drop(columns="p")
    found = estimate(frame, method, propensity=0.3)
    arms = frame.groupby("t").y
    ratio = found.get_standard_error() / np.sqrt((arms.var(ddof=0) / arms.size()).sum())
    assert ratio < 0.8
    assert f"The interval is {1 - ratio:.0%} narrower" in str(found)
    assert not found.diagnostics.concerns()


@pytest.mark.parametrize("by_name", [True, False])
def test_an_econml_learner_uses_it_whatever_the_order_of_the_rows(by_name):
    frame = trial(stratified=True).sample(frac=1, random_state=0)
    W = frame[["note", "p"] if by_name else ["note"]]
    method = CATR(propensity="p" if by_name else frame.p.sort_index(), **DEFAULTS)
    learner = LinearDRLearner(**nuisance_models(method), cv=3, random_state=0)
    learner.fit(frame.y, frame.t, W=W)
    scores = aipw(frame, explain(learner, frame.y, frame.t, W=W).diagnostics.rows)
    assert learner.ate() == pytest.approx(scores.mean())
    assert learner.ate_inference().stderr_mean == pytest.approx(stats.sem(scores), rel=0.01)


def test_named_arms_take_a_chance_each():
    frame = trial(stratified=True)
    named = frame.assign(t=np.where(frame.t, "B", "A"))
    options = {"confounders": ["note"], "call": {"treatment_value": "B", "control_value": "A"}}
    found = estimate(named, propensity={"B": "p", "A": 1 - frame.p}, **options)
    assert found.value == pytest.approx(aipw(frame, found.diagnostics.rows).mean())
    with pytest.raises(ValueError, match="one for each arm"):
        estimate(named, propensity="p", **options)


def test_refuters_and_saved_models(stratified, tmp_path):
    assert not stratified.refute().audit.refuted
    options = {"num_simulations": 2, "random_seed": 0}
    assert stratified.refute("data_subset_refuter", **options).new_effect == pytest.approx(
        1, abs=0.3
    )
    placebo = stratified.refute("placebo_treatment_refuter", placebo_type="permute", **options)
    assert placebo.new_effect == pytest.approx(0, abs=0.25)
    stratified.estimate.save(tmp_path / "model")
    effects = dowhy_text.load(tmp_path / "model").effect(trial()[["note"]])
    assert effects.mean() == pytest.approx(stratified.estimate.value, abs=0.15)


def test_a_chance_that_the_data_contradict_is_refused():
    with pytest.raises(ValueError, match=r"contradict.* where 400 were to be expected"):
        estimate(trial(), confounders=["note"], propensity=0.5)
    frame = trial(stratified=True)
    with pytest.raises(ValueError, match="rows with a higher chance"):
        estimate(frame, confounders=["note"], propensity=1 - frame.p)
    observational = confounded(frame.note, frame.note.str.contains("sepsis"))
    with pytest.raises(ValueError, match="the confounders predict who"):
        estimate(observational, propensity=observational.t.mean())


@pytest.mark.parametrize("value", [0, 1, 30, np.nan, "gaps"])
def test_an_impossible_chance_is_refused_by_name(no_training, value):
    frame = trial().assign(gaps=lambda f: f.p.where(f.index > 3))
    with pytest.raises(ValueError, match=f"propensity.*{value}.* missing or out of range"):
        estimate(frame, confounders=["note"], propensity=value)
