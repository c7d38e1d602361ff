"""Data as people hold it gives the answer that clean data gives, through both hosts."""

import unicodedata
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from econml.dr import LinearDRLearner

from dowhy_text import CATR, CTAM, nuisance_models
from dowhy_text.datasets import make_notes
from dowhy_text.text.encoders import DEFAULT_ENCODER
from tests.conftest import build_encoder
from tests.helpers import DEFAULTS, assert_near, confounded, estimate, filler


def clean():
    frame = make_notes(400, random_state=3).frame
    frame["note"] = frame.note.str.replace("cellulitis", "érysipèle").where(
        frame.index % 17 > 0, ""
    )
    days = pd.to_timedelta(np.arange(400) * 7 % 90, unit="D")
    return frame.assign(
        age=frame.age.where(frame.index % 23 > 0), seen=pd.Timestamp("2020-01-01") + days
    )


def through(host, frame):
    treated, control = (frame.t.iloc[np.argmax(clean().t == arm)] for arm in (1, 0))
    if host != "econml":
        call = {"treatment_value": treated, "control_value": control}
        return estimate(frame, host, n_folds=2, n_repeats=1, call=call).value
    halves = np.arange(200), np.arange(200, 400)
    learner = LinearDRLearner(**nuisance_models(CATR(**DEFAULTS)), cv=[halves, halves[::-1]])
    w = frame.drop(columns=["t", "y"])
    w = w.astype(object).where(w.notna(), None)  # EconML itself refuses NaN and pd.NA
    return learner.fit(frame.y, frame.t, W=w).ate(T0=control, T1=treated)


@cache
def reference(host):
    return through(host, clean())


FORMS = {
    "object text": lambda f: f.astype({"note": object}),
    "string text": lambda f: f.astype({"note": "string[python]"}),
    "arrow": lambda f: f.astype(
        {"note": pd.ArrowDtype(pa.string()), "age": "double[pyarrow]", "y": "double[pyarrow]"}
    ),
    "category": lambda f: f.astype({"note": "category", "site": "category"}),
    "missing notes": lambda f: f.assign(note=f.note.astype(object).where(f.note != "", None)),
    "NA notes": lambda f: f.assign(note=f.note.astype("string").replace("", pd.NA)),
    "upper case": lambda f: f.assign(
        note=f.note.str.upper(), site=f.site.where(f.index % 2 == 0, f.site.str.upper() + " ")
    ),
    "white space": lambda f: f.assign(note=" " + f.note.str.replace(" ", "\u00a0\r\n\t")),
    "decomposed": lambda f: f.assign(note=[unicodedata.normalize("NFD", note) for note in f.note]),
    "no accents": lambda f: f.assign(
        note=f.note.where(f.index % 2 == 0, f.note.str.replace("érysipèle", "erysipele"))
    ),
    "bool t": lambda f: f.astype({"t": bool}),
    "float t": lambda f: f.astype({"t": float}),
    "nullable": lambda f: f.astype({"t": "Int64", "age": "Int64", "y": "Float64"}),
    "nullable bool t": lambda f: f.astype({"t": "boolean"}),
    "labelled t": lambda f: f.assign(t=f.t.map({1: "drug", 0: "placebo"})),
    "category t": lambda f: f.assign(t=f.t.map({1: "drug", 0: "placebo"}).astype("category")),
    "string index": lambda f: f.set_axis([f"r{400 - i}" for i in f.index]),
    "constant index": lambda f: f.set_axis(np.zeros(400)),
    "multi-index": lambda f: f.set_axis(pd.MultiIndex.from_product([range(20), range(20)])),
    "numbers as strings": lambda f: f.assign(age=f.age.astype("string").fillna(" ")),
    "dates as strings": lambda f: f.assign(seen=f.seen.dt.strftime("%Y-%m-%d")),
    "dates with a zone": lambda f: f.assign(seen=f.seen.dt.tz_localize("Asia/Tokyo")),
    "constant columns": lambda f: f.assign(one=1, same="x", empty=np.nan),
}


