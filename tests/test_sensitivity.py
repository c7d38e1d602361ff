"""Bounds under an unrecorded confounder, and the benchmarks for its strength."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import truncnorm

from dowhy_text.stats.sensitivity import measured_share
from tests.helpers import confounded, estimate, filler

QUICK = {"text": None, "n_folds": 2, "n_repeats": 1}


def table(n=600, effect=1.0, seed=0):
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, n))
    t = rng.binomial(1, expit(x))
    return pd.DataFrame({"x": x, "noise": noise, "t": t, "y": rng.normal(x + effect * t)})


@pytest.mark.parametrize(
    "options",
    [
        {"groups": np.arange(600) % 6},
        {"n_repeats": 3},
        {"confidence_level": 0.8},
        {"call": {"confidence_intervals": "bootstrap"}, "num_simulations": 3},
    ],
    ids=["groups", "repeats", "level", "bootstrap"],
)
def test_shares_of_zero_give_back_the_estimates_interval(options):
    found = estimate(table(), **QUICK | options)
    bounds = found.sensitivity(0, 0)
    assert bounds.bounds == (found.value, found.value)
    assert bounds.interval == pytest.approx(found.summary.iloc[0][["ci_low", "ci_high"]].tolist())
    to_zero, to_chance = bounds.robustness_value, bounds.robustness_value_interval
    assert found.sensitivity(to_zero, to_zero).bounds[0] == pytest.approx(0, abs=1e-9)
    assert found.sensitivity(to_chance, to_chance).interval[0] == pytest.approx(0, abs=1e-9)


def test_an_insignificant_estimate_needs_no_confounder():
    found = estimate(table(effect=-0.3), groups=np.arange(600) % 4, **QUICK)
    bounds = found.sensitivity(level=1 - 0.9 * found.p_value)
    assert bounds.robustness_value_interval == 0 < bounds.robustness_value
    assert "already includes no effect" in repr(bounds)
    assert found.sensitivity(level=1 - 1.1 * found.p_value).robustness_value_interval > 0


def test_a_benchmark_under_overlap_weights():
    found = estimate(table(3000), call={"target_units": "overlap"}, **QUICK)
    # The representer's variance is 1 / E[e (1 - e)], which is 4 without x.
    e = expit(np.random.default_rng(0).normal(size=100_000))
    truth = 0.25 / np.mean(e * (1 - e)) - 1
    assert found.sensitivity(benchmark="x").treatment_share == pytest.approx(truth, abs=0.04)
    assert found.sensitivity(benchmark="noise").treatment_share < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_a_benchmark_for_a_dose(seed):
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, 1000))
    dose = rng.normal(10 + 0.6 * x, 1.5)
    frame = pd.DataFrame({"x": x, "noise": noise, "t": dose, "y": rng.normal(np.sin(2 * dose) + x)})
    found = estimate(frame, call={"treatment_value": 11, "control_value": 9}, **QUICK)

    def mean_weight(slope):
        """E[1 / f(dose | x)] one unit from the mean dose, to which the representer is in scale."""
        left = 1.5**2 + 0.6**2 - slope**2
        return left / np.sqrt(left - slope**2) * np.exp(0.5 / (left - slope**2))

    truth = mean_weight(0.6) / mean_weight(0) - 1
    # The error in a propensity learnt from 500 rows adds to the share, so it errs on the high side.
    assert truth / 1.5 < found.sensitivity(benchmark="x").treatment_share < 2.5 * truth
    assert found.sensitivity(benchmark="noise").treatment_share < 0.06


def test_a_true_confounder_of_a_rare_outcome_is_not_called_harmless():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x, bled = rng.normal(size=2000), rng.random(2000) < 0.08
        chance, risk = expit(0.5 * x + 0.5 * bled), 0.035 * np.exp(0.3 * x + 0.5 * bled)
        frame = pd.DataFrame({"x": x, "bled": bled, "t": rng.binomial(1, chance)})
        bounds = estimate(frame.assign(y=rng.binomial(1, risk)), **QUICK).sensitivity(
            benchmark="bled"
        )
        truth = 0.08 * 0.92 * (0.0366 * np.expm1(0.5)) ** 2 / np.mean(risk * (1 - risk))
        assert truth / 2 < bounds.outcome_share < truth + 3 * bounds.share_errors[0]
        assert bounds.treatment_share > 0.001 and np.ptp(bounds.bounds) > 0.001
        assert " 0%" not in repr(bounds) and "give or take" in repr(bounds)


def test_a_phrase_that_neither_fit_uses_has_an_unknown_strength():
    sick, faint = np.random.default_rng(1).random((2, 400)) < 0.4
    notes = filler(400, length=3) + np.where(sick, " sepsis", "") + np.where(faint, " gout", "")
    found = estimate(confounded(notes, sick), n_folds=2, n_repeats=1, contextual=False)
    bounds = found.sensitivity(benchmark="gout")
    assert 1 / 400 < min(bounds.outcome_share, bounds.treatment_share) < 0.05
    known = found.sensitivity(bounds.outcome_share, bounds.treatment_share)
    assert bounds.bounds == known.bounds and np.ptp(bounds.interval) > np.ptp(known.interval)


@pytest.mark.parametrize("gain", [0.01, 0.5])
def test_a_measured_share_is_the_mean_of_a_normal_cut_off_at_zero(gain):
    smaller, differences = np.ones(1000), np.tile([-1, 1], 500)
    share, error = measured_share(smaller + gain + differences, smaller, None, np.inf)
    assert error == pytest.approx(1000**-0.5)
    assert share == pytest.approx(truncnorm.mean(-gain / error, np.inf, gain, error))
