"""The data about an image from one row of a sheet, one markup or one class directory."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Entry:
    origin: str
    image: Path
    reader: str | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    """By their keys in `labels.jsonl`. None is a blank cell, for which another entry must give a value."""
    points: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)
    """For each measurement, its points by number: `[x, y]` in pixels, or Slicer's LPS `[x, y, z]`."""
