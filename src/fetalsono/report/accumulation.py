"""Joining the images of an exam that a run measured with those that earlier runs stored."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

from fetalsono.exam import Exam, ExamBuilder, ScanHeader, Survey
from fetalsono.export.file_sets import FileSets
from fetalsono.export.records import PaneRecord, compute_study_digest, resolve_source_path
from fetalsono.export.spreadsheet import escape_csv_formula
from fetalsono.export.store import ResultStore
from fetalsono.findings import Finding
from fetalsono.report.migration import read_reference_tags, read_source_tags
from fetalsono.report.records import STRUCTURED_REPORT_SUFFIX, ExamRecord
from fetalsono.scans import Scan, ScanError, read_scan
from fetalsono.scans.study import (
    DATE_KEYWORDS,
    FILING_KEYWORDS,
    MAX_VISIT_SPAN_DAYS,
    REFERENCE_KEYWORDS,
    Tags,
    get_scan_date,
)

_STORED_KEYWORDS = (*REFERENCE_KEYWORDS, *DATE_KEYWORDS, "LastMenstrualDate", "SeriesDescription")
_SHARED_KEYWORDS = [keyword for keyword in (*FILING_KEYWORDS, "StudyInstanceUID") if keyword not in DATE_KEYWORDS]


class JoinedExam(NamedTuple):
    exam: Exam
    panes: Sequence[Sequence[PaneRecord]]
    """The records of each of `exam.files`."""


class ExamHistory:
    """The exams of an output directory, in the order of `exams.csv`."""

    def __init__(self, store: ResultStore, exams: Iterable[ExamRecord], report_files: FileSets) -> None:
        self._store, self._report_files = store, report_files
        self.exams = {exam.exam_id: exam for exam in exams}
        self._next_id = max(self.exams, default=-1) + 1
        self._exams_by_study: dict[str, list[ExamRecord]] = defaultdict(list)
        self._panes_by_exam: dict[int, list[PaneRecord]] = defaultdict(list)
        self._unassigned_panes: dict[str, list[PaneRecord]] = defaultdict(list)
        self._unassigned_errors: dict[Path, list[PaneRecord]] = defaultdict(list)
        self._positions = {pane: index for index, pane in enumerate(store.records)}
        self.measured_paths: set[str] = set()
        """The files that the present run has read."""
        for exam in self.exams.values():
            self._exams_by_study[exam.study_uid].append(exam)
        for pane in store.records:
            if pane.exam_id in self.exams:
                self._panes_by_exam[pane.exam_id].append(pane)
            elif pane.study_uid:
                self._unassigned_panes[pane.study_uid].append(pane)
            elif pane.is_error and os.path.lexists(pane.path):
                for directory in Path(resolve_source_path(pane.path)).parents:
                    self._unassigned_errors[directory].append(pane)

    def find_joined_exam_id(self, new: JoinedExam) -> int | None:
        """Return the stored exam of several files, if any, to which the loose file of `new` belongs."""
        if not (new.exam.is_loose and new.panes[0]) or (exam_id := new.panes[0][0].exam_id) is None:
            return None
        return exam_id if any(pane not in new.panes[0] for pane in self._panes_by_exam[exam_id]) else None

    def join(self, new: JoinedExam) -> tuple[list[JoinedExam], list[ExamRecord]]:
        """Return `new` with the stored images of its exam, and the records that it supersedes.

        The result is several exams only if the stored images turn out to be of several visits.
        """
        own_panes = {pane for panes in new.panes for pane in panes}
        previous_exams = self._find_exams(new.exam, own_panes)
        stored_panes = [pane for exam in previous_exams for pane in self._panes_by_exam[exam.exam_id]]
        stored_panes = [
            pane
            for pane in dict.fromkeys([*stored_panes, *self._find_unassigned_panes(new.exam)])
            if pane in self._store.records and pane not in own_panes
        ]
        failures = [failure for record in previous_exams for failure in record.unassigned_failures]
        failures += [] if new.exam.is_loose else self._find_unassigned_failures([*own_panes, *stored_panes])
        if not (previous_exams or stored_panes or failures or any(pane.is_from_earlier_run for pane in own_panes)):
            return [new], []
        return self._rebuild(new, stored_panes, failures, previous_exams), previous_exams

    def register(self, joined: JoinedExam, exam_id: int | None) -> ExamRecord:
        """Make the record of `joined`, with no rows yet. With another's `exam_id`, it takes that one's position."""
        if exam_id is None:
            exam_id, self._next_id = self._next_id, self._next_id + 1
        exam, context = joined.exam, joined.exam.context
        failures = [replace(one, source=resolve_source_path(one.source)) for one in context.unassigned_failures]
        record = ExamRecord(
            exam_id,
            [],
            exam.tags.get("StudyInstanceUID", ""),
            compute_study_digest(exam.tags),
            context.visit_date,
            given_age=context.given_age,
            reports=context.reports,
            unassigned_failures=failures,
            notes=context.notes,
        )
        self._panes_by_exam[exam_id] = [pane for panes in joined.panes for pane in panes]
        for header, panes in zip(context.headers, joined.panes, strict=False):
            for pane in panes:
                pane.exam_id, pane.fetus, pane.study_digest = exam_id, header.fetus, record.study_digest
                pane.tags = {keyword: header.tags[keyword] for keyword in _STORED_KEYWORDS if keyword in header.tags}
        self._exams_by_study[record.study_uid].append(record)
        return record

    def _find_exams(self, exam: Exam, own_panes: Iterable[PaneRecord]) -> list[ExamRecord]:
        exam_ids = {pane.exam_id for pane in own_panes if pane.exam_id is not None}
        if study_uid := exam.tags.get("StudyInstanceUID"):
            visits = [
                record
                for record in self._exams_by_study[study_uid]
                if self.exams.get(record.exam_id) is record and _is_same_patient(record, exam.tags)
            ]
            for record in visits:
                is_undated = None in (record.visit_date, exam.context.visit_date)
                if _is_same_visit(record.visit_date, exam.context.visit_date) or (is_undated and len(visits) == 1):
                    exam_ids.add(record.exam_id)
        return [self.exams[exam_id] for exam_id in sorted(exam_ids) if exam_id in self.exams]

    def _find_unassigned_panes(self, exam: Exam) -> list[PaneRecord]:
        """Find the images of `exam` that were stored with no exam, by `OutputFolder` or by an interrupted run."""
        panes = []
        for pane in self._unassigned_panes.get(exam.tags.get("StudyInstanceUID", ""), ()):
            if pane.exam_id not in self.exams and not pane.is_updated:
                tags = read_source_tags(pane)
                is_same_patient = (pane.study_digest or compute_study_digest(tags)) == compute_study_digest(exam.tags)
                if is_same_patient and (not tags or _is_same_visit(get_scan_date(tags), exam.context.visit_date)):
                    panes.append(pane)
        return panes

    def _find_unassigned_failures(self, panes: Sequence[PaneRecord]) -> list[Finding]:
        """Find the files in the directory of `panes` that an earlier run could not read, and assigned to no exam."""
        if not (self._unassigned_errors and panes):
            return []
        parents = [set(Path(resolve_source_path(pane.path)).parents) for pane in panes]
        directory = max(set.intersection(*parents), key=lambda parent: len(parent.parts), default=Path())
        return [
            replace(pane.parse_findings()[0], source=resolve_source_path(pane.path))
            for pane in self._unassigned_errors.get(directory, ())
        ]

    def _rebuild(
        self,
        new: JoinedExam,
        stored_panes: Sequence[PaneRecord],
        stored_failures: Sequence[Finding],
        previous_exams: Sequence[ExamRecord],
    ) -> list[JoinedExam]:
        exam, context = new.exam, new.exam.context
        is_partial = any(not pane.is_error for pane in stored_panes)

        def is_unresolved(path: str) -> bool:
            return path not in self.measured_paths and (is_partial or os.path.lexists(path))

        stored_panes = [pane for pane in stored_panes if not pane.is_error or is_unresolved(pane.path)]
        scans = self._collect_scans(new, stored_panes, previous_exams)
        given_age = context.given_age
        # A run that measures a whole exam again also decides its age, unless a person has reviewed the exam.
        if given_age is None and (is_partial or any(pane.is_reviewed() for scan in scans for pane in scan.panes)):
            given_ages = {record.given_age for record in previous_exams if record.given_age}
            given_age = given_ages.pop() if len(given_ages) == 1 else None
        builder = ExamBuilder()
        for report in context.reports or [report for record in previous_exams for report in record.reports]:
            builder.add_report(exam.tags, report)
        failures = {
            one.source: one for one in stored_failures if is_unresolved(one.source) and not _is_readable(one.source)
        }
        failures |= {resolve_source_path(failure.source): failure for failure in context.unassigned_failures}
        for failure in failures.values():
            builder.add_failure(failure)
        for index, scan in enumerate(scans):
            header = replace(scan.header, given_age=given_age, one_exam=True, identifier=str(index))
            header = replace(header, is_age_withheld=header.is_age_withheld and given_age is None)
            builder.add_scan(header, scan.findings, scan.open_scan, exam.bands)
        notes = [*context.notes, *(note for record in previous_exams if is_partial for note in record.notes)]
        is_loose = exam.is_loose and not (stored_panes or any(record.stem for record in previous_exams))
        return [
            JoinedExam(
                replace(_carry_over(rebuilt, exam, notes), is_loose=is_loose),
                [scans[int(header.identifier)].panes for header in rebuilt.context.headers],
            )
            for rebuilt in builder.build_exams()
        ]

    def _collect_scans(
        self, new: JoinedExam, stored_panes: Sequence[PaneRecord], previous_exams: Sequence[ExamRecord]
    ) -> list["_Scan"]:
        """Return the scans of the joined exam, in the order in which they were first stored."""
        scans, stored_paths = [], {pane.path for pane in stored_panes}
        for file, header, panes in zip(new.exam.files, new.exam.context.headers, new.panes, strict=True):
            for pane in panes:
                pane_header = replace(header, fetus=header.fetus or pane.fetus)
                scans.append(_Scan(pane_header, pane.parse_findings(), file.open, [pane]))
            if not panes and resolve_source_path(header.source) not in stored_paths:
                scans.append(_Scan(header, file.findings, file.open, []))
        shared_tags = {keyword: text for keyword, text in new.exam.tags.items() if keyword in _SHARED_KEYWORDS}
        references: dict[str, Tags] = {}
        for record in previous_exams:
            if record.study_digest is None and (content := self._read_structured_report(record)):
                references |= read_reference_tags(content)
        for pane in stored_panes:
            tags = {**_recover_tags(pane, references), **shared_tags}
            scans.append(
                _Scan(
                    ScanHeader(pane.path, tags, fetus=pane.fetus),
                    pane.parse_findings(),
                    _raise_unverified_source,
                    [pane],
                )
            )
        end = len(self._positions)
        return sorted(scans, key=lambda scan: self._positions.get(scan.panes[0], end) if scan.panes else end)

    def _read_structured_report(self, record: ExamRecord) -> bytes | None:
        return self._report_files.read(record.stem, STRUCTURED_REPORT_SUFFIX)


class _Scan(NamedTuple):
    header: ScanHeader
    findings: Sequence[Finding]
    open_scan: Callable[[], Scan] | None
    panes: Sequence[PaneRecord]


def _raise_unverified_source() -> Scan:
    raise ScanError("the file at a stored path may be another patient's by now")


def _is_readable(path: str) -> bool:
    try:
        return Survey([path]).entries[0].is_report or bool(read_scan(path))
    except (ScanError, IndexError):
        return False


def _recover_tags(pane: PaneRecord, references: Mapping[str, Tags]) -> Tags:
    tags = pane.tags
    if "SOPInstanceUID" not in tags:
        tags = read_source_tags(pane) or {**tags, **references.get(pane.instance_uid or "", {})}
    return {keyword: text for keyword, text in tags.items() if keyword in _STORED_KEYWORDS}


def _carry_over(rebuilt: Exam, original: Exam, notes: Sequence[str]) -> Exam:
    """Add the `notes` and flags that come from files outside the exam, which its own builder has not seen."""
    flags = [flag for fetus in original.fetuses.values() for flag in fetus.flags if flag.name == "age"][:1]
    return replace(
        rebuilt,
        fetuses={label: replace(fetus, flags=[*flags, *fetus.flags]) for label, fetus in rebuilt.fetuses.items()},
        notes=list(dict.fromkeys([*notes, *rebuilt.notes])),
        context=replace(rebuilt.context, notes=list(dict.fromkeys([*notes, *rebuilt.context.notes]))),
    )


def _is_same_patient(record: ExamRecord, tags: Tags) -> bool:
    digest = compute_study_digest(tags) or ""
    if record.study_digest:
        return record.study_digest == digest
    # A report's name holds the first digits of the same digest.
    if record.stem:
        return digest[:10] in record.stem
    return record.rows[0]["patient_id"] == escape_csv_formula(tags.get("PatientID", ""))


def _is_same_visit(first: date | None, second: date | None) -> bool:
    return first == second or bool(first and second and abs((first - second).days) <= MAX_VISIT_SPAN_DAYS)
