"""A note's age, as a setting of its words and numbers."""

import numpy as np
import pandas as pd
import pytest
from econml.dr import LinearDRLearner
from hypothesis import given
from hypothesis import strategies as st

import dowhy_text
from dowhy_text.channels.quantities import values_of_key
from dowhy_text.text.corpus import read_words
from dowhy_text.text.keys import key_of_label
from tests.helpers import DEFAULTS, Analysis, assert_near, confounded, estimate, filler

INDEX, N = pd.Timestamp("2022-01-01"), 600


def collected(notes):
    """From (patient, age in days, text)."""
    table = pd.DataFrame(notes, columns=["id", "age", "text"])
    table["date"] = INDEX - pd.to_timedelta(table.age, "D")
    subjects = pd.DataFrame({"id": range(table.id.max() + 1), "index_date": INDEX})
    return dowhy_text.collect_notes(table, subjects).text


def records(days, write):
    return collected([(i, days[i, k], write(i, k)) for i, k in np.ndindex(days.shape)])


def visits(rng, count=6):
    return -np.sort(-rng.uniform(1, 150, (N, count)))


def held(texts, key):
    corpus, documents = read_words(texts)
    return corpus.mentions([key]).toarray()[documents, 0].tolist()


@given(
    st.dictionaries(st.integers(1, 60), st.sampled_from(["gout", "no gout", "well"]), min_size=1)
)
def test_each_period_holds_where_the_dates_say(notes):
    text, ages = collected([(0, age, note) for age, note in notes.items()]), sorted(notes)
    said = [age for age in ages if "gout" in notes[age]]
    expected = {
        "gout|within 30": any(age <= 30 for age in said),
        "gout|over 30": any(age > 30 for age in said),
        "gout|latest 2": bool({*said} & {*ages[:2]}),
        "gout|earliest 1": ages[-1] in said,
        "gout|final|affirmed": bool(said) and notes[said[0]] == "gout",
        "days": False,
    }
    assert {key: held(text, key)[0] > 0 for key in expected} == expected


@given(st.dictionaries(st.integers(1, 99), st.sampled_from([1.0, 2.5, 4.0]), min_size=2))
def test_summaries_of_a_score_count_every_copy(scores):
    corpus = read_words(collected([(0, age, f"Grade {v}.") for age, v in scores.items()]))[0]
    days, values = np.array(sorted((-age, value) for age, value in scores.items())).T
    expected = {
        "first": values[0],
        "last": values[-1],
        "previous": values[-2],
        "mean": values.mean(),
        "change": values[-1] - values[0],
        "step": values[-1] - values[-2],
        "slope": np.polyfit(days, values, 1)[0],
    }
    found = {pick: values_of_key(corpus, f"grade #|summary {pick}")[0] for pick in expected}
    assert found == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    "key",
    [
        "gout|within 0.5",
        "gout|within 1",
        "gout|latest 1",
        "gout|latest 12",
        "gout|earliest 1",
        "gout|over 30",
        "gout|final|not before settled",
        "grade #|within 30|summary max",
        "grade #|summary previous",
    ],
)
def test_labels_can_be_pasted_back(key):
    assert key_of_label(read_words(["gout"])[0].label(key)) == key


def test_text_that_was_copied_forward_is_read_once_with_all_its_dates():
    old = f"History: gout since youth. {filler(1, length=30)[0]}."
    text = collected([(0, 90, old), (0, 40, f"{old} She fell."), (0, 5, f"{old} Well. She fell.")])
    counts = {key: held(text, key)[0] for key in ("gout", "gout|over 60", "gout|within 7")}
    assert counts == dict.fromkeys(counts, 1)
    assert held(text, "well|under history") == [1] and held(text, "well|over 7") == [0]
    # A short sentence that recurs may be a new event, and another heading gives another meaning.
    assert held(collected([(0, 9, "She fell. Cough."), (0, 5, "She fell.")]), "fell") == [2]
    assert held(collected([(0, 9, old), (0, 5, old.replace("History", "Mother"))]), "gout") == [2]


def test_a_template_is_never_taken_for_a_copy_of_another_patients():
    rng, template = np.random.default_rng(0), f"gout {filler(1, length=30)[0]}."
    headings = rng.choice(["Family concerns", "Family history"], 100)
    notes = [
        (i, 90, f"{heading}: noted. {template} Bed {i}.") for i, heading in enumerate(headings)
    ]
    notes.insert(0, (0, 99, "History, concerns."))  # so that the two get neighbouring ids
    assert held(collected(notes), "gout") == [1] * 100


