"""A thumbnail of a scan with marks drawn on it."""

from collections.abc import Iterable

import cv2
import numpy as np
from PIL import Image

from fetalsono.geometry import Ellipse, Spacing, resizing, transform_points, translation

Colour = tuple[int, int, int]
Mark = tuple[np.ndarray, Colour]
"""The two ends of a caliper, or the four ends of an ellipse's axes."""

_SUBPIXEL_BITS = 4


def draw_tile(
    pixels: np.ndarray,
    first_px: tuple[int, int],
    spacing_mm: Spacing | None,
    marks: Iterable[Mark],
    size: tuple[int, int],
) -> Image.Image:
    """Centred in `size` (width, height) at true aspect ratio. `first_px` is the frame position of `pixels[0, 0]`."""
    image = Image.fromarray(pixels).convert("RGB")
    extent = np.multiply(image.size, spacing_mm or 1.0)
    width, height = (max(1, round(side)) for side in extent * (size / extent).min())
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    to_tile = translation(left, top) @ resizing(width / image.width, height / image.height)
    tile = Image.new("RGB", size)
    tile.paste(image.resize((width, height), Image.Resampling.BILINEAR), (left, top))
    canvas = np.array(tile)
    for points_px, colour in marks:
        points = transform_points(to_tile, points_px - first_px)
        if len(points) == 4:
            lines = Ellipse.from_axis_ends(points).sample_outline(120).reshape(-1, 2, 2)
        else:
            crosses = points[:, None, None] + [[[-4, 0], [4, 0]], [[0, -4], [0, 4]]]
            lines = np.vstack([points[None], crosses.reshape(-1, 2, 2)])
        fixed = list(np.rint(lines.clip(-1e5, 1e5) * 2**_SUBPIXEL_BITS).astype(np.int32))
        for line_colour, thickness in (((0, 0, 0), 2), (colour, 1)):  # A dark edge keeps a line visible on bright bone.
            cv2.polylines(canvas, fixed, False, line_colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
    return Image.fromarray(canvas)
