"""The ultrasound regions of a DICOM file (PS3.3 C.8.5.5) to panes, each with its own scale."""

import math
from dataclasses import dataclass, replace

import numpy as np
from pydicom import Dataset

from fetalsono.findings import Region
from fetalsono.geometry import Spacing
from fetalsono.scans.calibration import filter_possible_spacing
from fetalsono.scans.dicom_geometry import build_whole_pane, get_pixel_spacing
from fetalsono.scans.resizing import is_resized
from fetalsono.scans.scan import Pane, Scan, intersect_regions, to_grey

_TWO_DIMENSIONAL = 1  # Region Spatial Format
_TRACES = (2, 3)  # Region Spatial Format: M-mode, spectral
_COLOUR_FLOW = 2  # Region Data Type
_GREY_AND_COLOUR_BARS = (13, 14)  # Region Data Type
_CENTIMETRES = 3  # Physical Units
_BOUNDS = ("RegionLocationMinX0", "RegionLocationMinY0", "RegionLocationMaxX1", "RegionLocationMaxY1")

_MIN_PANE_PX = 32
_MIN_CONTAINED_FRACTION = 0.8
_SCALE_TOLERANCE, _MAX_RESIZE_FACTOR = 0.025, 5


@dataclass(frozen=True, eq=False)
class _Area:
    bounds: Region
    spacing_mm: Spacing | None
    is_trace: bool
    is_flow: bool

    def lies_in(self, other: "_Area") -> bool:
        shared = intersect_regions(self.bounds, other.bounds)
        return shared is not None and _count_pixels(shared) >= _MIN_CONTAINED_FRACTION * _count_pixels(self.bounds)

    def has_scale_of(self, other: "_Area") -> bool:
        if self.spacing_mm is None or other.spacing_mm is None:
            return self.spacing_mm == other.spacing_mm and self.is_trace == other.is_trace
        return all(math.isclose(a, b, rel_tol=0.005) for a, b in zip(self.spacing_mm, other.spacing_mm, strict=True))


def build_panes(dataset: Dataset, scan: Scan) -> tuple[Pane, ...]:
    """At least one pane, from left to right."""
    regions, shape = dataset.get("SequenceOfUltrasoundRegions") or [], scan.shape
    if not regions:
        return (build_whole_pane(dataset, shape),)
    if not any(map(_is_image, regions)):
        return (Pane.whole(shape, shows_anatomy=not any(map(_is_trace, regions))),)
    # One out-of-bounds region invalidates all of them: in a half-size copy, the left pane still fits.
    if any(_is_stale(region, shape) for region in regions):
        return (_build_stale_pane(shape),)
    areas = [area for region in regions if (area := _parse_area(region, shape))]
    images = _select_distinct_images([area for area in areas if not area.is_trace])
    if _has_resized_echoes(dataset, scan, images):
        return (_build_stale_pane(shape),)
    neighbours = images + [area for area in areas if area.is_trace]
    panes = [_build_pane(image, neighbours) for image in images if min(_get_size(image.bounds)) >= _MIN_PANE_PX]
    return tuple(sorted(panes, key=lambda pane: pane.region)) or (Pane.whole(shape),)


def _build_stale_pane(shape: tuple[int, int]) -> Pane:
    note = "The ultrasound regions do not fit the image, which was resized or cropped, so no spacing applies to it."
    return replace(Pane.whole(shape), is_stale=True).with_notes(note)


