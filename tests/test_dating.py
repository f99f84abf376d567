from contextlib import suppress
from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset

from fetalsono.clinical.dates import parse_date
from fetalsono.clinical.dating import GivenAge, resolve_age
from fetalsono.scans.scanner_report import ScannerReport
from fetalsono.scans.study import extract_tags

DAYS = st.dates(date(1990, 1, 1), date(2090, 1, 1))
CLEAR = ["%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", " %d %B %Y ", "%B %d, %Y", "%d-%b-%Y", "%a, %d %b. %Y", "%Y-%m-%dT08:30:00Z"]
SCANNED = date(2026, 1, 15)


@given(DAYS, st.sampled_from([*CLEAR, "%Y年%m月%d日"]), st.sampled_from([str, str.upper, str.lower]))
def test_every_clear_spelling_gives_the_day(day, form, case):
    assert parse_date(case(day.strftime(form))) == day


@given(DAYS, st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"]))
def test_a_day_and_month_that_could_be_swapped_are_refused(day, form):
    if day.day > 12 or day.day == day.month:
        assert parse_date(day.strftime(form)) == day
    else:
        with pytest.raises(ValueError, match=f"ambiguous.*{day}"):
            parse_date(day.strftime(form))


@pytest.mark.parametrize(
    ("text", "reason"), [("25/06/26", "four digits"), ("2026-02-30", "calendar"), ("June 2026", "cannot be read")]
)
def test_other_dates_are_refused_with_the_reason(text, reason):
    with pytest.raises(ValueError, match=reason):
        parse_date(text)


@given(st.text("0123456789 /-.junJUNe²٣", max_size=14))
def test_any_text_is_a_date_or_a_value_error(text):
    with suppress(ValueError):
        assert isinstance(parse_date(text), date)


@pytest.mark.parametrize(
    ("word", "reported", "last_period", "expected"),
    [
        (GivenAge("ga", "20 3/7"), [150], [160], (143, "ga")),
        (GivenAge("edd", "2026-06-04"), [150], [], (140, "edd")),
        (GivenAge("lmp", "2025-08-28"), [], [], (140, "lmp")),
        (GivenAge("lmp", "2026-06-04"), [150], [], (None, None)),
        (None, [150, 150], [160], (150, "scanner_report")),
        (None, [150, 151], [160], (None, None)),
        (None, [], [160], (160, "file_lmp")),
        (None, [], [160, 170], (None, None)),
    ],
)
def test_a_persons_word_comes_first_and_doubt_gives_no_age(word, reported, last_period, expected):
    reports = [ScannerReport((days,)) for days in reported]
    age = resolve_age(word, SCANNED, reports, [SCANNED - timedelta(days) for days in last_period])
    assert (age.days, age.source) == expected and bool(age.problem) == (age.days is None)


def test_a_due_date_needs_the_day_of_the_scan():
    assert "no date to count from" in resolve_age(GivenAge("edd", "2026-06-04"), None, [], []).text


def test_a_backslash_in_an_id_is_kept_as_it_was_stored():
    dataset = Dataset()
    dataset.PatientID = "12\\34"
    assert extract_tags(dataset) == {"PatientID": "12\\34"}
