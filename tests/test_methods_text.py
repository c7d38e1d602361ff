import re

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from tests.helpers import estimate

OPTIONAL = ["clustered", "weights were", "removed from", "competing", "was known", "matching"]


def table_alone(page):
    return float(re.search(r"table alone, the estimate is (\S+)", page)[1])


def test_the_paragraph_says_what_was_done_and_cites_only_that(catr, ctam):
    text = catr.estimate.methods_text()
    assert "age, site and the free text in note" in text and "1,200 rows" in text
    assert not any(words in text for words in [*OPTIONAL, "Yao", "cellulitis", "also read by"])
    assert "Zhang L, Cai H (2025)" in text and "Yao L," in ctam.estimate.methods_text()


def test_options_and_designs_add_their_sentences(frame):
    rng, frame = np.random.default_rng(0), frame[:500]
    frame = frame.assign(y=rng.exponential(50, 500), t=rng.integers(2, size=500))
    options = {"groups": np.arange(500) // 2, "sample_weight": frame.age, "propensity": 0.5}
    options |= {"event": rng.integers(3, size=500), "cause": 1, "horizon": 40, "time_unit": "days"}
    text = estimate(frame, exclude=["gout"], n_folds=2, n_repeats=1, **options).methods_text()
    assert all(words in text for words in [*OPTIONAL[:-1], "ended at 40 days", "in 2 folds"])
    assert "gout" not in text and "identical documents" not in text


def test_the_report_compares_with_the_table_alone_and_counts_blank_notes(frame):
    frame = frame[:500].assign(note=frame.note[:500].mask(frame.index[:500] < 17))
    page = estimate(frame, n_folds=3).report()
    alone = estimate(frame.drop(columns="note"), text=None, n_folds=3).value
    assert table_alone(page) == pytest.approx(alone, abs=0.05)
    assert "without any text: 17 of 500" in page and "The 17 without any text were kept" in page


@pytest.mark.parametrize("table", [["age"], []])
def test_the_table_alone_does_not_borrow_the_texts_model_of_missing_outcomes(frame, table):
    ill = frame.note.str.contains("frail|bound|itis")
    lost = np.random.default_rng(0).random(len(frame)) < 0.05 + 0.65 * ill * frame.t
    frame["y"] = frame.y.mask(lost)
    result = estimate(frame[["note", "t", "y", *table]], missing_outcome="at_random", n_folds=2)
    complete_cases = frame.groupby("t").y.mean().diff().iloc[1]
    assert result.contrast.unadjusted.value > complete_cases + 0.6
    assert table_alone(result.report()) == pytest.approx(complete_cases, abs=0.3)
    assert "(allowing for missing outcomes)" in str(result)


def test_the_paragraph_counts_the_rows_that_the_effect_is_about(frame):
    frame = frame[:400].assign(age=frame.age[:400].mask(frame.index[:400] < 40))
    target = {"target_units": lambda rows: rows.index >= 100}
    result = estimate(frame, "ctam", call=target, caliper=0.3, n_neighbors=2, n_folds=2)
    text, left_out = result.methods_text(), len(result.matches.left_out)
    assert "in 300 of 400 rows" in text and "Missing values in age (10%)" in text
    assert "at most 2 in each arm, with regression" in text and f"left out {left_out} of" in text


def test_the_paragraph_names_a_users_learner_and_no_local_path(frame, encoder):
    frame = frame[:400].assign(y=np.sin(frame.age[:400] / 3))
    result = estimate(
        frame, learner=DecisionTreeRegressor(random_state=0), contextual=True, n_folds=2
    )
    assert "DecisionTreeRegressor" in result.methods_text()
    assert encoder not in result.methods_text() + str(result)


def test_without_an_estimate_the_paragraph_claims_no_interval(frame):
    frame = frame[:400].assign(note=frame.note[:400] + np.where(frame.t[:400], " Treated.", ""))
    with pytest.warns(UserWarning):
        text = estimate(frame, n_folds=2, n_repeats=1).methods_text()
    assert "No estimate is given" in text and "interval" not in text
