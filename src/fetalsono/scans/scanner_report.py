"""The gestational age and the number of fetuses in a scanner's own structured report (PS3.16 TID 5000)."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, NamedTuple

from fetalsono.anatomy import TERM_DAYS
from fetalsono.scans.scan import ScanError
from fetalsono.scans.study import PLAUSIBLE_AGE_DAYS, parse_dicom_date

if TYPE_CHECKING:
    from pydicom import Dataset

_FETUS_SUMMARY = "125008"
_SUMMARIES = ("121111", _FETUS_SUMMARY)
_PATIENT_CHARACTERISTICS = "121118"
# TID 1008: Number of Fetuses by US, and Number of Fetuses; then Fetus ID, Subject ID and Fetus Number.
_FETUS_COUNTS = ("11878-6", "55281-0")
_FETUS_IDENTIFIERS = ("11951-1", "121030", "121037")

_CONCEPTION_AGE_DAYS = 14
# CID 12003: the gestational age on each kind of date.
_AGE_DAYS_ON_DATE = {
    "11778-8": TERM_DAYS,  # EDD
    "11779-6": TERM_DAYS,  # EDD from LMP
    "11780-4": TERM_DAYS,  # EDD from ovulation date
    "11781-2": TERM_DAYS,  # EDD from average ultrasound age
    "8665-2": 0,  # LMP
    "11955-2": 0,  # LMP, in older editions
    "33066-2": 0,  # Estimated LMP by EDD
    "11976-8": _CONCEPTION_AGE_DAYS,  # Ovulation date
    "33067-0": _CONCEPTION_AGE_DAYS,  # Conception date
}
# The due date, the LMP that is computed from it, and the age. They do not state their source, so each may be a copy
# of the estimate from size.
_DUE_DATE_CODES, _AGE_CODE = ("11778-8", "33066-2"), "18185-9"
_CONCEPTION_CODES = ("33067-0", "11976-8", "11780-4", "11886-9")
_LAST_PERIOD_CODES = ("8665-2", "11955-2", "11779-6", "11885-1")
_SIZE_CODES = ("11781-2", "11888-5", "11884-4")
_DAYS_PER_UNIT = {"d": 1, "day": 1, "days": 1, "wk": 7, "week": 7, "weeks": 7}
# A scanner rounds the due date and the age from size separately.
_ROUNDING_DAYS = 1
_UNDEFINED_LENGTH = 0xFFFFFFFF

_SUPERSEDED = "the scanner's report replaces the last period with a date that equals its estimate from size"
_UNUSABLE = "the due date or age in the scanner's report cannot be read, or is not 4 to 44 weeks"
_TRUNCATED = "the scanner's report is damaged or cut off"


class ScannerReport(NamedTuple):
    ages_days: tuple[int, ...] = ()
    """Several if the report contradicts itself."""
    fetus_count: int = 1
    problem: str | None = None
    """Why `ages_days` is empty, if the report supersedes the images' `LastMenstrualDate` all the same."""
    scan_date: str | None = None
    """The ISO date to which `ages_days` refer."""

    def get_ages_on(self, day: date | None) -> list[int]:
        reference_date = parse_dicom_date(self.scan_date)
        elapsed_days = (day - reference_date).days if day and reference_date else 0
        return [age_days + elapsed_days for age_days in self.ages_days]

    def to_json(self) -> dict[str, Any]:
        return {
            "ages_days": list(self.ages_days),
            "fetus_count": self.fetus_count,
            "problem": self.problem,
            "scan_date": self.scan_date,
        }

    @classmethod
    def from_json(cls, entry: Mapping[str, Any] | Sequence[Any]) -> "ScannerReport":
        """Also reads the `[ages_days, fetus_count]` list of a scene that version 0.2.0 saved."""
        if isinstance(entry, Mapping):
            return cls(tuple(entry["ages_days"]), entry["fetus_count"], entry["problem"], entry["scan_date"])
        return cls(tuple(entry[0]), *entry[1:])


def read_scanner_report(report: "Dataset", scan_date: date | None) -> ScannerReport:
    """Read the age on `scan_date` and the fetus count. Raises `ScanError` if the content is cut off."""
    element = report.get_item("ContentSequence")
    # Only an element that has not been parsed yet has the `length` that the file declares.
    if element is not None and len(element.value or b"") < getattr(element, "length", 0) < _UNDEFINED_LENGTH:
        raise ScanError(_TRUNCATED)
    ages_days, problem = _select_ages(_collect_ages(report, scan_date))
    iso_date = scan_date.isoformat() if scan_date else None
    return ScannerReport(tuple(sorted(ages_days)), _count_fetuses(report), problem, iso_date)


class _ReportedAges(NamedTuple):
    by_code: Mapping[str, set[int]]
    from_size: set[int]
    unusable_codes: set[str]


