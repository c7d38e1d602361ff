import pickle

import doubleml
import numpy as np
import pandas as pd
import pytest
from econml import dml, dr, policy
from econml.inference import BootstrapInference
from econml.validate import DRTester
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from dowhy_text import (
    CATR,
    CTAM,
    PhraseFeatures,
    TextClassifier,
    TextRegressor,
    discover_phrases,
    explain,
    nuisance_models,
)
from dowhy_text.datasets import make_notes
from dowhy_text.methods.base import Method
from dowhy_text.text import corpus
from tests.helpers import CONFOUNDERS, Analysis, assert_near, estimate, three_arms


@pytest.fixture
def method(encoder):
    return CATR(encoder=encoder)


def fit(learner, frame, **options):
    return learner.fit(frame.y, frame.t, X=frame[["age"]], W=frame[["note", "site"]], **options)


@pytest.mark.parametrize(
    "kind", [dr.DRLearner, dr.LinearDRLearner, dr.SparseLinearDRLearner, dr.ForestDRLearner]
)
def test_dr_learners(kind, method, frame):
    learner = fit(kind(**nuisance_models(method), random_state=0), frame)
    assert learner.ate(frame[["age"]]) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("kind", [dml.LinearDML, dml.CausalForestDML])
def test_dml_learners(kind, method, frame):
    learner = fit(
        kind(**nuisance_models(method, family="dml"), discrete_treatment=True, random_state=0),
        frame,
    )
    assert learner.ate(frame[["age"]]) == pytest.approx(1, abs=0.25)
    found = explain(learner, frame.y, frame.t, X=frame[["age"]], W=frame[["note", "site"]])
    assert found.summary.effect.iloc[0] == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("kind", [policy.DRPolicyTree, policy.DRPolicyForest])
def test_policies(kind, method, frame):
    frame["y"] -= 3 * frame.t * (frame.age > 64)
    learner = fit(kind(**nuisance_models(method), max_depth=1, random_state=0), frame)
    assert learner.predict(np.array([[40], [85]])).tolist() == [1, 0]
    found = explain(learner, frame.y, frame.t, X=frame[["age"]], W=frame[["note", "site"]])
    assert "cellulitis" in set(found.rationale.top(10).phrase)


@pytest.mark.parametrize("kind", [CATR, CTAM])
def test_three_arms_and_text_alone(kind, encoder, frame):
    frame = three_arms(frame)
    learner = dr.LinearDRLearner(
        **nuisance_models(kind(encoder=encoder)), categories=["none", "low", "high"], random_state=0
    )
    learner.fit(frame.y, frame.t, W=frame[["note"]])
    assert learner.const_marginal_ate().ravel() == pytest.approx([1, 3], abs=0.3)
    found = explain(learner, frame.y, frame.t, W=frame[["note"]])
    assert found.summary.effect.iloc[0] == pytest.approx(learner.ate(T0="none", T1="low"))


@pytest.mark.parametrize("declared", [True, False])
def test_discrete_outcome(method, declared):
    study = make_notes(1500, binary=True)
    learner = dr.LinearDRLearner(
        **nuisance_models(method, discrete_outcome=declared),
        discrete_outcome=declared,
        random_state=0,
    )
    assert fit(learner, study.frame).ate(study.frame[["age"]]) == pytest.approx(study.ate, abs=0.08)


