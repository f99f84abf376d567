"""Agreement of the predicted lengths with the labelled ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fetalsono.evaluation.agreement.estimates import Estimate, Icc, Limits, estimate_mean, estimate_mean_error
from fetalsono.evaluation.calipers import Pair
from fetalsono.evaluation.cases import Case
from fetalsono.evaluation.relative_errors import compute_percent_errors
from fetalsono.evaluation.statistics import Proportion


@dataclass(frozen=True)
class AnsweredPairs:
    """The pairs in which the model gave a length, as columns."""

    pairs: list[Pair]
    labelled_mm: np.ndarray
    predicted_mm: np.ndarray
    patients: list[str]

    @classmethod
    def from_pairs(cls, pairs: Sequence[Pair]) -> Self:
        answered = [pair for pair in pairs if pair.predicted_mm is not None]
        labelled_mm, predicted_mm = np.reshape([(pair.labelled_mm, pair.predicted_mm) for pair in answered], (-1, 2)).T
        return cls(answered, labelled_mm, predicted_mm, [pair.case.label.patient for pair in answered])

    @property
    def differences_mm(self) -> np.ndarray:
        return self.predicted_mm - self.labelled_mm


@dataclass(frozen=True)
class Errors:
    """In millimetres, over the answered images."""

    answered: Proportion
    patients: int
    point: Estimate | None
    length: Estimate | None
    bias: Estimate | None
    always_median: Estimate | None
    """The length error of always predicting the labels' median, on the same images."""

    @classmethod
    def from_pairs(cls, pairs: Sequence[Pair]) -> Self:
        answers, median_mm = AnsweredPairs.from_pairs(pairs), np.median([pair.labelled_mm for pair in pairs])
        with_points = [(pair.point_mm, pair.case.label.patient) for pair in pairs if pair.point_mm is not None]
        return cls(
            Proportion(len(answers.pairs), len(pairs)),
            len(set(answers.patients)),
            estimate_mean_error([mm for mm, _ in with_points], [patient for _, patient in with_points]),
            estimate_mean_error(np.abs(answers.differences_mm), answers.patients),
            estimate_mean(answers.differences_mm, answers.patients),
            estimate_mean_error(np.abs(answers.labelled_mm - median_mm), answers.patients),
        )


@dataclass(frozen=True)
class PercentErrors:
    """As percentages of the labelled lengths, over the answered images, with or without a scale."""

    answered: Proportion
    length: Estimate | None
    bias: Estimate | None

    @classmethod
    def from_cases(cls, name: str, cases: Sequence[Case]) -> Self | None:
        """None if no case labels the measurement `name`."""
        if not (labelled := compute_percent_errors(name, cases)):
            return None
        errors = [error for _, error in labelled if error is not None]
        patients = [case.label.patient for case, error in labelled if error is not None]
        return cls(
            Proportion(len(errors), len(labelled)),
            estimate_mean_error(np.abs(errors), patients),
            estimate_mean(errors, patients),
        )


@dataclass(frozen=True)
class LengthAgreement:
    errors: Errors
    limits: Limits | None
    icc: Icc | None

    @classmethod
    def from_pairs(cls, pairs: Sequence[Pair]) -> Self:
        answers = AnsweredPairs.from_pairs(pairs)
        icc = Icc.from_ratings(np.column_stack([answers.labelled_mm, answers.predicted_mm]))
        return cls(Errors.from_pairs(pairs), Limits.from_differences(answers.differences_mm, answers.patients), icc)
