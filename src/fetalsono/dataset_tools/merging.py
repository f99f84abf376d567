"""Merging all the entries of one image into its label."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fetalsono.anatomy import PLANES, PROFILE, STRUCTURES, get_region_planes
from fetalsono.dataset_tools.dicom_fields import read_dicom_fields
from fetalsono.dataset_tools.entries import Entry
from fetalsono.dataset_tools.shapes import build_marks
from fetalsono.dataset_tools.slicer_space import Units, to_pixels
from fetalsono.geometry import Spacing
from fetalsono.label_format import Label
from fetalsono.label_format.consensus import compute_consensus
from fetalsono.label_format.label import FIRST_FRAME_ERROR, SCREENS_BY_FIELD, expand_plane
from fetalsono.scans import Scan, read_scan

_IMAGE_FIELDS = ("patient", "split", "scanner", "spacing_mm", "frame")
_READER_FIELDS = ("plane", *SCREENS_BY_FIELD, "standard", "hc_mm")
_UNNAMED = "unnamed"


def merge_entries(
    entries: Sequence[Entry], spacing_mm: Spacing | None, units: Units | None
) -> tuple[Label, Scan] | None:
    """None if nothing is labelled. An unknown patient or split is empty. Raises `ValueError` or `ScanError`."""
    by_reader: dict[str | None, list[Entry]] = {}
    for entry in entries:
        if entry.points or entry.fields.keys() & _READER_FIELDS:
            by_reader.setdefault(entry.reader, []).append(entry)
    if not by_reader:
        return None
    image_fields = _merge_fields(entries, _IMAGE_FIELDS)
    scan = read_scan(
        entries[0].image, image_fields.get("spacing_mm", spacing_mm), is_spacing_verified="spacing_mm" in image_fields
    )
    if image_fields.get("frame"):
        raise ValueError(FIRST_FRAME_ERROR)
    if scan.frame_count > 1 and "frame" not in image_fields and any(entry.points for entry in entries):
        raise ValueError(f"it is a loop of {scan.frame_count} frames, and {FIRST_FRAME_ERROR}")
    image_fields = read_dicom_fields(scan) | image_fields
    base_label = Label(
        entries[0].image,
        image_fields.get("split", ""),
        image_fields.get("patient", ""),
        scanner=image_fields.get("scanner"),
    )
    readings = [
        replace(
            _build_annotation(base_label, reader_entries, scan, units),
            reader=reader or (_UNNAMED if len(by_reader) > 1 else None),
        )
        for reader, reader_entries in by_reader.items()
    ]
    # Stored explicitly, so that training uses the spacing of the labelled pane.
    spacing_mm = image_fields.get("spacing_mm") or compute_consensus(readings).find_pane(scan).spacing_mm
    return compute_consensus([replace(reading, spacing_mm=spacing_mm) for reading in readings]), scan


def _merge_fields(entries: Sequence[Entry], keys: Sequence[str]) -> dict[str, Any]:
    merged = {}
    for key in keys:
        mentions = [entry for entry in entries if key in entry.fields]
        given = [entry for entry in mentions if entry.fields[key] is not None]
        if mentions and not given:
            raise ValueError(f"the {key} cell is empty")
        for entry in given:
            merged[key] = given[0].fields[key]
            if str(entry.fields[key]).casefold() != str(merged[key]).casefold():
                raise ValueError(f"it is given another {key} in {entry.origin}")
    return merged


def _build_annotation(base_label: Label, entries: Sequence[Entry], scan: Scan, units: Units | None) -> Label:
    fields = _merge_fields(entries, _READER_FIELDS)
    plane = fields.pop("plane", None)
    calipers, outlines = build_marks(_merge_points_px(entries, scan, units))
    label = replace(base_label, calipers=calipers, outlines=outlines, origin=entries[0].origin, **fields)
    return replace(label, planes=expand_plane(plane) if plane else _infer_planes(label))


def _merge_points_px(entries: Sequence[Entry], scan: Scan, units: Units | None) -> dict[str, np.ndarray]:
    numbered: dict[str, dict[int, np.ndarray]] = {}
    for entry in entries:
        for name, points in entry.points.items():
            positions = np.array(list(points.values()))
            for number, point in zip(
                points, to_pixels(positions, scan, units) if positions.shape[1] == 3 else positions, strict=True
            ):
                if not np.allclose(numbered.setdefault(name, {}).setdefault(number, point), point, atol=0.01):
                    raise ValueError(f"it is given another {name} in {entry.origin}: name each reader, or remove one")
    return {name: np.array([points[number] for number in sorted(points)]) for name, points in numbered.items()}


def _infer_planes(label: Label) -> tuple[str, ...]:
    """A point pair implies its own plane. An outline, or one of its axes, implies any plane of its body region."""
    structures = [STRUCTURES[name] for name in (*label.points_px, *label.published_mm)]
    constraints = [get_region_planes(one.body_region) if one.outline else one.planes for one in structures]
    constraints += [SCREENS_BY_FIELD[key].planes for key in label.screen_labels]
    constraints += [(PROFILE,)] * (label.standard is not None)
    if not (planes := tuple(plane for plane in PLANES if all(plane in allowed for allowed in constraints))):
        raise ValueError("its marks belong to different planes: give its plane")
    return planes
