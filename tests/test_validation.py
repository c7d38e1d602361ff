"""A confounder that is known only in a sample of the rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from econml.dr import LinearDRLearner
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import Ridge

import dowhy_text
from dowhy_text import CATR, explain, nuisance_models
from dowhy_text.stats.bias_posterior import SHARES, UNSEEN_SIZES, BiasEvidence
from dowhy_text.stats.two_phase import PENALTIES, completed_slopes, predicted_labels, slopes_of
from tests.helpers import DEFAULTS, Analysis, assert_near, confounded, estimate, filler

N, LABELS = 2000, 300
pytestmark = pytest.mark.xdist_group("validation")


def hinted(seed=0, n=N):
    """The notes only hint at frailty, so reading them leaves a bias of about 1."""
    rng = np.random.default_rng(seed)
    frailty = rng.normal(size=n)
    notes = filler(n, seed, 6) + np.where(frailty + rng.normal(0, 1.5, n) > 0.5, " walker", "")
    return confounded(notes, frailty, seed + 1, 1.5, 0.9).assign(frailty=frailty)


def reviewed(frame, count=LABELS):
    return frame.assign(frailty=frame.frailty.where(np.arange(len(frame)) < count))


@pytest.fixture(scope="module")
def review():
    return Analysis(reviewed(hinted()), validated=["frailty"])


def test_the_bootstrap_resamples_labels_with_their_groups():
    groups = np.random.default_rng(0).integers(200, size=500)
    call = {"confidence_intervals": "bootstrap"}
    options = {"validated": ["frailty"], "groups": groups, "num_simulations": 4, "n_folds": 2}
    result = estimate(reviewed(hinted(n=500), 150), call=call, **options)
    assert 0.3 < result.get_standard_error() / result.contrast.inference.std_error < 3


def test_the_slopes_are_those_of_weighted_least_squares():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(80, 4)), rng.uniform(0.5, 2, 80)
    y = x.sum(axis=1) + rng.normal(size=80) * x[:, 0]
    expected = sm.WLS(y, sm.add_constant(x), weights).fit(cov_type="HC0")
    found = slopes_of(y, x[:, :2], x[:, 2:], weights)
    np.testing.assert_allclose([slope.value for slope in found], expected.params[1:3])
    errors = [np.linalg.norm(slope.influence) / 80 for slope in found]
    np.testing.assert_allclose(errors, expected.bse[1:3])


@given(st.integers(0, 1000))
def test_with_every_label_the_completed_slope_is_the_ordinary_one(seed):
    rng = np.random.default_rng(seed)
    u, x = rng.normal(size=(2, 3000, 1))
    t, weights = rng.normal(u + x), rng.uniform(1, 2, 3000)
    y = rng.normal(u + x + t)[:, 0]
    (found,) = completed_slopes(y, t, x, u, weights, weights)
    (expected,) = slopes_of(y, t, np.hstack([x, u]), weights)
    assert found.value == pytest.approx(expected.value, abs=0.003)
    np.testing.assert_allclose(found.influence, expected.influence, atol=0.1)


def test_labelled_rows_without_an_event_give_a_wide_interval():
    rng = np.random.default_rng(0)
    u = rng.normal(size=(4000, 1))
    t, y = 1.0 * (rng.normal(u) > 0), 1.0 * (rng.normal(u[:, 0]) > 2.7)
    sampled = 1.0 * ((np.arange(4000) < 100) & (y == 0))
    (found,) = completed_slopes(y, t, u[:, :0], u, np.ones(4000), sampled)
    assert abs(found.value) < 2 * np.linalg.norm(found.influence) / 4000


def test_the_completed_slope_covers_and_beats_the_labelled_rows_alone():
    rng, sampled, z_scores, errors = (
        np.random.default_rng(0),
        10.0 * (np.arange(1500) < 150),
        [],
        [],
    )
    for _ in range(300):
        u, x = rng.normal(size=(2, 1500, 1))
        t = 1.0 * (rng.random((1500, 1)) < expit(u + x))
        y = rng.normal(0.5 * u + x + t)[:, 0]
        (slope,) = completed_slopes(y, t, x, u, np.ones(1500), sampled)
        z_scores.append((slope.value - 1) * 1500 / np.linalg.norm(slope.influence))
        errors.append([slope.value - 1, slopes_of(y, t, np.hstack([x, u]), sampled)[0].value - 1])
    assert 0.92 < np.mean(np.abs(z_scores) < 1.96) < 0.985
    completed, alone = np.sqrt(np.mean(np.square(errors), axis=0))
    assert completed < 0.65 * alone


def test_a_fold_is_predicted_as_by_a_ridge_on_the_others():
    rng, folds = np.random.default_rng(0), np.arange(400) % 4
    features = rng.normal(size=(400, 30)) / 5
    labels = rng.normal(features.sum(axis=1, keepdims=True))
    labels[200:] = np.nan
    predicted, mean = predicted_labels([features], labels, folds)[folds == 0], labels[:200].mean()
    others = np.flatnonzero(folds[:200] != 0)
    ridges = [Ridge(penalty, fit_intercept=False) for penalty in PENALTIES]
    fitted = [ridge.fit(features[others], labels[others, 0] - mean) for ridge in ridges]
    assert any(np.allclose(mean + r.predict(features[folds == 0]), predicted[:, 0]) for r in fitted)


def test_the_blend_is_the_posterior_of_a_simulation():
    rng, n = np.random.default_rng(0), 2_000_000
    seen, unseen = rng.normal(0.3, 0.1, n), rng.normal(0, rng.choice(UNSEEN_SIZES, n))
    gaps = rng.normal(rng.choice(SHARES[:, 0], n) * seen + unseen, 0.08)
    biases = (seen + unseen)[np.abs(gaps - 0.45) < 0.005]
    blend = BiasEvidence(0.3, 0.1**2, 0.45, 0.08**2, 1.0, 0 * SHARES).blend()
    assert 0.3 * blend.trend_weight + 0.45 * blend.gap_weight == pytest.approx(biases.mean(), 0.02)
    assert blend.variance == pytest.approx(biases.var(), 0.06)


def test_labels_remove_a_bias_that_the_text_cannot(review):
    assert_near(review.estimate, 1, widest=0.17)
    assert review.estimate.contrast.without_extrapolation.inference.value > 1.8
    assert not review.estimate.diagnostics.concerns()


def test_ctam_and_econml_use_them_too(review):
    frame = reviewed(hinted())
    assert_near(estimate(frame, "ctam", validated="frailty"), 1, widest=0.2)
    method, W = CATR(validated=["frailty"], **DEFAULTS), frame[["note", "frailty"]]
    learner = LinearDRLearner(**nuisance_models(method), cv=5, random_state=0, allow_missing=True)
    learner.fit(frame.y, frame.t, W=W)
    error = review.estimate.get_standard_error()
    assert learner.ate() == pytest.approx(review.estimate.value, abs=error / 2)
    assert learner.ate_inference().stderr_mean == pytest.approx(error, rel=0.15)
    assert explain(learner, frame.y, frame.t, W=W).inference.value == pytest.approx(learner.ate())


def test_with_every_label_it_is_an_ordinary_column():
    frame = hinted(n=400)
    assert estimate(frame, validated=["frailty"]).value == estimate(frame).value


def test_categories_and_numbers_together_without_any_text():
    rng, frame = np.random.default_rng(0), hinted()
    grade = rng.integers(3, size=N)
    frame = confounded("", frame.frailty / 2 + (grade == 1), 3, 2, 1.5).assign(
        frailty=frame.frailty, grade=np.array(["mild", "severe", "none"])[grade]
    )
    frame.loc[400:, ["frailty", "grade"]] = np.nan, ""
    frame = frame.drop(columns="note")
    found = estimate(frame, text=None, validated=["frailty", "grade"])
    assert found.contrast.unadjusted.value > 1.9
    assert_near(found, 1)
    assert len(found.diagnostics.validation) == 3


def rare_events(n=6000):
    rng, frame = np.random.default_rng(5), hinted(n=n).drop(columns="note")
    frame["y"] = 1 * (rng.random(n) < expit(1.5 * frame.frailty - 3.5))
    chance = np.where(frame.y, 0.8, 0.05)
    return frame.assign(frailty=frame.frailty.where(rng.random(n) < chance)), chance


def test_a_sample_that_favours_events_is_weighted_by_its_chances():
    frame, chance = rare_events()
    options = {"text": None, "validated": ["frailty"], "confounders": ["frailty"]}
    found = estimate(frame.assign(p=chance), validation_probability="p", **options)
    assert found.contrast.unadjusted.value > 0.05
    assert_near(found, 0, widest=0.015)
    assert not found.diagnostics.concerns()
    by_series = pd.Series(chance)[::-1]
    assert estimate(frame, validation_probability=by_series, **options).value == found.value


def test_a_sample_that_is_not_random_is_named_and_mended():
    with pytest.warns(UserWarning, match="not random.*outcome.*validation_probability"):
        found = estimate(rare_events()[0], text=None, validated=["frailty"])
    assert_near(found, 0, widest=0.015)


def test_three_arms_and_a_dose():
    rng, frame = np.random.default_rng(0), hinted()
    arm = (np.outer(frame.frailty, [0, 0.6, 1.2]) + rng.gumbel(size=(N, 3))).argmax(axis=1)
    arms = reviewed(frame.assign(t=arm, y=rng.normal(frame.frailty + arm)))
    assert_near(estimate(arms, validated="frailty", call={"treatment_value": 2}), 2, widest=0.2)
    dose = rng.normal(frame.frailty)
    doses = reviewed(frame.assign(t=dose, y=rng.normal(frame.frailty + dose)))
    found = estimate(doses, validated="frailty")
    assert found.contrast.unadjusted.value > 1.35
    assert_near(found, 1)


def test_the_summary_says_what_the_text_predicts_and_what_more_labels_would_buy(review):
    diagnostics = review.estimate.diagnostics
    frame = hinted()
    best = np.corrcoef(frame.note.str.contains("walker"), frame.frailty)[0, 1] ** 2
    assert diagnostics.validation.r_squared["frailty"] == pytest.approx(best, abs=0.08)
    forecast = diagnostics.more_labels.std_error
    assert forecast.index.tolist() == [300, 600, 1200, 2000]
    assert forecast[300] == review.estimate.get_standard_error()
    fit = review.estimate.contrast.fit
    labels = np.where(frame.index < 1200, frame.frailty, np.nan)[:, None]
    sample = replace(fit.study.sample, known=replace(fit.study.sample.known, labels=labels))
    larger = replace(fit, study=replace(fit.study, sample=sample))
    real = replace(review.estimate.contrast, fit=larger).inference.std_error
    assert forecast[1200] == pytest.approx(real, rel=0.2)
    for page in (str(review.estimate), review.estimate.report()):
        assert "With 600 labelled rows the interval would be about" in page


def test_table_one_shows_that_weights_do_not_balance_it(review):
    diagnostics = review.estimate.diagnostics
    shown = diagnostics.table_one.smd_after["frailty (validation sample)"]
    assert shown == diagnostics.balance_of("frailty").after["frailty"]
    assert shown == pytest.approx(diagnostics.balance_of(hinted().frailty).after.item(), abs=0.25)
    assert shown > 0.4


def test_an_undeclared_column_is_named_and_not_shown_as_balanced():
    found = estimate(reviewed(hinted(n=600), 100))
    assert "Mostly missing: frailty (83%)" in str(found)
    assert "validated=['frailty']" in str(found)
    assert found.diagnostics.table_one.loc["frailty", ["smd_before", "smd_after"]].isna().all()
    assert found.diagnostics.balance.after.isna().to_dict() == {
        "frailty": True,
        "frailty is missing": False,
    }
    assert "frailty is missing" in found.report()


def test_balance_of_other_columns_and_phrases():
    frame = hinted(n=600).assign(ward=np.resize(["east", "west"], 600))
    found = estimate(frame, confounders=["note"], exclude=["walker"])
    balance = found.diagnostics.balance_of(["frailty", "walker", "ward"])
    assert balance.index.tolist() == ["frailty", "walker", "ward = east", "ward = west"]
    for name, values in (("frailty", frame.frailty), ("walker", frame.note.str.contains("walker"))):
        arms, weights = values.groupby(frame.t), found.diagnostics.rows.weight
        means = (values * weights).groupby(frame.t).sum() / weights.groupby(frame.t).sum()
        expected = np.r_[np.diff(arms.mean()), np.diff(means)] / np.sqrt(arms.var().mean())
        np.testing.assert_allclose(balance.loc[name], expected)
    with pytest.raises(ValueError, match=r"'frailtty' is neither.*frailty"):
        found.diagnostics.balance_of("frailtty")


def test_refuters_and_saved_models(review, tmp_path):
    subset = review.refute("data_subset_refuter", num_simulations=2, random_seed=0)
    assert subset.new_effect == pytest.approx(review.estimate.value, abs=0.25)
    review.model._data["fall"] = np.random.default_rng(9).normal(hinted().frailty)
    control = review.refute("negative_control", outcomes="fall")
    assert control.effects.unadjusted.item() > 0.6
    assert not control.audit.refuted
    review.estimate.save(tmp_path / "model")
    effects = dowhy_text.load(tmp_path / "model").effect(hinted(7, 500)[["note"]])
    assert effects.mean() == pytest.approx(review.estimate.value, abs=0.1)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda f: f.assign(frailty=f.frailty.where(f.t == 1)), {}, "'frailty'.* in 0 of those"),
        (lambda f: reviewed(f, 20), {}, "'frailty'.*Label more rows"),
        (lambda f: f.assign(frailty=f.frailty * 0 + 1), {}, "'frailty' hardly varies"),
        (lambda f: f.assign(frailty=np.nan), {}, "'frailty' hardly varies"),
        (lambda f: f, {"validated": ["fraility"]}, "'fraility' is not in the data.*frailty"),
        (lambda f: f.assign(p=0.0), {"validation_probability": "p"}, "'p' is missing or out of"),
        (lambda f: f.assign(p=1.0), {"validation_probability": "p"}, "is 1 in 300 rows that lack"),
        (lambda f: f, {"validated": None, "validation_probability": 0.2}, "needs validated="),
        (
            lambda f: f.assign(other=f.frailty.shift(5)),
            {"validated": ["frailty", "other"]},
            "'other'.* must be known in the same rows",
        ),
    ],
)
def test_bad_labels(no_training, change, options, message):
    with pytest.raises(ValueError, match=message):
        estimate(change(reviewed(hinted(n=400), 100)), **{"validated": ["frailty"]} | options)
