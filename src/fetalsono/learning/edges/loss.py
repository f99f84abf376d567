"""The edge network's loss, in rows of a strip."""

from collections.abc import Mapping

import torch
from torch import nn
from torch.nn import functional

from fetalsono.inference.calipers.edges import END_ROW_OFFSETS
from fetalsono.learning.targets import compute_weighted_mean


class EdgeLoss(nn.Module):
    """Takes `EdgeNet`'s output and a batch from `RandStripsd`. `sigma_rows` is the spread of an end's target."""

    def __init__(self, sigma_rows: float = 1.2) -> None:
        super().__init__()
        self.sigma_rows = sigma_rows

    def forward(self, output: tuple[torch.Tensor, torch.Tensor], batch: Mapping[str, torch.Tensor]) -> torch.Tensor:
        logits, offsets = output
        row_offsets, log_probabilities = logits.new_tensor(END_ROW_OFFSETS), logits.log_softmax(-1)
        target = (-0.5 * ((row_offsets - batch["end_rows"][:, None]) / self.sigma_rows) ** 2).softmax(-1)
        ends = (
            -(target * log_probabilities).sum(-1)
            + 0.5 * (log_probabilities.exp() @ row_offsets - batch["end_rows"]).abs()
        )
        # The error of the circumference is proportional to the mean of the offsets' errors.
        pointwise = functional.smooth_l1_loss(offsets, batch["rim_rows"], reduction="none", beta=0.5).mean(1)
        rims = pointwise + (offsets - batch["rim_rows"]).mean(1).abs()
        return compute_weighted_mean(ends, batch["end_weights"]) + compute_weighted_mean(rims, batch["rim_weights"])
