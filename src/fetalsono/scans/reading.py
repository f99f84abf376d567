"""Reading of any source into a `Scan`. Each reader is imported lazily, to keep a cold start short."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from fetalsono.geometry import Spacing
from fetalsono.scans.arrays import read_array
from fetalsono.scans.calibration import parse_spacing
from fetalsono.scans.formats import detect_format
from fetalsono.scans.frames import translate_errors
from fetalsono.scans.scan import Pane, Scan
from fetalsono.scans.split_screen import split_panes
from fetalsono.scans.volumes import ITK_READERS, read_volume
from fetalsono.scans.webp import read_plain_webp

if TYPE_CHECKING:
    from pydicom import Dataset

Source: TypeAlias = "str | os.PathLike[str] | Dataset | np.ndarray"


def read_scan(
    source: Source, spacing: float | Sequence[float] | None = None, *, is_spacing_verified: bool = False
) -> Scan:
    """Read a file, a pydicom `Dataset` or an array of shape ([frames,] rows, columns[, channels]).

    `spacing`, in millimetres a pixel (one number, or x and y), serves only where the source has no calibration of its
    own, and was not resized after calibration. If the source's pixels are not square, a square `spacing` gives their
    width. With `is_spacing_verified`, it was measured on these very pixels, as a label's was, and holds unchanged.

    Raises `ScanError` with the cause if no frame can be decoded, as `read_frames` does for a damaged frame of a loop.

    >>> read_scan(np.zeros((480, 640), np.uint8), spacing=0.2).panes[0].spacing_mm
    (0.2, 0.2)
    """
    spacing_mm = parse_spacing(spacing)
    scan = _read(source)
    if spacing_mm is None:
        return scan
    return replace(scan, panes=tuple(_apply_spacing(pane, spacing_mm, is_spacing_verified) for pane in scan.panes))


def read_uncalibrated_shape(source: Source) -> tuple[int, int] | None:
    """Return the rows and columns of `source`, or None if a user's spacing would apply to no part of it."""
    if isinstance(source, str | os.PathLike):
        from fetalsono.scans.pictures import PILLOW_PLUGINS, read_picture_shape

        if (file_format := detect_format(Path(source)).removeprefix("plain ")) in PILLOW_PLUGINS:
            return read_picture_shape(Path(source), file_format)
    scan = _read(source)
    return scan.shape if any(pane.accepts_spacing for pane in scan.panes) else None


def _apply_spacing(pane: Pane, spacing_mm: Spacing, is_verified: bool) -> Pane:
    x_mm, y_mm = spacing_mm
    if is_verified and pane.spacing_mm is None and pane.shows_anatomy:
        return replace(pane, spacing_mm=spacing_mm, is_stale=False, notes=())
    if pane.accepts_spacing:
        return replace(pane, spacing_mm=(x_mm, x_mm * pane.aspect_ratio if x_mm == y_mm else y_mm))
    return pane


def get_source_name(source: Source) -> str:
    """Return the value of `Finding.source` for `source`. Raises `TypeError` for an unsupported type."""
    if isinstance(source, str | os.PathLike):
        return str(Path(source))
    if isinstance(source, np.ndarray):
        return "<array>"
    from pydicom import Dataset

    if not isinstance(source, Dataset):
        raise TypeError(f"expected a path, a pydicom Dataset or a numpy array, not {type(source).__name__}")
    filename = getattr(source, "filename", None)
    return filename if filename and isinstance(filename, str) else "<dataset>"


def _read(source: Source) -> Scan:
    scan = _read_source(source)
    with translate_errors("cannot be read"):
        return split_panes(scan)


def _read_source(source: Source) -> Scan:
    name = get_source_name(source)
    if isinstance(source, np.ndarray):
        return read_array(source, name)
    if isinstance(source, str | os.PathLike):
        with translate_errors("cannot be read"):
            return _read_file(Path(source))
    from fetalsono.scans.dicom import read_dicom_dataset

    return read_dicom_dataset(source, name)


def _read_file(path: Path) -> Scan:
    file_format = detect_format(path)
    if file_format == "nrrd":
        from fetalsono.scans.nrrd import read_nrrd

        return read_nrrd(path)
    if file_format in ITK_READERS:
        return read_volume(path, file_format)
    if file_format == "plain webp":
        return read_plain_webp(path)
    if file_format == "dicom":
        from fetalsono.scans.dicom import read_dicom_file

        return read_dicom_file(path)
    from fetalsono.scans.pictures import read_picture

    return read_picture(path, file_format)
