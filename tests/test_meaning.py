"""Confounders that are what a text means: the encoder, its selector, and the bias that is left."""

import numpy as np
import pandas as pd
import pytest
import torch
from econml.dr import LinearDRLearner
from hypothesis import given, settings
from hypothesis import strategies as st

import dowhy_text
from dowhy_text.datasets import simulate
from dowhy_text.text import spans
from dowhy_text.text.corpus import Corpus
from dowhy_text.text.encoders import DEFAULT_ENCODER, load_encoder
from tests.helpers import (
    DEFAULTS,
    Analysis,
    assert_near,
    confounded,
    corpus_of,
    estimate,
    filler,
    made_up_words,
    many_slight_words,
    without,
)

GOOD = [
    "superb",
    "delicious",
    "wonderful",
    "excellent",
    "tasty",
    "lovely",
    "fantastic",
    "delightful",
    "splendid",
    "marvellous",
    "terrific",
    "outstanding",
    "perfect",
    "amazing",
    "brilliant",
    "fabulous",
    "exquisite",
    "great",
    "pleasant",
    "heavenly",
]
BAD = [
    "awful",
    "terrible",
    "disgusting",
    "horrible",
    "dreadful",
    "nasty",
    "poor",
    "lousy",
    "appalling",
    "revolting",
    "vile",
    "foul",
    "atrocious",
    "miserable",
    "abysmal",
    "inedible",
    "disappointing",
    "unpleasant",
    "rotten",
    "pathetic",
]


def reviews(n=500):
    """Only the opinion of the food confounds, and every word is also said of other things."""
    rng, texts = np.random.default_rng(4), []
    liked = rng.random((n, 2)) < 0.5
    for food, room in liked:
        parts = [
            f"The {rng.choice(things)} seemed {rng.choice(GOOD if good else BAD)}."
            for things, good in (
                (["food", "meal", "soup", "pasta", "steak", "pizza", "salad", "cake"], food),
                (["room", "decor", "wallpaper", "carpet", "lamp", "chair", "ceiling"], room),
            )
        ]
        texts.append(" ".join(rng.permutation(parts)))
    return confounded(texts, liked[:, 0]), liked[:, 0]


def test_the_selector_reads_the_spans_that_matter(tmp_path):
    frame, liked = reviews()
    options = {"encoder": DEFAULT_ENCODER, "contextual": True, "n_folds": 3, "n_repeats": 1}
    with without("search"):
        result = estimate(frame, **options)
        with without("span gates"):
            ungated = estimate(frame, **options)
    errors = [own.diagnostics.fit.model["outcome RMSE"] for own in (result, ungated)]
    assert errors[0] < errors[1] - 0.03
    assert_near(result, 1, widest=0.45)  # an opinion has the longest trend, and its allowance
    sentences = result.rationale.sentences(30)
    assert sentences.text.str.contains("food|meal|soup|pasta|steak|pizza|salad|cake").mean() > 0.9
    assert ((sentences.effect > 0) == liked[sentences.row.astype(int)]).all()
    assert result.rationale.spans(3).text.str.len().min() > 5
    assert "<mark" in result.rationale.highlight("The soup seemed gorgeous.")
    result.save(tmp_path / "model")
    loaded = dowhy_text.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict(frame[:20]), result.model.predict(frame[:20]))


@pytest.fixture(scope="module")
def diffuse():
    return many_slight_words()


@pytest.fixture(scope="module")
def read(diffuse):
    return Analysis(diffuse, n_folds=2)


def test_the_encoder_runs_only_if_the_text_calls_for_it(read, catr):
    assert "whole documents" in str(read.estimate)
    assert read.refute().audit.meaning_p_value is not None
    assert "the encoder was not run" in str(catr.estimate)
    assert catr.refute().audit.meaning_p_value is None


