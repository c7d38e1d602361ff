import re

import numpy as np
import pytest

from tests.helpers import estimate

OPTIONAL = ["clustered", "weights were", "removed from", "competing", "was known", "matching"]


def test_the_paragraph_says_what_was_done_and_cites_only_that(catr, ctam):
    text = catr.estimate.methods_text()
    assert "age, site and the free text in note" in text and "1,200 rows" in text
    assert not any(words in text for words in [*OPTIONAL, "Yao", "cellulitis", "also read by"])
    assert "Zhang L, Cai H." in text and "Yao L," in ctam.estimate.methods_text()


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
    shown = float(re.search(r"table alone, the estimate is (\S+)", page)[1])
    assert shown == pytest.approx(alone, abs=0.05)
    assert "without any text: 17 of 500" in page and "The 17 without any text were kept" in page