@pytest.mark.parametrize(
    ("form", "host"),
    # CTAM reads its input with CATR's code. Only its matches have labels of their own.
    [*product(FORMS, ["catr", "econml"]), *product(["labelled t", "multi-index"], ["ctam"])],
)
def test_same_answer(host, form):
    frame = FORMS[form](clean())
    original = frame.copy()
    assert through(host, frame) == pytest.approx(reference(host), rel=1e-6)
    pd.testing.assert_frame_equal(frame, original)


@pytest.mark.parametrize("host", ["catr", "ctam", "econml"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e7, 1e9)])
def test_any_scale_of_outcome(host, scale, shift):
    frame = clean()
    assert through(host, frame.assign(y=frame.y * scale + shift)) / scale == pytest.approx(
        reference(host), rel=1e-4
    )


def test_row_order_moves_it_by_no_more_than_fold_noise(analysis, frame):
    shuffled = estimate(
        frame.sample(frac=1, random_state=0), analysis.name.removeprefix("backdoor.")
    )
    assert abs(shuffled.value - analysis.estimate.value) < shuffled.get_standard_error()


def test_the_same_word_in_two_text_columns_keeps_its_two_meanings():
    own, family = np.random.default_rng(5).random((2, 1500)) < 0.4
    frame = confounded(filler(1500) + np.where(own, " gout", ""), own)
    frame["relatives"] = filler(1500, seed=1) + np.where(family, " gout", "")
    result = estimate(frame, text=["note", "relatives"])
    assert_near(result, 1)
    assert result.rationale.top(1).phrase[0] == "gout (column 1)"


@pytest.mark.parametrize("host", ["catr", "econml"])
def test_ambiguous_columns_are_named(host):
    frame = clean()
    with pytest.raises(ValueError, match="If it is an ID"):
        through(host, frame.assign(mrn=[f"P{i}" for i in frame.index]))
    with pytest.warns(UserWarning, match="looks like a row ID"):
        through(host, frame.assign(row=frame.index + 1000))
    with pytest.raises(ValueError, match="either way round"):
        through(host, frame.assign(seen=[f"{i % 12 + 1}/{i % 7 + 1}/2021" for i in frame.index]))
    with pytest.raises(ValueError, match="mostly numbers"):
        through(host, frame.assign(dose=[f"{i % 50},5" if i else "<1" for i in frame.index]))


def test_german_compounds():
    rng = np.random.default_rng(5)
    flag = rng.random(1200) < 0.4
    organs = rng.choice(["Lungen", "Nieren", "Blasen", "Gefäß", "Herzmuskel", "Hirnhaut"], 1200)
    result = estimate(
        confounded(filler(1200) + " " + organs + np.where(flag, "entzündung", "befund"), flag)
    )
    assert_near(result, 1)
    assert result.rationale.top(6).phrase.str.contains("entzündung$|befund$").all()


@pytest.mark.parametrize(
    ("letters", "confounder"),
    [
        ("患者今日入院发热咳嗽检查正常治疗", "肺炎"),
        ("患者今日入院発熱のはがをです", "インフルエンザ"),
    ],
)
@pytest.mark.parametrize("kind", [CATR, CTAM])
def test_scripts_without_spaces(tmp_path, letters, confounder, kind):
    rng = np.random.default_rng(5)
    flag = rng.random(800) < 0.4
    halves = [pd.Series(map("".join, rng.choice(list(letters), (800, 12)))) for _ in range(2)]
    frame = confounded(halves[0] + np.where(flag, confounder, "患者") + halves[1], flag)
    with pytest.raises(ValueError, match=r"cannot read .*multilingual"):
        estimate(frame, encoder=DEFAULT_ENCODER)
    known = "".join(sorted(set(unicodedata.normalize("NFD", letters + confounder))))
    result = estimate(frame, kind.__name__.lower(), encoder=build_encoder(tmp_path, known))
    assert_near(result, 1)
    assert result.rationale.top(1).phrase[0] == confounder
