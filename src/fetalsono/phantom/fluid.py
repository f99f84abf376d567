"""Opening a collection of fluid along the neck of a real profile.

The work is done along rays from a point inside the fetus. Tissue beyond the collection is moved outwards, not
painted over, so the scan's own skin line stays its border and nothing is cut.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from fetalsono.phantom.neck import Neck

_RAYS = 256


@dataclass(frozen=True)
class Collection:
    """Lengths are in `Neck.unit_px`. `headwards` and `rumpwards` are measured along the skin from the widest part."""

    added: float
    headwards: float = 0.9
    rumpwards: float = 1.2
    plateau: float = 2.0
    """2 is a lens; more keeps the full width for longer."""
    echo: float = 1.0
    """Brightness, against that of the scan's own translucency."""
    haze: float = 0.0
    """Patchy echoes in the fluid, against the brightness of tissue."""
    septa: int = 0
    border: float = 1.0
    """What is left of the skin line: 1 is all, 0 is nothing."""
    below_skin: bool = False
    """A negative control: amniotic fluid under an untouched neck."""
    amnion: bool = False


@dataclass(frozen=True)
class EditedProfile:
    """The new picture, padded by `corner` at its top left, with masks from 0 to 255."""

    grey: np.ndarray
    corner: tuple[int, int]
    translucency: np.ndarray
    widest: np.ndarray
    """The two borders of the translucency at the collection's widest part."""


