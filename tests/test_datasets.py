import numpy as np
import pandas as pd
import pytest

from dowhy_text.datasets import make_notes, simulate
from tests.helpers import assert_near, estimate, topical


def test_notes_are_seeded_and_their_truth_is_true():
    study = make_notes(40_000, effect=2)
    t, y, g = study.frame.t, study.frame.y, study.propensity
    assert study.ate == pytest.approx(2)
    assert np.average(y, weights=t / g) - np.average(y, weights=(1 - t) / (1 - g)) == pytest.approx(
        2, abs=0.15
    )
    pd.testing.assert_frame_equal(make_notes(50).frame, make_notes(50).frame)


@pytest.mark.parametrize(
    "options", [{}, {"phrases": ["Back pain", "gout"]}, {"confounding": "topics"}, {"binary": True}]
)
def test_simulation_on_own_text_is_confounded_and_recoverable(frame, options):
    study = simulate(
        topical().note if "confounding" in options else frame.note, treated_share=0.3, **options
    )
    result = estimate(study.frame)
    assert study.propensity.mean() == pytest.approx(0.3)
    assert result.contrast.unadjusted.value - study.ate > 3 * result.get_standard_error()
    assert_near(result, study.ate, widest=0.25)


def test_absent_phrases_are_refused(frame):
    with pytest.raises(ValueError, match="never occur"):
        simulate(frame.note, phrases=["zebra"])
