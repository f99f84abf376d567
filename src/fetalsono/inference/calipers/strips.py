"""Narrow strips of a scan at its full resolution, laid across an edge that has been found roughly.

A strip's rows run outwards across the edge, whose coarse position is the middle row, and its columns along it.
Its size follows the head's, so it needs no scale. Positions here are in square pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from fetalsono.geometry import Ellipse, transform_points
from fetalsono.inference.preprocessing import normalise

ROWS = 48
END_COLUMNS = 48
RIM_COLUMNS = 128
RIM_STRIDE = 4
"""The rim network has one output for this many columns."""

# A strip's extent to each side of its edge, as a fraction of the head's radius.
_END_HALF_HEIGHT, _RIM_HALF_HEIGHT = 0.22, 0.16
_END_COLUMN_IN_ROWS = 1.3
# Samples for each of a strip's pixels, which keep speckle from aliasing.
_FINE_ROWS, _FINE_COLUMNS = 2, 3
_MAX_ROW_PX = 3


@dataclass(frozen=True)
class Strip:
    middles: np.ndarray
    outwards: np.ndarray
    """These two have the shape (`_FINE_COLUMNS` times the columns, 2): a point on the middle row, and a unit step."""
    row_px: float

    @classmethod
    def across_end(cls, end: np.ndarray, outwards: np.ndarray, head_radius: float) -> Self:
        """Across one end of a caliper, which points along the unit vector `outwards`."""
        row_px = 2 * _END_HALF_HEIGHT * head_radius / ROWS
        columns = _compute_sample_offsets(END_COLUMNS, _FINE_COLUMNS) * _END_COLUMN_IN_ROWS * row_px
        middles = end + np.outer(columns, (-outwards[1], outwards[0]))
        return cls(middles, np.broadcast_to(outwards, middles.shape), row_px)

    @classmethod
    def round_skull(cls, skull: Ellipse, start: float = 0) -> Self:
        """All round the skull, from the angle `start`."""
        turns = start + _compute_sample_offsets(RIM_COLUMNS, _FINE_COLUMNS) * 2 * np.pi / RIM_COLUMNS
        on_circle = np.column_stack([np.cos(turns), np.sin(turns)])
        normals = on_circle @ np.linalg.inv(skull.circle_map[:2, :2])
        outwards = normals / np.linalg.norm(normals, axis=1, keepdims=True)
        return cls(transform_points(skull.circle_map, on_circle), outwards, 2 * _RIM_HALF_HEIGHT * skull.radius / ROWS)

    def rays(self, stride: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The middle and the outward direction of each group of `stride` columns."""
        last = _FINE_COLUMNS * stride - 1
        middles, outwards = (
            (values[last // 2 :: last + 1] + values[(last + 1) // 2 :: last + 1]) / 2
            for values in (self.middles, self.outwards)
        )
        return middles, outwards


def _compute_sample_offsets(count: int, fine: int) -> np.ndarray:
    return (np.arange(count * fine) + 0.5) / fine - count / 2


def sample_strips(grey: np.ndarray, square: np.ndarray, strips: Sequence[Strip]) -> list[np.ndarray]:
    """The grey levels of each strip, black outside the picture. `square` maps `grey` to square pixels."""
    downscale_factor = 1
    while strips and strips[0].row_px / downscale_factor > _MAX_ROW_PX and min(grey.shape) >= 4:
        grey, downscale_factor = (
            cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
            2 * downscale_factor,
        )
    pixels, rows = [], _compute_sample_offsets(ROWS, _FINE_ROWS).astype(np.float32)[:, None]
    for strip in strips:
        middles = (strip.middles / np.diag(square)[:2] + 0.5) / downscale_factor - 0.5
        steps = strip.outwards * strip.row_px / np.diag(square)[:2] / downscale_factor
        x, y = (middles[:, axis].astype(np.float32) + rows * steps[:, axis].astype(np.float32) for axis in (0, 1))
        size = (len(middles) // _FINE_COLUMNS, ROWS)
        pixels.append(cv2.resize(cv2.remap(grey, x, y, cv2.INTER_LINEAR), size, interpolation=cv2.INTER_AREA))
    return pixels


def make_strip_input(pixels: np.ndarray, strip: Strip) -> np.ndarray:
    """Two channels: the echoes, and how squarely the beam meets the edge, which decides how an edge looks."""
    steepness = np.abs(strip.rays()[1][:, 1]).astype(np.float32)
    return np.stack([normalise(pixels), np.broadcast_to(steepness, pixels.shape)])
