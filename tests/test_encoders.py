"""Checkpoints of every kind, the hub's cache, and the modes that torch may be in."""

import json
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import dowhy_text
from dowhy_text import CATR
from dowhy_text.text import encoders, hidden_states, plain_bert, spans, transformer
from dowhy_text.text.checkpoint import cached_folder
from dowhy_text.text.encoders import DEFAULT_ENCODER, EncoderId, load_encoder
from tests.conftest import build_encoder
from tests.helpers import corpus_of, estimate, states_of

FIXTURES = Path(__file__).parent / "fixtures"
MASKED = FIXTURES / "masked_language"
CHANGED = "not those that this model was fitted with"
WORD_TABLE = "embeddings.word_embeddings.weight"


def forget_encoders():
    """As a new process would have."""
    encoders._open.cache_clear()
    encoders._find.cache_clear()


@pytest.fixture(autouse=True)
def new_process():
    forget_encoders()
    yield
    forget_encoders()


def altered(source, folder, change):
    """A copy of a checkpoint, after `change` has edited its tensors."""
    path = shutil.copytree(source, folder) / "model.safetensors"
    change(tensors := load_file(Path(source, "model.safetensors")))
    save_file(tensors, path, {"format": "pt"})
    return folder


@pytest.fixture
def retrained(tmp_path):
    return altered(
        MASKED / "encoder",
        tmp_path / "retrained",
        lambda own: own[f"bert.{WORD_TABLE}"].add_(1e-4 * torch.randn(24 + 5, 24)),
    )


