"""The channels account for the whole way from the unadjusted difference to the estimate."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tests.helpers import estimate, filler

QUICK = {"n_folds": 2, "n_repeats": 1}


def opposed(of_age, dosed=False, n=1500):
    """Gout raises the unadjusted difference, and age lowers it. Both raise the treatment."""
    rng = np.random.default_rng(7)
    gout, age, weight = rng.random(n) < 0.5, rng.normal(size=n), rng.uniform(0.2, 2, n)
    push = 2 * gout - 1 + age / 2
    t = rng.normal(push / 2) if dosed else 1 * (rng.random(n) < expit(push))
    notes = filler(n, length=6) + " " + np.where(gout, "gout", filler(n, seed=1, length=1))
    columns = {"note": notes, "age": age, "w": weight}
    return pd.DataFrame(columns).assign(t=t, y=rng.normal(4 * gout + of_age * age + t, 0.3))


@pytest.mark.parametrize("kind", ["plain", "weighted", "dose"])
def test_shares_keep_their_sign_and_add_up_to_the_adjustment(kind):
    frame = opposed(-1, dosed=kind == "dose")
    options = {"sample_weight": "w"} if kind == "weighted" else {}
    doses = {"treatment_value": 0.5, "control_value": 0.0} if kind == "dose" else {}
    result = estimate(frame, confounders=["note", "age"], call=doses, **QUICK, **options)
    channels, total = result.rationale.channels, result.contrast.unadjusted.value - result.value
    assert channels.adjustment.sum() == pytest.approx(total)
    np.testing.assert_allclose(channels.share, channels.adjustment / total)
    assert channels.share["phrases"] > 1.1 and channels.share["table"] < -0.1
    assert abs(channels.share.iloc[-1]) < 0.05
    assert f"({channels.share['phrases']:.0%} of the adjustment): gout" in str(result)
    if kind != "dose":
        weights = frame.w if options else pd.Series(1.0, frame.index)
        ages = (frame.age * weights).groupby(frame.t).sum() / weights.groupby(frame.t).sum()
        assert channels.adjustment["table"] == pytest.approx(ages[0] - ages[1], abs=0.02)


def test_channels_that_cancel_are_given_as_amounts():
    result = estimate(opposed(-4), confounders=["note", "age"], **QUICK)
    part = result.rationale.channels.adjustment["phrases"]
    assert part == pytest.approx(1.8, abs=0.2)
    assert f"({part:.3g} of a net adjustment of " in str(result)
    assert result.rationale.notable(1).phrase.tolist() == ["gout"]
