"""Detection of a scanner's overlay graphics, which have a uniform fill and straight edges, unlike echoes."""

import cv2
import numpy as np

# A uniform fill stays within this many grey levels over this many pixels of a row.
_FLAT_LEVELS, _FLAT_PX = 1, 21
# JPEG noise beside text, and the minimum step from a fill to its surroundings.
_NOISE_LEVELS, _STEP_LEVELS = 6, 6
# The step exceeds the variation inside the box by this factor. The edge of a bone is less sharp.
_STEP_FACTOR = 3
# An edge has fill this deep inside it, on this fraction of a segment this long.
_DEPTH_PX, _MIN_EDGE_FRACTION, _EDGE_PX = 3, 0.7, 61
# The minimum fraction of a row of text that has the box's fill level.
_MIN_FILL_FRACTION = 0.25
# Of those pixels, the fraction that is exactly uniform: in the whole box, and in some row between lines of text.
_EXACT_BOX, _EXACT_ROW, _TEXT_LINE_PX = 0.55, 0.8, 40
# The minimum fraction of a box's edge that has its fill level. Text can come near the edge.
_MIN_EDGE_FILL_FRACTION = 0.45
# A text stroke changes by this many levels between adjacent pixels, whereas echoes are blurred along a row.
_STROKE_LEVELS, _MIN_STROKES = 45, 30
# A row with this fraction of strokes counts as uniform, because JPEG adds noise to it.
_MIN_TEXT_FRACTION = 0.04
_MIN_BOX_HEIGHT_PX, _GAP_PX, _RIM_PX = 12, 16, 3


def find_uniform_areas(grey: np.ndarray) -> np.ndarray:
    row_kernel = np.ones((1, _FLAT_PX), np.uint8)
    is_level = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, row_kernel) <= _FLAT_LEVELS
    return cv2.dilate(is_level.astype(np.uint8), row_kernel).astype(bool)


def find_text_boxes(grey: np.ndarray, foreground: np.ndarray) -> np.ndarray:
    """Return a mask of the banners and boxes with text. Each is detected from its upper or its lower edge."""
    return _find_boxes_below_edges(grey, foreground) | _find_boxes_below_edges(grey[::-1], foreground[::-1])[::-1]


def _find_boxes_below_edges(grey: np.ndarray, foreground: np.ndarray) -> np.ndarray:
    variation = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((_DEPTH_PX, 7), np.uint8), anchor=(3, 0))
    above = np.pad(grey, ((2, 0), (0, 0)))[:-2]  # Two rows up, because resizing softens an edge.
    is_step = foreground & (cv2.absdiff(grey, above) >= _STEP_LEVELS + _STEP_FACTOR * variation.astype(np.int16))
    is_edge = is_step & (
        cv2.blur(is_step.astype(np.float32), (_EDGE_PX, 1), borderType=cv2.BORDER_CONSTANT) >= _MIN_EDGE_FRACTION
    )
    boxes, levels = np.zeros(grey.shape, bool), grey.astype(np.int16)
    for top, x in np.argwhere(is_edge & ~np.pad(is_edge, ((0, 0), (1, 0)))[:, :-1]):
        if not boxes[top, x]:
            left, right, fill_level = _find_fill_span(levels[top : top + _DEPTH_PX], x)
            height = _measure_fill_height(levels[top:, left:right], fill_level) if right - left >= _EDGE_PX else 0
            # Dark fluid beside a horizontal bone resembles a box, but has no text strokes.
            if (
                height >= _MIN_BOX_HEIGHT_PX
                and _find_strokes(levels[top : top + height, left:right]).sum() >= _MIN_STROKES
            ):
                boxes[max(top - _RIM_PX, 0) : top + height + _RIM_PX, left:right] = True
    return boxes


def _find_strokes(levels: np.ndarray) -> np.ndarray:
    return np.abs(np.diff(levels)) >= _STROKE_LEVELS


def _find_fill_span(edge_rows: np.ndarray, x: int) -> tuple[int, int, float]:
    """Return the start and end columns of the fill that contains column `x`, and its grey level."""
    fill_level = float(np.median(edge_rows[:, max(x - _GAP_PX, 0) : x + _GAP_PX]))
    fraction = np.convolve(
        (np.abs(edge_rows - fill_level) <= _NOISE_LEVELS).mean(axis=0), np.ones(_GAP_PX) / _GAP_PX, "same"
    )
    columns = np.union1d(np.flatnonzero(fraction >= _MIN_EDGE_FILL_FRACTION), [x])
    run = next(run for run in np.split(columns, np.flatnonzero(np.diff(columns) > _GAP_PX) + 1) if x in run)
    return int(run[0]), int(run[-1]) + 1, fill_level


def _measure_fill_height(rows: np.ndarray, fill_level: float) -> int:
    """Return the row count of the fill. Smooth echoes can be near `fill_level`, but seldom equal it."""
    exact: list[float] = []
    for row in rows:
        fill = row[np.abs(row - fill_level) <= _NOISE_LEVELS]
        if len(fill) < _MIN_FILL_FRACTION * len(row):
            break
        fill_level = float(np.median(fill))  # The fill can have a vertical gradient.
        has_text = _find_strokes(row).mean() >= _MIN_TEXT_FRACTION
        exact.append(1 if has_text else np.mean(np.abs(fill - fill_level) <= _FLAT_LEVELS))
        if len(exact) >= _TEXT_LINE_PX and max(exact[-_TEXT_LINE_PX:]) < _EXACT_ROW:
            del exact[-_TEXT_LINE_PX:]
            break
    return len(exact) if exact and np.mean(exact) >= _EXACT_BOX else 0