def test_the_summary_shows_the_estimate_with_and_without_extrapolation(read):
    result, plain = read.estimate, read.estimate.contrast.without_extrapolation.inference
    assert plain.value > 1 + 4 * plain.std_error
    assert_near(result, 1, widest=0.4)
    assert result.get_standard_error() > 1.5 * plain.std_error
    for page in (str(result), result.report()):
        assert "rests on extrapolation" in page and f"{plain.value:.3g}" in page
    assert result.cate_estimates.mean() == pytest.approx(result.value, abs=0.3)


def test_every_target_is_corrected_and_observed_means_are_not(read, diffuse):
    on_treated = read.again(target_units="att")
    assert_near(on_treated, 1, widest=0.4)
    observed = diffuse.y[diffuse.t == 1].mean()
    assert on_treated.contrast.arm_mean(0).value == pytest.approx(observed)


def test_a_learner_inside_dowhy_is_corrected_too(diffuse):
    result = estimate(diffuse, "text_econml", n_folds=2, n_repeats=1)
    assert result.contrast.without_extrapolation.score.value > result.value + 0.3
    assert result.cate_estimates.mean() == pytest.approx(result.value, abs=0.05)


def test_extrapolation_serves_several_arms_and_binary_outcomes(diffuse):
    rng, level = np.random.default_rng(1), np.array(diffuse.attrs["level"])
    arm = (np.outer(level, [0, 0.8, -0.8]) + rng.gumbel(size=(len(level), 3))).argmax(axis=1)
    frame = diffuse.assign(t=arm, y=(rng.normal(2 * level) > 0) * 1)
    analysis = Analysis(frame, contextual=False, n_folds=2)
    for treated in (1, 2):
        contrast = analysis.again(treatment_value=treated).contrast
        assert abs(contrast.score.value) < 0.6 * abs(contrast.without_extrapolation.score.value)


def test_refits_never_encode_again(read, monkeypatch):
    monkeypatch.setattr(spans, "_encode", None)
    refuted = read.refute("data_subset_refuter", num_simulations=1, random_seed=0)
    assert refuted.new_effect == pytest.approx(read.estimate.value, abs=0.5)


def test_ctam_matches_on_meaning():
    frame, liked = reviews()
    with without("search"):
        result = estimate(frame, "ctam", encoder=DEFAULT_ENCODER, contextual=True, n_folds=2)
    pairs = result.matches.pairs()
    assert np.mean(liked[pairs.row] == liked[pairs.match]) > 0.8


def test_econml_gets_the_same_reading(diffuse):
    learner = LinearDRLearner(**dowhy_text.nuisance_models(dowhy_text.CATR(**DEFAULTS)), cv=2)
    data = {"Y": diffuse.y, "T": diffuse.t, "W": diffuse[["note"]]}
    learner.fit(**data)
    assert "whole documents" in str(dowhy_text.explain(learner, **data))


@pytest.mark.parametrize(
    "constant", [{"note": "the same text"}, {"y": 1.0}], ids=["text", "outcome"]
)
def test_reading_copes_with_nothing_to_learn(frame, constant):
    frame = frame[["note", "t", "y"]][:300].assign(**constant)
    result = estimate(frame, text="note", contextual=True, n_folds=2, n_repeats=1)
    assert result.value == pytest.approx(result.contrast.unadjusted.value, abs=0.1)


def test_the_refuter_sees_numbers_that_the_estimate_missed():
    ages = np.random.default_rng(1).integers(180, 950, 1000) / 10
    frame = confounded(filler(1000) + [f". Aged {age}." for age in ages], ages / 60)
    with without("numbers", "extrapolation"):
        refutation = Analysis(frame, contextual=False, n_folds=2).refute()
    assert refutation.audit.refuted and refutation.words.phrase[0] == "aged [number]"