@pytest.fixture
def rows():
    return pd.read_json(MASKED / "expected.json")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Puts checkpoints in an empty hub cache. No connection is allowed, or may even be tried."""
    attempts = []

    def refuse(*address, **_):
        attempts.append(address)
        raise RuntimeError("the network was used")

    def cache(source, commit, main=True, name="lab/encoder"):
        model = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        snapshot = shutil.copytree(source, model / "snapshots" / commit)
        if main:
            (model / "refs").mkdir(exist_ok=True)
            (model / "refs" / "main").write_text(commit)
        return snapshot

    huggingface_hub.close_session()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    before = set(threading.enumerate())
    yield cache
    for thread in set(threading.enumerate()) - before:  # transformers converts weights in one
        thread.join(1)
    assert not attempts


def test_a_masked_language_checkpoint_is_the_same_in_a_new_process(rows, retrained, tmp_path):
    frame = pd.DataFrame({"note": [*rows.note] * 10, "t": [0, 1, 1, 0, 1, 0, 0, 1] * 25})
    frame["y"] = np.random.default_rng(0).normal(frame.t)
    options = {"encoder": MASKED / "encoder", "contextual": True, "cache_dir": tmp_path / "cache"}
    result = estimate(frame, text="note", n_folds=2, **options)
    result.save(path := tmp_path / "model")
    expected, files = result.model.predict(rows), set(tmp_path.rglob("*"))
    forget_encoders()
    np.testing.assert_allclose(dowhy_text.load(path).predict(rows), expected, atol=1e-3)
    corpus_of(rows.note, **options).spans.encode_all()
    assert set(tmp_path.rglob("*")) == files
    with pytest.raises(ValueError, match=CHANGED):
        dowhy_text.load(path, encoder=retrained)


def test_the_digest_of_a_whole_checkpoint_is_what_stored_models_hold():
    stored = dowhy_text.load(FIXTURES / "format_1_catr.safetensors").schema.reading.encoder
    assert load_encoder(EncoderId(DEFAULT_ENCODER, stored.revision)).id.digest == stored.digest


@pytest.mark.filterwarnings("error:This model holds nothing")
def test_format_1_knows_a_masked_language_checkpoint_by_a_word_vector(rows, retrained, tmp_path):
    model = dowhy_text.load(MASKED / "catr.safetensors", encoder=MASKED / "encoder")
    np.testing.assert_allclose(model.predict(rows), rows.catr.tolist(), atol=1e-4)
    model.save(again := tmp_path / "again")
    pd.testing.assert_frame_equal(dowhy_text.load(again).predict(rows), model.predict(rows))
    for path in (MASKED / "catr.safetensors", again, FIXTURES / "format_1_catr.safetensors"):
        with pytest.raises(ValueError, match=CHANGED):
            dowhy_text.load(path, encoder=retrained)


@pytest.mark.parametrize("name", ["catr_paper", "ctam_paper"])
def test_format_1_without_a_word_vector_warns_and_keeps_its_word_markers(rows, encoder, name):
    with pytest.warns(UserWarning, match="nothing that can prove"):
        model = dowhy_text.load(MASKED / f"{name}.safetensors", encoder=MASKED / "encoder")
    np.testing.assert_allclose(model.predict(rows), rows[name].tolist(), atol=1e-3)
    with pytest.raises(ValueError, match=CHANGED):
        dowhy_text.load(MASKED / f"{name}.safetensors", encoder=encoder)


@pytest.mark.filterwarnings("error:This model holds nothing")
def test_format_1_knows_a_masked_language_checkpoint_by_its_revision(hub, retrained):
    hub(MASKED / "encoder", "a" * 40)
    hub(retrained, "b" * 40)
    stored = dowhy_text.load(MASKED / "ctam_paper.safetensors").schema.reading.encoder
    assert load_encoder(replace(stored, name="lab/encoder", revision="a" * 40)).id.revision == (
        "a" * 40
    )


def test_an_unproven_encoder_in_the_cache_needs_no_network(hub):
    hub(MASKED / "encoder", "a" * 40)
    with pytest.warns(UserWarning, match="nothing that can prove"):
        dowhy_text.load(MASKED / "ctam_paper.safetensors", encoder="lab/encoder")


def test_chinese_characters_do_not_share_the_word_marker():
    corpus = corpus_of([text := "天地人日月山水火木金"], MASKED / "encoder")
    vectors = corpus.vectors[np.array([corpus.index[character] for character in text])]
    assert abs((vectors @ vectors.T)[np.triu_indices(len(text), 1)].mean()) < 0.1
    assert len(states_of(corpus)) == len(text) + 1  # and the closing stop


@pytest.mark.parametrize("kind", ["roberta", "bert", "t5", "xlm-roberta"])
def test_a_folder_without_tokenizer_files(tmp_path, kind):
    transformers.AutoConfig.for_model(kind).save_pretrained(tmp_path)
    with pytest.raises(OSError, match=r"tokenizer files.*are missing"):
        load_encoder(EncoderId(str(tmp_path)))


def test_a_checkpoint_without_weights_that_are_used(encoder, tmp_path):
    no_words = altered(encoder, tmp_path / "a", lambda own: own.pop(WORD_TABLE))
    with pytest.raises(OSError, match=r"lacks weights.*word_embeddings"):
        corpus_of(["gout"], no_words)
    layer = "encoder.layer.0.output.dense.weight"
    corpus = corpus_of(["gout"], altered(encoder, tmp_path / "b", lambda own: own.pop(layer)))
    assert corpus.unreadable_share == 0
    with pytest.raises(ValueError, match=f"lacks weights.*{layer}"):
        states_of(corpus)


def test_a_tokenizer_written_in_python(encoder, tmp_path):
    folder = shutil.copytree(encoder, tmp_path / "python")
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)))
    transformers.BertJapaneseTokenizer(str(folder / "vocab.txt")).save_pretrained(folder)
    python, rust = (corpus_of(["likely gout, zzq", "frail"], name) for name in (folder, encoder))
    assert not load_encoder(python.reading.encoder).checkpoint.tokenizer.is_fast
    np.testing.assert_array_equal(python.vectors[:], rust.vectors[:])
    assert torch.equal(states_of(python), states_of(rust))


def test_hidden_states_of_a_batch_are_those_of_each_text_alone(encoder):
    loaded, texts = load_encoder(EncoderId(encoder)), ["likely gout", "", "frail, with zzq"]
    windows = loaded.splitter.tokenise(texts)
    ((batch, hidden, mask),) = hidden_states.hidden_states(loaded, windows, torch.device("cpu"))
    assert sorted(batch) == [0, 1, 2] and not hidden[~mask].any()
    for number, own, real in zip(batch, hidden, mask, strict=True):
        ids = loaded.checkpoint.tokenizer.encode(texts[number])
        alone = loaded.checkpoint.model(torch.tensor([ids]))[0][0]
        torch.testing.assert_close(own[real], alone)


def test_word_vectors_of_the_default_encoder_need_neither_transformers_nor_torch():
    load_encoder(EncoderId(DEFAULT_ENCODER))  # a first download does need them
    program = """
