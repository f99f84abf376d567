"""The caliper network's loss. Whatever an image has no label for has weight 0."""

from collections.abc import Mapping

import torch
from torch import nn
from torch.nn import functional

from fetalsono.inference.channels import FLUID_CHANNEL, Channels
from fetalsono.inference.decoding import FLUID_TOP_CELLS, OUTLINE_EDGE_CELLS
from fetalsono.learning.targets import compute_cell_centres, compute_point_log_probabilities, compute_weighted_mean

Batch = Mapping[str, torch.Tensor]


class CaliperLoss(nn.Module):
    """Takes the network's output and a batch from `CaliperTargetsd`.

    `sigma_px` is the heat map's spread along the caliper and across it. `lines` weighs the paper's biometric
    constraint supervision (BCS), and `lengths` the error of the decoded points and of the distance between them.
    `skull` weighs each outline's mask, and `fluid` the brain screen.
    """

    def __init__(
        self,
        channels: Channels,
        sigma_px: tuple[float, float] = (2.5, 3.5),
        line_width_px: float = 6,
        lines: float = 10,
        lengths: float = 0.25,
        skull: float = 15,
        plane: float = 1,
        fluid: float = 1,
    ) -> None:
        super().__init__()
        self.channels = channels
        self.sigma_px = sigma_px
        self.line_width_px = line_width_px
        self.weights = {"points": 1, "absence": 0.5, "lines": lines, "lengths": lengths}
        self.weights |= {outline.title: skull for outline in channels.outlines} | {"plane": plane, "fluid": fluid}

    def forward(self, output: torch.Tensor, batch: Batch) -> torch.Tensor:
        terms = self.compute_terms(output, batch)
        return torch.stack([self.weights[name] * loss for name, loss in terms.items()]).sum()

    def compute_terms(self, output: torch.Tensor, batch: Batch) -> dict[str, torch.Tensor]:
        cells = compute_cell_centres(output, batch["image"])
        maps = output.flatten(2).contiguous()
        terms = self._compute_caliper_terms(maps, cells, batch)
        for title in (outline.title for outline in self.channels.outlines):
            terms[title] = self._compute_outline_loss(maps[:, self.channels[f"mask/{title}"]], cells, batch, title)
        if FLUID_CHANNEL in self.channels.names:
            terms["fluid"] = self._compute_fluid_loss(maps[:, self.channels[FLUID_CHANNEL]], batch)
        if self.weights["plane"]:
            plane_logits = maps[:, list(self.channels.get_indices("plane").values()), 0]
            terms["plane"] = self._compute_plane_loss(plane_logits, batch["planes"])
        return terms

    def find_labelled_channels(self, batch: Batch) -> torch.Tensor:
        """A plane label counts only where it is one plane, so that an ambiguous one leaves the planes retained."""
        calipers = dict(zip(self.channels.calipers, (batch["caliper_weights"] > 0).T, strict=True))
        masks = {outline.title: batch[f"{outline.title}_weight"] > 0 for outline in self.channels.outlines}
        if FLUID_CHANNEL in self.channels.names:
            masks["fluid"] = batch["excess_fluid_weight"] > 0
        planes = dict.fromkeys(self.channels.get_indices("plane"), batch["planes"].sum(1) == 1)
        by_kind = {"point": calipers, "line": calipers, "mask": masks, "plane": planes}
        return torch.stack([by_kind[kind][name] for kind, name, *_ in (n.split("/") for n in self.channels.names)], 1)

    def _compute_caliper_terms(self, maps: torch.Tensor, cells: torch.Tensor, batch: Batch) -> dict[str, torch.Tensor]:
        names = self.channels.calipers
        logits = maps[:, [index for name in names for index in self.channels.get_point_indices(name)]].unflatten(
            1, (-1, 2)
        )
        in_cell, absent = compute_point_log_probabilities(logits)
        labelled = batch["caliper_weights"] > 0
        ends, weights = batch["points"][labelled], batch["caliper_weights"][labelled]
        visible = weights[:, None] * (1 - batch["absent"][labelled])
        both_visible = visible.amin(1)

        length = (ends[:, 1] - ends[:, 0]).norm(dim=-1)
        direction = functional.normalize(ends[:, 1] - ends[:, 0] + 1e-4, dim=-1)[:, None, None]
        offsets = cells - ends[:, :, None]
        along = (offsets * direction).sum(-1)
        across = offsets[..., 0] * direction[..., 1] - offsets[..., 1] * direction[..., 0]
        target = (-0.5 * ((along / self.sigma_px[0]) ** 2 + (across / self.sigma_px[1]) ** 2)).log_softmax(-1)
        divergence = (target.exp() * (target - in_cell[labelled])).sum(-1)

        is_far = offsets.norm(dim=-1) > 4 * max(self.sigma_px)
        decoded = (logits[labelled] - 1e3 * is_far).softmax(-1) @ cells
        span = ((decoded[:, 1] - decoded[:, 0]) * direction[:, 0, 0]).sum(-1)
        error_px = (span - length).abs() + 0.5 * (decoded - ends).norm(dim=-1).mean(1)

        stride = cells[1, 0] - cells[0, 0]
        beyond = torch.maximum(-along[:, 0], along[:, 1]).relu()
        line = (0.5 + (self.line_width_px / 2 - torch.hypot(beyond, across[:, 0])) / stride).clamp(0, 1)
        line_logits = maps[:, [self.channels[f"line/{name}"] for name in names]][labelled]
        line_loss = functional.binary_cross_entropy_with_logits(line_logits, line, reduction="none").mean(-1)
        return {
            "points": compute_weighted_mean(divergence, visible),
            "absence": compute_weighted_mean(-absent, batch["absent"]),
            "lengths": compute_weighted_mean(error_px, both_visible),
            "lines": compute_weighted_mean(line_loss, both_visible),
        }

    @staticmethod
    def _compute_fluid_loss(logits: torch.Tensor, batch: Batch) -> torch.Tensor:
        """Cross-entropy on each cell, and on the image's score. Smoothing keeps simulated cases from saturating it."""
        cell_loss = functional.binary_cross_entropy_with_logits(logits, batch["fluid"].flatten(1), reduction="none")
        score, target = logits.topk(FLUID_TOP_CELLS).values.mean(1), 0.002 + 0.988 * batch["excess_fluid"]
        image_loss = functional.binary_cross_entropy_with_logits(score, target, reduction="none")
        return 20 * compute_weighted_mean(cell_loss.mean(1), batch["fluid_mask_weight"]) + compute_weighted_mean(
            image_loss, batch["excess_fluid_weight"]
        )

    @staticmethod
    def _compute_outline_loss(logits: torch.Tensor, cells: torch.Tensor, batch: Batch, title: str) -> torch.Tensor:
        to_circle, present = batch[f"{title}_to_circle"], batch[f"{title}_present"]
        on_circle = cells @ to_circle[:, :2, :2].mT + to_circle[:, None, :2, 2]
        radius = on_circle.norm(dim=-1).clamp(min=1e-6)
        slope = ((on_circle / radius[..., None]) @ to_circle[:, :2, :2]).norm(dim=-1).clamp(min=1e-6)
        stride = cells[1, 0] - cells[0, 0]
        target = torch.sigmoid((1 - radius) / slope / (OUTLINE_EDGE_CELLS * stride)) * present[:, None]
        pixelwise = functional.binary_cross_entropy_with_logits(logits, target, reduction="none").mean(-1)
        area_error = (logits.sigmoid().sum(-1) - target.sum(-1)).abs() / target.sum(-1).clamp(min=200)
        return compute_weighted_mean(pixelwise + 0.3 * present * area_error, batch[f"{title}_weight"])

    @staticmethod
    def _compute_plane_loss(logits: torch.Tensor, allowed: torch.Tensor) -> torch.Tensor:
        """Cross-entropy for a label that may allow several planes, lightly smoothed."""
        log_probabilities = logits.log_softmax(1)
        loss = -0.97 * (log_probabilities - 1e4 * (1 - allowed)).logsumexp(1) - 0.03 * log_probabilities.mean(1)
        return compute_weighted_mean(loss, allowed.amax(1))
