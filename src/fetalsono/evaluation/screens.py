"""The cases of a screen by labelled class, and its result on each."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from fetalsono.anatomy import Call, Screen
from fetalsono.evaluation.cases import Case
from fetalsono.evaluation.statistics import Auc, Proportion
from fetalsono.label_format import Label


def is_eligible(screen: Screen, label: Label) -> bool:
    """Whether all of `label.planes` are the screen's, or else the plane is unknown and the screen's label is set."""
    return {*label.planes} <= {*screen.planes} if label.planes else screen.label_field in label.screen_labels


class ScreenClasses(NamedTuple):
    """The eligible cases of a screen, by the value of its `label_field`."""

    positive: list[Case]
    standard: list[Case]
    """Negatives, other than those in `nonstandard`."""
    nonstandard: list[Case]
    """Negatives whose label has `standard=False`."""
    borderline: list[Case]
    """Labelled, and in neither class."""
    unlabelled: list[Case]

    @classmethod
    def from_cases(cls, screen: Screen, cases: Iterable[Case]) -> Self:
        classes = cls([], [], [], [], [])
        for case in cases:
            if not is_eligible(screen, case.label):
                continue
            value = case.label.screen_labels.get(screen.label_field)
            if value in screen.positive_labels:
                classes.positive.append(case)
            elif value in screen.negative_labels:
                (classes.nonstandard if case.label.standard is False else classes.standard).append(case)
            else:
                (classes.unlabelled if value is None else classes.borderline).append(case)
        return classes

    @property
    def negative(self) -> list[Case]:
        return self.standard + self.nonstandard


def get_call(screen: Screen, case: Case) -> Call | None:
    """None if the image was not recognised as one of `screen.planes`."""
    return result.call if (result := case.finding.screens.get(screen.name)) else None


def get_probability(screen: Screen, case: Case) -> float:
    """0 if the image was not screened."""
    return result.probability if (result := case.finding.screens.get(screen.name)) else 0.0


def count_calls(screen: Screen, cases: Iterable[Case], call: Call) -> Proportion:
    return Proportion.from_outcomes(get_call(screen, case) == call for case in cases)


def compute_auc(screen: Screen, positives: Sequence[Case], negatives: Sequence[Case]) -> Auc | None:
    return Auc.from_scores(*([get_probability(screen, case) for case in cases] for cases in (positives, negatives)))


def drop_empty_scores(scores: dict[str, Proportion | Auc | None]) -> dict[str, Proportion | Auc]:
    return {name: score for name, score in scores.items() if isinstance(score, Auc) or (score and score.n)}
