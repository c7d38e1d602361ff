"""Codes that look like numbers: diagnoses, "no answer", and flags that are the wrong way round."""

import numpy as np
import pandas as pd
import pytest
from econml.dr import LinearDRLearner

import dowhy_text
from dowhy_text import CATR, nuisance_models
from dowhy_text.inputs.outcome import read_outcome
from dowhy_text.inputs.table import Category, Table
from dowhy_text.inputs.treatment import Arms, read_treatment
from tests.helpers import Analysis, assert_near, confounded, estimate

QUICK = {"text": None, "n_folds": 2, "n_repeats": 1}
N = 600


def encoded(values, dtype=None):
    frame = pd.DataFrame({"code": pd.Series(values, dtype=dtype)})
    return Table.fit(frame).encode(frame)[1]


@pytest.mark.parametrize("dtype", [object, "category"])
def test_codes_that_are_one_number_are_adjusted_for_apart(dtype, tmp_path):
    codes = np.random.default_rng(5).choice(["250.1", "250.10", "401.9"], N, p=[0.3, 0.5, 0.2])
    frame = confounded(codes, codes == "250.10").astype({"note": dtype})
    found = estimate(frame, **QUICK)
    assert_near(found, 1)
    assert found.value == pytest.approx(estimate(frame.assign(note="d" + codes), **QUICK).value)
    assert found.diagnostics.table_one.index.tolist() == [f"note = {c}" for c in np.unique(codes)]

    found.save(tmp_path / "model")
    model = dowhy_text.load(tmp_path / "model")
    alone = [
        model.predict(pd.DataFrame({"note": [c]}))["outcome", "0"][0] for c in np.unique(codes)
    ]
    assert alone == pytest.approx([0, 3, 0], abs=0.4)
    with pytest.raises(ValueError, match=r"'note'.*dtype=str"):
        model.predict(pd.DataFrame({"note": [250.1]}))


@pytest.mark.parametrize(
    ("codes", "dtype"),
    [
        (["0389", "389"], object),
        (["1e3", "1000"], object),
        (["250.0", "250.00"], "string"),
        (["250", "250.0"], "category"),
        ([900000000000207008, 900000000000207009], "category"),
    ],
)
def test_other_codes_that_are_one_number(codes, dtype):
    assert encoded(codes * 10, dtype).T.tolist() == [[0, 1] * 10]
    arms, treatment = read_treatment(pd.Series(codes * 10, dtype=dtype))
    assert treatment.arms.tolist() == [0, 1] * 10 and arms.pair(*codes[::-1]) == (1, 0)


def test_numbers_in_two_spellings_are_numbers_or_are_asked_about():
    ages = np.arange(40, 80).tolist() * 2
    printed = [*map(str, ages[:40]), *map(str, map(float, ages[40:]))]
    np.testing.assert_array_equal(encoded(printed), encoded(ages))
    assert read_treatment(pd.Series(["1", 0, "1.0", True, "0.0", "false"] * 5))[1].n_arms == 2
    many = [*(f"{age}.1" for age in ages), "40.10"] * 2
    with pytest.raises(ValueError, match=r"'code' holds both '40.1' and '40.10'.*category"):
        encoded(many)
    assert encoded(many, "category").shape[1] == 39


def test_parts_of_older_files_match_rows_as_they_did():
    rows = pd.Series(["250.10", "250.1", 250.1, "007", "other"])
    columns = Category("code", ["250.1", "7"]).encode(rows)
    assert np.array([*columns.values()]).tolist() == [[1, 1, 1, 0, 0], [0, 0, 0, 1, 0]]
    assert Arms("t", ["250.1", "7"], ["250.10", "007"]).pair("007", "250.10") == (1, 0)


def survey():
    """A true effect of 1 on a scale of 0 to 10, which the controls answer less often."""
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=N), rng.integers(2, size=N)
    y = rng.normal(4 + x + t).round().clip(0, 10)
    y = np.where(rng.random(N) < 0.05 - 0.03 * t, rng.choice([98, 99], N), y)
    return pd.DataFrame({"x": x, "t": t, "y": y})


