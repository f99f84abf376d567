"""Preparing pixels: the affine from a scan to a network's input, and resampling through it.

Each affine is a 3 x 3 map from source pixels to input pixels. Sizes are (rows, columns).
"""

import cv2
import numpy as np

from fetalsono.findings import Region
from fetalsono.geometry import Ellipse, Spacing, resizing, rotation, scaling, translation

Size = tuple[int, int]

_MAX_BLACK_LEVEL = 12
_MIN_WHITE_LEVEL = 40


def compute_square_pixel_affine(spacing_mm: Spacing | None) -> np.ndarray:
    """The map that gives anatomy its true shape. Pixels of unknown size are taken to be square."""
    return np.eye(3) if spacing_mm is None else scaling(1.0, spacing_mm[1] / spacing_mm[0])


def compute_centre_affine(size: Size) -> np.ndarray:
    return translation((size[1] - 1) / 2, (size[0] - 1) / 2)


def find_content_bounds(grey: np.ndarray) -> Region:
    """The bounds of `grey` without its black border, or all of it if it is nearly all black."""
    left, top, width, height = cv2.boundingRect(cv2.compare(grey, np.array([float(_MAX_BLACK_LEVEL)]), cv2.CMP_GT))
    if min(width, height) < 16:
        left, top, (height, width) = 0, 0, grey.shape
    return left, top, left + width - 1, top + height - 1


def compute_full_image_affine(grey: np.ndarray, spacing_mm: Spacing | None, size: Size) -> np.ndarray:
    """The affine that fits the content bounds of `grey` into `size`."""
    left, top, right, bottom = find_content_bounds(grey)
    width, height = right - left + 1, bottom - top + 1
    square = compute_square_pixel_affine(spacing_mm)
    zoom = min(size[1] / width, size[0] / (height * square[1, 1]))
    from_centre = translation(-left - (width - 1) / 2, -top - (height - 1) / 2)
    return compute_centre_affine(size) @ scaling(zoom, zoom) @ square @ from_centre


def compute_stretch_affine(shape: tuple[int, ...], size: Size, border: float = 0) -> np.ndarray:
    """The affine that drops the fraction `border` from each side, and stretches the rest to `size`."""
    kept_fraction = 1 - 2 * border
    from_centre = np.linalg.inv(compute_centre_affine((shape[0], shape[1])))
    return (
        compute_centre_affine(size)
        @ scaling(size[1] / (kept_fraction * shape[1]), size[0] / (kept_fraction * shape[0]))
        @ from_centre
    )


def compute_roi_affine(
    region_px: Ellipse, spacing_mm: Spacing | None, size: Size, fill: tuple[float, float]
) -> np.ndarray:
    """The affine that makes the long axis of `region_px` horizontal, filling at most `fill` of `size` each way."""
    square = compute_square_pixel_affine(spacing_mm)
    region = region_px.transformed(square)
    zoom = min(fill[0] * size[0] / (2 * region.semi_axes[1]), fill[1] * size[1] / (2 * region.semi_axes[0]))
    from_region = rotation(-region.angle) @ translation(-region.centre[0], -region.centre[1])
    return compute_centre_affine(size) @ scaling(zoom, zoom) @ from_region @ square


def resample(grey: np.ndarray, source_to_input: np.ndarray, size: Size) -> np.ndarray:
    """The input pixels, black outside the source. Sampling at twice the size keeps speckle from aliasing."""
    matrix = resizing(2, 2) @ source_to_input
    while cv2.SVDecomp(matrix[:2, :2])[0][0, 0] < 0.6 and min(grey.shape) >= 4:
        grey = cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        matrix = matrix @ resizing(2, 2)
    doubled = cv2.warpAffine(grey, matrix[:2], (2 * size[1], 2 * size[0]), flags=cv2.INTER_LINEAR)
    return cv2.resize(doubled, size[::-1], interpolation=cv2.INTER_AREA)


def normalise(pixels: np.ndarray) -> np.ndarray:
    """Grey levels from 0 to 255 as network input, with the scanner's gain taken out. Black stays at -1."""
    levels = pixels[..., ::2, ::2].ravel()
    rank = int(0.995 * levels.size)
    white = max(float(np.partition(levels, rank)[rank]), _MIN_WHITE_LEVEL)
    return np.minimum(pixels.astype(np.float32) * np.float32(4 / white), 5) - 1


def standardise(pixels: np.ndarray) -> np.ndarray:
    """Zero mean and unit variance, as the papers' networks take it."""
    levels = pixels.astype(np.float32)
    return (levels - levels.mean()) / (levels.std() + np.float32(1e-6))
