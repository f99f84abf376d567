"""Points, affine maps and ellipses. Points are `[x, y]`, with `[0, 0]` at the centre of the first pixel."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

Spacing = tuple[float, float]


def transform_points(matrix: np.ndarray, points: ArrayLike) -> np.ndarray:
    """Apply a 3 x 3 affine `matrix` to points of shape (..., 2)."""
    return np.asarray(points, float) @ matrix[:2, :2].T + matrix[:2, 2]


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def scaling(x: float, y: float) -> np.ndarray:
    return np.array([[x, 0, 0], [0, y, 0], [0, 0, 1]], float)


def rotation(radians: float) -> np.ndarray:
    """Rotate from +x towards +y."""
    cos, sin = np.cos(radians), np.sin(radians)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def resizing(x: float, y: float) -> np.ndarray:
    """The map from an image's pixels to those of a copy resized by these factors, corner to corner."""
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]], float)


def distance(ends: ArrayLike, spacing: Spacing = (1.0, 1.0)) -> float:
    first, second = np.asarray(ends, float) * spacing
    return float(np.hypot(*(second - first)))


def pair_opposite_points(points: np.ndarray) -> np.ndarray:
    """Reorder four `points` on an ellipse so that opposite ones are adjacent, as `Ellipse.from_axis_ends` expects."""
    x, y = (points - points.mean(0)).T
    return points[np.argsort(np.arctan2(y, x))[[0, 2, 1, 3]]]


@dataclass(frozen=True)
class Ellipse:
    """`semi_axes` is (long, short); `angle` is that of the long axis, in radians from +x towards +y."""

    centre: tuple[float, float]
    semi_axes: tuple[float, float]
    angle: float

    @classmethod
    def from_circle_map(cls, matrix: np.ndarray) -> Self:
        """The image of the unit circle under an affine `matrix`."""
        directions, (long, short), _ = np.linalg.svd(matrix[:2, :2])
        angle = (np.arctan2(directions[1, 0], directions[0, 0]) + np.pi / 2) % np.pi - np.pi / 2
        return cls((float(matrix[0, 2]), float(matrix[1, 2])), (float(long), float(short)), float(angle))

    @classmethod
    def from_axis_ends(cls, ends: ArrayLike) -> Self:
        """From the ends of one axis and then of the other. Any two conjugate diameters will do."""
        points = np.asarray(ends, float)
        matrix = np.eye(3)
        matrix[:2] = np.column_stack([(points[1] - points[0]) / 2, (points[3] - points[2]) / 2, points.mean(0)])
        return cls.from_circle_map(matrix)

    @classmethod
    def fit(cls, points: ArrayLike) -> Self:
        """The least-squares ellipse through five or more `points`."""
        import cv2  # Imported here so that the command line starts without OpenCV.

        centre, (width, height), degrees = cv2.fitEllipseDirect(np.asarray(points, np.float32))
        matrix = translation(*centre) @ rotation(np.radians(degrees)) @ scaling(width / 2, height / 2)
        return cls.from_circle_map(matrix)

    @classmethod
    def around_segment(cls, ends: ArrayLike, scale: float) -> Self:
        """A 4:3 ellipse aligned with `ends` and centred on them, with a long semi-axis of `scale` times their span."""
        first, second = np.asarray(ends, float)
        (dx, dy), radius = second - first, scale * max(distance(ends), 8)
        matrix = translation(*(first + second) / 2) @ rotation(np.arctan2(dy, dx)) @ scaling(radius, 0.75 * radius)
        return cls.from_circle_map(matrix)

    @cached_property
    def circle_map(self) -> np.ndarray:
        return translation(*self.centre) @ rotation(self.angle) @ scaling(*self.semi_axes)

    @property
    def radius(self) -> float:
        """The radius of a circle of the same area."""
        return float(np.sqrt(self.semi_axes[0] * self.semi_axes[1]))

    @property
    def axis_ends(self) -> np.ndarray:
        """The two ends of the long axis, then the two of the short one."""
        return transform_points(self.circle_map, [[-1, 0], [1, 0], [0, -1], [0, 1]])

    @property
    def circumference(self) -> float:
        """Ramanujan's first approximation: within 0.001% for the shape of any head."""
        long, short = self.semi_axes
        return float(np.pi * (3 * (long + short) - np.sqrt((3 * long + short) * (long + 3 * short))))

    def sample_outline(self, count: int = 64) -> np.ndarray:
        angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
        return transform_points(self.circle_map, np.column_stack([np.cos(angles), np.sin(angles)]))

    def transformed(self, matrix: np.ndarray) -> Self:
        return self.from_circle_map(matrix @ self.circle_map)

    def compute_relative_radius(self, points: ArrayLike) -> np.ndarray:
        """The distance of each of `points` from the centre: 0 at the centre, 1 on the outline."""
        return np.linalg.norm(transform_points(np.linalg.inv(self.circle_map), points), axis=-1)

    def compute_radius_map(self, shape: tuple[int, ...]) -> np.ndarray:
        """`compute_relative_radius` every pixel of an image of `shape` (rows, columns), as float32."""
        rows, columns = np.arange(shape[0], dtype=np.float32)[:, None], np.arange(shape[1], dtype=np.float32)
        along, across = (
            x * columns + (y * rows + shift) for x, y, shift in np.linalg.inv(self.circle_map)[:2].tolist()
        )
        return np.sqrt(along * along + across * across)
