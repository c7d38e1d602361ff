"""The spectrum and the posterior on it, against dense computations and simulated truths."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from dowhy_text.estimation.text_confounding import TextConfounding
from dowhy_text.stats import slope_posterior as model
from dowhy_text.stats.slope_posterior import SlopePosterior, settled_posterior, slope_posterior
from dowhy_text.stats.spectrum import Gram, Spectrum, spectra_of


def features_of(rng, n, width):
    return (rng.normal(size=(n, width)) / np.sqrt(width)).astype(np.float32)


def posterior_of(features, t, y):
    rows, none = np.arange(len(t)), np.empty((len(t), 0))
    return settled_posterior(
        spectra_of([(1, Gram(features, rows, [rows]))], none, np.column_stack([t, y]))
    )


@settings(max_examples=6)
@given(st.integers(0, 1000), st.integers(1, 3))
def test_functions_of_the_kernel_agree_with_a_dense_decomposition(seed, n_blocks):
    rng, n = np.random.default_rng(seed), 600
    dense = features_of(rng, n, 30)
    words = sparse.random_array((n, 900), density=0.01, dtype=np.float32, rng=rng).tocsr()
    fixed, columns = rng.normal(size=(n, 2)), rng.normal(size=(n, 2)) + dense[:, :2] * 5
    blocks = np.array_split(rng.permutation(n), n_blocks)
    grams = [Gram(features, np.arange(n), blocks) for features in (dense, words)]
    *_, spectrum = spectra_of([(1, grams[0]), (0.25, grams[1])], fixed, columns)

    kernel = np.zeros((n, n))
    projection = np.zeros((n, n))
    for rows in blocks:
        given_columns = np.column_stack([np.ones(len(rows)), fixed[rows]])
        leaves = np.eye(len(rows)) - given_columns @ np.linalg.pinv(given_columns)
        products = dense[rows] @ dense[rows].T + (words[rows] @ words[rows].T).toarray() / 4
        kernel[np.ix_(rows, rows)] = leaves @ products @ leaves
        projection[np.ix_(rows, rows)] = leaves
    along = spectrum.coordinates
    # The spectrum's own scale comes from the random columns, so it is recovered here.
    scale = np.trace(columns.T @ kernel @ columns) / (spectrum.eigenvalues @ along**2).sum()
    assert scale == pytest.approx(np.trace(kernel) / np.trace(projection), rel=0.15)
    inverse = np.linalg.inv(np.eye(n) + kernel / scale)
    filtered = spectrum.to_rows(along / (1 + spectrum.eigenvalues[:, None]))
    np.testing.assert_allclose(filtered, inverse @ projection @ columns, atol=2e-3)
    assert spectrum.counts.sum() == pytest.approx(n - 3 * n_blocks)
    log_determinant = spectrum.counts @ np.log1p(spectrum.eigenvalues)
    assert log_determinant == pytest.approx(-np.linalg.slogdet(inverse)[1], rel=0.08)


def test_a_kernel_that_tells_no_rows_apart_has_no_spectrum():
    columns = np.random.default_rng(0).normal(size=(50, 2))
    assert posterior_of(np.ones((50, 3), np.float32), *columns.T) is None


def test_the_closed_form_is_the_posterior_by_numerical_integration(monkeypatch):
    ratios, powers = np.array([0.02, 0.2, 1.0]), np.array([0.9, 1.2])
    for name, value in {
        "RATIOS": ratios,
        "POWERS": powers,
        "_SHARES": ratios / (1 + ratios),
    }.items():
        monkeypatch.setattr(model, name, value)
    rng, n = np.random.default_rng(0), 150
    eigenvalues = rng.exponential(size=n) ** 2 + 0.02
    eigenvalues /= eigenvalues.mean()
    signal = rng.normal(size=n) * np.sqrt(eigenvalues)
    t = 0.4 * signal + rng.normal(size=n)
    y = 0.5 * t + 0.7 * signal + rng.normal(size=n)
    found = slope_posterior(Spectrum(eigenvalues, np.ones(n), np.c_[t, y], lambda along: along))

    priors = (
        model._log_prior(model.TREATMENT_SD, model.TREATMENT_SHAPE),
        model._log_prior(model.OUTCOME_SD, model.OUTCOME_SHAPE),
    )
    shapes = [eigenvalues**power / np.mean(eigenvalues**power) for power in powers]
    slopes, heights = np.linspace(-0.3, 1.5, 91), []
    for a, p, b, q in np.ndindex(3, 2, 3, 2):
        of_t = 1 + ratios[a] * shapes[p]
        t_noise = np.mean(t**2 / of_t)
        expected_signal = np.sqrt(ratios[a] * shapes[p] * shapes[q]) / of_t * t
        covariance = np.diag(1 + ratios[b] * shapes[q]) + np.outer(
            expected_signal, expected_signal
        ) * (model.CORRELATION_SD**2 * ratios[b] / t_noise)
        residuals = y - np.outer(slopes, t)
        noise = (residuals.T * np.linalg.solve(covariance, residuals.T)).mean(axis=0).min()
        height = multivariate_normal(cov=noise * covariance).logpdf(residuals)
        height += multivariate_normal(cov=np.diag(t_noise * of_t)).logpdf(t)
        heights.append(height + priors[0][a, p] + priors[1][b, q])
    chances = np.exp(logsumexp(heights, axis=0) - logsumexp(heights))
    mean = chances @ slopes
    assert found.slope == pytest.approx(mean, abs=2e-3) and found.extrapolation < -0.03
    spread = np.sqrt(chances @ (slopes - mean) ** 2)
    assert np.hypot(np.linalg.norm(found.influence), found.extra_sd) == pytest.approx(
        spread, rel=0.1
    )


def draws(to_treatment, count=30, n=600):
    """The true slope is 0.5."""
    rng = np.random.default_rng(0)
    features = features_of(rng, n, n // 3)
    for _ in range(count):
        signal = features @ rng.normal(size=n // 3)
        t = to_treatment * signal + rng.normal(size=n)
        y = signal + 0.5 * t + rng.normal(size=n)
        yield posterior_of(features, t, y), np.polyfit(t, y, 1)[0]


def test_a_shared_signal_is_taken_out_of_the_slope():
    found, plain = zip(*draws(0.5), strict=True)
    assert np.mean(plain) > 0.85
    assert np.mean([each.slope for each in found]) == pytest.approx(0.5, abs=0.04)


def test_in_a_trial_the_signal_only_makes_the_slope_more_precise():
    found, plain = zip(*draws(0.0), strict=True)
    errors = np.array([each.slope for each in found]) - 0.5
    assert np.sqrt(np.mean(errors**2)) < np.sqrt(np.mean((np.array(plain) - 0.5) ** 2))
    assert np.mean([np.linalg.norm(each.influence) for each in found]) == pytest.approx(
        errors.std(), rel=0.3
    )


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_the_slope_is_continuous_as_a_signal_grows_from_nothing(seed):
    rng, n = np.random.default_rng(seed), 300
    features = features_of(rng, n, 100)
    signal, t_noise, y_noise = features @ rng.normal(size=100), *rng.normal(size=(2, n))
    path = [
        posterior_of(features, t_noise + 0.4 * signal, y_noise + size * signal).slope
        for size in np.linspace(0, 0.5, 11)
    ]
    assert np.abs(np.diff(path)).max() < 0.3 / np.sqrt(n)


@settings(max_examples=8)
@given(st.integers(0, 1000), st.floats(-3, 3), st.sampled_from([-1e-4, 7.0, 1e5]))
def test_the_slope_follows_the_outcomes_units_and_any_added_effect(seed, effect, unit):
    rng, n = np.random.default_rng(seed), 200
    features = features_of(rng, n, 50)
    t, y = features @ rng.normal(size=50) * 0.5 + rng.normal(size=(2, n))
    before, after = posterior_of(features, t, y), posterior_of(features, t, unit * (y + effect * t))
    assert after.slope / unit - effect == pytest.approx(before.slope, abs=5e-3)
    assert after.extra_sd / abs(unit) == pytest.approx(before.extra_sd, rel=0.05)


@pytest.mark.parametrize(
    ("nats", "unique_share", "stretch"), [(-50, 1, 0.85), (25, 1, 3), (500, 1, 4), (500, 0, 1)]
)
def test_the_trend_is_followed_further_the_more_only_meaning_explains(nats, unique_share, stretch):
    likeness = SimpleNamespace(unique_share=unique_share, has_words=True, users_vectors=None)
    confounding = TextConfounding(likeness, np.empty((1000, 0)), *np.zeros((2, 1000)))
    wording = SlopePosterior(0.0, np.zeros(1000), 1.0, 0.1, 0.0, 0.0, 0.1, 0.1)
    found = confounding._with_meaning(replace(wording, treatment_evidence=nats), wording)
    assert found.extrapolation == pytest.approx(stretch, abs=0.01)
    assert found.extra_sd >= unique_share * found.extrapolation / 2
    plain = replace(wording, outcome_share=0.7)
    found = confounding._with_meaning(replace(plain, treatment_evidence=nats), plain)
    assert found.extrapolation == pytest.approx(min(stretch, 2), abs=0.01)


def test_where_texts_repeat_the_slope_is_that_between_their_copies():
    gaps = []
    for rng in map(np.random.default_rng, range(3)):
        texts, level = rng.integers(80, size=2000), rng.normal(size=80)
        t = rng.normal(0.5 * level[texts])
        y = rng.normal(level[texts]) + t
        within = np.linalg.lstsq(np.column_stack([t, np.eye(80)[texts]]), y)[0][0]
        features = features_of(rng, 80, 200) * np.geomspace(1, 0.1, 200, dtype=np.float32)
        gaps.append(posterior_of(features[texts], t, y).slope - within)
    assert abs(np.mean(gaps)) < 0.006  # a quarter of its standard error
