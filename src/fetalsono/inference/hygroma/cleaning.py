"""Removing calipers, text and icons from a scan, whatever their colour and whatever the scan's tint."""

import cv2
import numpy as np

from fetalsono.scans.scan import to_grey


def _make_kernel(rows: int, columns: int) -> np.ndarray:
    return np.ones((rows, columns), np.uint8)


def wipe_marks(pixels: np.ndarray) -> np.ndarray:
    """Grey pixels in which what the scanner drew over the picture is filled in from its surroundings."""
    grey = np.ascontiguousarray(to_grey(pixels))
    background = cv2.morphologyEx(grey, cv2.MORPH_OPEN, _make_kernel(5, 5))
    # A beam is several pixels wide, so only a drawn stroke is thin from side to side. Skin is thin only in depth.
    upright_strokes = cv2.morphologyEx(grey, cv2.MORPH_TOPHAT, _make_kernel(1, 5)) > 100
    marks = (cv2.dilate(upright_strokes.view(np.uint8), _make_kernel(13, 15)) > 0) & (
        cv2.subtract(grey, background) > 45
    )
    if pixels.ndim == 3:
        marks |= _find_off_tint_pixels(pixels, grey)
    return cv2.copyTo(background, cv2.dilate(marks.view(np.uint8), _make_kernel(3, 3)), grey.copy())


def inpaint_colour(pixels: np.ndarray) -> np.ndarray:
    """Walker et al.'s rule: inpaint all outside H 0-27 and S 0-150. It keeps white marks and ruins a blue tint."""
    if pixels.ndim == 2:
        return pixels
    scan = cv2.inRange(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), np.array([0, 0, 0]), np.array([27, 150, 255]))
    return cv2.inpaint(to_grey(pixels), cv2.dilate(cv2.bitwise_not(scan), _make_kernel(5, 5)), 3, cv2.INPAINT_NS)


def _find_off_tint_pixels(rgb: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """Where the colour is not the one that this picture gives to that grey level."""
    off = np.zeros(grey.shape, bool)
    sparse_grey = grey[::8, ::8]
    tissue = (sparse_grey > 25) & (sparse_grey < 200)
    if not tissue.any():
        return off
    for index in (0, 2):
        channel = cv2.extractChannel(rgb, index)
        gain = np.median(channel[::8, ::8][tissue] / sparse_grey[tissue])
        expected = cv2.convertScaleAbs(grey, alpha=gain)
        off |= cv2.absdiff(channel, expected) > 40 + 200 * abs(gain - 1)
    return off
