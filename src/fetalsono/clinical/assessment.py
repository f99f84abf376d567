"""From the images of one fetus to one value for each measurement, derived value and screen, with flags."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, get_args

from fetalsono.anatomy import DERIVED_VALUES, SCREENS, STRUCTURES, DerivedValue, Screen, Structure
from fetalsono.clinical.derived import DerivedResult, compute_derived_result
from fetalsono.clinical.flags import Bands, Flag, Kind, create_limit_flag, create_value_flag
from fetalsono.findings import Finding, Measurement, ScreenResult
from fetalsono.growth import estimate_age_from_hc


class MeasurementCandidate(NamedTuple):
    image: str
    finding: Finding
    measurement: Measurement
    mm: float


@dataclass(frozen=True)
class Assessment:
    candidates: Mapping[str, Sequence[MeasurementCandidate]]
    """For each measurement that has a length, all of its values, with the chosen one first."""
    derived: Mapping[str, DerivedResult]
    missing: Mapping[str, str]
    """Why there is no value, for each other measurement whose plane was seen, and each derived value that needs one."""
    not_seen: Sequence[str]
    """The measurements that have no value, and whose plane is on no image."""
    screened_images: Mapping[str, Mapping[str, ScreenResult]]
    """For each screen that ran, its result by the image's name, with the most urgent first."""
    flags: Sequence[Flag]
    """The most urgent first."""

    @property
    def screens(self) -> dict[str, ScreenResult]:
        """The most urgent result of each screen that ran."""
        return {name: next(iter(results.values())) for name, results in self.screened_images.items()}

    def get_unassessed_images(self, screen_name: str) -> list[str]:
        results = self.screened_images.get(screen_name, {})
        return [image for image, result in results.items() if result.call == "cannot_assess"]

    @property
    def head_age_days(self) -> int | None:
        """For display only: centiles at an age from `hc` would hide a small head."""
        return estimate_age_from_hc(self.candidates["hc"][0].mm) if "hc" in self.candidates else None

    @property
    def is_empty(self) -> bool:
        return not (self.candidates or self.missing or self.screened_images)


def assess_fetus(images: Mapping[str, Finding], bands: Bands, fetus_count: int = 1) -> Assessment:
    """`images` is keyed by display name. `fetus_count` is the number of fetuses that they may show."""
    candidates, derived, missing, not_seen = {}, {}, {}, []
    flags: list[Flag] = []
    for name, structure in STRUCTURES.items():
        eligible = {image: finding for image, finding in images.items() if structure.can_be_measured_on(finding.plane)}
        on_plane = {image: finding for image, finding in eligible.items() if finding.plane in structure.planes}
        if ranked := _rank_candidates(structure, eligible):
            candidates[name] = ranked
            flags += [*_create_limit_flags(name, ranked, bands), *_create_conflict_flags(structure, ranked)]
        elif any(name in finding.measurements for finding in eligible.values()):
            missing[name] = "the image has no scale"
        elif not on_plane:
            not_seen.append(name)
        else:
            image, finding = max(on_plane.items(), key=lambda item: item[1].plane_confidence or 0)
            missing[name] = finding.withheld.get(name, structure.unclear)
            if structure.absence_matters and any(limit.applies_at_age(finding.age_days) for limit in structure.limits):
                text = f"{name.upper()} was not measured on its own plane: {missing[name]}."
                flags.append(Flag(name, "not_measured", f"{text} Some malformations look like this.", image))
    for name, definition in DERIVED_VALUES.items():
        if set(definition.inputs) <= set(not_seen):
            continue
        if error := _get_input_error(definition, candidates, flags, fetus_count):
            missing[name] = error
            continue
        chosen = {input_name: candidates[input_name][0].measurement for input_name in definition.inputs}
        age_days = candidates[definition.inputs[0]][0].finding.age_days
        result = derived[name] = compute_derived_result(definition, chosen, age_days, bands)
        flags += filter(None, [create_value_flag(name, result.value, result.error_range, age_days)])
    screened_images = {name: results for name in SCREENS if (results := _rank_screen_results(name, images))}
    for name, results in screened_images.items():
        flags += filter(None, [_create_screen_flag(SCREENS[name], results, flags)])
    if fetus_count > 1 and (candidates or screened_images):
        flags.append(Flag("fetuses", "conflict", "There are several fetuses, and these images are assigned to none."))
    return Assessment(candidates, derived, missing, not_seen, screened_images, sorted(flags, key=_get_flag_rank))


