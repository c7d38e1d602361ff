"""Effects that vary: the final stage, its evidence, policies and text as X."""

import pickle

import numpy as np
import pandas as pd
import pytest
from econml.dr import ForestDRLearner, LinearDRLearner
from hypothesis import given
from hypothesis import strategies as st
from lightgbm import LGBMRegressor
from scipy import stats
from scipy.special import expit
from sklearn.base import clone

import dowhy_text
from dowhy_text.datasets import make_notes
from dowhy_text.results.subgroup_table import interaction_p_value
from dowhy_text.stats import relevance
from dowhy_text.stats.scores import Score
from tests.helpers import DEFAULTS, Analysis, estimate, made_up_words, three_arms

WORDS = made_up_words(400).reshape(4, 100)


def themed(n, seed=0, sway=1.0):
    """One theme confounds. Another changes only the effect, and no single word shows it."""
    rng = np.random.default_rng(seed)
    themes = np.array([rng.choice(4, 30, p=own) for own in rng.dirichlet(np.full(4, 0.5), n)])
    notes = [" ".join(WORDS[own, rng.integers(100, size=30)]) for own in themes]
    confounder, modifier = (stats.zscore((themes == k).mean(axis=1)) for k in (0, 1))
    t, effect = 1 * (rng.random(n) < expit(0.6 * confounder)), 0.5 + sway * 0.7 * modifier
    return pd.DataFrame({"note": notes, "t": t, "y": rng.normal(confounder + t * effect)}), effect


@pytest.fixture(scope="module")
def varying():
    frame, effect = themed(1500)
    return estimate(frame, contextual=False), frame, effect


def test_effects_follow_a_theme_in_these_rows_and_in_new_ones(varying, tmp_path):
    (result, _, effect), (new, new_effect) = varying, themed(400, seed=1)
    assert np.sqrt(np.mean((result.cate_estimates - effect) ** 2)) < 0.3
    assert result.cate_estimates.mean() == pytest.approx(result.value, abs=0.02)
    result.save(tmp_path / "model")
    found = dowhy_text.load(tmp_path / "model").effect(new)
    assert np.sqrt(np.mean((found - new_effect) ** 2)) < 0.3
    np.testing.assert_allclose(found, result.model.effect(new), atol=1e-5)


def test_the_evidence_names_the_theme(varying):
    result, _, effect = varying
    found = result.heterogeneity
    assert found.p_value < 1e-4 and found.fifths.rows.sum() == len(effect)
    assert found.fifths.effect.iloc[-1] > found.fifths.effect.iloc[0] + 1.2
    assert {*found.fifths.phrases[5].split(", ")} <= {*WORDS[1]}
    assert "For whom it works" in (page := result.report()) and found.fifths.phrases[5] in page


def test_a_constant_effect_is_predicted_as_one_and_only_when_it_is_read():
    results = [estimate(themed(500, s, sway=0)[0], contextual=False, n_folds=3) for s in range(6)]
    assert not any("row_effects" in vars(result.contrast.fit) for result in results)
    assert np.median([result.cate_estimates.std() for result in results]) < 0.03
    assert sum(result.heterogeneity.varies for result in results) <= 1
    flat = next(result for result in results if not result.heterogeneity.varies)
    assert flat.heterogeneity.fifths.phrases.eq("").all() and "not show" in repr(flat.heterogeneity)


def test_a_policys_gains_agree_with_aipw_by_hand_and_cover_the_truth(varying):
    result, frame, effect = varying
    policy, rows = result.policy(0.6), result.diagnostics.rows
    assert policy.treated.equals(pd.Series(result.cate_estimates > 0.6, name="treated"))
    one, zero = rows.outcome_if_treated, rows.outcome_if_control
    weights = np.where(frame.t, 1 / rows.propensity, -1 / (1 - rows.propensity))
    scores = one - zero + weights * (frame.y - one.where(frame.t == 1, zero))
    scores += result.value - scores.mean() - 0.6
    choices, gains = (1 * policy.treated, policy.treated - 1), policy.summary.iloc[1:]
    for change, (_, gain) in zip(choices, gains.iterrows(), strict=True):
        assert gain.estimate == pytest.approx(np.mean(change * scores), abs=0.005)
        uneven = result.get_standard_error() * policy.treated.std()
        error = np.hypot(stats.sem(change * scores), uneven)
        assert gain.std_error == pytest.approx(error, rel=0.2)
        assert 0 < gain.ci_low < np.mean(change * (effect - 0.6)) < gain.ci_high


