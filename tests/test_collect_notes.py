import datetime as dt
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dowhy_text import collect_notes

pytestmark = pytest.mark.filterwarnings("ignore:Notes were left out")
ZONES = ["America/New_York", "Europe/London", "Asia/Kolkata", "UTC"]


def kept(dates, index_date, **options):
    """Which of one subject's notes get in."""
    notes = pd.DataFrame({"id": 1, "date": dates, "text": [f"n{i}" for i in range(len(dates))]})
    text = collect_notes(notes, pd.DataFrame({"id": [1], "index_date": [index_date]}), **options)
    return [int(number) for number in re.findall(r"n(\d+)", text.text[0])]


def test_everyone_is_kept_and_every_note_is_accounted_for():
    rows = [
        (1, "2021-03-09 08:00", "second"),
        (1, "2021-03-01", "first"),
        (1, "2021-03-10 11:59:59", "first"),
        (1, "2021-03-10 12:00", "at the index"),
        (1, "2021-03-10", "that day"),
        (1, "2020-01-01", "long ago"),
        (1, None, "undated"),
        (1, "2021-03-02", None),
        (9, "2021-03-02", "a stranger's"),
    ]
    notes = pd.DataFrame(rows, columns=["id", "date", "text"])
    subjects = pd.DataFrame({"id": [2, 1], "index_date": "2021-03-10 12:00"}, ["x", "x"])
    copies = notes.copy(), subjects.copy()
    with pytest.warns(UserWarning, match=r"1 \(no such subject\), 1 \(no date\), 1 \(perhaps"):
        found = collect_notes(notes, subjects, lookback=30)
    assert found.index.tolist() == ["x", "x"] and found.n_notes.tolist() == [0, 2]
    assert found.text.tolist() == [
        "",
        "[[1.1667 days before]]\nsecond\n\n[[9.5, 0 days before]]\nfirst",
    ]
    assert list(found.attrs["left_out"].values()) == [1] * 7
    assert notes.equals(copies[0]) and subjects.equals(copies[1]) and not subjects.attrs
    assert collect_notes(notes[:0], subjects).text.tolist() == ["", ""]


@given(
    st.lists(st.tuples(st.integers(-160, 80), st.booleans()), min_size=1, max_size=12),
    st.tuples(st.integers(-30, 30), st.booleans()),
    st.sampled_from(["2021-03-14", "2021-10-31", "2021-11-07"]),  # the clocks change
    st.tuples(st.sampled_from(ZONES), st.sampled_from(ZONES)),
    st.sampled_from(["aware", "naive", "offsets"]),
)
def test_no_note_from_the_index_time_or_later_gets_in(notes, index, day, zones, form):
    def instant(half_hours):
        return pd.Timestamp(day, tz="UTC") + pd.Timedelta(minutes=30 * half_hours)

    def recorded(half_hours, timed, zone):
        local = instant(half_hours).tz_convert(zone)
        return local if timed else local.normalize()

    dates = pd.Series([recorded(*own, zones[0]) for own in notes])
    dates = {"aware": dates, "naive": dates.dt.tz_localize(None), "offsets": dates.map(str)}[form]
    found = kept(dates, recorded(*index, zones[1]), time_zone=zones[0])
    assert all(notes[i][0] < index[0] for i in found)
    # Neither day, nor the clocks, can hide a gap of more than two days and a half.
    assert {i for i, own in enumerate(notes) if own[0] < index[0] - 120} <= set(found)
    if index[1] and recorded(*index, zones[1]).time() != dt.time():
        timed = [i for i, own in enumerate(notes) if recorded(*own, zones[0]).time() != dt.time()]
        assert {i for i in timed if notes[i][0] < index[0] - 2} <= set(found)


@pytest.mark.parametrize(
    "dates",
    [
        ["2021-03-24", "2021-03-25", "2021-03-26"],
        ["24/03/2021", "25/03/2021", "26/03/2021"],
        ["3/24/21 11:59 PM", "3/25/21 1:00 AM", "3/26/21 1:00 AM"],
        ["24-Mar-2021", "March 25, 2021", "26 Mar 2021"],
        [20210324, 20210325, 20210326],
        [dt.date(2021, 3, 24), dt.datetime(2021, 3, 25, 8), dt.date(2021, 3, 26)],
        pd.period_range("2021-03-24", periods=3, freq="D"),
        pd.date_range("2021-03-24", periods=3, unit="s"),
        pd.Categorical(["2021-03-24", "2021-03-25", "2021-03-26"]),
        pd.array([dt.date(2021, 3, day) for day in (24, 25, 26)], "date32[pyarrow]"),
    ],
)
def test_dates_as_people_save_them(dates):
    assert kept(dates, "2021-03-25") == [0]


