"""Each statistic against an independent computation."""

import doubleml
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge

from dowhy_text.estimation.folds import assign_folds
from dowhy_text.inputs.treatment import Arms
from dowhy_text.neural import objective
from dowhy_text.neural.adam import Adam, Group
from dowhy_text.products import sparse_times
from dowhy_text.stats import hsic, scores
from dowhy_text.stats.regression import best_ridge, fit_regression
from tests.helpers import estimate, without

seeds = st.integers(0, 10_000)


def double_ml(frame, result, score):
    rows = result.diagnostics.rows
    assert rows.propensity.between(0.03, 0.97).all()  # so that neither side clips
    data = doubleml.DoubleMLData(frame[["age", "t", "y"]], "y", "t")
    columns = {"ml_g0": "outcome_if_control", "ml_g1": "outcome_if_treated", "ml_m": "propensity"}
    external = {"t": {name: rows[[column]].to_numpy() for name, column in columns.items()}}
    model = doubleml.DoubleMLIRM(data, DummyRegressor(), DummyClassifier(), score=score)
    return model.fit(external_predictions=external)


@pytest.mark.parametrize(("target", "score"), [("ate", "ATE"), ("att", "ATTE")])
def test_effect_and_bounds_agree_with_doubleml(frame, target, score):
    # DoubleML's interval for the bounds is another approximation, which needs even weights.
    with without("extrapolation"):
        ours = estimate(frame, exclude=["night", "day"], call={"target_units": target})
    theirs = double_ml(frame, ours, score)
    assert ours.value == pytest.approx(theirs.coef[0], rel=1e-9)
    assert ours.get_standard_error() == pytest.approx(theirs.se[0], rel=1e-9)
    np.testing.assert_allclose(
        ours.get_confidence_intervals(0.9), theirs.confint(level=0.9).iloc[0]
    )

    # DoubleML's 95% bounds are one-sided, so they are the ends of our 90% interval.
    bounds, expected = (
        ours.sensitivity(0.04, 0.08, level=0.9),
        theirs.sensitivity_analysis(0.04, 0.08).sensitivity_params,
    )
    np.testing.assert_allclose(bounds.bounds, np.ravel(list(expected["theta"].values())), rtol=1e-6)
    np.testing.assert_allclose(bounds.interval, np.ravel(list(expected["ci"].values())), rtol=2e-3)
    assert bounds.robustness_value == pytest.approx(expected["rv"][0], abs=1e-4)
    assert bounds.robustness_value_interval == pytest.approx(expected["rva"][0], abs=2e-3)


def test_or_and_ipw_follow_their_formulas(catr, frame):
    rows, table = catr.estimate.diagnostics.rows, catr.estimate.diagnostics.estimators.effect
    t, g = frame.t, rows.propensity
    plain = table - (catr.estimate.value - catr.estimate.contrast.without_extrapolation.score.value)
    assert plain["or"] == pytest.approx((rows.outcome_if_treated - rows.outcome_if_control).mean())
    assert plain["ipw"] == pytest.approx(
        np.average(frame.y, weights=t / g) - np.average(frame.y, weights=(1 - t) / (1 - g))
    )
    assert table["unadjusted"] == pytest.approx(frame.y[t == 1].mean() - frame.y[t == 0].mean())
    assert estimate(frame, score="ipw").value == table["ipw"]
    sizes = [w.sum() ** 2 / (w**2).sum() for w in (t / g, (1 - t) / (1 - g))]
    assert catr.estimate.diagnostics.effective_sample_size == pytest.approx(sum(sizes))


@given(seeds)
def test_cluster_errors_agree_with_statsmodels(seed):
    rng = np.random.default_rng(seed)
    groups = pd.factorize(rng.integers(12, size=80))[0]
    values = rng.normal(size=12)[groups] + rng.normal(size=80)
    theirs = sm.OLS(values, np.ones(80)).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert scores.standard_error(values - values.mean(), groups) == pytest.approx(theirs.bse[0])


@given(seeds, st.integers(1, 3))
def test_left_out_predictions_equal_refits(seed, copies):
    rng, units = np.random.default_rng(seed), np.repeat(np.arange(15), copies)
    x, y = rng.normal(size=(15, 3))[units], rng.normal(size=len(units))
    w = rng.uniform(0.5, 2, len(units))
    refit = Ridge(2.0, fit_intercept=False).fit(x[copies:], y[copies:], w[copies:])
    left_out = fit_regression(x, y, w, np.full(3, 2.0)).left_out(units)
    assert left_out[0] == pytest.approx(refit.predict(x[:1])[0])


