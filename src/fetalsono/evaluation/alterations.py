"""Known changes to real scans, for checking that an answer follows what it should and ignores what it should not.

The warps here are on purpose not the ones that training uses.
"""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from fetalsono.geometry import distance
from fetalsono.scans.scan import to_grey


def apply_bulge(pixels: np.ndarray, ends: np.ndarray, factor: float, fixed_fraction: float = 0.5) -> np.ndarray:
    """Move a caliper's `ends` to `factor` times their distance, by a smooth bulge or pinch that fades all round.

    The point at `fixed_fraction` of the way from the first end to the second does not move.
    """
    length, origin = distance(ends), ends[0] + fixed_fraction * (ends[1] - ends[0])
    axis = (ends[1] - ends[0]) / length
    y, x = np.indices(pixels.shape[:2], np.float32)
    along = (x - origin[0]) * axis[0] + (y - origin[1]) * axis[1]
    across = (y - origin[1]) * axis[0] - (x - origin[0]) * axis[1]
    inside = along.clip(-fixed_fraction * factor * length, (1 - fixed_fraction) * factor * length)
    # The displacement fades over more than the distance that an end moves, so the map stays monotonic.
    reach = max(factor, 2 - factor) * length
    fade = np.exp(
        -2 * ((along - inside) / (max(fixed_fraction, 1 - fixed_fraction) * reach)) ** 2 - (across / (1.5 * reach)) ** 2
    )
    pull = (1 - 1 / factor) * inside * fade
    source = np.dstack([x - pull * axis[0], y - pull * axis[1]]).astype(np.float32)
    return cv2.remap(pixels, source, None, cv2.INTER_LINEAR)


def stretch_rows(pixels: np.ndarray, top: float, bottom: float, factor: float) -> np.ndarray:
    """Stretch the rows from `top` to `bottom` by `factor`, and move those below down."""
    added = (factor - 1) * (bottom - top)
    rows = np.arange(len(pixels) + int(added), dtype=np.float32)
    source_rows = rows - added * ((rows - top) / (bottom + added - top)).clip(0, 1)
    source = np.dstack(np.meshgrid(np.arange(pixels.shape[1]), source_rows)).astype(np.float32)
    return cv2.remap(pixels, source, None, cv2.INTER_LINEAR)


def _make_tint(gains: tuple[float, float, float]) -> Callable[[np.ndarray], np.ndarray]:
    return lambda pixels: (to_grey(pixels)[..., None] * np.array(gains)).astype(np.uint8)


def _zoom_out(pixels: np.ndarray) -> np.ndarray:
    """At 60%, on a screen of the same size with text in its corners, so that no border can be trimmed."""
    rows, columns = pixels.shape[:2]
    matrix = cv2.getRotationMatrix2D((columns / 2, rows / 2), 0, 0.6)
    screen = cv2.warpAffine(cv2.GaussianBlur(pixels, (0, 0), 0.6), matrix, (columns, rows))
    for corner in ((2, 14), (columns - 50, rows - 4)):
        cv2.putText(screen, "MI 0.9", corner, cv2.FONT_HERSHEY_SIMPLEX, 0.45, (220, 220, 220))
    return screen


def degrade_to_print(pixels: np.ndarray) -> np.ndarray:
    """As a scanned teaching print: small in a wide margin, 256 pixels wide, washed out and compressed.

    The amounts are random, and are seeded by `pixels`.
    """
    grey = to_grey(pixels)
    rng = np.random.default_rng(int(grey.sum()))
    rows, columns = (round(side * rng.uniform(0.08, 0.35)) for side in grey.shape)
    framed = cv2.copyMakeBorder(grey, rows, rows, columns, columns, cv2.BORDER_CONSTANT)
    small = cv2.resize(framed, (256, 256), interpolation=cv2.INTER_AREA)
    levels = np.minimum(small / max(np.percentile(small, 99.3), 20), 1) ** rng.uniform(0.8, 1.5)
    black = rng.uniform(10, 65)
    jpeg = cv2.imencode(".jpg", (black + (245 - black) * levels).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 75])[1]
    size = (512, round(512 * len(framed) / framed.shape[1]))
    return cv2.resize(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)), size, interpolation=cv2.INTER_CUBIC)


def crop_window(pixels: np.ndarray, centre: np.ndarray, size_px: np.ndarray) -> np.ndarray:
    """A magnified view: the window of `size_px` (width, height) round `centre`, as far as it lies in `pixels`."""
    (left, top), (right, bottom) = np.maximum([centre - size_px / 2, centre + size_px / 2], 0).astype(int)
    return np.ascontiguousarray(pixels[top:bottom, left:right])


COPIES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "5 x 5 median": lambda pixels: cv2.medianBlur(pixels, 5),
    "sepia": _make_tint((1, 0.8, 0.5)),
    "blue": _make_tint((0.55, 0.75, 1)),
    "zoomed out": _zoom_out,
}


class Alteration(NamedTuple):
    """How another scanner or operator might have saved a scan. `alter` takes its pixels, and a caliper's `ends`."""

    alter: Callable[..., np.ndarray]
    zoom: tuple[float, float] = (1, 1)
    """What it does to widths and heights in pixels, which the scale has to make up for."""


def _make_resize(x: float, y: float) -> Alteration:
    return Alteration(lambda pixels, ends: cv2.resize(pixels, None, fx=x, fy=y, interpolation=cv2.INTER_AREA), (x, y))


def _add_border(pixels: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """In a grey border that doubles its width and height, so that no black can be trimmed."""
    rows, columns = (side // 2 for side in pixels.shape[:2])
    return cv2.copyMakeBorder(pixels, rows, rows, columns, columns, cv2.BORDER_CONSTANT, value=(40, 40, 40))


def _compress_jpeg(pixels: np.ndarray, ends: np.ndarray) -> np.ndarray:
    jpeg = cv2.imencode(".jpg", to_grey(pixels), [cv2.IMWRITE_JPEG_QUALITY, 15])[1]
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE))


def _burn_in_calipers(pixels: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """With yellow calipers that are 10% too short, so that copying them shows."""
    marked, wrong = cv2.cvtColor(to_grey(pixels), cv2.COLOR_GRAY2RGB), ends + 0.05 * (ends[::-1] - ends)
    for x, y in np.rint(wrong).astype(int).tolist():
        cv2.drawMarker(marked, (x, y), (255, 255, 0), cv2.MARKER_CROSS, 15, 2)
    for x, y in np.rint(np.linspace(wrong[0], wrong[1], 14)).astype(int).tolist():
        cv2.circle(marked, (x, y), 1, (255, 255, 0), -1)
    return marked


ALTERATIONS = {
    "mirrored": Alteration(lambda pixels, ends: cv2.flip(pixels, 1)),
    "upside down": Alteration(lambda pixels, ends: cv2.flip(pixels, 0)),
    "shrunk to 60%": _make_resize(0.6, 0.6),
    "squashed to 70%": _make_resize(1, 0.7),
    "framed by a wide border": Alteration(_add_border),
    "dimmed to 40%": Alteration(lambda pixels, ends: cv2.convertScaleAbs(pixels, alpha=0.4)),
    "tinted": Alteration(lambda pixels, ends: COPIES["sepia"](pixels)),
    "JPEG at quality 15": Alteration(_compress_jpeg),
    "marked with wrong calipers": Alteration(_burn_in_calipers),
}
