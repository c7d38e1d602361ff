import numpy as np
import pandas as pd
import pytest
from dowhy.causal_refuters import refute_estimate
from scipy.special import expit

import dowhy_text
from dowhy_text import residual_hsic_test
from dowhy_text.text import corpus
from tests.helpers import Analysis, filler, three_arms, topical

STRENGTHS = {
    "confounders_effect_on_treatment": "binary_flip",
    "confounders_effect_on_outcome": "linear",
    "effect_strength_on_treatment": 0.01,
    "effect_strength_on_outcome": 0.02,
}


def test_a_correct_analysis_passes(analysis, capsys):
    refutation = analysis.refute()
    assert refutation.refutation_result["p_value"] > 0.05
    assert refutation.refutation_result["hsic"] > 0
    refutation.interpret()
    assert "does not prove unconfoundedness" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["catr", "ctam"])
def test_an_excluded_confounder_is_found_and_marked(frame, method):
    call = {"treatment_value": "high", "control_value": "none"}
    refutation = Analysis(three_arms(frame), method, call=call, exclude="cellulitis").refute()
    assert refutation.refutation_result["p_value"] < 0.01
    assert refutation.words.loc[0, ["phrase", "excluded"]].tolist() == ["cellulitis", True]
    assert "take it out of exclude" in str(refutation)


@pytest.mark.parametrize("confounders", [["age"], ["age", "note"]])
def test_another_estimators_result_is_audited(confounders):
    frame = topical(500).assign(age=np.random.default_rng(0).normal(size=500))
    other = Analysis(frame, "linear_regression", confounders)
    result = other.refute(text="note").refutation_result
    assert result["is_statistically_significant"] and result["diffuse_p_value"] < 1e-4
    refuters = [dowhy_text.refute_residual_hsic]
    (functional,) = refute_estimate(frame, other.estimand, other.estimate, refuters=refuters)
    assert functional.refutation_result == result


@pytest.mark.parametrize(
    "case", ["continuous", "binary", "by arm", "instrument", "prognostic", "clusters", "rare"]
)
def test_level_holds_with_true_nuisances(case):
    n = 600
    flag = np.arange(n) // 3 % 3 == 0
    texts, groups = filler(n) + np.where(flag, " ward", ""), None
    if case == "clusters":
        groups = np.arange(n) // 3
        texts = texts[groups * 3]
    rejections = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        chance = (
            expit(6 * flag - 3)
            if case == "instrument"
            else np.full(n, 0.08 if case == "rare" else 0.5)
        )
        t, noise = rng.random(n) < chance, rng.normal(size=n)
        r_y = {
            "binary": (noise > 1) - 0.16,
            "by arm": noise * (1 + 3 * t),
            "prognostic": noise + 3 * flag,
            "rare": np.exp(noise),
        }.get(case, noise)
        r_t, rows = t - chance.mean(), slice(None) if groups is None else groups
        rejections.append(residual_hsic_test(texts, r_t[rows], r_y[rows], groups=groups).refuted)
    assert np.mean(rejections) <= 0.09


def test_the_papers_test_rejects_correct_analyses_of_binary_outcomes():
    rng = np.random.default_rng(0)
    t = rng.integers(2, size=800)
    risk = 0.2 + 0.4 * t
    residuals = filler(800), t - 0.5, (rng.random(800) < risk) - risk
    papers = residual_hsic_test(*residuals, test="permutation")
    assert papers.refuted and "assumes" in repr(papers)
    assert not residual_hsic_test(*residuals).refuted


def test_bad_requests(catr):
    with pytest.raises(ValueError, match="Did you mean 'text'"):
        catr.refute(txt="note")
    with pytest.raises(ValueError, match="not one of"):
        catr.refute(test="bootstrap")
    with pytest.raises(ValueError, match="outcome_residuals has shape"):
        residual_hsic_test(["a", "b"], [0, 1], [1])


@pytest.mark.parametrize(
    ("analysis", "name", "options", "removes_effect"),
    [
        ("catr", "placebo_treatment_refuter", {}, True),
        ("catr", "placebo_treatment_refuter", {"placebo_type": "permute"}, True),
        ("catr", "dummy_outcome_refuter", {}, True),
        ("catr", "random_common_cause", {}, False),
        ("catr", "data_subset_refuter", {}, False),
        ("catr", "bootstrap_refuter", {}, False),
        ("catr", "add_unobserved_common_cause", STRENGTHS, False),
        # CTAM refits through the same code, but copies of a row could match each other.
        ("ctam", "placebo_treatment_refuter", {}, True),
        ("ctam", "bootstrap_refuter", {}, False),
    ],
    indirect=["analysis"],
)
def test_dowhys_refuters_work_without_reading_the_text_again(
    analysis, study, monkeypatch, name, options, removes_effect
):
    original = study.frame.copy()
    corpus.IN_USE.clear()
    monkeypatch.setattr(corpus, "tokenise", None)
    refutation = analysis.refute(name, num_simulations=2, random_seed=0, **options)
    refutation = refutation[0] if isinstance(refutation, list) else refutation
    assert refutation.new_effect == pytest.approx(
        0 if removes_effect else analysis.estimate.value, abs=0.2
    )
    assert refutation.new_effect != analysis.estimate.value
    pd.testing.assert_frame_equal(study.frame, original)


def test_the_documented_calls_for_labels_and_categories(frame):
    frame = frame.assign(t=frame.t.map({1: "drug", 0: "none"})).astype(
        {"t": "category", "note": "category"}
    )
    analysis = Analysis(frame, n_folds=2, call={"treatment_value": "drug", "control_value": "none"})
    once = {"num_simulations": 1, "random_seed": 0}
    assert abs(analysis.refute("placebo_treatment_refuter", **once).new_effect) < 0.25
    bootstrap = analysis.refute("bootstrap_refuter", required_variables=["age"], **once)
    assert bootstrap.new_effect == pytest.approx(1, abs=0.35)


def test_the_hosts_mistakes_get_errors_that_name_the_cure(frame):
    analysis = Analysis(frame[:300].astype({"t": float}), n_folds=2)
    with pytest.raises(ValueError, match='placebo_type="permute"'):
        analysis.refute("placebo_treatment_refuter", num_simulations=2)
    with pytest.raises(ValueError, match="random_seed"):
        analysis.refute("data_subset_refuter", num_simulations=4, random_state=1)
    with pytest.raises(ValueError, match="once for each pair"):
        grid = {"effect_strength_on_outcome": [0.1, 0.2], "plotmethod": None}
        analysis.refute("add_unobserved_common_cause", **STRENGTHS | grid)
