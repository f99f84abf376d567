"""Anonymous results, built from an allowlist: numbers, fixed text and the ultrasound sector."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from fetalsono.anatomy import OTHER, STRUCTURES
from fetalsono.exam.exam import ExamFile
from fetalsono.findings import Finding
from fetalsono.geometry import Ellipse
from fetalsono.scans import Scan, ScanError
from fetalsono.scans.banner import extract_ultrasound_sector, find_echo_mask, is_below_banner
from fetalsono.scans.scan import to_grey

_NO_BANNER_ERROR = "its banner cannot be located"


class Anonymiser:
    """Numbers the files and the exams in the order in which they come, and keeps no key."""

    def __init__(self) -> None:
        self._file_numbers, self._exam_numbers = count(1), count(1)

    def anonymise_file(self, scan: Scan | None, file: ExamFile) -> tuple[Scan | None, ExamFile]:
        """The returned scan is None if the banner cannot be located, or if no plane was recognised."""
        alias, reopen = f"image-{next(self._file_numbers):05d}", file.open
        findings = [_anonymise_finding(finding, alias) for finding in file.findings]
        if scan is not None and reopen is not None:
            try:
                for frame in scan.read_frames(finding.frame or 0 for finding in findings):
                    for pane in scan.panes:
                        if not is_below_banner(pane, scan.shape) or find_echo_mask(to_grey(pane.crop(frame))) is None:
                            raise ScanError(_NO_BANNER_ERROR)
                # A scanner saves its page of patient details as an image too, and a lit page passes for echoes.
                has_view = any(finding.plane != OTHER for finding in findings)
                shown = _remove_banner(scan, alias, findings) if has_view else None
                return shown, ExamFile(findings, {}, lambda: _remove_banner(reopen(), alias, findings), file.fetus)
            except ScanError:
                pass
        return None, ExamFile(findings, fetus=file.fetus)

    def anonymise_exam(self, files: Sequence[ExamFile]) -> tuple[list[ExamFile], str]:
        """Fetuses are numbered too, because a label can be a name."""
        labels = sorted({file.fetus for file in files} | {""})
        renamed = [replace(file, fetus=str(labels.index(file.fetus) or "")) for file in files]
        return renamed, f"exam-{next(self._exam_numbers):05d}"


def _anonymise_finding(finding: Finding, alias: str) -> Finding:
    if finding.error:  # A decoder's message can quote a path.
        return Finding(alias, error="could not be read")
    return replace(finding, source=alias, study_uid=None, instance_uid=None)


def _remove_banner(scan: Scan, alias: str, findings: Sequence[Finding]) -> Scan:
    shown = {(finding.frame or 0, finding.region): finding for finding in findings}

    def read_frames(indices: Iterable[int]) -> Iterator[np.ndarray]:
        index_list = list(indices)
        for index, frame in zip(index_list, scan.read_frames(index_list), strict=True):
            cleaned = np.zeros_like(frame)
            for pane in scan.panes:
                marks_px = _list_marks_px(shown.get((index, pane.region)))
                if (
                    not is_below_banner(pane, scan.shape)
                    or (echoes := extract_ultrasound_sector(frame, pane, marks_px)) is None
                ):
                    raise ScanError(_NO_BANNER_ERROR)
                x0, y0, x1, y1 = pane.region
                cleaned[y0 : y1 + 1, x0 : x1 + 1] |= echoes
            yield cleaned

    return Scan(alias, scan.shape, scan.frame_count, scan.panes, read_frames)


def _list_marks_px(finding: Finding | None) -> list[np.ndarray]:
    """The points that the sector mask must include, however faint the echoes there are."""
    return [
        Ellipse.from_axis_ends(np.array(measurement.points)).sample_outline()
        if STRUCTURES[name].shape == "ellipse"
        else np.array(measurement.points)
        for name, measurement in (finding.measurements if finding else {}).items()
    ]
