"""Intervals where there are few events or groups, their level, and the spreads of Table 1."""

import base64
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

import dowhy_text
from tests.helpers import Analysis, estimate

QUICK = {"text": None, "n_folds": 2, "n_repeats": 1}
N = 900


def trial(**columns):
    """Randomised, so that plain counts are the reference. Nothing ever happens at site "c"."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"site": np.tile(list("abc"), N // 3), "t": rng.integers(2, size=N)})
    return frame.assign(y=1.0 * (rng.random(N) < 0.3) * (frame.site != "c")).assign(**columns)


def width(row):
    return row.ci_high - row.ci_low


@pytest.mark.parametrize(("usual", "size"), [(0, 1), (1, -1), (0, 5000)])
def test_a_subgroup_without_events_has_newcombes_interval(usual, size):
    frame = trial(y=lambda rows: usual + size * rows.y * (1 + (size > 1) * rows.index / 1e5))
    by_site = estimate(frame, **QUICK).effects_by("site")
    for site, rows in frame.groupby("site"):
        counts = (rows.y != usual).groupby(rows.t).agg(["sum", "size"]).to_numpy()
        reference = np.ptp(confint_proportions_2indep(*counts.ravel(), method="newcomb"))
        expected = abs(size) * reference
        assert (
            0.95 * expected < width(by_site.loc[site]) < (1.7 if site == "c" else 1.15) * expected
        )


def test_an_arm_without_events_reaches_the_exact_limit():
    frame, at_c = trial(), {"target_units": lambda rows: rows.site == "c"}
    n_treated = frame.t[frame.site == "c"].sum()
    exact = proportion_confint(0, n_treated, method="beta")[1]
    found = estimate(frame, call=at_c, **QUICK)
    assert found.arm_means.ci_high["1"] == pytest.approx(exact, rel=0.2)
    assert found.diagnostics.estimators.ci_high["unadjusted"] > exact
    call = at_c | {"confidence_intervals": "bootstrap"}
    assert estimate(frame, call=call, num_simulations=2, **QUICK).summary.ci_high.iloc[0] > exact

    timed = frame.assign(died=frame.y, y=np.where(frame.y, 1 + frame.index % 9, 12))
    found = estimate(timed, confounders=["site"], call=at_c, event="died", horizon=10, **QUICK)
    assert found.at_horizon.ci_high["risk in arm 1"] == pytest.approx(exact, rel=0.3)


def test_a_subgroup_counts_only_its_groups():
    rng = np.random.default_rng(1)
    clinic = np.r_[np.zeros(150, int), np.repeat([1, 2, 3], 50), 4 + np.arange(600) // 10]
    frame = trial(y=rng.normal(size=N), site=np.repeat(list("abcccc"), 150))
    by_site = estimate(frame, groups=clinic, **QUICK).effects_by("site")
    assert width(by_site.loc["a"]) == np.inf and by_site.p_value["a"] == 1
    for site, n_clinics in (("b", 3), ("c", 60)):
        row = by_site.loc[site]
        assert width(row) / row.std_error == pytest.approx(2 * stats.t.ppf(0.975, n_clinics - 1))
    with pytest.warns(UserWarning, match="within one of the groups"):
        alone = estimate(
            frame, groups=clinic, call={"target_units": lambda rows: rows.site == "a"}, **QUICK
        )
    assert alone.sensitivity().interval == (-np.inf, np.inf)


def assert_at_80(frame, centre="effect"):
    np.testing.assert_allclose(frame.ci_high - frame[centre], stats.norm.ppf(0.9) * frame.std_error)


def test_every_interval_is_at_the_confidence_level(tmp_path):
    found = estimate(trial().query("site != 'c'"), confidence_level=0.8, **QUICK)
    found.save(tmp_path / "model")
    saved = dowhy_text.load(tmp_path / "model")
    frames = [found.summary, found.arm_means, found.contrasts(), found.effects_by("site")]
    for frame in [*frames, found.diagnostics.estimators, saved.summary, saved.tables["arm_means"]]:
        assert_at_80(frame)
    for ratio in (found.ratio, found.odds_ratio):
        assert_at_80(ratio.assign(**np.log(ratio[["effect", "ci_high"]])))
    page = found.report()
    figures = b"".join(map(base64.b64decode, re.findall('base64,(.*?)"', page))).decode()
    words = page + figures + str(found) + found.plot().axes[0].get_xlabel()
    assert set(re.findall(r"(\d+)% (?:interval|band)", words)) == {"80"}
    assert re.search(r"Risk in arm 1: \S+ \(80% interval", str(found))


def test_curves_are_at_the_confidence_level():
    rng = np.random.default_rng(0)
    x, dose, noise = rng.normal(size=(3, 300))
    frame = pd.DataFrame({"x": x, "t": dose, "y": dose + noise})
    found = estimate(frame, confidence_level=0.8, **QUICK)
    assert_at_80(found.dose_response, "mean")
    assert "80% band" in found.plot().axes[0].get_legend_handles_labels()[1][0]
    timed = frame.assign(t=1 * (dose > 0), y=np.exp(noise), died=True)
    options = {"event": "died", "horizon": 1, "confidence_level": 0.8}
    assert_at_80(estimate(timed, confounders=["x"], **options, **QUICK).at_horizon)


def test_a_level_in_percent_is_refused_before_training(no_training):
    with pytest.raises(ValueError, match=r"confidence_level.*below 1"):
        Analysis(trial(), confidence_level=95, **QUICK)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-9, 0), (1, 1e9)])
def test_table_one_has_sample_spreads_in_any_units(unit, origin):
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    frame = pd.DataFrame({"x": origin + unit * x, "t": 1 * (x + 2 * noise > 0), "y": x})
    diagnostics = estimate(frame, **QUICK).diagnostics
    row, arms = diagnostics.table_one.loc["x"], pd.Series(x).groupby(frame.t)
    assert row.smd_before == pytest.approx(arms.mean().diff()[1] / np.sqrt(arms.var().mean()))
    assert row.smd_before == pytest.approx(diagnostics.balance.before["x"])
    assert row.treated_sd_before / unit == pytest.approx(arms.std()[1])
    weights = diagnostics.rows.weight[frame.t == 1]
    weighted = np.cov(x[frame.t == 1], aweights=weights)
    assert row.treated_sd_after / unit == pytest.approx(np.sqrt(weighted))
    assert diagnostics.outcomes.sd["1"] == pytest.approx(arms.std()[1])
