"""The screen's loss: cross-entropy on each score and, where the network has them, on its masks."""

from collections.abc import Mapping

import torch
from torch import nn
from torch.nn import functional

from fetalsono.inference.channels import Channels
from fetalsono.learning.targets import compute_weighted_mean


class HygromaLoss(nn.Module):
    """Takes the network's output and a batch from `HygromaTargetsd`, in which each target has its own weight."""

    def __init__(self, channels: Channels, view: float = 0.4, masks: float = 25, smoothing: float = 0.0) -> None:
        super().__init__()
        self.channels, self.view, self.masks, self.smoothing = channels, view, masks, smoothing

    def forward(self, output: torch.Tensor, batch: Mapping[str, torch.Tensor]) -> torch.Tensor:
        terms = []
        for index, name in enumerate(self.channels.names):
            if name not in batch:
                continue
            logits, target = output[:, index], batch[name]
            if name.startswith("score/"):
                target = target + self.smoothing * (0.5 - target)
                loss = functional.binary_cross_entropy_with_logits(logits[:, 0, 0], target, reduction="none")
                loss = loss * (1 if name == "score/hygroma" else self.view)
            else:
                loss = functional.binary_cross_entropy_with_logits(logits, target, reduction="none").mean((1, 2))
                # A thin band must count as much as a large collection does.
                loss = self.masks * loss * (0.04 / (0.015 + target.mean((1, 2)))).sqrt()
            terms.append(compute_weighted_mean(loss, batch[f"weight/{name}"]))
        return torch.stack(terms).sum()

    def find_labelled_channels(self, batch: Mapping[str, torch.Tensor]) -> torch.Tensor:
        unlabelled = batch["image"].new_zeros(len(batch["image"]))
        return torch.stack([batch.get(f"weight/{name}", unlabelled) > 0 for name in self.channels.names], 1)
