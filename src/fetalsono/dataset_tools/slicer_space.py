"""Conversion of Slicer's positions to an image's pixels.

A markups file does not say at what scale its image was loaded. FetalSono's module loads it at its calibration, and
stock Slicer at 1 mm a pixel or at a picture's DPI. All of them put the first pixel at the origin.
"""

from pathlib import Path
from typing import Literal

import numpy as np

from fetalsono.dataset_tools.checks import is_in_corner, is_in_pane
from fetalsono.scans import Pane, Scan
from fetalsono.scans.formats import detect_format
from fetalsono.scans.volumes import ITK_READERS

Units = Literal["mm", "px"]

_OFF_PLANE = "the points do not lie in the image's plane"


def to_pixels(positions: np.ndarray, scan: Scan, units: Units | None) -> np.ndarray:
    """Convert LPS `positions` of shape (count, 3). Raises `ValueError` if their unit is ambiguous."""
    if (file_format := detect_format(Path(scan.source))) in ITK_READERS:
        return _convert_by_volume_header(positions, scan.source, file_format)
    if np.abs(positions[:, 2]).max() > 0.5:
        raise ValueError(_OFF_PLANE)
    xy = positions[:, :2]
    if units == "px":
        return xy
    as_mm = [xy / pane.spacing_mm for pane in scan.panes if pane.spacing_mm and is_in_pane(xy / pane.spacing_mm, pane)]
    is_cornered = is_in_corner(xy, Pane.whole(scan.shape))
    may_be_px = units is None and not is_cornered and any(is_in_pane(xy, pane) for pane in scan.panes)
    if may_be_px and not as_mm:
        return xy
    if as_mm and not may_be_px and np.allclose(as_mm, as_mm[0], atol=0.5):
        return as_mm[0]
    if may_be_px:
        raise ValueError("the points fit the image both as millimetres and as pixels: give --slicer-units")
    if as_mm:
        raise ValueError("the points fit two panes of different scales: give them in pixels, in a sheet")
    if not any(pane.spacing_mm for pane in scan.panes) and (is_cornered or units == "mm"):
        raise ValueError(
            "the points seem to be millimetres, and the image has no scale: give --spacing, as Slicer had it"
        )
    raise ValueError("the points lie outside the image, at its own scale" + " and at 1 mm a pixel" * (units is None))


def _convert_by_volume_header(positions: np.ndarray, path: str, file_format: str) -> np.ndarray:
    """Use the volume's origin, directions and spacing, as Slicer does."""
    import itk

    header = getattr(itk, ITK_READERS[file_format]).New()
    header.SetFileName(path)
    header.ReadImageInformation()
    count = min(header.GetNumberOfDimensions(), 3)
    origin, steps = np.zeros(3), np.eye(3)
    for axis in range(count):
        origin[axis] = header.GetOrigin(axis)
        steps[axis, :count] = np.multiply(header.GetDirection(axis)[:count], header.GetSpacing(axis))
    voxels = (positions - origin) @ np.linalg.inv(steps)
    axes = [axis for axis in range(count) if header.GetDimensions(axis) != 1][:2]
    if np.abs(np.delete(voxels, axes, 1)).max() > 0.5:
        raise ValueError(_OFF_PLANE)
    return voxels[:, axes]
