"""CUDA against the CPU, and as much of the device handling as a CPU can check."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from joblib import Parallel, delayed
from torch.overrides import TorchFunctionMode

import dowhy_text
from dowhy_text.neural import training
from dowhy_text.neural.adam import Adam
from dowhy_text.text import states
from dowhy_text.text.corpus import Corpus
from tests.helpers import estimate, filler

MODES = pytest.mark.parametrize(
    "options", [{}, {"method": "ctam"}, {"contextual": True}, {"preset": "paper"}], ids=str
)


@pytest.mark.cuda
@MODES
def test_cuda_agrees_with_the_cpu(frame, options, tmp_path):
    torch.cuda.reset_peak_memory_stats()
    on_gpu = estimate(frame, device="auto", **options)
    assert torch.cuda.max_memory_allocated() > 0
    on_cpu = estimate(frame, device="cpu", **options)
    # Only the default draws all its noise on the host and is stable to rounding.
    assert abs(on_gpu.value - on_cpu.value) < on_cpu.get_standard_error() * (
        1.5 if options else 0.1
    )
    on_gpu.save(tmp_path / "model")
    loaded = dowhy_text.load(tmp_path / "model", device="cpu")
    np.testing.assert_allclose(
        loaded.effect(frame[:50]), on_gpu.model.effect(frame[:50]), atol=0.02
    )


@pytest.fixture
def card(monkeypatch):
    """A pretended GPU of 80 GB, which runs kernels unless it is given a `fault`."""
    card, ones = SimpleNamespace(fault=None, total_memory=80 * 2**30), torch.ones

    def launch(size, device):
        if card.fault:
            raise RuntimeError(card.fault)
        return ones(size)

    monkeypatch.setattr(torch, "ones", launch)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    training._fault.cache_clear()
    yield card
    training._fault.cache_clear()


@pytest.mark.parametrize(("available", "expected"), [(True, "cuda"), (False, "cpu")])
def test_auto_takes_cuda_when_it_is_there(card, monkeypatch, available, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    assert training.resolve_device("auto").type == expected


def test_a_card_that_torch_has_no_kernels_for(card):
    card.fault = "CUDA error: no kernel image is available for execution on the device"
    assert training.resolve_device("auto").type == "cpu"
    with pytest.raises(ValueError, match=r"no kernel image.*Install a build"):
        training.resolve_device("cuda")


@pytest.mark.parametrize("device", ["mps", "xpu", "meta"])
def test_other_devices_are_refused_before_training(frame, no_training, device):
    with pytest.raises(ValueError, match="is not supported"):
        estimate(frame, device=device)


def test_workers_take_no_share_of_the_gpu(card):
    gpu = torch.device("cuda")
    assert states._budget(gpu) == card.total_memory / 4
    in_workers = Parallel(2, "threading")(delayed(states._budget)(gpu) for _ in range(2))
    assert in_workers == [states.MEMORY_BUDGET] * 2


def test_a_workers_copy_of_the_states_keeps_within_its_budget(encoder, monkeypatch):
    own = Corpus(list(filler(40)), dowhy_text.CATR(encoder=encoder, device="cpu").reading()).states
    expected = own.batch(np.arange(40))[0]
    monkeypatch.setattr(states, "MEMORY_BUDGET", 30_000)  # less than is kept, as on a GPU
    copy = pickle.loads(pickle.dumps(own))
    assert 0 < sum(kept.nbytes for kept in copy._kept) <= 30_000 and len(own._kept) == 40
    torch.testing.assert_close(copy.batch(np.arange(40))[0], expected, atol=2e-2, rtol=0)


class HostReads(TorchFunctionMode):
    """Counts the calls that would make the host wait for a GPU."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in {
            "item",
            "tolist",
            "numpy",
            "cpu",
            "nonzero",
            "__float__",
            "__bool__",
            "__int__",
        }
        return function(*args, **(kwargs or {}))


@MODES
def test_no_training_step_reads_back_from_the_device(frame, monkeypatch, options):
    reads, seen, step = HostReads(), [], Adam.descend
    monkeypatch.setattr(Adam, "descend", lambda *given: seen.append(reads.count) or step(*given))
    with reads:
        estimate(frame[:600], n_folds=2, device="cpu", **options)
    assert len(seen) > 20 and reads.count > 0
    assert np.mean(np.diff(seen) > 0) <= 0.3  # only between epochs, which have four steps or more


@MODES
def test_training_never_relies_on_the_default_device(frame, options):
    """A tensor made without naming its device would land on "meta", and fail as on CUDA."""
    expected = estimate(frame[:300], n_folds=2, device="cpu", **options).value
    with torch.device("meta"):
        assert estimate(frame[:300], n_folds=2, device="cpu", **options).value == expected
