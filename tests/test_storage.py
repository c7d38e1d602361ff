import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import dowhy_text
from dowhy_text.datasets import make_notes
from tests.conftest import build_encoder
from tests.helpers import estimate, every_kind_of_model, topical

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def saved(catr, tmp_path):
    catr.estimate.save(path := tmp_path / "model.safetensors")
    return path


@every_kind_of_model
def test_a_loaded_model_predicts_the_same_and_holds_no_documents(frame, tmp_path, options):
    frame, options = (topical(600), {}) if options == "topics" else (frame[:600], options)
    new = frame[500:].drop(columns=["t", "y"])
    result = estimate(frame[:500], n_folds=2, call={"target_units": new}, **options)
    result.save(path := tmp_path / "model")
    loaded = dowhy_text.load(path, device="cpu")
    np.testing.assert_allclose(loaded.effect(new), result.cate_estimates, atol=1e-3)
    np.testing.assert_allclose(loaded.effect(new[:1], 0, 1), -result.cate_estimates[:1], atol=1e-3)
    pd.testing.assert_frame_equal(loaded.summary, result.summary)
    phrases = result.rationale.top(200).query("documents >= 10").phrase  # rarer ones are private
    assert loaded.top(200).query("documents >= 10").phrase.tolist()[:5] == phrases.tolist()[:5]
    content = path.read_bytes().lower()
    assert not any(" ".join(note.lower().split()[:5]).encode() in content for note in frame.note)
    assert [file.name for file in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("name", ["catr", "ctam", "contextual"])
def test_files_of_format_1_still_predict_what_they_did(name):
    expected = pd.read_json(FIXTURES / "format_1.json")
    model = dowhy_text.load(FIXTURES / f"format_1_{name}.safetensors")
    np.testing.assert_allclose(model.effect(expected), expected[name], atol=5e-3)


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("format_*/*.safetensors")), ids="{0.parent.name}/{0.stem}".format
)
def test_stored_models_open_whole_and_survive_saving_again(path, tmp_path):
    expected = json.loads(path.with_suffix(".json").read_text("utf-8"))
    rows = pd.DataFrame(expected["rows"])
    dowhy_text.load(path).save(again := tmp_path / "again")
    # Token states are kept in half precision, which rounds differently on other processors.
    tolerance = 5e-3 if path.stem in ("contextual", "meaning", "catr_paper") else 1e-4
    for model in map(dowhy_text.load, (path, again)):
        assert repr(model) == expected["repr"]
        pd.testing.assert_frame_equal(model.summary, pd.DataFrame(**expected["summary"]))
        assert json.loads(model.top(200).to_json(orient="split")) == expected["top"]
        np.testing.assert_allclose(model.predict(rows), expected["predict"], atol=tolerance)
        np.testing.assert_allclose(model.effect(rows), expected["effect"], atol=tolerance)


def stored_kinds():
    sources = (path.read_text("utf-8") for path in Path(dowhy_text.__file__).parent.rglob("*.py"))
    return set(re.findall(r'@stored\("(.+)"\)', "".join(sources)))


def test_the_fixtures_hold_every_kind_of_part():
    paths = FIXTURES.glob("format_2/*.safetensors")
    structures = "".join(safe_open(path, "numpy").metadata()["model"] for path in paths)
    assert {kind for kind in stored_kinds() if f'{{"{kind}":{{' not in structures} == set()


IN_A_NEW_PROCESS = """
import json, os, pathlib, sys
import numpy as np, pandas as pd, dowhy_text
from dowhy_text.stored import PARTS

paths = sorted(pathlib.Path(sys.argv[1]).glob("format_*/*.safetensors"))
models = {path: dowhy_text.load(path) for path in paths}

import lightgbm  # so that only the reading of trees can start a thread below
def threads():
    return len(os.listdir("/proc/self/task")) if os.path.isdir("/proc/self/task") else 0

before, errors = threads(), {}
for name in ("table", "dose"):
    path = pathlib.Path(sys.argv[1], "format_2", name + ".safetensors")
    expected = json.loads(path.with_suffix(".json").read_text("utf-8"))
    found = models[path].effect(pd.DataFrame(expected["rows"]))
    errors[name] = [np.abs(found - expected["effect"]).max(), threads() - before]
print(json.dumps({"kinds": list(PARTS), "errors": errors}))
"""


def test_a_new_process_opens_every_kind_of_model_and_reads_trees_in_one_thread():
    command = [sys.executable, "-c", IN_A_NEW_PROCESS, FIXTURES]
    found = json.loads(subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "4"}))
    assert set(found["kinds"]) == stored_kinds()
    assert b'"forest"' in (FIXTURES / "format_2/table.safetensors").read_bytes().replace(b"\\", b"")
    assert found["errors"]["dose"][0] < 1e-4
    assert found["errors"]["table"] == [pytest.approx(0, abs=1e-4), 0]


@pytest.mark.parametrize(
    ("old", "new"), [('"arms":{"arms"', '"arms":{"limbs"'), ('"pair"', '"trio"')]
)
def test_a_part_or_field_of_a_later_version_asks_for_an_upgrade(tmp_path, old, new):
    with safe_open(path := FIXTURES / "format_2/numbers.safetensors", "numpy") as file:
        header = file.metadata()
    header["model"] = header["model"].replace(old, new)
    header["sha256"] = hashlib.sha256(header["model"].encode()).hexdigest()
    save_file(load_file(path), tmp_path / "later", header)
    with pytest.raises(ValueError, match=r"a newer dowhy_text wrote it.*(limbs|trio)"):
        dowhy_text.load(tmp_path / "later")


@pytest.mark.parametrize("damage", ["truncated", "weights", "header", "empty", "other"])
def test_damaged_files(saved, damage):
    content = saved.read_bytes()
    saved.write_bytes(
        {
            "truncated": content[:-10],
            "weights": content[:-1] + bytes([content[-1] ^ 1]),
            "header": content.replace(b"cellulitis", b"cellulitiz"),
            "empty": b"",
            "other": b"t,y\n0,1\n",
        }[damage]
    )
    with pytest.raises(ValueError, match="is damaged"):
        dowhy_text.load(saved)


def test_a_newer_format_asks_for_an_upgrade(saved):
    with safe_open(saved, "numpy") as file:
        header = file.metadata() | {"dowhy_text_format": "3"}
    save_file(load_file(saved), newer := saved.with_name("newer"), header)
    with pytest.raises(ValueError, match="Upgrade dowhy_text"):
        dowhy_text.load(newer)


def test_a_failed_save_leaves_the_old_file(catr, saved, monkeypatch):
    def full_disk(_):
        raise OSError("no space left")

    saved.write_bytes(b"old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        catr.estimate.save(saved)
    assert [file.read_bytes() for file in saved.parent.iterdir()] == [b"old"]


def test_the_encoder_may_move_but_not_change(saved, encoder, tmp_path):
    rows = make_notes(20).frame
    moved = shutil.copytree(encoder, tmp_path / "moved")
    np.testing.assert_array_equal(
        dowhy_text.load(saved, encoder=moved).effect(rows), dowhy_text.load(saved).effect(rows)
    )
    with pytest.raises(ValueError, match="not those that this model was fitted with"):
        dowhy_text.load(saved, encoder=build_encoder(tmp_path / "other", seed=1))
