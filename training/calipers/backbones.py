"""The three backbones that Shankar et al. compare. Each gives `width` features for every input pixel.

The paper states no sizes. At a width of 64 they are the original U-Net, HRNet-W32 and a two-stack hourglass.
"""

import torch
from torch import nn
from torch.nn import functional

from fetalsono.learning.trunk import ResidualBlock, create_convolution


def _create_unit(in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        create_convolution(in_channels, out_channels, kernel, stride),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def _resize_like(features: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(features, like.shape[2:], mode="bilinear")


def _create_blocks(width: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(ResidualBlock(width, width, 1) for _ in range(count)))


class UNet(nn.Module):
    """Ronneberger et al. (2015), padded and with batch norms."""

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(5)]
        self.downs = nn.ModuleList(map(self._create_double_unit, [1, *widths], widths))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(2 * finer, finer, 2, 2) for finer in widths[-2::-1])
        self.merges = nn.ModuleList(self._create_double_unit(2 * finer, finer) for finer in widths[-2::-1])

    @staticmethod
    def _create_double_unit(in_channels: int, out_channels: int) -> nn.Sequential:
        return nn.Sequential(_create_unit(in_channels, out_channels), _create_unit(out_channels, out_channels))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for down in self.downs:
            skips.append(down(functional.max_pool2d(skips[-1], 2) if skips else image))
        features = skips.pop()
        for up, merge in zip(self.ups, self.merges, strict=True):
            features = merge(torch.cat([skips.pop(), up(features)], 1))
        return features


class _Exchange(nn.Module):
    """Parallel branches, each of which then receives the sum of all of them."""

    def __init__(self, widths: list[int], blocks: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(_create_blocks(width, blocks) for width in widths)
        self.paths = nn.ModuleList(
            self._create_path(widths[source], widths[target], target - source)
            for target in range(len(widths))
            for source in range(len(widths))
        )

    @staticmethod
    def _create_path(in_channels: int, out_channels: int, halvings: int) -> nn.Module:
        if not halvings:
            return nn.Identity()
        last = (
            create_convolution(in_channels, out_channels, 3, 2)
            if halvings > 0
            else create_convolution(in_channels, out_channels, 1)
        )
        return nn.Sequential(
            *(_create_unit(in_channels, in_channels, 3, 2) for _ in range(halvings - 1)),
            last,
            nn.BatchNorm2d(out_channels),
        )

    def forward(self, branches: list[torch.Tensor]) -> list[torch.Tensor]:
        branches = [blocks(features) for blocks, features in zip(self.branches, branches, strict=True)]
        paths = iter(self.paths)
        return [
            torch.stack([_resize_like(next(paths)(source), target) for source in branches]).sum(0).relu()
            for target in branches
        ]


class HRNet(nn.Module):
    """Sun et al. (2019): a branch at stride 4 throughout, joined by ever coarser ones. Its depth follows its width."""

    def __init__(self, width: int) -> None:
        super().__init__()
        blocks, exchanges = max(width // 16, 1), [max(count * width // 64, 1) for count in (1, 4, 3)]
        widths = [max(width // 2, 16) * 2**level for level in range(len(exchanges) + 1)]
        self.stem = nn.Sequential(
            _create_unit(1, width, 3, 2),
            _create_unit(width, width, 3, 2),
            _create_blocks(width, blocks),
            _create_unit(width, widths[0]),
        )
        self.forks = nn.ModuleList(_create_unit(finer, 2 * finer, 3, 2) for finer in widths[:-1])
        self.stages = nn.ModuleList(
            nn.Sequential(*(_Exchange(widths[: stage + 2], blocks) for _ in range(count)))
            for stage, count in enumerate(exchanges)
        )
        self.last = _create_unit(sum(widths), width, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        branches = [self.stem(image)]
        for fork, stage in zip(self.forks, self.stages, strict=True):
            branches = stage([*branches, fork(branches[-1])])
        return _resize_like(self.last(torch.cat([_resize_like(branch, branches[0]) for branch in branches], 1)), image)


class _HourglassModule(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.skip = _create_blocks(width, 1)
        inner = _HourglassModule(width, depth - 1) if depth > 1 else _create_blocks(width, 1)
        self.lower = nn.Sequential(nn.MaxPool2d(2), _create_blocks(width, 1), inner, _create_blocks(width, 1))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.skip(features) + _resize_like(self.lower(features), features)


class Hourglass(nn.Module):
    """Newell et al. (2016). Only the last stack is supervised, since the paper puts its heads after the backbone."""

    def __init__(self, width: int, stacks: int = 2, depth: int = 4) -> None:
        super().__init__()
        inner = 2 * width
        self.stem = nn.Sequential(
            _create_unit(1, width, 7, 2), ResidualBlock(width, inner, 2), _create_blocks(inner, 1)
        )
        self.stacks = nn.ModuleList(
            nn.Sequential(_HourglassModule(inner, depth), _create_unit(inner, inner, 1)) for _ in range(stacks)
        )
        self.last = _create_unit(inner, width, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.stem(image)
        for stack in self.stacks:
            features = features + stack(features)
        return _resize_like(self.last(features), image)