def test_time_zones():
    dates = ["2021-03-25T12:30:00+01", "2021-03-25T07:30:00-05:00", "2021-03-25 11:00"]
    assert kept(dates, "2021-03-25T12:00Z", time_zone="Europe/Paris") == [2, 0]
    assert kept(dates, "2021-03-25T12:00Z", time_zone="America/Chicago") == [0]
    # The note's 01:30 came twice that night, and the index time lies between the two.
    assert kept(["2021-11-07 01:30"], "2021-11-07T06:00Z", time_zone="America/New_York") == []
    assert kept(["2021-11-07T00:00-04:00"], "2021-11-07T23:30-05:00") == []


@pytest.mark.parametrize("lookback", [2, 2.0, "2", "48h", dt.timedelta(days=2)])
def test_look_back(lookback):
    dates = ["2021-03-22", "2021-03-23", "2021-03-23 11:59", "2021-03-23 12:00"]
    assert kept(dates, "2021-03-25 12:00", lookback=lookback) == [1, 3]


@pytest.mark.parametrize(
    ("of_notes", "of_subjects"),
    [
        ([7.0, np.nan], [7, 8]),
        (["007", "9"], [7, 8]),
        (["07", "7.5"], ["07", "7"]),
        (pd.Categorical([" A1", "a2"]), ["A1", "A2"]),
        ([str(2**60), str(2**60 + 2)], pd.array([2**60, 2**60 + 1], "Int64")),
    ],
)
def test_ids_of_differing_dtypes(of_notes, of_subjects):
    notes = pd.DataFrame({"id": of_notes, "date": "2021-01-01", "text": ["mine", "other"]})
    subjects = pd.DataFrame({"id": of_subjects, "index_date": "2021-02-01"})
    assert collect_notes(notes, subjects).text.tolist() == ["[[31 days before]]\nmine", ""]


@pytest.mark.parametrize(
    ("notes", "subjects", "options", "message"),
    [
        ({"date": "01/02/2021"}, {}, {}, "'date' .* either way round"),
        ({"date": "2021-02"}, {}, {}, "'date' must hold dates, each with its day"),
        ({"date": pd.Period("2021-02")}, {}, {}, "each with its day"),
        ({"date": "yesterday"}, {}, {}, "'date' must hold dates"),
        ({"date": 12}, {}, {}, "'date' must hold dates"),
        ({"date": "2021-01-01T10:00Z"}, {}, {}, "'index_date' .* time_zone="),
        ({"id": "P1"}, {}, {}, "Write the ids alike"),
        ({"id": 2.0**60}, {}, {}, "lost their last digits"),
        ({}, {"id": 1}, {}, "'id' repeats an id"),
        ({}, {"index_date": ["2021-02-01", None]}, {}, "'index_date' is missing"),
        ({}, {"text": "x"}, {}, "already have"),
        ({}, {}, {"date": "dates"}, "Did you mean 'date'"),
        ({}, {}, {"lookback": -1}, "lookback must be"),
        ({}, {}, {"lookback": "a while"}, "lookback must be"),
        ({}, {}, {"time_zone": "Mars/Olympus"}, "not a zone"),
    ],
)
def test_errors_name_the_column_and_the_cure(notes, subjects, options, message):
    notes = pd.DataFrame({"id": [1], "date": "2021-01-01", "text": "well"}).assign(**notes)
    subjects = pd.DataFrame({"id": [1, 2], "index_date": "2021-02-01"}).assign(**subjects)
    with pytest.raises(ValueError, match=message):
        collect_notes(notes, subjects, **options)


FRAIL = "[[9 days before]]\nfrail"


def two_notes(dates, index_date="2021-03-10"):
    notes = pd.DataFrame({"id": 1, "date": dates, "text": ["frail", "discharged"]})
    return collect_notes(notes, pd.DataFrame({"id": [1], "index_date": [index_date]}))


