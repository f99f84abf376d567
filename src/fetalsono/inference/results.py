"""The input and the output of an inference pipeline, in the pixels of one pane."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fetalsono.anatomy import OTHER, STRUCTURES
from fetalsono.findings import Measurement, Region, ScreenResult
from fetalsono.geometry import Spacing
from fetalsono.inference.preprocessing import find_content_bounds
from fetalsono.scans.scan import to_grey

NOT_PLACED = "this bundle does not place it"


@dataclass(frozen=True)
class PaneImage:
    pixels: np.ndarray
    spacing_mm: Spacing | None
    plane: str | None = None
    """The plane that the user named, which replaces the predicted one."""

    @cached_property
    def grey(self) -> np.ndarray:
        return to_grey(self.pixels)

    @cached_property
    def content_bounds(self) -> Region:
        return find_content_bounds(self.grey)

    def is_outside(self, points_px: np.ndarray) -> np.ndarray:
        """For each of `points_px`, whether it lies outside `content_bounds`."""
        first, last = np.subtract(self.content_bounds[:2], 0.5), np.add(self.content_bounds[2:], 0.5)
        return np.asarray(((points_px < first) | (points_px > last)).any(-1))


@dataclass(frozen=True)
class Placement:
    """The points of a measurement. `margin_px` is half the width of its 95% interval, where that is known."""

    points_px: np.ndarray
    confidence: float
    margin_px: float | None = None

    def compute_length_mm(self, name: str, spacing_mm: Spacing | None) -> float | None:
        return Measurement.from_points(name, self.points_px, spacing_mm, None).mm

    def is_impossible(self, name: str, spacing_mm: Spacing | None) -> bool:
        minimum_mm, maximum_mm = STRUCTURES[name].possible_mm
        length_mm = self.compute_length_mm(name, spacing_mm)
        return length_mm is not None and not minimum_mm <= length_mm <= maximum_mm

    def get_error(self, name: str, image: PaneImage, min_confidence: float) -> str | None:
        """The reason to withhold the measurement `name`, or None. An abnormal size alone is never one."""
        if self.confidence < min_confidence:
            return STRUCTURES[name].unclear
        if image.is_outside(self.points_px).any():
            return "it runs off the picture"
        return "no fetus has one this size: check the scale" if self.is_impossible(name, image.spacing_mm) else None


@dataclass(frozen=True)
class PaneResult:
    """What the pipelines have found so far. Each pipeline takes the previous one's result and returns a new one."""

    plane: str = OTHER
    plane_probabilities: Mapping[str, float] = field(default_factory=dict)
    placements: Mapping[str, Placement | str] = field(default_factory=dict)
    """For each measurement, its placement or the reason that it is withheld."""
    screens: Mapping[str, ScreenResult] = field(default_factory=dict)
    models: Mapping[str, str] = field(default_factory=dict)
    """The version of each bundle that ran, by its role."""
