"""The one place where work goes through joblib, and so to other cores or a Ray cluster."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from joblib import Parallel, effective_n_jobs
from joblib.parallel import get_active_backend
from tqdm.auto import tqdm

QUIET_SECONDS = 3  # shorter work shows no bar


def run_tasks(tasks: Sequence[Any], n_jobs: int | None, description: str | None) -> list[Any]:
    """Run `joblib.delayed` tasks in order, with a progress bar unless `description` is None."""
    streams = effective_n_jobs(n_jobs) == 1 or get_active_backend()[0].supports_return_generator
    # max_nbytes=None: joblib would otherwise put large arrays, which encode the text, in files.
    run = Parallel(n_jobs, return_as="generator" if streams else "list", max_nbytes=None)
    hidden = description is None
    return list(
        tqdm(run(tasks), description, len(tasks), False, disable=hidden, delay=QUIET_SECONDS)
    )
