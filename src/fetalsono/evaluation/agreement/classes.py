"""Agreement of the predicted planes and the screens' calls with the labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, get_args

import numpy as np

from fetalsono.anatomy import PLANES, Call, Screen
from fetalsono.evaluation.cases import Case
from fetalsono.evaluation.planes import get_correct_planes, is_plane_correct, select_single_plane_cases
from fetalsono.evaluation.screens import ScreenClasses, compute_auc, count_calls, get_call
from fetalsono.evaluation.statistics import Auc, Proportion
from fetalsono.label_format.label import LABEL_PLANES

CALLS = (*get_args(Call), None)
"""None is an image that was not recognised as one of the screen's planes, and so was not screened."""


@dataclass(frozen=True)
class PlaneAgreement:
    """Over the cases that are labelled with one plane."""

    confusion: dict[str, dict[str, int]]
    """By the labelled plane, and then by the predicted one."""
    correct_planes: dict[str, set[str]]
    """By the labelled plane, the predictions that count as correct."""
    accuracy: Proportion
    recall: dict[str, Proportion]
    precision: dict[str, Proportion]

    @classmethod
    def from_cases(cls, cases: Sequence[Case]) -> Self:
        cases = select_single_plane_cases(cases)
        counts = Counter((case.label.planes[0], case.finding.plane) for case in cases)
        groups = {
            plane: group for plane in LABEL_PLANES if (group := [one for one in cases if plane in one.label.planes])
        }
        correct_planes = {plane: get_correct_planes(group[0].label) for plane, group in groups.items()}
        return cls(
            {plane: {predicted: counts[plane, predicted] for predicted in PLANES} for plane in groups},
            correct_planes,
            Proportion.from_outcomes(map(is_plane_correct, cases)),
            {plane: Proportion.from_outcomes(map(is_plane_correct, group)) for plane, group in groups.items()},
            {
                plane: Proportion.from_outcomes(
                    is_plane_correct(case) for case in cases if case.finding.plane in correct
                )
                for plane, correct in correct_planes.items()
            },
        )


class NegativeScores(NamedTuple):
    """A screen's scores against one set of negatives."""

    specificity: Proportion
    auc: Auc | None


def group_negatives(classes: ScreenClasses) -> dict[str, list[Case]]:
    """The sets of negatives that a screen is scored against. Nearly every unlabelled fetus is normal."""
    return {"labelled": classes.negative, "standard": classes.standard, "unlabelled": classes.unlabelled}


@dataclass(frozen=True)
class ScreenAgreement:
    """An image with neither `suspicious` nor `not_suspicious` counts against both sensitivity and specificity."""

    calls: dict[str, list[int]]
    """For each non-empty field of `ScreenClasses`, a count for each of `CALLS`."""
    sensitivity: Proportion
    negatives: dict[str, NegativeScores]
    """By the keys of `group_negatives`."""

    @classmethod
    def from_cases(cls, screen: Screen, cases: Sequence[Case]) -> Self:
        classes = ScreenClasses.from_cases(screen, cases)
        calls = {key: [get_call(screen, case) for case in group] for key, group in classes._asdict().items() if group}
        return cls(
            {key: [*map(class_calls.count, CALLS)] for key, class_calls in calls.items()},
            count_calls(screen, classes.positive, "suspicious"),
            {
                key: NegativeScores(
                    count_calls(screen, group, "not_suspicious"), compute_auc(screen, classes.positive, group)
                )
                for key, group in group_negatives(classes).items()
            },
        )

    @property
    def distinct_negatives(self) -> dict[str, NegativeScores]:
        """`negatives` without the empty sets, and without `standard` where that equals `labelled`."""
        return {
            key: scores
            for key, scores in self.negatives.items()
            if scores.specificity.n and (key != "standard" or "nonstandard" in self.calls)
        }


def compute_roc_curve(positives: Sequence[float], negatives: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """The false and the true positive rate at each threshold, from (0, 0) to (1, 1)."""
    thresholds = np.r_[np.inf, np.unique([*positives, *negatives])[::-1]]
    false, true = np.array(
        [1 - np.searchsorted(np.sort(scores), thresholds) / len(scores) for scores in (negatives, positives)]
    )
    return false, true
