"""Setting the brain screen's thresholds from validation heads."""

import copy
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fetalsono.evaluation import measure_labelled
from fetalsono.evaluation.alterations import degrade_to_print
from fetalsono.evaluation.brain import is_presumed_normal
from fetalsono.label_format import Label
from fetalsono.learning.runner import torch_measurer

logger = logging.getLogger(__name__)

MIN_NORMAL_COUNT = 100
# Without a maximum, a few abnormal heads with no `fluid` label would lift a threshold above every real case.
MAX_THRESHOLD = 0.7


def calibrate_thresholds(
    network: torch.nn.Module,
    metadata: dict[str, Any],
    labels: Sequence[Label],
    false_alarms: float = 0.012,
    print_false_alarms: float = 0.03,
    not_cleared: float = 0.05,
) -> dict[str, Any]:
    """Return a copy of `metadata` with the thresholds `brain` and `brain_clear` set on the normal heads in `labels`.

    The fractions `false_alarms` of them, and `print_false_alarms` of their copies as prints, reach `brain` at most, and
    `not_cleared` reach `brain_clear`. With fewer than `MIN_NORMAL_COUNT` heads, the thresholds are unchanged.
    """
    normals = [label for label in labels if is_presumed_normal(label)]
    if len(normals) < MIN_NORMAL_COUNT:
        logger.warning("The brain screen keeps its thresholds: %d validation heads are too few", len(normals))
        return metadata
    measurer = torch_measurer(network, metadata)
    originals, prints = (
        [screen.probability for label in normals if (screen := measure_labelled(measurer, label, alter).finding.brain)]
        for alter in (None, degrade_to_print)
    )
    if not originals or not prints:
        return metadata
    threshold = min(
        max(np.quantile(originals, 1 - false_alarms), np.quantile(prints, 1 - print_false_alarms)), MAX_THRESHOLD
    )
    thresholds = {"brain": threshold, "brain_clear": min(np.quantile(originals, 1 - not_cleared), threshold)}
    metadata = copy.deepcopy(metadata)
    metadata["fetalsono"]["thresholds"] |= {
        name: max(round(float(value), 4), 1e-4) for name, value in thresholds.items()
    }
    metadata["fetalsono"]["threshold_normals"] = len(originals)
    logger.info(
        "Brain screen thresholds from %d validation heads: %s", len(originals), metadata["fetalsono"]["thresholds"]
    )
    return metadata
