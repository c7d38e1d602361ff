"""`include` and `exclude`, with labels as the rationale writes them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from econml.dr import LinearDRLearner
from hypothesis import given
from hypothesis import strategies as st

import dowhy_text
from dowhy_text import CATR, explain, nuisance_models
from dowhy_text.text.corpus import Corpus
from dowhy_text.text.encoder_id import EncoderId
from dowhy_text.text.exclusion import exclusions_of
from dowhy_text.text.keys import key_of_label
from dowhy_text.text.rules import Reading
from tests.helpers import confounded, estimate, filler

QUICK = {"n_folds": 2, "n_repeats": 1}
IDLE = ["Gout", "back pain", "nausea (negated)", "[number] year old"]


def labs(n=700, **strengths):
    lactate = np.random.default_rng(1).normal(4, 1, n).round(1)
    return confounded(filler(n) + [f". Lactate {own}." for own in lactate], lactate, **strengths)


@pytest.mark.parametrize("method", ["catr", "ctam"])
def test_included_terms_are_used_in_every_fold_listed_and_saved(frame, method, tmp_path):
    result = estimate(frame[:600], method, include=IDLE, **QUICK)
    top = result.rationale.top(1).query("channel == 'included'")
    assert set(top.phrase) == {term.lower() for term in IDLE} and (top.folds == 1).all()
    assert all(term.lower() in str(result) and term.lower() in result.report() for term in IDLE)
    result.save(tmp_path / "model")
    rows, model = frame[600:620], dowhy_text.load(tmp_path / "model")
    pd.testing.assert_frame_equal(model.predict(rows), result.model.predict(rows))
    plain, gouty = (model.predict(rows.assign(note=f"{word}.")) for word in ("eczema", "gout"))
    assert (plain != gouty).all(axis=None)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("term", ["night", "lactate [number]"])
def test_an_included_instrument_is_not_set_aside(term):
    night = np.arange(700) % 2
    frame = confounded(filler(700) + np.where(night, " night", ""), night, 0, 0, to_treatment=6)
    frame = frame if term == "night" else labs(to_outcome=0, to_treatment=4)
    assert term in estimate(frame, **QUICK).rationale.set_aside.phrase.tolist()
    result = estimate(frame, include=term, **QUICK)
    assert result.rationale.set_aside.empty and result.diagnostics.rows.propensity.std() > 0.3


def test_a_label_can_be_pasted_into_either_option():
    frame = labs(to_outcome=1, to_treatment=1)
    label = estimate(frame, **QUICK).rationale.top(1).phrase
    assert label.tolist() == ["lactate [number]"]
    kept, hidden = (estimate(frame, **QUICK, **{own: label}) for own in ("include", "exclude"))
    assert kept.value == pytest.approx(1, abs=0.3) and hidden.value > 1.6
    assert kept.rationale.top(1).importance[0] > 0.3
    assert b"lactate" not in pickle.dumps(hidden.model) and "lactate" not in hidden.report()


@pytest.mark.parametrize(
    ("label", "left"),
    [
        ("fever (negated)", "denies chills fever lactate 4.2 pulse 90"),
        ('fever (not after "denies")', "denies fever chills lactate 4.2 pulse 90"),
        ("lactate [number]", "denies fever chills fever pulse 90"),
        ('fever (after "absent")', "denies fever chills fever lactate 4.2 pulse 90"),
    ],
)
def test_excluding_a_label_hides_only_what_it_names(label, left):
    reading = Reading(EncoderId("unused"), exclusions_of([label]))
    corpus = Corpus(["Denies fever, chills. Fever. Lactate 4.2, pulse 90"], reading)
    assert " ".join(filter(None, (corpus.words[i] for i in corpus.ids))) == left
    assert corpus.n_absent_exclusions == ("absent" in label)


@given(st.integers(0, 10**6))
def test_any_label_names_its_phrase_and_excluding_it_leaves_no_mention(study, draw):
    texts, reading = study.frame.note[:60].tolist(), Reading(EncoderId("unused"))
    corpus = Corpus(texts, reading)
    common = np.flatnonzero(corpus.phrases.present().sum(axis=0))
    key = corpus.key(common[draw % len(common)])
    assert key_of_label(corpus.label(key)) == key
    hidden = Corpus(texts, Reading(reading.encoder, exclusions_of(corpus.label(key))))
    assert not hidden.mentions([key]).nnz


def test_include_through_econml(frame, encoder):
    data = {"Y": frame.y[:500], "T": frame.t[:500], "W": frame[["note"]][:500]}
    learner = LinearDRLearner(**nuisance_models(CATR(encoder=encoder, include=["gout"])))
    top = explain(learner.fit(**data), **data).rationale.top(3).set_index("phrase")
    assert top.loc["gout", ["channel", "folds"]].tolist() == ["included", 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include": ["gout", "leprosy"]}, r"\['leprosy'\] of include never occur in \['note'\]"),
        ({"include": ["back pain"], "exclude": ["PAIN"]}, "back pain.* exclude hides"),
        ({"include": "gout (negated)", "exclude": "gout (negated)"}, "exclude hides"),
        ({"include": 'nausea (after "denies")', "exclude": "denies"}, "exclude hides"),
        ({"include": "hay", "exclude": "hay fever"}, "never occur .* outside what exclude"),
        ({"include": ["serum lactate [number]"]}, "one word before it"),
        ({"include": [3]}, "include takes words and phrases"),
        ({"include": pd.DataFrame({"phrase": ["gout"]})}, r"top\(\).phrase"),
        ({"include": "gout", "text": None}, "needs a text column"),
        ({"include": "gout", "preset": "paper"}, "Drop it, or include"),
    ],
)
def test_terms_that_cannot_be_included(frame, no_training, options, message):
    with pytest.raises(ValueError, match=message):
        estimate(frame[:200], **options)
