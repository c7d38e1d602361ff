"""Inputs for the speed suite, and peak memory (which is read from Linux's /proc)."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from benchmarks import hosts
from dowhy_text.datasets import simulate
from dowhy_text.text.encoders import DEFAULT_ENCODER, EncoderId, load_encoder

_peaks = {}


@cache
def vocabulary():
    """300,000 words: the encoder's own, then compounds of them, as rare terms are."""
    known = load_encoder(EncoderId(DEFAULT_ENCODER)).checkpoint.tokenizer.get_vocab()
    words = [
        word
        for word in sorted(known, key=known.get)
        if word.isalpha() and word.isascii() and word[1:]
    ]
    pairs = np.random.default_rng(0).choice(words, (300_000 - len(words), 2))
    return np.array(words + ["".join(pair) for pair in pairs], object)


@cache
def documents(rows, length):
    """Distinct documents of Zipf-distributed words, five of which confound."""
    rng, words = np.random.default_rng(rows), vocabulary()
    ranks = np.cumsum((np.arange(len(words)) + 3.0) ** -1.15)
    sizes = rng.integers(length // 2, 3 * length // 2, rows)
    texts = [
        " ".join(words[np.searchsorted(ranks, rng.random(size) * ranks[-1])]) for size in sizes
    ]
    return simulate(texts, phrases=words[300:305].tolist()).frame


@cache
def short_notes(rows):
    """Distinct notes of about twelve words, nearly all of which the encoder knows."""
    rng, words = np.random.default_rng(rows), vocabulary()[:20_000]
    ranks = np.cumsum((np.arange(len(words)) + 3.0) ** -1.15)
    picks = words[np.searchsorted(ranks, rng.random((rows, 16)) * ranks[-1])]
    texts = [
        " ".join(own[:size]) for own, size in zip(picks, rng.integers(8, 17, rows), strict=True)
    ]
    return simulate(texts, phrases=words[40:45].tolist()).frame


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
