"""Values that are computed from several lengths, such as the weight."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fetalsono.anatomy import DerivedValue
from fetalsono.clinical.flags import Bands, get_error_range
from fetalsono.findings import Measurement
from fetalsono.growth import compute_centile

# The two-sided 95% quantile of a normal distribution.
_INTERVAL_Z = 1.96


@dataclass(frozen=True)
class DerivedResult:
    value: float
    interval: tuple[float, float]
    """The 95% interval, from the errors of the lengths and of the formula."""
    error_range: tuple[float, float]
    """From the errors of the lengths alone. Flags use it, because the chart is of values from the same formula."""
    age_days: int | None
    z: float | None
    edited: bool
    """Whether any of its lengths is edited."""

    @property
    def centile(self) -> float | None:
        return None if self.z is None else compute_centile(self.z)

    def to_json(self, unit: str) -> dict[str, Any]:
        return {
            unit: self.value,
            f"interval_{unit}": list(self.interval),
            "z": self.z,
            "centile": self.centile,
            "edited": self.edited,
        }


def compute_derived_result(
    derived: DerivedValue, measurements: Mapping[str, Measurement], age_days: int | None, bands: Bands
) -> DerivedResult:
    """`measurements` has a length for each of `derived.inputs`. Their errors are taken to be independent."""
    lengths_mm = {name: measurements[name].mm for name in derived.inputs}
    value = derived.formula(*lengths_mm.values())
    changes = [
        [
            derived.formula(*(lengths_mm | {name: end_mm}).values()) - value
            for end_mm in get_error_range(name, measurements[name], bands)
        ]
        for name in derived.inputs
    ]
    below, above = math.hypot(*map(min, changes)), math.hypot(*map(max, changes))
    formula_error = _INTERVAL_Z * derived.formula_relative_sd * value
    return DerivedResult(
        value,
        (max(value - math.hypot(below, formula_error), 0), value + math.hypot(above, formula_error)),
        (value - below, value + above),
        age_days,
        derived.compute_z(value, age_days),
        any(measurements[name].edited for name in derived.inputs),
    )


def compute_discordance_percent(values: Sequence[float]) -> float:
    """The difference between the largest and the smallest of `values`, as a percentage of the largest."""
    return 100 * (1 - min(values) / max(values))
