"""Gates on token states: contextual mode, the paper preset, and the stream of states."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from dowhy_text import CATR
from dowhy_text.text import states
from dowhy_text.text.corpus import Corpus
from dowhy_text.text.encoders import DEFAULT_ENCODER, load_encoder
from tests.helpers import assert_near, confounded, estimate, filler


def encoded(texts, encoder, **options):
    corpus = Corpus(list(texts), CATR(encoder=encoder, contextual=True, **options).reading())
    return corpus.states.batch(np.arange(len(corpus)))[0]


def test_contextual_mode_is_no_worse_than_words_alone(frame, study):
    result = estimate(frame, contextual=True, n_folds=3)
    assert_near(result, study.ate, widest=0.1)
    assert set(study.phrases) <= set(result.rationale.top(30).phrase)


def test_paper_preset_learns_and_claims_no_faithfulness():
    flag = np.random.default_rng(5).random(1000) < 0.4
    rooms = np.array([f"In room {i}, " for i in range(1000)])
    frame = confounded(rooms + np.where(flag, "has sepsis", "has hiccups"), flag)
    result = estimate(frame, text="note", preset="paper", n_folds=2, encoder=DEFAULT_ENCODER)
    assert_near(result, 1)
    assert set(result.rationale.top(20).channel) == {"context"}
    assert "each carries its window" in str(result)
    analytic = np.std(result.contrast.score.influence) / np.sqrt(len(frame))
    assert result.get_standard_error() == pytest.approx(analytic, rel=0.1)
    assert result.get_standard_error() != pytest.approx(analytic, rel=1e-6)


def test_states_are_the_encoders_own(encoder):
    loaded = load_encoder(CATR(encoder=encoder).reading().encoder).checkpoint
    with torch.no_grad():
        expected = loaded.model(
            input_ids=torch.tensor([loaded.tokenizer.encode("likely gout, zzq.")])
        )[0]
    torch.testing.assert_close(
        encoded(["Likely gout, zzq"], encoder), expected[0, 1:-1], atol=5e-3, rtol=0
    )


def test_long_documents_are_read_to_the_end(encoder):
    long = "likely gout " * 200
    first, second = encoded([long + "frail"], encoder), encoded([long + "well"], encoder)
    assert len(first) == 402 and first.isfinite().all() and (first.std(dim=1) > 0.5).all()
    assert torch.equal(first[:300], second[:300]) and not torch.equal(first[-2], second[-2])


def test_excluded_words_never_reach_the_encoder(encoder):
    pair = [
        encoded([f"likely {word} today"], encoder, exclude=["gout", "frail"])
        for word in ("gout", "frail")
    ]
    assert torch.equal(*pair)


def test_states_beyond_the_budget_are_streamed(encoder, monkeypatch):
    texts = filler(40)
    expected = encoded(texts, encoder)
    monkeypatch.setattr(states, "MEMORY_BUDGET", 30_000)
    stream = Corpus(list(texts), CATR(encoder=encoder, device="cpu").reading()).states
    torch.testing.assert_close(stream.batch(np.arange(40))[0], expected.cpu(), atol=2e-2, rtol=0)
    assert 0 < sum(kept.nbytes for kept in stream._kept) <= 30_000


def test_cache_survives_two_writers_and_a_killed_one(encoder, tmp_path, monkeypatch):
    texts = filler(30)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: encoded(texts, encoder, cache_dir=tmp_path), range(2))
    torch.testing.assert_close(first, second, atol=5e-3, rtol=0)
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert len(files) == 30 and texts[0][:12].encode() not in b"".join(
        f.read_bytes() for f in files
    )

    files[0].write_bytes(files[0].read_bytes()[:50])
    files[1].rename(files[1].with_name(".left.partial"))
    asked, run = [], states._run_encoder
    monkeypatch.setattr(
        states,
        "_run_encoder",
        lambda reading, documents: asked.extend(documents) or run(reading, documents),
    )
    torch.testing.assert_close(
        encoded(texts, encoder, cache_dir=tmp_path), first, atol=5e-3, rtol=0
    )
    assert len(asked) == 2


def test_cache_is_keyed_by_the_encoders_weights(encoder, tmp_path):
    from tests.conftest import build_encoder

    other = build_encoder(tmp_path / "other", seed=1)
    results = [
        encoded(["likely gout"], name, cache_dir=tmp_path / "cache") for name in (encoder, other)
    ]
    assert not torch.allclose(*results)
