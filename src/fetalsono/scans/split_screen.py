"""Detection of a split screen's panes from its pixels, where the header gives one region or none.

Within one image, each column has nearly the same profile as its neighbours. Between two images that correlation drops
to zero, at a straight step or in an empty gutter. A shadow or fluid in one image is neither.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from fetalsono.findings import Region
from fetalsono.scans.scan import Pane, Scan, intersect_regions, to_grey
from fetalsono.scans.speckle import compute_speckle_mask

_MIN_PANE_PX, _MIN_SIDE_FRACTION = 100, 0.27
# Of three images in a row, the first boundary leaves two in a part this large.
_MIN_DIVISIBLE_FRACTION = 0.62
_MAX_MISALIGNMENT = 0.03
_BAND_COUNT, _LAG_PX = 48, 3
_MIN_TYPICAL_CORRELATION = 0.12
# Other correlations are fractions of a typical column's.
_MAX_GUTTER_CORRELATION, _MAX_SEAM_CORRELATION = 0.35, 0.7
# A step is this many times the differences beside it, plus the noise.
_STEP_FACTOR, _NOISE_LEVELS = 2, 2
# Resampling can skip a column, which doubles the difference there.
_SPECKLE_STEP_FACTOR = 2.3
# Two images may correlate by chance, and then this fraction of all bands must have a step.
_MIN_CORRELATED_STEP_FRACTION = 0.55
# A banner or a line of text may cross a gutter.
_MAX_GUTTER_LIT_FRACTION, _MAX_GUTTER_SPECKLE_FRACTION = 0.2, 0.04
# The least width of the echoes on each side of a boundary, as a fraction of the height.
# Images are wider than high, so stacked ones need half of this.
_MIN_CENTRAL_WIDTH, _MIN_OFF_CENTRE_WIDTH = 0.35, 0.65
_MAX_CURSOR_PX, _CURSOR_DIFFERENCE_FACTOR, _CONTINUOUS_DIFFERENCE_FACTOR = 12, 1.7, 1.25
# Regions that cover less of the frame's width than this leave room for a pane that has none.
_MAX_PARTIAL_COVERAGE = 0.55


class _Criteria(NamedTuple):
    max_correlation: float
    """Across a seam."""
    min_step_fraction: float
    """Of a seam's lit bands."""
    min_seam_fraction: float
    """The same, of all its bands."""
    max_seam_offset: float
    """From the centre, as a fraction of the extent."""
    max_gutter_offset: float
    """The same. Negative to accept no gutter."""
    min_speckle_fraction: float
    """Of each pane's area."""
    min_speckle_ratio: float
    """Of the speckle's area in one pane to that in the other."""


# A single image is seldom this much wider than high, or higher than wide.
_MIN_WIDE_ASPECT, _MIN_TALL_ASPECT = 1.9, 1.25
_WIDE = _Criteria(0.35, 0.25, 0.15, 0.5, 0.5, 0.05, 0.1)
_TALL = _Criteria(0.35, 0.3, 0.15, 0.2, 0.08, 0.05, 0.2)
# In a frame of the usual shape, a shadow at one side can span the height, and fluid or a vessel's wall the width.
_SIDE_BY_SIDE = _Criteria(0.15, 0.45, 0.3, 0.5, 0.08, 0.1, 0.25)
_STACKED = _Criteria(0.15, 0.6, 0.3, 0.06, -1, 0.1, 0.25)


def split_panes(scan: Scan) -> Scan:
    """Return `scan` with a pane for each image that its only pane holds, or that lies beside that pane."""
    if len(scan.panes) > 1 or not (pane := scan.panes[0]).shows_anatomy:
        return scan
    grey = to_grey(scan.read_reference_frame())
    x0, y0, x1, y1 = pane.region
    panes = [
        replace(
            pane, region=region, foreign=tuple(filter(None, (intersect_regions(region, part) for part in pane.foreign)))
        )
        for region in _find_regions(pane.crop(grey), x0, y0)
    ]
    is_partial = (x1 - x0 + 1) < _MAX_PARTIAL_COVERAGE * scan.shape[1]
    if is_partial and len(panes) == 1:
        note = "This pane of a split screen has no ultrasound region, and so no calibration."
        panes += [
            Pane(region, None, notes=(note,))
            for region in _find_regions(grey[y0 : y1 + 1], 0, y0)
            if not x0 <= (region[0] + region[2]) / 2 <= x1 and not region[0] <= (x0 + x1) / 2 <= region[2]
        ]
    return replace(scan, panes=tuple(sorted(panes, key=lambda pane: pane.region)))


