"""The caliper network's samples, real and synthetic, and the tensors that its loss takes."""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from monai.transforms import Transform

from fetalsono.anatomy import (
    ABDOMEN,
    BODY_REGIONS,
    BRAIN_PLANES,
    FEMUR,
    HEAD_PLANES,
    HEAD_REGION,
    OTHER,
    OUTLINES,
    PLANE_TABLE,
    PLANES,
    PROFILE,
    PROFILE_REGION,
    STRUCTURES,
    get_region_planes,
)
from fetalsono.inference.channels import FLUID_CHANNEL, Channels
from fetalsono.inference.decoding import FLUID_TOP_CELLS
from fetalsono.inference.preprocessing import normalise
from fetalsono.label_format import Label, LabelError
from fetalsono.learning.samples import (
    FIRST_TRAINING_SEED,
    Sample,
    create_distractor_samples,
    create_phantom_sample,
    create_sample,
    get_body_region,
)
from fetalsono.phantom import Phantom, abdomen_phantom, femur_phantom, head_phantom, profile_phantom
from fetalsono.phantom.head import TWENTY_WEEKS_MM

# Neighbouring planes are a slight tilt apart, so a structure's absence from one of them is a weak target.
_ERASED_WEIGHT, _OTHER_REGION_WEIGHT, _OTHER_PLANE_WEIGHT = 0.5, 0.15, 0.08
_NO_OUTLINE_WEIGHT = 0.1
# In units of the normalised input, which spans 4.
_MIN_FLUID_CONTRAST = 0.17


def caliper_samples(labels: Sequence[Label], phantoms: int = 0, distractors: int = 0) -> list[Sample]:
    if not labels:
        raise LabelError(
            "no image with split='train' remains after the validation split: add images, or reduce --validation_share"
        )
    samples = [create_sample(label, _get_group(label)) for label in labels]
    _validate_labels(samples)
    samples += [create_phantom_sample(_create_random_phantom(FIRST_TRAINING_SEED + index)) for index in range(phantoms)]
    return samples + create_distractor_samples(distractors)


def _validate_labels(samples: Sequence[Sample]) -> None:
    """Raise `LabelError` if the samples have calipers, but no label that this network can learn a measurement from."""
    learnable = [name for name, one in STRUCTURES.items() if not one.outline and one.body_region != PROFILE_REGION]
    labelled = {name for sample in samples for name in sample["calipers"]}
    has_mask = any(sample["label"].fluid or any(sample[name] for name in OUTLINES) for sample in samples)
    if labelled and not has_mask and all(name in STRUCTURES and name not in learnable for name in labelled):
        raise LabelError(
            f"the dataset marks only {' and '.join(sorted(labelled))}, which this bundle cannot learn from: it takes"
            f" {', '.join(learnable)}, an outline ({', '.join(OUTLINES)}), both axes of one, or fluid"
        )


def _get_group(label: Label) -> str:
    """Return the key in the config's `shares` that `label` is drawn under."""
    if len(label.planes) == 1:
        return label.planes[0] if label.planes[0] in PLANES else OTHER
    if label.calipers:
        return STRUCTURES[min(label.calipers)].planes[0]
    for region in BODY_REGIONS.values():
        if region.outline and region.outline.name in label.outlines:
            return "outlined_head" if region == HEAD_REGION else get_region_planes(region)[0]
    return "any_head"


def _create_random_phantom(seed: int) -> Phantom:
    rng = np.random.default_rng(seed)
    plane = (*BRAIN_PLANES, *BRAIN_PLANES, PROFILE, FEMUR, ABDOMEN)[seed % 9]
    if plane == FEMUR:
        return femur_phantom(seed, rng.uniform(20, 70))
    if plane == ABDOMEN:
        return abdomen_phantom(seed, rng.uniform(100, 330))
    if plane == PROFILE:
        return profile_phantom(seed, rng.uniform(0.8, 8), septated=rng.random() < 0.3)
    scale = rng.uniform(0.85, 1.4)
    sizes = {name: TWENTY_WEEKS_MM[name] * scale * rng.uniform(0.94, 1.06) for name in ("ofd", "bpd", "tcd")}
    return head_phantom(
        plane, seed, sizes | {"cms": rng.uniform(2, 13), "nft": rng.uniform(2, 9), "aw": rng.uniform(3, 16)}
    )


def _get_absence_weight(data: Sample, name: str) -> float:
    """The weight of the target "not in this image" for the point pair `name`, on a sample that has no label for it."""
    if name in data.get("absent_calipers", ()):
        return _ERASED_WEIGHT
    axis_regions = [region for region in BODY_REGIONS.values() if region.axis == name]
    own_planes = STRUCTURES[name].planes if name in STRUCTURES else get_region_planes(axis_regions[0])
    if not data["planes"] or {*own_planes} & {*data["planes"]}:
        return 0
    if get_body_region(data) != PLANE_TABLE[own_planes[0]].body_region:
        return _OTHER_REGION_WEIGHT
    return 0 if data.get("is_edited") else _OTHER_PLANE_WEIGHT


