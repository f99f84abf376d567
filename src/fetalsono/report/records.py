"""What an output directory holds about each exam, and its form in the directory's index."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Self

from fetalsono.clinical.dating import GivenAge
from fetalsono.export.records import validate_stem
from fetalsono.export.tables import Cells
from fetalsono.findings import Finding
from fetalsono.scans.scanner_report import ScannerReport
from fetalsono.scans.study import parse_dicom_date

PAGE_SUFFIX, PDF_SUFFIX, JSON_SUFFIX, STRUCTURED_REPORT_SUFFIX = ".html", ".pdf", ".json", ".dcm"
# More pictures than the standard views of triplets, and few enough for a report to stay small.
CAPTURE_SUFFIXES = [f".capture{number:02d}.dcm" for number in range(1, 25)]
REPORT_SUFFIXES = (PAGE_SUFFIX, PDF_SUFFIX, JSON_SUFFIX, STRUCTURED_REPORT_SUFFIX, *CAPTURE_SUFFIXES)


@dataclass(eq=False)
class ExamRecord:
    exam_id: int
    rows: list[Cells]
    """Its rows of `exams.csv`, without a user's columns."""
    study_uid: str = ""
    study_digest: str | None = None
    """None if version 0.2.0 wrote the exam."""
    visit_date: date | None = None
    stem: str | None = None
    """The name of its reports, without `REPORT_SUFFIXES`."""
    given_age: GivenAge | None = None
    reports: Sequence[ScannerReport] = ()
    unassigned_failures: Sequence[Finding] = ()
    notes: Sequence[str] = ()
    user_cells: dict[str, Cells] = field(default_factory=dict)
    """By the row's `fetus`. They are read from `exams.csv`, and are not in the index."""

    def to_json(self) -> dict[str, Any]:
        return {
            "exam_id": self.exam_id,
            "rows": [{column: text for column, text in row.items() if text} for row in self.rows],
            "study_uid": self.study_uid,
            "study_digest": self.study_digest,
            "visit_date": self.visit_date and self.visit_date.isoformat(),
            "stem": self.stem,
            "given_age": self.given_age and self.given_age.to_json(),
            "reports": [report.to_json() for report in self.reports],
            "unassigned_failures": [{"source": one.source, "error": one.error} for one in self.unassigned_failures],
            "notes": list(self.notes),
        }

    @classmethod
    def from_json(cls, entry: Mapping[str, Any], columns: Sequence[str]) -> Self:
        return cls(
            entry["exam_id"],
            [dict.fromkeys(columns, "") | row for row in entry["rows"]],
            entry["study_uid"],
            entry["study_digest"],
            parse_dicom_date(entry["visit_date"]),
            validate_stem(entry["stem"]),
            entry["given_age"] and GivenAge.from_json(entry["given_age"]),
            [ScannerReport.from_json(report) for report in entry["reports"]],
            [Finding(failure["source"], error=failure["error"]) for failure in entry["unassigned_failures"]],
            entry["notes"],
        )
