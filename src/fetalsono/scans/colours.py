"""Correction of a decoded frame whose header misstates its sample order, colour space or polarity.

B-mode is smooth, and runs from black through grey or one tint. Without clear evidence, the header is followed.
"""

import cv2
import numpy as np

from fetalsono.scans.scan import ScanError

# On real scans, adjacent rows differ by under this fraction of what rows three apart do.
CLEARLY_SMOOTHER = 0.92
_SAMPLE_SIDE = 48
# In the wrong one of RGB and YCbCr, no grey or tinted pixel is near black.
_BLACK_PERCENTILE, _MIN_FALSE_BLACK, _CLEARLY_DARKER = 5, 50, 0.6
# The RGB that results from converting black as if it were YCbCr.
_CONVERTED_BLACK, _CONVERTED_BLACK_TOLERANCE, _MIN_CONVERTED_FRACTION = (0, 134, 0), 6, 0.25
_MIN_INVERTED_MEDIAN, _DARK_LEVEL, _MAX_INVERTED_DARK_FRACTION = 168, 64, 0.1


def restore_sample_order(pixels: np.ndarray) -> np.ndarray:
    """Undo the reading of planar samples as interleaved, or the reverse. `pixels` is (rows, columns, 3) uint8."""
    rows, columns, _ = pixels.shape
    if rows < _SAMPLE_SIDE:
        return pixels
    samples, count = pixels.reshape(-1), (rows - 3) * columns * 3
    # The pixel below is a row away; a third of a row if planar data was misread; three rows in the reverse case.
    as_read, if_planar, if_interleaved = (
        cv2.norm(samples[:count], samples[lag:][:count], cv2.NORM_L1) for lag in (3 * columns, columns, 9 * columns)
    )
    if min(if_planar, if_interleaved) >= CLEARLY_SMOOTHER * as_read:
        return pixels
    if if_planar < if_interleaved:
        return cv2.merge(list(samples.reshape(3, rows, columns)))
    return np.moveaxis(pixels, 2, 0).reshape(rows, columns, 3)


def convert_to_rgb(pixels: np.ndarray, is_stated_ybr: bool = False) -> np.ndarray:
    """Return RGB from uint8 samples that are RGB or full-range YCbCr. Grey is returned as it is."""
    if pixels.ndim == 2:
        return pixels
    sample = _subsample(pixels)
    as_rgb, as_ybr = _measure_black_level(sample), _measure_black_level(_convert_ybr(sample))
    stated, other = (as_ybr, as_rgb) if is_stated_ybr else (as_rgb, as_ybr)
    is_mislabelled = stated >= _MIN_FALSE_BLACK and other < _CLEARLY_DARKER * stated and sample.std((0, 1)).any()
    return _convert_ybr(pixels) if is_stated_ybr != is_mislabelled else pixels


def check_not_misconverted(pixels: np.ndarray) -> None:
    """Raise `ScanError` if RGB was converted as YCbCr before it was stored, which clips dark echoes to one green."""
    if pixels.ndim == 3:
        is_green = cv2.inRange(
            _subsample(pixels),
            np.subtract(_CONVERTED_BLACK, _CONVERTED_BLACK_TOLERANCE),
            np.add(_CONVERTED_BLACK, _CONVERTED_BLACK_TOLERANCE),
        )
        if np.mean(is_green > 0) >= _MIN_CONVERTED_FRACTION:
            raise ScanError("a wrong colour conversion has turned the image green, and its echoes cannot be recovered")


def restore_polarity(grey: np.ndarray) -> np.ndarray:
    """Invert a frame that is mostly white with little black, as MONOCHROME1 and MONOCHROME2 are when confused."""
    sample = _subsample(grey)
    is_inverted = (
        np.median(sample) >= _MIN_INVERTED_MEDIAN
        and np.mean(sample < _DARK_LEVEL) <= _MAX_INVERTED_DARK_FRACTION
        and np.ptp(sample) >= _DARK_LEVEL
    )
    return 255 - grey if is_inverted else grey


def _subsample(pixels: np.ndarray) -> np.ndarray:
    row_step, column_step = (max(size // _SAMPLE_SIDE, 1) for size in pixels.shape[:2])
    return np.ascontiguousarray(pixels[::row_step, ::column_step])


def _measure_black_level(rgb: np.ndarray) -> int:
    levels = np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2]).ravel()
    rank = levels.size * _BLACK_PERCENTILE // 100
    return int(np.partition(levels, rank)[rank])


def _convert_ybr(pixels: np.ndarray) -> np.ndarray:
    """Full-range Y, Cb, Cr (PS3.3 C.7.6.3.1.2)."""
    reordered = np.empty(pixels.shape, np.uint8)
    cv2.mixChannels([np.ascontiguousarray(pixels)], [reordered], [0, 0, 1, 2, 2, 1])
    return cv2.cvtColor(reordered, cv2.COLOR_YCrCb2RGB)
