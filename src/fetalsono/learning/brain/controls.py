"""Negative controls: edits of normal heads with the anomalies' drawing operations, so that editing is no cue."""

import cv2
import numpy as np

from fetalsono.anatomy import OTHER_HEAD
from fetalsono.learning.brain.anomalies import Edit, Head, draw_choroid
from fetalsono.learning.brain.canvas import BrainCanvas
from fetalsono.learning.brain.shapes import clip_to_skull, make_oval, make_ventricle


def redraw_normal_fluid(canvas: BrainCanvas, head: Head) -> Edit:
    """The ventricle or the cisterna magna at its own size, or else a cavum or a small cyst."""
    rng, atrium = canvas.rng, head.get_atrium()
    if atrium is not None and (width := atrium[1, 1] - atrium[0, 1]) > 0.05 and rng.random() < 0.8:
        canvas.draw_fluid([make_ventricle(rng, atrium, 0.85)], is_excess=False)
        draw_choroid(canvas, head, atrium, width * rng.uniform(0.65, 1))
    elif "cms" in head.calipers and rng.random() < 0.7:
        vermis, bone = head.calipers["cms"]
        radii = (np.hypot(*(bone - vermis)), rng.uniform(0.15, 0.3))
        cistern = make_oval(rng, bone, radii, 0.03, np.arctan2(bone[1], bone[0]))
        canvas.draw_fluid([clip_to_skull(cistern, float(np.hypot(*bone)))], is_excess=False, wall_prob=0.5)
    else:
        centre = rng.uniform((-0.55, -0.3), (0, 0.3)) * (1, rng.random() < 0.5)
        canvas.draw_fluid([make_oval(rng, centre, rng.uniform((0.04, 0.03), (0.13, 0.09)))], is_excess=False)
    return Edit(head.calipers)


def darken_brain(canvas: BrainCanvas, head: Head) -> Edit:
    """Parenchyma as dark as fluid, as at a low gain, in which the specular echoes remain."""
    rng = canvas.rng
    background = cv2.GaussianBlur(
        np.minimum(canvas.pixels, canvas.bright_level), (0, 0), rng.uniform(2, 5) * canvas.unit_px
    )
    weight = np.clip(canvas.make_smooth_field(0.4, 1.1, 4), 0, 1) * np.clip(6 * (0.93 - canvas.radius_map), 0, 1)
    loss = np.minimum(np.maximum(background - canvas.fluid_level, 0), 1.2 * canvas.brain_level) * weight
    canvas.pixels = np.maximum(canvas.pixels - loss, np.minimum(canvas.pixels, canvas.fluid_level))
    return Edit(head.calipers)


def cast_shadow(canvas: BrainCanvas, head: Head) -> Edit:
    """An acoustic shadow from the skull, or attenuation of the near hemisphere."""
    rng = canvas.rng
    if rng.random() < 0.5:
        polygon = make_oval(rng, (rng.normal(0, 0.2), -0.55), (0.85, rng.uniform(0.3, 0.5)))
    else:
        polygon = make_oval(
            rng, (rng.uniform(-0.9, 0.9), 0.3), (rng.uniform(0.06, 0.25), 1.5), 0.02, rng.normal(0, 0.2)
        )
    canvas.pixels *= 1 - np.float32(rng.uniform(0.4, 0.85)) * canvas.rasterise([polygon], rng.uniform(2.5, 5))
    return Edit(head.calipers)


def add_tissue(canvas: BrainCanvas, head: Head) -> Edit:
    """Displaced brain, with the bright patches that anomalies have, and no fluid."""
    rng = canvas.rng
    patch = make_oval(
        rng, rng.uniform(-0.55, 0.55, 2), rng.uniform((0.08, 0.02), (0.3, 0.12)), 0.15, rng.normal(0, 0.6)
    )
    if rng.random() < 0.5:
        canvas.displace_tissue([patch], rng.uniform(0.03, 0.1))
    canvas.draw_tissue([clip_to_skull(patch, 0.9)], rng.uniform(0.3, 1.3))
    return Edit()


def obscure_landmarks(canvas: BrainCanvas, head: Head) -> Edit:
    """A brain of uniform speckle, as in a view above the ventricles or through an ossified skull."""
    rng = canvas.rng
    brain = clip_to_skull(make_oval(rng, (0, 0), (0.95, 0.95)), 0.9)
    brightness = (canvas.brain_level - canvas.fluid_level) / (canvas.bright_level - canvas.fluid_level)
    canvas.draw_tissue([brain], max(brightness, 0.2) * rng.uniform(1, 1.6), rng.uniform(0.1, 0.7))
    return Edit({}, (OTHER_HEAD,), has_landmarks=False)
