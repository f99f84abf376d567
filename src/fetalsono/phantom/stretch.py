"""Making one structure of a real scan larger or smaller, inside a head of unchanged size."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from fetalsono.geometry import Ellipse, distance, rotation, transform_points, translation

# Tissue between a structure and the skull is compressed to no less than this fraction of its depth.
_MIN_DEPTH_FRACTION = 0.22


@dataclass(frozen=True)
class Stretch:
    """Moves the two `ends` of a caliper apart along their own line, and fades out to either side of it.

    Along each line parallel to the caliper the map is piecewise linear, so it has an exact inverse.
    """

    ends: np.ndarray
    growth_px: tuple[float, float]
    """How far each end moves outwards; negative is inwards."""
    reach_px: float
    """How far to each side the effect extends."""
    falloff_px: float
    """The distance beyond a moved end over which the displacement falls to 0."""
    within: Ellipse | None = None
    """Nothing on or outside this outline moves. Growth stops short where there is no space."""

    @property
    def _to_source(self) -> np.ndarray:
        dx, dy = self.ends[1] - self.ends[0]
        return translation(*self.ends.mean(0)) @ rotation(np.arctan2(dy, dx))

    def _compute_knots(self, across: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """For each distance from the caliper's line: four positions along it, before and after."""
        half = np.full_like(across, distance(self.ends) / 2)
        strength = np.sin(np.pi / 2 * np.clip(1.3 * (1 - np.abs(across) / self.reach_px), 0, 1)) ** 2
        clearances = [np.full_like(across, max(growth, 0) + self.falloff_px) for growth in self.growth_px]
        if self.within is not None:
            to_circle = np.linalg.inv(self.within.circle_map) @ self._to_source
            step = to_circle[:2, 0]
            start = across[..., None] * to_circle[:2, 1] + to_circle[:2, 2]
            middle = -(start @ step) / (step @ step)
            chord = np.sqrt(np.maximum(middle**2 - ((start**2).sum(-1) - 1) / (step @ step), 0))
            clearances = [
                np.minimum(clearances[0], chord - middle - half),
                np.minimum(clearances[1], chord + middle - half),
            ]
            # To the sides, the outline curves in across the structure itself, and nothing may move there.
            strength = strength * np.clip(np.minimum(*clearances) / (0.05 * self.within.semi_axes[1]) - 0.2, 0, 1)
        clearances = [np.maximum(clearance, 1e-3) for clearance in clearances]
        moves = [
            np.clip(strength * growth, -3 * clearance, (1 - _MIN_DEPTH_FRACTION) * clearance)
            for growth, clearance in zip(self.growth_px, clearances, strict=True)
        ]
        first, last = -half - clearances[0], half + clearances[1]
        return [first, -half, half, last], [first, -half - moves[0], half + moves[1], last]

    def move_points(self, points: ArrayLike) -> np.ndarray:
        local = transform_points(np.linalg.inv(self._to_source), points)
        local[..., 0] += _compute_shift(local[..., 0], *self._compute_knots(local[..., 1]))
        return transform_points(self._to_source, local)

    def move_pixels(self, grey: np.ndarray) -> np.ndarray:
        length = distance(self.ends) / 2 + max(*self.growth_px, 0) + self.falloff_px
        corners = transform_points(
            self._to_source, np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]) * [length, self.reach_px]
        )
        left, top = np.clip(corners.min(0), 0, grey.shape[::-1]).astype(int)
        right, bottom = np.clip(corners.max(0) + 2, 0, grey.shape[::-1]).astype(int)
        if right <= left or bottom <= top:
            return grey
        y, x = np.mgrid[top:bottom, left:right].astype(np.float32)
        along, across = (
            row[0] * x + row[1] * y + row[2] for row in np.linalg.inv(self._to_source)[:2].astype(np.float32)
        )
        # Knots are worked out once for each half pixel of `across`, not for each pixel.
        steps = np.arange(across.min(), across.max() + 1, 0.5, dtype=np.float32)
        nearest = (2 * (across - steps[0]) + 0.5).astype(np.intp)
        before, after = ([knot.astype(np.float32)[nearest] for knot in knots] for knots in self._compute_knots(steps))
        shift = _compute_shift(along, after, before)
        dx, dy = self._to_source[:2, 0].astype(np.float32)
        moved = grey.copy()
        moved[top:bottom, left:right] = cv2.remap(grey, x + shift * dx, y + shift * dy, cv2.INTER_LINEAR)
        return moved


def _compute_shift(positions: np.ndarray, knots: list[np.ndarray], targets: list[np.ndarray]) -> np.ndarray:
    """How far `positions` move under the piecewise linear map that takes `knots` to `targets`."""
    shift = np.zeros_like(positions)
    for i in range(len(knots) - 1):
        span = knots[i + 1] - knots[i]
        shift += (targets[i + 1] - targets[i] - span) * np.clip((positions - knots[i]) / np.maximum(span, 1e-6), 0, 1)
    return shift
