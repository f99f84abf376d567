"""The checks that a fine-tuned model is scored on: held-out patients, the same made abnormal, and phantoms."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fetalsono.anatomy import PLANES, SCREENS, STRUCTURES
from fetalsono.evaluation.abnormal import measure_warped_lengths
from fetalsono.evaluation.calipers import collect_length_pairs
from fetalsono.evaluation.cases import Case, measure_labelled
from fetalsono.geometry import distance
from fetalsono.inference import Measurer
from fetalsono.label.regression_check import MARGIN_MM, PHANTOM_MARGIN_MM, AcceptanceResults
from fetalsono.label.roles import get_screen_target
from fetalsono.label.synthetic_cases import ENLARGED_MM, create_synthetic_cases
from fetalsono.label_format import Label
from fetalsono.scans import read_scan

# Assumed for an image with no scale, so that its errors still count.
_DEFAULT_SPACING_MM = (0.2, 0.2)
# Errors against an unmoved proposal count only beyond these. Otherwise no model could match the one that proposed it.
_UNMOVED_LENGTH_TOLERANCE_MM, _UNMOVED_POINT_TOLERANCE_MM = 0.3, 1.0
_UNMOVED_LENGTH_TOLERANCES_MM = {"nt": 0.1}
# These have the same length at many positions, so their points are not compared.
_POSITION_INDEPENDENT_NAMES = ("nt",)

NamesByImage = Mapping[Path, Collection[str]]
"""Measurement names."""


class AcceptanceSuite:
    def __init__(
        self, held_out: Sequence[Label], not_visible: NamesByImage, unmoved: NamesByImage, bundles: Mapping[str, Path]
    ) -> None:
        """`bundles` are the directories of the models in use, by role."""
        self._held_out, self._not_visible, self._unmoved = held_out, not_visible, unmoved
        self._synthetic_cases = create_synthetic_cases(held_out, bundles)

    def evaluate_model(self, measurer: Measurer) -> AcceptanceResults:
        results, cases = AcceptanceResults(), [measure_labelled(measurer, label) for label in self._held_out]
        _score_measurements(results, "held-out patients", cases, MARGIN_MM, self._unmoved)
        _score_classes(results, "held-out patients", cases)
        for case in cases:
            for name in self._not_visible.get(case.label.image, ()):
                correct = results.correct.setdefault(f"held-out patients, {name} withheld where not visible", [])
                correct.append(name not in case.finding.measurements)
        for name, size_mm in ENLARGED_MM.items():
            # A caliper of zero length, as on an obliterated cistern, cannot be enlarged.
            labels = [each for each in self._held_out if name in each.calipers and distance(each.calipers[name]) >= 1]
            if lengths_mm := measure_warped_lengths(measurer, labels, name, size_mm):
                errors_mm = [None if mm is None else abs(mm - size_mm) for mm in lengths_mm]
                results.errors_mm[f"held-out patients, {name} enlarged to {size_mm:g} mm"] = errors_mm
        for group, synthetic_cases in self._synthetic_cases.items():
            scans = ((label, read_scan(pixels, label.spacing_mm)) for label, pixels in synthetic_cases)
            cases = [Case(label, measurer.measure(scan)[0]) for label, scan in scans]
            _score_measurements(results, group, cases, PHANTOM_MARGIN_MM, {})
            _score_classes(results, group, cases)
        return results


def _score_measurements(
    results: AcceptanceResults, group: str, cases: Sequence[Case], margin_mm: float, unmoved: NamesByImage
) -> None:
    scaled_cases = [_apply_default_spacing(case) for case in cases]
    for name, structure in STRUCTURES.items():
        length_key, points_key = f"{group}, {name} length", f"{group}, {name} points"
        # A circumference changes pi times as much as a diameter.
        factor = np.pi if structure.shape == "ellipse" else 1
        tolerance_mm = factor * _UNMOVED_LENGTH_TOLERANCES_MM.get(name, _UNMOVED_LENGTH_TOLERANCE_MM)
        results.margins_mm.update({length_key: margin_mm * factor, points_key: margin_mm})
        for pair in collect_length_pairs(name, scaled_cases):
            is_unmoved = name in unmoved.get(pair.case.label.image, ())
            error_mm = None if pair.predicted_mm is None else abs(pair.predicted_mm - pair.labelled_mm)
            _add_error(results, length_key, error_mm, tolerance_mm * is_unmoved)
            if name not in _POSITION_INDEPENDENT_NAMES and name in pair.case.label.calipers:
                _add_error(results, points_key, pair.point_mm, _UNMOVED_POINT_TOLERANCE_MM * is_unmoved)


def _score_classes(results: AcceptanceResults, group: str, cases: Sequence[Case]) -> None:
    """Score planes and screens. An image that gets no call from its screen counts as incorrect."""
    for case in cases:
        if len(case.label.planes) == 1 and (plane := case.label.planes[0]) in PLANES:
            results.correct.setdefault(f"{group}, plane {plane}", []).append(case.finding.plane == plane)
        for name, screen in SCREENS.items():
            if (is_positive := get_screen_target(screen, case.label)) is not None:
                kind, expected_call = ("positives", "suspicious") if is_positive else ("negatives", "not_suspicious")
                result, key = case.finding.screens.get(name), f"{group}, {screen.title} {kind} called {expected_call}"
                results.correct.setdefault(key, []).append(result is not None and result.call == expected_call)


def _add_error(results: AcceptanceResults, key: str, error_mm: float | None, tolerance_mm: float) -> None:
    results.errors_mm.setdefault(key, []).append(None if error_mm is None else max(error_mm - tolerance_mm, 0))


def _apply_default_spacing(case: Case) -> Case:
    if case.finding.spacing_mm:
        return case
    measurements = {
        name: measurement.from_points(name, measurement.points, _DEFAULT_SPACING_MM, measurement.confidence)
        for name, measurement in case.finding.measurements.items()
    }
    return Case(case.label, replace(case.finding, spacing_mm=_DEFAULT_SPACING_MM, measurements=measurements))
