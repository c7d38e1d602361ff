"""Settings held during a fit: one thread for small linear algebra, and torch's default modes.

A fold's matrices are small. More threads gain little, and when another program has a core they
wait for each other and run many times slower. One thread also makes the sums, and so the results,
the same in every worker. More cores are used by running whole tasks side by side.
"""

from __future__ import annotations

import ctypes
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from threading import Lock

from threadpoolctl import ThreadpoolController

Undo = Callable[[], object]

_controller = cache(ThreadpoolController)


class _Setting:
    """A setting of the whole process: the first thread in applies it, and the last undoes it."""

    def __init__(self, apply: Callable[[], Undo]) -> None:
        self._apply, self._lock, self._holders = apply, Lock(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._undo = self._apply()
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._undo()


def _limit_blas() -> Undo:
    return _controller().limit(limits=1, user_api="blas").restore_original_limits


def _limit_torch() -> Undo:
    import torch

    undo = partial(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(1)
    return undo


def _use_single_precision() -> Undo:
    import torch

    undo = partial(torch.set_default_dtype, torch.get_default_dtype())
    torch.set_default_dtype(torch.float32)
    return undo


def _pause_collector() -> Undo:
    undo = gc.enable if gc.isenabled() else gc.disable
    gc.disable()
    return undo


# Around work that makes many objects and no cycles. Each full collection would walk the hosts too.
no_collection = _Setting(_pause_collector)
one_blas_thread = _Setting(_limit_blas)
one_torch_thread = _Setting(_limit_torch)
_single_precision = _Setting(_use_single_precision)


def allowed_threads() -> int:
    """Torch's number, which follows the cores, OMP_NUM_THREADS and the limits of a worker."""
    import torch

    return torch.get_num_threads()


@contextmanager
def default_torch_modes() -> Iterator[None]:
    """Gradients on and single precision, whatever the calling program has chosen for itself."""
    import torch

    with _single_precision(), torch.inference_mode(False), torch.enable_grad():
        yield


def release_memory() -> None:
    """Hand back what threads have freed. Under glibc, each keeps its own from the others."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)
