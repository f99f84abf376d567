"""Which scans form one exam, and what their headers say about its age and its fetuses."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from fetalsono.clinical.dating import Age, GivenAge, resolve_age
from fetalsono.exam.fetuses import parse_fetus_description
from fetalsono.scans.scanner_report import ScannerReport
from fetalsono.scans.study import (
    MAX_VISIT_SPAN_DAYS,
    Tags,
    get_content_date,
    get_patient_key,
    get_scan_date,
    parse_dicom_date,
)


class StudyKey(NamedTuple):
    study_uid: str
    patient: tuple[str, ...]
    loose_id: str
    """Nothing says that two files with no study are of one patient, so each is an exam by itself."""


class ExamKey(NamedTuple):
    study: StudyKey
    visit_date: date | None


def get_study_key(tags: Tags, loose_id: str = "") -> StudyKey:
    study_uid = tags.get("StudyInstanceUID", "")
    return StudyKey(study_uid, get_patient_key(tags), "" if study_uid else loose_id)


@dataclass(frozen=True)
class ScanHeader:
    """All that is known of a scan without its pixels: its DICOM elements, and what the user said about it."""

    source: str
    tags: Tags = field(default_factory=dict, repr=False)
    given_age: GivenAge | None = None
    """It dates the scan's whole exam."""
    fetus: str = ""
    """The user's label, which takes precedence over `SeriesDescription`."""
    one_exam: bool = False
    """Whether this scan, if it has no study, belongs with the others that say so. Named patients still stay apart."""
    identifier: str = ""
    """Distinguishes scans with no study that can have the same `source`."""
    is_age_shared: bool = False
    """Whether `given_age` was also applied to other scans that are not known to be of this patient."""
    is_age_withheld: bool = False
    """Whether an age was given for a DICOM patient among the inputs, whom this scan is not known to show."""

    @property
    def study_key(self) -> StudyKey:
        return get_study_key(self.tags, "" if self.one_exam else self.identifier or self.source)

    @property
    def is_loose(self) -> bool:
        return not (self.one_exam or self.tags.get("StudyInstanceUID"))


@dataclass
class _DayFacts:
    given_ages: set[GivenAge] = field(default_factory=set)
    last_period_dates: set[date] = field(default_factory=set)
    content_dates: set[date] = field(default_factory=set)


class StudyFacts:
    """The headers and scanner reports of one study and patient. Each visit in it is an exam."""

    def __init__(self) -> None:
        self.reports: dict[ScannerReport, None] = {}
        """An ordered set."""
        self._days: dict[date | None, _DayFacts] = defaultdict(_DayFacts)
        self._visit_dates: dict[date | None, date | None] = {}
        self._described_count = 1
        self._is_age_withheld = False

    def add_header(self, header: ScanHeader) -> None:
        self._is_age_withheld |= header.is_age_withheld
        facts = self._days[get_scan_date(header.tags)]
        facts.given_ages.update(filter(None, [header.given_age]))
        facts.last_period_dates.update(filter(None, [parse_dicom_date(header.tags.get("LastMenstrualDate"))]))
        facts.content_dates.update(filter(None, [get_content_date(header.tags)]))
        if parse_fetus_description(header.tags.get("SeriesDescription", "")).implies_multiple:
            self._described_count = 2
        if len(self._visit_dates) != len(self._days):
            self._visit_dates = _group_visits(set(self._days))

    @property
    def visit_count(self) -> int:
        return len(set(self._visit_dates.values()))

    @property
    def fetus_count(self) -> int:
        return max([self._described_count, *(report.fetus_count for report in self.reports)])

    def get_visit_date(self, tags: Tags) -> date | None:
        day = get_scan_date(tags)
        return self._visit_dates.get(day, day)

    def get_fetus_label(self, header: ScanHeader) -> str:
        if header.fetus or self.fetus_count == 1:
            return header.fetus
        return parse_fetus_description(header.tags.get("SeriesDescription", "")).label

    def get_given_age(self, visit_date: date | None) -> GivenAge | None:
        return min(self._merge_days(visit_date).given_ages, default=None)

    def get_reports(self, visit_date: date | None) -> list[ScannerReport]:
        """Return the reports of this visit, or if it has none, those of the study's other visits."""
        own_reports = [
            report for report in self.reports if self._visit_dates.get(parse_dicom_date(report.scan_date)) == visit_date
        ]
        return own_reports if own_reports and self.visit_count > 1 else list(self.reports)

    def get_date_conflict(self, visit_date: date | None) -> str | None:
        """Describe content dates that contradict one visit. They cannot separate visits: an export can change them."""
        dates = self._merge_days(visit_date).content_dates
        span_days = (max(dates) - min(dates)).days if dates else 0
        return f"its images are dated {span_days} days apart" if span_days > MAX_VISIT_SPAN_DAYS else None

    def get_age(self, visit_date: date | None) -> Age:
        facts = self._merge_days(visit_date)
        if self._is_age_withheld:
            return Age(problem="the given age is the DICOM patient's, and nothing shows that this picture is hers")
        if len(facts.given_ages) > 1:
            return Age(problem="its pictures were given different ages: enter it again")
        given_age = self.get_given_age(visit_date)
        if (conflict := self.get_date_conflict(visit_date)) and not (given_age and given_age.kind == "ga"):
            return Age(problem=conflict)
        return resolve_age(given_age, visit_date, self.get_reports(visit_date), facts.last_period_dates)

    def _merge_days(self, visit_date: date | None) -> _DayFacts:
        merged = _DayFacts()
        for day, facts in self._days.items():
            if self._visit_dates[day] == visit_date:
                merged.given_ages |= facts.given_ages
                merged.last_period_dates |= facts.last_period_dates
                merged.content_dates |= facts.content_dates
        return merged


def _group_visits(days: set[date | None]) -> dict[date | None, date | None]:
    """Map each day to the first day of its visit. Undated scans join the visit only if there is exactly one."""
    visit_dates: dict[date | None, date | None] = {}
    visit_date = None
    for day in sorted(filter(None, days)):
        if visit_date is None or (day - visit_date).days > MAX_VISIT_SPAN_DAYS:
            visit_date = day
        visit_dates[day] = visit_date
    if None in days:
        visit_dates[None] = visit_date if len(set(visit_dates.values())) == 1 else None
    return visit_dates