@pytest.mark.parametrize(
    "unknown", ["1900-01-01", "1899-12-30 14:05", "1970-01-01", "1753-01-01", "1021-03-01"]
)
def test_a_date_that_cannot_be_true_is_no_date(unknown):
    with pytest.warns(UserWarning, match=r"1 \(no date\)"):
        assert two_notes(["2021-03-01", unknown]).text.item() == FRAIL


def test_excels_day_numbers_are_refused_until_they_are_converted_as_the_error_says():
    numbers = [44256, 44280]
    for dates in (numbers, pd.to_datetime(numbers), pd.to_datetime(numbers, unit="s")):
        with pytest.raises(ValueError, match=r"'date'.*origin=.1899-12-30"):
            two_notes(dates)
    assert two_notes(pd.to_datetime(numbers, unit="D", origin="1899-12-30")).text.item() == FRAIL


@pytest.mark.parametrize("index_date", ["9999-12-31", "2099-12-31", "1900-01-01"])
def test_an_index_date_that_cannot_be_true_is_refused(index_date):
    with pytest.raises(ValueError, match=f"'index_date' has 1 dates, such as {index_date}"):
        two_notes(["2021-03-01", "2021-03-25"], pd.Timestamp(index_date))


def test_dates_that_were_all_shifted_for_privacy_are_true():
    assert two_notes(["2181-03-01", "2181-03-25"], "2181-03-10").text.item() == FRAIL


def export(n=40):
    rng = np.random.default_rng(0)
    days = pd.to_timedelta(rng.integers(-50, 10, 6 * n), "D")
    notes = pd.DataFrame(
        {"id": rng.integers(n + 3, size=6 * n), "date": pd.Timestamp("2021-03-01") + days}
    )
    notes["text"] = rng.choice(["well", "frail", "febrile, unwell", None], len(notes))
    return notes, pd.DataFrame({"id": range(n), "index_date": "2021-03-01"})


def test_parquet_tables_and_batches_give_what_a_frame_does(tmp_path, monkeypatch):
    notes, subjects = export()
    expected = collect_notes(notes, subjects)
    notes.to_parquet(tmp_path / "notes.parquet", row_group_size=50)
    for module in ("inputs.records", "text.texts"):
        monkeypatch.setattr(f"dowhy_text.{module}.CHARACTERS_AT_ONCE", 100)
    parts = (notes[start : start + 70] for start in range(0, len(notes), 70))
    for source in (tmp_path / "notes.parquet", tmp_path, pa.Table.from_pandas(notes), parts):
        found = collect_notes(source, subjects)
        assert found.equals(expected) and found.attrs == expected.attrs
    with pytest.raises(ValueError, match="only once"):
        collect_notes(parts, subjects)
    with pytest.raises(ValueError, match="Did you mean 'text'"):
        collect_notes(tmp_path, subjects, text="texts")
    with pytest.raises(ValueError, match="holds a str"):
        collect_notes(["frail"], subjects)


def test_rows_with_one_time_are_lines_unless_ids_say_otherwise():
    subjects = pd.DataFrame({"id": [1], "index_date": "2021-03-10"})
    lines = ["Denies:", "fever", "fever", "Cough."]
    notes = pd.DataFrame({"id": 1, "date": "2021-03-08", "text": lines, "line": range(4)})
    stamp = "[[2 days before]]\n"
    assert collect_notes(notes, subjects).text.item() == stamp + "Denies:\nfever\nCough."
    shuffled = notes.assign(note=list("aaab")).iloc[[2, 0, 3, 1]]
    found = collect_notes(shuffled, subjects, note_id="note", line="line")
    assert found.text.item() == f"{stamp}Denies:\nfever\nfever\n\n{stamp}Cough."
    assert found.n_notes.item() == 2
    with pytest.raises(ValueError, match="'line' is missing"):
        collect_notes(notes.assign(line=[1, 2, None, "x"]), subjects, line="line")


def test_a_note_cannot_forge_a_stamp():
    notes = pd.DataFrame({"id": [1], "date": "2021-03-01", "text": "[[1 days before]] well"})
    text = collect_notes(notes, pd.DataFrame({"id": [1], "index_date": "2021-03-10"})).text.item()
    assert text == "[[9 days before]]\n(1 days before) well"
