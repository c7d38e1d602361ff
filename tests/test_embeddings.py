"""The user's own vectors, beside the text or in place of it."""

import numpy as np
import pandas as pd
import pytest
from econml.dr import LinearDRLearner

import dowhy_text
from dowhy_text import CATR, TextRegressor, explain, nuisance_models
from tests.helpers import DEFAULTS, Analysis, assert_near, confounded, estimate, filler, without

WIDTH = 64
COLUMNS = [f"e{place}" for place in range(WIDTH)]
pytestmark = pytest.mark.xdist_group("embeddings")


def embedded(n=1000, seed=0):
    """One confounder lies along a direction of the vectors."""
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(n, WIDTH))
    level = vectors @ np.cos(np.arange(WIDTH)) / np.sqrt(WIDTH / 2)
    frame = confounded(filler(n, seed, 6), level, seed + 1, 1.5, 0.8)
    return frame.assign(vector=list(vectors))


def as_columns(frame):
    numbers = pd.DataFrame(np.stack(frame.vector), frame.index, COLUMNS)
    return pd.concat([frame.drop(columns="vector"), numbers], axis=1)


@pytest.fixture(scope="module")
def alone():
    return Analysis(embedded().drop(columns="note"), embeddings="vector")


def test_vectors_alone_remove_the_bias(alone):
    assert alone.estimate.contrast.unadjusted.value > 1.9
    assert_near(alone.estimate, 1)
    for page in (str(alone.estimate), alone.estimate.report()):
        assert "vector, 64 numbers" in page


def test_lists_and_columns_give_the_same_whatever_their_units(alone):
    frame = embedded().drop(columns="note")
    lists = frame.assign(vector=[(100 * vector + 7).tolist() for vector in frame.vector])
    for other, option in ((lists, "vector"), (as_columns(frame), COLUMNS)):
        found = estimate(other, confounders=[other.columns[-1]], embeddings=option)
        assert found.value == pytest.approx(alone.estimate.value, abs=0.01)


@pytest.mark.parametrize("method", ["catr", "ctam"])
def test_beside_text_words_are_still_found_and_the_encoder_does_not_read(method):
    frame = embedded()
    sick = np.random.default_rng(5).random(len(frame)) < 0.2 + 0.3 * frame.t
    frame = frame.assign(note=frame.note + np.where(sick, " sepsis", ""), y=frame.y + 2 * sick)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr("dowhy_text.text.spans.Spans.encode_all")
        analysis = Analysis(frame, method, embeddings="vector")
        assert analysis.refute().audit.meaning_p_value > 0.01
    assert_near(analysis.estimate, 1)
    assert analysis.estimate.rationale.top(1).phrase.item() == "sepsis"
    assert "sepsis" in analysis.estimate.report(documents=2)
    with pytest.raises(ValueError, match="cannot be taken out of embeddings"):
        analysis.estimate.sensitivity(benchmark="sepsis")


@pytest.mark.parametrize("form", ["lists", "columns"])
def test_through_econml(alone, form):
    frame = embedded()
    W = frame[["note"]].assign(vector=frame.vector.map(np.ndarray.tolist))
    W, option = (W, "vector") if form == "lists" else (as_columns(frame)[COLUMNS], COLUMNS)
    method = CATR(embeddings=option, **DEFAULTS)
    learner = LinearDRLearner(**nuisance_models(method), cv=5, random_state=0)
    learner.fit(frame.y, frame.t, W=W)
    assert learner.ate() == pytest.approx(alone.estimate.value, abs=0.12)
    found = explain(learner, frame.y, frame.t, W=W)
    assert found.inference.value == pytest.approx(learner.ate())
    assert "Residual HSIC" in str(found)


def test_the_refuters_use_them(alone):
    assert not alone.refute().audit.refuted
    subset = alone.refute("data_subset_refuter", num_simulations=2, random_seed=0)
    assert subset.new_effect == pytest.approx(alone.estimate.value, abs=0.15)
    with without("embeddings"):
        assert Analysis(embedded().drop(columns="note"), embeddings="vector").refute().audit.refuted


def test_a_saved_model_predicts_new_rows(alone, tmp_path):
    alone.estimate.save(tmp_path / "model")
    model, new = dowhy_text.load(tmp_path / "model"), embedded(300, seed=4)
    assert np.corrcoef(model.predict(new).outcome["0"], new.y - new.t)[0, 1] > 0.75
    with pytest.raises(ValueError, match="'vector' have 9 numbers, but had 64"):
        model.predict(new.assign(vector=new.vector.str[:9]))


def test_a_regressor_takes_them():
    train, new = embedded(500), embedded(300, seed=4)
    model = TextRegressor(CATR(embeddings="vector", **DEFAULTS)).fit(train[["vector"]], train.y)
    assert model.score(new[["vector"]], new.y) > 0.5


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        (np.ones(9), {}, "'vector' have from 9 to 64 numbers"),
        (None, {}, "'vector'.* 1 .*Give every row a vector"),
        (np.full(WIDTH, np.nan), {}, "'vector'.*must be a number"),
        (["a"] * WIDTH, {}, "'vector'.*must be a number"),
        (np.ones(WIDTH), {"exclude": ["died"]}, "exclude cannot reach vectors"),
        (
            np.ones(WIDTH),
            {"embeddings": "note", "confounders": ["note"]},
            "'note' must hold an array",
        ),
        (np.ones(WIDTH), {"embeddings": None}, "'vector' holds ndarray.*embeddings="),
    ],
)
def test_bad_vectors(no_training, cell, options, message):
    frame = embedded(100)
    frame["vector"] = [cell, *frame.vector[1:]]
    with pytest.raises(ValueError, match=message):
        estimate(frame, **{"embeddings": "vector"} | options)
