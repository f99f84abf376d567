"""The exam pipeline that every front end uses: it groups scans into exams, dates them and assesses them."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

from fetalsono.anatomy import STRUCTURES
from fetalsono.clinical.assessment import are_lengths_incompatible
from fetalsono.clinical.dating import Age
from fetalsono.clinical.flags import Bands, Flag
from fetalsono.exam.anonymising import Anonymiser
from fetalsono.exam.exam import Exam, ExamContext, ExamFile, assemble_exam
from fetalsono.exam.grouping import ExamKey, ScanHeader, StudyFacts, StudyKey, get_study_key
from fetalsono.findings import Finding
from fetalsono.scans import Scan
from fetalsono.scans.scanner_report import ScannerReport
from fetalsono.scans.study import Tags

_OTHER_PATIENT_NOTE = (
    "Other files of this study give another patient ID, name or birth date, and are not in this report."
)
_OTHER_VISIT_NOTE = "Other images of this study have another date, and are not in this report."
_SHARED_AGE_NOTE = "The age was given for several pictures, and nothing shows that they are of one patient."


class _MeasuredScan(NamedTuple):
    header: ScanHeader
    findings: Sequence[Finding]
    open_scan: Callable[[], Scan] | None
    bands: Bands


@dataclass
class _FailureIndex:
    """Assigns each unreadable file to the exams in the nearest enclosing directory that has any."""

    pending: list[tuple[Finding, str]] = field(default_factory=list)
    scan_directories: set[Path] = field(default_factory=set)
    _by_directory: dict[Path, list[tuple[Finding, str]]] | None = None

    def add_scan_path(self, source: str) -> None:
        if (path := _get_absolute_path(source)).parent not in self.scan_directories:
            self.scan_directories.update(path.parents)
            self._by_directory = None

    def add_failure(self, failure: Finding, patient_id: str) -> None:
        self.pending.append((failure, patient_id.casefold()))
        self._by_directory = None

    def find_failures(self, sources: Sequence[str], patient_id: str) -> list[Finding]:
        if not self.pending:
            return []
        if self._by_directory is None:
            self._by_directory = defaultdict(list)
            for entry in self.pending:
                parents = _get_absolute_path(entry[0].source).parents
                if nearest := next((parent for parent in parents if parent in self.scan_directories), None):
                    self._by_directory[nearest].append(entry)
        directories = dict.fromkeys(parent for source in sources for parent in _get_absolute_path(source).parents)
        entries = (entry for directory in directories for entry in self._by_directory.get(directory, ()))
        # A prefix is compared, because a file can be cut off inside its PatientID.
        return [failure for failure, prefix in entries if not patient_id or patient_id.casefold().startswith(prefix)]


class ExamBuilder:
    """Takes scans one at a time, in any order.

        builder = ExamBuilder()
        builder.add_report(report_tags, report)
        builder.add_scan(ScanHeader(scan.source, scan.tags), findings, lambda: scan, bands)
        exams = builder.build_exams()

    The frames that are selected from a loop depend on the age. To know it before measuring, pass every header to
    `add_header` first, and call `get_age`.
    """

    def __init__(self) -> None:
        self._studies: dict[StudyKey, StudyFacts] = defaultdict(StudyFacts)
        self._scans: dict[StudyKey, list[_MeasuredScan]] = defaultdict(list)
        self._patient_counts = Counter[str]()
        self._scanned_studies: set[StudyKey] = set()
        self._failures = _FailureIndex()
        self._shared_age_lengths: dict[str, tuple[float, float]] = {}

    def add_header(self, header: ScanHeader) -> None:
        """Register a scan that is not measured yet. Adding a header again has no effect."""
        self._get_study(header.study_key).add_header(header)
        self._scanned_studies.add(header.study_key)
        if not header.is_loose:
            self._failures.add_scan_path(header.source)

    def add_report(self, tags: Tags, report: ScannerReport) -> None:
        """Add a scanner's structured report to the study and patient that `tags` name."""
        if tags.get("StudyInstanceUID"):
            self._get_study(get_study_key(tags)).reports[report] = None

    def add_failure(self, failure: Finding, patient_id: str = "") -> None:
        """Add an unreadable file whose exam is unknown. It is named in the notes of each exam that it may belong to."""
        self._failures.add_failure(failure, patient_id)

    def add_scan(
        self,
        header: ScanHeader,
        findings: Sequence[Finding],
        open_scan: Callable[[], Scan] | None = None,
        bands: Bands | None = None,
    ) -> None:
        """Add the findings of one scan. Their `age_days` is replaced by the exam's.

        Args:
            open_scan: Reads the pixels again for the report. None if they must not be shown.
            bands: The error bands of the model that made `findings`.
        """
        self.add_header(header)
        self._scans[header.study_key].append(_MeasuredScan(header, findings, open_scan, bands or {}))

    def get_key(self, header: ScanHeader) -> ExamKey:
        """Return the key that the scans of one exam share. It can change when another header is added."""
        return ExamKey(header.study_key, self._studies[header.study_key].get_visit_date(header.tags))

    def get_age(self, header: ScanHeader) -> Age:
        key = self.get_key(header)
        return self._studies[key.study].get_age(key.visit_date)

    def build_exams(self) -> list[Exam]:
        """Return each exam that has a measured image, in the order of their first scans."""
        keys = dict.fromkeys(self.get_key(scan.header) for scans in self._scans.values() for scan in scans)
        return [exam for key in keys if (exam := self._build_exam(key, None))]

    def pop_exam(self, key: ExamKey, anonymiser: Anonymiser | None = None) -> Exam | None:
        """Build one complete exam and release its scans. Returns None if none of them was measured."""
        exam = self._build_exam(key, anonymiser)
        self._scans[key.study] = [scan for scan in self._scans[key.study] if self.get_key(scan.header) != key]
        return exam

    def _get_study(self, key: StudyKey) -> StudyFacts:
        if key.study_uid and key not in self._studies:
            self._patient_counts[key.study_uid] += 1
        return self._studies[key]

    def _build_exam(self, key: ExamKey, anonymiser: Anonymiser | None) -> Exam | None:
        scans = [scan for scan in self._scans[key.study] if self.get_key(scan.header) == key]
        if all(finding.error for scan in scans for finding in scan.findings):
            return None
        study, alias = self._studies[key.study], None
        age = study.get_age(key.visit_date)
        files = [
            ExamFile(
                [finding if finding.error else replace(finding, age_days=age.days) for finding in scan.findings],
                {} if anonymiser else scan.header.tags,
                scan.open_scan,
                study.get_fetus_label(scan.header),
            )
            for scan in scans
        ]
        if anonymiser:
            files, alias = anonymiser.anonymise_exam(files)
        headers = [scan.header for scan in scans]
        bands = next((scan.bands for scan in reversed(scans) if scan.bands), {})
        exam = assemble_exam(files, self._get_context(key, headers), age, bands, study.fetus_count, alias)
        flags = _get_date_flags(study, key.visit_date)
        if any(header.is_age_shared for header in headers):
            flags += self._check_shared_age(exam)
        # Flags are sorted by urgency, and a conflict of dates or patients puts all the others in doubt.
        fetuses = {label: replace(fetus, flags=[*flags, *fetus.flags]) for label, fetus in exam.fetuses.items()}
        is_loose = headers[0].is_loose and len(self._scanned_studies) > 1
        context = ExamContext(notes=exam.context.notes) if anonymiser else exam.context
        return replace(exam, fetuses=fetuses, context=context, is_loose=is_loose)

    def _get_context(self, key: ExamKey, headers: Sequence[ScanHeader]) -> ExamContext:
        study = self._studies[key.study]
        notes = {
            _OTHER_PATIENT_NOTE: self._patient_counts[key.study.study_uid] > 1,
            _OTHER_VISIT_NOTE: study.visit_count > 1,
            _SHARED_AGE_NOTE: any(header.is_age_shared for header in headers),
        }
        if not headers[0].is_loose:
            sources = [header.source for header in headers]
            failures = self._failures.find_failures(sources, headers[0].tags.get("PatientID", ""))
        else:
            failures = [failure for failure, _ in self._failures.pending] if len(self._scanned_studies) == 1 else []
        return ExamContext(
            headers,
            key.visit_date,
            study.get_given_age(key.visit_date),
            study.get_reports(key.visit_date),
            failures,
            [note for note, applies in notes.items() if applies],
        )

    def _check_shared_age(self, exam: Exam) -> list[Flag]:
        """Flag `exam` if one of its lengths rules out the fetus of an earlier picture that was given the same age."""
        flags = []
        for fetus in exam.fetuses.values():
            for name, candidates in fetus.candidates.items():
                length_mm = candidates[0].mm
                extremes_mm = self._shared_age_lengths.get(name, (length_mm, length_mm))
                self._shared_age_lengths[name] = min(*extremes_mm, length_mm), max(*extremes_mm, length_mm)
                other_mm = max(extremes_mm, key=lambda extreme_mm: abs(extreme_mm - length_mm))
                if are_lengths_incompatible(STRUCTURES[name], length_mm, other_mm):
                    values = f"{name.upper()} is {length_mm:.1f} mm here and {other_mm:.1f} mm on another picture"
                    text = f"{values} that was given the same age. Measure each patient's pictures by themselves."
                    flags.append(Flag("age", "conflict", text))
        return flags[:1]


def _get_date_flags(study: StudyFacts, visit_date: date | None) -> list[Flag]:
    if not (conflict := study.get_date_conflict(visit_date)):
        return []
    return [Flag("dates", "conflict", f"This may be more than one visit: {conflict}.")]


def _get_absolute_path(source: str) -> Path:
    return Path(os.path.normpath(Path(source).absolute()))
