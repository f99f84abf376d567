"""The brain screen: a score and a heat map of excess fluid, from the passes that place the calipers."""

from collections.abc import Mapping

import numpy as np

from fetalsono.anatomy import BRAIN_PLANES
from fetalsono.findings import HeatMap, ScreenResult
from fetalsono.geometry import transform_points
from fetalsono.inference.calipers.prediction import Prediction
from fetalsono.inference.calipers.validation import is_wide_fluid_space
from fetalsono.inference.channels import FLUID_CHANNEL
from fetalsono.inference.decoding import decode_fluid_logit, sigmoid
from fetalsono.inference.results import PaneImage, Placement

# Points that sample the inside of the unit circle evenly.
_GRID = np.stack(np.meshgrid(*[np.linspace(-0.85, 0.85, 15)] * 2), -1).reshape(-1, 2)
_BRAIN_POINTS = _GRID[np.hypot(*_GRID.T) <= 0.86]
_MIN_VISIBLE_FRACTION = 0.8
_MIN_SKULL_RADIUS_PX = 30
_MIN_STANDARD_PLANE_PROBABILITY = 0.6


def screen_brain(
    prediction: Prediction, placements: Mapping[str, Placement], image: PaneImage, thresholds: Mapping[str, float]
) -> ScreenResult:
    """A high score comes first: excess fluid erases the landmarks whose absence would make the call `cannot_assess`."""
    output = prediction.roi or prediction.full_image
    logits = output.maps[output.bundle.channels[FLUID_CHANNEL]]
    logit = decode_fluid_logit(logits)
    probability = float(sigmoid(np.array(logit)))
    # The map is brightest where the score comes from, and is dimmed under the threshold so a normal brain stays dark.
    cells = sigmoid(logits - np.float32(min(logit - 1.5, 0))) * np.float32(min(probability / thresholds["brain"], 1))
    heat_map = HeatMap(cells, output.cells_to_source)
    if probability >= thresholds["brain"]:
        return ScreenResult(probability, "suspicious", heat_map=heat_map)
    reason = _get_view_error(prediction, image, thresholds)
    # If such an `aw` is reported, the finding makes the call `suspicious`.
    if any(
        is_wide_fluid_space(name, one, image) and one.confidence >= thresholds[name] for name, one in placements.items()
    ):
        reason = "a ventricle or the cisterna magna may be wide"
    if reason is None and probability >= thresholds["brain_clear"]:
        reason = "its score is between those of normal and abnormal brains"
    return ScreenResult(probability, "cannot_assess" if reason else "not_suspicious", reason, heat_map=heat_map)


def _get_view_error(prediction: Prediction, image: PaneImage, thresholds: Mapping[str, float]) -> str | None:
    """Why this view cannot exclude excess fluid, or None if it can."""
    skull = prediction.ellipse
    if skull is None or prediction.ellipse_fit < thresholds["brain_skull_fit"]:
        return "the skull is not clear enough"
    if sum(prediction.probabilities[plane] for plane in BRAIN_PLANES) < _MIN_STANDARD_PLANE_PROBABILITY:
        return "the view shows none of the standard landmarks"
    if skull.radius < _MIN_SKULL_RADIUS_PX:
        return "the head is too small in the picture"
    if image.is_outside(transform_points(skull.circle_map, _BRAIN_POINTS)).mean() > 1 - _MIN_VISIBLE_FRACTION:
        return "part of it is off the picture"
    return None
