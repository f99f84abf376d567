"""The simulated anomalies. Each function paints one into a `BrainCanvas`, and returns the labels that it changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from fetalsono.anatomy import OTHER_HEAD, TRANSVENTRICULAR
from fetalsono.learning.brain.canvas import BrainCanvas
from fetalsono.learning.brain.shapes import (
    clip_to_skull,
    make_hemisphere,
    make_oval,
    make_ventricle,
    make_wedge,
    mirror_polygon,
)


@dataclass(frozen=True)
class Head:
    """What is known of the head before the edit. `calipers` are in head coordinates."""

    calipers: Mapping[str, np.ndarray]
    short_semi_axis_mm: float

    def get_atrium(self) -> np.ndarray | None:
        """The `aw` points, medial first, if they lie in the far hemisphere."""
        ends = self.calipers.get("aw")
        return ends[np.argsort(ends[:, 1])] if ends is not None and ends[:, 1].min() > 0 else None


@dataclass(frozen=True)
class Edit:
    calipers: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Those that are valid after the edit, in head coordinates."""
    extra_planes: tuple[str, ...] = ()
    """Planes that the image may now be, besides its own."""
    has_landmarks: bool = True
    """Without them the image is one of `extra_planes` only, and all but `calipers` are absent."""
    is_coronal: bool = False


def draw_choroid(canvas: BrainCanvas, head: Head, atrium: np.ndarray, thickness: float) -> None:
    """A choroid plexus of normal `thickness`, fixed in front of `atrium` and hanging towards its lateral wall."""
    rng, width = canvas.rng, atrium[1, 1] - atrium[0, 1]
    tip = atrium[1] + (rng.uniform(-0.22, 0.1), -thickness * rng.uniform(0.45, 0.7))
    drop = rng.uniform(0, 1) * max(width - thickness, 0)
    root = tip - (rng.uniform(0.25, 0.5) * (1 - min(drop, 0.6)), drop)
    (du, dv), half_length = tip - root, np.hypot(*(tip - root)) / 2 + thickness / 5
    polygon = make_oval(rng, (root + tip) / 2, (half_length, thickness / 2), rng.uniform(0.05, 0.2), np.arctan2(dv, du))
    polygon = clip_to_skull(polygon, 0.9)
    if (own_atrium := head.get_atrium()) is not None and rng.random() < 0.45:
        canvas.copy_tissue(polygon, own_atrium.mean(0) - (0.12, 0), np.arctan2(dv, du))
    else:
        glomus = clip_to_skull(make_oval(rng, tip, thickness * rng.uniform(0.3, 0.65, 2), 0.15), 0.88)
        canvas.draw_tissue([polygon, glomus][: rng.integers(1, 3)], rng.uniform(0.4, 1.25), rng.uniform(0.2, 0.6))


def _draw_falx(canvas: BrainCanvas) -> None:
    rng = canvas.rng
    radii = (rng.uniform(0.45, 0.9), rng.uniform(0.01, 0.03))
    falx = make_oval(rng, (rng.normal(0.1, 0.15), 0), radii, 0.15, rng.normal(0, 0.03))
    canvas.draw_tissue([clip_to_skull(falx, 0.92)], rng.uniform(0.6, 1.7), 0.6)


