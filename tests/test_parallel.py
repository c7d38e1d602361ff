"""Other processes and a Ray cluster give the numbers that one process gives."""

import joblib
import numpy as np
import pytest
from econml.dr import LinearDRLearner

from dowhy_text import CATR, nuisance_models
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
    parallel = estimate(frame[:600], n_folds=2, n_jobs=2, **options)
    read_corpus.cache_clear()
    assert parallel.value == pytest.approx(
        estimate(frame[:600], n_folds=2, **options).value, rel=1e-6
    )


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
    frame = topical(600)
    with joblib.parallel_config("ray"):
        remote = estimate(frame, n_folds=2, n_jobs=2)
    np.testing.assert_allclose(
        remote.cate_estimates, estimate(frame, n_folds=2).cate_estimates, rtol=1e-6
    )


def test_ray_through_econml(cluster, encoder):
    frame = topical(600)
    learners = [
        LinearDRLearner(**nuisance_models(CATR(encoder=encoder)), use_ray=use, random_state=0)
        for use in (True, False)
    ]
    remote, local = (learner.fit(frame.y, frame.t, W=frame[["note"]]).ate() for learner in learners)
    assert remote == pytest.approx(local, rel=1e-6)
