"""Ages and fetus counts from a scanner's structured report, saved and read as a file."""

import io
import json
from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, dcmread
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from fetalsono.api import measure_exams
from fetalsono.clinical.dating import resolve_age
from fetalsono.exam import Survey
from fetalsono.inference import Measurer
from fetalsono.scans.scanner_report import ScannerReport, read_scanner_report

SCAN_DATE = date(2026, 1, 15)
SUMMARY, FETUS_SUMMARY, BIOMETRY, GROUP = "121111", "125008", "125002", "125005"
EDD, EDD_FROM_SIZE, LMP, AGE, AGE_FROM_SIZE, COUNT = "11778-8", "11781-2", "8665-2", "18185-9", "11888-5", "11878-6"


def create_item(code, *children, relationship="CONTAINS", **elements):
    item, name = Dataset(), Dataset()
    name.CodeValue = code
    item.ConceptNameCodeSequence, item.RelationshipType, item.ContentSequence = [name], relationship, children
    item.update(elements)
    return item


def create_date(code, offset_days):
    return create_item(code, ValueType="DATE", Date=f"{SCAN_DATE + timedelta(offset_days):%Y%m%d}")


def create_number(code, number, unit="d", *children):
    """`number` can be bytes that are no valid decimal string."""
    value, unit_code = Dataset(), Dataset()
    text = number if isinstance(number, bytes) else str(number).encode()
    text += b" " * (len(text) % 2)
    value[Tag("NumericValue")] = RawDataElement(Tag("NumericValue"), "DS", len(text), text, 0, True, True)
    value.set_original_encoding(True, True, "iso8859")
    if unit:
        unit_code.CodeValue = unit
        value.MeasurementUnitsCodeSequence = [unit_code]
    return create_item(code, *children, ValueType="NUM", MeasuredValueSequence=[value])


def read_sections(*sections):
    create_item("125000", *sections).save_as(content := io.BytesIO(), implicit_vr=True, little_endian=True)
    content.seek(0)
    return read_scanner_report(dcmread(content, force=True), SCAN_DATE)


def resolve_summary(*items):
    """Return the exam's age, where the images' last period gives 161 days."""
    report = read_sections(create_item(SUMMARY, *items))
    return resolve_age(None, SCAN_DATE, [report], [SCAN_DATE - timedelta(161)])


@pytest.mark.parametrize(
    "item",
    [
        *(create_date(code, 140) for code in (EDD, "11779-6", "11780-4")),
        *(create_date(code, -140) for code in (LMP, "11955-2", "33066-2")),
        *(create_date(code, -126) for code in ("11976-8", "33067-0")),
        create_number("11886-9", 140),
        *(create_item(FETUS_SUMMARY, create_number(code, 140)) for code in (AGE, "11885-1")),
        create_number(AGE, 20, "wk"),
        create_number(AGE, b"20,0", "wk"),
    ],
)
def test_each_date_and_age_code_gives_the_age(item):
    age = resolve_summary(item)
    assert (age.days, age.source) == (140, "scanner_report")


@pytest.mark.parametrize(
    ("items", "expected_days"),
    [
        ([create_date(EDD, 140), create_date(LMP, -161)], 140),
        ([create_date("33066-2", -140), create_date(LMP, -161)], 140),
        ([create_date("33067-0", -126), create_date(LMP, -161)], 140),
        ([create_number(AGE, 140), create_date(LMP, -161), create_number(AGE_FROM_SIZE, 126)], 140),
        # The last period confirms a due date that equals the size.
        ([create_date(EDD, 140), create_date(LMP, -140), create_number(AGE_FROM_SIZE, 140)], 140),
        ([create_date(EDD, 140), create_date(LMP, -161), create_date(EDD_FROM_SIZE, 140)], None),
        ([create_date(EDD, 140), create_number(AGE_FROM_SIZE, 140)], None),
        ([create_date(EDD, -400), create_date(LMP, -161)], None),
        ([create_number(AGE, b"20w0d")], None),
        ([create_date(LMP, -140), create_number("11885-1", 161)], None),
    ],
)
def test_a_superseded_last_period_is_never_used(items, expected_days):
    age = resolve_summary(*items)
    assert age.days == expected_days and bool(age.problem) == (expected_days is None)


