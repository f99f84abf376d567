"""Validation of pixel spacings, from a user or from a file's header."""

import math
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from fetalsono.geometry import Spacing

# From a zoomed high-frequency probe to a thumbnail of a deep view. Other values are placeholders or corrupt.
_POSSIBLE_MM = (0.002, 5.0)
_COMMON_DPI = (72, 96, 150, 300)
# Rounded to two decimals, these are everyday calibrations such as 0.25 mm, so they need three to match.
_OTHER_DPI = (75, 100, 120, 144, 200, 240, 400, 600, 1200)


def parse_spacing(spacing: float | Sequence[float] | None) -> Spacing | None:
    """Parse millimetres per pixel, given as one number or as x and y. Raises `ValueError` for anything else."""
    if spacing is None:
        return None
    try:
        x, y = np.broadcast_to(np.asarray(spacing, float), 2).tolist()
    except (TypeError, ValueError):
        raise ValueError("spacing is millimetres a pixel: one number, or two for x and y") from None
    if not (0 < x < math.inf and 0 < y < math.inf):
        raise ValueError("spacing is millimetres a pixel, and must be finite and above 0")
    return x, y


def filter_possible_spacing(x_mm: float, y_mm: float) -> Spacing | None:
    """Return the spacing, or None if it is outside `_POSSIBLE_MM`."""
    finest, coarsest = _POSSIBLE_MM
    return (float(x_mm), float(y_mm)) if finest <= x_mm <= coarsest and finest <= y_mm <= coarsest else None


def filter_header_spacing(x_mm: float, y_mm: float) -> Spacing | None:
    """As `filter_possible_spacing`, and also None for 1 mm or a print resolution, which converters write by default."""
    spacing_mm = filter_possible_spacing(x_mm, y_mm)
    return None if spacing_mm is None or 1 in spacing_mm or all(map(_find_dpi, spacing_mm)) else spacing_mm


def describe_print_resolution(spacing_mm: Spacing | None) -> tuple[str, ...]:
    """Return a note if `filter_header_spacing` rejects `spacing_mm` as a print resolution."""
    if spacing_mm is None or not filter_possible_spacing(*spacing_mm) or not all(map(_find_dpi, spacing_mm)):
        return ()
    x_mm = spacing_mm[0]
    return (f"The header's spacing of {x_mm:.4g} mm is a print resolution ({_find_dpi(x_mm)} dpi), not a calibration.",)


def _find_dpi(spacing_mm: float) -> int | None:
    """Return the print resolution that gives `spacing_mm`, exactly, or rounded or truncated to its decimal count."""
    # Six significant digits undo the error of a float32 field.
    decimal_count = -int(Decimal(f"{spacing_mm:.6g}").as_tuple().exponent)
    for dpi in (*_COMMON_DPI, *_OTHER_DPI):
        exact_mm, factor = 25.4 / dpi, 10**decimal_count
        # PNG and BMP store a resolution as whole pixels per metre.
        candidates_mm = [exact_mm, 1000 / math.floor(dpi / 0.0254), 1000 / math.ceil(dpi / 0.0254)]
        if decimal_count >= 3:
            candidates_mm += [*(round(mm, decimal_count) for mm in candidates_mm), int(exact_mm * factor) / factor]
        elif decimal_count == 2 and dpi in _COMMON_DPI:
            candidates_mm.append(round(exact_mm, 2))
        if any(math.isclose(spacing_mm, mm, rel_tol=1e-5) for mm in candidates_mm):
            return dpi
    return None
