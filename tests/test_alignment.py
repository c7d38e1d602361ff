"""A Series is matched to the rows by its index, wherever one is taken."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dowhy_text import CATR, discover_phrases, residual_hsic_test
from dowhy_text.datasets import simulate
from dowhy_text.inputs.alignment import aligned
from tests.helpers import CONFOUNDERS, DEFAULTS, estimate, filler
from tests.test_hosts import QUICK, table


@given(st.permutations(range(8)), st.permutations(range(8)))
def test_any_order_of_either_gives_each_row_its_own_value(of_values, of_rows):
    values = pd.Series(np.array(of_values) * 10, of_values)
    assert aligned(values, pd.DataFrame(index=of_rows), "w").tolist() == [10 * i for i in of_rows]


@pytest.mark.parametrize("option", ["sample_weight", "groups", "event"])
def test_a_series_gives_what_its_columns_name_does_after_sorting(option):
    frame = table(600)
    columns = {"sample_weight": 1 + 8.0 * frame.old, "groups": frame.index // 3, "event": frame.old}
    frame = frame.assign(y=frame.y - frame.y.min(), given=columns[option])
    options = QUICK | ({"horizon": 8} if option == "event" else {})
    ordered = frame.sort_values("x")
    by_name, by_series = (
        estimate(ordered, confounders=["x"], **options, **{option: value}).summary
        for value in ("given", frame.given)
    )
    pd.testing.assert_frame_equal(by_series, by_name)


@pytest.mark.parametrize("index", [range(1000, 1300), [0, *range(299)]], ids=["other", "repeated"])
def test_an_index_that_cannot_be_matched_is_refused(no_training, index):
    with pytest.raises(ValueError, match=r"index of sample_weight.*to_numpy"):
        estimate(table(300), sample_weight=pd.Series(1.0, index), **QUICK)


def test_the_functions_match_by_index_too(frame):
    method, backwards = CATR(**DEFAULTS), frame[::-1]
    phrases = [
        discover_phrases(rows.y, rows.t, frame[CONFOUNDERS], method=method, k=2)[0].phrases
        for rows in (frame, backwards)
    ]
    assert phrases[0] == phrases[1]
    p_values = [
        residual_hsic_test(frame.note, rows.t, rows.y).p_value for rows in (frame, backwards)
    ]
    assert p_values[0] == p_values[1] < 0.01
    texts = filler(len(frame))
    studies = [simulate(texts, labels=rows.age).propensity for rows in (frame, backwards)]
    np.testing.assert_array_equal(*studies)
