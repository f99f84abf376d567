"""Setting the screen's thresholds from real normal profiles that training never saw."""

import copy
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from fetalsono.anatomy import PROFILE
from fetalsono.evaluation.statistics import Proportion
from fetalsono.inference.bundle import Bundle
from fetalsono.inference.hygroma.prediction import predict_neck
from fetalsono.label_format import BORDERLINE, Label
from fetalsono.learning.runner import TorchRunner
from fetalsono.learning.samples import read_labelled_pane
from fetalsono.scans import ScanError

logger = logging.getLogger(__name__)

MIN_NORMAL_COUNT = 30
# Without a maximum, a few hygromas labelled as normal would lift the threshold above every real case.
MAX_THRESHOLD = 0.5


def with_thresholds(
    network: torch.nn.Module,
    metadata: dict[str, Any],
    labels: Sequence[Label],
    false_alarms: float = 0.02,
    odd_view_false_alarms: float = 0.07,
) -> dict[str, Any]:
    """Return a copy of `metadata` with its thresholds set on the normal profiles in `labels`.

    At most the fraction `false_alarms` of standard views reach them, and `odd_view_false_alarms` of the other views.
    """
    scored = list(_score_profiles(Bundle(metadata, TorchRunner(network.eval())), labels))
    standard = [scores for label, scores in scored if not label.nuchal_grade and label.standard is not False]
    nonstandard = [scores for label, scores in scored if not label.nuchal_grade and label.standard is False]
    cases = [scores for label, scores in scored if label.nuchal_grade]
    normals = standard + nonstandard

    def compute_quantile(rows: list[dict[str, float]], name: str, fraction: float) -> float:
        return float(np.quantile([row[name] for row in rows], fraction))

    metadata = copy.deepcopy(metadata)
    thresholds = metadata["fetalsono"]["thresholds"]
    metadata["fetalsono"]["threshold_normals"] = len(normals)
    if len(standard) < MIN_NORMAL_COUNT:
        thresholds["hygroma"] = min(thresholds["hygroma"], MAX_THRESHOLD)
        logger.warning(
            "%d validation normals are too few to set thresholds, so they stay %s", len(standard), thresholds
        )
        return metadata
    quantiles = [compute_quantile(standard, "hygroma", 1 - false_alarms)]
    if len(nonstandard) >= MIN_NORMAL_COUNT:
        quantiles.append(compute_quantile(nonstandard, "hygroma", 1 - odd_view_false_alarms))
    if max(quantiles) > MAX_THRESHOLD:
        logger.warning("Some validation normals look more like hygromas than not: check their labels")
    thresholds["hygroma"] = min(max(*quantiles, 1e-6), MAX_THRESHOLD)
    if "midsagittal" in standard[0]:
        thresholds["midsagittal"] = min(compute_quantile(standard, "midsagittal", 0.02), 0.5)
    logger.info("Thresholds from %d validation normals: %s", len(normals), thresholds)
    logger.info(
        "Sensitivity on the validation cases: %s",
        Proportion.from_outcomes(scores["hygroma"] >= thresholds["hygroma"] for scores in cases),
    )
    return metadata


def _score_profiles(bundle: Bundle, labels: Sequence[Label]) -> Iterator[tuple[Label, dict[str, float]]]:
    for label in labels:
        if label.planes == (PROFILE,) and label.nuchal_grade not in (None, BORDERLINE):
            try:
                pixels, label = read_labelled_pane(label)
            except ScanError as error:  # One unreadable file must not prevent the export of a finished run.
                logger.error("Left out of the thresholds: %s", error)
            else:
                yield label, predict_neck(bundle, pixels, label.spacing_mm).scores
