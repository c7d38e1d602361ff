"""What DoWhy and EconML users ask for is what is estimated, checked and printed."""

import numpy as np
import pandas as pd
import pytest
from dowhy import CausalModel
from econml.dr import LinearDRLearner
from scipy.special import expit

from dowhy_text import CATR, explain, nuisance_models
from dowhy_text.methods.base import Method
from tests.helpers import Analysis, estimate, without
from tests.test_refuters import STRENGTHS

QUICK = {"text": None, "n_folds": 2, "n_repeats": 1}


def table(n=1500, pull=0.5, shift=0.0, seed=0):
    """The effect is 4 where `old`, and 1 elsewhere."""
    rng = np.random.default_rng(seed)
    x, old = rng.normal(size=n), rng.random(n) < 0.5
    t = (rng.random(n) < expit(pull * x + shift)) * 1
    return pd.DataFrame({"x": x, "old": old, "t": t, "y": rng.normal(2 * x + t * (1 + 3 * old))})


def learner(**options):
    return LinearDRLearner(**nuisance_models(CATR(text=None)), random_state=0, **options)


def columns(frame):
    return {"Y": frame.y, "T": frame.t, "W": frame[["x", "old"]]}


@pytest.fixture
def trainings(monkeypatch):
    samples, train = [], Method.train
    monkeypatch.setattr(Method, "train", lambda *args: samples.append(args[1]) or train(*args))
    return samples


def test_explain_honours_sample_weight():
    frame = table()
    weights = np.where(frame.old, 9.0, 1.0) * (frame.index > 10)
    fitted = learner().fit(**columns(frame), sample_weight=weights)
    found = explain(fitted, **columns(frame), sample_weight=2 * weights)
    assert found.summary.effect.iloc[0] == pytest.approx(fitted.ate(), abs=0.01)
    assert found.summary.effect.iloc[0] == pytest.approx(3.7, abs=0.25)
    means = [np.average(frame.y, weights=weights * (frame.t == arm)) for arm in (1, 0)]
    assert found.contrast.unadjusted.value == pytest.approx(means[0] - means[1])
    assert found.diagnostics.effective_sample_size < 0.65 * len(frame)
    assert "Weights: sample_weight" in found.report() + str(found)
    for other in None, weights[::-1]:
        with pytest.raises(ValueError, match="same sample_weight"):
            explain(fitted, **columns(frame), sample_weight=other)


def test_weights_that_ignore_the_data_leave_the_sensitivity_bounds():
    frame, widths = table(), []
    for weights in None, 1 + 4.0 * (frame.index % 2):
        data = columns(frame) | {"sample_weight": weights}
        widths.append(np.ptp(explain(learner().fit(**data), **data).sensitivity().bounds))
    assert widths[1] == pytest.approx(widths[0], rel=0.1)


@pytest.mark.parametrize("threshold", [0.2, "auto"])
def test_trimming_sets_the_population(threshold):
    frame = table(pull=1.5)
    frame["y"] += 4 * frame.t * (frame.x.abs() > 1.3)
    fitted = learner(trimming_threshold=threshold, mc_iters=2).fit(**columns(frame))
    found = explain(fitted, **columns(frame))
    assert found.summary.effect["ATE after trimming"] == pytest.approx(fitted.ate(), abs=0.01)
    assert f"Rows: {fitted.n_samples_used_:,} of 1,500" in str(found)
    template = LinearDRLearner(trimming_threshold=threshold)
    inside = estimate(frame, "text_econml", learner=template, **QUICK)
    assert inside.value == pytest.approx(inside.estimator.learner.ate())
    assert inside.estimand == "ATE after trimming"


def test_a_learner_inside_dowhy_reads_a_subjects_rows_together():
    once = table(400).assign(patient=range(400))
    visits = once.loc[once.index.repeat(2)].reset_index(drop=True)
    call = {"effect_modifiers": ["old"]}
    result = estimate(visits, "text_econml", ["x", "old"], call, groups="patient", **QUICK)
    assert result.cate_estimates == pytest.approx(1 + 3 * visits.old, abs=0.5)


@pytest.mark.parametrize("renumbered", [False, True])
def test_results_survive_sorting_the_frame_in_place(renumbered):
    frame = table()
    analysis = Analysis(frame, **QUICK)
    frame["added"] = frame.old
    before = analysis.estimate.effects_by("old")
    assert before.effect.tolist() == pytest.approx([1, 4], abs=0.3)
    assert analysis.estimate.effects_by("added").effect.tolist() == before.effect.tolist()
    frame.sort_values("x", inplace=True, ignore_index=renumbered)
    pd.testing.assert_frame_equal(analysis.estimate.effects_by("old"), before)
    with pytest.raises(ValueError, match=r"\['added'\] cannot be matched"):
        analysis.estimate.effects_by("added")
    with pytest.raises(ValueError, match="sorted or edited"):
        analysis.again(target_units=lambda df: df.old)


def test_the_refuter_survives_sorting_the_frame_in_place(frame):
    analysis = Analysis(frame, confounders=["age", "site"], **QUICK)
    before = analysis.refute(text="note").refutation_result
    frame.sort_values("age", inplace=True)
    assert before["is_statistically_significant"]
    assert analysis.refute(text="note").refutation_result == before


@pytest.fixture(scope="module")
def small():
    return Analysis(table(400), **QUICK)


@pytest.mark.parametrize("name", ["bootstrap_refuter", "data_subset_refuter"])
def test_a_refuter_that_would_repeat_one_draw_is_stopped(small, no_training, name):
    with pytest.raises(ValueError, match="random_seed="):
        small.refute(name, num_simulations=2, random_state=1)


