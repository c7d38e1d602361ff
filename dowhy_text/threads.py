"""Keep BLAS to one thread while a fold trains.

A fold's matrices are small, so more threads only fight torch's for the cores. One thread also
makes the sums, and so the results, the same in every worker. `n_jobs` is what uses more cores.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_lock = Lock()
_limit = ExitStack()
_holders: list[None] = []


@contextmanager
def one_blas_thread() -> Iterator[None]:
    # The setting is the process's, so the last thread out restores it.
    with _lock:
        if not _holders:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _holders.append(None)
    try:
        yield
    finally:
        with _lock:
            _holders.pop()
            if not _holders:
                _limit.close()
