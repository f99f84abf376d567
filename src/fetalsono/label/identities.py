"""Which files are the same scan. A file keeps its identity, and so its labels, when its header is corrected."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median

import numpy as np

from fetalsono.dataset_tools.dicom_fields import read_dicom_fields
from fetalsono.evaluation.calipers import compute_point_error_mm
from fetalsono.inference import Measurer
from fetalsono.label.annotations import Annotation
from fetalsono.label.samples import compute_sha256
from fetalsono.label.store import read_record, write_record
from fetalsono.scans import Scan

IDENTITIES_FILE = "identities.json"
_MAX_POINT_ERROR_MM = 1.0


class Identities:
    """Maps a file to a `Sample.digest`: the SHA-256 of the first file that was seen with its pixels.

    Files' own digests are kept too, so that an unchanged file does not depend on a decoder's exact output.
    """

    def __init__(self, store: Path, annotations: Iterable[Annotation], get_measurer: Callable[[], Measurer]) -> None:
        self._path, self._get_measurer = store / IDENTITIES_FILE, get_measurer
        record = read_record(self._path) if self._path.exists() else {}
        self._by_file_digest: dict[str, str] = record.get("by_file_digest", {})
        self._by_pixel_digest: dict[str, list[str]] = record.get("by_pixel_digest", {})
        self._annotations_by_file: dict[str, list[Annotation]] = defaultdict(list)
        self._labelled_digests: set[str] = set()
        for annotation in annotations:
            self._annotations_by_file[annotation.sample.file].append(annotation)
            self._labelled_digests.add(annotation.sample.digest)

    def __contains__(self, digest: str) -> bool:
        return digest in self._by_file_digest

    def register_scan(self, file: str, scan: Scan) -> str:
        """Return the digest of `scan`, whose path from the studies directory is `file`."""
        file_digest, pixel_digest = compute_sha256(Path(scan.source)), _compute_pixel_digest(scan)
        same_pixels = self._by_pixel_digest.setdefault(pixel_digest, [])
        digest = self._by_file_digest.get(file_digest)
        if digest is None and file_digest not in self._labelled_digests:
            digest = self._select_digest(file, same_pixels) or self._match_unregistered_label(file, scan)
        digest = digest or file_digest
        self._by_file_digest[file_digest] = self._by_file_digest[digest] = digest
        if digest not in same_pixels:
            same_pixels.append(digest)
        return digest

    def save(self) -> None:
        write_record(self._path, {"by_file_digest": self._by_file_digest, "by_pixel_digest": self._by_pixel_digest})

    def _select_digest(self, file: str, digests: list[str]) -> str | None:
        """In a store of version 0.2.0, several files with the same pixels may each have labels."""
        labelled_here = {annotation.sample.digest for annotation in self._annotations_by_file.get(file, ())}
        return max(digests, key=lambda each: (each in labelled_here, each in self._labelled_digests), default=None)

    def _match_unregistered_label(self, file: str, scan: Scan) -> str | None:
        """A store of version 0.2.0 has no pixel digests, so its labels are matched by `_fits_scan`."""
        annotations = (each for each in self._annotations_by_file.get(file, ()) if each.sample.digest not in self)
        return next((each.sample.digest for each in annotations if _fits_scan(each, scan, self._get_measurer())), None)


def _compute_pixel_digest(scan: Scan) -> str:
    digest = hashlib.sha256(ascii((scan.shape, scan.frame_count)).encode())
    for frame in scan.read_frames_or_blank(range(scan.frame_count)):
        digest.update(np.ascontiguousarray(frame).data)
    return digest.hexdigest()


def _fits_scan(annotation: Annotation, scan: Scan, measurer: Measurer) -> bool:
    """Whether `scan` has the annotation's patient ID and calibration, and the model finds its calipers there again."""
    sample = annotation.sample
    if sample.frame >= scan.frame_count or sample.pane >= len(scan.panes):
        return False
    pane = scan.panes[sample.pane]
    if sample.patient != read_dicom_fields(scan).get("patient") or pane.spacing_mm is None:
        return False
    if list(pane.spacing_mm) != list(annotation.marks.get("spacing_mm", ())):
        return False
    proposed = {name: each["points"] for name, each in (annotation.proposal or {}).get("measurements", {}).items()}
    expected = proposed or annotation.marks.get("calipers", {})
    finding = measurer.measure_pane(scan, pane, sample.frame, scan.frame(sample.frame))
    errors_mm = [
        compute_point_error_mm(name, np.array(expected[name]), measurement.points, pane.spacing_mm)
        for name, measurement in finding.measurements.items()
        if name in expected and len(measurement.points) == 2
    ]
    return bool(errors_mm) and median(errors_mm) <= _MAX_POINT_ERROR_MM
