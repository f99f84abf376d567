"""The transform that labels each sample for the brain screen, and edits some heads into positives and controls."""

from collections.abc import Callable, Mapping

import cv2
import numpy as np
from monai.transforms import RandomizableTransform

from fetalsono.anatomy import HEAD_PLANES, HEAD_REGION, STRUCTURES, TRANSCEREBELLAR
from fetalsono.geometry import distance, scaling, transform_points
from fetalsono.learning.brain import anomalies, controls
from fetalsono.learning.brain.anomalies import Edit, Head
from fetalsono.learning.brain.canvas import BrainCanvas
from fetalsono.learning.samples import Sample, get_body_region, limit_resolution, transform_labels

ANOMALIES: dict[str, Callable[[BrainCanvas, Head], Edit]] = {
    "ventriculomegaly": anomalies.simulate_ventriculomegaly,
    "hydrocephalus": anomalies.simulate_hydrocephalus,
    "monoventricle": anomalies.simulate_monoventricle,
    "cyst": anomalies.simulate_cyst,
    "porencephaly": anomalies.simulate_porencephaly,
    "posterior_fossa": anomalies.simulate_posterior_fossa_fluid,
}
CONTROLS: dict[str, Callable[[BrainCanvas, Head], Edit]] = {
    "normal_fluid": controls.redraw_normal_fluid,
    "dark_brain": controls.darken_brain,
    "shadow": controls.cast_shadow,
    "tissue": controls.add_tissue,
    "no_landmarks": controls.obscure_landmarks,
}

# Below this short semi-axis of the skull, about 15 weeks, a normal ventricle fills most of its hemisphere.
_MIN_VENTRICLE_HEAD_MM = 15
_FLUID_SPACES = ("aw", "cms")


class RandBrainFluidd(RandomizableTransform):
    """Sets `excess_fluid`, and edits a head that has a `framing` with probability `prob`.

    `shares` gives the relative frequency of each key of `ANOMALIES` and `CONTROLS`. A head with no `fluid` label is a
    negative only with `assume_normal`. An edited head is first shrunk to a radius of `max_radius_px`.
    """

    def __init__(
        self, shares: Mapping[str, float], prob: float = 0.4, assume_normal: bool = False, max_radius_px: float = 115
    ) -> None:
        super().__init__(prob)
        if unknown := shares.keys() - {*ANOMALIES, *CONTROLS}:
            raise ValueError(
                f"shares has the key {min(unknown)!r}, which is none of {', '.join([*ANOMALIES, *CONTROLS])}"
            )
        self.kinds, self.probabilities = list(shares), np.array(list(shares.values())) / sum(shares.values())
        self.assume_normal, self.max_radius_px = assume_normal, max_radius_px

    def __call__(self, data: Sample) -> Sample:
        self.randomize(None)
        data = data | {"excess_fluid": self._get_target(data)}
        is_editable = get_body_region(data) == HEAD_REGION and data["framing"] and data["group"] != "phantom"
        if not self._do_transform or not is_editable or data["excess_fluid"] or min(data["image"].shape[1:]) < 64:
            return data
        rng = np.random.default_rng(self.R.randint(2**31))
        data = limit_resolution(data, self.max_radius_px * rng.uniform(0.85, 1.15))
        if rng.random() < 0.35:
            data = _reshape_skull(data, rng.uniform(0.8, 1.08))
        return self._edit_head(data, str(rng.choice(self.kinds, p=self.probabilities)), rng)

    def _get_target(self, data: Sample) -> float | None:
        if get_body_region(data) != HEAD_REGION:
            return 0.0 if data["planes"] else None
        if (fluid := data["label"].fluid) is not None:
            return {"plain": 1.0, "none": 0.0}.get(fluid)
        widths_mm = [
            distance(data["calipers"][name], data["spacing_mm"])
            for name in _FLUID_SPACES
            if name in data["calipers"] and data["spacing_mm"]
        ]
        is_normal = self.assume_normal or data["group"] == "phantom"
        return 0.0 if is_normal and max(widths_mm, default=0) < 9.5 else None

    def _edit_head(self, data: Sample, kind: str, rng: np.random.Generator) -> Sample:
        skull, spacing_mm = data["framing"], data["spacing_mm"]
        to_circle = np.linalg.inv(skull.circle_map)
        # Every brain caliper lies in the posterior half of the skull.
        occiput_u = sum(transform_points(to_circle, ends)[:, 0].sum() for ends in data["calipers"].values())
        head_to_source = skull.circle_map @ scaling(np.sign(occiput_u) or rng.choice([-1, 1]), 1)
        to_head = np.linalg.inv(head_to_source)
        head = Head(
            {name: transform_points(to_head, ends) for name, ends in data["calipers"].items()},
            skull.semi_axes[1] * spacing_mm[0] if spacing_mm else rng.uniform(21, 32),
        )
        is_cerebellar = TRANSCEREBELLAR in data["planes"] and len(data["planes"]) == 1
        if kind == "ventriculomegaly" and is_cerebellar and rng.random() < 0.8:
            kind = "posterior_fossa"
        elif kind == "posterior_fossa" and not is_cerebellar and rng.random() < 0.8:
            kind = "ventriculomegaly"
        if kind in ("ventriculomegaly", "hydrocephalus") and head.short_semi_axis_mm < _MIN_VENTRICLE_HEAD_MM:
            kind = "monoventricle"
        canvas = BrainCanvas(rng, data["image"][0], head_to_source)
        if kind in ANOMALIES and rng.random() < 0.12:
            controls.darken_brain(canvas, head)
        edit = (ANOMALIES | CONTROLS)[kind](canvas, head)
        grey, mask = canvas.get_images()
        data = data | {
            "image": grey[None],
            "kind": kind,
            "is_edited": edit.calipers is not head.calipers,
            "is_coronal": edit.is_coronal,
            "calipers": {name: transform_points(head_to_source, ends) for name, ends in edit.calipers.items()},
            "planes": (*(data["planes"] if edit.has_landmarks else ()), *edit.extra_planes),
        }
        if not edit.has_landmarks:
            data["absent_calipers"] = {name for name, one in STRUCTURES.items() if one.planes[0] in HEAD_PLANES}
        if kind in CONTROLS:
            return data
        return data | {"masks": {"fluid": mask}, "excess_fluid": 1.0, "model_labelled": ()}


def _reshape_skull(data: Sample, factor: float) -> Sample:
    """Scale the image by `factor` along the skull's long axis, but never past a circle."""
    skull, grey = data["framing"], data["image"][0]
    factor = max(factor, 1.04 * skull.semi_axes[1] / skull.semi_axes[0])
    matrix = skull.circle_map @ scaling(factor, 1) @ np.linalg.inv(skull.circle_map)
    return transform_labels(data, matrix) | {"image": cv2.warpAffine(grey, matrix[:2], grey.shape[::-1])[None]}
