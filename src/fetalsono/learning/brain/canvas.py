"""Painting fluid and tissue into a real head, in the head coordinates of `shapes`."""

from collections.abc import Sequence

import cv2
import numpy as np

from fetalsono.geometry import Ellipse, rotation, transform_points, translation


class BrainCanvas:
    """A float copy of the skull's bounding box in `grey`. `head_to_source` maps head coordinates to pixels of `grey`.

    `fluid_level` and `bright_level` are the scan's own grey levels for fluid and for the brightest brain tissue, and
    `excess_mask` accumulates the excess fluid, from 0 to 1.
    """

    def __init__(self, rng: np.random.Generator, grey: np.ndarray, head_to_source: np.ndarray) -> None:
        self.rng, self.grey = rng, grey
        skull = Ellipse.from_circle_map(head_to_source)
        limits, outline = np.array(grey.shape[::-1]), skull.sample_outline(24)
        left, top = np.clip(outline.min(0) - 3, 0, limits - 16).astype(int).tolist()
        right, bottom = np.clip(outline.max(0) + 4, (left + 16, top + 16), limits).astype(int).tolist()
        self.window = np.s_[top:bottom, left:right]
        self.head_to_canvas = translation(-left, -top) @ head_to_source
        self.pixels: np.ndarray = grey[self.window].astype(np.float32)
        self.radius_map = skull.transformed(translation(-left, -top)).compute_radius_map(self.pixels.shape)
        self.unit_px = skull.radius / 110
        brain_levels = np.append(self.pixels[::3, ::3][self.radius_map[::3, ::3] < 0.8], 0)
        low, median, high = np.percentile(brain_levels, [rng.uniform(0.5, 6), 50, rng.uniform(93, 99.7)]).tolist()
        self.fluid_level, self.brain_level, self.bright_level = low, median, max(high, low + 25)
        beam_px = rng.uniform(1, 2.6) * self.unit_px
        noise: np.ndarray = rng.standard_normal(self.pixels.shape, np.float32)
        noise = cv2.GaussianBlur(noise, (0, 0), beam_px, sigmaY=beam_px * rng.uniform(0.3, 0.6))
        self.speckle = noise / noise.std()
        self.excess_mask = np.zeros_like(self.pixels)

    def rasterise(self, polygons: Sequence[np.ndarray], blur: float) -> np.ndarray:
        """Coverage from 0 to 1. `blur` is the axial sigma in `unit_px`; the lateral one is larger."""
        mask = np.zeros(self.pixels.shape, np.float32)
        for polygon in polygons:
            vertices = (16 * transform_points(self.head_to_canvas, polygon)).astype(np.int32)
            cv2.fillPoly(mask, [vertices], 1, shift=4)
        return cv2.GaussianBlur(mask, (0, 0), 1.7 * blur * self.unit_px, sigmaY=blur * self.unit_px)

    def make_smooth_field(self, low: float, high: float, knot_count: int) -> np.ndarray:
        knots = self.rng.uniform(low, high, (knot_count, knot_count)).astype(np.float32)
        return cv2.resize(knots, self.pixels.shape[::-1], interpolation=cv2.INTER_CUBIC)

    def _blur_widely(self, values: np.ndarray, cell_count: int) -> np.ndarray:
        coarse = cv2.resize(values[::3, ::3], (cell_count, cell_count), interpolation=cv2.INTER_AREA)
        return cv2.resize(cv2.blur(coarse, (2, 2)), values.shape[::-1], interpolation=cv2.INTER_CUBIC)

    def displace_tissue(self, polygons: Sequence[np.ndarray], strength: float) -> None:
        """Push the brain away from `polygons`, as a mass does, by up to `strength` skull radii."""
        potential = self._blur_widely(self.rasterise(polygons, 0.5), 9)
        gradients = [cv2.Sobel(potential, -1, dx, 1 - dx) for dx in (1, 0)]
        gain = strength * 110 * self.unit_px / (max(float(np.abs(gradient).max()) for gradient in gradients) + 1e-6)
        weight = np.float32(gain) * np.clip(4 * (0.88 - self.radius_map), 0, 1)
        self._remap(weight * gradients[0], weight * gradients[1])

    def shift_tissue(self, point: np.ndarray, offset: np.ndarray, max_radius: float) -> None:
        """Move the tissue at `point` by `offset`. The shift fades with distance, and is 0 outside `max_radius`."""
        start, end = transform_points(self.head_to_canvas, [point, point + offset])
        reach_px = 75 * self.unit_px + np.hypot(*(end - start))
        distance = Ellipse((end[0], end[1]), (reach_px, reach_px), 0).compute_radius_map(self.pixels.shape)
        weight = np.exp(-2.5 * distance**2) * np.clip(8 * (np.float32(max_radius) - self.radius_map), 0, 1)
        self._remap(*(weight * np.float32(shift) for shift in start - end))

    def _remap(self, offset_x: np.ndarray, offset_y: np.ndarray) -> None:
        """Read each pixel from its own position plus the offsets."""
        rows, columns = np.indices(self.pixels.shape, np.float32)
        source = columns + offset_x, rows + offset_y
        self.pixels = cv2.remap(self.pixels, *source, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def draw_fluid(self, polygons: Sequence[np.ndarray], is_excess: bool = True, wall_prob: float = 0.85) -> None:
        """Anechoic fluid, with reverberation haze in the near field and a wall that faces the beam."""
        rng, mask = self.rng, self.rasterise(polygons, self.rng.uniform(0.6, 2))
        depth = np.linspace(0, 1, len(mask), dtype=np.float32)[:, None]
        haze = np.clip(1 - depth / np.float32(rng.uniform(0.2, 0.55)), 0, 1) * np.float32(rng.uniform(0, 1.6))
        haze = np.minimum(haze * (rng.random() < 0.75) + np.float32(rng.uniform(0, 0.55) ** 2), 1)
        floor = np.float32(self.fluid_level * rng.uniform(0.5, 1.05))
        clutter = np.maximum(self._blur_widely(np.minimum(self.pixels, self.bright_level), 8) - floor, 0)
        fluid = floor + haze * clutter * np.maximum(1 + np.float32(rng.uniform(0.05, 0.3)) * self.speckle, 0)
        fluid += np.float32(rng.uniform(0, 0.1)) * floor * self.speckle
        self.pixels += mask * np.float32(1 - rng.uniform(0, 0.45) ** 2) * (fluid - self.pixels)
        if rng.random() < wall_prob:
            # The wall's echo lies just outside the fluid, so that calipers on the mask's edge are inner to inner.
            normal = np.abs(cv2.Sobel(mask, -1, 0, 1)) + np.float32(rng.uniform(0, 0.45)) * np.abs(
                cv2.Sobel(mask, -1, 1, 0)
            )
            thickness = int(rng.uniform(1, 3.5) * self.unit_px) | 1
            wall = cv2.blur(cv2.dilate(normal * normal, np.ones((thickness, 1), np.uint8)), (3, 1)) * (1 - mask) ** 2
            wall *= (
                np.maximum(self.make_smooth_field(rng.uniform(-0.4, 0.5), 1.3, 7), 0)
                * (1.05 - haze)
                / (0.7 * wall.max() + 1e-6)
            )
            softness_px = rng.uniform(0.3, 1.3) * self.unit_px
            wall = cv2.GaussianBlur(wall, (0, 0), 1.7 * softness_px, sigmaY=softness_px) * np.float32(
                1 + 0.4 * softness_px
            )
            gain = np.float32(rng.uniform(0.3, 1.4) * (self.bright_level - self.fluid_level))
            self.pixels += gain * wall * np.maximum(1 + np.float32(rng.uniform(0.25, 0.65)) * self.speckle, 0)
        if rng.random() < 0.35:  # Posterior acoustic enhancement.
            path = np.cumsum(mask, 0) * np.float32(rng.uniform(0.3, 1) / (110 * self.unit_px))
            self.pixels *= 1 + np.minimum(path, 0.6) * (1 - mask) * np.clip(6 * (1 - self.radius_map), 0, 1)
        if is_excess:
            self.excess_mask = np.maximum(self.excess_mask, mask)

    def draw_tissue(self, polygons: Sequence[np.ndarray], brightness: float, patchiness: float = 0.25) -> None:
        """Speckled tissue. `brightness` is 0 for `fluid_level` and 1 for `bright_level`."""
        mask = self.rasterise(polygons, self.rng.uniform(0.6, 1.6))
        texture = self.make_smooth_field(1 - patchiness, 1 + patchiness, 14)
        texture *= 1 + np.float32(self.rng.uniform(0.08, 0.3)) * self.speckle
        tissue = self.fluid_level + np.float32(brightness * (self.bright_level - self.fluid_level)) * np.maximum(
            texture, 0
        )
        self.pixels += mask * (tissue - self.pixels)

    def copy_tissue(self, polygon: np.ndarray, source_point: np.ndarray, angle: float) -> None:
        """Fill `polygon` with the scan's own echoes from round `source_point`, rotated by `angle`, where brighter."""
        head_to_head = translation(*polygon.mean(0)) @ rotation(angle) @ translation(*-source_point)
        matrix = self.head_to_canvas @ head_to_head @ np.linalg.inv(self.head_to_canvas)
        tissue = cv2.warpAffine(self.grey[self.window], matrix[:2], self.pixels.shape[::-1])
        gain = np.float32(self.rng.uniform(1, 1.4))
        self.pixels += self.rasterise([polygon], 1.2) * np.maximum(gain * tissue - self.pixels, 0)

    def get_images(self) -> tuple[np.ndarray, np.ndarray]:
        """The edited scan and its `excess_mask`, each as uint8 and of the shape of `grey`."""
        grey, mask = self.grey.copy(), np.zeros_like(self.grey)
        grey[self.window], mask[self.window] = (self.pixels + 0.5).clip(0, 255), 255 * self.excess_mask.clip(0, 1)
        return grey, mask
