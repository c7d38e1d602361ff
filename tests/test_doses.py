"""Continuous treatments."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from dowhy import CausalModel
from econml.dml import LinearDML
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import dowhy_text
from benchmarks.estimands import POPULATION, WORLDS, draw, people
from dowhy_text.designs.dose.bands import read_dose
from dowhy_text.stats.dose_curve import OUTER_KNOT, Smoother
from tests import helpers
from tests.helpers import Analysis, assert_near, estimate

QUICK = {"n_folds": 2, "n_repeats": 1}
EVERYONE = people(POPULATION // 8, np.random.default_rng(0))


def between(treated, control, text=None):
    return {"call": {"treatment_value": treated, "control_value": control}, "text": text} | QUICK


@pytest.fixture(scope="module")
def dosed(encoder):
    return Analysis(draw("dose", 2), **between(14, 8, "text"))


def table(n=1500, seed=0, pull=0.6):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    t = rng.normal(pull * x)
    return pd.DataFrame({"x": x, "t": t, "y": rng.normal(x + t + 0.3 * t**2)})


@given(st.integers(0, 1000), st.integers(5, 10))
def test_smoother_agrees_with_patsy_and_statsmodels(seed, n_knots):
    rng = np.random.default_rng(seed)
    doses, weights, y = rng.lognormal(size=150), rng.random(150) + 0.1, rng.normal(size=150)
    knots = np.quantile(doses, np.linspace(OUTER_KNOT, 1 - OUTER_KNOT, n_knots))
    inside = doses.clip(*knots[[0, -1]])
    ends = {"lower_bound": knots[0], "upper_bound": knots[-1]}
    basis = patsy.bs(inside, knots=knots[2:-2], include_intercept=True, **ends)
    middle = inside == doses  # patsy has no curve beyond the knots
    smoother = Smoother(doses, weights * middle, n_knots)
    expected = sm.WLS(y[middle], basis[middle], weights[middle]).fit().fittedvalues
    np.testing.assert_allclose([smoother.shares(d) @ y for d in doses[middle]], expected, atol=1e-7)


@given(st.integers(0, 1000), st.floats(0, 0.8), st.integers(0, 3))
def test_bands_hold_every_row_and_interpolate_lines_exactly(seed, zeros, digits):
    rng = np.random.default_rng(seed)
    values = (rng.lognormal(2, 1, 400) * (rng.random(400) > zeros)).round(digits)
    doses, dose = read_dose(pd.Series(values))
    assert dose.indicators.sum(axis=0).min() >= 10 and (np.diff(doses.centres) > 0).all()
    np.testing.assert_allclose(dose.factual(np.tile(doses.centres, (400, 1))), values, atol=1e-9)


def test_curve_agrees_with_kennedys_estimator_by_hand():
    frame = table(4000)
    found = estimate(frame, **between(1, -1))
    x, t, y = frame.to_numpy().T
    of_dose = sm.OLS(t, sm.add_constant(x)).fit()
    of_outcome = sm.OLS(y, np.column_stack([t**0, t, t**2, x])).fit()
    density = norm.pdf(of_dose.resid, scale=of_dose.resid.std())
    pseudo = of_outcome.resid * norm.pdf(t, t.mean(), t.std()) / density
    pseudo += of_outcome.fittedvalues - of_outcome.params[3] * (x - x.mean())
    curve = found.dose_response.loc[-1:1]
    by_hand = np.polyval(np.polyfit(t, pseudo, 6), curve.index)
    assert (abs(curve["mean"] - by_hand) < curve.std_error).all() and curve.std_error.max() < 0.06
    assert found.value == pytest.approx(curve["mean"][1] - curve["mean"][-1])
    assert_near(found, 2)


def test_dose_with_text(dosed):
    found = dosed.estimate
    assert_near(found, WORLDS["dose"].truth(EVERYONE)[0])
    curve = found.dose_response.query("supported")
    truth = [WORLDS["dose"].mean(EVERYONE, dose).mean() for dose in curve.index]
    assert len(curve) > 30 and (abs(curve["mean"] - truth) < 3.5 * curve.std_error).all()
    assert abs(curve.unadjusted - truth).max() > 0.8
    assert {"cellulitis", "frail"} <= set(found.rationale.top().phrase)
    balance = found.diagnostics.word_balance.loc[["cellulitis", "cholangitis", "frail"]].mean()
    assert balance.before > 0.3 and abs(balance.after) < 0.15
    assert found.estimator.do(14) == pytest.approx(curve["mean"][14])
    assert "t = 14, against 8" in str(found) and "Support" in found.report()
    assert found.sensitivity().bounds[0] < found.value


def test_other_doses_and_populations_from_the_same_fit(dosed):
    call = {"treatment_value": 12.5, "control_value": 9}
    old = dosed.again(target_units=lambda rows: rows.age > 65, **call)
    truth = (WORLDS["dose"].mean(EVERYONE, 12.5) - WORLDS["dose"].mean(EVERYONE, 9)).mean()
    assert_near(old, truth, widest=0.2)
    assert_near(dosed.again(target_units=draw("dose", 1, 300), **call), truth, widest=0.2)
    assert len(dosed.estimate.effects_by("age", 2)) == 2
    for units in ("att", "overlap", lambda rows: rows.t > 10):
        with pytest.raises(ValueError, match="'t' is continuous, so target_units"):
            dosed.again(target_units=units, **call)
    with pytest.raises(ValueError, match="treatment_value=1 is not among the doses of 't'"):
        dosed.again()


def test_dose_in_the_refuter_and_files(dosed, tmp_path):
    assert not dosed.refute().audit.refuted
    blind = Analysis(
        dosed.estimate._data, exclude=["cellulitis", "cholangitis"], **between(14, 8, "text")
    )
    assert blind.refute().audit.refuted
    dosed.estimate.save(tmp_path / "model")
    model, rows = dowhy_text.load(tmp_path / "model"), draw("dose", 1, 400)
    pd.testing.assert_frame_equal(model.tables["dose_response"], dosed.estimate.dose_response)
    new = dosed.again(treatment_value=14, control_value=8, target_units=rows)
    np.testing.assert_allclose(model.effect(rows), new.cate_estimates)
    np.testing.assert_allclose(model.effect(rows, 8, 14), -model.effect(rows))


def test_refuter_checks_another_estimators_slope():
    model = CausalModel(draw("dose", 0), "t", "y", common_causes=["age"])
    estimand = model.identify_effect()
    slope = model.estimate_effect(estimand, "backdoor.linear_regression")
    assert model.refute_estimate(estimand, slope, "residual_hsic", text="text").audit.refuted


def test_the_bias_that_prediction_leaves_is_taken_out_of_the_slope():
    frame, rng = helpers.many_slight_words(), np.random.default_rng(5)
    level = np.array(frame.attrs["level"])
    frame["t"] = rng.normal(0.6 * level)
    frame["y"] = rng.normal(1.5 * level + 0.5 * frame.t)
    found = estimate(frame, contextual=False, **between(1, -1, "note"))
    plain = found.contrast.without_extrapolation.inference
    assert_near(found, 1, widest=0.6)
    assert abs(found.value - 1) < 0.5 * (plain.value - 1)
    assert found.cate_estimates.mean() == pytest.approx(found.value, abs=0.25)
    assert np.diff(found.dose_response["mean"][[-1, 1]]) == pytest.approx(found.value)


def test_dose_and_survival_when_the_encoder_reads():
    frame = draw("survival", 0, 600)
    options = {"confounders": ["text", "age"], "contextual": True}
    timed = estimate(frame, event="died", horizon=180, **options, **QUICK)
    assert_near(timed, WORLDS["survival"].truth(EVERYONE)[0], widest=9)
    dosed = estimate(draw("dose", 0, 600), **options, **between(14, 8, "text"))
    assert_near(dosed, WORLDS["dose"].truth(EVERYONE)[0], widest=0.4)
    assert "whole documents" in str(dosed) and "whole documents" in str(timed)


def test_dose_in_dowhys_refuters():
    analysis = Analysis(table(600), **between(1, -1))
    for name, options, expected in [
        ("placebo_treatment_refuter", {"placebo_type": "permute"}, 0),
        ("random_common_cause", {}, 2),
        ("data_subset_refuter", {}, 2),
    ]:
        found = analysis.refute(name, num_simulations=2, random_seed=0, **options)
        assert found.new_effect == pytest.approx(expected, abs=0.6)
    assert 0.03 < analysis.estimate.estimator.bootstrapped(5).std_error < 0.5


def test_doses_without_support_get_no_estimate():
    with pytest.warns(UserWarning, match="dose 4 has no support: the confounders"):
        found = estimate(table(pull=3), **between(4, 0))
    assert np.isnan(found.value) and not found.dose_response.supported[4]
    assert found.diagnostics.support.ruled_out[4] > 0.5 and "no support" in found.report()
    gapped = table().assign(t=lambda f: f.t + 6 * (f.index % 2) * (f.t > 0) + 6 * (f.t > 0))
    with pytest.warns(UserWarning, match="only 0 of the rows"):
        assert np.isnan(estimate(gapped, **between(3, -1)).value)


def test_many_get_none_and_any_dose_makes_a_jump():
    frame, rng = table(2000), np.random.default_rng(1)
    frame["t"] = np.where(frame.t > 0, rng.lognormal(0.2 * frame.x, 0.7), 0)
    frame["y"] = rng.normal(frame.x + (frame.t > 0) + 0.2 * frame.t)
    assert_near(estimate(frame, **between(0.5, 0)), 1.1, widest=0.2)


def test_dose_with_groups_weights_and_missing_outcomes():
    frame = table(1500).assign(id=np.arange(1500), w=lambda f: np.where(f.x > 0, 2.0, 1.0))
    frame["y"] += frame.t * (frame.x > 0)
    frame["y"] = frame.y.mask((frame.x > 0) & (frame.id % 2 == 0))
    twice = frame.loc[frame.index.repeat(2)].reset_index(drop=True)
    options = {"groups": "id", "sample_weight": "w", "missing_outcome": "at_random"}
    found = estimate(twice, confounders=["x"], **options, **between(0.5, -0.5))
    assert_near(found, 1 + 2 / 3, widest=0.25)
    assert "1,500 subjects" in str(found) and "Support" in found.report()


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (table(300), {"method": "ctam"}, "Use CATR"),
        (table(300), {"method": "text_econml"}, 'family="dml"'),
        (table(300).assign(t=lambda f: f.t.mask(f.x > 1)), {}, "treatment 't' is missing"),
        (table(60), {}, "100 rows or more"),
    ],
)
def test_what_cannot_serve_a_dose_says_what_can(frame, options, message, no_training):
    with pytest.raises(ValueError, match=message):
        estimate(frame, **options | {"text": None})


def test_dml_with_a_continuous_treatment():
    frame, rng = draw("dose", 0), np.random.default_rng(1)
    ill = frame.text.str.contains("cellulitis|cholangitis|endocarditis")
    y, t, w = rng.normal(0.5 * frame.t + 3 * ill), frame.t, frame[["text", "age"]]
    models = dowhy_text.nuisance_models(dowhy_text.CATR(**helpers.DEFAULTS), family="dml")
    learner = LinearDML(**models, cv=2, random_state=0).fit(y, t, W=w)
    oracle = sm.OLS(y, sm.add_constant(np.column_stack([t, ill, w.age]))).fit()
    assert learner.ate() == pytest.approx(oracle.params[1], abs=1.5 * oracle.bse[1])
    assert abs(np.polyfit(t, y, 1)[0] - 0.5) > 10 * oracle.bse[1]
    explanation = dowhy_text.explain(learner, y, t, W=w, T0=9, T1=13)
    assert explanation.inference.value == pytest.approx(2, abs=0.35)
    assert "cellulitis" in str(explanation) and not explanation.refutation.refuted
