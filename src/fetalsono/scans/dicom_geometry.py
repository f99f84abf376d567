"""What a DICOM header says of its geometry outside the ultrasound regions: spacing, pixel shape and slice positions."""

import math
import re
from dataclasses import replace

from pydicom import Dataset, uid

from fetalsono.geometry import Spacing
from fetalsono.scans.calibration import describe_print_resolution, filter_header_spacing, filter_possible_spacing
from fetalsono.scans.scan import Pane

# In a secondary capture, PixelSpacing is as likely to be the size of a monitor's or a paper scanner's pixel.
_CALIBRATED_CLASSES = (uid.UltrasoundImageStorage, uid.UltrasoundMultiFrameImageStorage, uid.EnhancedUSVolumeStorage)
_MAX_ASPECT_RATIO, _ASPECT_TOLERANCE = 4, 0.02
_SPATIALLY_RELATED_FRAMES = 0x0400  # PS3.3 C.8.5.6.1.1: a bit of ImageType's fourth value.
_SLICE_LOCATION_VECTOR = 0x00182005


def build_whole_pane(dataset: Dataset, shape: tuple[int, int]) -> Pane:
    """Return the pane of an image with no ultrasound regions."""
    if spacings := {_parse_spacing(item) for item in _get_group_items(dataset, "PixelMeasuresSequence")}:
        if len(spacings) > 1:
            return Pane.whole(shape).with_notes("The frames differ in PixelSpacing, so none of them has a scale.")
        (spacing_mm,) = spacings
        # In this class it is the scanner's own calibration, as an ultrasound region is in the others.
        if spacing_mm and dataset.get("SOPClassUID") == uid.EnhancedUSVolumeStorage and 1 not in spacing_mm:
            return Pane.whole(shape, spacing_mm)
    stated_mm = _parse_spacing(dataset) if dataset.get("SOPClassUID") in _CALIBRATED_CLASSES else None
    spacing_mm, aspect_ratio = stated_mm and filter_header_spacing(*stated_mm), get_aspect_ratio(dataset)
    pane = Pane.whole(shape).with_notes(*describe_print_resolution(stated_mm))
    # Writers give 1:1 by default, so only another ratio can contradict the spacing.
    spacing_ratio = spacing_mm[1] / spacing_mm[0] if spacing_mm else aspect_ratio
    if aspect_ratio != 1 and not math.isclose(spacing_ratio, aspect_ratio, rel_tol=_ASPECT_TOLERANCE):
        return pane.with_notes("PixelSpacing contradicts PixelAspectRatio, so it is not a calibration.")
    return replace(pane, spacing_mm=spacing_mm)


def get_pixel_spacing(dataset: Dataset) -> Spacing | None:
    """Return PixelSpacing as x and y, unless it is missing or a converter's default."""
    spacing_mm = _parse_spacing(dataset)
    return spacing_mm and filter_header_spacing(*spacing_mm)


def get_aspect_ratio(dataset: Dataset) -> float:
    """Return a pixel's height over its width (PS3.3 C.7.6.3.1.7), or 1 if the header gives no plausible ratio."""
    try:
        height, width = map(float, dataset.get("PixelAspectRatio") or ())
        ratio = height / width
    except (TypeError, ValueError, ZeroDivisionError):
        return 1.0
    return ratio if 1 / _MAX_ASPECT_RATIO <= ratio <= _MAX_ASPECT_RATIO else 1.0


def is_volume(dataset: Dataset, frame_count: int) -> bool:
    """Return whether the frames are slices of a 3D volume, or the file is one slice of a stack of files."""
    if frame_count == 1:
        is_spaced = any(dataset.get(keyword) for keyword in ("SliceThickness", "SpacingBetweenSlices"))
        position = dataset.get("ImagePositionPatient")
        return bool(position) and (is_spaced or any(position) or "SliceLocation" in dataset)
    for sequence, keyword in (
        ("PlanePositionVolumeSequence", "ImagePositionVolume"),
        ("PlanePositionSequence", "ImagePositionPatient"),
    ):
        if positions := {str(item.get(keyword)) for item in _get_group_items(dataset, sequence) if item.get(keyword)}:
            return len(positions) > 1 or dataset.get("DimensionOrganizationType") == "3D"
    image_type = [*(dataset.get("ImageType") or ()), "", "", "", ""]
    modes = int(image_type[3], 16) if re.fullmatch(r"[0-9A-Fa-f]{4}", image_type[3]) else 0
    if modes & _SPATIALLY_RELATED_FRAMES or _SLICE_LOCATION_VECTOR in dataset:
        return True
    is_timed = any(dataset.get(keyword) for keyword in ("FrameTime", "FrameTimeVector", "CineRate"))
    is_spaced = dataset.get("SOPClassUID") == uid.EnhancedUSVolumeStorage or bool(dataset.get("SpacingBetweenSlices"))
    return is_spaced and not is_timed


def _get_group_items(dataset: Dataset, keyword: str) -> list[Dataset]:
    """Return the items of one functional group macro, shared or per frame (PS3.3 C.7.6.16)."""
    groups = (
        *(dataset.get("SharedFunctionalGroupsSequence") or ()),
        *(dataset.get("PerFrameFunctionalGroupsSequence") or ()),
    )
    return [item for group in groups for item in group.get(keyword) or ()]


def _parse_spacing(item: Dataset) -> Spacing | None:
    try:
        y_mm, x_mm = map(float, item.get("PixelSpacing") or ())
    except (TypeError, ValueError):
        return None
    return filter_possible_spacing(x_mm, y_mm)