def test_a_generator_is_refused_only_where_workers_would_copy_it(small):
    options = {"num_simulations": 2, "random_state": np.random.RandomState(0)}
    assert small.refute("bootstrap_refuter", **options).new_effect == pytest.approx(2.5, abs=0.8)
    with pytest.raises(ValueError, match="Leave random_state out"):
        small.refute("bootstrap_refuter", n_jobs=2, **options)


def test_random_common_cause_is_adjusted_for_under_general_adjustment(trainings):
    model = CausalModel(table(400), "t", "y", common_causes=["x", "old"])
    estimand = model.identify_effect()
    result = model.estimate_effect(estimand, "general_adjustment.catr", method_params=QUICK)
    model.refute_estimate(estimand, result, "random_common_cause", num_simulations=1)
    assert "w_random" in trainings[-1].covariates.names
    assert "w_random" not in trainings[0].covariates.names


@pytest.mark.parametrize("grid", ["effect_strength_on_treatment", "effect_strength_on_outcome"])
def test_a_grid_of_strengths_is_refused_before_any_refit(small, no_training, grid):
    with pytest.raises(ValueError, match="once for each pair"):
        small.refute("add_unobserved_common_cause", **STRENGTHS | {grid: [0.1, 0.2]})


def test_the_documented_call_for_a_boolean_treatment():
    frame = table(400).astype({"t": bool})
    analysis = Analysis(frame.astype({"t": int}), **QUICK)
    refutation = analysis.refute("add_unobserved_common_cause", **STRENGTHS)
    assert refutation.new_effect == pytest.approx(estimate(frame, **QUICK).value, abs=0.3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["residual_hsic", "placebo_treatment_refuter"])
def test_nothing_passes_an_estimate_that_is_nan(frame, name):
    frame = frame[:400].assign(note=lambda df: df.note + np.where(df.t, " Started fluids.", ""))
    analysis = Analysis(frame, n_folds=2, n_repeats=1)
    with pytest.raises(ValueError, match="no estimate to refute"):
        analysis.refute(name)


def test_the_summary_of_a_row_filter_is_about_those_rows(small):
    frame, result = table(400), small.again(target_units=lambda df: df.old)
    chosen = frame[frame.old]
    assert f"Rows: {len(chosen)} of 400" in str(result)
    assert f"difference: {chosen.groupby('t').y.mean().diff()[1]:.4g}" in str(result)
    assert result.diagnostics.weights.rows.sum() == len(chosen)
    assert result.diagnostics.balance.before["old"] == pytest.approx(0, abs=1e-6)
    assert "Rows: 400\n" in str(small.again(target_units="att"))


def test_a_small_arm_is_judged_by_itself_and_cross_fitted_again(trainings):
    with pytest.warns(UserWarning, match="Arm '1' has an effective sample size of"):
        result = estimate(table(2000, pull=1, shift=-3.5), text=None, n_folds=2)
    size = result.diagnostics.weights.effective_size["1"]
    assert size < 100 and f"Effective sample size {size:.0f} of " in str(result)
    assert len(trainings) == 2 * len(result.contrast.fit.repeats) >= 6
    trainings.clear()
    assert not estimate(table(), text=None, n_folds=2).diagnostics.concerns()
    assert len(trainings) == 2


def test_the_interval_allows_for_repeats_that_disagree():
    result = estimate(table(300), **QUICK | {"n_repeats": 2, "score": "or"})
    before, fit = result.get_standard_error(), result.contrast.fit
    for repeat, shift in zip(fit.repeats, (1, -1), strict=True):
        repeat.predictions.outcome[:, result.contrast.pair[0]] += shift
    assert before < 0.3
    assert result.diagnostics.estimators.std_error["or"] == pytest.approx(1, abs=0.15)


def test_imbalance_beyond_chance_is_a_concern():
    frame = table(3000, pull=0)
    frame["t"] = (np.random.default_rng(1).random(3000) < expit(3.5 * frame.x)) * 1
    with without("trees"), pytest.warns(UserWarning, match="still differ"):
        result = estimate(frame[frame.x.abs() < 1.6], **QUICK)
    assert any('"x"' in concern for concern in result.diagnostics.concerns())


def test_chance_imbalance_in_a_small_study_is_not():
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(150, 20))).add_prefix("z")
    diagnostics = estimate(table(150).join(noise), **QUICK).diagnostics
    assert diagnostics.balance.after.abs().max() > 0.25 and not diagnostics.concerns()


def test_the_bootstrap_refits_once_and_is_what_is_printed(trainings):
    frame = table(400).assign(t=lambda df: df.t.map({1: "drug", 0: "none"}))
    call = {"confidence_intervals": "bootstrap", "test_significance": "bootstrap"}
    call |= {"treatment_value": "drug", "control_value": "none"}
    analysis = Analysis(frame, call=call, num_simulations=6, num_null_simulations=4, **QUICK)
    result = analysis.estimate
    low, high = result.get_confidence_intervals()
    assert f"interval {low:.4g} to {high:.4g}" in str(result) and "bootstrap" in str(result)
    assert result.summary.std_error.iloc[0] == result.get_standard_error()
    assert result.get_standard_error() != result.get_standard_error(method="default")
    assert result.test_stat_significance()["p_value"] < 0.001
    assert len(trainings) == 2 * (1 + 6)


def test_the_bootstrap_resamples_whole_groups():
    frame = table(150).loc[np.repeat(range(150), 9)].reset_index(names="ward")
    frame["y"] += np.random.default_rng(0).normal(0, 0.01, len(frame))
    result = estimate(frame, confounders=["x", "old"], groups="ward", **QUICK)
    resampled = result.get_standard_error(method="bootstrap", num_simulations=12)
    assert resampled == pytest.approx(result.get_standard_error(), rel=0.5)
