"""Arms' means, ratios, E-values, benchmarks and populations, against computations by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

import dowhy_text
from benchmarks.estimands import draw
from dowhy_text.inputs.subjects import find_subjects
from dowhy_text.stats.ratios import Ratio
from dowhy_text.stats.scores import Inference, bounded
from tests.helpers import Analysis, assert_near, estimate, three_arms, without

QUICK = {"n_folds": 2, "n_repeats": 1}
TABULAR = {"text": None} | QUICK


@pytest.fixture(scope="module")
def binary(encoder):
    return Analysis(draw("scales", 0), **QUICK)


@pytest.fixture(scope="module")
def uncorrected(encoder):
    """What the textbook formulas give from `diagnostics.rows`."""
    with without("extrapolation"):
        return Analysis(draw("scales", 0), **QUICK)


def table(n=1200, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    t = 1 * (rng.random(n) < expit(x))
    return pd.DataFrame({"x": x, "z": z, "t": t, "y": rng.normal(x + t * (1 + z))})


def scores_by_hand(found):
    """Rows x 2: the AIPW scores of the treated arm and the control."""
    rows = found.diagnostics.rows
    t = (rows.arm == "1").to_numpy()
    arms = np.column_stack([t, ~t])
    chances = bounded(np.column_stack([rows.propensity, 1 - rows.propensity]), arms.mean(axis=0))
    means = rows[["outcome_if_treated", "outcome_if_control"]].to_numpy()
    return means + arms / chances * (rows.outcome.to_numpy()[:, None] - means)


def test_risks_and_ratios_agree_with_the_delta_method(uncorrected):
    found = uncorrected.estimate
    scores = scores_by_hand(found)
    risks, covariance = scores.mean(axis=0), np.cov(scores.T, ddof=0) / len(scores)
    np.testing.assert_allclose(found.arm_means.effect, risks)
    np.testing.assert_allclose(found.arm_means.std_error, np.sqrt(covariance.diagonal()))
    for frame, log, slopes in (
        (found.ratio, np.log(risks), 1 / risks),
        (found.odds_ratio, logit(risks), 1 / risks / (1 - risks)),
    ):
        error = np.sqrt(slopes * [1, -1] @ covariance @ (slopes * [1, -1]))
        expected = np.exp(log @ [1, -1] + np.array([0, -1.959964, 1.959964]) * error)
        np.testing.assert_allclose(frame[["effect", "ci_low", "ci_high"]].iloc[0], expected, 1e-6)
        assert list(frame) == list(found.summary)
    ratio = found.ratio.effect.item()
    assert found.e_value["estimate"] == pytest.approx(ratio + np.sqrt(ratio * (ratio - 1)))
    assert "Risk ratio" in str(found) and "E-value" in found.report()


def test_e_value_of_vanderweele_and_ding():
    """Their example of breastfeeding: 3.9 (1.8 to 8.7) has E-values of 7.26 and 3.0."""
    ratio = Ratio(Inference(np.log(3.9), np.log(3.9 / 1.8) / 1.959964))
    assert ratio.e_values() == pytest.approx((7.26, 3.0), abs=0.005)


@given(st.floats(-3, 3), st.floats(0.01, 2))
def test_e_values_ignore_direction_and_are_one_without_evidence(log, error):
    point, end = Ratio(Inference(log, error)).e_values()
    assert (point, end) == pytest.approx(Ratio(Inference(-log, error)).e_values())
    assert 1 <= end <= point and (end == 1) == (abs(log) <= 1.959964 * error)


def test_ratios_carry_the_allowances(binary, monkeypatch):
    before = binary.estimate.ratio.std_error.item()
    monkeypatch.setattr(type(binary.estimate.contrast), "allowance", 0.1)
    found = binary.again()
    added = np.sqrt(found.ratio.std_error.item() ** 2 - before**2)
    assert 0.1 / found.arm_means.effect.max() < added < 0.1 / found.arm_means.effect.min()


def test_ratios_do_not_depend_on_how_the_event_is_coded():
    frame = table().assign(y=lambda f: f.y > 1)
    plain, shifted = (estimate(own, **TABULAR) for own in (frame, frame.assign(y=frame.y + 1)))
    pd.testing.assert_frame_equal(plain.ratio, shifted.ratio)


def test_ratios_that_have_no_meaning():
    found = estimate(table(), **TABULAR)
    with pytest.raises(ValueError, match="'y' has negative values"):
        _ = found.ratio
    with pytest.raises(ValueError, match="two values"):
        _ = found.odds_ratio
    ratio = np.exp(0.91 * found.value / table().y.std())
    assert found.e_value["estimate"] == pytest.approx(ratio + np.sqrt(ratio * (ratio - 1)))
    no_events = estimate(table().assign(y=lambda f: (f.y > 0) & (f.t == 0)), **TABULAR)
    assert no_events.ratio.effect.isna().all() and no_events.e_value.isna().all()


@pytest.mark.parametrize("method", ["catr", "ctam"])
def test_every_contrast_comes_from_the_one_fit(frame, method):
    call = {"treatment_value": "high", "control_value": "none"}
    analysis = Analysis(three_arms(frame), method, call=call, **QUICK)
    contrasts, means = analysis.estimate.contrasts(), analysis.estimate.arm_means.effect
    assert list(contrasts.index) == ["high against low", "high against none", "low against none"]
    other = analysis.again(treatment_value="low", control_value="none").summary
    np.testing.assert_allclose(contrasts.loc["low against none"], other.iloc[0])
    assert contrasts.effect["high against low"] == pytest.approx(means["high"] - means["low"])
    assert (abs(contrasts.effect - [2, 3, 1]) < 3.5 * contrasts.std_error).all()


def test_benchmark_by_a_column_agrees_with_a_fit_without_it():
    frame = table()
    found, short = estimate(frame, **TABULAR), estimate(frame.drop(columns="x"), **TABULAR)
    noise, short_noise = (own.diagnostics.fit.model["outcome RMSE"] ** 2 for own in (found, short))
    strong = found.sensitivity(benchmark="x")
    assert strong.outcome_share == pytest.approx(min(short_noise / noise - 1, 0.99))
    # For a logistic propensity, E[1/e + 1/(1-e)] is 2 + 2 exp(1/2), against 4 without x.
    assert strong.treatment_share == pytest.approx((2 + 2 * np.exp(0.5)) / 4 - 1, abs=0.15)
    assert found.sensitivity(benchmark="z").treatment_share < 0.02
    assert "as strong as x" in repr(strong)


def test_benchmark_by_phrases(binary):
    found = binary.estimate
    strong = found.sensitivity(benchmark=["cellulitis", "cholangitis", "endocarditis"])
    weak = found.sensitivity(benchmark="gout")
    assert np.ptp(strong.bounds) > 0.05 and np.ptp(weak.bounds) < 0.02
    with pytest.raises(ValueError, match="neither a confounder nor a phrase"):
        found.sensitivity(benchmark="agee")


def test_overlap_weights_agree_with_robinsons_estimator(uncorrected):
    found = uncorrected.again(target_units="overlap")
    rows = found.diagnostics.rows
    t, e = 1.0 * (rows.arm == "1"), rows.propensity
    expected = e * rows.outcome_if_treated + (1 - e) * rows.outcome_if_control
    assert found.value == pytest.approx((t - e) @ (rows.outcome - expected) / ((t - e) @ (t - e)))
    np.testing.assert_allclose(rows.weight, np.where(t, 1 - e, e))
    assert found.diagnostics.balance.after.abs().max() < 0.05


def test_overlap_weights_serve_where_many_are_never_treated():
    frame = table(2000).assign(barred=lambda f: f.z > 0)
    frame = frame.assign(t=frame.t * ~frame.barred)
    frame["y"] = np.random.default_rng(1).normal(frame.x + frame.t + 3 * frame.barred)
    with pytest.warns(UserWarning, match="not identified"):
        analysis = Analysis(frame.drop(columns="z"), **TABULAR)
    found = analysis.again(target_units="overlap")
    assert_near(found, 1)
    assert abs(found.diagnostics.balance.after["barred"]) < 0.05


@pytest.mark.parametrize("method", ["catr", "ctam", "text_econml"])
def test_survey_weights(method):
    frame = table().assign(w=lambda f: np.where(f.z > 0, 3.0, 1.0) * (f.index % 10 > 0))
    found = estimate(frame, method, ["x", "z"], sample_weight="w", **TABULAR)
    assert_near(found, np.average(1 + frame.z, weights=frame.w))
    if method == "text_econml":  # with no modifiers, the learner's effect is its weighted mean
        assert found.cate_estimates[0] == pytest.approx(found.value, abs=0.01)
    if method == "catr":
        scores = scores_by_hand(found) @ [1, -1]
        assert found.value == pytest.approx(np.average(scores, weights=frame.w), abs=1e-3)


def test_rows_without_weight_have_no_say_in_a_fit_on_text():
    frame = draw("survey", 0, 1000).assign(w=lambda f: f.w * (f.index % 5 > 0))
    options = {"confounders": ["text", "age"], "sample_weight": "w"} | QUICK
    spoilt = frame.assign(y=frame.y + 5 * frame.t * (frame.w == 0))
    assert estimate(spoilt, **options).value == pytest.approx(estimate(frame, **options).value)


def test_weights_follow_a_refuters_rows():
    frame = table(600)
    analysis = Analysis(frame, sample_weight=np.where(frame.z > 0, 9.0, 1.0), **TABULAR)
    refutation = analysis.refute("data_subset_refuter", num_simulations=2, random_seed=0)
    assert analysis.estimate.value > 1.4
    assert refutation.new_effect == pytest.approx(analysis.estimate.value, abs=0.25)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (lambda f: f.z, "'w' must be 1200 finite"),
        (lambda f: f.z.abs().mask(f.z > 1), "'w' must be"),
        (lambda f: "heavy", "'w' must be"),
        (lambda f: f.t, "zero for all but 0 of the rows where 't' is 0"),
    ],
)
def test_bad_weights(weights, message, no_training):
    with pytest.raises(ValueError, match=message):
        estimate(table().assign(w=weights), confounders=["x"], sample_weight="w", **TABULAR)


def test_saved_model_keeps_the_tables(binary, tmp_path):
    binary.estimate.save(tmp_path / "model")
    tables = dowhy_text.load(tmp_path / "model").tables
    for name in ("arm_means", "ratio", "odds_ratio"):
        pd.testing.assert_frame_equal(tables[name], getattr(binary.estimate, name))


@given(st.integers(0, 100), st.sampled_from(["gaps", "zeros", "days"]))
def test_outcomes_that_tie_by_chance_do_not_merge_a_hospitals_patients(seed, kind):
    rng = np.random.default_rng(seed)
    tied = np.where(rng.random(3000) < 0.4, {"gaps": np.nan}.get(kind, 0), rng.normal(size=3000))
    outcome = 1.0 * rng.integers(200, size=3000) if kind == "days" else tied
    assert find_subjects(rng.integers(5, size=3000), rng.integers(2, size=3000), outcome) is None


@pytest.mark.parametrize("options", [{"method": "ctam"}, {"validated": ["score"]}], ids=str)
def test_the_outcomes_of_rows_without_weight_do_not_count(frame, options):
    frame, rng = frame[:400], np.random.default_rng(0)
    frame = frame.assign(score=np.where(rng.random(400) < 0.4, rng.normal(frame.y), np.nan))
    weights, confounders = 1.0 * (np.arange(400) % 10 > 0), ["note", "age"]
    options = options | {"sample_weight": weights, "n_folds": 2, "n_repeats": 1}
    clean, spoilt = (
        estimate(frame.assign(y=y), confounders=confounders, **options)
        for y in (frame.y, frame.y.where(weights > 0, rng.normal(0, 1000, 400)))
    )
    assert spoilt.value == pytest.approx(clean.value, abs=0.1 * clean.get_standard_error())
