"""Every number on the page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from fetalsono.anatomy import SCREENS, STRUCTURES
from fetalsono.evaluation.agreement.classes import PlaneAgreement, ScreenAgreement
from fetalsono.evaluation.agreement.lengths import LengthAgreement, PercentErrors
from fetalsono.evaluation.agreement.readers import RaterAgreement, Raters, get_passes, get_readers
from fetalsono.evaluation.agreement.subgroups import Subgroup, group_by_head_size, group_by_scanner
from fetalsono.evaluation.calipers import Pair
from fetalsono.evaluation.cases import Case


@dataclass(frozen=True)
class Agreement:
    images: int
    patients: int
    models: dict[str, str]
    lengths: dict[str, LengthAgreement]
    percent_errors: dict[str, PercentErrors]
    readers: dict[str, RaterAgreement]
    passes: dict[str, RaterAgreement]
    planes: PlaneAgreement
    screens: dict[str, ScreenAgreement]
    by_scanner: dict[str, Subgroup]
    by_head_size: dict[str, Subgroup]

    @classmethod
    def from_cases(
        cls, cases: Sequence[Case], pairs: Mapping[str, Sequence[Pair]], abnormal_cases: Sequence[Case]
    ) -> Self:
        """`abnormal_cases` count only towards `screens`."""

        def compare_raters(get_raters: Raters) -> dict[str, RaterAgreement]:
            return {
                name: result for name in pairs if (result := RaterAgreement.from_pairs(name, pairs[name], get_raters))
            }

        return cls(
            len(cases),
            len({case.label.patient for case in cases}),
            {name: version for case in cases for name, version in case.finding.models.items()},
            {name: LengthAgreement.from_pairs(selected) for name, selected in pairs.items()},
            {name: errors for name in STRUCTURES if (errors := PercentErrors.from_cases(name, cases))},
            compare_raters(get_readers),
            compare_raters(get_passes),
            PlaneAgreement.from_cases(cases),
            {name: ScreenAgreement.from_cases(screen, [*cases, *abnormal_cases]) for name, screen in SCREENS.items()},
            group_by_scanner(cases),
            group_by_head_size(cases),
        )