def simulate_ventriculomegaly(canvas: BrainCanvas, head: Head) -> Edit:
    """An atrium of 10.5 mm or more, on the far side or on both."""
    rng, own_atrium = canvas.rng, head.get_atrium()
    atrium_u, medial_v = own_atrium[0] if own_atrium is not None else rng.uniform((0.25, 0.15), (0.5, 0.35))
    atrium_u, max_radius = float(np.clip(atrium_u + rng.normal(0, 0.03), 0.12, 0.58)), rng.uniform(0.84, 0.93)
    max_v = np.sqrt(max_radius**2 - atrium_u**2)
    width = min((10.5 + rng.exponential(4.5)) / head.short_semi_axis_mm, max_v - 0.04)
    medial_v = float(np.clip(medial_v - rng.uniform(0.05, 0.55) * width, 0.035, max_v - width))
    slope = rng.uniform(-0.03, 0.25) * min(medial_v / 0.2, 1)
    atrium = np.array([[atrium_u + slope * width / 2, medial_v], [atrium_u - slope * width / 2, medial_v + width]])
    polygons = [make_ventricle(rng, atrium, max_radius)]
    if is_bilateral := rng.random() < 0.25 + 0.8 * width:
        near_atrium = atrium - [(0, 0), (0, width * rng.uniform(0, 0.35))]
        polygons.append(mirror_polygon(make_ventricle(rng, near_atrium, max_radius)))
    if rng.random() < 0.5:
        canvas.displace_tissue(polygons, rng.uniform(0.03, 0.12))
    if rng.random() < 0.2:  # Dilated frontal horns, or a dilated third ventricle.
        horn = make_oval(
            rng, rng.uniform((-0.6, 0.12), (-0.4, 0.22)), rng.uniform((0.12, 0.07), (0.22, 0.14)), 0.1, -0.4
        )
        third = make_oval(rng, (rng.uniform(-0.15, 0.05), 0), rng.uniform((0.08, 0.04), (0.16, 0.09)))
        polygons += [horn, mirror_polygon(horn)] if rng.random() < 0.6 else [third]
    canvas.draw_fluid(polygons, wall_prob=0.93)
    if medial_v < 0.1 and rng.random() < 0.7:
        _draw_falx(canvas)
    thickness = min(rng.uniform(3, 7.5) / head.short_semi_axis_mm, 0.62 * width)
    if rng.random() < 0.8:
        draw_choroid(canvas, head, atrium, thickness)
    if is_bilateral and rng.random() < 0.5:
        draw_choroid(canvas, head, atrium - (0, medial_v + width + 0.03), thickness)
    return Edit({"aw": atrium}, (TRANSVENTRICULAR,))


def simulate_hydrocephalus(canvas: BrainCanvas, head: Head) -> Edit:
    """Two ventricles that fill the skull on either side of the falx, in an axial or a coronal view."""
    rng = canvas.rng
    is_coronal = rng.random() < 0.45
    centre_u, length = rng.uniform((0.15, 0.3), (0.45, 0.6)) if is_coronal else rng.uniform((-0.05, 0.65), (0.15, 0.9))
    max_radius, gap, depth = rng.uniform(0.8, 0.94), rng.uniform(0.015, 0.08), rng.uniform(0.5, 0.95)
    far, near = (clip_to_skull(make_hemisphere(rng, centre_u, (length, depth), gap), max_radius) for _ in range(2))
    canvas.draw_fluid([far, mirror_polygon(near)], wall_prob=0.75)
    if rng.random() < 0.85:
        _draw_falx(canvas)
    atrium_u = centre_u - 0.3 * length if is_coronal else rng.uniform(0.2, 0.35)
    lateral = far[far[:, 1] > far[:, 1].mean()]
    lateral = lateral[np.argsort(lateral[:, 0])]
    atrium = np.array([[atrium_u, gap], [atrium_u, np.interp(atrium_u, *lateral.T)]])
    for shift in (0, atrium[1, 1] + 0.03):
        if rng.random() < 0.65:
            draw_choroid(canvas, head, atrium - (0, shift), rng.uniform(0.09, 0.24))
    if is_coronal:
        return Edit({}, (OTHER_HEAD,), has_landmarks=False, is_coronal=True)
    return Edit({"aw": atrium}, (TRANSVENTRICULAR, OTHER_HEAD), has_landmarks=False)


def simulate_monoventricle(canvas: BrainCanvas, head: Head) -> Edit:
    """One cavity across the midline: a crescent round fused thalami, or hydranencephaly."""
    rng = canvas.rng
    centre_u = rng.uniform(-0.4, 0.4)
    radii = (rng.uniform(0.55, 1.1) - 0.7 * abs(centre_u), rng.uniform(0.5, 0.95))
    canvas.draw_fluid([clip_to_skull(make_oval(rng, (centre_u, 0), radii), rng.uniform(0.75, 0.94))], wall_prob=0.6)
    if rng.random() < 0.8:
        thalami_u, thalami_radii = (
            centre_u - np.sign(centre_u) * radii[0] * rng.uniform(0.2, 0.9),
            rng.uniform(0.13, 0.3, 2),
        )
        lobes = [make_oval(rng, (thalami_u, side * 0.6 * thalami_radii[1]), thalami_radii) for side in (1, -1)]
        canvas.draw_tissue([clip_to_skull(lobe, 0.9) for lobe in lobes], rng.uniform(0.25, 0.9), 0.5)
    for _ in range(rng.integers(0, 3)):
        remnant = make_oval(
            rng, rng.normal(0, 0.3, 2), rng.uniform((0.1, 0.03), (0.3, 0.12)), 0.2, rng.uniform(0, np.pi)
        )
        canvas.draw_tissue([clip_to_skull(remnant, 0.9)], rng.uniform(0.4, 1.3), 0.5)
    return Edit({}, (OTHER_HEAD,), has_landmarks=False, is_coronal=rng.random() < 0.4)


