"""Censored times and missing outcomes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

import dowhy_text
from benchmarks.estimands import HORIZON, POPULATION, WORLDS, draw, people
from dowhy_text.designs.incomplete import completions
from dowhy_text.designs.survival.outcome import TimeToEvent
from dowhy_text.estimation.crossfit import cross_fit
from dowhy_text.stats.hazards import fit_cox
from tests.helpers import Analysis, assert_near, estimate

QUICK = {"n_folds": 2, "n_repeats": 1}
TIMED = {"confounders": ["text", "age"], "event": "died", "horizon": HORIZON} | QUICK
TABULAR = {"text": None} | QUICK
AT_RANDOM = {"missing_outcome": "at_random"} | TABULAR


def truth(world):
    return WORLDS[world].truth(people(POPULATION // 8, np.random.default_rng(0)))


@pytest.fixture(scope="module")
def survival(encoder):
    return Analysis(draw("survival", 0, 2000), **TIMED)


def wards(n=3000, seed=0):
    """One binary confounder drives treatment, death and censoring, in whole months."""
    rng = np.random.default_rng(seed)
    sick = rng.random(n) < 0.5
    t = 1 * (rng.random(n) < 0.3 + 0.4 * sick)
    death, lost = rng.geometric((0.04 + 0.12 * sick) / (1 + t)), rng.geometric(0.02 + 0.1 * sick)
    return pd.DataFrame({"sick": sick, "t": t, "y": np.minimum(death, lost), "died": death <= lost})


def by_month(frame, **options):
    return Analysis(
        frame, confounders=["sick"], **{"event": "died", "horizon": 12} | TABULAR | options
    )


def kaplan_meier(rows, times):
    fit = SurvfuncRight(rows.y, rows.died)
    return np.r_[1, fit.surv_prob][np.searchsorted(fit.surv_times, times, "right")]


@given(st.integers(0, 1000))
def test_cox_agrees_with_statsmodels(seed):
    rng = np.random.default_rng(seed)
    design, offset = rng.normal(size=(80, 2)), rng.normal(size=80)
    last, ended, arms = rng.integers(12, size=80), rng.random(80) < 0.7, np.arange(80) % 2
    found = fit_cox(design, offset, np.zeros(2), last, ended, arms, np.ones(80))
    expected = PHReg(last, design, ended, strata=arms, offset=offset).fit().params
    np.testing.assert_allclose(found, expected, atol=1e-3)


@given(st.integers(0, 1000), st.floats(0.1, 1e4))
def test_the_grid_hardly_moves_a_time(seed, horizon):
    time = pd.Series(np.random.default_rng(seed).exponential(horizon, 600))
    outcome = TimeToEvent.read(time, np.ones(600, int), horizon, None)
    assert np.abs(outcome.times[outcome.last] - time.clip(upper=horizon)).max() <= horizon / 200
    assert (outcome.causes == (time <= horizon)).all()


@pytest.mark.parametrize("method", ["catr", "ctam", "text_econml"])
def test_curves_agree_with_standardised_kaplan_meier(method):
    frame, times = wards(), np.arange(13)
    found = by_month(frame, method=method).estimate
    by_hand = {
        str(arm): sum(
            np.mean(frame.sick == sick) * kaplan_meier(own, times)
            for sick, own in rows.groupby("sick")
        )
        for arm, rows in frame.groupby("t")
    }
    slack = 1 if method == "ctam" else 0.5  # in standard errors: matches are noisier than weights
    for arm, curve in by_hand.items():
        own = found.survival.loc[arm]
        assert (abs(own.survival - curve) <= slack * own.std_error + 1e-9).all()
    gap, risk = by_hand["1"] - by_hand["0"], found.at_horizon.loc["risk difference"]
    assert abs(found.value - gap[:-1].sum()) < slack * found.get_standard_error() < 0.2
    assert abs(risk.effect + gap[-1]) < slack * risk.std_error < 0.03
    assert abs(kaplan_meier(frame[frame.t == 1], times) - by_hand["1"]).max() > 0.02


def test_survival_with_text(survival):
    found, (area, risk, *_) = survival.estimate, truth("survival")
    assert_near(found, area, widest=4)
    difference = found.at_horizon.loc["risk difference"]
    assert abs(difference.effect - risk) < 3.5 * difference.std_error < 0.11
    for arm, curve in found.survival.groupby("arm"):
        times = curve.index.get_level_values("time")
        under = curve.survival.to_numpy()[:-1] @ np.diff(times)
        assert under == pytest.approx(found.arm_means.effect[arm], abs=0.02)
        assert curve.survival.is_monotonic_decreasing and (curve.ci_low <= curve.ci_high).all()
    risks = found.at_horizon.effect
    assert found.ratio.effect.item() == pytest.approx(risks.iloc[0] / risks.iloc[1])
    assert "abroad" in found.design()["Phrases that predict censoring"]
    assert (
        found.diagnostics.outcomes.events.sum() == (found._data.died & (found._data.y <= 180)).sum()
    )
    assert "restricted mean" in str(found) and "Survival" in found.report()


def test_survival_in_refuters_and_files(survival, tmp_path):
    assert not survival.refute().audit.refuted
    blind = Analysis(survival.estimate._data, exclude=["cellulitis", "cholangitis"], **TIMED)
    assert blind.refute().audit.refuted
    survival.estimate.save(tmp_path / "model")
    model = dowhy_text.load(tmp_path / "model")
    pd.testing.assert_frame_equal(model.tables["survival"], survival.estimate.survival)
    assert model.effect(draw("survival", 1, 500)).mean() == pytest.approx(
        survival.estimate.value, abs=6
    )


@pytest.mark.parametrize("kind", ["censored", "missing"])
def test_dowhys_refuters_and_bootstrap(kind):
    frame = wards(1000)
    analysis = by_month(frame)
    if kind == "missing":
        analysis = Analysis(
            frame.assign(y=frame.y.where(frame.died)), "catr", ["sick"], **AT_RANDOM
        )
    value, error = analysis.estimate.value, analysis.estimate.get_standard_error()
    for name, expected in [
        ("placebo_treatment_refuter", 0),
        ("dummy_outcome_refuter", 0),
        ("random_common_cause", value),
        ("data_subset_refuter", value),
    ]:
        found = np.ravel(analysis.refute(name, num_simulations=2, random_seed=0))[0]
        assert abs(found.new_effect - expected) < 3 * error
    resampled = analysis.estimate.estimator.bootstrapped(8).std_error
    assert 0.4 < resampled / error < 2


def test_a_rows_own_time_does_not_reach_its_models():
    first = by_month(wards(800)).estimate.contrast.fit
    (rows, completion), sample = completions(first.repeats)[0], first.study.sample
    order = np.arange(len(sample))
    order[rows] = rows[::-1]
    changed = replace(first.study, sample=replace(sample, outcome=sample.outcome.take(order)))
    second = cross_fit(changed, first.method, 2, 1)
    same = first.predictions.adjusted == second.predictions.adjusted
    assert same[rows].all() and not same.all()
    both = completion, completions(second.repeats)[0][1]
    np.testing.assert_array_equal(*(fold.complete(sample.take(rows))[0] for fold in both))


def test_durations_subjects_and_other_dtypes():
    frame = wards(800)
    plain = by_month(frame).estimate
    held = frame.assign(y=pd.to_timedelta(frame.y, unit="D"), died=frame.died.astype("Int64"))
    assert by_month(held, horizon=pd.Timedelta(days=12)).estimate.value == plain.value
    twice = frame.assign(id=frame.index).loc[frame.index.repeat(2)].reset_index(drop=True)
    grouped = by_month(twice, groups="id").estimate
    assert grouped.value == pytest.approx(plain.value) and len(grouped.cate_estimates) == 1600
    pd.testing.assert_series_equal(grouped.survival.survival, plain.survival.survival)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"horizon": None}, "needs both options"),
        ({}, {"horizon": 0.5}, "No row has the event 'died'"),
        ({}, {"horizon": pd.Timedelta(days=3)}, "units of 'y'"),
        ({}, {"event": "dead"}, "Did you mean 'died'"),
        ({}, {"event": "sick"}, "Remove it from the confounders"),
        ({}, {"preset": "paper", "method": "ctam"}, "Without it"),
        ({"died": lambda f: f.died & (f.y < 5), "y": lambda f: f.y.clip(upper=9)}, {}, "at most 9"),
        ({"died": lambda f: f.died + 1}, {}, "'died' must be True or 1"),
        ({"died": lambda f: f.died.mask(f.y == 1)}, {}, "'died' is missing"),
        ({"y": lambda f: f.y - 2}, {}, "'y' must be the time"),
        ({"y": lambda f: pd.to_datetime(f.y, unit="D")}, {}, "subtract the start"),
        ({"y": lambda f: f.y.where(f.died)}, {}, "last seen"),
        ({"t": lambda f: f.index / 7}, {}, "Survival curves are for arms"),
    ],
)
def test_bad_survival_input(change, options, message, no_training):
    with pytest.raises(ValueError, match=message):
        by_month(wards(400).assign(**change), **options)


@pytest.mark.parametrize("kind", ["censored", "missing"])
def test_rows_whose_like_are_never_seen_get_no_estimate(kind):
    frame = wards(1500)
    cut_short = frame.assign(y=frame.y.mask(frame.sick, frame.y.clip(upper=3)))
    cut_short["died"] &= cut_short.y == frame.y
    with pytest.warns(UserWarning, match="can only be extrapolated"):
        analysis = (
            by_month(cut_short)
            if kind == "censored"
            else Analysis(frame.assign(y=frame.y.mask(frame.sick)), "catr", ["sick"], **AT_RANDOM)
        )
    assert np.isnan(analysis.estimate.value) and "not identified" in analysis.estimate.report()
    assert np.isfinite(analysis.again(target_units=lambda rows: ~rows.sick).value)


def test_text_that_tells_of_the_death_is_caught():
    frame = draw("survival", 0, 1000)
    frame["text"] += np.where(frame.died & (frame.y < HORIZON), ". expired", "")
    with pytest.warns(UserWarning, match="gives away the outcome"):
        assert np.isnan(estimate(frame, **TIMED).value)


@pytest.mark.parametrize("binary", [False, True])
def test_missing_outcomes_agree_with_weighting_by_hand(binary):
    rng, n = np.random.default_rng(0), 4000
    x = rng.normal(size=n)
    t = 1 * (rng.random(n) < expit(0.6 * x))
    y = rng.normal(x + t * (1 + x))
    y, seen = 1.0 * (y > 1) if binary else y, rng.random(n) < expit(1 - 0.8 * x * t)
    found = estimate(pd.DataFrame({"x": x, "t": t, "y": np.where(seen, y, np.nan)}), **AT_RANDOM)
    design, means = sm.add_constant(x), []
    family = sm.families.Binomial() if binary else sm.families.Gaussian()
    for arm in (t == 1, t == 0):
        chance = sm.Logit(arm, design).fit(disp=0).predict()
        chance *= sm.Logit(seen[arm], design[arm]).fit(disp=0).predict(design)
        expected = sm.GLM(y[arm & seen], design[arm & seen], family).fit().predict(design)
        means.append(np.mean(expected + (arm & seen) / chance * (y - expected)))
    error = found.get_standard_error()
    np.testing.assert_allclose(found.arm_means.effect, means, atol=error / 2)
    assert ("Risk ratio" in str(found)) == binary


def test_missing_outcomes_with_text():
    frame = draw("missing", 0)
    with pytest.raises(ValueError, match='missing_outcome="at_random"') as refusal:
        estimate(frame)
    assert "drop" not in str(refusal.value).lower()
    analysis = Analysis(frame, **AT_RANDOM | {"text": "text"})
    assert_near(analysis.estimate, truth("missing")[0])
    assert len(analysis.estimate.cate_estimates) == len(frame)
    assert f"{frame.y.isna().sum()} " in analysis.estimate.design()["Missing outcomes"]
    assert not analysis.refute().audit.refuted and "missing" in analysis.estimate.report()


def test_nothing_missing_changes_nothing():
    frame = wards(400).drop(columns="died")
    assert estimate(frame, **AT_RANDOM).value == estimate(frame, **TABULAR).value
    one_gap = estimate(frame.assign(y=frame.y.astype("Int64").mask(frame.index == 3)), **AT_RANDOM)
    assert one_gap.value == pytest.approx(estimate(frame, **TABULAR).value, abs=0.2)
