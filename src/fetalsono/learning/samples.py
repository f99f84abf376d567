"""Training samples: dictionaries that carry an image and its labels through the transforms.

`image` is (1, rows, columns), in grey levels from 0 to 255. `calipers` (name to two points), `masks`, `framing` and
each outline (an `Ellipse` under its name, such as `head`) are in its current pixels, while `label` stays in those of
its pane. `planes` lists the planes that the image may be, and `excess_fluid` is 1, 0, or None where it is unknown.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from monai.transforms import RandomizableTransform, Transform
from torch import distributed
from torch.utils.data import Sampler

from fetalsono.anatomy import (
    BODY_REGIONS,
    OTHER,
    OUTLINES,
    PLANE_TABLE,
    PLANES,
    SCREENS,
    STRUCTURES,
    BodyRegion,
    Outline,
)
from fetalsono.geometry import Ellipse, resizing, transform_points, translation
from fetalsono.inference.preprocessing import Size, compute_full_image_affine, compute_stretch_affine, resample
from fetalsono.label_format import Label, LabelError
from fetalsono.learning.transforms.pose import Pose
from fetalsono.phantom import Phantom
from fetalsono.phantom.distractors import DISTRACTORS, distractor
from fetalsono.scans import ScanError, read_scan
from fetalsono.scans.scan import to_grey

Sample = dict[str, Any]

# The demo and the tests draw their phantoms from seeds below this one.
FIRST_TRAINING_SEED = 1_000_000


def create_sample(label: Label, group: str, draw: Callable[[], np.ndarray] | None = None) -> Sample:
    """`draw` generates the pixels of a sample that has no file."""
    calipers, outlines = {**label.calipers_unsure, **label.calipers}, dict.fromkeys(OUTLINES) | dict(label.outlines)
    for name, outline in OUTLINES.items():
        outlines[name] = outlines[name] or _fit_outline_to_axes(outline, calipers)
    for region in BODY_REGIONS.values():
        if region.axis and region.axis_boxes and {*region.axis_boxes} <= label.boxes.keys():
            calipers[region.axis] = np.array([label.boxes[name].reshape(2, 2).mean(0) for name in region.axis_boxes])
    planes = tuple(plane if plane in PLANES else OTHER for plane in label.planes)
    return {"label": label, "group": group, "draw": draw, "planes": planes, "calipers": calipers, **outlines}


def _fit_outline_to_axes(outline: Outline, calipers: Mapping[str, np.ndarray]) -> Ellipse | None:
    """Return the ellipse through the `calipers` that are the two axes of `outline`, or None unless both are there."""
    axes = {
        one.source: calipers[name] for name, one in STRUCTURES.items() if one.outline == outline and name in calipers
    }
    if "long_axis" in axes and "short_axis" in axes:
        return Ellipse.from_axis_ends([*axes["long_axis"], *axes["short_axis"]])
    return None


def get_body_region(sample: Sample) -> BodyRegion | None:
    """Return the body region of the sample's first plane, or else of its first outline, caliper or screen label."""
    if sample["planes"]:
        return PLANE_TABLE[sample["planes"][0]].body_region
    for region in BODY_REGIONS.values():
        if region.axis in sample["calipers"] or (region.outline and sample[region.outline.name]):
            return region
    planes = [STRUCTURES[name].planes[0] for name in sample["calipers"]]
    planes += [one.planes[0] for one in SCREENS.values() if getattr(sample["label"], one.label_field) is not None]
    return PLANE_TABLE[planes[0]].body_region if planes else None


def has_unlocated_fluid(sample: Sample) -> bool:
    """Whether the sample has excess fluid and no mask of it, so that a crop or a resize could remove it unnoticed."""
    return bool(sample.get("excess_fluid")) and "fluid" not in sample.get("masks", {})


def create_phantom_sample(phantom: Phantom) -> Sample:
    outlines = {
        name: Ellipse.from_axis_ends(phantom.points_px[outline.circumference])
        for name, outline in OUTLINES.items()
        if outline.circumference in phantom.points_px
    }
    calipers = {name: ends for name, ends in phantom.points_px.items() if not STRUCTURES[name].outline}
    label = Label(Path("phantom"), "train", "phantom", (phantom.plane,), phantom.spacing_mm, calipers, {}, outlines)
    return create_sample(label, "phantom", phantom.pixels.copy) | {"masks": phantom.masks}


def create_distractor_samples(count: int) -> list[Sample]:
    samples = []
    for index, kind in zip(range(count), cycle(DISTRACTORS)):
        label = Label(Path(kind), "train", kind, (OTHER,))
        samples.append(create_sample(label, "distractor", partial(distractor, kind, FIRST_TRAINING_SEED + index)))
    return samples


def read_labelled_pane(label: Label) -> tuple[np.ndarray, Label]:
    """Return the pixels of the labelled pane, and `label` in that pane's coordinates and with its spacing."""
    try:
        scan = read_scan(label.image, label.spacing_mm, is_spacing_verified=True)
        pane = label.find_pane(scan)
        pixels = pane.crop(scan.frame(0))
    except ScanError as error:
        raise ScanError(f"{label.image}: {error}") from error
    left, top = pane.region[:2]
    return pixels, replace(label.transformed(translation(-left, -top)), spacing_mm=pane.spacing_mm)


