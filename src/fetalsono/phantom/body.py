"""Femur and abdomen phantoms. `u` runs along the femur, or from the front of the abdomen to the spine."""

import numpy as np

from fetalsono.anatomy import ABDOMEN, FEMUR
from fetalsono.geometry import Ellipse
from fetalsono.phantom.canvas import Canvas, Phantom

_FLUID = 0.04


def femur_phantom(seed: int = 0, fl_mm: float = 31.3) -> Phantom:
    """A thigh whose ossified shaft is `fl_mm` long. The default is the median at 20 weeks."""
    rng = np.random.default_rng(seed)
    canvas = Canvas(rng, fl_mm / rng.uniform(200, 300), tilt_degrees=18)
    u, v, half = canvas.u, canvas.v, fl_mm / 2
    canvas.paint(1, 0.3 + 0.07 * canvas.clouds(50))
    canvas.paint(canvas.oval(0.2 * half, 0, 2.1 * half, rng.uniform(0.8, 1.1) * half), _FLUID)
    for inset_mm, echo in ((0, 0.5), (0.7, 0.2 + 0.04 * canvas.clouds(16))):
        thigh = canvas.oval(0, 0.1 * half, 1.55 * half - inset_mm, 0.6 * half - inset_mm)
        canvas.paint(
            np.maximum(thigh, canvas.oval(-1.5 * half, 0.3 * half, half - inset_mm, 0.9 * half - inset_mm)), echo
        )
    for side in (-1, 1):  # The cartilage, which is not part of the length.
        canvas.paint(canvas.oval(side * 1.15 * half, 0, 0.15 * half, 0.17 * half), 0.1)
    along_shaft = canvas.inside(half - np.abs(u))
    canvas.paint(0.7 * along_shaft * canvas.inside(v), _FLUID)
    bow_mm, half_thickness_mm = 0.05 * half * (1 - (u / half) ** 2), half * (0.045 + 0.04 * (u / half) ** 4)
    canvas.paint(along_shaft * canvas.inside(half_thickness_mm - np.abs(v + bow_mm)), 0.95)
    points_px = {"fl": canvas.points_px([[-half, 0], [half, 0]])}
    return Phantom(canvas.scan(), (canvas.mm_per_px, canvas.mm_per_px), FEMUR, points_px)


def abdomen_phantom(seed: int = 0, ac_mm: float = 147.7) -> Phantom:
    """A section through the stomach whose skin is `ac_mm` round. The default is the median at 20 weeks."""
    rng = np.random.default_rng(seed)
    aspect = rng.uniform(0.86, 0.96)
    long = ac_mm / Ellipse((0, 0), (1, aspect), 0).circumference
    short = aspect * long
    canvas = Canvas(rng, 2 * long / rng.uniform(280, 350), tilt_degrees=30)
    canvas.paint(1, 0.3 + 0.07 * canvas.clouds(50))
    offset_u, offset_v = rng.uniform(-0.08, 0.08, 2) * long
    canvas.paint(canvas.oval(offset_u, offset_v, 1.5 * long, 1.25 * short), _FLUID)
    canvas.paint(canvas.oval(0, 0, long, short), 0.55)
    canvas.paint(canvas.oval(0, 0, 0.96 * long, short - 0.04 * long), 0.2)
    canvas.paint(canvas.oval(0, 0, 0.9 * long, 0.89 * short), 0.34 + 0.04 * canvas.clouds(20))
    side = rng.choice([-1, 1])
    canvas.paint(canvas.oval(0.05 * long, side * 0.45 * short, 0.27 * long, 0.17 * short), _FLUID)
    canvas.paint(canvas.oval(-0.33 * long, 0, 0.22 * long, 0.05 * short), 0.08)
    canvas.paint(canvas.oval(-0.13 * long, -side * 0.12 * short, 0.05 * long, 0.15 * short), 0.08)
    canvas.paint(canvas.oval(0.42 * long, side * 0.08 * short, 0.05 * long, 0.05 * long), 0.08)
    for u, v in ((0.6, 0), (0.79, -0.13), (0.79, 0.13)):  # The three ossification centres of a vertebra.
        canvas.paint(canvas.oval(u * long, v * short, 0.07 * long, 0.055 * long), 0.9)
    ribs = canvas.oval(0, 0, 0.9 * long, 0.9 * short) - canvas.oval(0, 0, 0.86 * long, 0.85 * short)
    canvas.paint(ribs * canvas.inside(0.35 * long - np.abs(canvas.u - 0.25 * long)), 0.8)
    points_px = {"ac": Ellipse((0, 0), (long, short), 0).transformed(canvas.to_px).axis_ends}
    return Phantom(canvas.scan(), (canvas.mm_per_px, canvas.mm_per_px), ABDOMEN, points_px)
