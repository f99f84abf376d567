"""Strips for training, each with a random position error like that of the coarse stage."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import cv2
import numpy as np
import torch
from monai.transforms import Compose, Randomizable, Transform

from fetalsono.geometry import Ellipse, rotation, transform_points
from fetalsono.inference.calipers.edges import compute_outward_directions, get_end_kinds, stack_strips
from fetalsono.inference.calipers.strips import (
    END_COLUMNS,
    RIM_COLUMNS,
    RIM_STRIDE,
    Strip,
    make_strip_input,
    sample_strips,
)
from fetalsono.inference.channels import Channels
from fetalsono.inference.preprocessing import compute_square_pixel_affine
from fetalsono.learning.samples import Sample

# The one outline that `RimNet` refines. Other outlines are measured from their masks.
_RIM_OUTLINE = "head"
_SUPERSAMPLING = 4


def with_edges(samples: Sequence[Sample], channels: Channels, shares: Mapping[str, float]) -> list[int]:
    """Return the indices of the `samples` that have a caliper or a skull to refine, and a group in `shares`."""
    return [
        index
        for index, sample in enumerate(samples)
        if shares.get(sample["group"]) and (sample[_RIM_OUTLINE] or sample["calipers"].keys() & {*channels.calipers})
    ]


class RandStripsd(Randomizable, Transform):
    """The last transform: a strip across each labelled end, and one round a labelled skull.

    `looks` transforms each strip's grey levels. `unpublished_weight` is that of an outline with no `hc_mm`, and
    `marked` the fraction of images that get calipers burned in.
    """

    def __init__(
        self,
        channels: Channels,
        looks: Compose,
        unsure_weight: float = 0.5,
        unpublished_weight: float = 1,
        marked: float = 0.25,
    ) -> None:
        self.names, self.looks, self.marked = channels.calipers, looks, marked
        self.unsure_weight, self.unpublished_weight = unsure_weight, unpublished_weight

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> Self:
        super().set_random_state(seed, state)
        self.looks.set_random_state(self.R.randint(2**31))
        return self

    def __call__(self, data: Sample) -> dict[str, np.ndarray]:
        label, square = data["label"], compute_square_pixel_affine(data["spacing_mm"])
        ends, end_rows, kinds, end_weights = [], [], [], []
        for name in self.names if data["framing"] else ():
            if name in data["calipers"]:
                points, skull = transform_points(square, data["calipers"][name]), data["framing"].transformed(square)
                for point, outwards in zip(points, compute_outward_directions(points, skull), strict=True):
                    strip, rows = self._draw_end_strip(point, outwards, skull.radius)
                    ends.append(strip)
                    end_rows.append(rows)
                kinds += get_end_kinds(self.names, name)
                end_weights += [1 if name in label.calipers else self.unsure_weight] * 2
        weight = 1 if label.hc_mm or data["group"] == "phantom" else self.unpublished_weight
        rims = [self._draw_rim_strip(data[_RIM_OUTLINE].transformed(square))] if data[_RIM_OUTLINE] and weight else []
        strips = ends + [strip for strip, _ in rims]
        pixels = sample_strips(data["image"][0], square, strips)
        if self.R.rand() < self.marked:
            pixels = [
                *map(self._burn_in_caliper, pixels[: len(ends)]),
                *map(self._burn_in_outline, pixels[len(ends) :]),
            ]
        pixels = [self.looks(grey[None].astype(np.float32))[0] for grey in pixels]
        inputs = [make_strip_input(*pair) for pair in zip(pixels, strips, strict=True)]
        sides = self.R.choice([1, -1], len(inputs))
        inputs = [strip[..., ::side] for strip, side in zip(inputs, sides, strict=True)]
        rim_rows = np.array([rows[:: sides[-1]] for _, rows in rims], np.float32)
        return {
            "ends": stack_strips(inputs[: len(ends)], END_COLUMNS),
            "kinds": np.array(kinds, np.int64),
            "end_rows": np.array(end_rows, np.float32),
            "end_weights": np.array(end_weights, np.float32),
            "rims": stack_strips(inputs[len(ends) :], RIM_COLUMNS),
            "rim_rows": rim_rows.reshape(-1, RIM_COLUMNS // RIM_STRIDE),
            "rim_weights": np.full(len(rims), weight, np.float32),
        }

    def _burn_in_caliper(self, grey: np.ndarray) -> np.ndarray:
        """Add a caliper and its dotted line, at a position that is independent of the label."""
        overlay = np.zeros(np.multiply(grey.shape, _SUPERSAMPLING), np.uint8)
        centre = (np.array(grey.shape[::-1]) / 2 + self.R.normal(0, (2.5, 5.5))) * _SUPERSAMPLING
        arms = rotation(self.R.uniform(0, np.pi))[:2, :2] * self.R.uniform(3, 9) * _SUPERSAMPLING * (0.8, 1)
        stroke = self.R.randint(2, 9)
        for arm in arms:
            cv2.line(overlay, (centre - arm).astype(int).tolist(), (centre + arm).astype(int).tolist(), 255, stroke)
        if self.R.rand() < 0.7:
            for y in np.arange(centre[1], 0, -self.R.uniform(3, 9) * _SUPERSAMPLING):
                cv2.circle(overlay, (int(centre[0]), int(y)), stroke // 2 + 1, 255, -1)
        opacity = cv2.resize(overlay, grey.shape[::-1], interpolation=cv2.INTER_AREA) / np.float32(255)
        return grey + opacity * (np.float32(self.R.uniform(150, 255)) - grey)

    def _burn_in_outline(self, grey: np.ndarray) -> np.ndarray:
        """Add a dotted ellipse, which in a strip round the skull is a wavy row of dots."""
        columns = np.arange(0, grey.shape[1], self.R.randint(1, 4))
        turns = 2 * np.pi * columns / grey.shape[1]
        waves = sum(self.R.normal(0, 2) * np.cos(count * turns + self.R.uniform(0, 2 * np.pi)) for count in range(3))
        rows = np.clip(len(grey) / 2 + self.R.normal(0, 3) + waves, 0, len(grey) - 2).astype(int)
        marked = grey.astype(np.float32)
        for below in range(self.R.randint(1, 3)):
            marked[rows + below, columns] += self.R.uniform(0.3, 0.9) * (255 - marked[rows + below, columns])
        return marked

    def _draw_end_strip(self, end: np.ndarray, outwards: np.ndarray, radius: float) -> tuple[Strip, float]:
        outwards = rotation(self.R.normal(0, 0.1))[:2, :2] @ outwards
        radius *= np.exp(self.R.normal(0, 0.12))
        along, across = radius * np.clip(self.R.normal(0, (self.R.choice([0.025, 0.04, 0.06]), 0.025)), -0.17, 0.17)
        centre = end - along * outwards + across * np.array([-outwards[1], outwards[0]])
        strip = Strip.across_end(centre, outwards, radius)
        return strip, along / strip.row_px

    def _draw_rim_strip(self, skull: Ellipse) -> tuple[Strip, np.ndarray]:
        spread, error = self.R.choice([0.012, 0.022, 0.035]), np.eye(3)
        error[:2] += self.R.normal(0, spread, (2, 3))
        error[:2, :2] *= np.exp(self.R.normal(0, spread))
        strip = Strip.round_skull(Ellipse.from_circle_map(skull.circle_map @ error), self.R.uniform(0, 2 * np.pi))
        return strip, _compute_exit_distances(skull, *strip.rays(RIM_STRIDE)) / strip.row_px


def _compute_exit_distances(outline: Ellipse, starts: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the distance along each ray at which it leaves `outline`."""
    to_circle = np.linalg.inv(outline.circle_map)
    start, step = transform_points(to_circle, starts), directions @ to_circle[:2, :2].T
    speed, approach = (step**2).sum(1), (start * step).sum(1)
    return (np.sqrt(np.maximum(approach**2 - speed * ((start**2).sum(1) - 1), 0)) - approach) / speed


def collate_strips(samples: Sequence[Mapping[str, np.ndarray]]) -> dict[str, torch.Tensor]:
    """Concatenate the strips of `samples`, which differ in their number of strips."""
    return {key: torch.from_numpy(np.concatenate([sample[key] for sample in samples])) for key in samples[0]}


def prepare_strips(
    batch: Mapping[str, torch.Tensor], device: torch.device, non_blocking: bool = False
) -> tuple[Any, ...]:
    """Return what `SupervisedTrainer` takes: the network's first input, the loss's target, and the other inputs."""
    on_device = {key: value.to(device, non_blocking=non_blocking) for key, value in batch.items()}
    return on_device["ends"], on_device, (on_device["kinds"], on_device["rims"]), {}
