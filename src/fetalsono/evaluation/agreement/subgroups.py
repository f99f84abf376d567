"""The same results by scanner and by head size."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from fetalsono.anatomy import SCREENS, STRUCTURES
from fetalsono.evaluation.agreement.classes import PlaneAgreement, ScreenAgreement
from fetalsono.evaluation.agreement.lengths import Errors
from fetalsono.evaluation.calipers import collect_length_pairs
from fetalsono.evaluation.cases import Case
from fetalsono.evaluation.statistics import Proportion

# About the INTERGROWTH-21st medians at 18, 24 and 32 weeks. A transcerebellar view seldom has its skull outlined.
_BAND_EDGES_MM = {"hc": (150, 220, 295), "tcd": (18, 26, 41)}


@dataclass(frozen=True)
class Subgroup:
    images: int
    errors: dict[str, Errors]
    right_plane: Proportion
    screens: dict[str, ScreenAgreement]

    @classmethod
    def from_cases(cls, cases: Sequence[Case]) -> Self:
        errors = {name: Errors.from_pairs(pairs) for name in STRUCTURES if (pairs := collect_length_pairs(name, cases))}
        screens = {name: ScreenAgreement.from_cases(screen, cases) for name, screen in SCREENS.items()}
        return cls(len(cases), errors, PlaneAgreement.from_cases(cases).accuracy, screens)


def group_by_scanner(cases: Sequence[Case]) -> dict[str, Subgroup]:
    """Empty if no label names a scanner."""
    groups, spellings = defaultdict(list), dict[str, str]()
    for case in sorted(cases, key=lambda case: (case.label.scanner is None, case.label.scanner)):
        scanner = case.label.scanner or "Not recorded"
        groups[spellings.setdefault(scanner.casefold(), scanner)].append(case)
    is_known = any(case.label.scanner for case in cases)
    return {scanner: Subgroup.from_cases(group) for scanner, group in groups.items() if is_known}


def group_by_head_size(cases: Sequence[Case]) -> dict[str, Subgroup]:
    """Group by the labelled size. Grouping by the predicted one would drop the unanswered images."""
    groups = defaultdict(list)
    for case in cases:
        for name, edges in _BAND_EDGES_MM.items():
            if pairs := collect_length_pairs(name, [case]):
                groups[bisect_right(edges, pairs[0].labelled_mm)].append(case)
                break
    return {_format_band(band): Subgroup.from_cases(groups[band]) for band in sorted(groups)}


def _format_band(band: int) -> str:
    def format_range(edges: tuple[int, ...]) -> str:
        if 0 < band < len(edges):
            return f"{edges[band - 1]} to {edges[band]} mm"
        return f"from {edges[-1]} mm" if band else f"under {edges[0]} mm"

    return ", or ".join(f"{name.upper()} {format_range(edges)}" for name, edges in _BAND_EDGES_MM.items())
