"""An exam's gestational age, and where it comes from. It never comes from the fetus's size."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal, NamedTuple

from fetalsono.anatomy import TERM_DAYS
from fetalsono.clinical.age import format_age, parse_age_days
from fetalsono.clinical.dates import parse_date
from fetalsono.scans.scanner_report import ScannerReport
from fetalsono.scans.study import PLAUSIBLE_AGE_DAYS

GivenKind = Literal["ga", "edd", "lmp"]

_SOURCE_TITLES = {
    "ga": "as given",
    "edd": "from the given due date",
    "lmp": "from the given last menstrual period",
    "scanner_report": "from the scanner's structured report",
    "file_lmp": "from the last menstrual period in the DICOM files",
}


class GivenAge(NamedTuple):
    """The user's input, as typed: the age on the day of the scan, the due date, or the last menstrual period."""

    kind: GivenKind
    text: str

    def get_days_on(self, scan_date: date | None) -> int | None:
        """Return None for a date if `scan_date` is None. Raises `ValueError` if `text` cannot be parsed."""
        if self.kind == "ga":
            return parse_age_days(self.text)
        day = parse_date(self.text)
        return (scan_date - day).days + (TERM_DAYS if self.kind == "edd" else 0) if scan_date else None

    def to_json(self) -> dict[str, str]:
        return {"kind": self.kind, "text": self.text}

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "GivenAge":
        return cls(entry["kind"], entry["text"])


@dataclass(frozen=True)
class Age:
    days: int | None = None
    source: str | None = None
    problem: str | None = None
    """Why there are no `days`, though there was a source."""

    @property
    def text(self) -> str:
        if self.days is None:
            return f"not known ({self.problem or 'none was given'}), so there are no centiles"
        return f"{format_age(self.days)}, {_SOURCE_TITLES[self.source or 'ga']}"


def resolve_age(
    given: GivenAge | None,
    scan_date: date | None,
    reports: Collection[ScannerReport],
    last_period_dates: Collection[date],
) -> Age:
    """Resolve the age on `scan_date` from the first available of `given`, `reports` and `last_period_dates`.

    If that source is unusable or has conflicting values, the result has `days=None` and a `problem`: a later source
    is never used instead, because the earlier one supersedes it.
    """
    if given:
        if (days := given.get_days_on(scan_date)) is None:
            return Age(problem="the scan has no date to count from: give the age itself")
        if days not in PLAUSIBLE_AGE_DAYS:
            return Age(problem="the given date does not put the scan at 4 to 44 weeks")
        return Age(days, given.kind)
    if reported_days := {days for report in reports for days in report.get_ages_on(scan_date)}:
        if not all(days in PLAUSIBLE_AGE_DAYS for days in reported_days):
            return Age(problem="the scanner's report does not put the scan at 4 to 44 weeks")
        return _require_single_age(reported_days, "scanner_report")
    if problem := next((report.problem for report in reports if report.problem), None):
        return Age(problem=problem)
    last_period_days = {(scan_date - day).days for day in last_period_dates} if scan_date else set()
    return _require_single_age({days for days in last_period_days if days in PLAUSIBLE_AGE_DAYS}, "file_lmp")


def _require_single_age(ages_days: set[int], source: str) -> Age:
    if len(ages_days) > 1:
        return Age(problem=f"the files disagree: {' and '.join(map(format_age, sorted(ages_days)))}")
    return Age(min(ages_days), source) if ages_days else Age()
