"""Calipers as a 3D Slicer markups file (`.mrk.json`)."""

from typing import Any

import numpy as np

from fetalsono.anatomy import STRUCTURES
from fetalsono.export.wording import format_length, get_short_label
from fetalsono.findings import Finding, Measurement
from fetalsono.geometry import Ellipse, Spacing
from fetalsono.scans.formats import OUTPUT_MARK

# Slicer matches this text and never fetches it.
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
# Slicer joins them with a spline, which has the ellipse's length from about 12.
_CURVE_POINTS = 24


def create_markups_document(finding: Finding) -> dict[str, Any]:
    """A line or a closed curve for each measurement, at LPS (x, y, 0) = pixel * spacing, or at the pixel if none."""
    markups = [
        _create_markup(name, measurement, finding.spacing_mm) for name, measurement in finding.measurements.items()
    ]
    return {"@schema": _SCHEMA, "generator": OUTPUT_MARK, "markups": markups}


def _create_markup(name: str, measurement: Measurement, spacing_mm: Spacing | None) -> dict[str, Any]:
    structure, label = STRUCTURES[name], get_short_label(name)
    is_ellipse, calibrated = structure.shape == "ellipse", spacing_mm is not None
    points = np.multiply(measurement.points, spacing_mm or 1.0)
    if is_ellipse:
        points = Ellipse.from_axis_ends(points).sample_outline(_CURVE_POINTS)
    ends = structure.ends or range(1, len(points) + 1)
    colour = [channel / 255 for channel in structure.colour]
    return {
        "type": "ClosedCurve" if is_ellipse else "Line",
        "name": label if calibrated else f"{label} ({format_length(measurement)})",
        "coordinateSystem": "LPS",
        "coordinateUnits": "mm",
        "locked": False,
        "controlPoints": [
            {"label": f"{name.upper()} {end}", "position": [x, y, 0.0], "positionStatus": "defined"}
            for end, (x, y) in zip(ends, points.tolist(), strict=True)
        ],
        # Slicer calls every length millimetres, so with no scale it must not work one out.
        "measurements": [{"name": "length", "enabled": calibrated}],
        "display": {
            "color": colour,
            "selectedColor": colour,
            "glyphType": "Cross2D",
            "glyphScale": 1.0 if is_ellipse else 2.5,
            "pointLabelsVisibility": False,
            "propertiesLabelVisibility": True,
        },
    }
