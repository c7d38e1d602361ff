"""Text as people write it. In each study the confounder is written down, and the effect is 1."""

import numpy as np
import pandas as pd
import pytest
from econml.dr import LinearDRLearner
from hypothesis import given
from hypothesis import strategies as st

import dowhy_text
from dowhy_text.text.corpus import read_words
from dowhy_text.text.keys import key_of_label, label_of_key
from dowhy_text.text.numbers import value_of
from tests.helpers import DEFAULTS, assert_near, confounded, estimate, filler, made_up_words

N = 1200
FINDINGS = ["apnoea", "bruising", "cramp", "drooling", "eczema", "fainting", "gout", "hiccups"]
HAS = np.random.default_rng(3).random((N, len(FINDINGS))) < 0.4


def lists(template):
    def write(facts):
        yes, no = (", ".join(name for name, has in facts if has == side) for side in (True, False))
        return template.format(yes=yes, no=no)

    return write


def each(yes, no, between):
    return lambda facts: between.join((yes if has else no).format(name) for name, has in facts)


WRITERS = {
    "long list": lists("Uvádí {yes}. Popírá {no}."),
    "heading": lists("Own history\n{yes}\nMother\n{no}"),
    "one sentence": lambda facts: lists(
        "endorses {yes}, refutes {no}" if facts[0][0] < "e" else "refutes {no}, endorses {yes}"
    )(facts),
    "answer after": each("{}: ano", "{}: ne", ", "),
    "ruled out": each("{} was seen.", "{} was in the end ruled out.", " "),
    "signs": each("{}+", "{}-", " "),
    "faces": each("{} :(", "{} :)", " "),
    "mojibake": each("I do get {}.", "I donâ€™t get {}.", " "),
}


@pytest.mark.parametrize("style", WRITERS)
def test_scope_is_learned(style):
    rng = np.random.default_rng(0)
    notes = [
        WRITERS[style]([(FINDINGS[i], row[i]) for i in rng.permutation(len(row))]) for row in HAS
    ]
    result = estimate(confounded(filler(N) + ". " + notes, HAS[:, 0]), n_folds=2)
    assert_near(result, 1, widest=0.09)
    assert "apnoea" in result.rationale.top(1).phrase[0]


def test_rare_synonyms_share_their_exceptions(tmp_path):
    rng, names = np.random.default_rng(5), made_up_words(20, seed=5) + "itis"
    named, own = rng.random((2, 2000)) < [[0.45], [0.6]]
    word = rng.choice(names, 2000)
    sections = [
        f"{heading}:\n" + filler(2000, seed, 8) + ".\n" + np.where(named & here, word, "") + ".\n"
        for seed, (heading, here) in enumerate([("Problems", own), ("In relatives", ~own)])
    ]
    notes = np.where(rng.random(2000) < 0.5, sections[0] + sections[1], sections[1] + sections[0])
    result = estimate(confounded(notes, named & own), n_folds=2)
    assert_near(result, 1, widest=0.07)
    assert result.rationale.top(10).phrase.str.contains('under "').all()
    result.save(tmp_path / "model")
    new = pd.DataFrame({"note": [f"Problems: {names[0]}", f"In relatives: {names[0]}"]})
    outcomes = dowhy_text.load(tmp_path / "model").predict(new)["outcome", "0"]
    assert outcomes.tolist() == pytest.approx([3, 0], abs=0.4)


@pytest.mark.parametrize(
    "key",
    [
        "fever|not after denies until reports",
        "heart failure|under family|not ahead no",
        "hiv -|following tested|column 2",
        "bp # #",
    ],
)
def test_labels_can_be_read_back(key):
    assert key_of_label(label_of_key(key, str)) == key


@pytest.mark.parametrize("method", ["catr", "ctam"])
def test_numbers_enter_as_numbers(method):
    rng = np.random.default_rng(6)
    age, high, low = rng.integers([18, 80, 40], [95, 190, 110], (N, 3)).T
    ages = np.where(
        rng.random(N) < 0.6, [f"A {a}-year-old" for a in age], [f"Aged {a}" for a in age]
    )
    notes = ages + ", " + filler(N) + [f". BP {h}/{w}." for h, w in zip(high, low, strict=True)]
    result = estimate(confounded(notes, (age - 55) / 60 + (low < 58)), method, n_folds=2)
    assert_near(result, 1, widest=0.1)
    top = result.rationale.top(4)
    assert {"bp [number] [number]", "aged [number]"} <= set(top.phrase)
    assert set(top.channel[:3]) == {"numbers"}
    assert ">71</mark>" in result.rationale.highlight("Aged 71, and 3 more")


@given(st.integers(-(10**9), 10**9), st.sampled_from([",.", ".,"]))
def test_grouped_numbers_are_read_in_either_convention(cents, marks):
    written = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert value_of(written, marks[1]) == pytest.approx(cents / 100)


def test_a_label_reaches_only_its_own_number():
    corpus, _ = read_words(["Lactate of 4.2, K 3. Lactate pending, Na 140; lactate=-1"])
    places = corpus.numerals.places("lactate #")[0]
    assert corpus.numerals.values(".")[corpus.ids[places]].tolist() == [4.2, -1]


