"""Conversion of hand-placed points to the ordered calipers and the ellipses of a label."""

from collections.abc import Mapping

import numpy as np

from fetalsono.anatomy import OUTLINES, STRUCTURES, Outline
from fetalsono.geometry import Ellipse, distance, pair_opposite_points

_MAX_RADIAL_ERROR = 0.12
_MAX_GAP_RADIANS = 0.8 * np.pi


def build_marks(points_px: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], dict[str, Ellipse]]:
    """Return `Label.calipers` and `Label.outlines` from points by measurement name. Raises `ValueError`.

    A caliper starts with the first of its `ends`, or with its upper point if it is symmetric.
    """
    outlines = {
        name: _fit_outline(outline, points_px[outline.circumference])
        for name, outline in OUTLINES.items()
        if outline.circumference in points_px
    }
    calipers = {name: ends for name, ends in points_px.items() if STRUCTURES[name].shape == "line"}
    for name, ends in calipers.items():
        if len(ends) != 2:
            raise ValueError(f"{name} needs 2 points, and has {len(ends)}")
    reversed_names = find_reversed_calipers(calipers, outlines)
    reversed_names += [name for name, ends in calipers.items() if not STRUCTURES[name].ends and ends[0, 1] > ends[1, 1]]
    return {name: ends[::-1] if name in reversed_names else ends for name, ends in calipers.items()}, outlines


def _fit_outline(outline: Outline, points: np.ndarray) -> Ellipse:
    """`points` are the four ends of the axes in any order, or more points round the whole outline."""
    name, title = outline.circumference, outline.title
    if len(points) < 4:
        raise ValueError(
            f"{name} needs the 4 ends of its axes, or more points round the {title}, and has {len(points)}"
        )
    ellipse = Ellipse.from_axis_ends(pair_opposite_points(points)) if len(points) == 4 else Ellipse.fit(points)
    if not min(ellipse.semi_axes) > 1 or np.abs(ellipse.compute_relative_radius(points) - 1).max() > _MAX_RADIAL_ERROR:
        raise ValueError(f"the points of {name} do not lie on an ellipse")
    # An arc does not determine the far side, and so not the circumference.
    angles = np.sort(np.arctan2(*(points - ellipse.centre).T))
    if np.diff(angles, append=angles[0] + 2 * np.pi).max() > _MAX_GAP_RADIANS:
        raise ValueError(f"the points of {name} do not go all round the {title}")
    return ellipse


def find_reversed_calipers(calipers: Mapping[str, np.ndarray], outlines: Mapping[str, Ellipse]) -> list[str]:
    """Return the calipers with named `ends` that run inwards, where another mark shows which side is inside."""
    return [
        name
        for name, (first, second) in calipers.items()
        if STRUCTURES[name].ends
        and (inside := _find_inner_point(name, calipers, outlines)) is not None
        and distance([inside, first]) > distance([inside, second])
    ]


def _find_inner_point(
    name: str, calipers: Mapping[str, np.ndarray], outlines: Mapping[str, Ellipse]
) -> np.ndarray | None:
    """Return a point that lies further inside the body than the caliper `name`."""
    structure = STRUCTURES[name]
    if structure.bisects and structure.bisects in calipers:
        return calipers[structure.bisects].mean(0)
    if (outline := structure.body_region.outline) and outline.name in outlines:
        return np.array(outlines[outline.name].centre)
    # The calipers on one midline are declared from the inside outwards.
    midline = [key for key, other in STRUCTURES.items() if key in calipers and other.bisects == structure.bisects]
    if structure.bisects and len(midline) > 1:
        return 3 * calipers[midline[0]].mean(0) - 2 * calipers[midline[-1]].mean(0)
    return None
