"""Formatted notes, and reading in batches."""

import pickle

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config

import dowhy_text
from dowhy_text.text import spans
from dowhy_text.text.corpus import Corpus, read_words
from dowhy_text.text.layout import with_labels_beside_values, without_markup
from dowhy_text.text.rules import RULES
from dowhy_text.text.stamps import notes_of
from tests.helpers import (
    DEFAULTS,
    assert_near,
    confounded,
    estimate,
    filler,
    made_up_words,
    without,
)

PLAIN = "Findings\nfever\tno\ncafé spots\tyes"


def lines(text):
    return [line.strip() for line in text.splitlines() if line.strip()]


@pytest.mark.parametrize(
    "formatted",
    [
        "<H2>Findings</H2><TABLE>\n<TR>\n<TD><p>fever</p></TD>\n<TD><p>no</p></TD></TR>"
        "<tr><td class='a'>caf&eacute; sp<b>ot</b>s<td>yes</table><style>td {}</style>",
        "<html><head><title>Export</title></head><div>Findings</div>"
        "<dl><dt>fever<dd>no<dt>café\nspots<dd>yes</dl>",
        r"{\rtf1\ansi{\fonttbl{\f0 Arial;}}Findings\par fever\cell no\cell\row "
        r"caf\'e9 spots\cell yes\cell\row}",
    ],
)
def test_markup_reads_as_its_plain_text(formatted):
    assert lines(without_markup(formatted)) == lines(PLAIN)
    assert len(read_words([formatted, PLAIN])[0]) == 1


@pytest.mark.parametrize(
    "note",
    [
        "BP <90 and HR >100, seen by <name>.\nIf a<b or b>c, call.",
        "Finding\tNow\tBefore\nfever\tno\tno\ncough\tyes\tno",
        "Past history\n2 falls",
        "Denies chest pain\nBP 120 80",
        "She was admitted on\n3 March with a cough",
    ],
)
def test_what_only_looks_like_markup_or_a_panel_is_left_alone(note):
    assert notes_of(note, RULES)[0].text == note


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("Na K\n140 4.1", ["Na: 140;", "K: 4.1;"]),
        ("Blood urea   K\n----  --\n<2.5   4.1", ["Blood urea: <2.5;", "K: 4.1;"]),
        ("| Na | K | Cl |\n|--|--|--|\n| 140 | | 99 |\nWell.", ["Na: 140;", "Cl: 99;", "Well."]),
        ("Na,K\n140,4.1\n135,5", ["Na: 140;", "K: 4.1;", "Na: 135;", "K: 5;"]),
        ("Test\tValue\tLimit\nLactate\t4.2\t2", ["Lactate Value: 4.2;", "Lactate Limit: 2;"]),
        ("fever\tcough\trash\nno\tyes\tno", ["fever: no;", "cough: yes;", "rash: no;"]),
    ],
)
def test_labels_are_paired_with_the_values_under_them(table, expected):
    assert lines(with_labels_beside_values(table)) == expected


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("dowhy_text.text.texts.CHARACTERS_AT_ONCE", 3000)
    for name in ("TOKENS_AT_ONCE", "SAMPLE_TOKENS", "MOST_SAMPLE_TOKENS"):
        monkeypatch.setattr(f"dowhy_text.text.tokens.{name}", 2500)


def sectioned(n=150):
    rng, words = np.random.default_rng(0), [*made_up_words(12), "no", "4", ".", ","]

    def note(age):
        history, plan = (" ".join(rng.choice(words, 9)) for _ in range(2))
        return f"[[{age} days before]]\nHistory:\n{history}\nPlan:\n{plan}"

    texts = ["\n".join(map(note, rng.choice(99, 3, replace=False))) for _ in range(n)]
    return [*texts, "", texts[0].upper(), "undated"]


def test_batches_and_workers_read_as_one_pass_does(request):
    whole, documents = read_words(texts := sectioned())
    request.getfixturevalue("small_batches")
    with parallel_config("threading", n_jobs=2):
        parted, again = read_words(texts)
    assert documents.tolist() == again.tolist() and documents[-2] == documents[0]
    for name in ("ids", "lengths", "line_starts"):
        np.testing.assert_array_equal(getattr(whole.tokens, name), getattr(parted.tokens, name))
    np.testing.assert_array_equal(whole.tokens.dates.ages, parted.tokens.dates.ages)
    assert (whole.counts != parted.counts).nnz == 0