def test_the_effect_need_not_vary_within_a_target_because_it_does_outside():
    frame = make_notes(1000).frame
    frame["y"] = np.random.default_rng(0).normal(2 * frame.t * (frame.age > 65))
    analysis = Analysis(frame, n_folds=3)
    young = analysis.again(target_units=lambda rows: rows.age < 60)
    assert analysis.estimate.heterogeneity.varies and not young.heterogeneity.varies


def test_policies_at_the_extremes_for_harms_and_with_a_cost_for_each_row(varying):
    result, frame, _ = varying
    everyone = result.policy(-50).summary
    assert everyone.estimate.tolist() == pytest.approx([1, result.value + 50, 0])
    assert everyone.std_error.tolist() == pytest.approx([0, result.get_standard_error(), 0])
    assert (result.policy(lower_is_better=True).treated == (result.cate_estimates < 0)).all()
    costs = pd.Series(np.where(frame.index < 300, -50, 50))[::-1]
    assert (result.policy(costs).treated == (frame.index < 300)).all()
    for cost, message in (("price", "not a column"), (np.nan, "finite"), (None, "finite")):
        with pytest.raises(ValueError, match=message):
            result.policy(cost)


def test_arms_and_ctam_have_the_final_stage_and_a_dose_says_that_it_has_none(frame, ctam, study):
    assert np.corrcoef(ctam.estimate.cate_estimates, study.ite)[0, 1] > 0.7
    assert 0.1 < ctam.estimate.policy(1).share < 0.9
    arms = estimate(three_arms(frame), call={"treatment_value": "high", "control_value": "low"})
    assert arms.cate_estimates == pytest.approx(2, abs=0.4)
    assert arms.model.effect(frame, "none", "high") == pytest.approx(-3, abs=0.4)
    doses = frame[:300].assign(t=np.random.default_rng(0).normal(0.5, size=300))
    with pytest.raises(ValueError, match="not a dose"):
        estimate(doses, n_folds=2).policy()


@pytest.mark.parametrize("learner", [LinearDRLearner(), ForestDRLearner(n_estimators=40)])
def test_an_econml_learner_has_one_answer_for_new_rows(learner, frame, tmp_path):
    new, call = frame[600:], {"effect_modifiers": ["age"]}
    call["target_units"] = new
    result = estimate(frame[:600], "text_econml", call=call, learner=learner, n_folds=2)
    own = result.estimator.learner.effect(new[["age"]])
    np.testing.assert_allclose([result.cate_estimates, result.model.effect(new)], [own, own], 1e-4)
    result.save(tmp_path / "model")
    gap = dowhy_text.load(tmp_path / "model").effect(new) - own
    assert gap.std() < own.std() * (1e-4 if isinstance(learner, LinearDRLearner) else 0.2)


def test_subgroups_have_events_ratios_and_a_test_of_interaction():
    rng = np.random.default_rng(0)
    frail, t = rng.random((2, 4000)) < 0.5
    y = rng.random(4000) < np.where(frail, 0.35, 0.1) * (1 + t)  # one ratio, two differences
    frame = pd.DataFrame({"frail": frail, "t": 1 * t, "y": 1 * y})
    table = Analysis(frame, text=None).estimate.effects_by("frail")
    events = frame.pivot_table("y", "frail", "t", "sum")
    assert table[["events_control", "events_treated"]].values.tolist() == events.values.tolist()
    risks = frame.pivot_table("y", "frail", "t")
    assert table.ratio.tolist() == pytest.approx((risks[1] / risks[0]).tolist(), rel=0.02)
    z = table.effect.diff().iloc[1] / np.hypot(*table.std_error)
    assert stats.norm.isf(table.p_interaction.iloc[0] / 2) == pytest.approx(z, rel=0.02)
    errors = np.log(table.ratio_high / table.ratio) / 1.96
    z = abs(np.log(table.ratio).diff().iloc[1]) / np.hypot(*errors)
    assert stats.norm.isf(table.p_interaction_ratio.iloc[0] / 2) == pytest.approx(z, rel=0.02)


