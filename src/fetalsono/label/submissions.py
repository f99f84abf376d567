"""Parsing and validating a submitted markups file and its parameters."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from fetalsono.anatomy import SCREENS, STRUCTURES, validate_plane
from fetalsono.dataset_tools.markups import parse_markup_points
from fetalsono.dataset_tools.shapes import build_marks
from fetalsono.editing import Review
from fetalsono.evaluation.calipers import compute_point_error_mm
from fetalsono.findings import Finding
from fetalsono.geometry import Ellipse, distance
from fetalsono.label.store import RequestError
from fetalsono.label_format import Label
from fetalsono.scans import Pane, parse_spacing
from fetalsono.scans.calibration import filter_possible_spacing
from fetalsono.scans.formats import OUTPUT_MARK

# Above the error of a round trip through millimetres and a fitted ellipse, and below any drag.
_MOVE_THRESHOLD_PX = 0.02
_PARAMETERS = ("client_id", "plane", "not_visible", "spacing_mm", "reviewed")


@dataclass(frozen=True)
class Submission:
    label: Label
    not_visible: list[str]
    is_generated: bool
    """Whether the markups have FetalSono's `generator` key, which Slicer drops when a person saves them."""

    @classmethod
    def parse(cls, markups: bytes, params: Mapping[str, Any], pane: Pane, proposed_plane: str | None) -> Self:
        """`markups` has the coordinates of `/infer`: pixel * spacing, or pixels if `pane` has no scale."""
        known_names = sorted([*_PARAMETERS, *(screen.label_field for screen in SCREENS.values())])
        if unknown_names := params.keys() - known_names:
            raise RequestError(f"there is no parameter {min(unknown_names)!r}: there are {', '.join(known_names)}")
        try:
            document = json.loads(markups)
            points_px = _parse_points(document["markups"], pane)
            label = _build_label(points_px, params, pane, params.get("plane", proposed_plane))
            not_visible = sorted(set(params.get("not_visible", ())))
        except (json.JSONDecodeError, UnicodeError, LookupError, TypeError, AttributeError, RecursionError):
            raise RequestError("the label is not a Slicer markups file, or a parameter has the wrong type") from None
        except (ValueError, OverflowError) as error:
            raise RequestError(str(error)) from None
        _validate_calipers(label, not_visible, pane)
        return cls(label, not_visible, document.get("generator") == OUTPUT_MARK)

    @property
    def marks(self) -> dict[str, Any]:
        line = self.label.to_json(Path())
        return {key: value for key, value in line.items() if key not in ("image", "split", "patient")}

    def compare_with_proposal(self, proposal: Finding) -> dict[str, bool]:
        """Return whether each caliper that both the label and `proposal` have was moved."""
        moved = {}
        for name, points in self.label.points_px.items():
            if proposed := proposal.measurements.get(name):
                if STRUCTURES[name].shape == "ellipse":
                    ellipse, proposed_ellipse = Ellipse.from_axis_ends(points), Ellipse.from_axis_ends(proposed.points)
                    shift_px = (
                        np.abs(ellipse.compute_relative_radius(proposed_ellipse.sample_outline()) - 1).max()
                        * ellipse.semi_axes[1]
                    )
                else:
                    shift_px = compute_point_error_mm(name, points, proposed.points, (1, 1))
                moved[name] = bool(shift_px > _MOVE_THRESHOLD_PX)
        return moved


def _parse_points(markups: list[dict[str, Any]], pane: Pane) -> dict[str, np.ndarray]:
    points_px = {}
    for markup in markups:
        for name, points_by_number in parse_markup_points(markup, None).items():
            if name in points_px:
                raise ValueError(f"{name} is marked twice")
            points_px[name] = np.array(list(points_by_number.values()))[:, :2] / (pane.spacing_mm or 1.0)
    return points_px


def _parse_screen_labels(params: Mapping[str, Any], plane: str) -> dict[str, Any]:
    """Return the screens' labels by their field of `Label`."""
    fields = {}
    for screen in SCREENS.values():
        if (value := params.get(screen.label_field)) is None:
            continue
        choices = [choice for choice, _ in screen.label_titles]
        # With the type, because True and 1.0 both equal 1.
        if not any(value == choice and type(value) is type(choice) for choice in choices):
            raise ValueError(f"{screen.label_field} must be one of {', '.join(map(str, choices))}")
        if plane not in screen.planes:
            raise ValueError(f"{screen.label_field} is only for the plane {' or '.join(screen.planes)}")
        fields[screen.label_field] = value
    return fields


def _build_label(points_px: dict[str, np.ndarray], params: Mapping[str, Any], pane: Pane, plane: Any) -> Label:
    validate_plane(plane or "")
    calipers, outlines = build_marks(points_px)
    for name, ends in calipers.items():
        if distance(ends) < 1 and not STRUCTURES[name].can_be_zero:
            raise ValueError(f"the two points of {name} are less than a pixel apart")
    spacing_mm = pane.spacing_mm or parse_spacing(params.get("spacing_mm"))
    if spacing_mm and not filter_possible_spacing(*spacing_mm):
        raise ValueError("no ultrasound image has that spacing_mm, which is in millimetres per pixel")
    return Label(
        Path(), "", "", (plane,), spacing_mm, calipers, outlines=outlines, **_parse_screen_labels(params, plane)
    )


def _validate_calipers(label: Label, not_visible: list[str], pane: Pane) -> None:
    (plane,), points_by_name = label.planes, label.points_px
    for name in (*points_by_name, *not_visible):
        if name not in STRUCTURES or not STRUCTURES[name].can_be_measured_on(plane):
            raise RequestError(f"{name!r} is not measured on the plane {plane}")
        if name in points_by_name and name in not_visible:
            raise RequestError(f"{name} is both marked and not visible")
    # The same validation as for an edit in any other front end.
    edits_px = {name: tuple(map(tuple, points.tolist())) for name, points in points_by_name.items()}
    finding = (
        Review(Finding("", plane=plane)).with_edits(edits_px).build_finding(replace(pane, spacing_mm=label.spacing_mm))
    )
    for name in points_by_name:
        if name in finding.withheld:
            raise RequestError(f"{name}: {finding.withheld[name]}")
