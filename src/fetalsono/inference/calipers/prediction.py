"""The coarse stage: one pass on the full image finds the body region, and one on its region of interest the rest."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fetalsono.anatomy import BODY_REGIONS, HEAD_REGION, OTHER, PLANE_TABLE, STRUCTURES, BodyRegion, get_region_planes
from fetalsono.geometry import Ellipse, transform_points
from fetalsono.inference import preprocessing
from fetalsono.inference.bundle import Bundle
from fetalsono.inference.decoding import (
    compute_cells_to_source,
    decode_point,
    find_outline,
    softmax,
)
from fetalsono.inference.results import PaneImage, Placement

# Below this probability of a body region on the full image, a second pass cannot change the plane.
_MIN_REGION_PROBABILITY = 0.15
# A region of interest that the anatomy fills this many times more or less than intended is computed again.
_MAX_SCALE_ERROR = 1.15
_ROI_LOGIT_WEIGHT = 0.65
# Other organs have bright lines too, so a bone is recognised only if both of its ends are found.
_MIN_AXIS_CONFIDENCE = 0.55


@dataclass(frozen=True)
class NetworkOutput:
    """The `maps` of one pass, and the affine from source pixels to that pass's input."""

    bundle: Bundle
    maps: np.ndarray
    source_to_input: np.ndarray

    @cached_property
    def cells_to_source(self) -> np.ndarray:
        return compute_cells_to_source(self.maps, self.source_to_input, self.bundle.size)

    @property
    def plane_logits(self) -> np.ndarray:
        return self.maps[list(self.bundle.channels.get_indices("plane").values()), 0, 0]

    def decode_caliper(self, name: str) -> Placement:
        decoder = self.bundle.settings["decoder"]
        ends = [decode_point(self.maps[index], decoder) for index in self.bundle.channels.get_point_indices(name)]
        cells, confidences = zip(*ends, strict=True)
        return Placement(transform_points(self.cells_to_source, cells), min(confidences))

    def find_region(self, region: BodyRegion) -> tuple[Ellipse, float] | None:
        """The ellipse round `region` in source pixels, and the fit of its outline or the confidence of its axis."""
        if region.outline in self.bundle.channels.outlines:
            logits = self.maps[self.bundle.channels[f"mask/{region.outline.title}"]]
            return find_outline(logits, self.source_to_input, self.bundle.size)
        if region.axis not in self.bundle.channels.calipers:
            return None
        axis = self.decode_caliper(region.axis)
        return Ellipse.around_segment(axis.points_px, region.axis_scale), axis.confidence


@dataclass(frozen=True)
class Prediction:
    """The network's answer for one pane, before edge refinement and validation."""

    plane: str
    probabilities: Mapping[str, float]
    full_image: NetworkOutput
    roi: NetworkOutput | None = None
    ellipse: Ellipse | None = None
    """The outline of the plane's body region, or the ellipse round its axis."""
    ellipse_fit: float = 0.0

    def get_region_probability(self, region: BodyRegion) -> float:
        return sum(self.probabilities.get(plane, 0) for plane in get_region_planes(region))


def run_network(bundle: Bundle, grey: np.ndarray, source_to_input: np.ndarray) -> NetworkOutput:
    pixels = preprocessing.normalise(preprocessing.resample(grey, source_to_input, bundle.size))
    return NetworkOutput(bundle, bundle.run(pixels), source_to_input)


def predict_plane(bundle: Bundle, image: PaneImage) -> Prediction:
    """Try each possible body region in turn, the head first, until the second pass confirms one."""
    source_to_input = preprocessing.compute_full_image_affine(image.grey, image.spacing_mm, bundle.size)
    full_image = run_network(bundle, image.grey, source_to_input)
    first = prediction = _name_plane(image, Prediction(OTHER, {}, full_image), full_image.plane_logits)
    for region in _list_candidate_regions(first, image):
        if (found := full_image.find_region(region)) is None:
            continue
        roi, found = _run_on_region(bundle, image, region, found[0])
        logits = (1 - _ROI_LOGIT_WEIGHT) * full_image.plane_logits + _ROI_LOGIT_WEIGHT * roi.plane_logits
        prediction = _name_plane(image, first, logits)
        if PLANE_TABLE[prediction.plane].body_region == region:
            if region.axis and not image.plane and (not found or found[1] < _MIN_AXIS_CONFIDENCE):
                return replace(prediction, plane=OTHER)
            return replace(prediction, roi=roi, ellipse=found and found[0], ellipse_fit=found[1] if found else 0)
    return prediction


def _list_candidate_regions(prediction: Prediction, image: PaneImage) -> list[BodyRegion]:
    """The regions on which this bundle measures something, and that `image` may show."""
    channels = prediction.full_image.bundle.channels
    structures = [
        one for one in STRUCTURES.values() if one.name in channels.calipers or one.outline in channels.outlines
    ]
    regions = [region for region in BODY_REGIONS.values() if any(one.body_region == region for one in structures)]
    if image.plane:
        return [region for region in regions if region == PLANE_TABLE[image.plane].body_region]
    probabilities = {region: prediction.get_region_probability(region) for region in regions}
    likely = [region for region in regions if probabilities[region] >= _MIN_REGION_PROBABILITY]
    return sorted(likely, key=lambda region: (region != HEAD_REGION, -probabilities[region]))


def _run_on_region(
    bundle: Bundle, image: PaneImage, region: BodyRegion, ellipse: Ellipse
) -> tuple[NetworkOutput, tuple[Ellipse, float] | None]:
    """Run the network round `ellipse`, and again round its answer if the anatomy is of another size."""
    fill = bundle.settings["close_up_fill"]
    for _ in range(2):
        source_to_input = preprocessing.compute_roi_affine(ellipse, image.spacing_mm, bundle.size, fill)
        output = run_network(bundle, image.grey, source_to_input)
        found = output.find_region(region)
        if (
            found is None
            or 1 / _MAX_SCALE_ERROR
            < ellipse.compute_relative_radius(found[0].sample_outline(16)).max()
            < _MAX_SCALE_ERROR
        ):
            break
        ellipse = found[0]
    return output, found


def _name_plane(image: PaneImage, prediction: Prediction, logits: np.ndarray) -> Prediction:
    """The body region is chosen first, so that uncertainty among a head's planes does not make it `other`."""
    bundle = prediction.full_image.bundle
    probabilities = dict(zip(bundle.channels.get_indices("plane"), softmax(logits).tolist(), strict=True))
    prediction = replace(prediction, plane=image.plane or OTHER, probabilities=probabilities)
    for region in BODY_REGIONS.values() if image.plane is None else ():
        if prediction.get_region_probability(region) >= bundle.settings["thresholds"].get(region.name, 0.5):
            return replace(prediction, plane=max(get_region_planes(region), key=lambda one: probabilities.get(one, 0)))
    return prediction
