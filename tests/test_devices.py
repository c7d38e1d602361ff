"""CUDA against the CPU, and as much of the device handling as a CPU can check."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import dowhy_text
from dowhy_text.neural import training
from tests.helpers import estimate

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


@pytest.mark.parametrize(("available", "expected"), [(True, "cuda"), (False, "cpu")])
def test_auto_takes_cuda_when_it_is_there(monkeypatch, available, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    assert training.resolve_device("auto").type == expected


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
    reads, seen, step = HostReads(), [], torch.optim.Adam.step
    monkeypatch.setattr(
        torch.optim.Adam, "step", lambda self: seen.append(reads.count) or step(self)
    )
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
