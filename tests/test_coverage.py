"""Intervals hold on small studies drawn at random, where much of the confounding is faint."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from dowhy_text.estimation import likeness
from tests.helpers import confounded, estimate, made_up_words, many_slight_words

N, VOCABULARY = 1000, made_up_words(400)
PICKS = np.random.default_rng(0).integers(len(VOCABULARY), size=(N, 12))
NOTES = list(map(" ".join, VOCABULARY[PICKS]))
QUICK = {"contextual": False, "n_folds": 2, "n_repeats": 1}


def trait(rng):
    """Every word says a little of it."""
    level = rng.normal(size=len(VOCABULARY))[PICKS].sum(axis=1)
    return (level - level.mean()) / level.std()


def random_study(seed):
    """The frame, and its true effect."""
    rng = np.random.default_rng([seed, 1])
    shared = trait(rng)
    t = 1 * (rng.random(N) < expit(rng.choice([0, 0.4, 0.8]) * shared + rng.choice([0, -0.8])))
    level = rng.choice([-0.6, 0.3, 0.6]) * shared + rng.choice([0, 0.5]) * trait(rng)
    means = level[:, None] + [0, rng.choice([0, 0.3])]
    if rng.random() < 0.5:
        means = expit(1.8 * means - rng.choice([0, 2]))
        y = 1 * (rng.random(N) < means[np.arange(N), t])
    else:
        y = rng.normal(means[np.arange(N), t])
    return pd.DataFrame({"note": NOTES, "t": t, "y": y}), np.mean(means @ [-1, 1])


def test_intervals_cover_on_random_studies():
    errors, plain_errors, std_errors, kept = [], [], [], []
    for frame, truth in map(random_study, range(40)):
        kept = [estimate(frame, **QUICK)]  # while one lives, the text is not read again
        contrast = kept[0].contrast
        plain = contrast.without_extrapolation.inference
        errors.append((contrast.inference.value - truth) / plain.std_error)
        plain_errors.append((plain.value - truth) / plain.std_error)
        std_errors.append(contrast.inference.std_error / plain.std_error)
    assert np.mean(np.abs(plain_errors) < 1.96) < 0.75
    assert np.mean(np.abs(errors) < 1.96 * np.array(std_errors)) >= 0.9
    assert np.linalg.norm(errors) < 0.65 * np.linalg.norm(plain_errors)
    assert np.median(std_errors) < 1.8


def test_in_a_trial_the_text_narrows_the_interval_and_raises_no_concern():
    rng = np.random.default_rng(1)
    frame = confounded(NOTES, trait(rng), to_outcome=2, to_treatment=0)
    result = estimate(frame, **QUICK)
    assert result.get_standard_error() < 0.85 * result.contrast.unadjusted.std_error
    assert abs(result.value - 1) < 2 * result.get_standard_error()
    assert not result.diagnostics.concerns()


def test_a_good_proxy_in_the_table_does_not_switch_the_correction_off():
    frame = many_slight_words()
    frame["proxy"] = np.random.default_rng(0).normal(frame.attrs["level"], 0.8)
    contrast = estimate(frame, **QUICK).contrast
    plain = contrast.without_extrapolation.inference
    assert plain.value > 1 + 4 * plain.std_error
    assert abs(contrast.inference.value - 1) < 0.5 * (plain.value - 1)
    assert abs(contrast.inference.value - 1) < 2.5 * contrast.inference.std_error


def test_one_more_row_never_moves_the_estimate_far():
    frame = many_slight_words()
    found = [estimate(frame[:n], contextual=False, n_folds=2) for n in (199, 200, 232, 233)]
    for before, after in (found[:2], found[2:]):
        assert abs(after.value - before.value) < before.get_standard_error()
        assert after.get_standard_error() == pytest.approx(before.get_standard_error(), rel=0.4)


def test_a_large_study_is_corrected_block_by_block(monkeypatch):
    frame = many_slight_words(3000)
    whole = estimate(frame, **QUICK)
    monkeypatch.setattr(likeness, "BLOCK_ROWS", 1000)
    in_blocks = estimate(frame, **QUICK)
    assert whole.value != in_blocks.value
    assert abs(in_blocks.value - 1) < in_blocks.get_standard_error() < 0.6
