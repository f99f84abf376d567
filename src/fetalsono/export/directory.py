"""A directory of results: every output format, for any number of scans and runs."""

import io
import json
import os
from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryFile
from types import TracebackType
from typing import Self

import numpy as np

from fetalsono.export.errors import OutputError, convert_os_errors
from fetalsono.export.file_sets import FileSets, get_finding_stem
from fetalsono.export.json_lines import format_json_line
from fetalsono.export.lists import ListJournal, format_csv_rows
from fetalsono.export.locking import lock_directory
from fetalsono.export.manual_changes import ManualChanges, merge_findings
from fetalsono.export.markups import create_markups_document
from fetalsono.export.matching import ImageIdentity, RecordMatcher
from fetalsono.export.records import (
    FINDING_SUFFIXES,
    HEAT_MAP_SUFFIX,
    MARKUPS_SUFFIX,
    PICTURE_SUFFIX,
    PaneRecord,
    StoredFinding,
    compute_pixel_digest,
)
from fetalsono.export.spreadsheet import COLUMNS
from fetalsono.export.store import FINDINGS_CSV_NAME, FINDINGS_JSON_NAME, ResultStore
from fetalsono.export.tables import merge_user_cells
from fetalsono.findings import Finding, Region
from fetalsono.scans import Scan, ScanError


