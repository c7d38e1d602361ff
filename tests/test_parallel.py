"""Threads, other processes and a Ray cluster give the numbers that one process gives."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import joblib
import numpy as np
import pytest
import torch
from econml.dr import LinearDRLearner

from dowhy_text import CATR, nuisance_models, parallel
from dowhy_text.text.corpus import read_corpus
from tests.conftest import build_encoder
from tests.helpers import Analysis, estimate, topical

pytestmark = pytest.mark.xdist_group("processes")


@pytest.mark.parametrize(
    "options",
    [{"n_repeats": 2}, {"method": "ctam"}, {"contextual": True}, {"fine_tune": True}],
    ids=str,
)
def test_worker_processes(frame, options):
    remote = estimate(frame[:600], n_folds=2, n_jobs=2, **options)
    read_corpus.cache_clear()
    assert remote.value == pytest.approx(
        estimate(frame[:600], n_folds=2, **options).value, rel=1e-6
    )


@pytest.mark.parametrize(
    "options", [{}, {"method": "ctam"}, {"contextual": True}, {"fine_tune": True}], ids=str
)
def test_threads(options):
    frame = topical(400)
    alone = estimate(frame, n_folds=2, **options)
    read_corpus.cache_clear()
    try:
        torch.set_num_threads(3)
        filters = list(warnings.filters)
        with mock.patch.object(parallel, "ThreadPoolExecutor", wraps=ThreadPoolExecutor) as pool:
            together = estimate(frame, n_folds=2, **options)
        assert pool.called and torch.get_num_threads() == 3 and warnings.filters == filters
    finally:
        torch.set_num_threads(1)
    np.testing.assert_allclose(together.cate_estimates, alone.cate_estimates, rtol=1e-6)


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


@pytest.mark.parametrize("options", [{}, {"fine_tune": True}], ids=str)
def test_ray_through_joblib(cluster, options):
    frame = topical(400)
    with joblib.parallel_config("ray"):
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