class _Rays:
    """The borders of the neck as radii by angle, carried on round the head and down the back."""

    def __init__(self, grey: np.ndarray, neck: Neck) -> None:
        unit, middle = neck.unit_px, neck.skin[len(neck.skin) // 2]
        self.head_side = 1 if neck.thalami[0] > middle[0] else -1
        self.origin = neck.thalami - (0.25 * self.head_side * unit, 0)
        self.angles = np.linspace(-np.pi, np.pi, _RAYS)
        traced, skin = self.polar(neck.skin)
        self.span = traced[0], traced[-1]
        gap = np.interp(self.angles, traced, skin) - np.interp(self.angles, *self.polar(neck.inner))

        skull = self._trace_skull(grey, neck)
        body_end, before = (neck.skin[0], neck.skin[6]) if self.head_side > 0 else (neck.skin[-1], neck.skin[-7])
        heading = (body_end - before) / np.linalg.norm(body_end - before)
        steps = np.linspace(0.1, 3, 16)[:, None]
        back = body_end + unit * (steps * heading - 0.07 * steps**2 * (0, 1))
        angles, radii = self.polar(np.vstack([neck.skin, skull, back]))
        order = np.argsort(angles)
        self.skin = _smooth(np.interp(self.angles, angles[order], radii[order]), 1.0)
        beyond = np.maximum(self.span[0] - self.angles, self.angles - self.span[1]).clip(0)
        self.traced = np.exp(-((beyond / 0.18) ** 2))
        self.inner = self.skin - np.maximum(gap, 1) * self.traced
        steps_px = np.hypot(np.gradient(self.skin), self.skin * (self.angles[1] - self.angles[0]))
        self.slant = _smooth((steps_px / (self.skin * (self.angles[1] - self.angles[0]))).clip(1, 2.2), 4)
        self.arc = np.cumsum(steps_px) / unit

    def polar(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Angle 0 is straight down."""
        x, y = (points - self.origin).T
        return np.arctan2(x, y), np.hypot(x, y)

    def point(self, ray: int, radius: float) -> np.ndarray:
        return self.origin + radius * np.array([np.sin(self.angles[ray]), np.cos(self.angles[ray])])

    def _trace_skull(self, grey: np.ndarray, neck: Neck) -> np.ndarray:
        """Just outside the brightest smooth arc that runs from the end of the neck over the crown."""
        dx, dy = neck.skin[-1 if self.head_side > 0 else 0] - neck.thalami
        turn = np.linspace(0.08, 1, 24)
        angles = self.head_side * (self.head_side * np.arctan2(dx, dy) * (1 - turn) + 2.6 * turn)
        bulge, end = (
            axis.reshape(-1, 1) for axis in np.meshgrid(np.linspace(-0.1, 0.2, 13), np.linspace(0.75, 1.15, 17))
        )
        radii = np.hypot(dx, dy) * (1 - turn) + neck.unit_px * (end * turn + bulge * np.sin(np.pi * turn))
        directions = np.column_stack([np.sin(angles), np.cos(angles)])

        def brightness(outwards: float) -> np.ndarray:
            points = neck.thalami + (radii + outwards * neck.unit_px)[..., None] * directions
            return cv2.remap(grey, points.astype(np.float32), None, cv2.INTER_LINEAR).mean(1)  # type: ignore[call-overload]

        best = (brightness(-0.04) + brightness(-0.02) - brightness(0.04) - brightness(0.08)).argmax()
        return neck.thalami + radii[best][:, None] * directions


def _smooth(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values[None], (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)[0]


def _make_noise(rng: np.random.Generator, shape: tuple[int, ...], cell_px: tuple[float, float]) -> np.ndarray:
    coarse = rng.standard_normal((int(shape[0] / cell_px[1]) + 2, int(shape[1] / cell_px[0]) + 2), np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def _extract_speckle(grey: np.ndarray, neck: Neck, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """The grain of this scanner, round 1: tissue from above the neck, levelled and tiled."""
    unit = neck.unit_px
    left, top = np.clip(
        neck.inner[len(neck.inner) // 2] - unit * np.array([0.8, 0.95]), 0, np.array(grey.shape[::-1]) - 2
    )
    tissue = grey[int(top) : int(top + 0.75 * unit) + 1, int(left) : int(left + 1.6 * unit) + 1] + np.float32(12)
    grain = (tissue / cv2.GaussianBlur(tissue, (0, 0), 0.035 * unit)) ** np.float32(rng.uniform(0.8, 1.6))
    y, x = rng.integers(0, 2 * np.array(grain.shape)).tolist()
    return cv2.copyMakeBorder(grain, y, shape[0], x, shape[1], cv2.BORDER_REFLECT)[: shape[0], : shape[1]]


def _get_median_level(grey: np.ndarray, points: np.ndarray) -> float:
    columns, rows = np.clip(np.rint(points), 0, np.array(grey.shape[::-1]) - 1).astype(int).T
    return float(np.median(grey[rows, columns]))


def open_collection(grey: np.ndarray, neck: Neck, collection: Collection, rng: np.random.Generator) -> EditedProfile:
    unit = neck.unit_px
    fluid_level = _get_median_level(grey, (neck.inner + neck.skin) / 2)
    skin_level = _get_median_level(grey, neck.skin + np.array([0, 0.025 * unit]))
    tissue_level = max(_get_median_level(grey, neck.inner - np.array([0, 0.2 * unit])), fluid_level + 15)
    rays = _Rays(grey, neck)

    # Real collections are widest at the nape: under the back of the brain, on the side of the body.
    nape = np.clip(-rays.head_side * rng.uniform(-0.05, 0.4), *np.percentile(rays.span, [25, 75]))
    widest = int(np.abs(rays.angles - nape).argmin())
    headwards = (rays.arc - rays.arc[widest]) * rays.head_side
    position = np.abs(headwards) / np.where(headwards > 0, collection.headwards, collection.rumpwards)
    profile = (1 - position.clip(0, 1) ** collection.plateau) ** 1.6 * (1 + _smooth(rng.normal(0, 0.25, _RAYS), 7))
    added = collection.added * unit * profile / profile[widest] * rays.slant
    # Taut skin has no corners, whatever the shape of the bone under it.
    taut = _smooth(rays.skin + added, 1 + 6 * max(collection.added, 0)) - rays.skin
    added += (added / (0.15 * unit)).clip(0, 1) * (np.maximum(taut, 0.5 * added) - added)
    if collection.below_skin:
        start = rays.skin + rng.uniform(0.06, 0.09) * unit * rays.slant
        end = start + 0.02 * unit
    else:
        quarter = (rays.skin - rays.inner) / 4
        start, end = rays.inner + quarter, rays.skin - quarter + 0.5
    added = np.maximum(added, -0.8 * (end - start))

    padding_px = int(max(collection.added, 0) * unit * rng.uniform(0.5, 1.1))
    side = padding_px if collection.headwards > 1.5 else 0
    corner = (side if rays.head_side < 0 else 0, 0)
    y, x = np.indices((grey.shape[0] + padding_px, grey.shape[1] + side), np.float32)
    x -= np.float32(corner[0] + rays.origin[0])
    y -= np.float32(rays.origin[1])
    radius = np.sqrt(x * x + y * y) + np.float32(1e-3)
    ray = ((np.arctan2(x, y) + np.float32(np.pi)) * np.float32((16 * _RAYS - 1) / (2 * np.pi))).astype(np.intp)

    def interpolate_rays(by_ray: np.ndarray) -> np.ndarray:
        fine = np.interp(np.linspace(0, _RAYS - 1, 16 * _RAYS), np.arange(_RAYS), by_ray)
        return fine.astype(np.float32).take(ray, mode="clip")

    depth, width, growth = (
        radius - interpolate_rays(start),
        interpolate_rays(end - start + added),
        interpolate_rays(added),
    )
    across = depth / width
    shrink = 1 - growth * across.clip(0, 1) / radius
    source_x, source_y = x * shrink + np.float32(rays.origin[0]), y * shrink + np.float32(rays.origin[1])
    picture = cv2.remap(grey, source_x, source_y, cv2.INTER_LINEAR).astype(np.float32)

    # What was stretched is replaced by fresh speckle, so that streaks are no cue for the edit.
    grain = _extract_speckle(grey, neck, picture.shape, rng)
    patches = _make_noise(rng, picture.shape, (unit / rng.uniform(1, 3), unit / rng.uniform(3, 7)))
    fluid = collection.echo * fluid_level * (1 + 0.15 * patches) + collection.haze * tissue_level * (
        0.6 + 0.45 * patches
    ).clip(0, 1.4)
    fluid *= min(1, 0.6 * tissue_level / (collection.echo * fluid_level + 0.6 * collection.haze * tissue_level + 1e-3))
    fluid += rng.uniform(0, 0.5) * tissue_level * np.exp(-depth.clip(0) / np.float32(rng.uniform(0.02, 0.08) * unit))
    for _ in range(collection.septa):
        lengthwise = rng.random() < 0.3
        if lengthwise:
            off = (across - np.float32(rng.uniform(0.25, 0.75)) + 0.03 * patches) * width
        else:
            foot = rng.uniform(-0.6 * collection.rumpwards, 0.6 * collection.headwards)
            off = (interpolate_rays(headwards - foot) + 0.015 * patches) * unit + np.float32(rng.normal(0, 0.5)) * depth
        thickness = np.float32(rng.uniform(0.02, 0.04 if lengthwise else 0.07) * unit)
        fluid += (
            rng.uniform(0.4, 1.1) * tissue_level * (0.8 + 0.5 * patches).clip(0) / (1 + (off / thickness) ** 2) ** 2
        )
    fluid = cv2.blur(fluid.astype(np.float32), (int(unit / 18) | 1, 1))
    opened = (growth / np.float32(0.06 * unit)).clip(0, 1)
    softness = np.float32(rng.uniform(0.015, 0.035) * unit + 0.05 * unit * (1 - collection.border))
    picture += opened * (np.minimum(depth, width - depth) / softness + 0.6).clip(0, 1) * (fluid * grain - picture)

    # Past the traced stretch there is no skin line to move, so one is drawn: brightest where it faces the probe.
    drawn = np.full(_RAYS, float(collection.amnion)) if collection.below_skin else 1 - rays.traced
    facing = 0.45 + 0.55 * np.cos(rays.angles) ** 2
    off_skin = (depth - width - np.float32(0.03 * unit)) / np.float32(rng.uniform(0.035, 0.065) * unit)
    on_skin = opened / (1 + off_skin**2) ** 2
    line = rng.uniform(0.6, 1) * skin_level * grain * interpolate_rays(facing)
    picture += on_skin * interpolate_rays(drawn) * (line - picture).clip(0)
    fading = np.float32(1 - collection.border) * (1 + 0.4 * patches).clip(0, 1.2)
    picture -= (2 * on_skin).clip(0, 1) * fading.clip(0, 1) * (picture - 0.8 * tissue_level * grain).clip(0)

    skin = rays.skin if collection.below_skin else rays.skin + added
    inside = (np.minimum(radius - interpolate_rays(rays.inner), interpolate_rays(skin) - radius) + 0.5).clip(0, 1)
    in_span = (rays.angles >= rays.span[0]) & (rays.angles <= rays.span[1])
    inside *= interpolate_rays(in_span | (skin - rays.skin > 0.03 * unit))
    ends = np.array([rays.point(widest, rays.inner[widest]), rays.point(widest, skin[widest])]) + corner
    return EditedProfile(picture.clip(0, 255).astype(np.uint8), corner, (255 * inside).astype(np.uint8), ends)
