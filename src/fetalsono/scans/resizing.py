"""Evidence that an image was resized after its ultrasound regions were written, although they still fit the frame.

Resizing scales the echoes about the frame's first pixel, and leaves the regions where they were.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from fetalsono.findings import Region
from fetalsono.scans.speckle import compute_speckle_mask

# A true region's edge may be this far off the echoes' edge: pixels, or a fraction of the region's size if that is more.
_TOLERANCE_PX, _TOLERANCE_FRACTION = 3, 0.008
_SEGMENT_PX, _MIN_CROSSING_PX, _MIN_CROSSING_FRACTION = 16, 48, 0.08
_MIN_RANGE_LEVELS, _MAX_STEP_LEVELS, _MIN_CORRELATION_RATIO = 2, 60, 0.3
_MIN_SHRINK_FACTOR, _MAX_SHRINK_FACTOR, _FACTOR_TOLERANCE = 0.6, 0.96, 0.015
_MIN_PATCH_PX, _MIN_SOLID_PX, _MIN_LIT_LEVEL = 15, 7, 4
_MIN_CLIPPED_FRACTION, _MIN_CLIPPED_RATIO = 0.15, 0.75


def is_resized(grey: np.ndarray, bounds: Region, other_regions: Sequence[Region], is_disputed: bool) -> bool:
    """Return whether `bounds`, which encloses the 2D regions, no longer fits the echoes in the frame `grey`.

    Echoes may extend into `other_regions`. `is_disputed` says that PixelSpacing gives another scale than the regions.
    """
    x0, y0, x1, y1 = bounds
    if other_regions:
        grey = grey.copy()
        inside = grey[y0 : y1 + 1, x0 : x1 + 1].copy()
        for left, top, right, bottom in other_regions:
            grey[top : bottom + 1, left : right + 1] = 0
        grey[y0 : y1 + 1, x0 : x1 + 1] = inside
    rows, columns = grey[:, x0 : x1 + 1], grey[y0 : y1 + 1].T
    if _crosses_edge(rows, y1, y1 - y0) or _crosses_edge(columns, x1, x1 - x0):
        return True
    crosses_start = any(
        _crosses_edge(lines[::-1], len(lines) - 1 - start, end - start)
        for lines, start, end in ((rows, y0, y1), (columns, x0, x1))
    )
    if crosses_start or is_disputed:
        return _ends_early(grey[y0 : y1 + 1, x0 : x1 + 1])
    return _is_scaled_down(grey, bounds)


def _crosses_edge(lines: np.ndarray, last_index: int, region_size: int) -> bool:
    """Return whether echoes run on from `lines[last_index]`, the last line of a region, with no discontinuity."""
    depth = max(_TOLERANCE_PX, round(_TOLERANCE_FRACTION * region_size)) + 2
    segment_count = lines.shape[1] // _SEGMENT_PX
    if last_index < depth or last_index + depth >= len(lines) or not segment_count:
        return False
    band = lines[last_index - depth : last_index + depth + 1, : segment_count * _SEGMENT_PX]
    segments = band.reshape(len(band), segment_count, _SEGMENT_PX).astype(np.float32)
    # Echoes are lit, and vary gently in both directions. Paint is flat in one direction, and text has large steps.
    is_echo = (
        (segments.mean(axis=2).min(axis=0) > _MIN_LIT_LEVEL)
        & (np.median(np.ptp(segments, axis=2), axis=0) > _MIN_RANGE_LEVELS)
        & (np.ptp(segments, axis=2).min(axis=0) > 0)
        & (np.median(np.ptp(segments, axis=0), axis=1) >= _MIN_RANGE_LEVELS)
        & (np.abs(np.diff(segments, axis=2)).max(axis=(0, 2)) < _MAX_STEP_LEVELS)
    )
    if is_echo.sum() * _SEGMENT_PX < max(_MIN_CROSSING_PX, _MIN_CROSSING_FRACTION * lines.shape[1]):
        return False
    # Another image that abuts the region has echoes too, but does not correlate with it.
    segments = segments[:, is_echo]
    texture = (segments - segments.mean(axis=2, keepdims=True)).reshape(len(band), -1)
    texture /= np.linalg.norm(texture, axis=1, keepdims=True) + 1e-6
    correlations = (texture[1:] * texture[:-1]).sum(axis=1)
    return bool(correlations.min() >= _MIN_CORRELATION_RATIO * np.median(correlations) > 0)


def _ends_early(pixels: np.ndarray) -> bool:
    """Return whether the echoes in a region's `pixels` stop short of both its right and its bottom edge."""
    patches = cv2.morphologyEx(
        compute_speckle_mask(pixels).view(np.uint8), cv2.MORPH_OPEN, np.ones((_MIN_PATCH_PX,) * 2, np.uint8)
    )
    left, top, width, height = cv2.boundingRect(patches)
    return width > 0 and left + width < pixels.shape[1] - _TOLERANCE_PX and top + height < len(pixels) - _TOLERANCE_PX


def _is_scaled_down(grey: np.ndarray, bounds: Region) -> bool:
    """Return whether the echoes are clipped by the edges of a scaled-down copy of `bounds`, and are off its centre."""
    x0, y0, x1, y1 = bounds
    pixels = grey[y0 : y1 + 1, x0 : x1 + 1]
    if min(pixels.shape) < _MIN_CROSSING_PX:
        return False
    background = np.median(np.r_[pixels[-1], pixels[:, -1]])
    if np.mean(pixels[-1 - _TOLERANCE_PX :] > background + _MIN_LIT_LEVEL) > _MIN_CLIPPED_FRACTION:
        return False
    is_lit = (pixels > background + _MIN_LIT_LEVEL).view(np.uint8)
    solid = cv2.morphologyEx(is_lit, cv2.MORPH_OPEN, np.ones((_MIN_SOLID_PX,) * 2, np.uint8))
    left, top, width, height = cv2.boundingRect(solid)
    right, bottom = left + width, top + height
    # A linear probe's image has straight edges too, but is centred in its region.
    if min(width / pixels.shape[1], height / len(pixels)) < _MIN_SHRINK_FACTOR or 2 * left >= pixels.shape[1] - right:
        return False
    x_factor, y_factor = (x0 + right) / (x1 + 1), (y0 + bottom) / (y1 + 1)
    if max(x_factor, y_factor) > _MAX_SHRINK_FACTOR:
        return False
    is_right_clipped, is_bottom_clipped = _is_clipped(solid[:, :right].T), _is_clipped(solid[:bottom])
    is_uniform = math.isclose(x_factor, y_factor, abs_tol=_FACTOR_TOLERANCE)
    # A region that ends with the frame would overshoot a smaller copy, unless that was padded again.
    if x1 >= grey.shape[1] - 1 - _TOLERANCE_PX and y1 >= len(grey) - 1 - _TOLERANCE_PX:
        return is_uniform and is_right_clipped and is_bottom_clipped
    return (is_right_clipped and (is_uniform or x_factor > y_factor)) or (
        is_bottom_clipped and (is_uniform or y_factor > x_factor)
    )


def _is_clipped(lines: np.ndarray) -> bool:
    """Return whether a mask's last lines end in a straight edge, and not in an arc or a tip."""
    near, far = lines[-_TOLERANCE_PX].mean(), lines[-4 * _TOLERANCE_PX].mean()
    return bool(near >= max(_MIN_CLIPPED_FRACTION, _MIN_CLIPPED_RATIO * far))
