"""Time and memory: `pytest benchmarks`. A "first" call starts from unread text."""

import subprocess
import sys

import pytest
import torch

import dowhy_text
from benchmarks import hosts
from benchmarks.conftest import documents

SIZES = [(500, 100), (4000, 100), (40_000, 100), (500, 500), (4000, 500), (40_000, 500)]
needs_gpu = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


@pytest.fixture(scope="module", params=SIZES, ids="{0[0]}x{0[1]}".format)
def frame(request):
    return documents(*request.param)


@pytest.fixture(scope="module")
def fitted(frame):
    return hosts.Analysis(frame, ["text"])


def rounds(frame):
    return 3 if len(frame) < 10_000 else 1


@pytest.mark.parametrize("method", ["catr", "ctam"])
def test_first_dowhy(measure, frame, method):
    result = measure(
        lambda: hosts.Analysis(frame, ["text"], method), hosts.forget_text, rounds(frame)
    )
    assert abs(result.estimate.value - 1) < 0.5


def test_first_econml(measure, frame):
    learner = measure(
        lambda: hosts.through_econml(frame, ["text"]), hosts.forget_text, rounds(frame)
    )
    assert abs(learner.ate() - 1) < 0.5


def test_refit_in_a_refuter(measure, fitted):
    assert (
        abs(measure(lambda: fitted.refute("random_common_cause", num_simulations=1)).new_effect - 1)
        < 0.5
    )


def test_residual_hsic(measure, fitted):
    assert 0 < measure(fitted.refute).audit.p_value <= 1


def test_report(measure, fitted):
    assert "</html>" in measure(fitted.estimate.report)


def test_save_load_predict(measure, frame, fitted, tmp_path):
    def round_trip():
        fitted.estimate.save(tmp_path / "model")
        return dowhy_text.load(tmp_path / "model").effect(frame)

    assert len(measure(round_trip)) == len(frame)


@pytest.mark.parametrize("name", ["boosting", "tfidf", "embeddings"])
def test_peer(measure, frame, name):
    from benchmarks import peers

    if frame.text.str.len().sum() > {"boosting": 5e7, "tfidf": 1e9, "embeddings": 3e6}[name]:
        pytest.skip("takes more than five minutes")
    peers.sentence_encoder()
    assert measure(lambda: peers.PEERS[name](frame, ["text"]), peers.embed.cache_clear)[1] > 0


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize(
    ("rows", "contextual"), [(200_000, False), (4000, True)], ids=["200000", "contextual"]
)
def test_by_device(measure, rows, contextual, device):
    frame, options = documents(rows, 100), {"contextual": contextual, "device": device}
    result = measure(lambda: hosts.Analysis(frame, ["text"], **options), hosts.forget_text)
    assert abs(result.estimate.value - 1) < 0.2


def test_residual_hsic_on_100000_rows(measure):
    frame = documents(100_000, 100)
    assert measure(
        lambda: dowhy_text.residual_hsic_test(frame.text, frame.t, frame.y - frame.t)
    ).refuted


def test_import(benchmark):
    code = "import dowhy, time; t = time.time(); import dowhy_text; print(time.time() - t)"
    output = benchmark.pedantic(subprocess.check_output, ([sys.executable, "-c", code],))
    benchmark.extra_info["added_seconds"] = float(output)
    assert float(output) > 0
