"""The neck screen's scores. A profile that is not recognised as one counts as missed."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fetalsono.anatomy import NECK_SCREEN
from fetalsono.evaluation.cases import Case
from fetalsono.evaluation.screens import (
    ScreenClasses,
    compute_auc,
    count_calls,
    drop_empty_scores,
    get_call,
    is_eligible,
)
from fetalsono.evaluation.statistics import Auc, Proportion
from fetalsono.geometry import transform_points

_count_calls, _get_call = partial(count_calls, NECK_SCREEN), partial(get_call, NECK_SCREEN)


def _is_in_box(point: np.ndarray, box: np.ndarray, margin: float = 0) -> bool:
    return bool(((point >= box[:2] - margin) & (point <= box[2:] + margin)).all())


def _is_peak_beside_box(case: Case) -> bool:
    """Whether the heat map's peak is within half the `nt` box's height of that box."""
    heat_map, box = case.finding.screens[NECK_SCREEN.name].heat_map, case.label.boxes["nt"]
    if not heat_map:
        return False
    peak = np.unravel_index(heat_map.cells.argmax(), heat_map.cells.shape)[::-1]
    return _is_in_box(transform_points(heat_map.cells_to_source, peak), box, (box[3] - box[1]) / 2)


def _is_nt_in_box(case: Case) -> bool:
    nt = case.finding.measurements.get("nt")
    return nt is not None and _is_in_box(np.mean(nt.points, 0), case.label.boxes["nt"])


def score_neck_screen(cases: Sequence[Case]) -> dict[str, Proportion | Auc]:
    profiles = [case for case in cases if is_eligible(NECK_SCREEN, case.label)]
    if not profiles:
        return {}
    thick, standard, nonstandard, *_ = ScreenClasses.from_cases(NECK_SCREEN, cases)
    boxed = [case for case in profiles if "nt" in case.label.boxes]
    others = [case for case in cases if case.label.planes and {*case.label.planes}.isdisjoint(NECK_SCREEN.planes)]
    scores: dict[str, Proportion | Auc | None] = {
        "AUC, thick against standard normals": compute_auc(NECK_SCREEN, thick, standard),
        "thick (grades 2 and 3): suspicious": _count_calls(thick, "suspicious"),
        "grade 3: suspicious": _count_calls([case for case in thick if case.label.nuchal_grade == 3], "suspicious"),
        "standard normals: not_suspicious": _count_calls(standard, "not_suspicious"),
        "non-standard normals: suspicious": _count_calls(nonstandard, "suspicious"),
        "profiles that reach the screen": Proportion.from_outcomes(map(_get_call, profiles)),
        "other images that get a call": Proportion.from_outcomes(map(_get_call, others)),
        "heat map's peak on or beside the box": Proportion.from_outcomes(
            _is_peak_beside_box(case) for case in boxed if _get_call(case) == "suspicious"
        ),
        "nt calipers inside the box": Proportion.from_outcomes(map(_is_nt_in_box, boxed)),
        "non-standard views with nt withheld": Proportion.from_outcomes(
            "nt" not in case.finding.measurements for case in nonstandard
        ),
    }
    return drop_empty_scores(scores)
