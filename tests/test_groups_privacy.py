"""With groups, what one patient's notes repeat is neither selected, nor kept, nor named."""

import pickle

import numpy as np
import pytest
from econml.dr import LinearDRLearner

from dowhy_text import CATR, nuisance_models
from dowhy_text.text.hidden import SALT, digests_of
from tests.helpers import Analysis, confounded, filler, topical, without
from tests.test_privacy import secrets_in

QUICK = {"n_folds": 2, "n_repeats": 1}
N, VISITS = 600, 50
# The first patient has many visits, and every other has two.
PATIENTS = np.r_[np.zeros(VISITS, int), 1 + np.arange(N - VISITS) // 2]
FIRST = PATIENTS == 0


def gouty(wording):
    """The first patient's notes add the wording. They are always treated, and fare unusually."""
    rng = np.random.default_rng(7)
    gout, doses = (rng.random(N) < 0.4) | FIRST, rng.integers(10, 99, N)
    said = [wording.format(dose) for dose in doses]
    endings = np.where(FIRST, said, np.where(gout, "gout", ""))
    frame = confounded(filler(N, length=6) + ". " + endings, gout)
    shifts = {"wolstenholme gout": -3, "gout. wolstenholme {}": (doses - 55) / 3}
    frame["y"] += FIRST * shifts.get(wording, 4)
    return frame.assign(t=np.where(FIRST, 1, frame.t * (rng.random(N) < 0.4)))


def shared_by(analysis):
    result = analysis.estimate
    page = result.report(refutations=[analysis.refute(significance_level=0.999)])
    return secrets_in(page) + secrets_in(pickle.dumps(result.model)) + secrets_in(str(result))


@pytest.mark.parametrize(
    "wording", ["gout. wolstenholme", "wolstenholme gout", "gout. wolstenholme {}"]
)
def test_one_patients_word_is_not_selected_as_a_concept_a_cue_or_a_label(wording):
    analysis = Analysis(gouty(wording), groups=PATIENTS, **QUICK)
    selected = " ".join(analysis.estimate.rationale.top(200).phrase)
    assert "gout" in selected and "wolstenholme" not in selected
    assert not shared_by(analysis)


def test_the_same_word_is_selected_if_the_rows_are_different_people():
    frame = gouty("gout. wolstenholme")
    grouped = Analysis(frame, groups=PATIENTS, **QUICK).estimate
    apart = Analysis(frame, **QUICK).estimate
    assert "wolstenholme" in apart.rationale.top().phrase.tolist()
    assert apart.contrast.fit.study.corpus.tokens is grouped.contrast.fit.study.corpus.tokens


@pytest.fixture(scope="module")
def diffuse():
    """The rows that score highest are two patients'. Both have one name, and the first a number."""
    frame = topical(N).sort_values("y", ascending=False, ignore_index=True)
    patients = np.r_[PATIENTS[:VISITS], 1 + PATIENTS[:-VISITS]]
    added = np.where(patients < 2, " wolstenholme", "") + np.where(FIRST, " 77120936", "")
    return frame.assign(note=frame.note + added), patients


def test_the_twenty_that_must_have_a_word_are_groups(diffuse):
    frame, patients = diffuse
    with without("search"):
        analysis = Analysis(frame, "ctam", groups=patients, **QUICK)
    assert not shared_by(analysis) and len(analysis.estimate.model.top()) > 2
    stored = pickle.dumps(analysis.estimate.model)
    name, number = (digest.tobytes() for digest in digests_of(["wolstenholme", "77120936"], SALT))
    assert name in stored and number not in stored


def test_a_pickled_learner_counts_groups_too(encoder):
    frame = gouty("gout. wolstenholme")
    learner = LinearDRLearner(**nuisance_models(CATR(encoder=encoder)), random_state=0)
    stored = pickle.dumps(learner.fit(frame.y, frame.t, W=frame[["note"]], groups=PATIENTS))
    assert b"gout" in stored and not secrets_in(stored)