@pytest.mark.parametrize(
    "section",
    [
        create_item(BIOMETRY, create_item(GROUP, create_number(AGE, 126))),
        *(create_item(SUMMARY, create_number(AGE, 126), create_number(code, 126)) for code in ("11884-4", "11888-5")),
        create_item(SUMMARY, create_number(AGE, 126), create_date(EDD_FROM_SIZE, 154)),
        create_item(SUMMARY, create_number(AGE, 126, "d", create_item("121420", relationship="INFERRED FROM"))),
    ],
)
def test_an_estimate_from_size_is_not_the_age(section):
    assert read_sections(section).ages_days == ()
    assert read_sections(create_item(SUMMARY, create_date(LMP, -140)), section).ages_days == (140,)


@pytest.mark.parametrize(
    ("sections", "expected_count"),
    [
        ([create_item(SUMMARY, create_item(FETUS_SUMMARY))], 1),
        ([create_item(SUMMARY, create_item(FETUS_SUMMARY), create_item(FETUS_SUMMARY))], 2),
        ([create_item(SUMMARY, create_number(COUNT, b"3,0", None))], 3),
        ([create_item(BIOMETRY, create_item(GROUP, create_number("55281-0", 2, "1")))], 2),
        *(
            ([create_item(BIOMETRY, create_item(code, TextValue=label)) for label in labels], count)
            for code in ("11951-1", "121030")
            for labels, count in (("AB", 2), ("Aa", 1))
        ),
        ([create_item(BIOMETRY, create_number("121037", number, "1")) for number in (1, 2)], 2),
        ([create_item("121030", TextValue="mother"), create_item(BIOMETRY, create_item("121030", TextValue="A"))], 1),
    ],
)
def test_fetuses_are_counted_in_any_section(sections, expected_count):
    assert read_sections(*sections).fetus_count == expected_count


@given(st.sampled_from([b"nan", b"inf", b"1e308", b"1\\2"]) | st.binary(max_size=8), st.sampled_from(["d", "wk", None]))
def test_a_malformed_number_does_not_lose_the_other_items(number, unit):
    malformed = [create_number(code, number, unit) for code in ("11727-5", AGE, COUNT)]
    report = read_sections(create_item(SUMMARY, *malformed, create_date(EDD, 140), create_number(COUNT, 2, "1")))
    assert report.ages_days == (140,) and report.fetus_count >= 2


def test_a_report_survives_json_and_is_read_from_an_older_scene():
    report = ScannerReport((140,), 2, None, "2026-01-15")
    assert ScannerReport.from_json(json.loads(json.dumps(report.to_json()))) == report
    assert ScannerReport.from_json([[140], 2]) == ScannerReport((140,), 2)


@pytest.mark.parametrize(
    ("name", "expected_days", "is_multiple"),
    [
        ("redated", None, False),
        ("age_from_average_size", 140, False),
        ("current_lmp_code", 140, False),
        ("twins_in_sections", 140, True),
        ("twins_decimal_comma", 140, True),
    ],
)
def test_sample_reports_date_their_exam(shared_data, name, expected_days, is_multiple):
    faults = shared_data.parent / "faults"
    survey = Survey([faults / "reports" / f"{name}.dcm", faults / "pixels" / "plain.dcm"])
    (exam,) = [step.exam for step in measure_exams(Measurer.load(), survey) if step.exam]
    assert exam.age.days == expected_days and bool(exam.age.problem) == (expected_days is None)
    assert any(flag.name == "fetuses" for flag in exam.fetuses[""].flags) == is_multiple
