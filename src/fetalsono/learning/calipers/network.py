"""One network for the plane, the caliper points, the lines between them, the outlines and the brain screen."""

import torch
from torch import nn

from fetalsono.inference.channels import Channels
from fetalsono.learning.trunk import WIDTHS, Pyramid, ResNetTrunk


class CaliperNet(nn.Module):
    """Gives logits at stride 4. The plane's come last and are the same in every cell, so the output is one tensor."""

    def __init__(self, channels: Channels, width: int = 48) -> None:
        super().__init__()
        plane_count = len(channels.get_indices("plane"))
        self.trunk = ResNetTrunk()
        self.pyramid = Pyramid((width, 64, 96))
        self.maps = nn.Conv2d(width, len(channels.names) - plane_count, 1)
        self.plane = nn.Sequential(nn.Dropout(0.2), nn.Linear(WIDTHS[-1], plane_count))
        with torch.no_grad():
            self.maps.get_parameter("bias")[list(channels.get_indices("point").values())] = -8

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        stages = self.trunk(image)
        features = self.pyramid(stages)
        # bfloat16 is too coarse for positions read from logits. TorchScript has no autocast for a variable device.
        if not torch.jit.is_scripting():
            with torch.autocast(image.device.type, enabled=False):
                return self._compute_logits(features.float(), stages[-1].float())
        return self._compute_logits(features, stages[-1])

    def _compute_logits(self, features: torch.Tensor, last_stage: torch.Tensor) -> torch.Tensor:
        maps, plane = self.maps(features), self.plane(last_stage.mean((2, 3)))
        return torch.cat([maps, plane[:, :, None, None].expand(-1, -1, maps.shape[2], maps.shape[3])], 1)
