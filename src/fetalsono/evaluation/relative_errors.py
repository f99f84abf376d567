"""Length errors as a percentage of the labelled length. They need no scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from fetalsono.anatomy import STRUCTURES
from fetalsono.evaluation.cases import Case
from fetalsono.evaluation.statistics import Proportion
from fetalsono.findings import Measurement

_SQUARE_PIXELS = (1.0, 1.0)


@dataclass(frozen=True)
class RelativeScore:
    """The means are over the answered images, and are None if there are none."""

    answered: Proportion
    length_percent: float | None
    """The mean absolute error."""
    bias_percent: float | None

    def to_json(self) -> dict[str, Any]:
        return {
            "answered": self.answered.to_json(),
            "length_percent": self.length_percent,
            "bias_percent": self.bias_percent,
        }


def compute_percent_errors(name: str, cases: Sequence[Case]) -> list[tuple[Case, float | None]]:
    """Each case that labels `name`, with its signed error, or None if unanswered. Unscaled pixels count as square."""
    errors: list[tuple[Case, float | None]] = []
    for case in cases:
        spacing_mm = case.finding.spacing_mm or case.label.spacing_mm
        if labelled_length := case.label.compute_length(name, spacing_mm):
            error = None
            if measurement := case.finding.measurements.get(name):
                length = Measurement.from_points(name, measurement.points, spacing_mm or _SQUARE_PIXELS, None).mm or 0
                error = 100 * (length / labelled_length - 1)
            errors.append((case, error))
    return errors


def score_relative_errors(cases: Sequence[Case]) -> dict[str, RelativeScore]:
    scores = {}
    for name in STRUCTURES:
        if labelled := compute_percent_errors(name, cases):
            errors = [error for _, error in labelled if error is not None]
            means = (fmean(map(abs, errors)), fmean(errors)) if errors else (None, None)
            scores[name] = RelativeScore(Proportion(len(errors), len(labelled)), *means)
    return scores