class OutputFolder:
    """Adds to `findings.jsonl` and `findings.csv`, and writes each finding's picture, heat map and Slicer markups.

        with OutputFolder("results") as folder:
            for scan, findings in measure_files(measurer, ["exam"]):
                folder.add(scan, findings)

    An image that the directory already holds replaces its own results, but not a person's corrections of them.
    Entering the block raises `OutputError` if the directory holds a list that cannot be kept. The lists are written
    when the block ends, even in an error. After a failed write, as on a full disk, earlier lists stay unchanged.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.kept_edit_sources: list[str] = []
        """The sources whose results have corrections that an earlier export stored."""
        self._last_records: list[PaneRecord] = []
        self._has_findings = self._has_existing_source = False

    def __enter__(self) -> Self:
        check_writable(self.path)
        with convert_os_errors(self.path), ExitStack() as stack:
            stack.enter_context(lock_directory(self.path))
            self._store = ResultStore(self.path)
            headers = self._load()
            records = self._store.records
            self._matcher = RecordMatcher(self.path, records)
            stems = (stored.stem for record in records for stored in record.stored_findings)
            self._files = FileSets(self.path, FINDING_SUFFIXES, stems)
            self._journal = None if self._store.has_lists else ListJournal(self.path)
            if self._journal:
                stack.callback(self._journal.discard)
                self._journal.append(headers)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        is_write_error = isinstance(error, OutputError | OSError) and not isinstance(error, BrokenPipeError)
        is_needed = (self._has_findings or not error) if self._journal else self._has_existing_source
        with self._cleanup:
            if is_needed and not is_write_error:
                try:
                    with convert_os_errors(self.path):
                        self._save()
                    return
                except OutputError as save_error:
                    error, is_write_error = save_error, True
            if not is_write_error:
                return
            if self._journal and self._has_findings and not self._store.is_changed_on_disk():
                with convert_os_errors(self.path):
                    self._journal.commit()
                state = ". The lists there hold the files that were finished"
            else:
                state = "" if self._journal else ". The lists there are still those of the last run"
            if isinstance(error, OutputError):
                raise OutputError(f"{error}{state}") from error

    def add(self, scan: Scan | None, findings: Sequence[Finding], changes: ManualChanges | None = None) -> list[Path]:
        """Write the findings of one source, and return the files that they got. With no scan there are no pictures.

        Args:
            changes: From a front end in which a person reviewed `findings`, which are then those of one pane.
        """
        self._last_records = []
        if not findings:
            return []
        with convert_os_errors(self.path):
            image = ImageIdentity.create(scan, findings[0])
            previous_records = self._matcher.find_results(image) if scan or not findings[0].error else []
            if previous_records and findings[0].error:  # The image was opened but not measured: its results stand.
                return []
            panes: dict[tuple[str, Region | None], list[Finding]] = defaultdict(list)
            for finding in findings:
                panes[finding.source, finding.region].append(finding)
            for (source, region), pane_findings in panes.items():
                identity = image if source == image.finding.source else ImageIdentity.create(scan, pane_findings[0])
                candidates = previous_records if identity is image else []
                previous = next((record for record in candidates if record.region == region), None)
                self._last_records.append(self._add_pane(identity, pane_findings, changes, previous))
            # Another version can have split the image into other panes.
            regions = [pane.region for pane in scan.panes] if scan else []
            for record in previous_records:
                if not (record.is_updated or record.region in regions or record.is_reviewed()):
                    self._remove_record(record, self._last_records[0])
        stems = [stored.stem for record in self._last_records for stored in record.stored_findings if stored.stem]
        paths = (self._files.get_path(stem, suffix) for stem in stems for suffix in FINDING_SUFFIXES)
        return [path for path in paths if path.exists()]

    def get_last_findings(self) -> list[Finding]:
        """Return the findings of the last call to `add` as they are stored, with corrections and their exam's age."""
        return [finding for record in self._last_records for finding in record.parse_findings()]

    def _load(self) -> dict[str, str]:
        """Read what else the directory holds, and return the first text of each list."""
        return {FINDINGS_JSON_NAME: "", FINDINGS_CSV_NAME: format_csv_rows([], COLUMNS, with_header=True)}

    def _save(self) -> None:
        self._store.save([], with_index=True)
        self._files.delete_obsolete()

    def _add_pane(
        self, image: ImageIdentity, findings: list[Finding], changes: ManualChanges | None, record: PaneRecord | None
    ) -> PaneRecord:
        stored_changes = record.changes if record else None
        if record:
            merged = merge_findings(
                record.parse_findings(), stored_changes or ManualChanges(), findings, changes or ManualChanges()
            )
            if [replace(one, age_days=None) for one in merged] != [replace(one, age_days=None) for one in findings]:
                self.kept_edit_sources.append(findings[0].source)
            findings = merged
        stored_findings = self._write_findings(image.scan, findings, record.stored_findings if record else [])
        if record is None:
            record = PaneRecord.create(findings[0], stored_findings, image.path)
        record.stored_findings, record.path, record.is_updated = stored_findings, image.path, True
        record.changes = stored_changes.combine(changes) if stored_changes and changes else changes or stored_changes
        record.study_digest = image.study_digest or record.study_digest
        if image.first_frame is not None:
            record.pixel_digest = compute_pixel_digest(image.first_frame, record.region)
        if self._journal:
            lines = "".join(f"{stored.line}\n" for stored in stored_findings)
            rows = format_csv_rows((stored.get_cells() for stored in stored_findings), COLUMNS)
            self._journal.append({FINDINGS_JSON_NAME: lines, FINDINGS_CSV_NAME: rows})
        self._store.records[record] = None
        self._has_findings = True
        self._has_existing_source |= not record.is_error or os.path.lexists(image.path)
        for error_record in self._matcher.find_errors(image):
            self._remove_record(error_record, record)
        return record

    def _remove_record(self, record: PaneRecord, successor: PaneRecord) -> None:
        recipient = successor.stored_findings[0]
        recipient.user_cells = merge_user_cells(
            [recipient.user_cells, *(stored.user_cells for stored in record.stored_findings)]
        )
        if not record.is_error and successor.exam_id is None:
            successor.exam_id, successor.fetus, successor.is_from_earlier_run = record.exam_id, record.fetus, True
        record.is_updated = True
        del self._store.records[record]
        for stored in record.stored_findings:
            self._files.mark_obsolete(stored.stem)

    def _write_findings(
        self, scan: Scan | None, findings: Sequence[Finding], previous_findings: Iterable[StoredFinding]
    ) -> list[StoredFinding]:
        previous_by_frame = {stored.parse().frame: stored for stored in previous_findings}
        written = []
        with closing(_read_frames(None if findings[0].error else scan, findings)) as frames:
            for finding, frame in zip(findings, frames, strict=False):
                previous = previous_by_frame.pop(finding.frame, None)
                contents = {} if frame is None else _draw_pictures(frame, finding)
                if previous and finding.screens and HEAT_MAP_SUFFIX not in contents:
                    contents |= self._redraw_panels(previous, finding, [HEAT_MAP_SUFFIX])
                written.append(self._write_finding(finding, contents, previous, get_finding_stem(scan, finding)))
        # A loop's best frames can change.
        for previous in previous_by_frame.values():
            self._files.mark_obsolete(previous.stem)
            plane = previous.parse().plane
            recipient = next(
                (one for one, new in zip(written, findings, strict=True) if new.plane == plane), written[0]
            )
            recipient.user_cells = merge_user_cells([recipient.user_cells, previous.user_cells])
        return written

    def _write_finding(
        self, finding: Finding, pictures: dict[str, bytes], previous: StoredFinding | None, preferred_stem: str
    ) -> StoredFinding:
        contents, stem = dict(pictures), previous.stem if previous else None
        if finding.measurements:  # Slicer refuses a file with no markups in it.
            contents[MARKUPS_SUFFIX] = json.dumps(create_markups_document(finding), indent=1).encode()
        if contents or stem:
            stem = self._files.write(stem, preferred_stem, contents)
        user_cells = previous.user_cells if previous else {}
        return StoredFinding(format_json_line(finding), stem, PICTURE_SUFFIX in contents, user_cells)

    def _set_age(self, record: PaneRecord, age_days: int | None) -> None:
        """Store the findings of `record` with another age. This needs no source file."""
        updated = []
        for stored in record.stored_findings:
            if not record.is_error and (finding := stored.parse()).age_days != age_days:
                finding = replace(finding, age_days=age_days)
                pictures = self._redraw_panels(stored, finding, [PICTURE_SUFFIX, HEAT_MAP_SUFFIX])
                stored = self._write_finding(finding, pictures, stored, get_finding_stem(None, finding))
            updated.append(stored)
        record.stored_findings = updated

    def _redraw_panels(self, stored: StoredFinding, finding: Finding, suffixes: Sequence[str]) -> dict[str, bytes]:
        from fetalsono.export import picture

        pictures = {}
        for suffix in suffixes:
            if content := self._files.read(stored.stem, suffix):
                with suppress(OSError):  # A damaged picture is dropped.
                    redrawn = picture.redraw_panel(io.BytesIO(content), finding, suffix == HEAT_MAP_SUFFIX)
                    pictures[suffix] = picture.encode_png(redrawn)
        return pictures


def check_writable(output_directory: Path) -> None:
    """Create `output_directory`, and raise `OutputError` unless a file can be created in it."""
    with convert_os_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=output_directory).close()


def _read_frames(scan: Scan | None, findings: Sequence[Finding]) -> Generator[np.ndarray | None, None, None]:
    if scan:
        with suppress(ScanError):  # The file was moved or changed after it was measured. Its numbers still stand.
            yield from scan.read_frames(finding.frame or 0 for finding in findings)
    yield from repeat(None)


def _draw_pictures(frame: np.ndarray, finding: Finding) -> dict[str, bytes]:
    from fetalsono.export import picture  # Pillow's drawing and fonts, which a run with no pictures need not load.

    pictures = {PICTURE_SUFFIX: picture.draw_caliper_picture(frame, finding)}
    if any(result.heat_map for result in finding.screens.values()):
        pictures[HEAT_MAP_SUFFIX] = picture.draw_heat_map_picture(frame, finding)
    return {suffix: picture.encode_png(drawn) for suffix, drawn in pictures.items()}
