"""From a possible profile to its neck screen and its validated `nt` calipers."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fetalsono.anatomy import NECK_SCREEN, OTHER, PROFILE, STRUCTURES
from fetalsono.findings import ScreenResult
from fetalsono.inference.bundle import Bundle
from fetalsono.inference.decoding import sigmoid
from fetalsono.inference.hygroma.prediction import NeckPrediction, predict_neck
from fetalsono.inference.results import NOT_PLACED, PaneImage, PaneResult, Placement

# A hygroma distorts a profile, so this network runs from a low probability of one.
_MIN_PROFILE_PROBABILITY = 0.02
# From this probability, by both networks, the plane is a profile.
_MIN_COMBINED_PROBABILITY = 0.6
# Nearly every real profile shows its neck, so an image that shows none needs these odds to be called a profile.
_ODDS_WITHOUT_NECK = 4


def run_hygroma_pipeline(bundle: Bundle, image: PaneImage, result: PaneResult) -> PaneResult:
    probability = result.plane_probabilities[PROFILE]
    if image.plane != PROFILE and (image.plane or probability < _MIN_PROFILE_PROBABILITY):
        return result
    prediction, thresholds = predict_neck(bundle, image.pixels, image.spacing_mm), bundle.settings["thresholds"]
    probability = _combine_profile_probability(prediction, probability, bundle.settings)
    if image.plane != PROFILE and probability < _MIN_COMBINED_PROBABILITY:
        rejected = PaneResult(OTHER, {OTHER: 1 - probability}, models=result.models)
        return rejected if result.plane == PROFILE else result
    return replace(
        result,
        plane=PROFILE,
        plane_probabilities={PROFILE: probability},
        placements={"nt": validate_nt(prediction, image, thresholds)},
        screens={NECK_SCREEN.name: screen_neck(prediction, thresholds)},
        models={**result.models, bundle.role: bundle.version},
    )


def _combine_profile_probability(prediction: NeckPrediction, first: float, settings: dict[str, Any]) -> float:
    """The geometric mean of both networks' odds of a profile, corrected for the odds that this one was trained on.

    Both give false positives on bright blobs among text, so this one must also find a head, or a suspicious neck.
    """
    if prediction.head is None:
        return first
    second = prediction.scores["profile"]
    positive = math.sqrt(first * second)
    negative = math.sqrt((1 - first) * (1 - second) * settings["profile_odds"])
    is_suspicious = prediction.scores["hygroma"] >= settings["thresholds"]["hygroma"]
    if not is_suspicious and prediction.scores["neck"] < settings["thresholds"]["neck"]:
        negative *= _ODDS_WITHOUT_NECK
    return min(
        positive / (positive + negative + 1e-30), 1.0 if is_suspicious else float(sigmoid(prediction.head.max()))
    )


def screen_neck(prediction: NeckPrediction, thresholds: Mapping[str, float]) -> ScreenResult:
    """A high score comes first: a large hygroma distorts the view, which would otherwise be `cannot_assess`."""
    probability, heat_map = prediction.scores["hygroma"], prediction.heat_map
    if probability >= thresholds["hygroma"]:
        return ScreenResult(probability, "suspicious", heat_map=heat_map)
    is_in_view = prediction.scores.get("neck", 1) >= thresholds["neck"]
    return ScreenResult(probability, "not_suspicious" if is_in_view else "cannot_assess", heat_map=heat_map)


def validate_nt(prediction: NeckPrediction, image: PaneImage, thresholds: Mapping[str, float]) -> Placement | str:
    """The `nt` placement, or the reason that it is withheld."""
    if prediction.translucency is None:
        return NOT_PLACED
    if prediction.scores["neck"] < thresholds["neck"]:
        return "the neck is not in view"
    if prediction.scores["midsagittal"] < thresholds["midsagittal"]:
        return "the view is not mid-sagittal"
    if prediction.nt is None:
        return STRUCTURES["nt"].unclear
    return prediction.nt.get_error("nt", image, thresholds["nt"]) or prediction.nt
