"""Reading of numpy arrays."""

from dataclasses import replace

import numpy as np

from fetalsono.geometry import Spacing
from fetalsono.scans.calibration import describe_print_resolution, filter_header_spacing
from fetalsono.scans.frames import create_scan_from_decoder, to_uint8
from fetalsono.scans.limits import check_size
from fetalsono.scans.scan import Scan, ScanError


def read_array(pixels: np.ndarray, source: str, spacing_mm: Spacing | None = None, is_volume: bool = False) -> Scan:
    """`pixels` is ([frames,] rows, columns[, channels]). A last axis of up to 4 is grey or RGB, and alpha.

    With `is_volume`, the frames are slices of a 3D volume.
    """
    has_channels = pixels.ndim > 2 and 1 <= pixels.shape[-1] <= 4
    if pixels.ndim - has_channels not in (2, 3):
        raise ScanError(f"an array of shape {pixels.shape} is not ([frames,] rows, columns[, channels])")
    if pixels.dtype.kind not in "buif":
        raise ScanError(f"an array of {pixels.dtype} does not hold pixels")
    frames = pixels if pixels.ndim - has_channels == 3 else pixels[np.newaxis]
    check_size(frames.shape[1], frames.shape[2], len(frames))
    scan = create_scan_from_decoder(source, len(frames), lambda index: to_uint8(np.array(frames[index])), spacing_mm)
    return replace(scan, panes=(scan.panes[0].as_volume(),)) if is_volume else scan


def read_voxels(voxels: np.ndarray, source: str, stated_spacing_mm: Spacing | None, is_volume: bool) -> Scan:
    """As `read_array`, for a volume file, whose `stated_spacing_mm` may be a converter's default."""
    scan = read_array(voxels, source, stated_spacing_mm and filter_header_spacing(*stated_spacing_mm), is_volume)
    notes = describe_print_resolution(stated_spacing_mm)
    return replace(scan, panes=tuple(pane.with_notes(*notes) for pane in scan.panes))