def _find_regions(grey: np.ndarray, left: int, top: int) -> list[Region]:
    """Return the bounds of each image in `grey`, whose first pixel is (`left`, `top`) of the frame."""
    x_edges = _find_edges(grey)
    # Images form a grid: a horizontal boundary counts only if every column of images has it.
    y_edges = [_find_edges(cv2.transpose(grey[:, x0:x1]), is_stacked=True) for x0, x1 in pairwise(x_edges)]
    if len(set(map(len, y_edges))) > 1 or np.ptp(y_edges, axis=0).max() > _MAX_MISALIGNMENT * len(grey):
        y_edges = [[0, len(grey)]] * len(y_edges)
    return [
        (left + x0, top + y0, left + x1 - 1, top + y1 - 1)
        for (x0, x1), edges in zip(pairwise(x_edges), y_edges, strict=True)
        for y0, y1 in pairwise(edges)
    ]


def _find_edges(grey: np.ndarray, is_stacked: bool = False) -> list[int]:
    """Return the first column of each image in a row of images, and then the column count."""
    columns = grey.shape[1]
    if (x := _find_boundary(grey, is_stacked)) is None:
        return [0, columns]
    first, second = (
        _find_edges(part, is_stacked) if part.shape[1] > _MIN_DIVISIBLE_FRACTION * columns else [0, part.shape[1]]
        for part in (grey[:, :x], grey[:, x:])
    )
    return first + [x + edge for edge in second[1:]]


