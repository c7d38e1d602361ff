"""The contract with DoWhy, including the places where its defaults would go wrong."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from dowhy import CausalModel
from dowhy.causal_estimator import CausalEstimate

import dowhy_text
from dowhy_text.datasets import make_notes
from dowhy_text.methods.base import Method
from tests.helpers import CONFOUNDERS, DEFAULTS, Analysis, assert_near, estimate


def test_import_registers_names_without_heavy_modules():
    code = (
        "import sys, dowhy_text\n"
        "assert not {'torch', 'transformers', 'numpy'} & set(sys.modules)\n"
        "from dowhy import causal_estimators, causal_refuters\n"
        "print(causal_estimators.get_class_object('catr_estimator').__name__,"
        " causal_refuters.get_class_object('residual_hsic').__name__, dowhy_text.CTAM())\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout.strip() == "CATREstimator ResidualHsic CTAM()", run.stderr


@pytest.mark.parametrize("name", ["catr", "dowhy_text.CATREstimator"])
@pytest.mark.parametrize("nest", [None, "init_params", "fit_params"])
def test_every_way_of_naming_and_passing_options(catr, frame, name, nest):
    options = {"n_folds": 2, "text": "note"}
    result = estimate(frame[:300], name, **({nest: options} if nest else options))
    assert isinstance(result, CausalEstimate) and result.diagnostics.rows.fold.nunique() == 2


def test_direct_construction(catr, frame):
    model = CausalModel(frame, "t", "y", common_causes=CONFOUNDERS)
    estimand = model.identify_effect(proceed_when_unidentifiable=True)
    result = dowhy_text.CATREstimator(estimand, **DEFAULTS).fit(frame).estimate_effect(frame)
    assert result.value == catr.estimate.value and estimand.identifier_method == "backdoor"


def test_intervals_significance_and_strength_need_no_refit(frame, monkeypatch):
    trainings, train = [], Method.train
    monkeypatch.setattr(Method, "train", lambda *args: trainings.append(1) or train(*args))
    call = {
        "confidence_intervals": True,
        "test_significance": True,
        "evaluate_effect_strength": True,
    }
    result = estimate(frame, call=call, confidence_level=0.9)
    low, high = result.get_confidence_intervals()
    assert high - low == pytest.approx(2 * 1.64485 * result.get_standard_error(), rel=1e-4)
    assert result.test_stat_significance()["p_value"] < 1e-6
    assert result.effect_strength["fraction-effect"] == pytest.approx(
        result.value / frame.groupby("t").y.mean().diff()[1]
    )
    assert "90% interval" in str(result) and "Text: note" in str(result)
    assert len(trainings) == 5


def test_targets(analysis, study, frame):
    before = analysis.estimate.get_standard_error()
    assert_near(analysis.again(target_units="att"), study.ite[frame.t == 1].mean())
    assert_near(analysis.again(target_units="atc"), study.ite[frame.t == 0].mean())
    infected = study.ite > 1
    assert_near(analysis.again(target_units=lambda df: infected), study.ite[infected].mean(), 0.2)
    treated = analysis.again(target_units=lambda df: df.t == 1)
    assert (
        treated.summary.to_numpy().tolist()
        == analysis.again(target_units="att").summary.to_numpy().tolist()
    )
    assert analysis.estimate.get_standard_error() == before


def test_new_rows_are_predicted_without_refitting(analysis, no_training):
    new = make_notes(600, random_state=9)
    rows = new.frame[CONFOUNDERS][new.ite > 1].assign(
        site="unseen", note=lambda df: df.note + " Zzyzx."
    )
    result = analysis.again(target_units=rows)
    assert_near(result, new.ite.max(), widest=0.3)
    assert result.cate_estimates.shape == (len(rows),)
    assert result.cate_estimates.mean() == pytest.approx(result.value, abs=0.2)


@pytest.mark.parametrize(
    ("units", "message"),
    [
        ("bogus", "'bogus'"),
        (lambda df: df.y > 1, "by the outcome"),
        (lambda df: df.age, "True or False"),
        (lambda df: df.age > 500, "no rows"),
        (pd.DataFrame({"note": ["a"]}), "lack the columns"),
    ],
)
def test_bad_targets(catr, units, message):
    with pytest.raises(ValueError, match=message):
        catr.again(target_units=units)


def test_conditional_effects_keep_labels_and_leave_the_frame_alone(frame):
    frame["y"] += 2 * frame.t * (frame.site == "city")
    original = frame.copy()
    result = estimate(frame, confounders=["note", "age"], modifiers=["site"])
    by_site = result.estimate_conditional_effects()
    assert by_site.to_dict() == pytest.approx({"city": 3, "county": 1, "university": 1}, abs=0.4)
    pd.testing.assert_series_equal(result.conditional_estimates, by_site)
    table = result.effects_by(["site", "age"], num_quantiles=2)
    assert len(table) == 6 and np.average(table.effect, weights=table.rows) == pytest.approx(
        result.value
    )
    pd.testing.assert_frame_equal(frame, original)


def test_do(catr):
    estimator = catr.estimate.estimator
    assert estimator.do(1) - estimator.do(0) == pytest.approx(catr.estimate.value)


def test_a_new_fit_forgets_the_last_estimate(frame):
    estimator = estimate(frame[:300], n_folds=2).estimator
    with pytest.raises(ValueError, match="no estimate yet"):
        estimator.fit(frame[300:600]).do(1)


@pytest.mark.parametrize("text", ["note", "auto"])
def test_text_outside_the_adjustment_set_is_never_added_silently(frame, text):
    graph = "digraph {note -> age; age -> t; note -> y; t -> y}"
    model = CausalModel(frame.drop(columns="site"), "t", "y", graph=graph)
    params = DEFAULTS | {"text": text}
    estimand = model.identify_effect()
    estimand.set_backdoor_variables(["age"], "backdoor")  # DoWhy picks it or ["note"] at random
    with pytest.raises(ValueError, match="maximal-adjustment"):
        model.estimate_effect(estimand, "backdoor.catr", method_params=params)
    estimand = model.identify_effect(method_name="maximal-adjustment")
    assert_near(model.estimate_effect(estimand, "backdoor.catr", method_params=params), 1)


def test_order_of_the_adjustment_set_does_not_matter(catr, frame):
    assert estimate(frame, confounders=CONFOUNDERS[::-1]).value == catr.estimate.value


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {"n_fold": 3}, "Did you mean 'n_folds'"),
        (None, {"text": "notes"}, "Did you mean 'note'"),
        (None, {"text": "age"}, "'age' holds numbers"),
        (None, {"text": None}, "'note' has .* name it in text="),
        (None, {"n_folds": 1}, "n_folds must"),
        (None, {"score": "tmle"}, "not one of"),
        (None, {"groups": "patient"}, "'patient' is not a column"),
        (None, {"groups": "site"}, "too few for 5 folds"),
        (None, {"device": "gpu"}, "not a device"),
        (None, {"device": "cuda:9"}, "no such GPU"),
        (None, {"exclude": [3]}, "exclude takes words"),
        (None, {"token_budget": 0.1, "contextual": False}, "no use with contextual=False"),
        (lambda f: f.assign(t=f.y.astype("category")), {}, "'t' .* looks continuous"),
        (lambda f: f.assign(t=1), {}, "'t' has only one arm"),
        (lambda f: f.assign(t=(f.index < 4) * 1), {}, "Arm '1' .* too few rows"),
        (lambda f: f.assign(t=f.t.where(f.index != 3)), {}, "treatment 't' is missing"),
        (
            lambda f: f.assign(t=f.t.where(f.index != 3, np.inf)),
            {},
            "treatment 't' is missing or inf",
        ),
        (lambda f: f.assign(y=f.y.where(f.index != 3)), {}, "outcome 'y' is missing"),
        (lambda f: f.assign(y=f.y.where(f.index != 3, np.inf)), {}, "outcome 'y' .* position 3"),
        (lambda f: f.assign(y=f.site), {}, "outcome 'y' holds labels"),
        (lambda f: f.assign(age=f.age / 0), {}, "'age' has infinite"),
        (lambda f: f.assign(note=f.note.str.split()), {}, "'note' holds list"),
        (lambda f: f.assign(other=f.note), {}, "Several columns hold free text"),
        (lambda f: f.drop(columns="note"), {}, "No column is obviously"),
        (lambda f: f.assign(note=""), {"text": "note"}, "no words in"),
        (
            lambda f: f.assign(note=f.note.where(f.index > 0, "a " * 6_000_000)),
            {},
            "limit is 10,000,000",
        ),
    ],
)
def test_errors_come_before_training(frame, no_training, change, options, message):
    with pytest.raises(ValueError, match=message):
        Analysis(change(frame) if change else frame, **options)


def test_an_encoder_that_cannot_be_loaded(frame, no_training, tmp_path):
    with pytest.raises(OSError, match="local folder"):
        Analysis(frame, encoder=tmp_path)


def test_arms_that_do_not_exist(catr):
    with pytest.raises(ValueError, match=r"treatment_value='yes' is not an arm of 't'"):
        catr.again(treatment_value="yes")