def test_one_training_a_fold_and_one_reading(method, frame, monkeypatch):
    calls, train, tokenise = [], Method.train, corpus.tokenise
    corpus.IN_USE.clear()
    monkeypatch.setattr(Method, "train", lambda *args: calls.append(len(args[1])) or train(*args))
    monkeypatch.setattr(corpus, "tokenise", lambda *args: calls.append("read") or tokenise(*args))
    learner = dr.LinearDRLearner(**nuisance_models(method), cv=3, mc_iters=2)
    fit(learner, frame, groups=np.arange(len(frame)) // 2, cache_values=True).refit_final()
    assert calls[0] == "read" and calls[1:] == pytest.approx([800] * 6, abs=5)


def test_held_out_outcomes_do_not_leak(method, frame):
    first, second = np.arange(600), np.arange(600, 1200)
    x = np.column_stack([frame[["age", "note", "site"]].to_numpy(object), frame.t])

    def predictions(y):
        learner = dr.DRLearner(**nuisance_models(method), cv=[(first, second), (second, first)])
        fit(learner, frame.assign(y=y))
        return [
            np.c_[q.predict(x), g.predict_proba(x[:, :-1])]
            for q, g in zip(learner.models_regression[0], learner.models_propensity[0], strict=True)
        ]

    before, after = predictions(frame.y), predictions(frame.y.where(frame.index < 600, -frame.y))
    np.testing.assert_array_equal(before[0], after[0])
    assert not np.allclose(before[1], after[1])


def test_sample_weight_decides_whose_outcomes_count(method, frame):
    counted = frame.index % 2 == 0
    propensity, outcome = nuisance_models(method).values()
    x = frame[CONFOUNDERS].to_numpy(object)

    def mean_prediction(weights):
        propensity.fit(x, frame.t, weights)
        outcome.fit(np.column_stack([x, frame.t]), frame.y + 10 * counted, weights)
        return outcome.predict(np.column_stack([x, frame.t])).mean() - frame.y.mean()

    assert mean_prediction(1.0 * counted) == pytest.approx(10, abs=0.2)
    assert mean_prediction(1.0 + 3 * counted) == pytest.approx(8, abs=0.3)


def test_bootstrap_inference_in_threads(method, frame):
    learner = fit(
        dr.DRLearner(**nuisance_models(method), random_state=0),
        frame,
        inference=BootstrapInference(6, n_jobs=2),
    )
    assert 0.01 < learner.ate_inference(frame[["age"]]).stderr_mean < 0.4


def test_a_pickled_learner_works_and_holds_no_documents(method, frame):
    learner = fit(dr.LinearDRLearner(**nuisance_models(method), random_state=0), frame)
    stored = pickle.dumps(learner)
    assert frame.note[0][:40].encode() not in stored
    data = {"X": frame[["age"]], "W": frame[["note", "site"]]}
    assert pickle.loads(stored).score(frame.y, frame.t, **data) == pytest.approx(
        learner.score(frame.y, frame.t, **data)
    )
    assert not hasattr(clone(learner.models_regression[0][0]), "joint_")
    assert min(learner.nuisance_scores_regression[0]) > 0.5


def test_explain(method, frame, study):
    learner = fit(dr.LinearDRLearner(**nuisance_models(method), cv=5, random_state=0), frame)
    data = {"X": frame[["age"]], "W": frame[["note", "site"]]}
    found = explain(learner, frame.y, frame.t, **data)
    assert found.summary.effect.iloc[0] == pytest.approx(learner.ate(frame[["age"]]))
    assert set(found.rationale.top(7).phrase) == set(study.phrases)
    assert "age" in found.diagnostics.balance.index and not found.refutation.refuted
    assert "Text: note" in str(found) and "Residual HSIC" in found.report(
        refutations=[found.refutation]
    )
    with pytest.raises(ValueError, match="same order"):
        explain(learner, frame.y[::-1], frame.t, **data)


def test_intervals_count_a_patients_visits_once(method, frame):
    once = frame[:400]
    visits = once.loc[np.repeat(np.arange(400), 4)]
    learner = dr.LinearDRLearner(**nuisance_models(method), random_state=0)
    learner.fit(visits.y, visits.t, W=visits[CONFOUNDERS], groups=visits.index)
    found = explain(learner, visits.y, visits.t, W=visits[CONFOUNDERS], groups=visits.index)
    error = learner.ate_inference().stderr_mean
    assert found.summary.std_error.iloc[0] == pytest.approx(error, rel=0.02)
    learner.fit(once.y, once.t, W=once[CONFOUNDERS])
    assert error == pytest.approx(learner.ate_inference().stderr_mean, rel=0.3)


def test_text_by_position_or_by_its_lost_name(encoder, frame):
    learners = [
        dr.LinearDRLearner(**nuisance_models(CATR(text=text, encoder=encoder)), random_state=0)
        for text in ("auto", 1, -2, "note")
    ]
    assert len({fit(learner, frame[:400]).ate(frame[["age"]]) for learner in learners}) == 1


def test_broken_pairing_raises(method, frame):
    x = frame[CONFOUNDERS].to_numpy(object)
    (propensity, outcome), stranger = (
        nuisance_models(method).values(),
        nuisance_models(method)["model_propensity"],
    )
    with pytest.raises(NotFittedError, match="TextClassifier"):
        propensity.fit(x, frame.t).predict_proba(x)
    with pytest.raises(RuntimeError, match="different rows"):
        outcome.fit(np.column_stack([x[::-1], frame.t]), frame.y)
    stranger.fit(x, frame.t)
    with pytest.raises(RuntimeError, match="straight after"):
        outcome.fit(np.column_stack([x, frame.t]), frame.y)


def test_dowhys_own_econml_route_is_refused(method, frame):
    with pytest.raises(ValueError, match=r"backdoor\.text_econml"):
        Analysis(
            frame[:200],
            "econml.dr.LinearDRLearner",
            init_params=nuisance_models(method),
            fit_params={},
        )


@pytest.mark.parametrize(
    "learner",
    [None, dml.LinearDML(discrete_treatment=True), dr.ForestDRLearner(min_samples_leaf=30)],
)
def test_a_learner_inside_dowhy(frame, study, learner):
    slope = (frame.age - 64) / 14
    frame["y"] += frame.t * slope
    analysis = Analysis(
        frame,
        "text_econml",
        ["note", "site", "age"],
        call={"effect_modifiers": ["age"]},
        learner=learner,
    )
    assert np.corrcoef(analysis.estimate.cate_estimates, slope)[0, 1] > 0.9
    assert_near(analysis.again(target_units="att"), (study.ite + slope)[frame.t == 1].mean())
    assert (
        abs(
            analysis.refute(
                "placebo_treatment_refuter", num_simulations=1, random_seed=0
            ).new_effect
        )
        < 0.25
    )
    assert analysis.refute().refutation_result["p_value"] > 0.05


def test_text_as_an_effect_modifier_gets_a_cure(frame, no_training):
    with pytest.raises(ValueError, match="TextFeatures"):
        estimate(frame, "text_econml", call={"effect_modifiers": ["note"]})


def test_discovered_phrases_show_for_whom_it_works(method):
    study = make_notes(4000)
    features, rows = discover_phrases(
        study.frame.y, study.frame.t, study.frame[CONFOUNDERS], method=method, k=4
    )
    # Each word's z-score is about 3.5 on these rows, so one of the four can be missed.
    is_infection = np.isin(features.phrases, study.phrases[:4])
    assert (
        is_infection.all()
        and len(is_infection) >= 3
        and rows.mean() == pytest.approx(0.7, abs=0.03)
    )
    rest = study.frame[rows]
    learner = dr.LinearDRLearner(**nuisance_models(method), random_state=0)
    learner.fit(rest.y, rest.t, X=features.transform(rest[CONFOUNDERS]), W=rest[CONFOUNDERS])
    assert learner.coef_(T=1) == pytest.approx(1.0 * is_infection, abs=0.6)


def test_phrase_features():
    table = PhraseFeatures(["Chest pain", "fever (affirmed)"]).fit_transform(
        pd.Series(["CHEST PAIN, no fever", "fever", None])
    )
    assert table.to_dict("list") == {"Chest pain": [1, 0, 0], "fever (affirmed)": [0, 1, 0]}


def test_standalone_models_in_grid_search_and_drtester(method, frame):
    x = frame[CONFOUNDERS]
    search = GridSearchCV(
        TextRegressor(method), {"method__exclude": [["cellulitis"], None]}, cv=2
    ).fit(x, frame.y)
    assert search.best_params_ == {"method__exclude": None} and search.best_score_ > 0.6

    class Effects:
        def effect(self, X, T0, T1):
            return X[:, 1].astype(float)

    tester = DRTester(
        model_regression=TextRegressor(method),
        model_propensity=TextClassifier(method),
        cate=Effects(),
        cv=2,
    )
    columns = x.to_numpy(object), frame.t.to_numpy(), frame.y.to_numpy()
    tester.fit_nuisance(*(c[:600] for c in columns), *(c[600:] for c in columns))
    assert tester.ate_val[0] == pytest.approx(1, abs=0.5)


def test_standalone_models_in_doubleml(method, frame):
    data = doubleml.DoubleMLData.from_arrays(np.c_[frame.index, frame.age], frame.y, frame.t)
    np.random.seed(0)
    models = (
        TextRegressor(method, documents=frame.note),
        TextClassifier(method, documents=frame.note),
    )
    assert doubleml.DoubleMLIRM(data, *models, n_folds=3).fit().coef[0] == pytest.approx(1, abs=0.3)


@parametrize_with_checks(
    [TextRegressor(CATR(text=None)), TextClassifier(CATR(text=None))],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "a weight is not evidence of more rows",
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
