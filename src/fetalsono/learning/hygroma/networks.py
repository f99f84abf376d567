"""The screen's networks. Each gives its scores, the same in every cell, and its Grad-CAM map in one tensor.

Grad-CAM weighs each feature by the mean gradient of the score. Both networks end so that this has a closed form,
and the ONNX graph needs no backward pass. Their last layers run without autocast, which TorchScript cannot disable.
"""

import math
from typing import Any

import torch
from monai.networks.nets import DenseNet169
from torch import nn

from fetalsono.inference.channels import Channels
from fetalsono.learning.trunk import WIDTHS, Pyramid, ResNetTrunk

# The logit of a cell whose features are all zero.
_RESTING_LOGIT = -4.0
# The number of cells with a logit of 0 that give the image a logit of 0.
_EVEN_CELL_COUNT = 20


def _list_view_scores(channels: Channels) -> list[str]:
    return [f"score/{name}" for name in channels.get_indices("score") if name != "hygroma"]


def _stack_outputs(scores: list[torch.Tensor], maps: list[torch.Tensor], order: list[int]) -> torch.Tensor:
    """Broadcast `scores` to every cell. `order` gives each channel's index in `scores` followed by `maps`."""
    outputs = [score[:, None, None].expand_as(maps[0]) for score in scores] + maps
    return torch.stack([outputs[index] for index in order], 1)


class NeckNet(nn.Module):
    """Scores every cell for abnormal fluid, and the image by the soft maximum of those scores.

    The gradient of a log-sum-exp over cells sums to 1, so the mean gradient of each feature is its own weight
    divided by the number of cells, and Grad-CAM is the positive part of the weighted features.
    """

    def __init__(self, channels: Channels, width: int = 48) -> None:
        super().__init__()
        view_scores, masks = _list_view_scores(channels), [f"mask/{name}" for name in channels.get_indices("mask")]
        output_names = ["score/hygroma", *view_scores, "map/gradcam", "map/evidence", *masks]
        self.order = [output_names.index(name) for name in channels.names]
        self.resting_logit, self.score_offset = _RESTING_LOGIT, math.log(_EVEN_CELL_COUNT)
        self.trunk = ResNetTrunk()
        self.pyramid = Pyramid((width, 64, 96))
        self.evidence = nn.Conv2d(width, 1, 1, bias=False)
        self.masks = nn.Conv2d(width, len(masks), 1)
        self.view = nn.Sequential(nn.Dropout(0.2), nn.Linear(WIDTHS[-1], len(view_scores)))
        nn.init.constant_(self.masks.get_parameter("bias"), _RESTING_LOGIT)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        stages = self.trunk(image)
        features = self.pyramid(stages)
        if not torch.jit.is_scripting():
            with torch.autocast(image.device.type, enabled=False):
                return self._compute_logits(features.float(), stages[-1].float())
        return self._compute_logits(features, stages[-1])

    def _compute_logits(self, features: torch.Tensor, last_stage: torch.Tensor) -> torch.Tensor:
        weighted, masks = self.evidence(features)[:, 0], list(self.masks(features).unbind(1))
        view_scores = list(self.view(last_stage.mean((2, 3))).unbind(1))
        evidence = weighted + self.resting_logit
        scores, maps = [evidence.flatten(1).logsumexp(1) - self.score_offset], [weighted.relu(), evidence]
        return _stack_outputs(scores + view_scores, maps + masks, self.order)


class DenseNetScreen(nn.Module):
    """Walker et al.'s DenseNet169, with two classes out, and one more logit for each score of the view."""

    def __init__(self, channels: Channels) -> None:
        super().__init__()
        view_scores = _list_view_scores(channels)
        self.order = [["score/hygroma", *view_scores, "map/gradcam"].index(name) for name in channels.names]
        self.densenet: Any = DenseNet169(spatial_dims=2, in_channels=1, out_channels=2 + len(view_scores))
        self.rectified = nn.ReLU()

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.rectified(self.densenet.features(image))
        if not torch.jit.is_scripting():
            with torch.autocast(image.device.type, enabled=False):
                return self._compute_logits(features.float())
        return self._compute_logits(features)

    def _compute_logits(self, features: torch.Tensor) -> torch.Tensor:
        classifier = self.densenet.class_layers.out
        logits, weights = list(classifier(features.mean((2, 3))).unbind(1)), classifier.weight
        cam = (features * (weights[1] - weights[0])[:, None, None]).sum(1).relu()
        # Two-class cross-entropy depends only on this difference.
        scores = [logits[1] - logits[0]]
        return _stack_outputs(scores + logits[2:], [cam], self.order)
