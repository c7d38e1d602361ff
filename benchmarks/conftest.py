"""Inputs for the speed suite, and peak memory (which is read from Linux's /proc)."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from benchmarks import hosts
from benchmarks.scenarios import corpus
from dowhy_text.datasets import simulate

_peaks = {}


@cache
def clauses():
    """From medical abstracts, on which no speed was tuned."""
    found = corpus("abstracts", 10**6).text.str.split(r"(?<=[.,;])\s+").explode()
    return found[found.str.split().str.len().between(3, 30)].to_numpy(object)


@cache
def documents(rows, length):
    """Distinct documents of about `length` words, made of real clauses. Five words confound."""
    rng, pool = np.random.default_rng(rows), clauses()
    count = max(round(length / np.mean([len(clause.split()) for clause in pool[:2000]])), 2)
    sizes = rng.integers(max(count // 2, 2), 3 * count // 2 + 1, rows)
    texts = [" ".join(pool[rng.integers(len(pool), size=size)]) for size in sizes]
    return simulate(texts, phrases=["acute", "chronic", "severe", "renal", "cancer"]).frame


def short_notes(rows):
    return documents(rows, 20)


@pytest.fixture(scope="session", autouse=True)
def _warm():
    hosts.warm_up()


@pytest.fixture
def measure(benchmark, request):
    """Time one call, after `setup`, and record the process's peak memory during it."""

    def run(call, setup=None, rounds=1):
        Path("/proc/self/clear_refs").write_text("5")
        result = benchmark.pedantic(call, setup=setup, rounds=rounds)
        peak = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20
        benchmark.extra_info["peak_gb"] = _peaks[request.node.name] = peak
        return result

    return run


def pytest_terminal_summary(terminalreporter):
    for name, peak in _peaks.items():
        terminalreporter.write_line(f"{name:60} peak {peak:.2f} GB")
