"""The names of a network's output channels, as a bundle's metadata lists them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from fetalsono.anatomy import OUTLINES, Outline

FLUID_CHANNEL = "mask/fluid"


@dataclass(frozen=True)
class Channels:
    """Names are `kind/name`, as in `point/tcd/0`, `line/tcd`, `mask/skull` and `plane/other`."""

    names: Sequence[str]

    @classmethod
    def from_metadata(cls, metadata: dict[str, Any]) -> Self:
        names = metadata["network_data_format"]["outputs"]["pred"]["channel_def"]
        return cls([names[str(index)] for index in range(len(names))])

    def __getitem__(self, name: str) -> int:
        return self.names.index(name)

    def get_indices(self, kind: str) -> dict[str, int]:
        """The rest of each name that begins with `kind/`, and its index."""
        prefix = f"{kind}/"
        return {name.removeprefix(prefix): i for i, name in enumerate(self.names) if name.startswith(prefix)}

    @cached_property
    def calipers(self) -> list[str]:
        return [name.removesuffix("/0") for name in self.get_indices("point") if name.endswith("/0")]

    @cached_property
    def outlines(self) -> list[Outline]:
        return [outline for outline in OUTLINES.values() if f"mask/{outline.title}" in self.names]

    def get_point_indices(self, caliper: str) -> list[int]:
        return [self[f"point/{caliper}/{end}"] for end in (0, 1)]
