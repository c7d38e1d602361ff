"""The room that word vectors take, and the folder of cached states."""

import hashlib
import pickle
import string
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from dowhy_text.channels.phrases import Anchors
from dowhy_text.text.encoders import DEFAULT_ENCODER
from tests.helpers import corpus_of, states_of


def test_word_vectors_take_far_less_room_than_a_table_of_them():
    letters = np.random.default_rng(0).choice(list(string.ascii_lowercase), (150_000, 7))
    corpus = corpus_of([" ".join(map("".join, letters))], DEFAULT_ENCODER)
    table_bytes = len(corpus.words) * 384 * 4
    tracemalloc.start()
    anchors = [corpus.vectors[np.arange(start, start + 12)] for start in range(10, 70, 12)]
    likeness = Anchors(anchors, [[]] * len(anchors)).likeness(corpus)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table_bytes / 2 and len(pickle.dumps(corpus.vectors)) < table_bytes / 8
    some = corpus.vectors[:500]
    np.testing.assert_allclose(
        likeness[:500, 0, 0], (some @ anchors[0].T).max(1).clip(0), atol=1e-5
    )


def test_cache_paths_leave_room_within_the_limit_of_windows(encoder, tmp_path, monkeypatch):
    written, rename = [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda old, new: written.append(old) or rename(old, new))
    states_of(corpus_of(["likely gout"], encoder, cache_dir=tmp_path))
    assert len(str(written[0])) - len(str(tmp_path)) <= 260 - 150


@pytest.mark.parametrize("value", [7.0, np.inf])
def test_cache_folders_of_0_1_are_read_unless_they_overflowed(encoder, tmp_path, value):
    corpus = corpus_of(["likely gout"], encoder, cache_dir=tmp_path)
    digest = hashlib.sha256(corpus.states.pieces[0].astype(np.int32).tobytes()).hexdigest()
    (folder := tmp_path / corpus.reading.encoder.digest / digest[:2]).mkdir(parents=True)
    save_file({"states": torch.full((3, 48), value).half()}, folder / f"{digest}.safetensors")
    fresh = states_of(corpus_of(["likely gout"], encoder))
    assert torch.equal(states_of(corpus), fresh if value == np.inf else torch.full((3, 48), value))