def _find_boundary(grey: np.ndarray, is_stacked: bool) -> int | None:
    """Return the first column of the second of two images that lie side by side, or None if there is one image."""
    rows, columns = grey.shape
    if is_stacked:
        criteria = _TALL if columns >= _MIN_TALL_ASPECT * rows else _STACKED
    else:
        criteria = _WIDE if columns >= _MIN_WIDE_ASPECT * rows else _SIDE_BY_SIDE
    margin = max(_MIN_PANE_PX, int(_MIN_SIDE_FRACTION * columns))
    if rows < _MIN_PANE_PX or columns <= 2 * margin + _LAG_PX:
        return None
    boundaries = _find_discontinuities(grey, margin, criteria)
    # Tissue has horizontal interfaces, such as the falx, but none is as sharp as a seam.
    if is_stacked:
        boundaries = {x: is_seam for x, is_seam in boundaries.items() if not is_seam or _is_sharp(grey, x)}
    if x := _find_speckle_seam(grey, margin, criteria):
        boundaries[x] = True
    if not boundaries:
        return None
    speckle_fractions = compute_speckle_mask(grey).mean(axis=0)
    for x in sorted(boundaries, key=lambda x: abs(2 * x - columns)):
        sides = speckle_fractions[:x], speckle_fractions[x:]
        least, most = sorted(side.sum() for side in sides)
        is_filled = all(side.mean() >= criteria.min_speckle_fraction for side in sides)
        is_plausible = _is_plausible(speckle_fractions, x, rows // 2 if is_stacked else rows, is_seam=boundaries[x])
        if is_plausible and is_filled and least >= criteria.min_speckle_ratio * most:
            return x
    return None


def _is_plausible(speckle_fractions: np.ndarray, x: int, rows: int, is_seam: bool) -> bool:
    """Return False if only a strip of echoes lies beyond the boundary at column `x`, or a limb crosses a gutter."""
    has_speckle = speckle_fractions > _MAX_GUTTER_SPECKLE_FRACTION
    is_central = abs(x / len(has_speckle) - 0.5) <= _SIDE_BY_SIDE.max_gutter_offset
    narrower_px = min(has_speckle[:x].sum(), has_speckle[x:].sum())
    is_wide_enough = narrower_px >= (_MIN_CENTRAL_WIDTH if is_central else _MIN_OFF_CENTRE_WIDTH) * rows
    return is_wide_enough and (is_seam or not has_speckle[x])


def _is_sharp(grey: np.ndarray, x: int) -> bool:
    """Return whether the level changes within a column or two near `x`, and far less just beside that."""
    window = grey[:, x - _MAX_CURSOR_PX : x + _MAX_CURSOR_PX]
    totals = cv2.absdiff(window[:, 1:], window[:, :-1]).sum(axis=0)
    peak = 2 + int(totals[2:-2].argmax())
    return bool(totals[peak] > _SPECKLE_STEP_FACTOR * (totals[peak - 2] + totals[peak + 2]) / 2)


def _find_discontinuities(grey: np.ndarray, margin: int, criteria: _Criteria) -> dict[int, bool]:
    """Return the columns where `grey` is discontinuous from top to bottom: True for a seam, False for a gutter."""
    columns, profiles = grey.shape[1], _average_bands(grey)
    correlations = _correlate_columns(profiles)
    candidates = margin + np.flatnonzero(correlations[margin:-margin] < _MAX_SEAM_CORRELATION)
    if not len(candidates):
        return {}
    levels = np.sort(profiles[:, ::16], axis=None)
    is_lit = profiles > levels[len(levels) // 50] + _NOISE_LEVELS
    lit_counts = (is_lit[:, candidates] | is_lit[:, candidates + _LAG_PX]).sum(axis=0)
    step_counts = _find_steps(profiles, candidates, _LAG_PX).sum(axis=0)
    is_seam = step_counts >= np.where(
        correlations[candidates] < criteria.max_correlation,
        np.maximum(criteria.min_step_fraction * lit_counts, criteria.min_seam_fraction * _BAND_COUNT),
        _MIN_CORRELATED_STEP_FRACTION * _BAND_COUNT,
    )
    is_gutter = (correlations[candidates] < _MAX_GUTTER_CORRELATION) & (
        lit_counts <= _MAX_GUTTER_LIT_FRACTION * _BAND_COUNT
    )
    offsets = np.abs(candidates / columns - 0.5)
    is_seam &= offsets <= criteria.max_seam_offset
    is_gutter &= offsets <= criteria.max_gutter_offset
    breaks = candidates[is_seam | is_gutter]
    # Layers of tissue and M-mode traces have several horizontal edges, and none stands out as a seam does.
    if not len(breaks) or (criteria is _STACKED and not _has_dominant_edge(profiles)):
        return {}
    boundaries = {}
    for run in np.split(breaks, np.flatnonzero(np.diff(breaks) > _MAX_CURSOR_PX) + 1):
        if not _is_continuous(profiles, is_lit, run[0], run[-1] + _LAG_PX):
            xs = run + (_LAG_PX + 1) // 2
            x = columns // 2 if xs[0] <= columns // 2 <= xs[-1] else int(xs[len(xs) // 2])
            boundaries[x] = bool(np.isin(run, candidates[is_seam]).any())
    return boundaries


def _find_speckle_seam(grey: np.ndarray, margin: int, criteria: _Criteria) -> int | None:
    """Return the column, if any, where the speckle alone breaks, as between two images of like anatomy."""
    differences = cv2.absdiff(grey[::2, margin + 1 : -margin + 1], grey[::2, margin:-margin])
    totals = differences.sum(axis=0, dtype=np.uint32)
    x = int(totals.argmax())
    if not _MAX_CURSOR_PX <= x < len(totals) - _MAX_CURSOR_PX:
        return None
    # A drawn line has a second edge.
    neighbours = np.delete(np.arange(x - _MAX_CURSOR_PX, x + _MAX_CURSOR_PX + 1), _MAX_CURSOR_PX)
    if totals[x] <= _STEP_FACTOR * totals[neighbours].max():
        return None
    bands = _average_bands(differences[:, x - 2 : x + 3])
    is_step = bands[:, 2] > _SPECKLE_STEP_FACTOR * (bands[:, 0] + bands[:, 4]) / 2
    min_fraction = criteria.min_seam_fraction if criteria in (_WIDE, _TALL) else _MIN_CORRELATED_STEP_FRACTION
    # The edge of a black box or an inset is a step too, but the speckle is continuous above or below it.
    is_seam = is_step.mean() >= max(min_fraction, _MIN_CORRELATED_STEP_FRACTION * np.mean(bands[:, 2] > 0))
    seam_x = margin + x + 1
    return seam_x if is_seam and abs(seam_x / grey.shape[1] - 0.5) <= criteria.max_seam_offset else None


def _average_bands(pixels: np.ndarray) -> np.ndarray:
    """Return the mean of each column in `_BAND_COUNT` horizontal bands."""
    band_rows, excess_rows = divmod(len(pixels), _BAND_COUNT)
    bands = pixels[excess_rows // 2 :][: band_rows * _BAND_COUNT].reshape(_BAND_COUNT, band_rows, -1)
    return (bands.sum(axis=1, dtype=np.uint32) // band_rows).astype(np.int16)


def _correlate_columns(profiles: np.ndarray) -> np.ndarray:
    """Return each column's correlation with the one `_LAG_PX` to its right, as a fraction of a typical column's."""
    # Only the gradient's sign counts, so that text and bone do not dominate.
    gradients = np.diff(profiles, axis=0)
    signs = (gradients > 1).view(np.int8) - (gradients < -1).view(np.int8)
    products = (signs[:, :-_LAG_PX] * signs[:, _LAG_PX:]).sum(axis=0, dtype=np.int16)
    typical = np.sort(products)[len(products) * 7 // 10]
    # Where no column resembles its neighbours, as in noise, a drop in correlation means nothing.
    return products / typical if typical >= _MIN_TYPICAL_CORRELATION * len(signs) else np.ones(len(products))


def _find_steps(profiles: np.ndarray, xs: np.ndarray, lag: int) -> np.ndarray:
    """Return, for each band and each of `xs`, whether the level changes far more in `lag` columns than beside them."""
    before, across, after = (np.abs(profiles[:, x + lag] - profiles[:, x]) for x in (xs - lag - 1, xs, xs + lag + 1))
    return across > _STEP_FACTOR * np.maximum(before, after) + _NOISE_LEVELS


def _has_dominant_edge(profiles: np.ndarray) -> bool:
    xs = np.arange(_MIN_PANE_PX // 2, profiles.shape[1] - _MIN_PANE_PX // 2)
    step_counts = _find_steps(profiles, xs, _LAG_PX).sum(axis=0)
    is_elsewhere = np.abs(xs - xs[step_counts.argmax()]) > _MAX_CURSOR_PX
    return bool(step_counts.max() >= _STEP_FACTOR * step_counts[is_elsewhere].max(initial=0))


def _is_continuous(profiles: np.ndarray, is_lit: np.ndarray, first: int, last: int) -> bool:
    """Return whether one image continues between two columns, where a line such as a Doppler cursor may lie."""
    if (lag := last - first) > _MAX_CURSOR_PX or (is_lit[:, first] & is_lit[:, last]).mean() < _MAX_GUTTER_LIT_FRACTION:
        return False
    before, across, after = (np.abs(profiles[:, x + lag] - profiles[:, x]).mean() for x in (first - lag, first, last))
    line_contrast = np.abs(profiles[:, first:last] - profiles[:, [first, last]].mean(axis=1, keepdims=True)).mean(
        axis=0
    )
    factor = _CURSOR_DIFFERENCE_FACTOR if line_contrast.max() > across else _CONTINUOUS_DIFFERENCE_FACTOR
    return bool(across <= factor * max(before, after))
