"""Whether an answer stays as it is when only the look of a scan changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fetalsono.evaluation.alterations import Alteration
from fetalsono.evaluation.cases import Case, get_length_mm, measure_labelled
from fetalsono.evaluation.statistics import Proportion
from fetalsono.inference import Measurer


@dataclass(frozen=True)
class Stability:
    answered: Proportion
    moved_mm: float
    """The mean absolute change, where both the scan and its copy were answered."""


def score_stability(measurer: Measurer, cases: Sequence[Case], name: str, alteration: Alteration) -> Stability:
    """Over those of `cases` that have a scale and a label for `name`."""
    pairs = []
    for case in cases:
        if (ends := case.label.calipers.get(name)) is not None and case.finding.spacing_mm:
            copy = measure_labelled(measurer, case.label, partial(alteration.alter, ends=ends), alteration.zoom)
            pairs.append((get_length_mm(case.finding, name), get_length_mm(copy.finding, name)))
    moves = [abs(after - before) for before, after in pairs if before is not None and after is not None]
    return Stability(Proportion.from_outcomes(after is not None for _, after in pairs), float(np.mean(moves or np.nan)))