def simulate_cyst(canvas: BrainCanvas, head: Head) -> Edit:
    """A round cyst with a wall, on the midline or in a hemisphere."""
    rng = canvas.rng
    radius = np.exp(rng.uniform(np.log(0.17), np.log(0.55)))
    centre = rng.uniform((-0.5, -0.35), (0.65, 0.5)) * (1, rng.random() < 0.55)
    radii = radius * rng.uniform((0.65, 0.85), (1.1, 1.2))
    polygons = [clip_to_skull(make_oval(rng, centre, radii, rng.uniform(0.02, 0.13), rng.normal(0, 0.5)), 0.93)]
    if rng.random() < 0.6:
        canvas.displace_tissue(polygons, rng.uniform(0.2, 0.5) * radius)
    canvas.draw_fluid(polygons, wall_prob=0.9)
    return Edit({}, (OTHER_HEAD,) if radius > 0.33 else ())


def simulate_porencephaly(canvas: BrainCanvas, head: Head) -> Edit:
    """Irregular cavities or a cleft that reach the skull, with bright remnants of tissue."""
    rng = canvas.rng
    angle = rng.uniform(0, np.pi) * rng.choice([1, 1, 1, -1])
    direction = np.array([np.cos(angle), np.sin(angle)])
    if rng.random() < 0.3:
        polygons = [make_wedge(rng, direction * rng.uniform(0, 0.3), direction, rng.uniform(0.3, 0.65))]
    else:
        centres = direction * rng.uniform(0.35, 0.65) + rng.normal(0, (0.28, 0.12), (rng.integers(1, 5), 2))
        polygons = [make_oval(rng, centre, rng.uniform(0.2, 0.42, 2), 0.18) for centre in centres]
    canvas.draw_fluid([clip_to_skull(polygon, rng.uniform(0.88, 0.94)) for polygon in polygons], wall_prob=0.7)
    for _ in range(rng.integers(0, 3)):
        centre, radii = direction * 0.4 + rng.normal(0, 0.22, 2), rng.uniform((0.08, 0.03), (0.22, 0.08))
        canvas.draw_tissue(
            [clip_to_skull(make_oval(rng, centre, radii, 0.2, rng.uniform(0, np.pi)), 0.9)], rng.uniform(0.6, 1.4)
        )
    return Edit({}, (OTHER_HEAD,))


def simulate_posterior_fossa_fluid(canvas: BrainCanvas, head: Head) -> Edit:
    """A mega cisterna magna behind an intact cerebellum, or a cyst that opens between its hemispheres."""
    rng = canvas.rng
    vermis, bone = head.calipers.get("cms", np.array([[0.76, 0], [0.92, 0]]))
    direction, max_radius = bone / np.hypot(*bone), float(np.hypot(*bone))
    depth = max(np.hypot(*(bone - vermis)) + 0.1, (11 + rng.exponential(4)) / (1.25 * head.short_semi_axis_mm))
    apex = bone - direction * min(depth, 0.75)
    half_width, angle = rng.uniform(0.3, 0.62), np.arctan2(direction[1], direction[0])
    is_cistern = rng.random() < 0.5
    if is_cistern:
        polygon = make_oval(rng, bone, (np.hypot(*(bone - apex)), 1.15 * half_width), 0.03, angle)
    else:
        polygon = make_wedge(rng, apex, bone, half_width)
    polygon = clip_to_skull(polygon, max_radius)
    # The cerebellum is pushed forwards, so that it stays in view in front of the fluid.
    canvas.shift_tissue(vermis, (apex - vermis) * (1 if is_cistern else rng.uniform(0.2, 0.7)), max_radius)
    canvas.draw_fluid([polygon], wall_prob=0.5)
    if rng.random() < 0.35:  # A septum of Blake's pouch.
        septum = make_oval(
            rng, (apex + bone) / 2 + rng.normal(0, 0.05, 2), (depth / 2.2, 0.012), 0.1, angle + rng.normal(0, 0.3)
        )
        canvas.draw_tissue([septum], rng.uniform(0.3, 0.9), 0.6)
    return Edit({"cms": np.array([apex, bone])} if is_cistern and "cms" in head.calipers else {})
