"""A directory of results that also has `exams.csv`, and each exam's report."""

import hashlib
import os
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fetalsono.exam import Exam, ExamFile, get_study_key
from fetalsono.export import OutputError, OutputFolder
from fetalsono.export.errors import convert_os_errors
from fetalsono.export.file_sets import FileSets
from fetalsono.export.lists import format_csv_rows
from fetalsono.export.manual_changes import ManualChanges
from fetalsono.export.records import HEAT_MAP_SUFFIX, PICTURE_SUFFIX, PaneRecord
from fetalsono.export.store import INDEX_NAME
from fetalsono.export.tables import Table, format_cells, merge_user_cells
from fetalsono.findings import Finding
from fetalsono.report.accumulation import ExamHistory, JoinedExam
from fetalsono.report.exam_json import encode_exam_json
from fetalsono.report.migration import migrate_exams
from fetalsono.report.records import (
    CAPTURE_SUFFIXES,
    JSON_SUFFIX,
    PAGE_SUFFIX,
    PDF_SUFFIX,
    REPORT_SUFFIXES,
    STRUCTURED_REPORT_SUFFIX,
    ExamRecord,
)
from fetalsono.report.spreadsheet import COLUMNS, get_exam_rows
from fetalsono.scans import Scan, ScanError
from fetalsono.scans.frames import translate_errors

_EXAMS_CSV_NAME = "exams.csv"


