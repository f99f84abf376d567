"""Flags for values that exceed a limit. A flag is a prompt to look, never a diagnosis."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from fetalsono.anatomy import DERIVED_VALUES, QUANTITIES, Limit
from fetalsono.clinical.age import format_age
from fetalsono.findings import Measurement

Kind = Literal["suspicious", "firm", "conflict", "not_measured", "needs_age", "borderline"]
"""From the most urgent to the least."""
Bands = Mapping[str, tuple[float, float]]
"""For each measurement, how many millimetres below and above the model's value the true length may lie."""

# The one-sided 95% quantile of a normal distribution.
_BAND_Z = 1.645
# No real profile is calibrated, so no bundle has an error for `nt`. This is the error on phantoms.
_NT_BAND_MM = (0.3, 0.3)


@dataclass(frozen=True)
class Flag:
    name: str
    """A key of `QUANTITIES` or `SCREENS`, or `fetuses`, `dates` or `age`."""
    kind: Kind
    text: str
    image: str | None = None
    """The name of the image that raised it."""

    def to_json(self) -> dict[str, str | None]:
        return {"name": self.name, "kind": self.kind, "text": self.text, "image": self.image}


def compute_error_bands(settings: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
    """`settings` is the `fetalsono` part of a calipers bundle's metadata.

    A band extends at least one SD each way, so that a correction for bias never clears a value that is at a limit.
    """
    bands, label_bias_mm = {"nt": _NT_BAND_MM}, settings.get("label_bias_mm", {})
    for name, error in settings.get("errors_mm", {}).items():
        bias, spread = error["bias"] + label_bias_mm.get(name, 0), _compute_band_factor(error["n"]) * error["sd"]
        bands[name] = (round(max(error["sd"], spread + bias), 1), round(max(error["sd"], spread - bias), 1))
    return bands


def _compute_band_factor(image_count: int) -> float:
    """The half width of a prediction interval, in SDs. Student's t is approximated to first order."""
    t = _BAND_Z + (_BAND_Z**3 + _BAND_Z) / (4 * max(image_count - 1, 1))
    return t * (1 + 1 / image_count) ** 0.5


def get_error_range(name: str, measurement: Measurement, bands: Bands) -> tuple[float, float]:
    """The lowest and highest plausible length: the union of its band and its interval. `measurement` has a length."""
    assert measurement.mm is not None
    below_mm, above_mm = (0, 0) if measurement.edited else bands.get(name, (0, 0))
    low_mm, high_mm = measurement.interval_mm or (measurement.mm, measurement.mm)
    return min(low_mm, measurement.mm - below_mm), max(high_mm, measurement.mm + above_mm)


def create_limit_flag(
    name: str, measurement: Measurement, age_days: int | None, bands: Bands, is_chosen: bool = True
) -> Flag | None:
    if measurement.mm is None:
        return None
    return create_value_flag(name, measurement.mm, get_error_range(name, measurement, bands), age_days, is_chosen)


def create_value_flag(
    name: str, value: float, error_range: tuple[float, float], age_days: int | None, is_chosen: bool = True
) -> Flag | None:
    """The flag is firm if all of `error_range` exceeds a limit. Unless `is_chosen`, `value` itself must exceed one."""
    quantity = QUANTITIES[name]
    exceeded = quantity.find_exceeded_limit(value, age_days)
    exceeded_at_ends = [quantity.find_exceeded_limit(end, age_days) for end in error_range]
    near = (limit for limit in exceeded_at_ends if is_chosen and limit and limit.flags_near_values)
    if (limit := exceeded or next(near, None)) is None:
        return None
    subject, bound = f"{name.upper()} {format_value(name, value)}", limit.text
    if limit.z is not None and (threshold := quantity.get_limit_value(limit, age_days)):
        bound += f" ({format_value(name, threshold)})" * (format_value(name, threshold) != format_value(name, value))
    if age_days is None and limit.needs_age:
        text = f"{subject} is {bound}, a limit {_format_ages(limit)}: give the age."
        return Flag(name, "needs_age", text) if exceeded else None
    if exceeded_at_ends == [limit, limit]:
        is_high = limit.high_mm and round(value, 1) >= limit.high_mm
        high = f", and high ({limit.high_mm:g} mm or more)" if is_high else ""
        return Flag(name, "firm", f"{subject} is {bound}{high}.")
    relation = f"is {bound}, but by less than" if exceeded else f"could be {bound}, given"
    return Flag(name, "borderline", f"{subject} {relation} the model's own error.")


def format_value(name: str, value: float, with_unit: bool = True) -> str:
    decimals = DERIVED_VALUES[name].decimals if name in DERIVED_VALUES else 1
    return f"{value:.{decimals}f}" + f" {QUANTITIES[name].unit}" * with_unit


def get_unchecked_reason(name: str, age_days: int | None) -> str | None:
    """Return the reason if `name` has limits and none of them can be applied at `age_days`."""
    quantity = QUANTITIES[name]
    if not quantity.limits or any(quantity.get_limit_value(limit, age_days) is not None for limit in quantity.limits):
        return None
    if age_days is None:
        return "its limit needs the age"
    return f"its limit holds {_format_ages(quantity.limits[0]) or 'only within its chart'}"


def _format_ages(limit: Limit) -> str:
    return "only from {} to {}".format(*map(format_age, limit.ages_days)) if limit.ages_days else ""