def _collect_ages(report: "Dataset", scan_date: date | None) -> _ReportedAges:
    """Read only the summaries, because each age in a biometry section is computed from one length."""
    ages = _ReportedAges(defaultdict(set), set(), set())
    for item in _iterate_summary_items(report):
        code = _get_concept_code(item)
        if code not in (*_DUE_DATE_CODES, _AGE_CODE, *_CONCEPTION_CODES, *_LAST_PERIOD_CODES, *_SIZE_CODES):
            continue
        if not (item.get("Date") or item.get("DateTime") or item.get("MeasuredValueSequence")):
            continue
        age_days = _read_age_days(item, scan_date)
        is_inferred = any(child.get("RelationshipType") == "INFERRED FROM" for child in _get_children(item))
        if age_days is None or age_days not in PLAUSIBLE_AGE_DAYS:
            ages.unusable_codes.add(code)
        elif code in _SIZE_CODES or (is_inferred and code == _AGE_CODE):
            ages.from_size.add(age_days)
        else:
            ages.by_code[code].add(age_days)
            if is_inferred and code in _DUE_DATE_CODES:
                ages.from_size.add(age_days)
    return ages


def _select_ages(ages: _ReportedAges) -> tuple[set[int], str | None]:
    """Return the ages from the source of highest precedence, or no ages and the problem with that source."""

    def get_ages(codes: Sequence[str]) -> set[int]:
        return {age_days for code in codes for age_days in ages.by_code.get(code, ())}

    def is_near(age_days: int, others: set[int]) -> bool:
        return any(abs(age_days - other) <= _ROUNDING_DAYS for other in others)

    history_codes = _CONCEPTION_CODES if get_ages(_CONCEPTION_CODES) else _LAST_PERIOD_CODES
    history = get_ages(history_codes)
    for code in _DUE_DATE_CODES:
        if due_date_ages := get_ages([code]):
            independent = {days for days in due_date_ages if days not in ages.from_size or is_near(days, history)}
            return independent, None if independent else _SUPERSEDED
    if ages.unusable_codes.intersection(_DUE_DATE_CODES):
        return set(), _UNUSABLE
    # Many scanners repeat the estimate from size as the age. Unlike a due date, that supersedes nothing.
    if stated_ages := get_ages([_AGE_CODE]) - ages.from_size:
        return stated_ages, None
    if _AGE_CODE in ages.unusable_codes and not history:
        return set(), _UNUSABLE
    if history and max(history) - min(history) <= _ROUNDING_DAYS:
        return next(filter(None, (get_ages([code]) for code in history_codes))), None
    return history, None


def _count_fetuses(report: "Dataset") -> int:
    """The subject context of TID 1008 can be in any container, and the count also in either summary."""
    counts, summary_count = [1], 0
    identifiers: dict[str, set[str]] = defaultdict(set)
    pending = list(_get_children(report))
    # At the root, a Subject ID is the mother's.
    root_ids = {id(item) for item in pending}
    while pending:
        item = pending.pop()
        pending += _get_children(item)
        code = _get_concept_code(item)
        summary_count += code == _FETUS_SUMMARY
        if code in _FETUS_COUNTS:
            counts.append(round(_read_number(item)[0] or _parse_decimal(item.get("TextValue")) or 0))
        elif code in _FETUS_IDENTIFIERS and id(item) not in root_ids:
            identifier = str(item.get("TextValue") or _read_number(item)[0] or "").strip().casefold()
            identifiers[code].update(filter(None, [identifier]))
    return max(*counts, summary_count, *map(len, identifiers.values()))


def _iterate_summary_items(container: "Dataset") -> Iterator["Dataset"]:
    for item in _get_children(container):
        yield item
        if _get_concept_code(item) in (*_SUMMARIES, _PATIENT_CHARACTERISTICS):
            yield from _iterate_summary_items(item)


def _get_children(item: "Dataset") -> Sequence["Dataset"]:
    return item.get("ContentSequence") or ()


def _get_concept_code(item: "Dataset") -> str:
    names = item.get("ConceptNameCodeSequence")
    return str(names[0].get("CodeValue")).strip() if names else ""


def _read_number(item: "Dataset") -> tuple[float | None, str]:
    """Return the value and the unit's code of a NUM item. The value is None if it is absent or malformed."""
    for value in item.get("MeasuredValueSequence") or ():
        element, units = value.get_item("NumericValue"), value.get("MeasurementUnitsCodeSequence")
        # The raw bytes are parsed here, because pydicom raises on a decimal comma.
        return _parse_decimal(element and element.value), str(units[0].get("CodeValue")).lower() if units else ""
    return None, ""


def _parse_decimal(value: object) -> float | None:
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    try:
        number = float(text.strip("\0 ").replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(7 * number) else None


def _read_age_days(item: "Dataset", scan_date: date | None) -> int | None:
    if (age_on_date := _AGE_DAYS_ON_DATE.get(_get_concept_code(item))) is not None:
        day = parse_dicom_date(item.get("Date") or item.get("DateTime"))
        return (scan_date - day).days + age_on_date if scan_date and day else None
    number, unit = _read_number(item)
    return round(number * _DAYS_PER_UNIT[unit]) if number is not None and unit in _DAYS_PER_UNIT else None
