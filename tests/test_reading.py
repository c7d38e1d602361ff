"""The encoder is given text, and is run, as its makers meant."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer, SentencePieceBPETokenizer, Tokenizer

from dowhy_text import CATR
from dowhy_text.selection.fine_tuning import _SeededDropout
from dowhy_text.text.corpus import Corpus
from dowhy_text.text.encoders import load_encoder
from tests.helpers import estimate

TEXT = "fever, cough: mild"  # a stop closes every document


def build(folder, kind):
    """A decoder, with a tokenizer that marks the space before a word."""
    learner = kind(add_prefix_space=True)
    learner.train_from_iterator(["fever , cough : mild ."] * 9, show_progress=False)
    rust = Tokenizer.from_str(learner.to_str())
    transformers.PreTrainedTokenizerFast(tokenizer_object=rust).save_pretrained(folder)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "vocab_size": rust.get_vocab_size()}
    transformers.GPT2Model(transformers.GPT2Config(**sizes)).save_pretrained(folder)
    return rust, CATR(encoder=folder, device="cpu").reading()


@pytest.mark.parametrize("kind", [ByteLevelBPETokenizer, SentencePieceBPETokenizer])
def test_punctuation_is_split_as_the_tokenizer_splits_it(tmp_path, kind):
    tokenizer, reading = build(tmp_path, kind)
    assert Corpus([TEXT], reading).states.pieces[0].tolist() == tokenizer.encode(TEXT + ".").ids
    stored = replace(reading, encoder=replace(reading.encoder, spaced_punctuation=True))
    spaced = tokenizer.encode("fever , cough : mild .").ids
    assert Corpus([TEXT], stored).states.pieces[0].tolist() == spaced


def test_a_decoder_keeps_no_cache(tmp_path):
    network = load_encoder(build(tmp_path, ByteLevelBPETokenizer)[1].encoder).checkpoint.network()
    assert network(input_ids=torch.tensor([[1, 2]])).past_key_values is None


def test_fine_tuning_drops_attention_too_and_leaves_torchs_seed_alone(frame, monkeypatch):
    dimensions, call = set(), _SeededDropout.__torch_function__

    def watched(mode, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.dropout and kwargs["p"]:
            dimensions.add(args[0].ndim)
        return call(mode, function, types, args, kwargs)

    monkeypatch.setattr(_SeededDropout, "__torch_function__", watched)
    before = torch.get_rng_state()
    estimate(frame[:100], fine_tune=True, n_folds=2, n_repeats=1, device="cpu")
    assert dimensions == {3, 4}  # states, and heads x tokens x tokens
    np.testing.assert_array_equal(before, torch.get_rng_state())
