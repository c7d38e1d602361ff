import io
import re
import warnings
from dataclasses import replace

import numpy as np
import pytest
from econml.dr import LinearDRLearner

from dowhy_text import CATR, nuisance_models
from dowhy_text.channels.base import Finding
from dowhy_text.datasets import make_notes
from dowhy_text.results.diagnostics import PLOTS
from dowhy_text.results.rationale import Rationale
from tests.helpers import Analysis, confounded, estimate, filler, topical, without

both = pytest.mark.parametrize("method", ["catr", "ctam"])


def test_balance_and_links_match_plain_pandas(analysis, frame):
    diagnostics, groups = analysis.estimate.diagnostics, frame.groupby("t").age
    before = groups.mean().diff()[1] / np.sqrt(groups.var().mean())
    assert diagnostics.balance.before["age"] == pytest.approx(before)
    assert diagnostics.balance.after.abs().max() < 0.15 < before
    assert (
        diagnostics.word_balance.after.abs().mean()
        < 0.5 * diagnostics.word_balance.before.abs().mean()
    )
    has = frame.note.str.contains("cellulitis")
    row = analysis.estimate.rationale.top(10).set_index("phrase").loc["cellulitis"]
    assert row.documents == has.sum()
    assert row.treatment_link == pytest.approx(frame.t[has].mean() - frame.t[~has].mean())
    assert (
        diagnostics.agreement > 0.8 and diagnostics.giveaways.empty and not diagnostics.concerns()
    )
    assert (
        diagnostics.extreme_propensity_share
        == (~diagnostics.rows.propensity.between(0.03, 0.97)).mean()
    )


@both
@pytest.mark.usefixtures("one_repeat")
def test_text_that_fixes_the_treatment_gives_no_number_until_excluded(frame, method):
    frame["note"] += np.where(frame.t == 1, " Started on fluids.", "")
    with pytest.warns(UserWarning) as caught:
        result = estimate(frame, method)
    assert np.isnan(result.value) and np.isnan(result.cate_estimates).all()
    assert "the encoder was not run" in result.design()["Read"]
    assert result.get_confidence_intervals().tolist() == [-np.inf, np.inf]
    assert result.diagnostics.giveaways.phrase.tolist() == ["started on fluids"]
    assert all(
        part in str(result) for part in ("not identified", '"started on fluids"', "exclude=")
    )
    logged = " ".join(str(warning.message) for warning in caught)
    assert "not identified" in logged and "fluids" not in logged
    assert "not identified" in result.report()
    assert estimate(frame, method, exclude=["started on fluids"]).value == pytest.approx(1, abs=0.2)


def test_econml_refuses_when_overlap_has_collapsed(frame, encoder):
    notes = (frame.note + np.where(frame.t == 1, " Started on fluids.", "")).to_frame()
    with (
        pytest.warns(UserWarning, match="gives away"),
        pytest.raises(ValueError, match="not identified"),
    ):
        LinearDRLearner(**nuisance_models(CATR(encoder=encoder))).fit(frame.y, frame.t, W=notes)


def test_a_partial_giveaway_is_named_and_does_no_harm(frame):
    frame["note"] += np.where((frame.t == 1) & (frame.index % 2 == 0), " Bolus given.", "")
    with pytest.warns(UserWarning, match="gives away the treatment"):
        assert estimate(frame).value == pytest.approx(1, abs=0.2)


def test_text_that_gives_away_the_outcome():
    frame = make_notes(800, binary=True).frame
    with pytest.warns(UserWarning, match="gives away the outcome"):
        result = estimate(frame.assign(note=frame.note + np.where(frame.y == 1, " Expired.", "")))
    assert np.isnan(result.value)
    assert result.diagnostics.giveaways.loc[0, ["phrase", "gives_away"]].tolist() == [
        "expired",
        "outcome",
    ]


@pytest.mark.filterwarnings("ignore")
def test_rows_without_counterparts_spoil_only_the_targets_that_hold_them(encoder):
    flag = np.arange(1500) % 5 < 2
    frame = confounded(filler(1500) + np.where(flag, " sepsis", ""), flag, to_treatment=0)
    frame = frame.assign(t=frame.t | flag, y=frame.y + (1 - frame.t) * flag)
    with pytest.raises(ValueError, match="not identified"):
        LinearDRLearner(**nuisance_models(CATR(encoder=encoder))).fit(
            frame.y, frame.t, W=frame[["note"]]
        )
    analysis = Analysis(frame)
    assert np.isnan(analysis.estimate.value)
    assert analysis.again(target_units="atc").value == pytest.approx(1, abs=0.25)