class LoadScand(Transform):
    """Reads the sample's pixels as measuring does. With `colour`, a colour scan has 3 channels."""

    def __init__(self, colour: bool = False) -> None:
        self.colour = colour

    def __call__(self, data: Sample) -> Sample:
        data = data | {"key": data["label"]}  # The same object at every load, cached or not.
        if data["draw"] is not None:
            return data | {"image": data["draw"]()[None], "spacing_mm": data["label"].spacing_mm}
        pixels, label = read_labelled_pane(data["label"])
        image = np.moveaxis(pixels, 2, 0) if self.colour and pixels.ndim == 3 else to_grey(pixels)[None]
        # A copy, or the cache would hold the whole frame behind a pane.
        return data | create_sample(label, data["group"]) | {"image": image.copy(), "spacing_mm": label.spacing_mm}


def transform_labels(sample: Sample, matrix: np.ndarray) -> Sample:
    """Apply the affine `matrix` to the sample's calipers, outlines and `framing`, but not to its image or masks."""
    calipers = {name: transform_points(matrix, ends) for name, ends in sample["calipers"].items()}
    ellipses = {name: sample[name].transformed(matrix) for name in (*OUTLINES, "framing") if sample.get(name)}
    return sample | ellipses | {"calipers": calipers}


def resample_sample(sample: Sample, source_to_input: np.ndarray, size: Size) -> Sample:
    """Resample the image and masks to `size`, transform the labels, and mark points outside the source `hidden`."""
    rows, columns = sample["image"].shape[1:]
    limits, hidden = np.array([columns, rows]) - 0.5, sample.get("hidden", {})
    return transform_labels(sample, source_to_input) | {
        "image": resample(sample["image"][0], source_to_input, size)[None].astype(np.float32),
        "hidden": {
            name: ((ends < -0.5) | (ends > limits)).any(1) | hidden.get(name, False)
            for name, ends in sample["calipers"].items()
        },
        "masks": {name: resample(mask, source_to_input, size) for name, mask in sample.get("masks", {}).items()},
    }


def limit_resolution(sample: Sample, max_radius_px: float) -> Sample:
    """Shrink the sample so that the radius of its `framing` is at most `max_radius_px`, which bounds an edit's cost."""
    factor = max_radius_px / sample["framing"].radius
    if factor > 0.9:
        return sample

    def shrink(pixels: np.ndarray) -> np.ndarray:
        return cv2.resize(cv2.GaussianBlur(pixels, (3, 3), 0.35 / factor), None, fx=factor, fy=factor)

    spacing_mm = sample["spacing_mm"] and (sample["spacing_mm"][0] / factor, sample["spacing_mm"][1] / factor)
    masks = {name: shrink(mask) for name, mask in sample.get("masks", {}).items()}
    pixels = {"image": shrink(sample["image"][0])[None], "masks": masks, "spacing_mm": spacing_mm}
    return transform_labels(sample, resizing(factor, factor)) | pixels


class RandWholeViewd(RandomizableTransform):
    """Resamples the full image in a random `pose`. A `border`, even of 0, crops and stretches it as in the papers."""

    def __init__(self, size: Size, pose: Pose, border: float | None = None) -> None:
        super().__init__()
        self.size, self.pose, self.border = size, pose, border

    def __call__(self, data: Sample) -> Sample:
        grey = data["image"][0]
        if self.border is None:
            source_to_input = compute_full_image_affine(grey, data["spacing_mm"], self.size)
        else:
            source_to_input = compute_stretch_affine(grey.shape, self.size, self.border)
        if self.border:
            # Cropped first, or a shift would bring the border back into view.
            data, source_to_input = resample_sample(data, source_to_input, self.size), np.eye(3)
        return resample_sample(data, self.pose.draw(self.R, self.size) @ source_to_input, self.size)


class GroupSampler(Sampler[int]):
    """Draws each group of `samples` in proportion to its value in `shares`, however few samples it holds.

    An epoch depends only on `seed` and its number. Under `torchrun`, it is divided among the processes. With no
    `samples`, it is empty.
    """

    def __init__(self, samples: Sequence[Sample], shares: Mapping[str, float], epoch_size: int, seed: int) -> None:
        counts = Counter(sample["group"] for sample in samples)
        weights = np.array([shares.get(sample["group"], 0) / counts[sample["group"]] for sample in samples])
        if samples and not weights.any():
            raise LabelError(f"no group of the dataset ({', '.join(counts)}) has a share in `shares`")
        self.probabilities = weights / weights.sum()
        self.epoch_size, self.seed, self.epoch = epoch_size if samples else 0, seed, 0
        self.rank, self.process_count = 0, 1
        if distributed.is_initialized():
            self.rank, self.process_count = distributed.get_rank(), distributed.get_world_size()

    def __len__(self) -> int:
        return -(-self.epoch_size // self.process_count)

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng([self.seed, self.epoch])
        indices = rng.choice(len(self.probabilities), len(self) * self.process_count, p=self.probabilities)
        return iter(indices[self.rank :: self.process_count].tolist())
