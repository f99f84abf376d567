"""Random polygons in head coordinates.

The skull is the unit circle. `u` increases towards the occiput, and `v` away from the probe. A polygon is an array of
shape (vertex_count, 2).
"""

import numpy as np

from fetalsono.geometry import rotation

_ANGLES = np.linspace(0, 2 * np.pi, 40, endpoint=False)
_HARMONICS = np.arange(2, 8)[:, None]
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])


def make_oval(
    rng: np.random.Generator, centre: object, radii: object, roughness: float = 0.08, angle: float = 0
) -> np.ndarray:
    """An ellipse whose radius varies by about the fraction `roughness`."""
    amplitudes, phases = rng.normal(0, roughness, _HARMONICS.shape), rng.uniform(0, 2 * np.pi, _HARMONICS.shape)
    radius = 1 + (amplitudes / (_HARMONICS - 1) ** 0.8 * np.cos(_HARMONICS * _ANGLES + phases)).sum(0)
    return (_CIRCLE * radius[:, None] * np.asarray(radii)) @ rotation(angle)[:2, :2].T + np.asarray(centre)


def clip_to_skull(polygon: np.ndarray, max_radius: float) -> np.ndarray:
    return polygon * np.minimum(max_radius / (np.hypot(*polygon.T) + 1e-9), 1)[:, None]


def mirror_polygon(polygon: np.ndarray) -> np.ndarray:
    """The same shape in the other hemisphere."""
    return polygon * (1, -1)


def make_ventricle(rng: np.random.Generator, atrium: np.ndarray, max_radius: float) -> np.ndarray:
    """A lateral ventricle in the far hemisphere, whose walls pass through the two points `atrium` (medial first)."""
    (medial_u, medial_v), (lateral_u, lateral_v) = atrium
    width, atrium_u = lateral_v - medial_v, (medial_u + lateral_u) / 2
    slope = (medial_u - lateral_u) / width
    behind = min(rng.uniform(0.2, 0.45) + 0.15 * width, max_radius - atrium_u)
    ahead = min(rng.uniform(0.3, 0.8) + rng.uniform(0, 1.2) * width, max_radius + atrium_u)
    # From 1 at the occipital horn to -1 at the frontal horn.
    position = np.cos(np.linspace(0, np.pi, 36))
    is_behind = position > 0
    offset_u = position * np.where(is_behind, behind, ahead)
    roundness = np.sqrt(1 - np.abs(position) ** np.where(is_behind, rng.uniform(1.8, 4), rng.uniform(2, 5)))
    narrowing = np.where(is_behind, rng.uniform(-0.1, 0.5), rng.uniform(0, 0.8)) * np.abs(position) ** 1.6
    centre_v = (medial_v + lateral_v) / 2 + slope * offset_u - rng.uniform(0, 0.5) * (offset_u * is_behind) ** 2
    walls = []
    for side in (-1, 1):
        ripple = rng.normal(0, 0.12) * np.sin(position * rng.uniform(3, 7)) * np.abs(position)
        wall_v = centre_v + side * width / 2 * roundness * (1 - narrowing + ripple)
        walls.append(np.column_stack([atrium_u + offset_u, np.maximum(wall_v, 0.025)])[::side])
    return clip_to_skull(np.vstack(walls), max_radius)


def make_hemisphere(rng: np.random.Generator, centre_u: float, radii: tuple[float, float], gap: float) -> np.ndarray:
    """A rounded half oval in the far hemisphere, whose flat side is `gap` from the midline."""
    polygon = make_oval(rng, (centre_u, rng.uniform(0.1, 0.45) * radii[1]), (radii[0], 0.75 * radii[1]), 0.05)
    polygon[:, 1] = gap + np.logaddexp(0, 25 * (polygon[:, 1] - gap)) / 25
    return polygon


def make_wedge(rng: np.random.Generator, apex: np.ndarray, base: np.ndarray, half_width: float) -> np.ndarray:
    """From `apex` to `base`, widening as a cone, a dome or a keyhole."""
    position = np.linspace(0, 1, 16)[:, None]
    axis = base - apex
    normal = np.array([-axis[1], axis[0]]) / (np.hypot(*axis) + 1e-9)
    neck = rng.uniform(0.05, 0.35) * np.sqrt(np.minimum(8 * position, 1))
    sides = [
        apex
        + axis * position
        + side * normal * half_width * rng.uniform(0.85, 1.15) * np.maximum(position**power, neck)
        for power in [np.exp(rng.uniform(-1.2, 0.9))]
        for side in (1, -1)
    ]
    return np.vstack([sides[0], base + 0.3 * axis, sides[1][::-1]])