def test_codes_for_no_answer_are_refused_and_both_cures_work():
    frame, cause = survey(), "runs from 0 to .* 98, 99.*no answer"
    for options in ({}, {"missing_outcome": "at_random"}):
        with pytest.raises(ValueError, match=f"'y' {cause}"):
            estimate(frame, **QUICK, **options)
    with pytest.raises(ValueError, match=cause):
        LinearDRLearner(**nuisance_models(CATR(text=None))).fit(frame.y, frame.t, W=frame[["x"]])
    gaps = frame.assign(y=frame.y.mask(frame.y.isin([98, 99])))
    assert_near(estimate(gaps, missing_outcome="at_random", **QUICK), 1)
    np.testing.assert_allclose(
        read_outcome(frame.y.astype(float) + 1e-6).values, frame.y, atol=1e-5
    )


@pytest.mark.parametrize(
    ("scale", "codes"),
    [
        (range(2), [9]),
        (range(1, 6), [7, 9]),
        (range(11), [-9, -8]),
        (range(31), [77, 88, 99]),
        (range(101), [999]),
        (np.linspace(16, 45, 200), [np.float32(99.9)]),
        (np.linspace(-3, 3, 200), [-999]),
    ],
)
def test_other_codes_for_no_answer(scale, codes):
    values = pd.Series([*scale] * 20 + codes * 6, dtype=float)
    with pytest.raises(ValueError, match=f"{6 * len(codes)} rows have"):
        read_outcome(values)


def test_real_tails_are_not_taken_for_codes():
    rng = np.random.default_rng(0)
    for n in [50, 300, 3000] * 20:
        for values in [
            rng.poisson(2.5, n),
            rng.negative_binomial(0.3, 0.05, n),
            rng.zipf(2, n),
            rng.lognormal(6, 2, n).round() * (rng.random(n) < 0.3),
            rng.lognormal(7, 1, n).round().clip(max=9999),
            rng.normal(80, 10, n).round().clip(max=99),
            rng.choice([0, 19, 49, 99], n),
            rng.choice([0, 99], n),
            np.r_[rng.integers(11, size=n), 999],
        ]:
            np.testing.assert_array_equal(read_outcome(pd.Series(values)).values, values)


def test_a_refuter_may_repeat_a_real_outlier():
    frame = survey().query("y < 11").head(200).reset_index(drop=True)
    frame.loc[0, "y"] = 999
    analysis = Analysis(frame, **QUICK)
    refit = analysis.estimate.estimator.get_new_estimator_object(analysis.estimand)
    resample = frame.iloc[[0, 0, *range(200)]]
    assert refit.fit(resample).estimate_effect(resample).diagnostics.rows.outcome.max() == 999


def trial():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=300), rng.integers(2, size=300)
    death, lost = rng.exponential([10 * np.exp(t), np.full(300, 30)])
    return pd.DataFrame({"x": x, "t": t, "y": np.minimum(death, lost), "CNSR": 1 * (lost < death)})


@pytest.mark.parametrize("name", ["CNSR", "os_cnsr", "isCensored", "cens", "alive"])
def test_a_censoring_flag_is_not_taken_for_the_event(name, no_training):
    frame = trial().rename(columns={"CNSR": name})
    for event in (name, frame[name], frame[name] == 1):
        with pytest.raises(ValueError, match=f"'{name}' is named like a censoring flag"):
            estimate(frame, confounders=["x"], event=event, horizon=10, **QUICK)


def test_a_censoring_flag_turned_round_gives_the_right_effect():
    frame = trial().assign(not_censored=lambda rows: rows.CNSR == 0)
    by_series, by_name = (
        estimate(frame, confounders=["x"], event=event, horizon=10, **QUICK)
        for event in (frame.CNSR == 0, "not_censored")
    )
    assert by_series.value == by_name.value
    assert_near(by_name, 10 * np.e * (1 - np.exp(-1 / np.e)) - 10 * (1 - 1 / np.e), widest=0.5)
    ratio = by_name.contrasts("hazard_ratio").iloc[0]
    assert ratio.ci_low < 1 / np.e < ratio.ci_high < 1
    with pytest.raises(ValueError, match="A hazard ratio needs a time to an event"):
        estimate(frame, confounders=["x"], **QUICK).contrasts("hazard_ratio")
    with pytest.raises(ValueError, match=r'"ratio" \(of risks') as error:
        by_name.contrasts("risk_ratio")
    assert "Did you mean" not in str(error.value)
