"""Separation of the ultrasound sector from the burned-in banner and text."""

from collections.abc import Iterable

import cv2
import numpy as np

from fetalsono.scans.overlays import find_text_boxes, find_uniform_areas
from fetalsono.scans.scan import Pane, to_grey
from fetalsono.scans.text_detection import find_text_mask

# A region that starts higher than this fraction of the frame leaves no room for a banner, which may then be inside it.
_MIN_BANNER_FRACTION = 0.03
_ABOVE_BACKGROUND = 3
# Wider than any stroke of text, as a fraction of the picture's height.
_KERNEL_FRACTION = 0.025
_MIN_PATCH_FRACTION, _MIN_SECTOR_FRACTION = 0.15, 0.03


def is_below_banner(pane: Pane, shape: tuple[int, int]) -> bool:
    return pane.region[1] >= _MIN_BANNER_FRACTION * shape[0]


def extract_ultrasound_sector(frame: np.ndarray, pane: Pane, marks_px: Iterable[np.ndarray] = ()) -> np.ndarray | None:
    """Return the pixels of `pane`, black outside `find_echo_mask` and over all text. None if it shows no echoes."""
    pixels = pane.crop(frame)
    if (mask := find_echo_mask(to_grey(pixels), [xy - pane.region[:2] for xy in marks_px])) is None:
        return None
    return cv2.bitwise_and(pixels, pixels, mask=mask * ~find_text_mask(pixels))


def find_echo_mask(grey: np.ndarray, marks_px: Iterable[np.ndarray] = ()) -> np.ndarray | None:
    """Return a uint8 mask that is 1 on the convex hull of the echoes and `marks_px`, less any solid box of text.

    Returns None if `grey` shows no echoes.
    """
    background = int(np.bincount(np.r_[grey[0], grey[-1], grey[:, 0], grey[:, -1]]).argmax())
    side = max(5, round(_KERNEL_FRACTION * len(grey))) | 1
    smooth, dark = cv2.medianBlur(grey, 5), min(background, 48)
    lit = smooth > dark + _ABOVE_BACKGROUND
    boxes = find_text_boxes(grey, lit | (smooth < dark - _ABOVE_BACKGROUND))
    speckled = (lit & ~boxes & ~find_uniform_areas(grey)).astype(np.uint8)
    solid = cv2.morphologyEx(speckled, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))
    _, patches, statistics, _ = cv2.connectedComponentsWithStats(solid, connectivity=4)
    areas = statistics[1:, cv2.CC_STAT_AREA]
    if areas.max(initial=0) < _MIN_SECTOR_FRACTION * grey.size:
        return None
    is_echo = np.r_[False, areas >= _MIN_PATCH_FRACTION * areas.max()][patches].astype(np.uint8)
    corners = [cv2.findNonZero(is_echo).reshape(-1, 2), *marks_px]
    field = cv2.fillConvexPoly(np.zeros_like(grey), cv2.convexHull(np.vstack(corners).round().astype(np.int32)), (1,))
    return field * ~boxes
