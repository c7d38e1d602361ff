"""Threads, other processes and a Ray cluster give the numbers that one process gives."""

import _thread
import itertools
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import joblib
import numpy as np
import pytest
import torch
from econml.dr import LinearDRLearner

from dowhy_text import CATR, nuisance_models, parallel
from dowhy_text.neural.adam import Adam
from dowhy_text.selection import fine_tuning
from dowhy_text.text.corpus import IN_USE
from tests.conftest import build_encoder
from tests.helpers import Analysis, estimate, topical

pytestmark = pytest.mark.xdist_group("processes")


@pytest.mark.parametrize(
    "options",
    [{"n_repeats": 2}, {"method": "ctam"}, {"contextual": True}, {"fine_tune": True}],
    ids=str,
)
def test_worker_processes(frame, options):
    options = {"n_repeats": 1} | options
    remote = estimate(frame[:250], n_folds=2, n_jobs=2, **options)
    IN_USE.clear()
    assert remote.value == pytest.approx(
        estimate(frame[:250], n_folds=2, **options).value, rel=1e-6
    )


@pytest.mark.parametrize(
    "options", [{}, {"method": "ctam"}, {"contextual": True}, {"fine_tune": True}], ids=str
)
def test_threads(options):
    frame, options = topical(100 if "fine_tune" in options else 400), options | {"n_repeats": 1}
    alone = estimate(frame, n_folds=2, **options)
    IN_USE.clear()
    try:
        torch.set_num_threads(3)
        filters = list(warnings.filters)
        with mock.patch.object(parallel, "ThreadPoolExecutor", wraps=ThreadPoolExecutor) as pool:
            together = estimate(frame, n_folds=2, **options)
        assert pool.called and torch.get_num_threads() == 3 and warnings.filters == filters
    finally:
        torch.set_num_threads(1)
    np.testing.assert_allclose(together.cate_estimates, alone.cate_estimates, rtol=1e-6)


def test_ctrl_c_stops_folds_that_train_in_threads(frame, monkeypatch):
    steps, n_steps = itertools.count(), 400

    def interrupted_at_the_first_step(network, epochs, *_, **__):
        """Stands in for a long fine-tuning."""
        adam = Adam(fine_tuning.Group(network.parameters(), 0.0))
        while (step := next(steps)) < n_steps:
            if not step:
                _thread.interrupt_main()
            adam.descend(next(network.parameters()).sum())
            threading.Event().wait(0.05)

    monkeypatch.setattr(fine_tuning, "train", interrupted_at_the_first_step)
    threads = threading.active_count()
    # A shell's background job starts with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        torch.set_num_threads(2)
        with pytest.raises(KeyboardInterrupt):
            estimate(frame[:200], n_folds=3, fine_tune=True, progress=False)
        assert torch.get_num_threads() == 2
    finally:
        signal.signal(signal.SIGINT, handler)
        torch.set_num_threads(1)
    assert next(steps) < n_steps and threading.active_count() <= threads


@pytest.mark.parametrize(("setting", "shown"), [("", True), ("0", True), ("1", False)])
def test_tqdm_disable_hides_the_bars(monkeypatch, capsys, setting, shown):
    monkeypatch.setenv("TQDM_DISABLE", setting)
    monkeypatch.setattr(parallel, "QUIET_SECONDS", 0)
    assert parallel.run_tasks([joblib.delayed(abs)(-1)], None, "Reading") == [1]
    assert ("Reading" in capsys.readouterr().err) == shown


@pytest.mark.usefixtures("one_repeat")
def test_refuter_workers_need_no_encoder(frame, tmp_path):
    analysis = Analysis(frame, encoder=build_encoder(tmp_path / "encoder"), n_folds=2)
    (tmp_path / "encoder").rename(tmp_path / "gone")
    refutation = analysis.refute("data_subset_refuter", num_simulations=2, n_jobs=2)
    assert refutation.new_effect == pytest.approx(analysis.estimate.value, abs=0.25)


@pytest.fixture(scope="module")
def cluster():
    ray = pytest.importorskip("ray")
    from ray.util.joblib import register_ray

    context = ray.init(
        address="local",
        num_cpus=2,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
        object_store_memory=2 * 10**8,
    )
    assert context.address_info["node_ip_address"] == "127.0.0.1"
    register_ray()
    yield
    ray.shutdown()


def test_ray_through_joblib(cluster):
    frame, options = topical(400), {"contextual": False, "n_repeats": 1}
    with joblib.parallel_config("ray"):  # which starts new workers for every batch of tasks
        remote = estimate(frame, n_folds=2, n_jobs=2, **options)
    local = estimate(frame, n_folds=2, **options)
    np.testing.assert_allclose(remote.cate_estimates, local.cate_estimates, rtol=1e-6)


def test_ray_through_econml(cluster, encoder):
    frame = topical(600)
    learners = [
        LinearDRLearner(**nuisance_models(CATR(encoder=encoder)), use_ray=use, random_state=0)
        for use in (True, False)
    ]
    remote, local = (learner.fit(frame.y, frame.t, W=frame[["note"]]).ate() for learner in learners)
    assert remote == pytest.approx(local, rel=1e-6)
