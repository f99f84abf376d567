"""The lists of an output directory: read when a run starts, and written back whole when it ends."""

import csv
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

from fetalsono.export.atomic import write_atomically
from fetalsono.export.errors import OutputError
from fetalsono.export.records import PICTURE_SUFFIX, PaneRecord, StoredFinding, validate_stem
from fetalsono.export.spreadsheet import COLUMNS
from fetalsono.export.tables import Cells, Table
from fetalsono.scans.formats import OUTPUT_MARK

FINDINGS_JSON_NAME, FINDINGS_CSV_NAME, INDEX_NAME = "findings.jsonl", "findings.csv", ".fetalsono-index.json"
_INDEX_VERSION = 1
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)


class ResultStore:
    """`findings.jsonl` holds the results. The index adds which image, files and exam each one belongs to.

    Where the index is absent, as in a directory that version 0.2.0 wrote, the records come from the lists alone.
    Raises `OutputError` if the directory holds a list that could not be written back without loss.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.exam_entries: list[dict[str, Any]] | None = None
        """The index's part on exams, which `fetalsono.report` reads and replaces. None if it has none."""
        self._signatures: dict[str, tuple[int, int] | None] = {}
        for name in (FINDINGS_JSON_NAME, FINDINGS_CSV_NAME, INDEX_NAME):
            self.watch_file(name)
        self._table = Table.read(directory / FINDINGS_CSV_NAME, COLUMNS)
        lines = self._read_lines()
        indexed_records = self._read_index(lines)
        self.records = dict.fromkeys(self._group_lines(lines) if indexed_records is None else indexed_records)
        """An ordered set."""
        for record in self.records:
            record.is_from_earlier_run = True
        self._read_table(has_index=indexed_records is not None)

    @property
    def has_lists(self) -> bool:
        return any(self._signatures.values())

    def watch_file(self, name: str) -> None:
        """Check that the list `name` can be replaced, and make `save` refuse if it changes in the meantime."""
        if signature := _get_signature(self.directory / name):
            (self.directory / name).open("r+b").close()  # This fails while Excel has the file open.
        self._signatures[name] = signature

    def is_changed_on_disk(self) -> bool:
        return any(_get_signature(self.directory / name) != signature for name, signature in self._signatures.items())

    def save(self, other_tables: Sequence[tuple[Table, Iterable[Cells]]], with_index: bool) -> None:
        """Replace all the lists, or none if one cannot be written."""
        if self.is_changed_on_disk():
            raise OutputError(f"cannot write to {self.directory}: another program changed a list during this run")
        stored_findings = self._get_stored_findings()
        lines = [stored.line for stored in stored_findings]
        with ExitStack() as stack:
            if with_index:
                index = {
                    "generator": OUTPUT_MARK,
                    "version": _INDEX_VERSION,
                    "findings_digest": _compute_digest(lines),
                    "panes": [record.to_json() for record in self.records],
                    "exams": self.exam_entries,
                }
                stack.enter_context(write_atomically(self.directory / INDEX_NAME)).write_text(
                    json.dumps(index), "utf-8"
                )
            with stack.enter_context(write_atomically(self.directory / FINDINGS_JSON_NAME)).open("wb") as file:
                file.writelines(f"{line}\n".encode() for line in lines)
            rows = ({**stored.user_cells, **stored.get_cells()} for stored in stored_findings)
            _write_table(stack.enter_context(write_atomically(self._table.path)), self._table, rows, "utf-8")
            for table, other_rows in other_tables:
                # Without the byte-order mark, Excel garbles every name that is not ASCII.
                _write_table(stack.enter_context(write_atomically(table.path)), table, other_rows, "utf-8-sig")

    def _get_stored_findings(self) -> list[StoredFinding]:
        return [stored for record in self.records for stored in record.stored_findings]

    def _read_lines(self) -> list[str]:
        path = self.directory / FINDINGS_JSON_NAME
        lines = []
        for number, content in enumerate(path.read_bytes().splitlines() if path.exists() else (), 1):
            try:
                if line := content.decode("utf-8-sig").strip():
                    StoredFinding(line).parse()
                    StoredFinding(line).get_cells()
                    lines.append(line)
            except _PARSE_ERRORS:
                cause = f"line {number} is not a finding that this version of FetalSono reads"
                raise OutputError(f"{path} would be lost, because {cause}: write to another folder") from None
        return lines

    def _read_index(self, lines: Sequence[str]) -> list[PaneRecord] | None:
        """Return None if there is no index, or if `lines` were written after it."""
        if not (path := self.directory / INDEX_NAME).exists():
            return None
        try:
            index = json.loads(path.read_bytes())
            if index["version"] > _INDEX_VERSION:
                raise OutputError(f"{self.directory} was written by a newer FetalSono: write to another folder")
            if index["findings_digest"] != _compute_digest(lines):
                return None
            self.exam_entries, remaining = index["exams"], iter(lines)
            return [PaneRecord.from_json(pane, list(islice(remaining, len(pane["files"])))) for pane in index["panes"]]
        except _PARSE_ERRORS:
            raise OutputError(f"{path} is damaged: delete it, or write to another folder") from None

    def _group_lines(self, lines: Sequence[str]) -> list[PaneRecord]:
        records: list[PaneRecord] = []
        panes: dict[object, dict[int | None, StoredFinding]] = {}
        frames_by_record = []
        for stored in map(StoredFinding, lines):
            finding = stored.parse()
            key = (finding.source, finding.instance_uid, finding.region)
            if key not in panes or finding.frame in panes[key]:
                panes[key] = {}
                records.append(PaneRecord.create(finding, [], finding.source))
                frames_by_record.append(panes[key])
            panes[key][finding.frame] = stored
        for record, frames in zip(records, frames_by_record, strict=True):
            record.stored_findings = list(frames.values())
        return records

    def _read_table(self, has_index: bool) -> None:
        stored_findings = self._get_stored_findings()
        expected_rows = [stored.get_cells() for stored in stored_findings]
        if not has_index:
            for expected in expected_rows:
                del expected["picture"]
        for stored, cells in zip(stored_findings, self._table.match_rows(expected_rows), strict=True):
            stored.user_cells = self._table.get_user_cells(cells)
            if not has_index and (stem := validate_stem(cells.get("picture", "").removesuffix(PICTURE_SUFFIX))):
                stored.stem, stored.has_picture = stem, True


def _write_table(path: Path, table: Table, rows: Iterable[Mapping[str, str]], encoding: str) -> None:
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, table.columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)


def _compute_digest(lines: Sequence[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def _get_signature(path: Path) -> tuple[int, int] | None:
    return ((status := path.stat()).st_mtime_ns, status.st_size) if path.exists() else None
