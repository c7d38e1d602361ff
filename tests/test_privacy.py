"""What users share holds no document, no excluded term, and no rare word that was not selected."""

import base64
import gc
import hashlib
import pickle
import re
import subprocess
import sys
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from econml.dml import LinearDML
from econml.dr import LinearDRLearner
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_predict

import dowhy_text
from dowhy_text import CATR, TextRegressor, explain, nuisance_models, residual_hsic_test
from dowhy_text.channels.quantities import Quantity
from dowhy_text.text import corpus as corpus_module
from dowhy_text.text import hidden
from dowhy_text.text.corpus import Corpus, read_corpus
from dowhy_text.text.encoder_id import EncoderId
from dowhy_text.text.exclusion import exclusions_of
from dowhy_text.text.rules import Reading
from dowhy_text.text.texts import Texts
from tests.helpers import Analysis, assert_near, confounded, filler, topical

EXCLUDED = ["Zbigniew Quarrington", "cholangitis", "88213457"]
SECRETS = ["zbigniew", "quarrington", "cholangitis", "88213457", "wolstenholme", "77120936"]
QUICK = {"n_folds": 2, "n_repeats": 1}


def with_names(frame):
    """Excluded names, and a name and a number in four notes that nobody thought to exclude."""
    rows = np.arange(len(frame))
    notes = frame.note + np.where(rows % 9 == 0, " Seen by Zbigniew Quarrington 88213457.", "")
    notes += np.where(rows < 4, " Wolstenholme 77120936 cholangitis", "")
    return frame.assign(note=notes)


def secrets_in(content):
    if isinstance(content, str):
        figures = re.findall('base64,(.*?)"', content)
        content = content.encode() + b"".join(map(base64.b64decode, figures))
    return [word for word in SECRETS if word.encode() in content.lower()]


@pytest.fixture(scope="module", params=["phrases", "topics"])
def named(request, study):
    frame = with_names(study.frame[:800] if request.param == "phrases" else topical(600))
    method = "ctam" if request.param == "phrases" else "catr"
    return frame, Analysis(frame, method, exclude=EXCLUDED, **QUICK)


def test_files_and_reports_name_nothing_excluded_or_rare(named, tmp_path):
    frame, analysis = named
    result, refutation = analysis.estimate, analysis.refute()
    result.save(path := tmp_path / "model")
    assert not secrets_in(path.read_bytes()) and not secrets_in(pickle.dumps(result.model))
    assert not secrets_in(result.report(refutations=[refutation]))
    assert "Excluded: 3 terms" in str(result)
    shaded = str(result.rationale.highlight(frame.note[9]))
    assert "Seen by ███ ███ ███." in re.sub("<.*?>", "", shaded)
    assert set(secrets_in(result.report(documents=60))) <= {"wolstenholme", "77120936"}


