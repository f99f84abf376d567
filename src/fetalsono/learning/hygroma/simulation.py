"""Simulated thick translucencies and hygromas, and the control edits that give the negatives the same artefacts."""

from collections.abc import Mapping

import cv2
import numpy as np
from monai.transforms import RandomizableTransform

from fetalsono.geometry import translation
from fetalsono.learning.samples import Sample, transform_labels
from fetalsono.phantom.fluid import Collection, open_collection

# Widths, divided by the distance from the thalami to the neck. Most normals trace under the first, and the
# training split's borderline scans round the gap between the two.
NORMAL_WIDTH = 0.145
THICK_WIDTH = 0.2

TARGETS = {
    "untouched": 0.0,
    "sham": 0.0,
    "below_skin": 0.0,
    "borderline": None,
    "thick": 1.0,
    "large": 1.0,
    "septated": 1.0,
    "ill_bordered": 1.0,
    "down_the_back": 1.0,
    "round_the_head": 1.0,
}


def draw_collection(kind: str, own_width: float, rng: np.random.Generator) -> Collection:
    """A random collection of one of the kinds in `TARGETS`, for a neck whose translucency is `own_width` already."""
    uniform = rng.uniform
    if kind == "untouched":
        return Collection(0)
    if kind in ("sham", "borderline", "thick"):
        bounds = {"sham": (0.06, NORMAL_WIDTH), "borderline": (NORMAL_WIDTH, THICK_WIDTH), "thick": (THICK_WIDTH, 0.4)}
        width = np.exp(uniform(*np.log(bounds[kind])))
        haze = uniform(0, 0.45) * (rng.random() < 0.4)
        return Collection(
            width - own_width, uniform(0.6, 1.4), uniform(0.7, 2.2), uniform(1.7, 3.5), uniform(0.5, 1.2), haze
        )
    if kind == "below_skin":
        amnion = rng.random() < 0.35
        added = np.exp(uniform(np.log(0.06), np.log(0.45 if amnion else 0.9)))
        reach = uniform(0.8, 3), uniform(0.9, 3)
        haze = uniform(0, 0.4) * (rng.random() < 0.25)
        return Collection(added, *reach, uniform(1.7, 4), uniform(0.2, 1.1), haze, below_skin=True, amnion=amnion)

    def draw_feature(feature: str, probability: float) -> bool:
        return kind == feature or rng.random() < probability

    width = np.exp(uniform(np.log(0.32), np.log(1.15)))
    ill_bordered = draw_feature("ill_bordered", 0.25)
    return Collection(
        added=width - own_width,
        headwards=uniform(2.2, 4) if draw_feature("round_the_head", 0.2) else uniform(0.8, 1.5) + 0.3 * width,
        rumpwards=uniform(2.5, 4.5) if draw_feature("down_the_back", 0.3) else uniform(0.9, 1.8) + 0.5 * width,
        plateau=uniform(1.5, 3.5),
        echo=uniform(0.15, 1.1),
        haze=uniform(0.1, 0.65) if ill_bordered or rng.random() < 0.3 else 0,
        septa=int(rng.integers(1, 5)) if draw_feature("septated", 0.3) else 0,
        border=uniform(0.05, 0.6) if ill_bordered else uniform(0.7, 1),
    )


class RandHygromad(RandomizableTransform):
    """Edits a normal profile whose `neck` is traced, by a kind drawn from `shares`, and sets its `hygroma` target.

    Adds the masks `translucency` and `head`. With probability `traces`, in either class, it simulates the marks that
    wiped calipers leave. Samples with no traced neck pass through.
    """

    def __init__(self, shares: Mapping[str, float], traces: float = 0.5) -> None:
        super().__init__()
        self.kinds, self.probabilities = list(shares), np.array(list(shares.values())) / sum(shares.values())
        self.traces = traces

    def __call__(self, data: Sample) -> Sample:
        neck = data.get("neck")
        if neck is None:
            return data
        rng = np.random.default_rng(self.R.randint(2**31))
        kind = str(rng.choice(self.kinds, p=self.probabilities))
        collection = draw_collection(kind, neck.width_px / neck.unit_px, rng)
        opened = open_collection(data["image"][0], neck, collection, rng)
        neck = neck.transformed(translation(*opened.corner))
        data = transform_labels(data, translation(*opened.corner))
        if rng.random() < self.traces:
            _draw_caliper_traces(opened.grey, opened.widest, neck.unit_px, rng)
        masks = {
            "translucency": opened.translucency,
            "head": _draw_head_disc(opened.grey.shape, neck.thalami, neck.unit_px),
        }
        # A straight lower edge, as a real image has, in place of the one that the edit bent.
        inner_row, skin_row = opened.widest[:, 1]
        lowest = skin_row + 0.08 * neck.unit_px - 0.3 * max(skin_row - inner_row - 0.4 * neck.unit_px, 0)
        rows = int(lowest + rng.exponential(0.5 * neck.unit_px))
        return data | {
            "image": opened.grey[None, :rows],
            "kind": kind,
            "hygroma": TARGETS[kind],
            "calipers": data["calipers"] | {"nt": opened.widest},
            "masks": {name: mask[:rows] for name, mask in masks.items()},
        }


class RandHideNeckd(RandomizableTransform):
    """Crops the image above the neck, or puts the neck in deep shadow."""

    def __call__(self, data: Sample) -> Sample:
        self.randomize(None)
        if not self._do_transform or "nt" not in data["calipers"]:
            return data
        grey = data["image"][0]
        rows = max(int(data["calipers"]["nt"][0, 1] * self.R.uniform(0.7, 0.93)), 16)
        fade_rows = self.R.choice([1, 0.3 * rows])
        gain = np.clip((rows - np.arange(len(grey))) / fade_rows, self.R.choice([0, 0.02]), 1)[:, None]
        row_count = rows if self.R.rand() < 0.5 else len(grey)
        return data | {
            "image": (grey * gain).astype(np.uint8)[None, :row_count],
            "hidden": {"nt": np.ones(2, bool)},
            "masks": {"translucency": np.zeros_like(grey[:row_count])},
        }


def _draw_head_disc(shape: tuple[int, ...], centre: np.ndarray, radius: float) -> np.ndarray:
    """Half the unit, so that the whole disc is in the image. Finding it makes a network learn the fetus's size."""
    return cv2.circle(np.zeros(shape, np.uint8), np.rint(centre).astype(int).tolist(), round(radius / 2), 255, -1)


def _draw_caliper_traces(grey: np.ndarray, ends: np.ndarray, unit_px: float, rng: np.random.Generator) -> None:
    ends = ends + np.array([rng.normal(0, 0.08 * unit_px), 0])
    overlay = np.zeros(grey.shape, np.uint8)
    for x, y in np.rint(ends).astype(int).tolist():
        cv2.drawMarker(overlay, (x, y), 255, cv2.MARKER_CROSS, int(rng.uniform(0.04, 0.09) * unit_px) + 1)
    for x, y in np.rint(np.linspace(ends[0], ends[1], 6)).astype(int).tolist():
        cv2.circle(overlay, (x, y), 0, 160)
    rows, columns = np.nonzero(overlay)
    opacity = overlay[rows, columns] / 255 * rng.uniform(0.3, 1, len(rows))
    grey[rows, columns] = grey[rows, columns] * (1 - opacity) + opacity * rng.choice([10, 10, 40, 110])
