import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

from dowhy_text.channels import topics
from dowhy_text.text.corpus import Corpus, read_words
from dowhy_text.text.encoders import DEFAULT_ENCODER, EncoderId, load_encoder
from dowhy_text.text.exclusion import exclusions_of
from dowhy_text.text.keys import key_of_label
from dowhy_text.text.rules import RULES, Reading
from dowhy_text.text.scopes import BESIDE, NEAR
from dowhy_text.text.tokens import (
    FIRST_WORD,
    PAUSE,
    STOP,
    plain_form,
    readable,
    token_pattern,
    words_of,
)
from tests.helpers import corpus_of, topical

documents = st.lists(
    st.lists(st.sampled_from(["aa", "bb", "cc", "dd"]), max_size=8).map(" ".join),
    min_size=1,
    max_size=25,
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Fièvre  ÉLEVÉE", ["fievre", "elevee"]),
        ("STRASSE Straße", ["strasse", "strasse"]),
        ("didn’t take 2.5 mg", ["didnt", "take", "2.5", "mg"]),
        ("post-op\u00a0sep\u00adsis", ["post", "op", "sepsis"]),
        ("肺炎でCTスキャン", ["肺", "炎", "で", "ct", "スキャン"]),
        ("बुखार है", ["बुखार", "है"]),
        ("great 👍", ["great", "👍"]),
    ],
)
def test_words(text, words):
    assert words_of(text) == words


@given(st.text(max_size=40))
def test_unicode_form_and_spacing_do_not_matter(text):
    assert words_of(unicodedata.normalize("NFD", f" \t{text}\r\n")) == words_of(text)


@given(st.text("aBß é,.'nT肺ス2-\n", max_size=30))
def test_highlighting_sees_the_same_tokens(text):
    assert (
        len(token_pattern(RULES).findall(readable(text, RULES)))
        == len(read_words([text])[0].ids) - 1
    )


@given(st.text("abz é,.'n2-+:( ", max_size=30))
def test_tokens_are_those_of_the_pattern(text):
    plain = plain_form(text, RULES)
    found = read_words([text])[0]
    expected = [word for token in token_pattern(RULES).findall(plain) for word in words_of(token)]
    assert [found.words[own] for own in found.ids if own >= FIRST_WORD] == expected


@given(st.lists(st.text("abesing09éß.+肺", min_size=1, max_size=120), max_size=8))
def test_pieces_are_those_of_the_whole_tokenizer(words):
    encoder = load_encoder(EncoderId(DEFAULT_ENCODER))
    pieces, owners = encoder.splitter.split(words)
    for place, word in enumerate(words):
        expected = encoder.checkpoint.tokenizer.encode(word, add_special_tokens=False)
        assert pieces[owners == place].tolist() == expected


@given(documents)
def test_phrase_matrix_agrees_with_scikit_learn(texts):
    corpus, rows = read_words(texts := [*texts, "aa"])
    texts = [texts[row] for row in np.unique(rows, return_index=True)[1]]
    vectoriser = CountVectorizer(ngram_range=(1, 3))
    counts = vectoriser.fit_transform(texts).toarray()
    expected = dict(zip(vectoriser.get_feature_names_out(), counts.T, strict=True))
    present = corpus.phrases.present().toarray()
    found = {corpus.key(j): present[:, j] for j in np.flatnonzero(present.any(axis=0))}
    assert found.keys() >= {key for key, own in expected.items() if (own > 0).sum() >= 3}
    for key, column in found.items():
        assert "|" in key or (column == (expected[key] > 0)).all()
    assert (list(found.values()) == (corpus.mentions(list(found)).toarray() > 0).T).all()
    assert (corpus.mentions(list(expected)).toarray() == counts).all()


def test_negation_runs_over_lists_and_stops_at_contrasts():
    texts = ["No cough, chills or fever.", "No cough but fever.", "No cough. Fever.", "Kein Fever"]
    corpus, rows = read_words(texts)
    found = corpus.mentions(["fever|negated", "fever|affirmed"]).toarray()[rows]
    assert found.tolist() == [[1, 0], [0, 1], [0, 1], [1, 0]]
    assert key_of_label(corpus.label("fever|negated")) == "fever|negated"


def test_exclusion_removes_phrases_but_not_their_words_elsewhere():
    texts = ["Started on IV, fluids.", "needs fluids", "was started", "on iv fluids"]
    corpus = Corpus(texts, Reading(EncoderId("unused"), exclusions_of("started on iv FLUIDS")))
    assert corpus.word_totals.tolist() == [0, 2, 2, 3]
    assert corpus.whole.word_totals.tolist() == [4, 2, 2, 3]


def test_topics_do_not_depend_on_how_many_rows_are_taken_at_once(encoder, monkeypatch):
    corpus = corpus_of(texts := [*topical(200).note, ""], encoder)
    fitted = topics.topics_of(corpus)
    monkeypatch.setattr(topics, "ROWS_AT_ONCE", 30)
    again = fitted.view(corpus_of(texts, encoder))
    np.testing.assert_allclose(again, fitted.view(corpus), atol=1e-4)


def test_glove_file(tmp_path):
    (path := tmp_path / "vectors.txt").write_text("Fièvre 3 4\ncough 0 2\n", encoding="utf-8")
    vectors, unknown = load_encoder(EncoderId(str(path))).word_vectors(["cough", "rash", "fievre"])
    np.testing.assert_allclose(vectors[:], [[0, 1], [0, 0], [0.6, 0.8]])
    assert unknown.tolist() == [False, True, False]


@given(
    st.lists(st.sampled_from(["aa ", "bb ", "cc, ", "dd. ", "ee\n"]), min_size=1, max_size=60),
    st.sampled_from(list(BESIDE)),
)
def test_a_cues_window_agrees_with_a_walk_from_the_word(parts, kind):
    corpus, _ = read_words(["".join(parts)])
    (side, shared), ids = BESIDE[kind], corpus.ids
    ends = set(np.flatnonzero(ids == STOP))  # a token that ends a stretch belongs to it
    if shared != "sentence":
        ends |= set(corpus.tokens.line_starts - 1)
    if shared == "clause":
        ends |= set(np.flatnonzero(ids == PAUSE))
    reach = NEAR if shared == "clause" else RULES.scope_reach
    words = np.flatnonzero(ids >= FIRST_WORD)
    for word, start, end in zip(words, *corpus.scopes.window(words, kind), strict=True):
        walked = []
        for place in word + side * np.arange(1, reach + 1):
            if place < 0 or min(place, place - side) in ends:
                break
            walked.append(place)
        assert list(range(start, end)) == sorted(walked)