def _has_resized_echoes(dataset: Dataset, scan: Scan, images: list[_Area]) -> bool:
    scales_mm = [image.spacing_mm for image in images if image.spacing_mm]
    if not scales_mm:
        return False
    corners = np.array([image.bounds for image in images])
    (x0, y0), (x1, y1) = corners[:, :2].min(axis=0).tolist(), corners[:, 2:].max(axis=0).tolist()
    # A tool that resizes an image often updates PixelSpacing, by one factor in x and y, and no region.
    stated_mm = get_pixel_spacing(dataset)
    factors = [np.divide(stated_mm, scale_mm) for scale_mm in scales_mm] if stated_mm else []
    is_disputed = bool(factors) and all(
        math.isclose(x, y, rel_tol=_SCALE_TOLERANCE)
        and _SCALE_TOLERANCE < abs(math.log(x)) < math.log(_MAX_RESIZE_FACTOR)
        for x, y in factors
    )
    if is_disputed and "DERIVED" in (dataset.get("ImageType") or ()):
        return True
    regions = dataset.SequenceOfUltrasoundRegions
    # A region of colour flow alone may be only the box on a larger image.
    is_flow_box = _count_pixels((x0, y0, x1, y1)) < math.prod(scan.shape) / 3 and all(image.is_flow for image in images)
    others = [
        bounds
        for region in regions
        if not _is_image(region) and (bounds := _get_bounds(region, scan.shape))
        if intersect_regions(bounds, (x0, y0, x1, y1)) != (x0, y0, x1, y1)
    ]
    return not is_flow_box and is_resized(to_grey(scan.read_reference_frame()), (x0, y0, x1, y1), others, is_disputed)


def _is_image(region: Dataset) -> bool:
    is_bar = region.get("RegionDataType") in _GREY_AND_COLOUR_BARS
    return region.get("RegionSpatialFormat") == _TWO_DIMENSIONAL and not is_bar


def _is_trace(region: Dataset) -> bool:
    return region.get("RegionSpatialFormat") in _TRACES


def _is_stale(region: Dataset, shape: tuple[int, int]) -> bool:
    """Bounds often overshoot by a pixel. Far past the frame, they belong to the image before it was resized."""
    ends = (region.get("RegionLocationMaxY1") or 0, region.get("RegionLocationMaxX1") or 0)
    return any(end > size + max(2, size // 100) for end, size in zip(ends, shape, strict=True))


def _get_bounds(region: Dataset, shape: tuple[int, int]) -> Region | None:
    x0, y0, x1, y1 = stated = [region.get(keyword) for keyword in _BOUNDS]
    return None if None in stated else intersect_regions((x0, y0, x1, y1), Pane.whole(shape).region)


def _parse_area(region: Dataset, shape: tuple[int, int]) -> _Area | None:
    if not (_is_image(region) or _is_trace(region)) or (bounds := _get_bounds(region, shape)) is None:
        return None
    units = (region.get("PhysicalUnitsXDirection"), region.get("PhysicalUnitsYDirection"))
    spacing_mm = None
    if _is_image(region) and units == (_CENTIMETRES, _CENTIMETRES):
        spacing_mm = filter_possible_spacing(*(10 * abs(region.get(f"PhysicalDelta{axis}") or 0) for axis in "XY"))
    return _Area(bounds, spacing_mm, _is_trace(region), region.get("RegionDataType") == _COLOUR_FLOW)


def _select_distinct_images(areas: list[_Area]) -> list[_Area]:
    """Return `areas` without backgrounds, and without flow boxes and duplicates that lie inside another area."""
    calibrated = [area for area in areas if area.spacing_mm]
    images: list[_Area] = []
    for area in sorted(areas, key=lambda area: -_count_pixels(area.bounds)):
        if area.spacing_mm is None and any(inner.lies_in(area) for inner in calibrated):
            continue
        containers = [container for container in images if area.lies_in(container)]
        if containers and (area.has_scale_of(containers[-1]) or (area.is_flow and area.spacing_mm is None)):
            continue
        if containers and containers[-1].lies_in(area):
            # Two spacings for the same pixels: neither is reliable.
            images[images.index(containers[-1])] = replace(containers[-1], spacing_mm=None)
        else:
            images.append(area)
    return images


def _build_pane(image: _Area, neighbours: list[_Area]) -> Pane:
    overlapping = [other for other in neighbours if not image.has_scale_of(other) and not image.lies_in(other)]
    foreign = tuple(shared for other in overlapping if (shared := intersect_regions(image.bounds, other.bounds)))
    return Pane(image.bounds, image.spacing_mm, foreign=foreign)


def _get_size(bounds: Region) -> tuple[int, int]:
    x0, y0, x1, y1 = bounds
    return x1 - x0 + 1, y1 - y0 + 1


def _count_pixels(bounds: Region) -> int:
    return math.prod(_get_size(bounds))