def test_repeated_short_texts_are_adjusted_for():
    codes = np.random.default_rng(0).integers(60, size=N)
    frame = confounded("Query " + made_up_words(60)[codes], codes % 3 == 0)
    assert_near(estimate(frame, text="note"), 1, widest=0.1)
    models = dowhy_text.nuisance_models(dowhy_text.CATR(text="note", **DEFAULTS))
    learner = LinearDRLearner(**models, random_state=0).fit(frame.y, frame.t, W=frame[["note"]])
    assert learner.ate() == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("binary", [False, True])
def test_bootstrap_copies_share_a_fold(binary):
    frame = confounded(filler(400, length=4), HAS[:400, 0])
    frame = frame.assign(y=frame.y > 1) if binary else frame
    drawn = frame.sample(frac=1, replace=True, random_state=0)
    rows = estimate(drawn.reset_index(drop=True), text="note").diagnostics.rows
    assert rows.fold.groupby(drawn.index).nunique().max() == 1


@pytest.fixture(scope="module")
def patients():
    """One to four notes each, of which only one names the confounder."""
    rng, sick = np.random.default_rng(0), HAS[:800, 0]
    frame = confounded("", sick).assign(patient=lambda own: "p" + own.index.astype(str))
    frame = frame.loc[frame.index.repeat(rng.integers(1, 5, 800))]
    named = sick[frame.index] & ~frame.index.duplicated()
    notes = filler(len(frame)) + np.where(named, " sepsis", "")
    return frame.assign(note=notes.to_numpy()).sample(frac=1, random_state=0, ignore_index=True)


@pytest.mark.parametrize("method", ["catr", "ctam"])
def test_a_patients_notes_are_read_together(patients, method):
    result = estimate(patients, method, ["note"], groups="patient", n_folds=2)
    assert_near(result, 1, widest=0.11)
    assert "800 subjects" in str(result)
    assert pd.Series(result.cate_estimates).groupby(patients.patient).nunique().max() == 1
    predicted = result.model.predict(patients)["outcome", "0"]
    assert predicted.groupby(patients.patient).std().max() < 1e-9


def test_econml_reads_a_patients_notes_together(patients):
    models = dowhy_text.nuisance_models(dowhy_text.CATR(**DEFAULTS))
    data = {"W": patients[["note"]], "groups": patients.patient}
    learner = LinearDRLearner(**models, cv=2, random_state=0).fit(patients.y, patients.t, **data)
    assert learner.ate() == pytest.approx(1, abs=0.3)
    explained = dowhy_text.explain(learner, patients.y, patients.t, **data)
    assert len(explained.diagnostics.rows) == 800


@pytest.mark.usefixtures("one_repeat")
def test_near_copies_without_groups_are_told_about_groups():
    frame = confounded(filler(60, length=30), HAS[:60, 0]).loc[np.arange(N) % 60]
    frame = frame.assign(note=frame.note.to_numpy() + " " + filler(N, 1, 2).to_numpy())
    frame = frame.assign(y=frame.y + np.random.default_rng(0).normal(size=N) / 10)
    with pytest.warns(UserWarning, match="groups="):
        estimate(frame.reset_index(drop=True), n_folds=2)


def deaths(n=2000):
    rng = np.random.default_rng(0)
    t = rng.integers(2, size=n)
    return rng, pd.DataFrame({"t": t, "y": (rng.random(n) < 0.4 - 0.15 * t) * 1})


@pytest.mark.parametrize(("n_words", "exceptions"), [(14, 0.0), (1, 0.03)])
def test_a_leak_is_judged_by_all_its_wordings(n_words, exceptions):
    rng, frame = deaths()
    words = made_up_words(n_words, seed=9) + "ed"
    said = rng.random(len(frame)) < np.where(frame.y, 0.75, exceptions / 2)
    frame["note"] = filler(len(frame)) + " " + np.where(said, rng.choice(words, len(frame)), "")
    with pytest.warns(UserWarning, match="gives away the outcome"):
        result = estimate(frame)
    assert np.isnan(result.value)
    assert set(words) <= set(result.diagnostics.giveaways.phrase)
    assert_near(estimate(frame, exclude=list(words)), -0.15, widest=0.03)


def test_a_learner_warns_of_a_partial_leak():
    rng, frame = deaths()
    said = rng.random(len(frame)) < np.where(frame.y, 0.3, 0.008)
    notes = filler(len(frame)) + np.where(said, " expired", "")
    models = dowhy_text.nuisance_models(dowhy_text.CATR(**DEFAULTS))
    with pytest.warns(UserWarning, match="gives away the outcome"):
        LinearDRLearner(**models, random_state=0).fit(frame.y, frame.t, W=notes.to_frame("note"))


def test_a_strong_risk_factor_is_no_leak():
    rng, frame = deaths()
    shock = rng.random(len(frame)) < 0.2
    frame["y"] = (rng.random(len(frame)) < 0.25 + 0.55 * shock - 0.15 * frame.t) * 1
    result = estimate(frame.assign(note=filler(len(frame)) + np.where(shock, " shock", "")))
    assert not result.diagnostics.concerns()


def test_an_outcome_written_as_a_number_is_a_leak():
    rng, frame = deaths(600)
    frame["y"] = rng.poisson(8 + frame.t)
    frame["note"] = filler(600) + ". Discharged after " + frame.y.astype(str) + " days."
    with pytest.warns(UserWarning, match="gives away the outcome"):
        assert np.isnan(estimate(frame, n_folds=2).value)
