"""The brain screen's scores. A head that is not recognised as one counts as missed, and as not cleared."""

from collections.abc import Sequence
from functools import partial

from fetalsono.anatomy import BRAIN_SCREEN
from fetalsono.evaluation.cases import Case
from fetalsono.evaluation.screens import ScreenClasses, compute_auc, count_calls, drop_empty_scores, is_eligible
from fetalsono.evaluation.statistics import Auc, Proportion
from fetalsono.geometry import distance
from fetalsono.label_format import Label

_count_calls = partial(count_calls, BRAIN_SCREEN)


def is_presumed_normal(label: Label) -> bool:
    """A head whose `fluid` is `none`, or that has no such label: nearly every fetus is normal."""
    return is_eligible(BRAIN_SCREEN, label) and label.fluid in (None, *BRAIN_SCREEN.negative_labels)


def _compute_atrium_ratio(case: Case) -> float | None:
    """The measured `aw` divided by the labelled one, or None where it is withheld."""
    measurement = case.finding.measurements.get("aw")
    return distance(measurement.points) / distance(case.label.calipers["aw"]) if measurement else None


def score_brain_screen(cases: Sequence[Case]) -> dict[str, Proportion | Auc]:
    if not any(BRAIN_SCREEN.name in case.finding.screens for case in cases):
        return {}
    heads = ScreenClasses.from_cases(BRAIN_SCREEN, cases)
    plain, unsure, none, unlabelled = heads.positive, heads.borderline, heads.negative, heads.unlabelled
    others = [case for case in cases if case.label.planes and not is_eligible(BRAIN_SCREEN, case.label)]
    ratios = [_compute_atrium_ratio(case) for case in plain if "aw" in case.label.calipers]
    scores: dict[str, Proportion | Auc | None] = {
        "AUC, plain fluid against other heads": compute_auc(BRAIN_SCREEN, plain, none + unlabelled),
        "plain fluid: suspicious": _count_calls(plain, "suspicious"),
        "plain fluid: not_suspicious": _count_calls(plain, "not_suspicious"),
        "unsure fluid: suspicious": _count_calls(unsure, "suspicious"),
        "no fluid: suspicious": _count_calls(none, "suspicious"),
        "presumed normal heads: suspicious": _count_calls(unlabelled, "suspicious"),
        "presumed normal heads: not_suspicious": _count_calls(unlabelled, "not_suspicious"),
        "not a head: suspicious": _count_calls(others, "suspicious"),
        "dilated atria measured within 20%": Proportion.from_outcomes(
            ratio is not None and abs(ratio - 1) <= 0.2 for ratio in ratios
        ),
        "dilated atria read under 70%": Proportion.from_outcomes(ratio is not None and ratio < 0.7 for ratio in ratios),
    }
    return drop_empty_scores(scores)
