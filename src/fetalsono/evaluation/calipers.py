"""Caliper errors in millimetres."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fetalsono.anatomy import STRUCTURES
from fetalsono.evaluation.cases import Case
from fetalsono.evaluation.statistics import Proportion
from fetalsono.geometry import Spacing

GROSS_POINT_MM = 5


@dataclass(frozen=True)
class CaliperScore:
    """Mean absolute errors in millimetres over the answered images. The median is that of all the labels."""

    n: int
    answered: int
    point_mm: float | None
    length_mm: float | None
    bias_mm: float | None
    always_median_mm: float
    margin_mm: float | None = None
    """The mean half width of the 95% intervals."""
    covered: int | None = None
    """The count of those intervals that contain the label."""

    def to_json(self) -> dict[str, Any]:
        return {
            "n": self.n,
            "answered": self.answered,
            "point_mm": self.point_mm,
            "length_mm": self.length_mm,
            "bias_mm": self.bias_mm,
            "always_median_mm": self.always_median_mm,
            "margin_mm": self.margin_mm,
            "covered": self.covered,
        }


@dataclass(frozen=True)
class Pair:
    """A labelled length and the predicted one. `predicted_mm` is None if the model withheld it."""

    case: Case
    spacing_mm: Spacing
    labelled_mm: float
    predicted_mm: float | None
    point_mm: float | None
    margin_mm: float | None = None
    """Half the width of the model's 95% interval."""

    @property
    def error_mm(self) -> float | None:
        return None if self.predicted_mm is None else self.predicted_mm - self.labelled_mm

    @property
    def error_in_margins(self) -> float | None:
        """Over 1 where the label lies outside the interval."""
        return abs(self.error_mm) / self.margin_mm if self.error_mm is not None and self.margin_mm else None


def compute_point_error_mm(name: str, first_px: ArrayLike, second_px: ArrayLike, spacing_mm: Spacing) -> float:
    """The mean distance between two calipers' points. A symmetric pair is matched in the closer order."""
    return float(_compute_point_errors_mm(name, first_px, second_px, spacing_mm).mean())


def _compute_point_errors_mm(name: str, first_px: ArrayLike, second_px: ArrayLike, spacing_mm: Spacing) -> np.ndarray:
    first, second = np.asarray(first_px), np.asarray(second_px)
    orders = [first] if STRUCTURES[name].ends else [first, first[::-1]]
    return min((np.linalg.norm((second - ends) * spacing_mm, axis=1) for ends in orders), key=np.sum)


def collect_length_pairs(name: str, cases: Sequence[Case]) -> list[Pair]:
    """Return a pair for each calibrated case that labels `name`."""
    pairs = []
    for case in cases:
        label, spacing_mm = case.label, case.finding.spacing_mm or case.label.spacing_mm
        if spacing_mm is None or (labelled_mm := label.length_mm(name, spacing_mm)) is None:
            continue
        measurement, point_mm = case.finding.measurements.get(name), None
        if measurement and measurement.mm is not None and name in label.calipers:
            point_mm = compute_point_error_mm(name, label.calipers[name], measurement.points, spacing_mm)
        margin_mm = (
            measurement.interval_mm[1] - measurement.mm
            if measurement and measurement.interval_mm and measurement.mm is not None
            else None
        )
        pairs.append(Pair(case, spacing_mm, labelled_mm, measurement.mm if measurement else None, point_mm, margin_mm))
    return pairs


def _compute_mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


def score_caliper(name: str, cases: Sequence[Case]) -> CaliperScore | None:
    if not (pairs := collect_length_pairs(name, cases)):
        return None
    errors = [pair.error_mm for pair in pairs if pair.error_mm is not None]
    points = [pair.point_mm for pair in pairs if pair.point_mm is not None]
    median_mm = np.median([pair.labelled_mm for pair in pairs])
    answered = [pair for pair in pairs if pair.predicted_mm is not None]
    always_median = float(np.mean([abs(pair.labelled_mm - median_mm) for pair in answered or pairs]))
    absolute = [abs(error) for error in errors]
    margin_mm = _compute_mean([pair.margin_mm for pair in answered if pair.margin_mm])
    covered = sum((pair.error_in_margins or 0) <= 1 for pair in answered) if margin_mm else None
    means = (_compute_mean(points), _compute_mean(absolute), _compute_mean(errors))
    return CaliperScore(len(pairs), len(errors), *means, always_median, margin_mm, covered)


def score_calipers(cases: Sequence[Case]) -> dict[str, CaliperScore]:
    """A measurement is also scored separately on the cases that have it in `published_mm`, as HC18's have `hc`."""
    scores = {name: score_caliper(name, cases) for name in STRUCTURES}
    for name in STRUCTURES:
        scores[f"{name}, published"] = score_caliper(name, [case for case in cases if name in case.label.published_mm])
    return {name: score for name, score in scores.items() if score}


def count_gross_errors(cases: Sequence[Case]) -> Proportion:
    """Of the answers with labelled points, those past `GROSS_POINT_MM` or `Structure.gross_error_mm`."""
    return Proportion.from_outcomes(
        _compute_max_point_error_mm(name, pair) > GROSS_POINT_MM
        or abs(pair.error_mm or 0) > STRUCTURES[name].gross_error_mm
        for name in STRUCTURES
        for pair in collect_length_pairs(name, cases)
        if pair.point_mm is not None
    )


def _compute_max_point_error_mm(name: str, pair: Pair) -> float:
    ends = pair.case.label.calipers[name], pair.case.finding.measurements[name].points
    return float(_compute_point_errors_mm(name, *ends, pair.spacing_mm).max())
