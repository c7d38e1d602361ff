import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_mutual_info_score

from dowhy_text.methods.ctam_network import MARGIN, WIDTH, group_distance
from dowhy_text.stats.balance import mutual_information
from dowhy_text.text.tokens import words_of
from tests.helpers import assert_near, estimate, three_arms


def test_paper_preset_is_one_nearest_neighbour_within_the_fold(frame):
    frame = frame[:500].assign(age=frame.age[:500] + np.linspace(0, 1, 500))
    result = estimate(frame, "ctam", preset="paper")
    repeat = result.contrast.fit.repeats[0]
    z, t, y = repeat.predictions.representation, frame.t.to_numpy(), frame.y.to_numpy()
    allowed = (repeat.folds[:, None] == repeat.folds) & (t[:, None] != t)
    nearest = np.where(allowed, cdist(z, z), np.inf).argmin(axis=1)
    effects = (2 * t - 1) * (y - y[nearest])
    np.testing.assert_allclose(result.cate_estimates, effects)
    assert result.value == pytest.approx(effects.mean())
    assert result.matches.pairs().match.tolist() == nearest.tolist()


@pytest.mark.parametrize("target", ["ate", "att", "atc"])
def test_default_is_bias_corrected_matching_on_the_reported_pairs(ctam, frame, target):
    result = ctam.again(target_units=target)
    rows, pairs = result.diagnostics.rows, result.matches.pairs(k=100)
    residual = frame.y - rows.outcome_if_treated.where(frame.t == 1, rows.outcome_if_control)
    matched = residual[pairs.match].groupby(pairs.row.to_numpy()).mean()
    effects = (
        rows.outcome_if_treated - rows.outcome_if_control + (2 * frame.t - 1) * (residual - matched)
    )
    assert result.contrast.without_extrapolation.inference.value == pytest.approx(effects.mean())
    assert set(frame.t[matched.index]) == {"ate": {0, 1}, "att": {1}, "atc": {0}}[target]


@pytest.mark.usefixtures("one_repeat")
def test_matches_use_the_users_index_and_show_the_texts(frame):
    frame = frame[:400].set_axis([f"case {i}" for i in range(400)])
    pairs = estimate(frame, "ctam").matches.pairs(k=2)
    assert (frame.note[pairs.row].to_numpy() == pairs.text).all()
    assert (frame.note[pairs.match].to_numpy() == pairs.match_text).all()
    assert (pairs.arm != pairs.match_arm).all()
    assert pairs.groupby("row").distance.is_monotonic_increasing.all()


def test_three_arms_are_matched_to_both_others(frame):
    call = {"treatment_value": "high", "control_value": "none"}
    pairs = estimate(three_arms(frame), "ctam", call=call).matches.pairs()
    assert (pairs.groupby("row").match_arm.nunique() == 2).all()


def test_matching_removes_the_confounders_information(ctam, frame):
    table = ctam.estimate.matches.word_information.set_index("phrase")
    expected = adjusted_mutual_info_score(frame.note.str.contains("cellulitis"), frame.t)
    assert table.before["cellulitis"] == pytest.approx(expected)
    adjusted = table[table.adjusted_for]
    assert adjusted.after.sum() < 0.3 * adjusted.before.sum()


def test_caliper_reports_who_is_left_out_and_the_new_estimand(frame, study):
    with pytest.warns(UserWarning, match="caliper left out"):
        result = estimate(frame, "ctam", caliper=0.3)
    left_out = result.matches.left_out
    assert 0 < len(left_out) < len(frame) / 2
    assert result.matches.pairs(5).distance.max() <= 0.3
    assert set(result.matches.pairs().row) == set(frame.index) - set(left_out)
    assert np.flatnonzero(np.isnan(result.cate_estimates)).tolist() == left_out.tolist()
    assert "ATE within the caliper" in str(result)
    assert_near(result, np.delete(study.ite, left_out).mean())


def test_adversary_removes_tabular_instruments_from_the_representation():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 4))
    t = (rng.random(3000) < expit(x[:, 0] + 4 * x[:, 1])) * 1
    frame = pd.DataFrame(x, columns=["confounder", "instrument", "c", "d"]).assign(
        t=t, y=rng.normal(x[:, 0] + t)
    )

    def information(result):
        repeat = result.contrast.fit.repeats[0]
        z = repeat.predictions.representation[:, :WIDTH] + rng.normal(0, 0.1, (3000, WIDTH))
        folds = [repeat.folds == fold for fold in range(5)]
        return np.mean([LinearRegression().fit(z[f], x[f, 1]).score(z[f], x[f, 1]) for f in folds])

    result = estimate(frame, "ctam", text=None)
    assert information(result) < 0.5 * information(
        estimate(frame, "ctam", text=None, adversary_weight=0)
    )
    assert result.rationale.columns_set_aside == ["instrument"]
    assert_near(result, 1, widest=0.08)


def test_group_distance_is_bounded_below():
    arms, classes = torch.tensor([0, 0, 0, 0, 1]), torch.tensor([0, 0, 1, 1, 0])
    z = torch.tensor([[0.0], [0], [1], [1], [5]])
    assert group_distance(100 * z, arms, classes).item() == pytest.approx(-MARGIN, abs=0.02)
    assert group_distance(z[[0, 2, 1, 3, 4]], arms, classes) > -0.2


def test_paper_preset_on_a_glove_file(frame, study, tmp_path):
    words = sorted({word for note in frame.note for word in words_of(note)})
    vectors = np.random.default_rng(0).normal(size=(len(words), 8))
    vectors[:, 0] = [5.0 * (word in study.phrases) for word in words]
    lines = [
        f"{word} {' '.join(map(str, vector))}" for word, vector in zip(words, vectors, strict=True)
    ]
    (path := tmp_path / "glove.txt").write_text("\n".join(lines))
    assert_near(estimate(frame, "ctam", preset="paper", encoder=path), study.ate)


@given(st.integers(0, 1000), st.integers(6, 3000), st.integers(2, 4))
def test_adjusted_mutual_information_is_scikit_learns(seed, n, n_arms):
    rng = np.random.default_rng(seed)
    arms = np.r_[0, 0, 1, rng.integers(n_arms, size=n - 3)]
    words = rng.random((n, 4)) < np.array([0, 0.02, 0.2, 0.6]) * (1 + arms[:, None] / 2)
    expected = [adjusted_mutual_info_score(word, arms) for word in words.T]
    found = mutual_information(sparse.csr_array(words, dtype=np.float32), arms)
    np.testing.assert_allclose(found, expected, atol=1e-8)
