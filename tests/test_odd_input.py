"""Odd input that must end in a clear error, or in none."""

import numpy as np
import pytest

from dowhy_text import CATR, TextRegressor
from tests.helpers import estimate

QUICK = {"n_folds": 2, "n_repeats": 1}


@pytest.mark.parametrize("options", [{}, {"method": "ctam", "contextual": True}], ids=str)
def test_three_groups_in_two_folds(study, options):
    result = estimate(study.frame, groups=np.arange(1200) % 3, **QUICK, **options)
    assert result.value == pytest.approx(study.ate, abs=0.3)
    assert "cellulitis" in result.rationale.top(10).phrase.tolist()


def test_a_column_of_arrays_is_named_if_it_is_used(frame, encoder):
    frame = frame[:200].assign(embedding=list(np.zeros((200, 4))))
    message = "Column 'embedding' holds ndarray values"
    with pytest.raises(ValueError, match=message):
        estimate(frame, text="note")
    with pytest.raises(ValueError, match=message):
        TextRegressor(CATR(text="note", encoder=encoder)).fit(frame[["note", "embedding"]], frame.y)
    with pytest.raises(ValueError, match="No column is obviously free text"):
        estimate(frame.drop(columns="note"), confounders=["age"])


def test_a_cache_folder_goes_unused_without_the_encoder(frame, tmp_path):
    options = QUICK | {"contextual": False}
    cached = estimate(frame[:200], cache_dir=tmp_path, **options)
    assert cached.value == estimate(frame[:200], **options).value and not any(tmp_path.iterdir())
