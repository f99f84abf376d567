"""Tissue from other scans round the anatomy, because the labelled scans are magnified and many real ones are not."""

from collections.abc import Sequence

import cv2
import numpy as np
from monai.transforms import RandomizableTransform

from fetalsono.anatomy import ABDOMEN, FEMUR, HEAD_REGION, OTHER, OTHER_HEAD, PROFILE
from fetalsono.geometry import Ellipse, rotation, scaling, transform_points, translation
from fetalsono.inference.preprocessing import resample
from fetalsono.learning.samples import Sample, get_body_region


class RandSurroundingsd(RandomizableTransform):
    """With probability `prob`, replaces all outside the anatomy with a sector of another of `scans`.

    With probability `oblique_prob`, it also covers one end of a skull, as the face or skull base does in a coronal or
    oblique view. That sample becomes `other_head`. `samples` are the entries of `scans` before they are loaded.
    """

    def __init__(
        self, scans: Sequence[Sample], samples: Sequence[Sample], prob: float = 0.3, oblique_prob: float = 0.1
    ) -> None:
        super().__init__(prob)
        self.scans, self.oblique_prob = scans, oblique_prob
        self.indices = {
            group: [index for index, sample in enumerate(samples) if sample["group"] == group]
            for group in (OTHER, FEMUR, ABDOMEN, PROFILE)
        }

    def __call__(self, data: Sample) -> Sample:
        self.randomize(None)
        if not data["framing"] or data["group"] == "phantom" or data.get("is_magnified"):
            return data
        is_head = get_body_region(data) == HEAD_REGION
        is_oblique = is_head and self.R.rand() < self.oblique_prob
        is_oblique |= data.get("is_coronal", False)
        if self._do_transform or is_oblique:
            data = self._replace_background(data, (OTHER, FEMUR, ABDOMEN) if is_head else (OTHER,))
        return self._cover_skull_end(data) if is_oblique else data

    def _draw_tissue(self, groups: Sequence[str], data: Sample, centre: np.ndarray, radius: float) -> np.ndarray | None:
        """The middle of a random scan of `groups`, at `centre`, scaled to `radius` and to the sample's brightness."""
        indices = [index for group in groups for index in self.indices[group]]
        if not indices:
            return None
        grey, source = data["image"][0], self.scans[indices[self.R.randint(len(indices))]]["image"][0]
        zoom = 2 * radius / min(source.shape)
        from_source = scaling(self.R.choice([-zoom, zoom]), zoom) @ translation(*-np.array(source.shape[::-1]) / 2)
        tissue = resample(source, translation(*centre) @ rotation(self.R.normal(0, 0.15)) @ from_source, grey.shape)
        gain = np.percentile(grey[::4, ::4], 99) / max(np.percentile(source[::16, ::16], 99), 30)
        return tissue * np.float32(gain * self.R.uniform(0.7, 1.3))

    def _replace_background(self, data: Sample, groups: Sequence[str]) -> Sample:
        grey, framing = data["image"][0], data["framing"]
        centre = framing.centre + self.R.normal(0, (0.9, 0.3)) * framing.radius
        tissue = self._draw_tissue(groups, data, centre, max(self.R.uniform(1.6, 3) * framing.radius, 90))
        if tissue is None:
            return data
        margin, feather = self.R.uniform(1.12, 1.45), self.R.uniform(0.08, 0.3)
        opacity = np.clip((framing.compute_radius_map(grey.shape) - np.float32(margin)) / np.float32(feather), 0, 1)
        return data | {"image": (grey + opacity * (tissue - grey))[None], "has_background": True}

    def _cover_skull_end(self, data: Sample) -> Sample:
        grey, skull = data["image"][0], data["framing"]
        fluid = data["masks"].get("fluid")
        end = self.R.choice([-1, 1])
        if fluid is not None and (moments := cv2.moments(fluid))["m00"]:
            centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
            end = -np.sign(transform_points(np.linalg.inv(skull.circle_map), centroid)[0]) or end
        offset = translation(end * self.R.uniform(1, 1.3), self.R.normal(0, 0.2))
        patch = Ellipse.from_circle_map(skull.circle_map @ offset @ scaling(*self.R.uniform((0.65, 0.7), (0.95, 1.1))))
        tissue = self._draw_tissue((PROFILE, OTHER, ABDOMEN), data, np.array(patch.centre), 1.3 * patch.radius)
        if tissue is None:
            return data
        opacity = np.clip((1 - patch.compute_radius_map(grey.shape)) / np.float32(self.R.uniform(0.1, 0.3)), 0, 1)
        return data | {
            "image": (grey + opacity * (1.2 * tissue - grey))[None],
            "masks": {name: (mask * (1 - opacity)).astype(np.uint8) for name, mask in data["masks"].items()},
            "planes": (OTHER_HEAD,),
            "calipers": {},
            "is_edited": True,
            "outline_weight": 0.2,
        }
