"""Clock times and dates."""

import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pkdsl.data import read_study, write_data
from pkdsl.data.records.clock import elapsed_hours


def two_rows(header, first, second):
    return f"ID,AMT,DV,{header} / 1,9,.,{first} / 1,.,5,{second}"


@pytest.mark.parametrize(
    ("header", "first", "second", "hours"),
    [
        ("TIME", "8:00", "09:15:36", 1.26),
        ("TIME", "8:30", "34", 25.5),
        ("TIME", "12:30 AM", "1:00 pm", 12.5),
        ("TIME", "2024-02-28 08:00", "2024-03-01T09:30:00", 49.5),
        ("TIME", "2024-03-31T01:00+01:00", "2024-03-31T04:00+02:00", 2),
        ("TIME", "2024-03-31T01:00-0530", "2024-03-31T08:00Z", 1.5),
        ("TIME", "2024-03-31T01:00+01", "2024-03-31T01:00-00:30", 1.5),
        ("TIME", "31/01/2024 08:00", "01/02/2024 08:00", 24),
        ("TIME", "01/02/2024 08:00", "01/02/2024 10:00", 2),
        ("TIME", "31JAN2024:08:00:00", "01FEB2024:08:00:00", 24),
        ("TIME", "2024-01-31", "2024-02-02", 48),
        ("DATE,TIME", "01/13/24,8:00", "02/13/24,8:00", 31 * 24),
        ("DATE,TIME", "31/01/24,8:00", "01/02/24,8:00", 24),
        ("DATE,TIME", "13-Mar-24,8:00", "14-Mar-24,8:00", 24),
        ("TIME", "8:00", "8.75", 0.75),
        ("Birth date,TIME", "1970-01-02,8:00", "1970-01-02,9:00", 1),
        ("Dose per day,TIME", "100,8:00", "200,9:00", 1),
        ("STUDY,TIME", "1,8:00", "2,9:00", 1),
        ("DAY,TIME", "1,0:00", "3,48:30", 48.5),
        ("Sampled,TIME", "2024-01-02 08:00,8:00", "2024-01-02 09:00,9:00", 1),
        ("DAT1,TIME", "01/02/24,8:00", "02/02/24,8:00", 24),
        ("DAT2,TIME", "99-12-31,8:00", "00-01-01,8:00", 24),
        ("DAT3,TIME", "2024-01-02,8:00", "2024-02-02,8:00", 24),
        ("Date,TIME", "2024-01-02,8:00", "2024-01-03,7:00", 23),
        ("DATE,TIME", "20240131,8:00", "20240201,7:00", 23),
        ("DATE,TIME", "31.01.2024,8:00", "01.02.2024,7:00", 23),
        ("DATE,TIME", "Jan 31 2024,8:00", "Feb 1 2024,7:00", 23),
        ("DATE,TIME", "10/31,8:00", "11/1,7:00", 23),
        ("DATE,TIME", "1,8.5", "3,8", 47.5),
        ("DATE,TIME", "1,0", "3,50", 50),
    ],
)
def test_hours_since_the_first_row(read, header, first, second, hours):
    assert read(two_rows(header, first, second)).records["time"].tolist() == [0, hours]