import sys
from dowhy_text.text.encoders import DEFAULT_ENCODER, EncoderId, load_encoder
before = set(sys.modules)
load_encoder(EncoderId(DEFAULT_ENCODER)).word_vectors(["gout"])[0][:]
print({"torch", "transformers"} & (set(sys.modules) - before), "transformers" in before)
"""
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"set() False"


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("config.json", {}),
        ("config.json", {"dtype": "float16"}),
        ("config.json", {"num_hidden_layers": 2}),
        ("tokenizer_config.json", {"do_lower_case": False}),
        ("tokenizer_config.json", {"strip_accents": False}),
        ("tokenizer_config.json", {"tokenize_chinese_chars": False}),
        ("tokenizer_config.json", {"added_tokens_decoder": {"30522": {"content": "zzq"}}}),
    ],
    ids=str,
)
def test_a_plain_bert_is_read_as_transformers_reads_it(tmp_path, monkeypatch, file, settings):
    revision = load_encoder(EncoderId(DEFAULT_ENCODER)).id.revision
    folder = shutil.copytree(cached_folder(DEFAULT_ENCODER, revision), tmp_path / "copy")
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | settings))

    def read():
        own = transformer.TransformerEncoder("copy", folder, None)
        pieces = own.splitter.tokenise(["Fièvre, 中国 zzq [MASK] \N{SNOWMAN} " * 100])
        frame = own.splitter.before, own.splitter.after, own.splitter.unknown
        return own.id, pieces, frame, own.word_vectors(["gout"])[0][:].tolist()

    quick = read()
    monkeypatch.setattr(transformer, "read_plain_bert", lambda _: None)
    assert quick == read()
    shutil.rmtree(folder)  # 90 MB


@pytest.mark.parametrize("file", plain_bert.FILES)
def test_a_damaged_file_in_an_encoders_folder(encoder, tmp_path, file):
    path = shutil.copytree(encoder, tmp_path / "damaged") / file
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(OSError, match="could not be loaded"):
        load_encoder(EncoderId(str(path.parent)))


def build_t5(folder, kind=transformers.T5EncoderModel, inner_scale=1):
    transformers.ByT5Tokenizer().save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    model = kind(transformers.T5Config(vocab_size=384, **sizes)).eval()
    model.encoder.block[0].layer[1].DenseReluDense.wi.weight.data *= inner_scale
    model.save_pretrained(folder)
    return model.encoder


@pytest.mark.parametrize("kind", ["T5EncoderModel", "T5ForConditionalGeneration"])
def test_t5_with_or_without_its_decoder(tmp_path, kind):
    network = build_t5(tmp_path, getattr(transformers, kind))
    corpus = corpus_of(["likely gout"], tmp_path)
    ids = transformers.ByT5Tokenizer()(" likely gout.", return_tensors="pt").input_ids
    torch.testing.assert_close(states_of(corpus), network(ids)[0][0, :-1], atol=5e-3, rtol=0)
    forget_encoders()
    assert CATR(encoder=tmp_path).reading().encoder == corpus.reading.encoder


def test_an_encoder_that_overflows_half_precision_runs_in_single(tmp_path):
    network = build_t5(tmp_path, inner_scale=1e6)
    with torch.autocast("cpu", torch.half):
        assert not network(torch.arange(9)[None])[0].isfinite().all()
    encoder, cpu = load_encoder(EncoderId(str(tmp_path))), torch.device("cpu")
    single, half = (
        next(hidden_states.hidden_states(encoder, [[4, 5, 6]], cpu, precision))[1]
        for precision in (torch.float, torch.half)
    )
    assert torch.equal(half, single)


SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def build_architecture(encoder, folder, kind, **settings):
    """A random network of another kind, with the tiny encoder's tokenizer."""
    size = transformers.AutoConfig.from_pretrained(encoder).vocab_size
    config = transformers.AutoConfig.for_model(kind, vocab_size=size, **settings)
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(shutil.copytree(encoder, folder))
    return model


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("deberta", SIZES | {"intermediate_size": 16}),
        ("flaubert", {"emb_dim": 16, "n_layers": 2, "n_heads": 2, "pad_index": 0}),
        ("xlnet", {"d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 16}),
    ],
)
def test_other_architectures_read_with_half_their_layers(
    encoder, tmp_path, monkeypatch, kind, settings
):
    model = build_architecture(encoder, folder := tmp_path / kind, kind, **settings)
    monkeypatch.setattr(spans, "fastest_precision", lambda _: torch.bfloat16)
    means = corpus_of(["likely gout", "gout " * 200], folder).spans.means
    ids = transformers.AutoTokenizer.from_pretrained(folder)("likely gout .").input_ids
    middle = model(torch.tensor([ids]), output_hidden_states=True).hidden_states[1]
    np.testing.assert_allclose(means[0], middle[0, 1:-1].mean(dim=0).detach(), atol=0.03)


