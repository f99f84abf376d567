"""Validation of a dataset. An implausible size is a note, and only an impossible one is a problem."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fetalsono.anatomy import OUTLINES, STRUCTURES, get_region_planes
from fetalsono.dataset_tools.duplicates import DuplicateIndex
from fetalsono.dataset_tools.progress import track_progress
from fetalsono.dataset_tools.report import Report
from fetalsono.dataset_tools.shapes import find_reversed_calipers
from fetalsono.findings import Measurement, Region
from fetalsono.geometry import Spacing, distance
from fetalsono.label_format import Label
from fetalsono.label_format.label import SCREENS_BY_FIELD
from fetalsono.label_format.splits import find_leaked_patients
from fetalsono.scans import Pane, Scan, ScanError, read_scan
from fetalsono.scans.calibration import filter_possible_spacing

_SPACING_TOLERANCE, _CIRCUMFERENCE_TOLERANCE = 0.01, 0.05
_CORNER_FRACTION = 1 / 3
_MAX_INSIDE_RADIUS = 1.1


class DatasetValidator:
    """Validates one image at a time, and records the valid ones to detect duplicates."""

    def __init__(self, report: Report) -> None:
        self._report, self._duplicates, self._splits = report, DuplicateIndex(), {"", "train", "test"}

    def validate(self, label: Label, scan: Scan) -> bool:
        pane = label.find_pane(scan)
        if not validate_marks(label, scan, self._report):
            return False
        if first := self._duplicates.find_or_add(label, pane.crop(scan.frame(0))):
            self._report.add_problem(label.origin, f"{label.image}: a duplicate of {first.image} ({first.origin})")
            return False
        for reading in label.readings or [label]:
            for message in _find_warnings(reading, pane.spacing_mm):
                self._report.add_note(reading.origin, f"{label.image}: {message}")
        if label.split not in self._splits:
            self._splits.add(label.split)
            self._report.add_note(
                label.origin, f"the split {label.split!r} is not trained on, and is scored only by name"
            )
        return True


def check_labels(labels: Sequence[Label], report: Report) -> None:
    validator = DatasetValidator(report)
    for label, scan in iterate_scans(labels, report):
        validator.validate(label, scan)
    drop_leaked_patients(labels, report)


def iterate_scans(labels: Iterable[Label], report: Report) -> Iterator[tuple[Label, Scan]]:
    """Yield each label with its scan. An unreadable image is added to `report.problems`."""
    for label in track_progress(labels):
        try:
            scan = read_scan(label.image, label.spacing_mm, is_spacing_verified=True)
        except ScanError as error:
            report.add_problem(label.origin, f"{label.image}: {error}")
        else:
            yield label, scan


def drop_leaked_patients(labels: Sequence[Label], report: Report) -> list[Label]:
    """Report each patient who is in several splits, and return `labels` with only their `train` images."""
    leaked_patients = set()
    for first, *others in find_leaked_patients(labels):
        leaked_patients.add(first.patient.casefold())
        for other in others:
            cause = f"its patient is in {other.split} here, and in {first.split} at {first.origin}"
            report.add_problem(other.origin, f"{other.image}: {cause}")
    return [label for label in labels if label.split == "train" or label.patient.casefold() not in leaked_patients]


def validate_marks(label: Label, scan: Scan, report: Report) -> bool:
    """Return whether every reader's marks fit the image and its spacing, and report those that do not."""
    pane, problem_count = label.find_pane(scan), len(report.problems)
    for reading in label.readings or [label]:
        for cause in (*_find_position_errors(reading, scan, pane), *_find_size_errors(reading, pane.spacing_mm)):
            report.add_problem(reading.origin, f"{label.image}: {cause}")
    return len(report.problems) == problem_count


def _is_in_region(points: np.ndarray, region: Region) -> np.ndarray:
    return ((points >= np.array(region[:2]) - 0.5) & (points <= np.array(region[2:]) + 0.5)).all(-1)


def is_in_pane(points: np.ndarray, pane: Pane) -> bool:
    return bool(_is_in_region(points, pane.region).all()) and not any(
        _is_in_region(points, box).any() for box in pane.foreign
    )


def is_in_corner(points: np.ndarray, pane: Pane) -> bool:
    """Whether all `points` are in the top left corner of `pane`, as millimetres that are misread as pixels are."""
    first, last = np.reshape(pane.region, (2, 2))
    return bool((points < first + _CORNER_FRACTION * (last - first)).all())


