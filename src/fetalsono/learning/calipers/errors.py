"""A network's error on validation patients, which its bundle stores for its intervals and its borderline flags."""

import logging
import math
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fetalsono.anatomy import STRUCTURES
from fetalsono.evaluation import Case, measure_labelled
from fetalsono.evaluation.calipers import collect_length_pairs
from fetalsono.label_format import Label
from fetalsono.learning.runner import torch_measurer

logger = logging.getLogger(__name__)

MIN_ERROR_COUNT = 5
# With fewer, the 95th centile would be the single worst error.
MIN_INTERVAL_COUNT = 39
# With this many, the worst error is a valid 95% bound, which serves a measurement that has no factor yet.
MIN_FIRST_INTERVAL_COUNT = 19
_NOMINAL_SPACING_MM = (0.15, 0.15)


def with_errors(
    network: torch.nn.Module, metadata: dict[str, Any], labels: Sequence[Label], edges: torch.nn.Module | None = None
) -> dict[str, Any]:
    """Return a copy of `metadata` with the `errors_mm` and, given `edges`, the `interval_factors` found on `labels`.

    A measurement with too few labels keeps its values.
    """
    settings = metadata["fetalsono"]
    unscaled = metadata | {"fetalsono": settings | {"interval_factors": dict.fromkeys(STRUCTURES, 1)}}
    measurer = torch_measurer(network, unscaled, edges)
    cases = [measure_labelled(measurer, label) for label in labels if label.calipers or label.outlines]
    settings = settings | {"errors_mm": settings.get("errors_mm", {}) | compute_errors_mm(cases)}
    if edges is not None:
        # A factor is a ratio of lengths, so a nominal scale lets an uncalibrated image count too.
        uncalibrated = [
            replace(case.label, spacing_mm=_NOMINAL_SPACING_MM) for case in cases if not case.finding.spacing_mm
        ]
        cases += [measure_labelled(measurer, label) for label in uncalibrated]
        settings["interval_factors"] = settings["interval_factors"] | compute_interval_factors(
            cases, settings["interval_factors"]
        )
    return metadata | {"fetalsono": settings}


def compute_errors_mm(cases: Sequence[Case]) -> dict[str, dict[str, float]]:
    """Return the count, bias and SD, model minus label, of each measurement with `MIN_ERROR_COUNT` errors or more."""
    statistics = {}
    for name in STRUCTURES:
        errors = np.array([pair.error_mm for pair in collect_length_pairs(name, cases) if pair.error_mm is not None])
        if len(errors) >= MIN_ERROR_COUNT:
            bias, deviation = float(errors.mean()), float(errors.std(ddof=1))
            statistics[name] = {"n": len(errors), "bias": round(bias, 3), "sd": round(deviation, 3)}
    return statistics


def compute_interval_factors(
    cases: Sequence[Case], calibrated_names: Container[str] = tuple(STRUCTURES)
) -> dict[str, float]:
    """Return the factor by which each measurement's margins in `cases` must be multiplied to cover 95% of its errors.

    The point pairs of one body region share a factor, because their uncertainties are alike and each has few labels.
    """
    groups = defaultdict(list)
    factors: dict[str, float] = {}
    for name, structure in STRUCTURES.items():
        groups[structure.body_region, name if structure.outline else None].append(name)
    for names in groups.values():
        ratios = [
            pair.error_in_margins for name in names for pair in collect_length_pairs(name, cases) if pair.margin_mm
        ]
        min_count = MIN_INTERVAL_COUNT if names[0] in calibrated_names else MIN_FIRST_INTERVAL_COUNT
        if len(ratios) >= min_count:
            factors |= dict.fromkeys(names, compute_conformal_factor(ratios))
        elif ratios:
            message = "The interval of %s is unchanged: it needs %d validation labels, and has %d"
            logger.warning(message, ", ".join(names), min_count, len(ratios))
    return factors


def compute_conformal_factor(ratios: Sequence[float | None]) -> float:
    """Return the value that a new ratio stays within with probability 0.95, whatever the distribution of `ratios`."""
    return round(float(np.sort(np.array(ratios))[math.ceil(0.95 * (len(ratios) + 1)) - 1]), 2)
