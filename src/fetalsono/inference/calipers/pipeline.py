"""From a pane's pixels to its plane, its validated calipers and outlines, and its brain screen."""

from dataclasses import replace

import numpy as np

from fetalsono.anatomy import BRAIN_SCREEN, HEAD_REGION, PLANE_TABLE, STRUCTURES, get_plane_structures
from fetalsono.inference.bundle import Bundle
from fetalsono.inference.calipers.brain import screen_brain
from fetalsono.inference.calipers.edges import refine_edges
from fetalsono.inference.calipers.midline import move_towards_midline
from fetalsono.inference.calipers.prediction import Prediction, predict_plane
from fetalsono.inference.calipers.validation import validate_placements
from fetalsono.inference.channels import FLUID_CHANNEL
from fetalsono.inference.preprocessing import compute_square_pixel_affine
from fetalsono.inference.results import PaneImage, PaneResult, Placement


def run_calipers_pipeline(bundle: Bundle, image: PaneImage, result: PaneResult) -> PaneResult:
    prediction, thresholds = predict_plane(bundle, image), bundle.settings["thresholds"]
    prediction, placements = _place_structures(bundle, image, prediction)
    screens = {}
    if prediction.plane in BRAIN_SCREEN.planes and FLUID_CHANNEL in bundle.channels.names:
        screens[BRAIN_SCREEN.name] = screen_brain(prediction, placements, image, thresholds)
    has_excess_fluid = any(screen.image_call == "suspicious" for screen in screens.values())
    return PaneResult(
        prediction.plane,
        prediction.probabilities,
        validate_placements(prediction, placements, image, thresholds, has_excess_fluid),
        screens,
        {**result.models, bundle.role: bundle.version},
    )


def _decode_calipers(bundle: Bundle, image: PaneImage, prediction: Prediction) -> dict[str, Placement]:
    """The point pairs of the plane, and those of the region's other planes that reach their threshold."""
    region, thresholds, calipers = PLANE_TABLE[prediction.plane].body_region, bundle.settings["thresholds"], {}
    for name in bundle.channels.calipers:
        if prediction.roi and name in STRUCTURES and STRUCTURES[name].body_region == region:
            placement = prediction.roi.decode_caliper(name)
            min_confidence = thresholds.get(f"{name}_with_fluid", thresholds[name])
            if prediction.plane in STRUCTURES[name].planes or placement.confidence >= min_confidence:
                calipers[name] = placement
    square = compute_square_pixel_affine(image.spacing_mm)
    for name, placement in calipers.items():
        across = STRUCTURES[name].bisects
        if bundle.run_edges and across in calipers and calipers[across].confidence >= thresholds[across]:
            points_px = move_towards_midline(placement.points_px, calipers[across].points_px, square)
            calipers[name] = replace(placement, points_px=points_px)
    return calipers


def _place_structures(
    bundle: Bundle, image: PaneImage, prediction: Prediction
) -> tuple[Prediction, dict[str, Placement]]:
    """The placements after edge refinement, and `prediction` with its refined outline."""
    if prediction.ellipse is None:
        return prediction, {}
    ellipse, placements = prediction.ellipse, _decode_calipers(bundle, image, prediction)
    on_outline = [structure for structure in get_plane_structures(prediction.plane) if structure.outline]
    uncertainties_px = {}
    is_skull_measured = any(structure.body_region == HEAD_REGION for structure in on_outline)
    if bundle.run_edges and (placements or is_skull_measured):
        points_px = {name: placement.points_px for name, placement in placements.items()}
        edges = refine_edges(bundle.run_edges, bundle.channels.calipers, image, points_px, ellipse, is_skull_measured)
        placements = {name: replace(placements[name], points_px=ends) for name, ends in edges.calipers.items()}
        ellipse, uncertainties_px = edges.outline, edges.uncertainties_px
    # The axes are those of the anatomy, which differ from those of its image when pixels are not square.
    square = compute_square_pixel_affine(image.spacing_mm)
    axis_ends = ellipse.transformed(square).axis_ends / np.diag(square)[:2]
    for structure in on_outline:
        placements[structure.name] = Placement(structure.select_points(axis_ends), prediction.ellipse_fit)
        # Without edge refinement, an outline is as uncertain as its mask is far from an ellipse.
        uncertainties_px.setdefault(structure.name, ellipse.radius * (1 - prediction.ellipse_fit))
    factors = bundle.settings.get("interval_factors", {})
    for name in placements.keys() & uncertainties_px.keys() & factors.keys():
        placements[name] = replace(placements[name], margin_px=factors[name] * uncertainties_px[name])
    return replace(prediction, ellipse=ellipse), placements
