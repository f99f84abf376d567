"""Deciding which placements are reported. An abnormal size alone is never a reason to withhold one."""

from collections.abc import Mapping

import numpy as np

from fetalsono.anatomy import BRAIN_SCREEN, STRUCTURES, Structure, get_plane_structures
from fetalsono.geometry import Ellipse, scaling, transform_points
from fetalsono.growth import estimate_age_from_hc
from fetalsono.inference.calipers.prediction import Prediction
from fetalsono.inference.results import NOT_PLACED, PaneImage, Placement

# The default of the threshold `own_plane`: from this probability of its own plane, an abnormal size is reported off it.
_MIN_OWN_PLANE_PROBABILITY = 0.05
# The half width of a clear caliper's interval. What an interval has beyond that must be past the limit too.
_TYPICAL_MARGIN_MM = 2.0
# Bounds of a point's distance from the skull's centre, in radii. Skulls are only roughly elliptical, so they are wide.
_END_RADII = {"bone": (0.7, 1.3), "skin": (0.8, np.inf)}
_INSIDE_RADII = (0, 1.1)
# In short semi-axes of the skull.
_MAX_MIDLINE_OVERLAP = 0.15
# A bone this far from horizontal is not square to the beam, so it can be foreshortened and its far end is in shadow.
_MAX_AXIS_TILT_DEGREES = 50


def validate_placements(
    prediction: Prediction,
    placements: Mapping[str, Placement],
    image: PaneImage,
    thresholds: Mapping[str, float],
    has_excess_fluid: bool = False,
) -> dict[str, Placement | str]:
    """The placement or the withholding reason of each measurement of the plane, and placements from other planes.

    With `has_excess_fluid`, the brain screen corroborates a wide fluid space, which then needs a lower confidence.
    """
    structures, ellipse = get_plane_structures(prediction.plane), prediction.ellipse
    if ellipse is None:
        return {one.name: f"no {one.body_region.title} was found" for one in structures}
    results: dict[str, Placement | str] = {}
    for structure in STRUCTURES.values():
        placement = placements.get(structure.name)
        error = _get_error(structure, placement, ellipse, image, thresholds) if placement else NOT_PLACED
        if placement and has_excess_fluid and _is_corroborated(structure, placement, ellipse, image, thresholds):
            results[structure.name] = placement
        elif structure in structures:
            results[structure.name] = error or placements[structure.name]
        elif placement and not error and _is_reported_off_plane(structure, placement, prediction, image, thresholds):
            results[structure.name] = placement
    return results


def is_wide_fluid_space(name: str, placement: Placement, image: PaneImage) -> bool:
    """Whether `name` is one of the brain screen's measurements, and `placement` is past its upper limit."""
    length_mm = placement.compute_length_mm(name, image.spacing_mm) if name in BRAIN_SCREEN.structures else None
    limit = None if length_mm is None else STRUCTURES[name].find_exceeded_limit(length_mm, None)
    return limit is not None and limit.side != "under"


def _is_corroborated(
    structure: Structure, placement: Placement, skull: Ellipse, image: PaneImage, thresholds: Mapping[str, float]
) -> bool:
    if not is_wide_fluid_space(structure.name, placement, image):
        return False
    # Where both ventricles are wide, the two points can lie in different hemispheres.
    offsets = transform_points(np.linalg.inv(skull.circle_map), placement.points_px)[:, 1]
    if offsets.min() < -_MAX_MIDLINE_OVERLAP and offsets.max() > _MAX_MIDLINE_OVERLAP:
        return False
    lowered = {**thresholds, structure.name: thresholds.get(f"{structure.name}_with_fluid", np.inf)}
    return _get_error(structure, placement, skull, image, lowered) is None


def _get_error(
    structure: Structure, placement: Placement, ellipse: Ellipse, image: PaneImage, thresholds: Mapping[str, float]
) -> str | None:
    region = structure.body_region
    if region.outline is None:
        width, height = np.abs(np.diff(placement.points_px, axis=0)[0]) * (image.spacing_mm or 1)
        if region.axis == structure.name and np.degrees(np.arctan2(height, width)) > _MAX_AXIS_TILT_DEGREES:
            return "it is too steep to the beam, and may be foreshortened"
        return placement.get_error(structure.name, image, thresholds[structure.name])
    if Placement(ellipse.axis_ends, 1).is_impossible(region.outline.circumference, image.spacing_mm):
        return f"no {region.outline.name} is this size: check the scale"
    if structure.source == "points":
        error = placement.get_error(structure.name, image, thresholds[structure.name])
        return error or _get_position_error(structure, placement, ellipse)
    # The outline of cropped anatomy shrinks towards what is left, so each of its lengths would read small.
    if image.is_outside(ellipse.sample_outline()).any():
        return f"part of the {region.outline.title} is off the picture"
    return structure.unclear if placement.confidence < thresholds[region.outline.title] else None


def _get_position_error(structure: Structure, placement: Placement, outline: Ellipse) -> str | None:
    radii = outline.compute_relative_radius(placement.points_px)
    for radius, end in zip(radii, structure.ends or ("", ""), strict=True):
        minimum, maximum = _END_RADII.get(end, _INSIDE_RADII)
        if not minimum <= radius <= maximum:
            return f"its calipers do not fit the {structure.body_region.title}"
    if structure.ends and radii[1] < radii[0] - 0.02:
        return "its two calipers are crossed"
    # Fluid can close up, but skin has a thickness. Where the skin is not visible, both calipers can lie on the bone.
    if "skin" in (structure.ends or ()) and radii[1] < radii[0] + 0.03:
        return structure.unclear
    return None


def _is_reported_off_plane(
    structure: Structure,
    placement: Placement,
    prediction: Prediction,
    image: PaneImage,
    thresholds: Mapping[str, float],
) -> bool:
    """A malformation makes its own plane look unusual, so it must not depend on the plane's name."""
    if placement.confidence >= thresholds.get(f"{structure.name}_off_plane", np.inf):
        return True
    spacing_mm, length_mm = image.spacing_mm, placement.compute_length_mm(structure.name, image.spacing_mm)
    if not spacing_mm or length_mm is None or prediction.ellipse is None:
        return False
    if prediction.probabilities.get(structure.planes[0], 0) < thresholds.get("own_plane", _MIN_OWN_PLANE_PROBABILITY):
        return False
    age_days = estimate_age_from_hc(prediction.ellipse.transformed(scaling(*spacing_mm)).circumference)
    excess_mm = max((placement.margin_px or 0) * spacing_mm[0] - _TYPICAL_MARGIN_MM, 0)
    return all(structure.find_exceeded_limit(length_mm + step, age_days) for step in (-excess_mm, 0, excess_mm))
