"""Competing risks, the hazard ratio, and what a survival report shows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import CumIncidenceRight

import dowhy_text
from dowhy_text.designs.survival.outcome import TimeToEvent
from dowhy_text.stats.hazards import (
    baseline_hazards,
    cumulative_hazard,
    cumulative_incidence,
    pseudo_incidence,
)
from tests.helpers import Analysis, filler

QUICK = {"n_folds": 2, "n_repeats": 1, "event": "status", "horizon": 12}


def patients(n=3000, seed=0, mortality=0.08):
    """Sickness drives treatment, bleeds, deaths and censoring. Treatment halves the bleeding."""
    rng = np.random.default_rng(seed)
    sick = rng.random(n) < 0.5
    t = 1 * (rng.random(n) < 0.3 + 0.4 * sick)
    rates = [0.01 + 0.06 * sick, (0.03 + 0.05 * sick) / (1 + t), 1e-9 + mortality * (0.2 + sick)]
    times = rng.exponential(1 / np.array(rates))
    return pd.DataFrame({"sick": sick, "t": t, "y": times.min(axis=0), "status": times.argmin(0)})


def analyse(frame, **options):
    return Analysis(frame, confounders=["sick"], **{"text": None, "cause": 1} | QUICK | options)


def aalen_johansen(rows, times, cause=1):
    fit = CumIncidenceRight(rows.y.to_numpy(), rows.status.to_numpy())
    return np.r_[0, fit.cinc[cause - 1]][np.searchsorted(fit.times, times, "right")]


@pytest.fixture(scope="module")
def bleeds(encoder):
    return analyse(patients(), time_unit="months").estimate


@given(st.integers(0, 1000), st.integers(1, 2))
def test_pseudo_outcomes_average_to_aalen_johansen_whatever_the_hazards(seed, n_causes):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {"y": rng.integers(1, 14, 200), "status": rng.integers(n_causes + 1, size=200)}
    )
    outcome, ones = TimeToEvent.read(rows.y, rows.status.to_numpy(), 10, None), np.ones(200)
    n_steps = len(outcome.times)
    censoring = baseline_hazards(*outcome.endings[-1], np.zeros(200, int), ones, n_steps)[0]
    followed = np.tile(np.r_[1, np.cumprod(1 - censoring)[:-1]], (200, 1))
    wrong = np.tile(rng.random((n_causes, n_steps)) / 2, (200, 1, 1))
    curves = pseudo_incidence(outcome.last, outcome.causes, wrong, followed).mean(axis=0)
    expected = [aalen_johansen(rows, outcome.times, cause + 1) for cause in range(n_causes)]
    np.testing.assert_allclose(curves, expected, atol=1e-9)
    np.testing.assert_allclose(outcome.aalen_johansen(ones), expected, atol=1e-9)


@given(st.integers(0, 1000))
def test_the_cumulative_hazard_and_its_gradient(seed):
    rates = np.random.default_rng(seed).random((2, 30)) / 20
    incidence = cumulative_incidence(rates / rates.sum(0) * -np.expm1(-rates.sum(0)))
    value, gradient = cumulative_hazard(incidence)
    assert value == pytest.approx(rates[0].sum(), rel=1e-3)
    numeric = approx_fprime(incidence.ravel(), lambda x: cumulative_hazard(x.reshape(2, 30))[0])
    np.testing.assert_allclose(gradient.ravel(), numeric, atol=1e-4)


@pytest.mark.parametrize(("method", "cause"), [("catr", 1), ("ctam", 2), ("text_econml", 1)])
def test_curves_agree_with_standardised_aalen_johansen(method, cause):
    frame = patients()
    found = analyse(frame, method=method, cause=cause).estimate
    slack = 1.2 if method == "ctam" else 0.5  # in standard errors
    for arm, rows in frame.groupby("t"):
        curve = found.cumulative_incidence.loc[str(arm)]
        times = curve.index.to_numpy()
        by_hand = sum(
            np.mean(frame.sick == sick) * aalen_johansen(part, times, cause)
            for sick, part in rows.groupby("sick")
        )
        assert (abs(curve.incidence - by_hand) < slack * curve.std_error + 2e-3).all()
        assert found.at_horizon.effect[f"risk in arm {arm}"] == pytest.approx(by_hand[-1], abs=0.02)
        lost = found.arm_means.loc[str(arm)]
        assert abs(lost.effect - by_hand[:-1] @ np.diff(times)) < slack * lost.std_error < 0.2
    assert found.value == pytest.approx(found.arm_means.effect @ [1, -1])


def test_censoring_the_deaths_overstates_the_risk(bleeds):
    frame = patients()
    naive = analyse(frame.assign(status=frame.status == 1), cause=None).estimate
    bleeding, dying = np.array([0.03, 0.08]), 0.08 * np.array([0.2, 1.2])
    truth = np.mean(bleeding / (bleeding + dying) * -np.expm1(-12 * (bleeding + dying)))
    risk = bleeds.at_horizon.loc["risk in arm 0"]
    assert abs(risk.effect - truth) < 2.5 * risk.std_error
    assert naive.at_horizon.effect["risk in arm 0"] > truth + 4 * risk.std_error


def test_the_hazard_ratio_of_a_trial_agrees_with_cox():
    rng, n = np.random.default_rng(0), 3000
    t = rng.integers(2, size=n)
    times = rng.exponential([np.full(n, 60), 40 / 0.6**t, 30 / 1.5**t])
    frame = pd.DataFrame(
        {"sick": np.arange(n) % 2, "t": t, "y": times.min(0), "status": times.argmin(0)}
    )
    cox = PHReg(frame.y.clip(upper=12), frame[["t"]], (frame.status == 1) & (frame.y <= 12)).fit()
    found = analyse(frame).estimate
    ratio = found.hazard_ratio.iloc[0]
    assert np.log(ratio.effect) == pytest.approx(cox.params[0], abs=0.4 * cox.bse[0])
    assert 0.95 < ratio.std_error / cox.bse[0] < 1.15
    assert found.contrasts("hazard_ratio").effect.item() == ratio.effect


def test_the_hazard_ratio_is_that_of_the_survival_curves():
    found = analyse(patients(1500, mortality=0), cause=None).estimate
    treated, control = (found.survival.survival[arm].iloc[-1] for arm in "10")
    ratio = found.hazard_ratio.iloc[0]
    assert ratio.effect == pytest.approx(np.log(treated) / np.log(control), rel=0.01)
    assert ratio.ci_low < 0.5 < ratio.ci_high < 0.7
    np.testing.assert_allclose(found.survival.survival, 1 - found.cumulative_incidence.incidence)


def test_without_a_competing_event_time_lost_mirrors_survival():
    frame = patients(600, mortality=0)
    lost, kept = (analyse(frame, cause=cause).estimate for cause in (1, None))
    assert lost.value == pytest.approx(-kept.value, abs=1e-6)
    pd.testing.assert_frame_equal(lost.at_horizon, kept.at_horizon, atol=1e-6)


def test_an_arm_without_the_event_has_no_hazard_ratio():
    frame = patients(600)
    spared = frame.assign(status=frame.status.mask((frame.t == 1) & (frame.status == 1), 2))
    assert analyse(spared).estimate.hazard_ratio.effect.isna().all()


def test_counts_and_rates_are_the_datas(bleeds):
    frame, outcomes = patients(), bleeds.diagnostics.outcomes
    for arm, rows in frame.groupby("t"):
        shown, within = outcomes.loc[str(arm)], rows[rows.y <= 12]
        assert shown.events == (within.status == 1).sum()
        assert shown.competing_events == (within.status == 2).sum()
        assert shown.person_time == pytest.approx(rows.y.clip(upper=12).sum())
        assert shown.rate_per_1000 == pytest.approx(1000 * shown.events / shown.person_time)
        assert shown.risk == pytest.approx(aalen_johansen(rows, 12), abs=2e-3)
        at_risk = bleeds.at_risk[str(arm)]
        assert at_risk.tolist() == [(rows.y >= time).sum() for time in (0, 2, 4, 6, 8, 10, 12)]


def test_the_summary_the_report_and_the_file(bleeds, tmp_path):
    for words in ("restricted mean time lost, up to 12 months", "Cause-specific hazard ratio"):
        assert words in str(bleeds)
    assert "time lost to the event (status = 1)" in bleeds.explanation()
    for words in ("Cumulative incidence", "Numbers at risk, by months", "Person-time is in months"):
        assert words in bleeds.report()
    with pytest.raises(AttributeError, match="use cumulative_incidence"):
        _ = bleeds.survival
    bleeds.save(tmp_path / "model")
    tables = dowhy_text.load(tmp_path / "model").tables
    for name in ("cumulative_incidence", "hazard_ratio", "at_risk"):
        pd.testing.assert_frame_equal(tables[name], getattr(bleeds, name))


def test_text_that_confounds_competing_risks():
    frame = patients(2000)
    notes = frame.drop(columns="sick").assign(
        note=filler(2000) + np.where(frame.sick, " frail", "")
    )
    analysis = Analysis(notes, confounders=["note"], cause=1, **QUICK)
    found, known = analysis.estimate, analyse(frame).estimate
    assert abs(found.value - known.value) < 0.5 * known.get_standard_error()
    assert found.rationale.top(1).phrase.item() == "frail"
    assert not analysis.refute().audit.refuted
    subset = analysis.refute("data_subset_refuter", num_simulations=2, random_seed=0)
    assert abs(subset.new_effect - found.value) < 2 * found.get_standard_error()


def test_a_status_in_other_dtypes_and_codes():
    frame = patients(600)
    expected = analyse(frame).estimate.value
    for status in (frame.status.astype(str), frame.status.astype("category"), frame.status * 1.0):
        assert analyse(frame.assign(status=status)).estimate.value == expected
    many = frame.status.map({0: 0, 1: 7, 2: 2}) + (frame.status == 2) * (frame.index % 2)
    assert analyse(frame.assign(status=many), cause="7").estimate.value == expected


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"cause": None}, "'status' .* has the values 0, 1, 2.*cause=1"),
        ({}, {"cause": 3}, "cause=3 is not one of the events in 'status', which are 1, 2"),
        ({}, {"cause": 0}, "0 means censored"),
        ({}, {"cause": [1, 2]}, "is not one of the events"),
        ({}, {"event": None, "horizon": None}, "cause and time_unit are for a time to an event"),
        ({"status": lambda f: f.status.map(dict(enumerate(["no", "a", "b"])))}, {}, r"\.map\("),
        ({"status": lambda f: f.status / 2}, {}, "a whole number"),
        ({"y": lambda f: pd.to_timedelta(f.y, unit="D")}, {"time_unit": "years"}, "count in days"),
    ],
)
def test_bad_input(change, options, message, no_training):
    with pytest.raises(ValueError, match=message):
        analyse(patients(400).assign(**change), **options)


def test_a_missed_confounder_is_taken_to_move_both_causes_as_the_known_one_does():
    frame = patients(6000)
    measures = (contrast := analyse(frame).estimate.contrast).fit.study.design.measures(contrast)
    times = measures.outcome.times
    # How the sick differ from the well, in each cause's incidence; the arms are pooled evenly.
    gaps = [
        sum(
            (2 * sick - 1) * aalen_johansen(rows, times, cause)
            for (sick, _), rows in frame.groupby(["sick", "t"])
        )
        for cause in (1, 2)
    ]
    expected = np.array(gaps)[:, -1] / (gaps[0][:-1] @ np.diff(times))
    np.testing.assert_allclose(measures._slopes[:, -1], expected, rtol=0.3)
