"""Two small networks that find an edge in a strip: one for the ends of calipers, and one for the skull."""

from typing import Literal, Self

import torch
from torch import nn

from fetalsono.inference.calipers.strips import END_COLUMNS, RIM_STRIDE, ROWS
from fetalsono.inference.channels import Channels
from fetalsono.learning.retention import hold_statistics

# Columns repeated from the far end of a closed strip, so that it has no seam.
_WRAP_COLUMNS = 2 * RIM_STRIDE


def _create_layer_2d(
    in_channels: int, out_channels: int, stride: int | tuple[int, int] = 1, kernel: int | tuple[int, int] = 3
) -> nn.Module:
    padding = 1 if kernel == 3 else (kernel[0] // 2, 1)  # type: ignore[index]
    convolution = nn.Conv2d(in_channels, out_channels, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def _create_layer_1d(
    in_channels: int, out_channels: int, kernel: int, dilation: int = 1, circular: bool = False
) -> nn.Module:
    mode: Literal["circular", "zeros"] = "circular" if circular else "zeros"
    convolution = nn.Conv1d(
        in_channels, out_channels, kernel, 1, kernel // 2 * dilation, dilation, bias=False, padding_mode=mode
    )
    return nn.Sequential(convolution, nn.BatchNorm1d(out_channels), nn.ReLU())


class EndNet(nn.Module):
    """Logits over `END_ROW_OFFSETS`. Only `kinds` and `answers` differ from one kind of end to the next."""

    def __init__(self, kind_count: int, width: int, line: int = 64) -> None:
        super().__init__()
        self.picture = nn.Sequential(
            _create_layer_2d(2, width, 2),
            _create_layer_2d(width, 2 * width, (1, 2)),
            _create_layer_2d(2 * width, 2 * width),
            _create_layer_2d(2 * width, 3 * width, (1, 2)),
            _create_layer_2d(3 * width, 3 * width, (1, 2)),
        )
        self.to_line = _create_layer_1d(3 * width * END_COLUMNS // 16, line, 1)
        self.kinds = nn.Embedding(kind_count, line)
        self.along = nn.ModuleList(_create_layer_1d(line, line, 3, dilation) for dilation in (1, 2, 4))
        # Wide, so that fine-tuning this layer alone can move a caliper to another site's convention.
        self.answers = nn.Conv1d(line, kind_count, 7, padding=3)
        nn.init.normal_(self.kinds.weight, std=0.3)

    def forward(self, strips: torch.Tensor, kinds: torch.Tensor) -> torch.Tensor:
        features = self.picture(strips.contiguous(memory_format=torch.channels_last))
        with torch.autocast(strips.device.type, enabled=False):
            rows = features.float().transpose(2, 3).reshape(-1, features.shape[1] * features.shape[3], ROWS // 2)
            line = self.to_line(rows) + self.kinds(kinds)[..., None]
            for layer in self.along:
                line = line + layer(line)
            return self.answers(line).gather(1, kinds[:, None, None].expand(-1, 1, ROWS // 2))[:, 0]


class RimNet(nn.Module):
    """The outward offset of the skull's outline, in rows. Its circular receptive field bridges gaps in the bone."""

    def __init__(self, width: int, line: int = 96) -> None:
        super().__init__()
        self.picture = nn.Sequential(
            _create_layer_2d(2, width, 2, (3, 4)),
            _create_layer_2d(width, 2 * width),
            _create_layer_2d(2 * width, 2 * width, 2, (3, 4)),
            _create_layer_2d(2 * width, 2 * width),
            _create_layer_2d(2 * width, 2 * width, (2, 1)),
        )
        self.to_line = _create_layer_1d(2 * width * ROWS // 8, line, 1)
        self.along = nn.ModuleList(
            _create_layer_1d(line, line, 3, dilation, circular=True) for dilation in (1, 2, 4, 8)
        )
        self.answers = nn.Conv1d(line, 1, 1)

    def forward(self, strips: torch.Tensor) -> torch.Tensor:
        wrapped = torch.cat([strips[..., -_WRAP_COLUMNS:], strips, strips[..., :_WRAP_COLUMNS]], -1)
        features = self.picture(wrapped.contiguous(memory_format=torch.channels_last))[..., 2:-2]
        with torch.autocast(strips.device.type, enabled=False):
            line = self.to_line(features.float().reshape(-1, features.shape[1] * features.shape[2], features.shape[3]))
            for layer in self.along:
                line = line + layer(line)
            return 2 * self.answers(line)[:, 0]


class EdgeNet(nn.Module):
    """Either batch may be empty."""

    def __init__(self, channels: Channels, width: int = 16) -> None:
        super().__init__()
        self.ends, self.rim = EndNet(2 * len(channels.calipers), width), RimNet(width)

    def forward(self, ends: torch.Tensor, kinds: torch.Tensor, rims: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.ends(ends, kinds), self.rim(rims)

    def with_shared_layers_held(self) -> Self:
        """Freeze the shared layers, so that fine-tuning changes only the measurements that are labelled."""
        hold_statistics(self).requires_grad_(False)
        for layer in (self.ends.kinds, self.ends.answers, self.rim.answers):
            layer.requires_grad_(True)
        return self