class ExamFolder(OutputFolder):
    """Adds `exams.csv`, and for each exam a page, a PDF, JSON, a structured report and its secondary captures.

    with ExamFolder("results") as folder:
        for step in measure_exams(measurer, Survey(["exam"])):
            folder.add(step.scan, step.findings)
            if step.exam:
                folder.add_exam(step.exam)
    """

    def __init__(self, path: str | os.PathLike[str], with_reports: bool = True, anonymous: bool = False) -> None:
        super().__init__(path)
        with convert_os_errors(self.path):
            if anonymous and self.path.is_dir() and any(self.path.iterdir()):
                raise OutputError(
                    f"{self.path}: anonymous results need a new or empty folder, to be shared by themselves"
                )
        self.with_reports, self._is_anonymous = with_reports, anonymous
        self.pages: list[Path] = []
        self.failures: list[str] = []
        """Each report that could not be made, with the cause. The exam still has its row."""
        self._pending_panes: dict[object, deque[PaneRecord]] = defaultdict(deque)
        self._deferred_exams: dict[int, JoinedExam] = {}

    def add(self, scan: Scan | None, findings: Sequence[Finding], changes: ManualChanges | None = None) -> list[Path]:
        paths = super().add(scan, findings, changes)
        for pane in self._last_records:
            self._pending_panes[_get_pane_key(pane.stored_findings[0].parse())].append(pane)
            self._history.measured_paths.add(pane.path)
        return paths

    def add_exam(self, exam: Exam) -> Exam:
        """Write the rows and the report of `exam`, after `add` has had its files.

        Returns the exam as it was written: with its images from earlier runs, and their corrections.
        """
        with convert_os_errors(self.path):
            new = JoinedExam(exam, [self._take_pending_panes(file) for file in exam.files])
            self._has_existing_source = True
            # Pictures that an earlier run joined arrive as an exam each. Their one report is written once, at the end.
            if (exam_id := self._history.find_joined_exam_id(new)) is not None:
                self._deferred_exams[exam_id] = new
                return replace(exam, is_loose=False)
            return self._join_and_write(new)

    def _join_and_write(self, new: JoinedExam) -> Exam:
        joined_exams, previous_records = self._history.join(new)
        for index, joined in enumerate(joined_exams):
            self._write_exam(joined, previous_records if index == 0 else [], use_stored=joined is not new)
        for record in previous_records[1:]:
            del self._history.exams[record.exam_id]
        return next((one.exam for one in joined_exams if one.exam.scan_date == new.exam.scan_date), new.exam)

    def _load(self) -> dict[str, str]:
        self._store.watch_file(_EXAMS_CSV_NAME)
        self._table = Table.read(self.path / _EXAMS_CSV_NAME, COLUMNS)
        if self._store.exam_entries is None:
            exams = migrate_exams(self._table, self._store.records)
        else:
            try:
                exams = [ExamRecord.from_json(entry, COLUMNS) for entry in self._store.exam_entries]
            except (LookupError, TypeError):
                raise OutputError(f"{self.path / INDEX_NAME} is damaged: delete it, or write elsewhere") from None
            rows = [(exam, row) for exam in exams for row in exam.rows]
            for (exam, row), cells in zip(rows, self._table.match_rows([row for _, row in rows]), strict=True):
                exam.user_cells[row["fetus"]] = self._table.get_user_cells(cells)
        self._report_files = FileSets(self.path, REPORT_SUFFIXES, (exam.stem for exam in exams))
        self._history = ExamHistory(self._store, exams, self._report_files)
        return super()._load() | {_EXAMS_CSV_NAME: "\ufeff" + format_csv_rows([], COLUMNS, with_header=True)}

    def _save(self) -> None:
        for deferred in self._deferred_exams.values():
            self._join_and_write(deferred)
        exams = self._history.exams.values()
        self._store.exam_entries = [exam.to_json() for exam in exams]
        rows = ({**exam.user_cells.get(row["fetus"], {}), **row} for exam in exams for row in exam.rows)
        self._store.save([(self._table, rows)], with_index=not self._is_anonymous)
        self._files.delete_obsolete()
        self._report_files.delete_obsolete()

    def _take_pending_panes(self, file: ExamFile) -> list[PaneRecord]:
        queues = (self._pending_panes.get(key) for key in dict.fromkeys(map(_get_pane_key, file.findings)))
        return [queue.popleft() for queue in queues if queue]

    def _write_exam(self, joined: JoinedExam, previous_records: Sequence[ExamRecord], use_stored: bool) -> None:
        exam, notes = joined.exam, list[str]()
        if use_stored:
            for pane in (pane for panes in joined.panes for pane in panes):
                self._set_age(pane, exam.age.days)
        stems = [record.stem for record in previous_records if record.stem]
        stem = stems[0] if stems else None
        has_page = bool(stem)
        if exam.is_loose:
            notes.append("It has no study, so it is not merged with other files and has no report.")
        elif self.with_reports:
            contents, notes = self._create_reports(exam, self._read_pictures(joined) if use_stored else {})
            stem = self._report_files.write(stem, stem or _get_report_stem(exam), contents)
            has_page = PAGE_SUFFIX in contents
            self.pages += [self._report_files.get_path(stem, PAGE_SUFFIX)] if has_page else []
            for other_stem in stems[1:]:
                self._report_files.mark_obsolete(other_stem)
        elif stem:
            notes.append("The report is from an earlier run, and may differ from this row.")
        record = self._history.register(joined, previous_records[0].exam_id if previous_records else None)
        rows = get_exam_rows(exam, f"{stem}{PAGE_SUFFIX}" if has_page else None, notes)
        record.stem, record.rows = stem, [format_cells(row) for row in rows]
        # The cells of a row that no longer exists, as when twins are assigned, go to every row of the exam.
        labels = [row["fetus"] for row in record.rows]
        previous_cells = [item for previous in previous_records for item in previous.user_cells.items()]
        record.user_cells = {
            label: merge_user_cells(cells for other, cells in previous_cells if other == label or other not in labels)
            for label in labels
        }
        self._history.exams[record.exam_id] = record
        if self._journal:
            self._journal.append({_EXAMS_CSV_NAME: format_csv_rows(record.rows, COLUMNS)})

    def _read_pictures(self, joined: JoinedExam) -> dict[str, list[Path]]:
        """Return the stored picture and heat map of each of the exam's images, by the image's name."""
        stems = {
            (id(file), stored.parse().frame): stored.stem
            for file, panes in zip(joined.exam.files, joined.panes, strict=True)
            for pane in panes
            for stored in pane.stored_findings
            if stored.has_picture
        }
        return {
            name: [self._files.get_path(stem, suffix) for suffix in (PICTURE_SUFFIX, HEAT_MAP_SUFFIX)]
            for name, (file, finding) in joined.exam.images.items()
            if (stem := stems.get((id(file), finding.frame)))
        }

    def _create_reports(self, exam: Exam, stored_pictures: dict[str, list[Path]]) -> tuple[dict[str, bytes], list[str]]:
        from fetalsono.report import content, dicom, page, pdf, pictures

        contents = {JSON_SUFFIX: encode_exam_json(exam)}
        shown, notes = pictures.select_pictures(exam, len(CAPTURE_SUFFIXES), stored_pictures)
        if export_error := dicom.get_dicom_export_error(exam):
            notes.append(f"There is no DICOM report, because {export_error}.")
        else:
            try:
                with translate_errors("the DICOM report could not be made", quote_cause=False):
                    report, *captures = dicom.create_dicom_files(exam, shown)
                contents |= {STRUCTURED_REPORT_SUFFIX: report, **dict(zip(CAPTURE_SUFFIXES, captures, strict=False))}
            except ScanError as error:
                self._record_failure(exam, notes, error)
        try:
            with translate_errors("the page and its PDF could not be made", quote_cause=not exam.alias):
                report_content = content.create_report_content(exam, shown, notes)
                contents[PAGE_SUFFIX] = page.render_page(report_content)
                contents[PDF_SUFFIX] = pdf.render_pdf(report_content)
        except ScanError as error:
            self._record_failure(exam, notes, error)
        return contents, notes

    def _record_failure(self, exam: Exam, notes: list[str], error: ScanError) -> None:
        notes.append(f"Error: {error}.")
        self.failures.append(f"the exam of {exam.files[0].findings[0].source}: {error}")


def _get_pane_key(finding: Finding) -> object:
    return finding.source, finding.region, finding.study_uid, finding.instance_uid


def _get_report_stem(exam: Exam) -> str:
    if exam.alias:
        return exam.alias
    key = get_study_key(exam.tags, os.path.realpath(exam.files[0].findings[0].source))
    digest = hashlib.sha256(ascii(tuple(key)).encode())
    # With no study, a path alone does not tell: the next patient's stick has an IMG_0001 too.
    if not key.study_uid and (reopen := next((file.open for file, _ in exam.images.values()), None)):
        with suppress(ScanError):
            digest.update(reopen().read_first_intact_frame().tobytes())
    return "-".join(map(str, filter(None, ("exam", exam.scan_date, digest.hexdigest()[:10]))))