def test_every_phrase_that_a_sample_chose_is_found_in_all_the_batches(small_batches):
    corpus = read_words(sectioned())[0]
    columns = np.flatnonzero(corpus.phrases.totals(corpus.copies))
    keys = [corpus.key(column) for column in columns]
    assert all(any(f"|{kind}" in key for key in keys) for kind in ("final", "within", "under"))
    found = corpus.phrases.present(columns).toarray() > 0
    np.testing.assert_array_equal(found, corpus.mentions(keys).toarray() > 0)


def test_a_corpus_sent_to_a_worker_holds_no_text():
    assert b"frail and old" not in pickle.dumps(read_words(["frail and old"])[0])


def test_a_word_under_one_heading_is_found_though_it_is_always_under_another(monkeypatch):
    monkeypatch.setattr("dowhy_text.text.phrase_kinds.PAIR_BUDGET", (0, 0))  # as if long
    counts = np.random.default_rng(1).random(500) < 0.4
    texts = (
        "History:\nGout. "
        + filler(500)
        + ".\nPlan:\n"
        + filler(500, 1)
        + np.where(counts, ". Gout", "")
    )
    result = estimate(confounded(texts, counts), contextual=False)
    assert_near(result, 1, widest=0.2)
    assert result.rationale.top(1).phrase.item() == 'gout (under "plan")'


def test_wordings_that_pay_only_together():
    rng, words = np.random.default_rng(1), made_up_words(6000, seed=3)
    has, names = rng.random(600) < 0.4, rng.choice(made_up_words(12, seed=4), 600)
    texts = [" ".join(own) for own in rng.choice(words, (600, 520))]
    frame = confounded(
        pd.Series(texts) + np.where(has, " " + names, " " + rng.choice(words, 600)),
        has,
        to_outcome=1.5,
    )
    found = {}
    for off in ((), ("second start",)):
        with without("topics", "extrapolation", *off):
            gates = estimate(frame, n_folds=5, contextual=False).rationale.gates_by_fold
        found[off] = np.mean([len({*names} & {*fold}) for fold in gates])
    assert found[()] > found["second start",] + 2


def test_a_phrase_that_only_leads_up_to_the_wordings_gives_way_to_them():
    rng, words = np.random.default_rng(2), made_up_words(1000, seed=3)
    has, names = rng.random(600) < 0.4, rng.choice(words[:12], 600)
    texts = pd.Series([" ".join(own) for own in rng.choice(words, (600, 520))])
    said = np.where(has, names, rng.choice(words[12:], 600))
    texts += np.where(has | (rng.random(600) < 0.3), ". Appears " + said + ".", "")
    with without("topics", "extrapolation"):
        result = estimate(confounded(texts, has), n_folds=3, contextual=False)
    assert_near(result, 1, widest=0.2)
    assert result.rationale.top(8).phrase.str.contains('"appears"').all()


def test_long_documents_keep_a_bounded_number_of_states(monkeypatch, capsys):
    texts = [*filler(12, length=60), *filler(1, length=60).str.upper() + " more"]
    reading = dowhy_text.CATR(**DEFAULTS).reading
    fine = Corpus(texts, reading(n_documents=1)).spans
    monkeypatch.setattr(spans, "PIECES_PER_TASK", {"cpu": 300, "cuda": 300})
    monkeypatch.setattr(spans, "TASKS_BEFORE_A_FORECAST", 2)
    monkeypatch.setattr(spans, "WORTH_A_FORECAST", 0)
    coarse = Corpus(texts, reading(n_documents=10**6)).spans
    assert len(coarse.encode_all(progress=True)) < len(fine.encode_all()) / 1.5
    assert "to read 781 words" in capsys.readouterr().err
    np.testing.assert_allclose(coarse.means, fine.means, atol=5e-3)


@pytest.mark.parametrize("sign", ["Hb<baseline, sepsis", "Hb<baseline and sepsis HR>90"])
def test_a_less_than_sign_in_html_hides_nothing(sign):
    note = f"<o:p></o:p><img hidden src='scan'><td nowrap>{sign} suspected.<br>Next"
    assert without_markup(note) == f"{sign} suspected.\n\nNext"
