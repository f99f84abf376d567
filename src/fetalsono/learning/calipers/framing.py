"""Resampling a sample as inference does: the full image, or the region of interest round the anatomy."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.transforms import RandomizableTransform, Transform

from fetalsono.anatomy import HEAD_REGION, STRUCTURES, TRANSCEREBELLAR
from fetalsono.geometry import Ellipse, transform_points, translation
from fetalsono.inference import preprocessing
from fetalsono.inference.channels import Channels
from fetalsono.inference.decoding import compute_cells_to_source, decode_point, find_outline
from fetalsono.learning.runner import TorchRunner
from fetalsono.learning.samples import Sample, get_body_region, has_unlocated_fluid, resample_sample, transform_labels
from fetalsono.learning.transforms.pose import Pose

_MIN_FRAMING_FIT, _MIN_OUTLINE_FIT, _MIN_CALIPER_CONFIDENCE = 0.7, 0.93, 0.8


class LocateHeadsd(Transform):
    """Adds `framing`: the labelled outline or axis of the sample's body region, or else the skull that `network` finds.

    With `fill`, `network` also runs on that region of interest, and its confident answers become model labels: the
    skull at `outline_weight`, and the calipers named in `calipers` on planes other than their own, where nobody labels
    them. Attach this to the trainer as a handler too: it predicts at the start, and again after `every` epochs.
    Its state is the weights that it last predicted with, so that a resumed run has the same predictions.
    """

    def __init__(
        self,
        scans: Sequence[Sample],
        network: torch.nn.Module,
        channels: Channels,
        size: preprocessing.Size,
        every: int | None = 6,
        fill: tuple[float, float] | None = None,
        outline_weight: float = 0.2,
        calipers: Sequence[str] = (),
    ) -> None:
        self.scans, self.network, self.channels, self.size, self.every = scans, network, channels, size, every
        self.fill, self.outline_weight, self.calipers = fill, outline_weight, calipers
        self.predictions: dict[object, Sample] = {}
        self.weights: Mapping[str, torch.Tensor] = {}

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._predict_if_due)

    def state_dict(self) -> Mapping[str, torch.Tensor]:
        return self.weights

    def load_state_dict(self, weights: Mapping[str, torch.Tensor]) -> None:
        self.weights, self.predictions = weights, {}

    def _predict_if_due(self, engine: Engine) -> None:
        epoch = engine.state.epoch
        if not self.weights or (self.every is not None and (epoch <= 3 or epoch % self.every == 0)):
            self.load_state_dict({name: each.to("cpu", copy=True) for name, each in self.network.state_dict().items()})
        if self.predictions:
            return
        network = copy.deepcopy(self.network).eval()
        network.load_state_dict(self.weights)
        for sample in self.scans:
            is_head = get_body_region(sample) == HEAD_REGION
            self.predictions[sample["key"]] = self._predict_labels(TorchRunner(network), sample) if is_head else {}

    def _run_network(self, run: TorchRunner, sample: Sample, source_to_input: np.ndarray) -> np.ndarray:
        return run(preprocessing.normalise(preprocessing.resample(sample["image"][0], source_to_input, self.size)))

    def _predict_labels(self, run: TorchRunner, sample: Sample) -> Sample:
        """The entries to add to `sample`, which are none where no skull is labelled or found."""
        skull_index, skull = self.channels["mask/skull"], sample["head"]
        if skull is None:
            source_to_input = preprocessing.compute_full_image_affine(
                sample["image"][0], sample["spacing_mm"], self.size
            )
            found = find_outline(
                self._run_network(run, sample, source_to_input)[skull_index], source_to_input, self.size
            )
            if not found or found[1] < _MIN_FRAMING_FIT:
                return {}
            skull = found[0]
        entries: Sample = {"framing": skull}
        if self.fill is None or sample["group"] == "phantom":
            return entries
        source_to_input = preprocessing.compute_roi_affine(skull, sample["spacing_mm"], self.size, self.fill)
        maps = self._run_network(run, sample, source_to_input)
        found = find_outline(maps[skull_index], source_to_input, self.size)
        if sample["head"] is None and found and found[1] >= _MIN_OUTLINE_FIT:
            entries |= {"framing": found[0], "head": found[0], "outline_weight": self.outline_weight}
        calipers, to_source = {}, compute_cells_to_source(maps, source_to_input, self.size)
        for name in self.calipers if TRANSCEREBELLAR not in sample["planes"] else ():
            if name not in sample["calipers"] and sample["planes"] != STRUCTURES[name].planes:
                cells, confidences = zip(
                    *(decode_point(maps[end]) for end in self.channels.get_point_indices(name)), strict=True
                )
                if min(confidences) >= _MIN_CALIPER_CONFIDENCE:
                    calipers[name] = transform_points(to_source, cells)
        return entries | {"calipers": sample["calipers"] | calipers, "model_labelled": set(calipers)}

    def __call__(self, data: Sample) -> Sample:
        region, framing = get_body_region(data), None
        if region and region.outline:
            framing = data[region.outline.name]
        elif region and region.axis in data["calipers"]:
            framing = Ellipse.around_segment(data["calipers"][region.axis], region.axis_scale)
        return data | {"framing": framing} | self.predictions.get(data["key"], {})


class RandMagnifyd(RandomizableTransform):
    """Crops a head to a window round one of its calipers, so that much of the skull is outside the image.

    `width` is the range of the window's width, in long semi-axes of the skull.
    """

    def __init__(self, prob: float = 0.1, width: tuple[float, float] = (0.95, 2.1)) -> None:
        super().__init__(prob)
        self.width = width

    def __call__(self, data: Sample) -> Sample:
        self.randomize(None)
        skull = data["framing"]
        if not self._do_transform or not skull or get_body_region(data) != HEAD_REGION or has_unlocated_fluid(data):
            return data
        centres = [ends.mean(0) for ends in data["calipers"].values()]
        width = self.R.uniform(*self.width) if centres else self.R.uniform(np.mean(self.width), self.width[1])
        centres = centres or [transform_points(skull.circle_map, self.R.uniform(-0.4, 0.4, 2))]
        size = width * skull.semi_axes[0] * np.array([1, self.R.uniform(0.65, 0.95)])
        centre = centres[self.R.randint(len(centres))] + self.R.normal(0, 0.1, 2) * size
        limits = np.array(data["image"].shape[:0:-1])
        left, top = np.clip(centre - size / 2, 0, np.maximum(limits - 32, 0)).astype(int)
        right, bottom = np.maximum(centre + size / 2, (left + 32, top + 32)).astype(int)
        window = np.s_[..., top:bottom, left:right]
        masks = {name: mask[window] for name, mask in data.get("masks", {}).items()}
        cropped = {"image": data["image"][window], "masks": masks, "is_magnified": True}
        return transform_labels(data, translation(-left, -top)) | cropped


class RandHeadViewd(RandomizableTransform):
    """Resamples the region of interest with probability `prob`, and otherwise the full image, in one random warp.

    `close_up` and `overview` are the ranges of their poses.
    """

    def __init__(
        self, size: preprocessing.Size, fill: tuple[float, float], close_up: Pose, overview: Pose, prob: float = 0.8
    ) -> None:
        super().__init__(prob)
        self.size, self.fill, self.close_up, self.overview = size, fill, close_up, overview

    def __call__(self, data: Sample) -> Sample:
        self.randomize(None)
        grey, framing, region = data["image"][0], data["framing"], get_body_region(data)
        if region != HEAD_REGION and self.R.rand() < (0.2 if framing else 0.7):
            # A false detection on the full image leads to a region of interest, which must be rejected too.
            radius = self.R.uniform(0.2, 0.45) * min(grey.shape)
            x, y = self.R.uniform(0.4, 0.6, 2) * grey.shape[::-1]
            framing = Ellipse((x, y), (radius, 0.8 * radius), self.R.normal(0, 0.4))
        overview_pose = self.overview
        if data.get("is_magnified"):
            # Inference underestimates a cropped skull, by up to the size of the window.
            framing = self._interpolate_to_window(framing, grey.shape)
            overview_pose = replace(overview_pose, zoom=(0.85, 1.1), shift=(0.03, 0.03))
        if self._do_transform and framing is not None:
            pose, source_to_input = (
                self.close_up,
                preprocessing.compute_roi_affine(framing, data["spacing_mm"], self.size, self.fill),
            )
        else:
            pose, source_to_input = (
                overview_pose,
                preprocessing.compute_full_image_affine(grey, data["spacing_mm"], self.size),
            )
        return resample_sample(data, pose.draw(self.R, self.size) @ source_to_input, self.size)

    def _interpolate_to_window(self, skull: Ellipse, shape: tuple[int, ...]) -> Ellipse:
        fraction, half_size = self.R.rand() ** 1.5, np.array(shape[::-1]) / 2
        x, y = skull.centre + fraction * (half_size - skull.centre)
        long, short = skull.semi_axes + fraction * (half_size - skull.semi_axes)
        return Ellipse((x, y), (long, short), skull.angle + fraction * self.R.normal(0, 0.4))