def test_an_architecture_that_needs_more_than_tokens_is_named(encoder, tmp_path):
    build_architecture(encoder, tmp_path / "xmod", "xmod", intermediate_size=16, **SIZES)
    with pytest.raises(ValueError, match=r"xmod' failed to read the text.*contextual=False"):
        corpus_of(["likely gout"], tmp_path / "xmod").spans.encode_all()


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("config.json", {"auto_map": {"AutoModel": "code.Model"}}),
        ("config.json", {"auto_map": {"AutoConfig": "code.Config"}, "model_type": "novel"}),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["code.Tokenizer", None]}}),
    ],
)
def test_a_checkpoint_with_its_own_code_is_refused(hub, encoder, monkeypatch, file, settings):
    folder, prompts = hub(encoder, "a" * 40), []
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | settings))
    monkeypatch.setattr("builtins.input", lambda prompt: prompts.append(prompt) or "n")
    for name in (folder, "lab/encoder"):
        with pytest.raises(OSError, match=f"comes with its own code.*{file}"):
            CATR(encoder=name).reading()
    assert not prompts
    if "model_type" not in settings:  # a model that was fitted with the stock class still opens
        fitted_with = load_encoder(EncoderId(encoder)).id
        assert load_encoder(replace(fitted_with, name=str(folder))).id.digest == fitted_with.digest


@pytest.mark.parametrize(
    ("weight", "value", "message"),
    [
        ("encoder.layer.0.output.LayerNorm.weight", 1e6, "too large to keep"),
        ("encoder.layer.0.output.LayerNorm.weight", np.nan, "states that are NaN"),
        (WORD_TABLE, np.inf, "word vectors hold NaN"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_numbers_that_are_not_finite_stop_the_fit(frame, encoder, tmp_path, weight, value, message):
    folder = altered(encoder, tmp_path / "broken", lambda own: own[weight].fill_(value))
    with pytest.raises(ValueError, match=message):
        estimate(frame[:200], encoder=folder, preset="paper", n_folds=2)


@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_a_cached_encoder_needs_no_network(hub, encoder, weights):
    snapshot = hub(encoder, "a" * 40)
    if not (snapshot / weights).exists():
        torch.save(load_file(snapshot / "model.safetensors"), snapshot / weights)
        (snapshot / "model.safetensors").unlink()
    corpus = corpus_of(["likely gout"], "lab/encoder")
    assert corpus.reading.encoder.revision == "a" * 40 and len(states_of(corpus)) == 3
    assert encoders._open.cache_info().misses == 1


def test_a_pinned_revision_is_tried_first_and_any_cached_one_before_the_network(
    hub, encoder, tmp_path
):
    wanted = replace(load_encoder(EncoderId(encoder)).id, name="lab/encoder", revision="a" * 40)
    hub(encoder, "a" * 40, main=False)
    assert load_encoder(wanted).id == wanted
    hub(build_encoder(tmp_path / "newer", seed=1), "b" * 40)
    forget_encoders()
    assert load_encoder(wanted).id == wanted and encoders._open.cache_info().misses == 1
    hub(encoder, "c" * 40)
    assert load_encoder(replace(wanted, revision="d" * 40)).id.revision == "c" * 40


def test_loading_prints_nothing_and_leaves_the_settings_alone(capfd, caplog):
    logging = transformers.utils.logging
    logging.get_logger().addHandler(caplog.handler)
    load_encoder(EncoderId(str(MASKED / "encoder")))
    logging.get_logger().removeHandler(caplog.handler)
    assert capfd.readouterr() == ("", "") and not caplog.records
    assert logging.is_progress_bar_enabled() and logging.get_verbosity() == logging.WARNING
    assert not huggingface_hub.utils.are_progress_bars_disabled()


@contextmanager
def float64_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("options", [{"method": "ctam"}, {"contextual": True}], ids=str)
@pytest.mark.usefixtures("one_repeat")
def test_the_callers_torch_modes_change_nothing(frame, options):
    def fit():
        forget_encoders()
        dowhy_text.text.corpus.IN_USE.clear()
        result = estimate(frame[:300], n_folds=2, device="cpu", **options)
        return [result.value, *result.model.effect(frame[300:310])]

    expected = fit()
    for mode in (torch.no_grad, torch.inference_mode, float64_default):
        with mode():
            assert fit() == expected