def test_fine_tuning_trains_a_copy_of_the_encoder_and_saves_it(tmp_path):
    rng = np.random.default_rng(2)
    first = rng.random(1200) < 0.5
    notes = np.where(first, "likely gout ", "likely asthma ") + filler(1200, 3, 2)
    frame = confounded(notes, first)
    before = load_encoder(dowhy_text.CATR(**DEFAULTS).reading().encoder).checkpoint.model
    weights = [own.clone() for own in before.parameters()]
    with without("search", "meaning", "extrapolation"):
        result = estimate(frame, text="note", fine_tune=True, n_folds=2)
    assert_near(result, 1)
    assert all(a.equal(b) for a, b in zip(weights, before.parameters(), strict=True))
    tuned = result.contrast.fit.models[0].nuisances.channels[-1].tuned
    name = "encoder.layer.0.output.dense.weight"
    assert not np.allclose(tuned[name], before.state_dict()[name], atol=3e-4)
    result.save(tmp_path / "model")
    loaded = dowhy_text.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict(frame[:20]), result.model.predict(frame[:20]))


@settings(max_examples=10)
@given(st.lists(st.text("ab ,.\n", max_size=400), min_size=1, max_size=5))
def test_spans_and_windows_cover_every_piece_once(texts):
    corpus = Corpus(texts, dowhy_text.CATR(**DEFAULTS).reading())
    for document, pieces in enumerate(corpus.states.pieces):
        windows = corpus.spans.windows(np.array([document]))
        assert np.concatenate([own for own, _ in windows]).tolist() == pieces.tolist()
        assert all(len(own) == sizes.sum() <= 62 for own, sizes in windows)


def test_a_documents_vector_is_the_mean_of_the_encoders_states():
    texts = ["likely gout, frail. well", "frail", "likely asthma " * 10]
    corpus = Corpus(texts, dowhy_text.CATR(**DEFAULTS).reading())
    expected = [corpus.states.batch(np.array([d]))[0].mean(dim=0).cpu() for d in range(3)]
    np.testing.assert_allclose(corpus.spans.means, expected, atol=2e-2)


@pytest.mark.parametrize(("fine_tune", "layer"), [(False, 3), (True, 6)])
def test_the_middle_of_the_encoder_is_read_unless_it_is_tuned(fine_tune, layer):
    corpus = corpus_of(["the soup was cold"], DEFAULT_ENCODER, fine_tune=fine_tune)
    checkpoint = load_encoder(corpus.reading.encoder).checkpoint
    means = corpus.spans.means[0]
    pieces = checkpoint.tokenizer("the soup was cold .", return_tensors="pt")
    states = checkpoint.model(**pieces, output_hidden_states=True).hidden_states
    assert len(states) == 7
    np.testing.assert_allclose(means, states[layer][0, 1:-1].mean(dim=0).detach(), atol=0.05)


def test_many_words_that_barely_show_call_for_the_encoder():
    rng, names = np.random.default_rng(4), made_up_words(150, seed=9)
    sick, chance = rng.random(2000) < 0.3, 1 / np.arange(2, 152)

    def reads(words):
        notes = filler(2000) + " " + np.where(sick, words, filler(2000, 1, 1))
        with without("span gates"):
            return estimate(confounded(notes, sick, 1), n_folds=2).contrast.fit.method.reads

    assert reads(rng.choice(names, 2000, p=chance / chance.sum()))
    assert not reads(rng.choice(names[:5], 2000))


def test_bfloat16_reads_alike(monkeypatch):
    def means():
        return Corpus(
            ["likely gout, frail", "well"], dowhy_text.CATR(**DEFAULTS).reading()
        ).spans.means

    exact = means()
    monkeypatch.setattr(spans, "fastest_precision", lambda _: torch.bfloat16)
    assert 0 < np.abs(means() - exact).max() < 0.05


def test_simulate_takes_labels():
    texts, labels = filler(3000), np.resize(["World", "sports ", "Sports", "Science"], 3000)
    study = simulate(texts, labels=labels, effect=0)
    assert list(study.frame) == ["text", "t", "y"] and study.ate == 0
    by_label = (
        pd.Series(study.propensity).groupby(labels).std(),
        study.frame.y.groupby(labels).mean(),
    )
    assert by_label[0].max() < 1e-9 and by_label[1].std() > 0.5
    assert by_label[1]["Sports"] == pytest.approx(by_label[1]["sports "], abs=0.2)
    with pytest.raises(ValueError, match="one value for each of 3,000"):
        simulate(texts, labels=labels[:5])
