"""A screen's heat map as colours."""

import cv2
import numpy as np

from fetalsono.findings import Finding, HeatMap, Region

_MAX_OPACITY = 0.6
_LEVELS = np.arange(256, dtype=np.uint8)
_RGBA = np.column_stack(
    [cv2.applyColorMap(_LEVELS[:, None], cv2.COLORMAP_PLASMA)[:, 0, ::-1], (_LEVELS * _MAX_OPACITY).astype(np.uint8)]
)


def select_heat_map(finding: Finding) -> HeatMap | None:
    """Return the heat map of the most urgent screen that has one."""
    results = sorted(finding.screens.values(), key=lambda result: result.urgency, reverse=True)
    return next((result.heat_map for result in results if result.heat_map), None)


def map_heat_to_rgba(heat: np.ndarray) -> np.ndarray:
    """RGBA for values of shape (rows, columns) on a fixed scale from 0, which is transparent, to 1."""
    return _RGBA.take(np.rint(np.clip(heat, 0, 1) * 255).astype(np.uint8), axis=0)


def create_heat_overlay(heat_map: HeatMap, shape: tuple[int, int], region: Region | None = None) -> np.ndarray:
    """uint8 RGBA of shape (rows, columns, 4) on the source frame's pixels, transparent outside the grid and `region`.

    The values are never stretched, so the map of a normal image stays faint.
    """
    rows, columns = shape
    cells, to_source = heat_map.cells.astype(np.float32), heat_map.cells_to_source[:2].astype(float)
    heat = cv2.warpAffine(cells, to_source, (columns, rows), flags=cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    covered = cv2.warpAffine(np.ones_like(cells), to_source, (columns, rows), flags=cv2.INTER_NEAREST)
    x0, y0, x1, y1 = region or (0, 0, columns - 1, rows - 1)
    inside = np.zeros_like(heat)
    inside[y0 : y1 + 1, x0 : x1 + 1] = 1
    return map_heat_to_rgba(heat * covered * inside)