@pytest.mark.usefixtures("one_repeat")
def test_another_process_still_excludes_and_predicts_the_same(named, tmp_path):
    frame, analysis = named
    model, rows = analysis.estimate.model, frame[:20]
    model.save(tmp_path / "model")
    rows.to_pickle(tmp_path / "rows")
    code = (
        "import dowhy_text, pandas as pd\n"
        "dowhy_text.load('model').predict(pd.read_pickle('rows')).to_pickle('predicted')"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    pd.testing.assert_frame_equal(pd.read_pickle(tmp_path / "predicted"), model.predict(rows))
    said = rows.assign(note=rows.note + " ZBIGNIEW, quarrington cholangitis")
    pd.testing.assert_frame_equal(model.predict(said), model.predict(rows))


def test_the_report_blacks_out_a_refuting_term(frame):
    analysis = Analysis(frame, exclude="cellulitis", **QUICK)
    rows = analysis.estimate.diagnostics.rows
    expected = rows.outcome_if_treated.where(frame.t == 1, rows.outcome_if_control)
    unaware = residual_hsic_test(frame.note, frame.t - rows.propensity, frame.y - expected)
    for audit in analysis.refute().audit, unaware:
        page = analysis.estimate.report(refutations=[audit])
        assert "cellulitis" in audit.verdict() and "cellulitis" not in page
        assert "You excluded ███" in page


@pytest.mark.parametrize("splits", ["number", "arrays", "lists", "dml"])
def test_a_pickled_learner_holds_no_text_however_the_folds_are_given(encoder, frame, splits):
    frame = with_names(topical(500) if splits == "arrays" else frame[:500])
    cv = 2 if splits == "number" else list(KFold(2).split(frame))
    if splits == "lists":
        cv = [(train.tolist(), test.tolist()) for train, test in cv]
    method = CATR(encoder=encoder, exclude=EXCLUDED, contextual=splits == "number")
    if splits == "dml":
        learner = LinearDML(**nuisance_models(method, family="dml"), discrete_treatment=True, cv=cv)
    else:
        learner = LinearDRLearner(**nuisance_models(method), cv=cv, random_state=0)
    data = {"Y": frame.y, "T": frame.t, "W": frame[["note"]]}
    stored = pickle.dumps(learner.fit(**data))
    assert not secrets_in(stored) and frame.note[5][:30].lower().encode() not in stored.lower()
    pd.testing.assert_frame_equal(
        explain(pickle.loads(stored), **data).summary, explain(learner, **data).summary, atol=1e-3
    )


def test_a_pickled_regressor_can_be_refitted_with_its_exclusions(encoder, frame):
    frame = with_names(frame[:400])
    model = TextRegressor(CATR(encoder=encoder, exclude=EXCLUDED)).fit(frame.note, frame.y)
    stored = pickle.dumps(model)
    assert not secrets_in(stored) and model.method.exclude == EXCLUDED
    again = clone(pickle.loads(stored)).fit(frame.note, frame.y)
    np.testing.assert_array_equal(again.predict(frame.note), model.predict(frame.note))


def test_equal_exclusions_share_the_text_that_was_read(encoder):
    texts = ("seen by smith", "seen by jones")
    first, second = (
        read_corpus(Texts.of(texts), CATR(encoder=encoder, exclude=terms).reading())
        for terms in (["smith", "jones"], ["Jones", "Smith"])
    )
    assert first is second and first.word_totals.tolist() == [2, 2]


@pytest.mark.parametrize("largest_gap", [400, 10_000])
def test_a_model_holds_record_numbers_only_rounded(tmp_path, largest_gap):
    rng = np.random.default_rng(0)
    records = 4_000_001 + 2 * np.cumsum(rng.integers(1, largest_gap // 2, 600))
    time = np.linspace(-1, 1, 600)
    frame = confounded(filler(600) + [f". Record {n}." for n in records], time + (time > 0.3))
    result = Analysis(frame, **QUICK).estimate
    assert_near(result, 1, widest=0.2)
    result.save(tmp_path / "model")
    loaded, held = dowhy_text.load(tmp_path / "model"), []
    for fold in loaded.models:
        (channel,) = (one for one in fold.nuisances.channels if one.name == "numbers")
        quantity = channel.quantities[0]
        # The curves' knots are scores, which lead back to values.
        scores = np.concatenate([quantity.scores, *(curves.knots for curves in channel.curves)])
        held += np.interp(scores, quantity.scores, quantity.knots).round().tolist()
    assert len(set(held)) > 40 and not set(held) & set(records)
    np.testing.assert_array_equal(loaded.effect(frame[:9]), result.model.effect(frame[:9]))


@pytest.mark.parametrize(
    "values",
    [range(18, 99), np.arange(690, 760) / 100, [2019, 2020, 2021], [0, 0.004, -3.25, 85000]],
)
def test_rounding_keeps_measurements_apart(values):
    values = np.array(values, float)
    quantity = Quantity.of(["value #"], "first", np.repeat(values, 20))
    assert (np.diff(quantity.score(np.sort(values))) > 0).all()
    assert np.isclose(quantity.knots[:, None], values, rtol=1e-12, atol=0).any(axis=1).all()


@pytest.mark.parametrize("term", ["{}", "mrn {}", "{} (negated)", 'gout (after "{}")'])
def test_only_a_slow_digest_tells_an_excluded_number_from_another(term, monkeypatch):
    secret = exclusions_of([term.format(8821345)])
    with mock.patch("hashlib.scrypt", return_value=b"the same"):
        first, second = (exclusions_of([term.format(n)]) for n in (1234567, 7654321))
    assert first == second

    texts = ["no mrn 8821345 gout", "no mrn 8821346 gout", "no mrn 882134 gout"]
    with mock.patch("hashlib.scrypt", wraps=hashlib.scrypt) as scrypt:
        here = Corpus(texts, Reading(EncoderId("unused"), secret))
        assert scrypt.call_count == 0
        monkeypatch.setattr(hidden, "_slow_by_quick", {})  # as in another process
        elsewhere = Corpus(texts, Reading(EncoderId("unused"), secret))
        assert scrypt.call_count == 2
    for corpus in here, elsewhere:
        assert corpus.word_totals.tolist() == [2 if "mrn" in term else 3, 4, 4]


def test_numbers_that_version_0_2_excluded_are_still_found():
    digest, first = hidden.digests_of(["mrn 8821345", "mrn"], "salt").tolist()
    old = hidden.Exclusions("salt", (hidden.ExcludedTerm(digest, 2, first % 256, False),))
    corpus = Corpus(["mrn 8821345", "mrn 8821346"], Reading(EncoderId("unused"), old))
    assert corpus.word_totals.tolist() == [0, 2]


def test_a_pickled_refutation_holds_no_note(catr, study):
    stored = pickle.dumps(refutation := catr.refute())
    assert not any(note.encode() in stored for note in study.frame.note)
    assert str(pickle.loads(stored)) == str(refutation)


def test_the_text_stays_read_as_long_as_an_estimate_on_it_lives(frame):
    first, second = (Analysis(frame[:210], **QUICK).estimate for _ in range(2))
    corpus = weakref.ref(first.contrast.fit.study.corpus)
    assert corpus() is second.contrast.fit.study.corpus
    del first, second
    gc.collect()
    assert corpus() is None


def test_clones_that_come_and_go_read_their_documents_once(encoder, frame):
    model = TextRegressor(CATR(encoder=encoder), documents=frame.note[:150].tolist())
    with mock.patch.object(corpus_module, "tokenise", wraps=corpus_module.tokenise) as tokenise:
        for _ in range(2):
            cross_val_predict(model, np.arange(150)[:, None], frame.y[:150], cv=2)
            gc.collect()
    assert tokenise.call_count == 1


def test_terms_end_with_their_document_and_absent_ones_are_counted():
    terms = exclusions_of(["ann lee", "+", "a term longer than all of the text", "nobody"])
    corpus = Corpus(["saw ann", "lee +", "Ann: Lee"], Reading(EncoderId("unused"), terms))
    assert corpus.word_totals.tolist() == [2, 1, 0] and corpus.n_absent_exclusions == 2


def test_saving_a_format_1_model_again_hides_its_exclusions(tmp_path):
    old = Path(__file__).parent / "fixtures/format_1/binary.safetensors"
    dowhy_text.load(old).save(new := tmp_path / "model")
    assert b"died today" in old.read_bytes() and b"died" not in new.read_bytes()
