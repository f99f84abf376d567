"""Abnormal and hidden structures, made from normal scans."""

from collections.abc import Mapping
from dataclasses import replace

import cv2
import numpy as np
from monai.transforms import RandomizableTransform

from fetalsono.anatomy import HEAD_REGION, STRUCTURES
from fetalsono.geometry import distance, transform_points
from fetalsono.learning.samples import Sample, get_body_region, has_unlocated_fluid, limit_resolution
from fetalsono.phantom.stretch import Stretch


def _draw_soft_ellipse(
    shape: tuple[int, ...], centre: np.ndarray, radii: tuple[float, float], degrees: float
) -> np.ndarray:
    """Return a mask from 0 to 255, with a blurred edge."""
    patch = np.zeros(shape, np.uint8)
    cv2.ellipse(patch, (centre.tolist(), (2 * radii[0], 2 * radii[1]), degrees), 255, -1)
    kernel_size = max(int(min(radii) / 5), 1) * 2 + 1
    return cv2.blur(patch, (kernel_size, kernel_size))


class RandResizeStructured(RandomizableTransform):
    """Scales one labelled structure by a factor from its range in `factors`, inside a head of unchanged size.

    Stretched speckle must not predict the size, so the fraction `sham` of samples is stretched at a random position.
    Structures named in `fluid` are sometimes darkened inside, as a real wide ventricle or cistern is.
    A `skew` over 1 draws the low factors more often, so that a wide range does not thin out the likely sizes.
    """

    def __init__(
        self,
        factors: Mapping[str, tuple[float, float]],
        fluid: tuple[str, ...] = (),
        sham: float = 0.1,
        prob: float = 0.4,
        skew: float = 1,
        max_radius_px: float | None = None,
    ) -> None:
        super().__init__(prob)
        self.max_radius_px = max_radius_px
        self.factors, self.fluid, self.sham, self.skew = factors, fluid, sham, skew

    def __call__(self, data: Sample) -> Sample:
        self.randomize(None)
        if data.get("is_edited") or get_body_region(data) != HEAD_REGION or has_unlocated_fluid(data):
            return data
        names = [name for name in self.factors if name in data["calipers"]]
        if self._do_transform and names and data["framing"] and self.max_radius_px:
            data = limit_resolution(data, self.max_radius_px)
        skull = data["framing"]
        if skull is not None and self.R.rand() < self.sham:
            centre = transform_points(skull.circle_map, self.R.uniform(-0.5, 0.5, 2))
            ends = centre + np.outer([-1, 1], self.R.normal(0, 0.07 * skull.semi_axes[1], 2))
            # Not near a caliper, which it would rotate or bend.
            if all(distance([centre, other.mean(0)]) > 0.7 * skull.semi_axes[0] for other in data["calipers"].values()):
                data = self._apply_stretch(data, self._draw_stretch("aw", ends, self.R.uniform(1.3, 3), data))
        if not self._do_transform or not names or data["group"] == "phantom":
            return data
        name = names[self.R.randint(len(names))]
        minimum, maximum = self.factors[name]
        factor = minimum + (maximum - minimum) * self.R.rand() ** self.skew
        data = self._apply_stretch(data, self._draw_stretch(name, data["calipers"][name], factor, data))
        if name in self.fluid and factor > 1.3 and self.R.rand() < 0.3:
            data = self._darken_fluid(data, data["calipers"][name])
        # A widened fluid space has no mask, and may or may not be excess fluid.
        return data | {"excess_fluid": None} if name in self.fluid and factor > 1.2 else data

    def _draw_stretch(self, name: str, ends: np.ndarray, factor: float, data: Sample) -> Stretch:
        length, skull, end_tissues = distance(ends), data["framing"], STRUCTURES[name].ends or ("", "")
        scale = skull.semi_axes[0] if skull else 0.3 * data["image"].shape[-1]
        growth = min((factor - 1) * length, 0.6 * scale)
        first_fraction, within = self.R.uniform(0.3, 0.75), None
        if ends[0, 1] > ends[1, 1]:
            first_fraction = 1 - first_fraction
        if "bone" in end_tissues:
            # The bone sometimes moves too, or the network would learn only its distance from the brain.
            if self.R.rand() < 0.65:
                first_fraction = float(end_tissues[1] == "bone")
        elif skull is not None:
            inner = self.R.uniform(0.88, 0.99)
            within = replace(skull, semi_axes=(inner * skull.semi_axes[0], inner * skull.semi_axes[1]))
        reach = max(self.R.uniform(0.3, 0.85) * scale, 0.8 * abs(growth))
        falloff = self.R.uniform(0.12, 0.5) * scale
        return Stretch(ends, (growth * first_fraction, growth * (1 - first_fraction)), reach, falloff, within)

    @staticmethod
    def _apply_stretch(data: Sample, stretch: Stretch) -> Sample:
        calipers = {name: stretch.move_points(ends) for name, ends in data["calipers"].items()}
        return data | {"image": stretch.move_pixels(data["image"][0])[None], "calipers": calipers}

    def _darken_fluid(self, data: Sample, ends: np.ndarray) -> Sample:
        grey, (dx, dy), length = data["image"][0], ends[1] - ends[0], distance(ends)
        radii = (0.42 * length, self.R.uniform(0.5, 0.9) * length)
        patch = _draw_soft_ellipse(grey.shape, ends.mean(0), radii, float(np.degrees(np.arctan2(dy, dx))))
        return data | {
            "image": cv2.subtract(grey, cv2.multiply(grey, patch, scale=self.R.uniform(0.4, 0.9) / 255))[None]
        }


class RandHideStructured(RandomizableTransform):
    """Blacks out the area round one caliper point, and marks the points in that area as `hidden`."""

    def __call__(self, data: Sample) -> Sample:
        self.randomize(None)
        if not self._do_transform or not data["calipers"] or data.get("excess_fluid"):
            return data
        grey, calipers = data["image"][0], data["calipers"]
        point = list(calipers.values())[self.R.randint(len(calipers))][self.R.randint(2)]
        radius = self.R.uniform(0.2, 0.45) * (data["framing"].semi_axes[0] if data["framing"] else 0.3 * grey.shape[1])
        centre = point + self.R.uniform(-0.3, 0.3, 2) * radius
        patch = _draw_soft_ellipse(grey.shape, centre, (radius, self.R.uniform(1, 2.5) * radius), self.R.normal(0, 20))
        columns, rows = np.clip(np.rint(list(calipers.values())), 0, np.array(grey.shape[::-1]) - 1).astype(int).T
        hidden = dict(zip(calipers, (patch[rows, columns] > 200).T, strict=True))
        shaded = cv2.subtract(grey, cv2.multiply(grey, patch, scale=self.R.uniform(0.97, 1) / 255))
        return data | {"image": shaded[None], "hidden": hidden}
