"""Detection of colour Doppler over a caliper's edge: the overlay replaces the echoes that the caliper is placed on."""

from dataclasses import replace

import cv2
import numpy as np

from fetalsono.anatomy import STRUCTURES, Structure
from fetalsono.geometry import Ellipse
from fetalsono.inference.results import PaneImage, PaneResult, Placement

DOPPLER_REASON = "colour Doppler covers its edge"

# An overlay can displace a caliper's end by about this much, to just outside the overlay.
_RADIUS_MM, _UNSCALED_RADIUS_FRACTION = 2.0, 0.025
# A caliper whose ends have no landmark can slide along its structure, away from a large overlay.
_WIDE_RADIUS_FACTOR, _MAX_WIDE_COVERAGE = 3, 0.08
# A sonographer's coloured calipers, text and the Doppler box are thinner than this.
_MIN_OVERLAY_PX = 7
_MAX_OUTLINE_FRACTION = 0.08
# A colour bar or a logo covers less of the image than this.
_MAX_SCREENED_FRACTION = 0.02
_MIN_CHROMA_ERROR, _TINT_TOLERANCE = 24, 0.3
_SAMPLE_STEP_PX, _TILE_SAMPLES, _BIN_LEVELS, _MIN_TILE_COUNT = 4, 12, 8, 8
_MIN_TISSUE_LEVEL, _MAX_GREY_CHROMA = 24, 3


def withhold_under_doppler(result: PaneResult, image: PaneImage) -> PaneResult:
    """Withhold each placement whose edge is under colour Doppler, and clear no screen under much of it."""
    if not (result.placements or result.screens) or (overlay := find_doppler_overlay(image.pixels)) is None:
        return result
    unscaled_radius_px = _UNSCALED_RADIUS_FRACTION * len(image.pixels)
    radii_px = _RADIUS_MM / np.array(image.spacing_mm) if image.spacing_mm else np.full(2, unscaled_radius_px)
    placements, screens = dict(result.placements), dict(result.screens)
    for name, placement in result.placements.items():
        if isinstance(placement, Placement) and _is_covered(STRUCTURES[name], placement.points_px, overlay, radii_px):
            placements[name] = DOPPLER_REASON
    for name, screen in result.screens.items():
        if screen.image_call == "not_suspicious" and overlay.mean() > _MAX_SCREENED_FRACTION:
            screens[name] = replace(
                screen, image_call="cannot_assess", reason="colour Doppler covers part of the picture"
            )
    return replace(result, placements=placements, screens=screens)


def _is_covered(structure: Structure, points_px: np.ndarray, overlay: np.ndarray, radii_px: np.ndarray) -> bool:
    if structure.shape == "ellipse":
        points_px = Ellipse.from_axis_ends(points_px).sample_outline()
    is_covered = [_measure_coverage(overlay, point, radii_px) > 0 for point in points_px]
    if structure.shape == "line" and structure.ends is None:
        wide_radii_px = _WIDE_RADIUS_FACTOR * radii_px
        is_covered += [_measure_coverage(overlay, point, wide_radii_px) > _MAX_WIDE_COVERAGE for point in points_px]
    return bool(np.mean(is_covered) > _MAX_OUTLINE_FRACTION)


def find_doppler_overlay(pixels: np.ndarray) -> np.ndarray | None:
    """Return a mask of the patches whose colour is not the image's tint at their grey level, or None if none is."""
    if pixels.ndim == 2:
        return None
    sample = np.ascontiguousarray(pixels[::_SAMPLE_STEP_PX, ::_SAMPLE_STEP_PX])
    red, green, blue = cv2.split(sample)
    if max(cv2.norm(red, green, cv2.NORM_INF), cv2.norm(blue, green, cv2.NORM_INF)) < _MIN_CHROMA_ERROR / 2:
        return None
    tint = _estimate_tint(cv2.cvtColor(sample, cv2.COLOR_RGB2YCrCb))
    luma, *chroma = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb))
    errors = [cv2.absdiff(channel, cv2.LUT(luma, table)) for channel, table in zip(chroma, tint, strict=True)]
    # Compression blurs chroma more than luma, which leaves errors in proportion to the tint.
    tolerance = _MIN_CHROMA_ERROR + _TINT_TOLERANCE * np.abs(tint.astype(int) - 128).max()
    error, kernel = cv2.max(*errors), np.ones((_MIN_OVERLAY_PX,) * 2, np.uint8)
    overlay = cv2.morphologyEx((error > tolerance).view(np.uint8), cv2.MORPH_OPEN, kernel)
    return overlay if overlay.any() else None


def _estimate_tint(ycrcb: np.ndarray) -> np.ndarray:
    """Return B-mode's Cr and Cb for each grey level, as uint8 of shape (2, 256).

    Each tile has one vote for a level, because a patch of one colour can outnumber the echoes of its own grey level.
    """
    luma, chroma = ycrcb[..., 0], ycrcb[..., 1:].astype(int)
    tissue = chroma[luma >= _MIN_TISSUE_LEVEL]
    if not len(tissue) or np.percentile(np.abs(tissue - 128).max(axis=1), 25) <= _MAX_GREY_CHROMA:
        return np.full((2, 256), 128, np.uint8)
    tile_rows, tile_columns = np.indices(luma.shape) // _TILE_SAMPLES
    bins = luma // _BIN_LEVELS
    _, indices = np.unique((tile_rows * luma.shape[1] + tile_columns) * 256 + bins, return_index=True)
    bins, votes = bins.ravel()[indices], chroma.reshape(-1, 2)[indices]
    levels, medians = [], []
    for index, count in enumerate(np.bincount(bins)):
        if count >= min(_MIN_TILE_COUNT, len(bins) // 256 + 1):
            levels.append((index + 0.5) * _BIN_LEVELS)
            medians.append(np.median(votes[bins == index], axis=0))
    return np.array([np.interp(np.arange(256), levels, values) for values in np.transpose(medians)], np.uint8)


def _measure_coverage(overlay: np.ndarray, point_px: np.ndarray, radii_px: np.ndarray) -> float:
    """Return the fraction of the ellipse with `radii_px` round `point_px` that `overlay` covers."""
    (x0, y0), (x1, y1) = np.maximum(np.rint([point_px - radii_px, point_px + radii_px + 1]), 0).astype(int)
    rows, columns = np.nonzero(overlay[y0:y1, x0:x1])
    offsets = (np.column_stack([x0 + columns, y0 + rows]) - point_px) / radii_px
    return float(np.sum(np.hypot(*offsets.T) <= 1) / (np.pi * radii_px.prod()))