@given(seeds)
def test_logistic_fit_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(200, 3))
    y = (x[:, 0] + rng.logistic(size=200) > 0) * 1.0
    theirs = LogisticRegression(C=2, fit_intercept=False, tol=1e-8).fit(x, y).coef_[0]
    np.testing.assert_allclose(
        fit_regression(x, y, np.ones(200), np.full(3, 0.5), True).coef, theirs, atol=2e-3
    )


@given(seeds)
def test_both_hsic_forms_equal_the_papers_trace(seed):
    rng, n = np.random.default_rng(seed), 42  # an odd number of pairs, so there is one median
    t = rng.normal(size=(n, 2))
    y = rng.normal(size=n) + t[:, 0] ** 2
    squares, centring = pdist(y[:, None], "sqeuclidean"), np.eye(n) - 1 / n
    kernel = np.exp(-squareform(squares) / (2 * np.median(squares)))
    trace = np.trace(t @ t.T @ centring @ kernel @ centring) / (n - 1) ** 2
    assert hsic.residual_hsic(t, y) == pytest.approx(trace, rel=1e-4)
    assert objective.residual_hsic(torch.tensor(t.T), torch.tensor(y)).item() == pytest.approx(
        trace, rel=1e-4
    )


@given(st.floats(-8, 8), st.floats(-8, 8))
def test_gate_divergence_is_the_bernoulli_kl(a, b):
    a, b = torch.tensor([a, b], dtype=torch.double)
    expected = torch.distributions.kl_divergence(
        *(torch.distributions.Bernoulli(logits=x) for x in (a, b))
    )
    assert objective.gate_divergence(a, b).item() == pytest.approx(expected.item(), abs=1e-7)


@given(seeds, st.integers(2, 5))
def test_bounded_propensities_are_distributions(seed, n_arms):
    rng = np.random.default_rng(seed)
    shares, raw = rng.dirichlet(np.ones(n_arms)), rng.dirichlet(np.full(n_arms, 0.2), 50)
    bounded = scores.bounded(raw, shares)
    np.testing.assert_allclose(bounded.sum(axis=1), 1)
    assert (bounded >= scores.FLOOR * shares - 1e-12).all()
    inside = (raw >= scores.FLOOR * shares).all(axis=1)
    np.testing.assert_allclose(bounded[inside], raw[inside])


@given(seeds, st.integers(2, 6), st.booleans())
def test_folds_keep_units_whole_and_spread_every_arm(seed, n_folds, grouped):
    rng = np.random.default_rng(seed)
    codes = rng.permutation(np.repeat([0, 1, 2], [15, 60, 125]))
    units = pd.factorize(rng.integers(70, size=200))[0] if grouped else np.arange(200)
    folds = assign_folds(units, codes, Arms("t", list("abc"), list("abc")), n_folds, rng)
    assert pd.Series(folds).groupby(units).nunique().max() == 1
    counts = pd.crosstab(folds, codes)
    assert counts.shape == (n_folds, 3) and counts.min().min() > 0
    assert grouped or (counts.max() - counts.min()).max() <= 1


@given(seeds, st.sampled_from([0.0, 0.3]))
def test_adam_takes_the_steps_of_torchs_own(seed, decay):
    start, inputs = torch.tensor(np.random.default_rng(seed).normal(size=(2, 4, 3))).float()
    ours, theirs = (start.clone().requires_grad_() for _ in range(2))
    optimiser = Adam(Group([ours], 0.1, decay))
    reference = torch.optim.AdamW([theirs], 0.1, weight_decay=decay)
    for _ in range(5):
        optimiser.descend((ours.T.contiguous() @ inputs).square().sum(), longest=2.0)
        reference.zero_grad()
        (theirs.T @ inputs).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs, 2.0)
        reference.step()
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@given(seeds, st.sampled_from([bool, np.uint8, np.float64]), st.integers(1, 30))
def test_sparse_products_agree_with_dense_ones(seed, dtype, n_rows):
    rng = np.random.default_rng(seed)
    counts, dense = rng.poisson(0.1, (30, 12)).astype(dtype), rng.normal(size=(3, 12)).T
    matrix = sparse.csr_array(counts)  # with some empty rows
    assert sparse_times(matrix, dense) == pytest.approx(counts @ dense, abs=1e-5)
    assert sparse_times(matrix, dense, n_rows) == pytest.approx(counts[:n_rows] @ dense, abs=1e-5)


def test_uneven_weights_do_not_make_noise_look_worth_a_ridge():
    rng, gains = np.random.default_rng(0), []
    for _ in range(20):
        features, weights = rng.normal(size=(400, 60)) / 8, rng.lognormal(size=400)
        noise = rng.normal(size=400)
        gains.append(best_ridge(features, noise, weights / weights.mean(), np.arange(400))[1])
    assert np.mean(gains) < 1
