"""A stock EconML learner's own figures are ours, and both hosts read a cohort alike."""

import gc
import pickle

import numpy as np
import pandas as pd
import pytest
from econml import dml, dr
from econml.inference import BootstrapInference
from scipy.special import expit

from dowhy_text import CATR, explain, nuisance_models
from tests.helpers import DEFAULTS, confounded, estimate, filler, many_slight_words, without


def models(**options):
    return nuisance_models(CATR(contextual=False, **DEFAULTS), **options)


@pytest.fixture(scope="module")
def data():
    """The effect is 1 + x / 2, and prediction leaves much of the bias."""
    frame = many_slight_words(1500)
    x = np.random.default_rng(0).normal(size=(len(frame), 1))
    return {"Y": frame.y + frame.t * x[:, 0] / 2, "T": frame.t, "X": x, "W": frame[["note"]]}


def test_a_linear_learner_has_the_correction_and_the_allowance(data):
    learner = dr.LinearDRLearner(**models(), random_state=0).fit(**data)
    found, stock = explain(learner, **data).contrast, learner.ate_inference(data["X"])
    assert stock.mean_point == pytest.approx(found.inference.value)
    assert stock.stderr_mean == pytest.approx(found.inference.std_error, rel=0.02)
    assert abs(stock.mean_point - 1) < 2 * stock.stderr_mean
    with without("extrapolation"):
        plain = dr.LinearDRLearner(**models(), random_state=0).fit(**data)
    assert plain.ate_interval(data["X"])[0] > 1.3
    assert learner.coef_(T=1) == pytest.approx(plain.coef_(T=1))
    assert learner.nuisance_scores_regression == plain.nuisance_scores_regression


def test_a_dml_learner_has_them_too(data):
    learner = dml.LinearDML(**models(family="dml"), discrete_treatment=True, random_state=0)
    stock = learner.fit(**data).ate_inference(data["X"])
    found = explain(learner, **data).inference
    assert stock.mean_point == pytest.approx(found.value, abs=0.1)
    assert stock.stderr_mean == pytest.approx(found.std_error, rel=0.1)
    assert min(learner.nuisance_scores_y[0]) > 0


def test_a_slope_in_a_dose_is_corrected(data):
    rng, level = np.random.default_rng(0), np.array(many_slight_words(1500).attrs["level"])
    dose = rng.normal(0.5 * level)
    given = {"Y": rng.normal(1.5 * level + dose), "T": dose, "W": data["W"]}
    stock = dml.LinearDML(**models(family="dml"), random_state=0).fit(**given).ate_inference()
    with without("extrapolation"):
        plain = dml.LinearDML(**models(family="dml"), random_state=0).fit(**given)
    assert plain.ate_interval()[0] > 1.2
    assert abs(stock.mean_point - 1) < min(2 * stock.stderr_mean, 0.5 * (plain.ate() - 1))


def test_several_arms_and_a_declared_binary_outcome_are_corrected(data):
    rng, level = np.random.default_rng(1), np.array(many_slight_words(1500).attrs["level"])
    arms = (np.outer(level, [0, 0.8, -0.8]) + rng.gumbel(size=(len(level), 3))).argmax(axis=1)
    given = {"Y": 1 * (rng.normal(2 * level) > 0), "T": arms, "W": data["W"]}
    learner = dr.LinearDRLearner(**models(discrete_outcome=True), discrete_outcome=True)
    learner.fit(**given)
    for arm in (1, 2):
        found, stock = explain(learner, **given, T1=arm).inference, learner.ate_inference(T1=arm)
        assert stock.mean_point == pytest.approx(found.value)
        assert stock.stderr_mean == pytest.approx(found.std_error, rel=0.02)


def test_a_forest_gets_the_correction_and_no_added_noise(data):
    def effects():
        forest = dr.ForestDRLearner(
            **models(), n_estimators=20, min_samples_leaf=50, random_state=0
        )
        return forest.fit(**data).effect(data["X"])

    corrected = effects()
    with without("extrapolation"):
        shifts = corrected - effects()
    assert shifts.mean() < -0.3 and shifts.std() < 0.01


def test_what_cannot_be_made_right_is_refused(data):
    with pytest.raises(ValueError, match="Leave inference= out"):
        dr.LinearDRLearner(**models()).fit(**data, inference=BootstrapInference(2))
    half = np.arange(750)
    for cv in (1, [(half, half + 750)]):
        with pytest.raises(ValueError, match="cv=5"):
            dr.LinearDRLearner(**models(), cv=cv).fit(**data)


def test_a_fitted_learner_keeps_nothing_that_was_made_from_a_rows_outcome(data):
    learner = dr.LinearDRLearner(**models(), random_state=0).fit(**data)
    gc.collect()
    for kept in learner, pickle.loads(pickle.dumps(learner)):
        for model in kept.models_regression[0]:
            assert model.joints_.content is None and model.joint_.held_out.content is None


def test_the_hosts_agree_with_groups_weights_and_extrapolation():
    """A thousand patients, with two noisy outcomes each."""
    rng, patients = np.random.default_rng(0), many_slight_words(1000)
    frame = pd.concat([patients.assign(patient=patients.index)] * 2, ignore_index=True)
    frame["y"] += rng.normal(0, 0.3, len(frame))
    frame["w"] = rng.uniform(0.5, 2, 1000)[frame.patient]
    options = {"groups": "patient", "sample_weight": "w", "contextual": False}
    inside = estimate(frame, confounders=["note"], n_folds=2, n_repeats=1, **options)

    folds = inside.diagnostics.rows.fold.to_numpy()
    cv = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in (0, 1)]
    given = {"Y": frame.y, "T": frame.t, "W": frame[["note"]]}
    given |= {"groups": frame.patient, "sample_weight": frame.w}
    learner = dr.LinearDRLearner(**models(), cv=cv).fit(**given)
    found, stock = explain(learner, **given), learner.ate_inference()
    assert inside.contrast.extrapolated < -0.3
    np.testing.assert_allclose(found.summary, inside.summary, rtol=1e-4)
    assert stock.mean_point == pytest.approx(inside.value, rel=1e-4)
    assert stock.stderr_mean == pytest.approx(inside.get_standard_error(), rel=0.02)
    with pytest.raises(ValueError, match="same groups to its fit"):
        explain(learner, **given | {"groups": frame.patient // 2})


def test_a_learner_allows_for_what_was_set_aside():
    ward = np.random.default_rng(7).random(1500) < 0.35
    frame = confounded(filler(1500) + np.where(ward, " ward", ""), ward, 0, 0.0, 6.5)
    given = {"Y": frame.y, "T": frame.t, "W": frame[["note"]]}
    learner = dr.LinearDRLearner(**models(), random_state=0).fit(**given)
    found = explain(learner, **given)
    assert found.rationale.set_aside.phrase.tolist() == ["ward"]
    assert learner.ate_inference().stderr_mean == pytest.approx(found.inference.std_error, rel=0.02)
    assert found.inference.std_error > 1.5 * found.contrast.unadjusted.std_error


def test_explain_refuses_arguments_in_different_orders():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300), "w": rng.uniform(1, 2, 300)})
    frame["t"] = 1 * (rng.random(300) < expit(frame.x))
    frame["y"] = rng.normal(frame.x + frame.t)
    ordered = frame.sort_values("x")
    given = {"Y": ordered.y, "T": ordered.t, "W": ordered[["x"]], "sample_weight": frame.w}
    learner = dr.LinearDRLearner(**nuisance_models(CATR(text=None))).fit(**given)
    with pytest.raises(ValueError, match="Y and sample_weight have their rows in different orders"):
        explain(learner, **given)
