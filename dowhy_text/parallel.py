"""The one place where work is spread: over threads, or through joblib to processes or Ray."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import closing
from typing import Any

from joblib import Parallel, effective_n_jobs
from joblib.parallel import get_active_backend
from tqdm.auto import tqdm

from dowhy_text.threads import allowed_threads, one_blas_thread, one_torch_thread, release_memory

QUIET_SECONDS = 3  # shorter work shows no bar
MAX_THREADS = 5  # more would mostly wait for Python's lock
HEAVY_SECONDS = 1  # shorter work frees too little memory to be worth handing back
WAKING_SECONDS = 0.2  # on Windows, Ctrl-C does not end a wait

_this_thread = threading.local()


def stop_if_abandoned() -> None:
    """Call this in every long loop, as Ctrl-C reaches only the main thread."""
    abandoned = getattr(_this_thread, "abandoned", None)
    if abandoned is not None and abandoned.is_set():
        raise CancelledError


def _start_thread(abandoned: threading.Event) -> None:
    _this_thread.abandoned = abandoned
    allowed_threads()  # a new thread takes up torch's limit only when it first asks for it


def _result(future: Future[Any]) -> Any:
    while not future.done():
        wait([future], WAKING_SECONDS)
    return future.result()


def _with_bar(results: Iterable[Any], count: int, description: str | None) -> Iterable[Any]:
    # Tqdm reads its variable only when it is imported, and not at all for a notebook's bars.
    if description is None or os.environ.get("TQDM_DISABLE", "").lower() not in ("", "0", "false"):
        return results
    return tqdm(results, desc=description, total=count, leave=False, delay=QUIET_SECONDS)


def _call(task: Any) -> Any:
    function, args, kwargs = task
    return function(*args, **kwargs)


def _in_threads(tasks: Sequence[Any], threads: int) -> Generator[Any]:
    if min(threads, len(tasks)) < 2 or (threads := min(threads, allowed_threads())) < 2:
        yield from map(_call, tasks)
        return
    # Libraries change the warning filters and change them back, which threads can muddle.
    with one_blas_thread(), one_torch_thread(), warnings.catch_warnings():
        abandoned, started = threading.Event(), time.perf_counter()
        pool = ThreadPoolExecutor(threads, initializer=_start_thread, initargs=(abandoned,))
        try:
            futures = deque(pool.submit(_call, task) for task in tasks)
            while futures:
                yield _result(futures.popleft())
        finally:  # after Ctrl-C or an error, some are still running
            abandoned.set()
            pool.shutdown(cancel_futures=True)
            if time.perf_counter() - started > HEAVY_SECONDS:
                release_memory()


def side_by_side(tasks: Sequence[Any]) -> list[Any]:
    """Run `joblib.delayed` tasks in threads of this process."""
    return list(_in_threads(tasks, MAX_THREADS))


def each_result(
    tasks: Sequence[Any], n_jobs: int | None, description: str | None, threads: int = 1
) -> Iterator[Any]:
    """In order, from the user's workers or else from threads. A `description` gives a bar."""
    if effective_n_jobs(n_jobs) == 1:
        with closing(_in_threads(tasks, threads if n_jobs is None else 1)) as results:
            yield from _with_bar(results, len(tasks), description)
        return
    streams = get_active_backend()[0].supports_return_generator
    # max_nbytes=None: joblib would otherwise put large arrays, which encode the text, in files.
    run = Parallel(n_jobs, return_as="generator" if streams else "list", max_nbytes=None)
    yield from _with_bar(run(tasks), len(tasks), description)


def run_tasks(
    tasks: Sequence[Any], n_jobs: int | None, description: str | None, threads: int = 1
) -> list[Any]:
    return list(each_result(tasks, n_jobs, description, threads))
