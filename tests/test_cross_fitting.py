import numpy as np
import pandas as pd
import pytest
import torch
from threadpoolctl import threadpool_info

from tests.helpers import CONFOUNDERS, assert_near, estimate, every_kind_of_model, topical

PREDICTIONS = ["propensity", "outcome_if_treated", "outcome_if_control"]


@every_kind_of_model
def test_held_out_outcomes_do_not_reach_their_own_predictions(frame, options):
    # Whether to run the encoder is the one choice that is made on all rows, so it is fixed here.
    topics = options == "topics"
    frame, options = (topical(600), {"contextual": False}) if topics else (frame[:400], options)
    before = estimate(frame, n_folds=2, n_repeats=1, **options).diagnostics.rows
    own = before.fold == 0
    changed = frame.assign(y=frame.y.where(~own, 50 - 3 * frame.y))
    after = estimate(changed, n_folds=2, n_repeats=1, **options).diagnostics.rows
    pd.testing.assert_frame_equal(
        after.loc[own, PREDICTIONS], before.loc[own, PREDICTIONS], check_exact=True
    )
    assert not np.allclose(after.outcome_if_treated[~own], before.outcome_if_treated[~own])


def test_copies_share_a_fold_but_stock_text_does_not_swallow_one(frame):
    frame.loc[100:199, "note"] = frame.note[:100].str.upper().to_numpy()
    frame.loc[200:499, "note"] = "See previous note."
    frame.loc[500:699, "note"] = ""
    folds = estimate(frame).diagnostics.rows.fold.to_numpy()
    assert (folds[:100] == folds[100:200]).all()
    assert len(set(folds[200:500])) == len(set(folds[500:700])) == 5
    assert np.ptp(np.bincount(folds)) < 10


def test_bootstrap_copies_share_a_fold_without_text(frame):
    rows = estimate(
        frame.drop(columns="note").sample(frac=1, replace=True, random_state=0), text=None
    ).diagnostics.rows
    assert rows.groupby(level=0).fold.nunique().max() == 1


@pytest.mark.parametrize("method", ["catr", "ctam"])
def test_groups_stay_together_and_widen_the_interval(frame, method):
    small = frame[:500].assign(patient=np.arange(500))
    visits = pd.concat(
        [small.assign(note=small.note + f" Visit {v}.") for v in "abcd"], ignore_index=True
    )
    grouped = estimate(visits, method, CONFOUNDERS, groups="patient")
    assert grouped.diagnostics.rows.groupby(visits.patient).fold.nunique().max() == 1
    once = estimate(small, method, CONFOUNDERS)
    assert grouped.get_standard_error() == pytest.approx(once.get_standard_error(), rel=0.25)
    assert (
        estimate(visits, method, CONFOUNDERS, groups=visits.patient.to_numpy()).value
        == grouped.value
    )


def test_same_call_same_answer_and_global_generators_untouched(analysis, frame):
    states = np.random.get_state()[1].copy(), torch.get_rng_state()
    method = analysis.name.removeprefix("backdoor.")
    assert estimate(frame, method).value == analysis.estimate.value
    assert (np.random.get_state()[1] == states[0]).all() and torch.equal(
        torch.get_rng_state(), states[1]
    )
    assert estimate(frame, method, random_state=1).value != analysis.estimate.value


@pytest.mark.usefixtures("one_repeat")
def test_thread_settings_are_restored(frame):
    torch.set_num_threads(2)
    before = threadpool_info()
    estimate(frame[:300], "ctam", n_folds=2)
    assert torch.get_num_threads() == 2 and threadpool_info() == before
    torch.set_num_threads(1)


def test_repeats_average_their_splits(frame, study):
    repeated = estimate(frame, n_repeats=3, n_folds=3)
    splits = [repeat.folds for repeat in repeated.contrast.fit.repeats]
    assert (splits[0] != splits[1]).mean() > 0.5
    assert repeated.diagnostics.stability.shape[1] == 9
    assert_near(repeated, study.ate)
