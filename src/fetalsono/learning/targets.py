"""Parts of the loss functions that the bundles share. Positions are `[x, y]` in input pixels."""

import torch


def compute_cell_centres(maps: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
    """The position of each cell of `maps`, flattened to (cells, 2)."""
    stride = image.shape[-1] / maps.shape[-1]
    y, x = torch.meshgrid(*(torch.arange(size, device=maps.device) for size in maps.shape[-2:]), indexing="ij")
    return (torch.stack([x, y], -1).flatten(0, 1) + 0.5) * stride - 0.5


def compute_weighted_mean(losses: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """The denominator is at least 4, so that a single label cannot dominate the gradient of a batch."""
    return (losses * weights).sum() / weights.sum().clamp(min=4)


def compute_point_log_probabilities(logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For logits (..., cells): the log probability of each cell, and of "not in this image"."""
    total = torch.logaddexp(logits.logsumexp(-1), logits.new_zeros(()))
    return logits - total[..., None], -total
