"""Time and memory: `pytest benchmarks`. A "first" call starts from unread text."""

import subprocess
import sys
from functools import partial
from statistics import median

import pytest
import torch

import dowhy_text
from benchmarks import hosts
from benchmarks.conftest import documents, short_notes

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


@pytest.mark.parametrize("rows", [500, 4000, 40_000])
@pytest.mark.parametrize("call", ["first", "refit", "loaded"])
def test_with_the_encoder(measure, rows, call, tmp_path):
    frame = short_notes(rows)

    def fit():
        return hosts.Analysis(frame, ["text"], contextual=True)

    if call == "first":
        value = measure(fit, hosts.forget_text).estimate.value
    elif call == "refit":
        value = measure(partial(fit().refute, "random_common_cause", num_simulations=1)).new_effect
    else:
        fit().estimate.save(tmp_path / "model")
        value = measure(lambda: dowhy_text.load(tmp_path / "model").effect(frame)).mean()
    assert abs(value - 1) < 0.5


def test_a_million_short_notes(measure):
    frame = short_notes(1_000_000)
    assert abs(measure(lambda: hosts.Analysis(frame, ["text"])).estimate.value - 1) < 0.05


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (4000, {"contextual": False}),
        (4000, {"contextual": True}),
        (40_000, {"contextual": True}),
        (1000, {"fine_tune": True}),
    ],
    ids=str,
)
def test_by_device(measure, rows, options, device):
    notes = dowhy_text.datasets.make_notes(rows).frame  # so that this needs no corpus
    frame = dowhy_text.datasets.simulate(notes.note, phrases=["gout"]).frame
    hosts.Analysis(frame[:300], ["text"], contextual=True, device=device)  # starts CUDA
    call = partial(hosts.Analysis, frame, ["text"], device=device, **options)
    assert abs(measure(call, hosts.forget_text).estimate.value - 1) < 0.3


def test_residual_hsic_on_100000_rows(measure):
    frame = documents(100_000, 100)
    assert measure(
        lambda: dowhy_text.residual_hsic_test(frame.text, frame.t, frame.y - frame.t)
    ).refuted


START_UP = """
import time
from dowhy import CausalModel
times = [time.perf_counter()]
import dowhy_text
times.append(time.perf_counter())
frame = dowhy_text.datasets.make_notes(2000).frame
model = CausalModel(frame, "t", "y", common_causes=["note", "age", "site"])
estimand = model.identify_effect()
for _ in range(2):
    times.append(time.perf_counter())
    model.estimate_effect(estimand, "backdoor.catr")
print(times[1] - times[0], times[3] - times[2], time.perf_counter() - times[3])
"""
IMPORT_TORCH = "import time; t = time.perf_counter(); import torch; print(time.perf_counter() - t)"


def test_start_up(benchmark):
    def seconds(code):
        return [float(own) for own in subprocess.check_output([sys.executable, "-c", code]).split()]

    names = "import dowhy_text", "first call", "second call", "import torch"
    runs = benchmark.pedantic(lambda: [seconds(START_UP) + seconds(IMPORT_TORCH) for _ in range(5)])
    found = list(map(median, zip(*runs, strict=True)))
    benchmark.extra_info.update(zip(names, found, strict=True))
    print(benchmark.extra_info)
    assert min(found) > 0
