"""The negative-control refuter."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import dowhy_text
from tests.helpers import Analysis, filler

QUICK = {"n_folds": 2, "n_repeats": 1}


def cohort(n=1500, seed=0, hidden=0.0):
    """ "frail" is in the notes. `hidden` is the strength of a confounder that is nowhere."""
    rng = np.random.default_rng(seed)
    frail, x = rng.random(n) < 0.4, rng.normal(size=n)
    level = 1.5 * frail + 0.5 * x + hidden * rng.normal(size=n)
    t = 1 * (rng.random(n) < expit(level - 0.6))
    frame = pd.DataFrame({"note": filler(n) + np.where(frail, " frail", ""), "x": x, "t": t})
    return frame.assign(
        y=rng.normal(level + t), fall=rng.random(n) < expit(level - 2), cost=rng.normal(level)
    )


def analyse(frame, **options):
    return Analysis(frame, **{"confounders": ["note", "x"]} | QUICK | options)


def control(analysis, outcomes=("fall", "cost"), **options):
    return analysis.refute("negative_control", outcomes=list(outcomes), **options)


@pytest.fixture(scope="module")
def sound(encoder):
    return analyse(cohort())


@pytest.mark.parametrize("method", ["catr", "ctam", "text_econml"])
def test_it_refutes_only_with_a_hidden_confounder(method):
    passed, failed = (control(analyse(cohort(hidden=h), method=method)) for h in (0, 1))
    assert not passed.audit.refuted and (passed.effects.unadjusted > 0.1).all()
    assert failed.refutation_result["is_statistically_significant"]
    assert "seems to change fall, cost" in str(failed)
    assert failed.new_effect == failed.effects.effect["cost"] > 0.4


def test_it_tries_the_estimates_adjustment_and_does_not_make_a_better_one():
    """A word that sways the treatment and the control, but that the estimate may not use."""
    assert control(analyse(cohort(), exclude=["frail"], contextual=False)).audit.refuted


def test_it_is_augmented_weighting_with_the_estimates_own_weights():
    frame = cohort(hidden=0.5)
    analysis = analyse(frame, confounders=["x"], text=None)
    rows, found = analysis.estimate.diagnostics.rows, control(analysis, ["cost"]).effects.iloc[0]
    design, scores = np.column_stack([frame.t, 1 - frame.t, frame.x]), np.zeros(len(frame))
    for fold in (rows.fold == 0, rows.fold == 1):
        coef = np.linalg.lstsq(design[~fold], frame.cost[~fold])[0]
        weighted = rows.weight * (2 * frame.t - 1) * (frame.cost - design @ coef)
        scores[fold] = coef[0] - coef[1] + weighted[fold]
    assert found.effect == pytest.approx(scores.mean(), abs=0.1 * found.std_error)
    assert found.std_error == pytest.approx(scores.std() / np.sqrt(len(frame)), rel=0.02)


def test_it_holds_its_level_without_any_training(monkeypatch):
    frame, rng = cohort(), np.random.default_rng(1)
    level = 1.5 * frame.note.str.contains("frail") + 0.5 * frame.x
    controls = pd.DataFrame(rng.normal(level, size=(60, len(frame))).T).add_prefix("c")
    analysis = analyse(frame.join(controls), confounders=["note", "x"], contextual=False)
    monkeypatch.setattr(dowhy_text.CATR, "train", None)
    effects = control(analysis, controls).effects
    z_scores = effects.effect / effects.std_error
    assert abs(z_scores.mean()) < 0.4 and 0.7 < z_scores.std() < 1.25


def test_other_designs_targets_and_groups():
    frame, rng = cohort(), np.random.default_rng(2)
    timed = frame.assign(y=rng.exponential(np.exp(-frame.y / 3)), died=rng.random(1500) < 0.8)
    dosed = frame.assign(t=rng.normal(frame.x + frame.note.str.contains("frail")))
    twice = frame.assign(id=frame.index).loc[frame.index.repeat(2)].reset_index(drop=True)
    analyses = [
        analyse(timed, event="died", horizon=1),
        analyse(dosed, call={"treatment_value": 1, "control_value": 0}),
        analyse(frame.assign(y=frame.y.mask(frame.index % 5 == 0)), missing_outcome="at_random"),
        analyse(frame, call={"target_units": "att"}),
        analyse(twice, groups="id"),
    ]
    for analysis in analyses:
        found = control(analysis, ["cost"]).effects.iloc[0]
        assert abs(found.effect) < 3 * found.std_error < found.unadjusted
    assert found.std_error == pytest.approx(
        control(analyse(frame)).effects.std_error["cost"], rel=0.05
    )


def test_a_control_that_the_text_mentions_still_gets_an_estimate():
    frame = cohort()
    frame["note"] += np.where(frame.fall, " fell", "")
    assert control(analyse(frame), ["fall"]).effects.notna().all(axis=None)


def test_the_report_and_a_pickle(sound):
    refutation = control(sound)
    page = sound.estimate.report(refutations=[refutation])
    assert "Negative controls" in page and "<td>fall</td>" in page
    assert sound.estimate._data.note[0].encode() not in pickle.dumps(refutation)


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        ([], "Name outcomes"),
        (["fal"], "Did you mean 'fall'"),
        (["x"], "'x' cannot be a negative control"),
        (["y"], "'y' cannot be a negative control"),
        (["gaps"], "'gaps' is missing or infinite in 1 of"),
        (["same"], "'same' is constant"),
        (["words"], "'words' holds labels"),
    ],
)
def test_bad_controls(sound, outcomes, message):
    data = sound.estimate._data
    data = data.assign(
        gaps=data.cost.mask(data.index == 3), same=1, words=data.fall.map("{}!".format)
    )
    with pytest.raises(ValueError, match=message):
        dowhy_text.refute_negative_control(data, sound.estimand, sound.estimate, outcomes)


def test_other_estimators_and_unknown_options_are_refused(sound):
    with pytest.raises(ValueError, match="Did you mean 'outcomes'"):
        sound.refute("negative_control", outcome="fall")
    table = Analysis(cohort(300), confounders=["x"], text=None)
    plain = table.model.estimate_effect(table.estimand, "backdoor.linear_regression")
    with pytest.raises(ValueError, match="needs one from backdoor"):
        table.model.refute_estimate(table.estimand, plain, "negative_control", outcomes=["fall"])