def test_the_test_of_interaction_holds_its_level_with_few_groups():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(12), 5)

    def p_value():
        values = rng.normal(size=(3, 60)) + rng.normal(size=(3, 12))[:, groups]
        scores = [Score(own.mean(), own - own.mean()) for own in values]
        return interaction_p_value(scores, np.zeros(3), groups)

    assert stats.kstest([p_value() for _ in range(1000)], "uniform").pvalue > 0.01


@given(st.integers(0, 1000))
def test_block_evidence_is_the_gaussian_marginal_likelihood(seed):
    rng = np.random.default_rng(seed)
    x, blocks = rng.normal(size=(40, 5)), np.array([0, 0, 0, 1, 1])
    y = x[:, 0] + rng.normal(size=40)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(relevance, "STEPS", 1)
        found = relevance.fit_blocks(x, y, blocks)
    priors = (relevance.FIRST_SHARE * 40 / np.bincount(blocks, (x**2).sum(axis=0)))[blocks]

    def likelihood(shape):
        return stats.multivariate_normal(cov=shape * (y @ np.linalg.solve(shape, y)) / 40).logpdf(y)

    shape = np.eye(40) + x * priors @ x.T
    assert found.nats == pytest.approx(likelihood(shape) - likelihood(np.eye(40)))
    np.testing.assert_allclose(found.coef, priors * (x.T @ np.linalg.solve(shape, y)), atol=1e-9)


@pytest.mark.parametrize("contextual", [False, "auto"])
def test_text_features_are_named_stable_and_hold_no_document(varying, contextual):
    frame = varying[1][:500]
    features = dowhy_text.TextFeatures(3, method=dowhy_text.CATR(**DEFAULTS, contextual=contextual))
    X = features.fit_transform(frame.set_axis(frame.index + 7))
    assert X.index[0] == 7 and X.columns.is_unique and [*X] == [*features.get_feature_names_out()]
    np.testing.assert_allclose([X.mean(), X.std(ddof=0)], [[0] * 3, [1] * 3], atol=1e-6)
    high = X.columns[0].split(" vs ")[0].split(" / ")[0]
    assert X.iloc[:, 0][frame.note.str.contains(rf"\b{high}\b").to_numpy()].mean() > 0.5
    again = pickle.loads(saved := pickle.dumps(features)).transform(frame.note.str.upper()[:9])
    np.testing.assert_allclose(again, X[:9], atol=0.02)
    assert frame.note[0].encode() not in saved
    assert clone(features).fit(frame.note, frame.y).transform([None]).notna().all(axis=None)
    LGBMRegressor(n_estimators=2, verbose=-1).fit(X, frame.y)


def test_text_features_carry_the_effect_into_a_stock_learner(varying):
    _, frame, effect = varying
    method = dowhy_text.CATR(**DEFAULTS, contextual=False)
    X = dowhy_text.TextFeatures(4, method=method).fit_transform(frame.note)
    learner = LinearDRLearner(**dowhy_text.nuisance_models(method), cv=3, random_state=0)
    found = learner.fit(frame.y, frame.t, X=X, W=frame[["note"]]).effect(X)
    assert np.corrcoef(found, effect)[0, 1] > 0.9


def test_no_phrase_is_discovered_where_nothing_changes_the_effect():
    frame, method = themed(1000, sway=0)[0], dowhy_text.CATR(**DEFAULTS, contextual=False)
    with pytest.warns(UserWarning, match="No phrase clearly changes"):
        features, _ = dowhy_text.discover_phrases(frame.y, frame.t, frame[["note"]], method=method)
    assert features.phrases == [] and features.transform(frame).shape == (1000, 0)
