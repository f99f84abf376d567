"""Which stored results are those of the image that is being written. A name or a path alone never tells."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Self

import numpy as np

from fetalsono.export.records import (
    PICTURE_SUFFIX,
    PaneRecord,
    compute_pixel_digest,
    compute_study_digest,
    resolve_source_path,
)
from fetalsono.export.spreadsheet import escape_csv_formula
from fetalsono.findings import Finding
from fetalsono.scans import Scan, ScanError


@dataclass(frozen=True)
class ImageIdentity:
    finding: Finding
    path: str
    scan: Scan | None
    first_frame: np.ndarray | None
    study_digest: str | None

    @classmethod
    def create(cls, scan: Scan | None, finding: Finding) -> Self:
        try:
            first_frame = scan.read_first_intact_frame() if scan else None
        except ScanError:
            first_frame = None
        study_digest = compute_study_digest(scan.tags) if scan else None
        return cls(finding, resolve_source_path(finding.source), scan, first_frame, study_digest)

    @property
    def instance_uid(self) -> str | None:
        return self.finding.instance_uid or (self.scan.instance_uid if self.scan else None)

    @property
    def study_uid(self) -> str | None:
        return self.finding.study_uid or (self.scan.study_uid if self.scan else None)


class RecordMatcher:
    """Searches the records of earlier runs."""

    def __init__(self, output_directory: Path, records: Iterable[PaneRecord]) -> None:
        self._output_directory = output_directory
        self._by_path: dict[tuple[str, ...], list[PaneRecord]] = defaultdict(list)
        self._by_content: dict[str, list[PaneRecord]] = defaultdict(list)
        for record in records:
            self._by_path[tuple(part for part in PurePath(record.path).parts if part != "..")].append(record)
            if content_key := record.instance_uid or record.pixel_digest:
                self._by_content[content_key].append(record)

    def find_errors(self, image: ImageIdentity) -> list[PaneRecord]:
        return [record for record in self._find_by_path(image) if record.is_error]

    def find_results(self, image: ImageIdentity) -> list[PaneRecord]:
        """Return the records of the panes of `image` that the present run has not updated yet."""
        at_path = [record for record in self._find_by_path(image) if self._has_same_identifiers(record, image)]
        if matches := [record for record in at_path if image.instance_uid or self._has_same_pixels(record, image)]:
            return matches
        if image.instance_uid:
            # De-identifiers can give several images one UID, so at another path the pixels are compared too.
            candidates = self._by_content.get(image.instance_uid, [])
        elif image.first_frame is not None:
            # A picture has no UID, so an equal one counts only if the stored one has been moved.
            digest = compute_pixel_digest(image.first_frame, image.finding.region)
            candidates = [record for record in self._by_content.get(digest, []) if not Path(record.path).exists()]
        else:
            return []
        matches = [
            record
            for record in candidates
            if not record.is_updated
            and self._has_same_identifiers(record, image)
            and (record.pixel_digest is None or self._has_same_pixels(record, image))
        ]
        return [record for record in matches if record.path == matches[0].path]

    def _find_by_path(self, image: ImageIdentity) -> list[PaneRecord]:
        """A stored path that is relative to an unknown directory matches every path that ends with it."""
        paths = (PurePath(image.path).parts, PurePath(image.finding.source).parts)
        suffixes = dict.fromkeys(parts[start:] for parts in paths for start in range(len(parts)))
        return [record for suffix in suffixes for record in self._by_path.get(suffix, ()) if not record.is_updated]

    def _has_same_identifiers(self, record: PaneRecord, image: ImageIdentity) -> bool:
        if record.is_error or (record.study_uid, record.instance_uid) != (image.study_uid, image.instance_uid):
            return False
        if record.study_digest and image.study_digest:
            return record.study_digest == image.study_digest
        # Version 0.2.0 stored the patient's ID only in exams.csv, where a spreadsheet can have dropped leading zeros.
        stored_id, patient_id = record.tags.get("PatientID"), image.scan and image.scan.tags.get("PatientID")
        return not (stored_id and patient_id) or stored_id.lstrip("0") == str(escape_csv_formula(patient_id)).lstrip(
            "0"
        )

    def _has_same_pixels(self, record: PaneRecord, image: ImageIdentity) -> bool:
        if image.scan is None or image.first_frame is None:
            return record.pixel_digest is None and not record.stored_findings[0].has_picture
        if record.pixel_digest:
            return record.pixel_digest == compute_pixel_digest(image.first_frame, record.region)
        from fetalsono.export.picture import is_picture_of

        stored = record.stored_findings[0]
        finding, picture_path = stored.parse(), self._output_directory / f"{stored.stem}{PICTURE_SUFFIX}"
        try:
            return is_picture_of(picture_path, image.scan.frame(finding.frame or 0), finding)
        except (OSError, ScanError):
            return False