def are_lengths_incompatible(structure: Structure, first_mm: float, second_mm: float) -> bool:
    """Return whether two lengths of `structure` differ by more than repeats on one fetus do."""
    tolerance_mm, tolerance_fraction = structure.repeatability_tolerance
    return abs(first_mm - second_mm) > max(tolerance_mm, tolerance_fraction * max(first_mm, second_mm))


def _rank_candidates(structure: Structure, images: Mapping[str, Finding]) -> list[MeasurementCandidate]:
    def score_candidate(candidate: MeasurementCandidate) -> tuple[float, float, float]:
        finding, measurement = candidate.finding, candidate.measurement
        plane_rank = (*structure.planes, finding.plane).index(finding.plane)
        if structure.largest_counts:
            return candidate.mm, measurement.edited, -plane_rank
        return measurement.edited, -plane_rank, (measurement.confidence or 1) * (finding.plane_confidence or 0)

    candidates = [
        MeasurementCandidate(image, finding, measurement, measurement.mm)
        for image, finding in images.items()
        if (measurement := finding.measurements.get(structure.name)) and measurement.mm is not None
    ]
    return sorted(candidates, key=score_candidate, reverse=True)


def _create_limit_flags(name: str, ranked: Sequence[MeasurementCandidate], bands: Bands) -> Iterator[Flag]:
    """The chosen value's flag, and that of another image if it is more urgent."""
    flags = [
        replace(flag, image=candidate.image)
        for candidate in ranked
        if (
            flag := create_limit_flag(
                name, candidate.measurement, candidate.finding.age_days, bands, candidate is ranked[0]
            )
        )
    ]
    if flags:
        yield (most_urgent := min(flags, key=_get_flag_rank))
        if flags[0] is not most_urgent and flags[0].image == ranked[0].image:
            yield flags[0]


def _create_conflict_flags(structure: Structure, ranked: Sequence[MeasurementCandidate]) -> Iterator[Flag]:
    # The tolerance is for repeats on a standard plane. Another plane cuts the structure at another size.
    repeats = sorted((one.mm, one.image) for one in ranked if one.finding.plane in structure.planes)
    if repeats and are_lengths_incompatible(structure, repeats[0][0], repeats[-1][0]):
        values = " and ".join(f"{length_mm:.1f} mm on {image}" for length_mm, image in (repeats[0], repeats[-1]))
        advice = "Assign each image to its fetus, or check the calipers and the scale."
        text = f"{structure.name.upper()} is {values}, which cannot both be right for one fetus. {advice}"
        yield Flag(structure.name, "conflict", text)


def _get_input_error(
    derived: DerivedValue,
    candidates: Mapping[str, Sequence[MeasurementCandidate]],
    flags: Sequence[Flag],
    fetus_count: int,
) -> str | None:
    """Return why `derived` cannot be computed from `candidates`, or None."""
    if absent := [f"{STRUCTURES[name].title} ({name.upper()})" for name in derived.inputs if name not in candidates]:
        return f"there is no {' and no '.join(absent)}"
    if fetus_count > 1:
        return "its lengths may be of different fetuses"
    conflicts = {flag.name for flag in flags if flag.kind == "conflict"}
    if names := [
        name.upper() for name in derived.inputs if name in conflicts and not candidates[name][0].measurement.edited
    ]:
        return f"the values of {' and of '.join(names)} disagree"
    return None


def _rank_screen_results(name: str, images: Mapping[str, Finding]) -> dict[str, ScreenResult]:
    results = [
        (image, finding.screens[name])
        for image, finding in images.items()
        if name in finding.screens and finding.plane in SCREENS[name].planes
    ]
    return dict(sorted(results, key=lambda item: item[1].urgency, reverse=True))


def _create_screen_flag(screen: Screen, results: Mapping[str, ScreenResult], flags: Sequence[Flag]) -> Flag | None:
    """`results` has the most urgent first, and `flags` has the limit flags."""
    image, result = next(iter(results.items()))
    if result.call != "suspicious":
        return None
    suspicious_images = {name for name, other in results.items() if other.call == "suspicious"}
    is_repeat = result.image_call != "suspicious" and any(
        flag.name in screen.structures and flag.image in suspicious_images
        for flag in flags
        if flag.kind in ("firm", "borderline")
    )
    return None if screen.defers_to_limit_flags and is_repeat else Flag(screen.name, "suspicious", result.note, image)


def _get_flag_rank(flag: Flag) -> int:
    return get_args(Kind).index(flag.kind)