def get_anchor_points(label: Label) -> dict[str, np.ndarray]:
    """The points that must be inside the image: those of each caliper, and the centre of each outline and box."""
    centres = {f"the box {name}": box.reshape(2, 2).mean(0, keepdims=True) for name, box in label.boxes.items()}
    centres |= {OUTLINES[name].circumference: np.array([outline.centre]) for name, outline in label.outlines.items()}
    return label.points_px | centres


def _find_position_errors(label: Label, scan: Scan, pane: Pane) -> Iterator[str]:
    rows, columns = scan.shape
    for name, points in get_anchor_points(label).items():
        if not is_in_pane(points, Pane.whole(scan.shape)):
            yield f"{name} lies outside the image, which is {columns} x {rows} pixels"
        elif not is_in_pane(points, pane):
            yield f"{name} lies outside the region {list(pane.region)} whose scale it needs"
        elif len(points) == 2:
            yield from _find_caliper_errors(name, points, label)
    is_cornered = label.points_px and is_in_corner(np.vstack(list(label.points_px.values())), pane)
    if is_cornered and (pane.spacing_mm is None or _find_implausible_mm(label, pane.spacing_mm)):
        yield "all its points lie in the top left corner: they have to be pixels, not millimetres or fractions"
    for name in find_reversed_calipers(label.calipers, label.outlines):
        yield f"{name} is reversed: its first point is on the {(STRUCTURES[name].ends or '?')[0]}"


def _find_caliper_errors(name: str, points: np.ndarray, label: Label) -> Iterator[str]:
    structure = STRUCTURES[name]
    outline = structure.body_region.outline
    if distance(points) < 1 and not structure.can_be_zero:
        yield f"the two points of {name} are less than a pixel apart"
    elif not points.any():
        yield f"{name} is all zeros: leave out what was not measured"
    elif (
        structure.is_inside_outline
        and outline
        and outline.name in label.outlines
        and label.outlines[outline.name].compute_relative_radius(points).max() > _MAX_INSIDE_RADIUS
    ):
        yield f"{name} lies outside the outline of the {outline.name}"


def _compute_lengths_mm(label: Label, spacing_mm: Spacing | None) -> dict[str, float]:
    lengths = {name: Measurement.from_points(name, xy, spacing_mm, None).mm for name, xy in label.points_px.items()}
    return label.published_mm | {name: mm for name, mm in lengths.items() if mm is not None}


def _find_implausible_mm(label: Label, spacing_mm: Spacing | None) -> dict[str, float]:
    lengths = _compute_lengths_mm(label, spacing_mm).items()
    return {name: mm for name, mm in lengths if np.clip(mm, *STRUCTURES[name].plausible_mm) != mm}


def _find_size_errors(label: Label, spacing_mm: Spacing | None) -> Iterator[str]:
    if label.spacing_mm and not filter_possible_spacing(*label.spacing_mm):
        yield f"no ultrasound image has a spacing of {label.spacing_mm[0]:g} mm a pixel"
    elif label.spacing_mm and spacing_mm and not np.allclose(label.spacing_mm, spacing_mm, _SPACING_TOLERANCE):
        yield "its spacing is {:.4g} x {:.4g} mm, but the file's own is {:.4g} x {:.4g}".format(
            *label.spacing_mm, *spacing_mm
        )
    for name, mm in _compute_lengths_mm(label, spacing_mm).items():
        min_mm, max_mm = STRUCTURES[name].possible_mm
        if not min_mm <= mm <= max_mm:
            yield f"{name} is {mm:.1f} mm, outside the possible {min_mm:g} to {max_mm:g} mm: check its points and scale"
        elif name in label.published_mm and abs(mm / label.published_mm[name] - 1) > _CIRCUMFERENCE_TOLERANCE:
            yield f"{name}_mm is {label.published_mm[name]:g}, but the outline measures {mm:.1f} mm: check the scale"


def _find_warnings(label: Label, spacing_mm: Spacing | None) -> Iterator[str]:
    for name, mm in _find_implausible_mm(label, spacing_mm).items():
        yield f"{name} of {mm:.1f} mm is implausible, unless the fetus is very abnormal"
    allowed_planes = {name: get_region_planes(STRUCTURES[name].body_region) for name in label.points_px}
    allowed_planes |= {key: SCREENS_BY_FIELD[key].planes for key in label.screen_labels}
    for name, planes in allowed_planes.items():
        if label.planes and set(label.planes).isdisjoint(planes):
            yield f"{name} does not apply to the plane {' or '.join(label.planes)}"
