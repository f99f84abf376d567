"""Shankar et al.'s network and its scoring. It is given the plane, so it makes no bundle to measure with."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from torch import nn

from fetalsono.anatomy import STRUCTURES
from fetalsono.export.atomic import write_atomically
from fetalsono.geometry import distance, transform_points
from fetalsono.inference import Measurer, preprocessing
from fetalsono.inference.bundle import CALIPERS
from fetalsono.inference.calipers.prediction import predict_plane
from fetalsono.inference.channels import Channels
from fetalsono.inference.decoding import decode_point
from fetalsono.inference.results import PaneImage
from fetalsono.label_format import Label
from fetalsono.learning.calipers import CaliperLoss
from fetalsono.learning.runner import TorchRunner
from fetalsono.learning.samples import LoadScand, Sample, create_sample
from fetalsono.learning.targets import compute_cell_centres, compute_weighted_mean


def create_channels(calipers: Sequence[str]) -> Channels:
    return Channels(
        [f"point/{name}/{end}" for name in calipers for end in (0, 1)] + [f"line/{name}" for name in calipers]
    )


def create_samples(labels: Sequence[Label], calipers: Sequence[str]) -> list[Sample]:
    samples = [create_sample(label, "labelled") for label in labels]
    return [sample for sample in samples if sample["calipers"].keys() & calipers]


def scale_to_unit_range(pixels: np.ndarray) -> np.ndarray:
    return pixels.astype(np.float32) / 255


class PaperNet(nn.Module):
    """One convolution from the backbone's features to the heat maps and the lines."""

    def __init__(self, channels: Channels, backbone: nn.Module, width: int) -> None:
        super().__init__()
        self.backbone, self.maps = backbone, nn.Conv2d(width, len(channels.names), 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.backbone(image)
        with torch.autocast(image.device.type, enabled=False):
            return self.maps(features.float())


class RelationLoss(CaliperLoss):
    """`CaliperLoss`, plus `relation` times Liu's loss: the error of the vector from one point to the other."""

    def __init__(self, relation: float, **options: Any) -> None:
        super().__init__(**options)
        self.weights["relation"] = relation

    def compute_terms(self, output: torch.Tensor, batch: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        indices = [self.channels.get_point_indices(name) for name in self.channels.calipers]
        points = output.flatten(2)[:, torch.tensor(indices)].softmax(-1) @ compute_cell_centres(output, batch["image"])
        error_px = (points - batch["points"]).diff(dim=2).norm(dim=-1)[..., 0]
        weights = batch["caliper_weights"] * (1 - batch["absent"]).amin(2)
        return super().compute_terms(output, batch) | {"relation": compute_weighted_mean(error_px, weights)}


class FindSkulld(Transform):
    """Fills a missing `head` with the shipped model's outline, which anchors the shadows and is never a target."""

    def __call__(self, data: Sample) -> Sample:
        image = PaneImage(data["image"][0], data["spacing_mm"])
        return data | {"head": data["head"] or predict_plane(Measurer.load().bundles[CALIPERS], image).ellipse}


def write_errors(
    network: nn.Module, channels: Channels, size: preprocessing.Size, labels: Sequence[Label], output_dir: str
) -> None:
    """Write `errors.json`: for each labelled caliper, both points' errors and the true and measured length."""
    run, rows = TorchRunner(network.eval()), []
    for sample in map(LoadScand(), create_samples(labels, channels.calipers)):
        label, grey, spacing_mm = sample["label"], sample["image"][0], sample["spacing_mm"]
        source_to_input = preprocessing.compute_stretch_affine(grey.shape, size)
        maps = run(scale_to_unit_range(preprocessing.resample(grey, source_to_input, size)))
        for name in label.calipers.keys() & channels.calipers if spacing_mm else ():
            cells = [decode_point(maps[index], "paper")[0] for index in channels.get_point_indices(name)]
            predicted, truth = transform_points(np.linalg.inv(source_to_input), cells), label.calipers[name]
            if STRUCTURES[name].ends is None:
                predicted, truth = (ends[np.argsort(ends[:, 1])] for ends in (predicted, truth))
            rows.append(
                {
                    "image": str(label.image),
                    "caliper": name,
                    "point_errors_mm": np.linalg.norm((predicted - truth) * spacing_mm, axis=1).tolist(),
                    "true_mm": distance(truth, spacing_mm),
                    "measured_mm": distance(predicted, spacing_mm),
                }
            )
    with write_atomically(Path(str(output_dir), "errors.json")) as temporary_path:
        temporary_path.write_text(json.dumps(rows, indent=1))
