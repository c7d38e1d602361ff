"""What a paper needs: Table 1, outcomes by arm, subgroups, and a page that clinicians can read."""

import base64
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dowhy_text
from dowhy_text import CATR, discover_phrases
from dowhy_text.datasets import make_notes
from dowhy_text.results.phrase_tables import in_proportion
from tests.helpers import Analysis, confounded, estimate, filler

QUICK = {"n_folds": 2, "n_repeats": 1}


@pytest.fixture(scope="module")
def clinical(encoder):
    frame, rng = make_notes(800, binary=True).frame, np.random.default_rng(0)
    weight = pd.Series(rng.normal(80, 9, 800).round(1)).mask(frame.index % 10 == 0)
    frame = frame.assign(
        weight=weight,
        site=frame.site.str.title().mask(frame.index == 0, "Wolstenholme"),
        female=rng.random(800) < 0.5,
        admitted=pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 99, 800), "D"),
    )
    return frame, estimate(frame, score="or", include=["gout", "[number] year"], **QUICK)


def test_table_one_matches_plain_pandas(clinical):
    frame, result = clinical
    table, weights = result.diagnostics.table_one, result.diagnostics.rows.weight
    expected = {
        "weight": frame.weight,
        "weight is missing": frame.weight.isna(),
        "female": frame.female,
        "admitted": (frame.admitted - pd.Timestamp(0)).dt.days,
        '"gout"': frame.note.str.contains("gout"),
        '"[number] year"': frame.age,
        **{f"site = {site}": frame.site == site for site in ("City", "County", "University")},
    }
    for name, values in expected.items():
        arms, row = values.astype(float).dropna().groupby(frame.t), table.loc[name]
        after = arms.apply(lambda own: np.average(own, weights=weights[own.index]))
        assert [row.control_before, row.treated_before] == pytest.approx(arms.mean().tolist())
        assert [row.control_after, row.treated_after] == pytest.approx(after.tolist())
        assert row.treated_sd_before == pytest.approx(arms.std()[1])
        assert row.smd_after == pytest.approx(after.diff()[1] / np.sqrt(arms.var().mean()))
    assert table.treated_rows["female"] == frame.female[frame.t == 1].sum()
    assert "site = (other)" in table.index and not table.index.str.contains("Wolsten").any()


def test_events_and_risks_by_arm(clinical, catr, frame):
    binary, result = clinical
    plain = binary.groupby("t").y.agg(["size", "sum", "mean"]).iloc[::-1]
    np.testing.assert_allclose(result.diagnostics.outcomes[["rows", "events", "risk"]], plain)
    diagnostics = catr.estimate.diagnostics
    assert diagnostics.outcomes["mean"]["1"] == pytest.approx(frame.y[frame.t == 1].mean())
    weighted = diagnostics.outcomes.weighted_mean
    by_weights = replace(catr.estimate.contrast.without_extrapolation, score_name="ipw")
    assert weighted["1"] - weighted["0"] == pytest.approx(by_weights.score.value)


def test_the_page_names_the_scale_and_software_and_never_says_or(clinical, encoder):
    result = clinical[1]
    page = result.report()
    figures = b"".join(map(base64.b64decode, re.findall('base64,(.*?)"', page))).decode()
    words = re.sub('base64,.*?"', "", page) + figures + str(result)
    assert not re.search(r"\bOR\b|>or<", words) and "or" in result.diagnostics.estimators.index
    wanted = ["Risk difference", "percentage points", "Table 1", "2021-02-", "outcome regression"]
    assert all(part in page for part in [*wanted, f"dowhy_text {dowhy_text.__version__}"])
    facts = result.design()
    assert facts["Seed"] == "0" and facts["Encoder"].startswith("encoder") and encoder not in page


@pytest.mark.filterwarnings("ignore")
def test_a_small_arm_is_as_visible_as_a_large_one(frame):
    rare = frame.assign(t=1 * (np.random.default_rng(0).random(len(frame)) < 0.06))
    diagnostics = estimate(rare.drop(columns="note"), text=None, **QUICK).diagnostics
    for kind in ("overlap", "weights"):
        arms = [own for axes in diagnostics.plot(kind).axes for own in axes.containers]
        assert [abs(own.datavalues.sum()) for own in arms] == pytest.approx([1, 1])


def test_a_minor_channel_gets_few_of_the_bars():
    table = pd.DataFrame({"channel": ["phrases"] * 6 + ["document"] * 30 + ["included"]})
    minor, major = (
        in_proportion(table, pd.Series({"phrases": 1 - share, "document": share}), 20)
        for share in (0.01, 0.99)
    )
    assert minor.channel.value_counts().to_dict() == {"phrases": 6, "document": 1, "included": 1}
    assert (major.channel == "document").sum() == 19


@pytest.mark.parametrize("share", [0.15, 0.4])
def test_patients_who_are_never_treated_are_a_problem_of_overlap(share):
    hospice = np.arange(900) < 900 * share
    frame = confounded(filler(900) + np.where(hospice, " hospice", ""), hospice, to_treatment=0)
    frame = frame.assign(t=frame.t * ~hospice, y=frame.y - frame.t * hospice)
    with pytest.warns(UserWarning) as caught:
        analysis = Analysis(frame, **QUICK)
    result, logged = analysis.estimate, " ".join(str(own.message) for own in caught)
    assert result.diagnostics.never_treated.phrase.tolist() == ["hospice"]
    assert result.diagnostics.giveaways.empty and np.isnan(result.value) == (share > 0.25)
    assert "lack of overlap" in logged and "hospice" not in logged
    assert "exclude" not in logged + str(result) + result.report()
    on_treated = analysis.again(target_units="att")
    assert not on_treated.diagnostics.concerns() and on_treated.value == pytest.approx(1, abs=0.25)


def test_effects_by_a_phrase_or_a_series(catr, frame):
    result, has = catr.estimate, frame.note.str.contains("cellulitis")
    by_phrase = result.effects_by("Cellulitis")
    assert by_phrase.rows.to_dict() == has.value_counts().to_dict()
    assert by_phrase.effect[True] == pytest.approx(
        catr.again(target_units=lambda rows: rows.note.str.contains("cellulitis")).value
    )
    np.testing.assert_array_equal(result.effects_by(has[::-1]), by_phrase)
    np.testing.assert_array_equal(result.effects_by("[number] year"), result.effects_by("age"))
    assert result.effects_by([has, "site", "gout"]).index.names == ["note", "site", "gout"]
    for by, message in [
        ("sight", "neither a column nor a phrase"),
        (has[:10], "the data's index"),
        (frame.y > 0, "made from 'y'"),
        ("note", "Cannot split"),
    ]:
        with pytest.raises(ValueError, match=message):
            result.effects_by(by)


def test_discovery_finds_a_modifier_and_not_the_confounder(encoder):
    sick, responds = np.random.default_rng(2).random((2, 2000)) < [[0.4], [0.15]]
    texts = filler(2000) + np.where(sick, " sepsis", "") + np.where(responds, " mutation", "")
    frame = confounded(texts, sick, to_treatment=1)
    y = frame.y + 2 * responds * (frame.t - 0.5)  # so that it does not predict the outcome
    features, _ = discover_phrases(y, frame.t, frame[["note"]], method=CATR(encoder=encoder), k=1)
    assert features.phrases == ["mutation"]
