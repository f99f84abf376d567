"""Axial head phantoms. `u` runs from the forehead to the back of the head, and `v` away from the probe."""

from collections.abc import Mapping

import numpy as np

from fetalsono.anatomy import TRANSCEREBELLAR, TRANSVENTRICULAR
from fetalsono.geometry import Ellipse
from fetalsono.phantom.canvas import Canvas, Phantom

TWENTY_WEEKS_MM = {"ofd": 60.7, "bpd": 48.4, "tcd": 20.5, "cms": 4.5, "nft": 3.8, "aw": 6.3}

_BONE_MM = 1.8
_FLUID = 0.04
# The centres of the echoes from sulci, in semi-axes of the skull.
_SULCI = ((-0.5, 0.45), (-0.15, 0.68), (-0.25, 0.3), (-0.7, 0.2), (0.3, -0.65), (-0.5, -0.45), (-0.15, -0.68))


def head_phantom(plane: str, seed: int = 0, sizes_mm: Mapping[str, float] | None = None) -> Phantom:
    """A head on one of the brain planes: a typical one of 20 weeks, but for what `sizes_mm` says."""
    sizes = TWENTY_WEEKS_MM | dict(sizes_mm or {})
    rng = np.random.default_rng(seed)
    canvas = Canvas(rng, sizes["ofd"] / rng.uniform(330, 390), tilt_degrees=18)
    long, short = sizes["ofd"] / 2, sizes["bpd"] / 2
    fold_mm = sizes["nft"] if plane == TRANSCEREBELLAR else 1.5

    canvas.paint(1, 0.33 + 0.07 * canvas.clouds(50))
    canvas.paint(canvas.oval(rng.uniform(-5, 5), rng.uniform(-5, 5), 1.55 * long, 1.25 * short), _FLUID)
    shift, skin_long = (fold_mm - 1.2) / 2, long + (fold_mm + 1.2) / 2
    canvas.paint(canvas.oval(shift, 0, skin_long, short + 1.2), 0.5)
    canvas.paint(canvas.oval(shift, 0, skin_long - 0.7, short + 0.5), 0.24)
    # Bone is brightest where it faces the probe.
    canvas.paint(canvas.oval(0, 0, long, short), 0.65 + 0.35 * np.abs(canvas.v) / short)
    brain = canvas.oval(0, 0, long - _BONE_MM, short - _BONE_MM)
    canvas.paint(brain, 0.14 + 0.03 * canvas.clouds(18))
    for u, v in _SULCI:
        canvas.paint(brain * canvas.oval(u * long, v * short, 0.14 * long, 0.02 * short), 0.5)
    canvas.paint(brain * canvas.inside(0.3 - np.abs(canvas.v)), 0.6)
    canvas.paint(canvas.oval(-0.38 * long, 0, 0.14 * long, 0.1 * short), 0.55)
    canvas.paint(canvas.oval(-0.38 * long, 0, 0.12 * long, 0.075 * short), _FLUID)

    if plane == TRANSCEREBELLAR:
        points_px = _paint_posterior_fossa(canvas, brain, long, sizes)
    else:
        ends = Ellipse((0, 0), (long, short), 0).transformed(canvas.to_px).axis_ends
        points_px = {"hc": ends, "bpd": ends[2:], "ofd": ends[:2]}
        if plane == TRANSVENTRICULAR:
            points_px["aw"] = _paint_ventricle(canvas, brain, long, short, sizes["aw"])
        else:
            _paint_thalami(canvas, 0.08 * long, 0.27 * long)
    return Phantom(canvas.scan(), (canvas.mm_per_px, canvas.mm_per_px), plane, points_px)


def _paint_thalami(canvas: Canvas, u: float, radius: float) -> None:
    for side in (-0.62, 0.62):
        canvas.paint(canvas.oval(u, side * radius, radius + 0.5, 0.6 * radius + 0.5), 0.4)
        canvas.paint(canvas.oval(u, side * radius, radius, 0.6 * radius), 0.17)


def _paint_ventricle(canvas: Canvas, brain: np.ndarray, long: float, short: float, width: float) -> np.ndarray:
    u, v = 0.42 * long, max(0.42 * short, width / 2 + 1)
    canvas.paint(brain * canvas.oval(u, v, 0.28 * long + 0.7, width / 2 + 0.7), 0.66)
    canvas.paint(brain * canvas.oval(u, v, 0.28 * long, width / 2), _FLUID)
    canvas.paint(canvas.oval(u - 0.1 * long, v, 0.24 * long, min(0.4 * width, 3)), 0.62)
    return canvas.points_px([[u, v - width / 2], [u, v + width / 2]])


def _paint_posterior_fossa(
    canvas: Canvas, brain: np.ndarray, long: float, sizes: Mapping[str, float]
) -> dict[str, np.ndarray]:
    half = sizes["tcd"] / 2
    bone = long - _BONE_MM
    vermis = bone - sizes["cms"]
    middle = vermis - 0.38 * half
    _paint_thalami(canvas, middle - 1.05 * half, 0.5 * half)
    canvas.paint(brain * canvas.inside(canvas.u - middle) * canvas.inside(1.05 * half - np.abs(canvas.v)), _FLUID)
    for side in (-0.54, 0.54):
        canvas.paint(brain * canvas.oval(middle, side * half, 0.44 * half, 0.46 * half), 0.6)
        canvas.paint(brain * canvas.oval(middle, side * half, 0.44 * half - 0.8, 0.46 * half - 0.8), 0.2)
    canvas.paint(canvas.oval(middle, 0, 0.38 * half, 0.24 * half), 0.55)
    return {
        "tcd": canvas.points_px([[middle, -half], [middle, half]]),
        "cms": canvas.points_px([[vermis, 0], [bone, 0]]),
        "nft": canvas.points_px([[long, 0], [long + sizes["nft"], 0]]),
    }
