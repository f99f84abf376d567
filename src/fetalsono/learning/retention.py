"""Fine-tuning without forgetting: where an image has no label, the target is the initial network's output."""

import copy
from collections.abc import Mapping
from typing import Protocol

import torch
from torch import nn
from torch.nn import functional

from fetalsono.inference.channels import FLUID_CHANNEL, Channels
from fetalsono.inference.decoding import FLUID_TOP_CELLS
from fetalsono.learning.targets import compute_point_log_probabilities
from fetalsono.learning.training import Bfloat16Inferer

Batch = Mapping[str, torch.Tensor]

# A map's divergence is a mean over its cells, most of which are empty.
_MAP_WEIGHT = 30


class MaskedLoss(Protocol):
    channels: Channels

    def __call__(self, output: torch.Tensor, batch: Batch) -> torch.Tensor: ...

    def find_labelled_channels(self, batch: Batch) -> torch.Tensor:
        """Whether each image has a label for each channel, of shape (images, channels)."""


class RetainingLoss:
    """`loss`, plus `weight` times the divergence of each unlabelled output from that of `network`'s initial weights."""

    def __init__(self, loss: MaskedLoss, network: nn.Module, weight: float) -> None:
        self.loss, self.weight = loss, weight
        self.initial_network = copy.deepcopy(network).eval().requires_grad_(False)

    def __call__(self, output: torch.Tensor, batch: Batch) -> torch.Tensor:
        before = Bfloat16Inferer()(batch["image"], self.initial_network)
        divergences = _compute_divergences(before.flatten(2), output.flatten(2), self.loss.channels)
        is_unlabelled = ~self.loss.find_labelled_channels(batch)
        return self.loss(output, batch) + self.weight * (divergences * is_unlabelled).sum(1).mean()


def _compute_divergences(before: torch.Tensor, after: torch.Tensor, channels: Channels) -> torch.Tensor:
    """Kullback-Leibler divergences, of shape (images, channels), each of the distribution that its channel encodes."""
    planes = list(channels.get_indices("plane").values())
    columns = []
    for index, name in enumerate(channels.names):
        kind, logits = name.partition("/")[0], (before[:, index], after[:, index])
        if kind == "point":
            divergence = _compute_divergence(*map(_append_absence, logits))
        elif kind == "plane":
            pair = (maps[:, planes, 0].log_softmax(1) for maps in (before, after))
            divergence = _compute_divergence(*pair) / len(planes)
        else:
            # Grad-CAM is not a logit, and is a function of `map/evidence`.
            weight = 0 if name == "map/gradcam" else 1 if kind == "score" else _MAP_WEIGHT
            divergence = weight * _compute_binary_divergence(*logits).mean(1)
        if name == FLUID_CHANNEL:
            # The brain screen's score comes from a few cells, which are negligible in the mean over the map.
            scores = (cells.topk(FLUID_TOP_CELLS).values.mean(1) for cells in logits)
            divergence = divergence + _compute_binary_divergence(*scores)
        columns.append(divergence)
    return torch.stack(columns, 1)


def _append_absence(logits: torch.Tensor) -> torch.Tensor:
    in_cell, absent = compute_point_log_probabilities(logits)
    return torch.cat([in_cell, absent[:, None]], 1)


def _compute_binary_divergence(*logits: torch.Tensor) -> torch.Tensor:
    return _compute_divergence(*(functional.logsigmoid(torch.stack([each, -each], -1)) for each in logits))


def _compute_divergence(log_before: torch.Tensor, log_after: torch.Tensor) -> torch.Tensor:
    return (log_before.exp() * (log_before - log_after)).sum(-1)


def hold_statistics(network: nn.Module) -> nn.Module:
    """Freeze the batch norms' statistics, which a few scans of one plane would make wrong for every other plane."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.register_forward_pre_hook(_set_eval_mode)
    return network


def _set_eval_mode(module: nn.Module, inputs: object) -> None:
    module.eval()
