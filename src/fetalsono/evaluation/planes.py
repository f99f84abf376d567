"""Scores of plane classification."""

from collections.abc import Sequence

from fetalsono.anatomy import (
    BODY_REGIONS,
    BRAIN_PLANES,
    HEAD_PLANES,
    OTHER,
    PLANE_TABLE,
    PLANES,
    PROFILE,
    get_region_planes,
)
from fetalsono.evaluation.cases import Case
from fetalsono.evaluation.statistics import Proportion
from fetalsono.label_format import Label
from fetalsono.label_format.label import UNLISTED


def get_correct_planes(label: Label) -> set[str]:
    """The values of `Finding.plane` that agree with `label`. Empty if it has no plane."""
    planes = {OTHER if plane == UNLISTED else plane for plane in label.planes}
    if OTHER in label.planes:  # As a label, `other` means only "not a head or a profile".
        planes |= {*PLANES} - {*HEAD_PLANES, PROFILE}
    return planes


def is_plane_correct(case: Case) -> bool:
    return case.finding.plane in get_correct_planes(case.label)


def select_single_plane_cases(cases: Sequence[Case]) -> list[Case]:
    return [case for case in cases if len(case.label.planes) == 1]


def score_plane_f1(cases: Sequence[Case]) -> dict[str, tuple[float, int]]:
    """The F1 and n of each brain plane, over the cases that are labelled with one plane."""
    pairs = [(case.label.planes[0], case.finding.plane) for case in select_single_plane_cases(cases)]
    scores = {}
    for plane in BRAIN_PLANES:
        if labelled_count := sum(labelled == plane for labelled, _ in pairs):
            predicted_count = sum(predicted == plane for _, predicted in pairs)
            scores[plane] = (2 * pairs.count((plane, plane)) / (labelled_count + predicted_count), labelled_count)
    return scores


def score_recognition(cases: Sequence[Case]) -> dict[str, Proportion]:
    """For each body region, the cases labelled as it that get any of its planes. A sole plane gives the key."""
    scores = {}
    for region in BODY_REGIONS.values():
        planes = get_region_planes(region)
        if labelled := [case for case in cases if case.label.planes and {*case.label.planes} <= {*planes}]:
            key = planes[0] if len(planes) == 1 else region.name
            scores[key] = Proportion.from_outcomes(case.finding.plane in planes for case in labelled)
    return scores


def count_false_measurements(cases: Sequence[Case]) -> Proportion:
    """Of the cases with a labelled plane, those with a measurement or a screen of another body region."""
    return Proportion.from_outcomes(_has_false_result(case) for case in cases if case.label.planes)


def _has_false_result(case: Case) -> bool:
    region = PLANE_TABLE[case.finding.plane or OTHER].body_region
    has_result = bool(case.finding.measurements or case.finding.screens)
    return has_result and region is not None and get_correct_planes(case.label).isdisjoint(get_region_planes(region))
