"""Whether an answer follows a structure that has been made abnormal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fetalsono.anatomy import STRUCTURES, TERM_DAYS
from fetalsono.clinical.assessment import assess_fetus
from fetalsono.clinical.flags import compute_error_bands
from fetalsono.evaluation.alterations import apply_bulge, crop_window, stretch_rows
from fetalsono.evaluation.cases import get_length_mm, measure_labelled
from fetalsono.evaluation.statistics import Proportion
from fetalsono.findings import Finding
from fetalsono.geometry import distance
from fetalsono.inference import Measurer
from fetalsono.inference.bundle import CALIPERS
from fetalsono.label_format import Label

MAGNIFIED_WINDOW_MM = (60, 50)
# Bone moves little or not at all. The other structures grow and shrink about their middles.
_FIXED_FRACTIONS = {"cms": 0.75, "nft": 0.0}


def _make_constant(size_mm: float) -> Callable[[float], float]:
    return lambda _: size_mm


_SIZES_MM = {"aw": (12, 15, 25), "cms": (12, 15, 25, 1), "nft": (8, 15, 25)}
ABNORMAL_SIZES: list[tuple[str, str, Callable[[float], float]]] = [
    *((name, f"{size_mm} mm", _make_constant(size_mm)) for name, sizes_mm in _SIZES_MM.items() for size_mm in sizes_mm),
    ("tcd", "70%", lambda length_mm: 0.7 * length_mm),
    ("tcd", "50%", lambda length_mm: 0.5 * length_mm),
]
"""A measurement, a title, and the `size` for `score_abnormal`."""


def _measure_warped(measurer: Measurer, label: Label, name: str, factor: float) -> Finding:
    warp = partial(
        apply_bulge, ends=label.calipers[name], factor=factor, fixed_fraction=_FIXED_FRACTIONS.get(name, 0.5)
    )
    return measure_labelled(measurer, label, warp).finding


def _list_labelled_lengths(labels: Sequence[Label], name: str) -> list[tuple[Label, float]]:
    return [
        (label, distance(label.calipers[name], label.spacing_mm))
        for label in labels
        if name in label.calipers and label.spacing_mm
    ]


def measure_warped_lengths(
    measurer: Measurer, labels: Sequence[Label], name: str, size_mm: float
) -> list[float | None]:
    """What each labelled `name` reads once it is warped to `size_mm`; None where it is not answered."""
    return [
        get_length_mm(_measure_warped(measurer, label, name, size_mm / length_mm), name)
        for label, length_mm in _list_labelled_lengths(labels, name)
    ]


@dataclass(frozen=True)
class AbnormalScore:
    measured: Proportion
    shown: float | None
    """The change in the answers, as a fraction of the change that was made."""
    past_limit: Proportion
    flagged: Proportion
    """By the report's own rules, which also flag what is near a limit, or could not be measured."""


def score_abnormal(
    measurer: Measurer, labels: Sequence[Label], name: str, size: Callable[[float], float]
) -> AbnormalScore:
    """`size` gives the millimetres to warp each labelled length to. A head is as old as its true cerebellum says."""
    measured, changes, past, flagged = [], [], [], []
    bands = compute_error_bands(measurer.bundles[CALIPERS].settings)
    for label, length_mm in _list_labelled_lengths(labels, name):
        finding = _measure_warped(measurer, label, name, size(length_mm) / length_mm)
        finding = replace(finding, age_days=_find_median_age(length_mm) if name == "tcd" else None)
        before_mm, after_mm = (
            get_length_mm(measure_labelled(measurer, label).finding, name),
            get_length_mm(finding, name),
        )
        if before_mm is not None and after_mm is not None:
            changes.append((after_mm - before_mm, size(length_mm) - length_mm))
        measured.append(after_mm is not None)
        past.append(after_mm is not None and bool(STRUCTURES[name].find_exceeded_limit(after_mm, finding.age_days)))
        flagged.append(any(flag.name == name for flag in assess_fetus({"": finding}, bands).flags))
    shown = sum(found for found, _ in changes) / sum(made for _, made in changes) if changes else None
    return AbnormalScore(
        Proportion.from_outcomes(measured), shown, Proportion.from_outcomes(past), Proportion.from_outcomes(flagged)
    )


def measure_magnified(measurer: Measurer, label: Label, name: str, size_mm: float | None = None) -> Finding:
    """Measure a window of `MAGNIFIED_WINDOW_MM` round the caliper `name`, after warping that to `size_mm` if given."""
    ends, spacing_mm = label.calipers[name], label.spacing_mm or (1, 1)

    def magnify(pixels: np.ndarray) -> np.ndarray:
        if size_mm:
            pixels = apply_bulge(pixels, ends, size_mm / distance(ends, spacing_mm), _FIXED_FRACTIONS.get(name, 0.5))
        return crop_window(pixels, ends.mean(0), np.divide(MAGNIFIED_WINDOW_MM, spacing_mm))

    return measure_labelled(measurer, label, magnify).finding


def score_magnified(measurer: Measurer, labels: Sequence[Label]) -> dict[str, Proportion]:
    """On windows of `MAGNIFIED_WINDOW_MM`. A wide ventricle is caught by its length, or by the brain screen."""
    cerebella, atria = ([label for label, _ in _list_labelled_lengths(labels, name)] for name in ("tcd", "aw"))
    lengths_mm = [(get_length_mm(measure_magnified(measurer, one, "tcd"), "tcd"), one) for one in cerebella]
    errors_mm = [abs(mm - distance(one.calipers["tcd"], one.spacing_mm or (1, 1))) for mm, one in lengths_mm if mm]

    def count_suspicious(size_mm: float | None) -> Proportion:
        screens = (measure_magnified(measurer, label, "aw", size_mm).brain for label in atria)
        return Proportion.from_outcomes(screen and screen.call == "suspicious" for screen in screens)

    return {
        "`tcd` answered": Proportion.from_outcomes(mm for mm, _ in lengths_mm),
        "Of those, within 2 mm": Proportion.from_outcomes(error_mm <= 2 for error_mm in errors_mm),
        "An atrium warped to 14 mm is flagged": count_suspicious(14),
        "A normal atrium is flagged": count_suspicious(None),
    }


def _find_median_age(tcd_mm: float) -> int:
    """The age at which this is the median."""
    charts = {days: chart for days in range(TERM_DAYS) if (chart := STRUCTURES["tcd"].find_chart(days))}
    return min(charts, key=lambda days: abs(charts[days].compute_z(tcd_mm, days)))


def compute_nt_stretch_ratios(measurer: Measurer, labels: Sequence[Label], factor: float) -> list[float | None]:
    """For each profile with `nt` calipers: its reading once its box is `factor` times as tall, over the expected."""
    ratios = []
    for label in labels:
        if "nt" not in label.boxes:
            continue
        if before := measure_labelled(measurer, label).finding.measurements.get("nt"):
            _, top, _, bottom = label.boxes["nt"]
            widen = partial(stretch_rows, top=top, bottom=bottom, factor=factor)
            after = measure_labelled(measurer, label, widen).finding.measurements.get("nt")
            ratios.append(distance(after.points) / (factor * distance(before.points)) if after else None)
    return ratios