class CaliperTargetsd(Transform):
    """The last transform: turns a sample into the arrays that are batched for `CaliperLoss`."""

    def __init__(
        self,
        channels: Channels,
        unsure_weight: float = 0.4,
        prepare: Callable[[np.ndarray], np.ndarray] = normalise,
        model_labelled_weight: float = 0.25,
        stride: int = 4,
    ) -> None:
        self.channels, self.prepare, self.stride = channels, prepare, stride
        self.unsure_weight, self.model_labelled_weight = unsure_weight, model_labelled_weight

    def __call__(self, data: Sample) -> dict[str, np.ndarray]:
        output_planes = self.channels.get_indices("plane")
        # A bundle with no channel for a plane treats a head in it as unlabelled, and anything else as `other`.
        planes = {plane if plane in (*output_planes, *HEAD_PLANES) else OTHER for plane in data["planes"]}
        targets: dict[str, Any] = {
            "image": self.prepare(data["image"]),
            "planes": [plane in planes for plane in output_planes],
        }
        targets |= self._make_caliper_targets(data) | self._make_outline_targets(data)
        if FLUID_CHANNEL in self.channels.names:
            targets |= self._make_fluid_targets(data, targets["image"])
        return {key: np.asarray(value, np.float32) for key, value in targets.items()}

    def _make_caliper_targets(self, data: Sample) -> dict[str, Any]:
        names, limits = self.channels.calipers, np.array(data["image"].shape[:0:-1]) - 1
        points, weights, absent = np.zeros((len(names), 2, 2)), np.zeros(len(names)), np.zeros((len(names), 2))
        for row, name in enumerate(names):
            if name not in data["calipers"]:
                absent[row] = _get_absence_weight(data, name)
                continue
            ends, order = data["calipers"][name], np.arange(2)
            if name in STRUCTURES and STRUCTURES[name].ends is None:
                # Sorted after augmentation, which flips and rotates. A region's axis is horizontal in the input.
                is_axis = any(region.axis == name for region in BODY_REGIONS.values())
                order = np.argsort(ends[:, 0 if is_axis else 1])
            points[row] = ends[order]
            absent[row] = (((ends < 0) | (ends > limits)).any(1) | data["hidden"][name])[order]
            weights[row] = self.unsure_weight if name in data["label"].calipers_unsure else 1
            if name in data.get("model_labelled", ()):
                weights[row] = self.model_labelled_weight
        return {"points": points, "caliper_weights": weights, "absent": absent}

    def _make_outline_targets(self, data: Sample) -> dict[str, Any]:
        region = get_body_region(data)
        targets: dict[str, Any] = {}
        for outline in self.channels.outlines:
            ellipse = data[outline.name]
            if ellipse:
                weight = data.get("outline_weight", 1)
            elif not data["planes"] or (region and region.outline == outline) or data.get("has_background"):
                weight = 0
            else:  # A profile shows a skull, and a chest resembles an abdomen, so this target is weak.
                weight = 0 if region == PROFILE_REGION else _NO_OUTLINE_WEIGHT
            targets |= {
                f"{outline.title}_to_circle": np.linalg.inv(ellipse.circle_map) if ellipse else np.eye(3),
                f"{outline.title}_present": ellipse is not None,
                f"{outline.title}_weight": weight,
            }
        return targets

    def _make_fluid_targets(self, data: Sample, image: np.ndarray) -> dict[str, Any]:
        """A real positive has no mask, and a simulated one whose fluid is no longer visible has no target."""
        size = (image.shape[2] // self.stride, image.shape[1] // self.stride)
        target, mask, cells = data.get("excess_fluid"), data["masks"].get("fluid"), np.zeros(size[::-1])
        weight = 0 if target is None else 1 if get_body_region(data) == HEAD_REGION else 0.3
        if mask is not None:
            cells = cv2.resize(mask, size, interpolation=cv2.INTER_AREA) / 255
            weight *= _is_fluid_visible(cells, cv2.resize(image[0], size, interpolation=cv2.INTER_AREA))
        return {
            "fluid": cells,
            "fluid_mask_weight": weight * (not target or mask is not None),
            "excess_fluid": target or 0,
            "excess_fluid_weight": weight,
        }


def _is_fluid_visible(mask: np.ndarray, image: np.ndarray) -> bool:
    """Whether `mask` covers enough cells, and `image` is darker there than in the cells round it."""
    is_inside = mask > 0.6
    is_border = (cv2.dilate(mask, np.ones((5, 5), np.uint8)) > 0.6) & ~is_inside
    if is_inside.sum() < FLUID_TOP_CELLS or not is_border.any():
        return False
    return bool(image[is_border].mean() - np.median(image[is_inside]) >= _MIN_FLUID_CONTRAST)