def test_a_column_without_stamps_has_no_dates():
    frame = pd.DataFrame({"notes": collected([(0, 3, "gout")]), "letter": "gout, cough"})
    labels = ["gout (in the last 7 days)", "cough (in the last 7 days)", "cough (column 2)"]
    found = dowhy_text.PhraseFeatures(labels, text=["notes", "letter"]).fit_transform(frame)
    assert found.iloc[0].tolist() == [1, 0, 1]


@pytest.fixture(scope="module")
def recent():
    rng = np.random.default_rng(0)
    days, said, words = visits(rng), rng.random((N, 6)) < 0.45, filler(6 * N, length=4)
    text = records(days, lambda i, k: words[6 * i + k] + ". Gout." * int(said[i, k]))
    return confounded(text, (said & (days <= 30)).any(axis=1))


def test_the_period_is_learned_shown_and_saved(recent, tmp_path):
    analysis = Analysis(recent)
    result = analysis.estimate
    assert_near(result, 1)
    assert result.rationale.top(1).phrase.item() == "gout (in the last 30 days)"
    assert not analysis.refute().audit.refuted
    new = pd.DataFrame({"note": collected([(0, 20, "Gout."), (1, 50, "Gout.")])})
    shown = result.rationale.highlight(new.note[0] + "\n\n" + new.note[1])
    assert shown.count("<mark") == 1 and shown.index("<mark") < shown.index("[[50 days before]]")
    result.save(tmp_path / "model")
    outcomes = dowhy_text.load(tmp_path / "model").predict(new).outcome.to_numpy()
    np.testing.assert_allclose(outcomes[0] - outcomes[1], 3, atol=0.4)
    with pytest.raises(ValueError, match="collect_notes"):
        result.model.effect(pd.DataFrame({"note": ["Gout."]}))


def test_dates_reach_econml(recent):
    learner = LinearDRLearner(**dowhy_text.nuisance_models(dowhy_text.CATR(**DEFAULTS)), cv=3)
    inference = learner.fit(recent.y, recent.t, W=recent[["note"]]).ate_inference()
    assert abs(inference.mean_point - 1) < 3 * inference.stderr_mean < 0.45


def test_the_refuter_rejects_a_fit_that_was_denied_the_dates(recent):
    frame = recent.assign(plain=recent.note.str.replace(r"\[\[.*?\]\]", ".", regex=True))
    refutation = Analysis(frame, confounders=["plain"], contextual=False).refute(text="note")
    assert refutation.audit.refuted and refutation.words.phrase[0].startswith("gout (")


def test_a_problem_that_a_later_note_says_is_over():
    rng = np.random.default_rng(1)
    events, said = rng.integers(3, size=(N, 6)), ["Well.", "Gout today.", "Gout has settled."]
    active = [own[own > 0][-1:].tolist() == [1] for own in events]
    result = estimate(confounded(records(visits(rng), lambda i, k: said[events[i, k]]), active))
    assert_near(result, 1)
    assert "at its last mention" in result.rationale.top(1).phrase.item()


def test_a_trend_is_learned_and_can_be_included():
    rng = np.random.default_rng(2)
    days, slopes = visits(rng), rng.normal(size=(N, 1))
    values = rng.normal(60, 15, (N, 1)) - slopes * days / 20
    frame = confounded(records(days, lambda i, k: f"eGFR {values[i, k]:.2f}."), slopes[:, 0] / 2)
    assert_near(result := estimate(frame, contextual=False), 1)
    label = result.rationale.top(1).phrase.item()
    assert label.startswith("egfr [number] (change")
    again = estimate(frame, include=[label], n_folds=2, contextual=False).rationale.top(1)
    assert again[["phrase", "channel"]].values.tolist() == [[label, "included"]]


def test_periods_do_not_stand_in_for_a_count():
    rng = np.random.default_rng(3)
    fell, words = rng.random((N, 6)) < 0.3, filler(6 * N, length=3)
    text = records(visits(rng), lambda i, k: words[6 * i + k] + ". Fell." * int(fell[i, k]))
    assert_near(result := estimate(confounded(text, fell.sum(axis=1) / 2), contextual=False), 1)
    assert result.rationale.top(1).phrase.item() == "fell"