@pytest.mark.parametrize(
    ("header", "first", "second", "cause"),
    [
        ("TIME", "01/02/2024 08:00", "02/02/2024 08:00", "the day or the month first"),
        ("DATE,TIME", "01.02.2024,8:00", "02.02.2024,8:00", "the day or the month first"),
        ("DATE,TIME", "2024-02-28,8:00", "2024-02-30,8:00", "the date is '2024-02-30'"),
        ("DATE,TIME", "2024-02-28,8:00", ".,9:00", "the date is missing"),
        ("DATE,TIME", "1,0", "2,12", "time of day or the time since the start"),
        ("DATE,TIME", "01/02/2024,8:00", "02/02/2024,8:00", "the day or the month first"),
        ("DATE,TIME", "24-03-13,8:00", "24-03-14,8:00", "the day or the year first"),
        ("TIME", "24/03/13 8:00", "24/03/14 8:00", "the day or the year first"),
        ("DATE,TIME", "2/28,8:00", "3/1,8:00", "28 days or 29"),
        ("DATE,TIME", "240131,8:00", "240201,8:00", "a year, month and day"),
        ("DATE,TIME", "-1,8:00", "1,8:00", "no day 0"),
        ("DATE,TIME", "1,0:00", "2,25:00", "counted twice"),
        ("DATE,TIME", "1,9", "2,8.30", "minutes or parts of an hour"),
        ("TIME", "8:00", "8.30", "minutes or parts of an hour"),
        ("TIME", "8:00", "0930", "hours or 09:30"),
        ("TIME", "8:00 AM", "9:00", "AM or PM"),
        ("TIME", "2024-01-02 08:00", "2024-01-03", "without the time of day"),
        ("TIME", "2024-01-02T08:00+05:00", "2024-01-02T09:00", "lacks the offset"),
        ("Study day,TIME", "1,8:00", "2,9:00", "'Study day' changes"),
        ("PCDY,TIME", "1,8:00", "2,7:00", "'PCDY' changes"),
        ("Datum,TIME", "01.03.2024,8:00", "02.03.2024,9:00", "'Datum' changes"),
        ("When,TIME", "1 March 2024,8:00", "2 March 2024,9:00", "'When' changes"),
        ("When,TIME", "Mon,8:00", "Tue,9:00", "'When' changes"),
        ("TIME", "8:00", "8:61", "TIME is '8:61'"),
        ("TIME", "22:00", "6:00", "need a DATE column"),
    ],
)
def test_unclear_times_are_refused(refused, header, first, second, cause):
    message = refused(two_rows(header, first, second))
    assert "d.csv:3: error" in message
    assert cause in message


def test_the_order_of_a_date_is_noted_or_stated(read, refused, oral):
    text = two_rows("Date,TIME", "01/02/24,8:00", "02/02/24,8:00")
    assert "the day or the month first" in refused(text)
    stated = read(text, oral("$INPUT DATE"))
    assert stated.records["time"][1] == 31 * 24
    assert "month first" in stated.notes[0]
    assert read(text, oral("$INPUT DAT1 = Date")).records["time"][1] == 24


def test_a_day_that_the_model_reads_can_be_the_date_too(read, oral, assert_same, tmp_path):
    model = oral("$INPUT DAY LOCF, DATE = DAY", pk="K = TV*DAY")
    study = read(two_rows("DAY,TIME", "1,8:00", "2,9:00"), model)
    assert study.records["time"].tolist() == [0, 25]
    write_data(study, tmp_path / "kept.csv")
    assert_same(read_study(tmp_path / "kept.csv", model), study)


@pytest.mark.parametrize(
    ("first", "second", "is_noted"),
    [("1,8", "4,9", True), ("1,0", "2,24", False), ("1,0", "4,3", False), ("1,0", "15,2", False)],
)
def test_plain_times_stand_whatever_the_days_beside_them(read, first, second, is_noted):
    """A stored fit has such data, and must keep its meaning."""
    study = read(two_rows("DAY,TIME", first, second))
    assert study.records["time"].tolist() == [float(row.split(",")[1]) for row in (first, second)]
    assert any("does not keep step" in note for note in study.notes) == is_noted


@settings(max_examples=50)
@given(
    st.lists(
        st.datetimes(datetime.datetime(1951, 1, 1), datetime.datetime(2050, 1, 1)), min_size=1
    ),
    st.sampled_from([("mdy", "%m/%d/%y"), ("dmy", "%d-%b-%Y"), ("ydm", "%Y-%d-%m")]),
)
def test_elapsed_hours_match_the_calendar(moments, layout):
    moments = [moment.replace(microsecond=0) for moment in moments]
    times, dates = ([m.strftime(form) for m in moments] for form in ("%H:%M:%S", layout[1]))
    hours = elapsed_hours(times, np.array([0, len(moments)]), dates, layout[0])
    assert hours.tolist() == [(m - moments[0]).total_seconds() / 3600 for m in moments]