def test_interpret_and_notebook_display(analysis, capsys):
    analysis.estimate.interpret()
    assert re.search(r"y is on average [\d.]+ higher", capsys.readouterr().out)
    assert "cellulitis" in analysis.estimate._repr_html_()


def test_highlight(catr):
    page = catr.estimate.rationale.highlight("Likely <b>CELLULITIS</b>&lt;/x> & gout")._repr_html_()
    assert re.fullmatch(r"Likely <mark [^>]+>CELLULITIS</mark>&lt;/x&gt; &amp; gout", page)


@both
@pytest.mark.usefixtures("one_repeat")
def test_report_is_self_contained_and_text_stays_text(frame, tmp_path, method):
    nasty = "<script>alert(1)</script> $x^$"
    frame = frame[:500].rename(columns={"age": "$x^$ <i>"})
    frame = frame.assign(
        note=frame.note + nasty, site=frame.site + "<script>", t=frame.t.map({1: nasty, 0: "_b"})
    )
    analysis = Analysis(
        frame.set_axis([f"<u>{i}" for i in frame.index]),
        method,
        text="note",
        call={"treatment_value": nasty, "control_value": "_b"},
    )
    result = analysis.estimate
    refutations = [analysis.refute(), analysis.refute("random_common_cause", num_simulations=1)]
    page = result.report(tmp_path / "report.html", refutations=refutations)
    assert (tmp_path / "report.html").read_text("utf-8") == page
    assert (
        "Residual HSIC" in page
        and "random common cause" in page
        and ("Matches" in page) == (method == "ctam")
    )
    assert "year-old" not in page
    with_documents = result.report(documents=2)
    assert "year-old" in with_documents
    for html in (page, with_documents, result._repr_html_()):
        assert not re.search(r"<script|<i>|<u>|(src|href)=\"(?!data:)", html)
    for kind in PLOTS:
        result.diagnostics.plot(kind).savefig(io.BytesIO())


@pytest.mark.parametrize("case", ["topics", "nothing selected", "no text", "paper"])
@both
def test_every_kind_of_fit_can_be_reported(frame, method, case):
    frame, options = {
        "topics": (topical(400), {}),
        "nothing selected": (confounded(filler(300), np.zeros(300)), {}),
        "no text": (frame[:300].drop(columns="note"), {"text": None}),
        "paper": (frame[:300], {"preset": "paper"}),
    }[case]
    result = estimate(frame, method, n_folds=2, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert f"{result.value:.4g}" in result.report(documents=1)


def test_balance_covers_the_common_phrases_that_were_not_selected():
    frail = np.random.default_rng(3).random(1200) < 0.3
    frame = confounded(filler(1200) + np.where(frail, " frail", ""), frail, to_outcome=0.2)
    with without("search", "topics", "length"):
        result = estimate(frame, contextual=False, n_folds=2)
    diagnostics, has = result.diagnostics, frame.note.str.contains("frail")
    weights, by_arm = diagnostics.rows.weight, has.groupby(frame.t)
    shares = (has * weights).groupby(frame.t).sum() / weights.groupby(frame.t).sum()
    worst = diagnostics.phrase_balance.iloc[0]
    assert worst.name == "frail" and worst.beyond_chance and worst.documents == frail.sum()
    assert worst.after == pytest.approx((shares[1] - shares[0]) / np.sqrt(by_arm.var().mean()))
    assert len(diagnostics.phrase_balance) > 250 and result.rationale.top().empty
    assert "frail" in diagnostics.word_balance.index and '"frail"' in diagnostics.table_one.index
    for page in str(result), result.report():
        assert "1 of 301 common phrases, selected or not, differ" in page


def test_a_word_that_one_fold_selected_by_chance_is_left_out_of_the_rationale(catr, study):
    fit = catr.estimate.contrast.fit
    first, *others = fit.repeats[0].trained
    lucky = [Finding(word, "phrases", 1.0, 5.0) for word in ("gout", "night")]
    first = replace(first, choices=replace(first.choices, findings=first.choices.findings + lucky))
    fit = replace(fit, repeats=[replace(fit.repeats[0], trained=[first, *others])])
    listed = set(Rationale(replace(catr.estimate.contrast, fit=fit)).top(50).phrase)
    assert "gout" not in listed and listed >= {"night", *study.phrases}
