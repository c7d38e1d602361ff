import os
import string

import pytest
import torch
from hypothesis import settings
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

from dowhy_text.datasets import make_notes
from dowhy_text.text.tokens import words_of
from tests import helpers

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"  # no bfloat16, so that every processor rounds alike


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


def build_encoder(folder, extra="", seed=0):
    """A random one-layer BERT that knows the synthetic notes' words and can spell any other."""
    letters = [*string.ascii_lowercase, *string.digits, *".,'", *extra]
    words = sorted({word for note in make_notes(500).frame.note for word in words_of(note)})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *letters, *(f"##{c}" for c in letters), *words]
    vocabulary = {token: i for i, token in enumerate(dict.fromkeys(tokens))}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="[UNK]").save_pretrained(folder)
    torch.manual_seed(seed)
    sizes = {"hidden_size": 48, "intermediate_size": 48, "max_position_embeddings": 66}
    config = BertConfig(
        vocab_size=len(vocabulary), num_hidden_layers=1, num_attention_heads=2, **sizes
    )
    BertModel(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session", autouse=True)
def encoder(tmp_path_factory):
    helpers.DEFAULTS["encoder"] = build_encoder(tmp_path_factory.mktemp("encoder"))
    return helpers.DEFAULTS["encoder"]


@pytest.fixture(scope="session")
def study():
    return make_notes(1200, random_state=1)


@pytest.fixture
def frame(study):
    return study.frame.copy()


@pytest.fixture(scope="session")
def catr(study, encoder):
    return helpers.Analysis(study.frame)


@pytest.fixture(scope="session")
def ctam(study, encoder):
    return helpers.Analysis(study.frame, "ctam")


@pytest.fixture(params=["catr", "ctam"])
def analysis(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def no_training(monkeypatch):
    def refuse(*_):
        raise AssertionError("training began before the input was checked")

    monkeypatch.setattr("dowhy_text.methods.base.Method.train", refuse)


@pytest.fixture
def one_repeat(monkeypatch):
    """For a test that is not about repeats, of which small frames would get three or five."""
    monkeypatch.setattr("dowhy_text.estimation.crossfit.AUTO_REPEATS", [(0, 1)])
