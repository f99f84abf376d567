"""Elastic deformation and cropping of a sample that has been resampled to the network's input."""

import cv2
import numpy as np
from monai.transforms import RandomizableTransform

from fetalsono.anatomy import OUTLINES
from fetalsono.geometry import Ellipse
from fetalsono.learning.samples import Sample

_KNOT_COUNTS = (4, 5)


class RandBendd(RandomizableTransform):
    """Displaces the image smoothly by about `spread_px`. A labelled outline stays fixed, so it remains an ellipse."""

    def __init__(self, prob: float = 0.5, spread_px: float = 3) -> None:
        super().__init__(prob)
        self.spread_px = spread_px

    def __call__(self, data: Sample) -> Sample:
        self.randomize(None)
        if not self._do_transform:
            return data
        grey = data["image"][0]
        knots = self.R.normal(0, self.spread_px * self.R.uniform(0.5, 1.5), (*_KNOT_COUNTS, 2)).astype(np.float32)
        displacement = cv2.resize(knots, grey.shape[::-1], interpolation=cv2.INTER_CUBIC)
        outlines = {name: data[name] for name in OUTLINES if data[name]}
        if data.get("outline_weight", 1) < 1:
            data = data | {
                name: Ellipse.fit(_displace_points(one.sample_outline(16), displacement))
                for name, one in outlines.items()
            }
        else:
            for outline in outlines.values():
                displacement *= np.clip(2 * (0.92 - outline.compute_radius_map(grey.shape)), 0, 1)[..., None]
        rows, columns = np.indices(grey.shape, np.float32)
        source = columns + displacement[..., 0], rows + displacement[..., 1]
        return data | {
            "image": cv2.remap(grey, *source, cv2.INTER_LINEAR)[None],
            "calipers": {name: _displace_points(ends, displacement) for name, ends in data["calipers"].items()},
            "masks": {name: cv2.remap(mask, *source, cv2.INTER_LINEAR) for name, mask in data["masks"].items()},
        }


def _displace_points(points: np.ndarray, displacement: np.ndarray) -> np.ndarray:
    """The new positions of `points`, when each output pixel is read from its own position plus `displacement`."""
    moved = points
    for _ in range(4):
        moved = (
            points
            - cv2.remap(
                displacement, moved[None].astype(np.float32), None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
            )[0]
        )
    return moved


class RandCutOffd(RandomizableTransform):
    """Blacks out one side, as the edge of a sector or a screen does. An outline's label stays a whole ellipse."""

    def __call__(self, data: Sample) -> Sample:
        self.randomize(None)
        if not self._do_transform:
            return data
        grey = data["image"][0]
        angle = self.R.randint(4) * np.pi / 2 if self.R.rand() < 0.5 else self.R.uniform(0, 2 * np.pi)
        half = np.array(grey.shape[::-1]) / 2
        outwards, visible_fraction = np.array([np.cos(angle), np.sin(angle)]) / half, self.R.uniform(0.5, 0.9)
        rows, columns = np.ogrid[: grey.shape[0], : grey.shape[1]]
        is_visible = (columns - half[0]) * outwards[0] + (rows - half[1]) * outwards[1] < visible_fraction
        hidden = {
            name: data["hidden"][name] | ((ends - half) @ outwards >= visible_fraction)
            for name, ends in data["calipers"].items()
        }
        masks = {name: mask * is_visible for name, mask in data["masks"].items()}
        return data | {"image": (grey * is_visible)[None], "hidden": hidden, "masks": masks}
