"""A ResNet-18 trunk with a feature pyramid, shared by the bundles' networks."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

WIDTHS = (64, 128, 256, 512)


def create_convolution(in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False)


class ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = (
            create_convolution(in_channels, out_channels, stride=stride),
            nn.BatchNorm2d(out_channels),
        )
        self.conv2, self.bn2 = create_convolution(out_channels, out_channels), nn.BatchNorm2d(out_channels)
        shortcut = (
            [create_convolution(in_channels, out_channels, 1, stride), nn.BatchNorm2d(out_channels)]
            if stride > 1
            else []
        )
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_())) + self.downsample(features)).relu_()


class ResNetTrunk(nn.Module):
    """Features at strides 4, 8, 16 and 32. Its layers are named as in the published ImageNet checkpoints."""

    def __init__(self, blocks: Sequence[int] = (2, 2, 2, 1)) -> None:
        super().__init__()
        self.conv1, self.bn1 = create_convolution(1, WIDTHS[0], 7, 2), nn.BatchNorm2d(WIDTHS[0])
        layers = []
        for stage, (width, count) in enumerate(zip(WIDTHS, blocks, strict=True)):
            first = ResidualBlock(WIDTHS[max(stage - 1, 0)], width, stride=2 if stage else 1)
            rest = [ResidualBlock(width, width, 1) for _ in range(count - 1)]
            layers.append(nn.Sequential(first, *rest))
        self.layer1, self.layer2, self.layer3, self.layer4 = layers

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        first = self.layer1(functional.max_pool2d(self.bn1(self.conv1(image)).relu_(), 3, 2, 1))
        second = self.layer2(first)
        third = self.layer3(second)
        return [first, second, third, self.layer4(third)]

    def load_imagenet(self, repository: str) -> None:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        weights = load_file(hf_hub_download(repository, "model.safetensors"))
        weights["conv1.weight"] = weights["conv1.weight"].sum(1, keepdim=True)
        self.load_state_dict({name: weights[name] for name in self.state_dict()})


class Pyramid(nn.Module):
    """Merges the trunk's stages from coarse to fine, into one map at stride 4."""

    def __init__(self, widths: Sequence[int] = (48, 64, 96)) -> None:
        super().__init__()
        self.top = nn.Conv2d(WIDTHS[-1], widths[-1], 1)
        self.laterals = nn.ModuleList(nn.Conv2d(*pair, 1) for pair in zip(WIDTHS, widths, strict=False))
        self.blends = nn.ModuleList(
            nn.Sequential(create_convolution(width, finer), nn.BatchNorm2d(finer), nn.ReLU(inplace=True))
            for width, finer in zip(widths, (widths[0], *widths), strict=False)
        )

    def forward(self, stages: list[torch.Tensor]) -> torch.Tensor:
        # TorchScript indexes a `ModuleList` only with literals.
        merged = self.blends[2](_upsample(self.top(stages[3])) + self.laterals[2](stages[2]))
        merged = self.blends[1](_upsample(merged) + self.laterals[1](stages[1]))
        return self.blends[0](_upsample(merged) + self.laterals[0](stages[0]))


def _upsample(features: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(features, scale_factor=2.0, mode="bilinear")
