"""Labelled images for the acceptance suite that a site's own labels lack: phantoms and simulated anomalies."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fetalsono.anatomy import BRAIN_PLANES, BRAIN_SCREEN, NECK_SCREEN, SCREENS, STRUCTURES, Screen
from fetalsono.inference.bundle import CALIPERS, HYGROMA, Bundle
from fetalsono.inference.calipers.prediction import predict_plane
from fetalsono.inference.results import PaneImage
from fetalsono.label.roles import get_screen_target
from fetalsono.label_format import Label
from fetalsono.learning.brain.simulation import ANOMALIES, RandBrainFluidd
from fetalsono.learning.hygroma import RandHygromad, TraceNeckd
from fetalsono.learning.samples import LoadScand, create_phantom_sample, create_sample
from fetalsono.phantom import Phantom, abdomen_phantom, femur_phantom, head_phantom, profile_phantom

ENLARGED_MM = {"aw": 12.0, "cms": 12.0, "nft": 8.0}
# Neither the tests nor training use these.
_PHANTOM_SEEDS = (500_000, 500_001)

SyntheticCase = tuple[Label, np.ndarray]


def create_synthetic_cases(labels: Sequence[Label], bundles: Mapping[str, Path]) -> dict[str, list[SyntheticCase]]:
    """Return cases by group name. `bundles`, by role, locate the anatomy in `labels` that the simulations edit."""
    return {
        "normal phantoms": [_label_phantom(each) for seed in _PHANTOM_SEEDS for each in _draw_normal_phantoms(seed)],
        "abnormal phantoms": [
            _label_phantom(each) for seed in _PHANTOM_SEEDS for each in _draw_abnormal_phantoms(seed)
        ],
        "simulated hygromas": list(_simulate_hygromas(labels, bundles[HYGROMA])),
        "simulated brain fluid": list(_simulate_brain_fluid(labels, bundles[CALIPERS])),
    }


def _draw_normal_phantoms(seed: int) -> list[Phantom]:
    heads = [head_phantom(plane, seed) for plane in BRAIN_PLANES]
    return [*heads, profile_phantom(seed, 1.6), femur_phantom(seed), abdomen_phantom(seed)]


def _draw_abnormal_phantoms(seed: int) -> list[Phantom]:
    heads = [head_phantom(plane, seed, ENLARGED_MM) for plane in BRAIN_PLANES]
    return [*heads, profile_phantom(seed, 6.5, septated=True), femur_phantom(seed, 22), abdomen_phantom(seed, 120)]


def _label_phantom(phantom: Phantom) -> SyntheticCase:
    """A phantom is a positive of a screen if one of that screen's measurements is past its limit."""
    label = create_phantom_sample(phantom)["label"]
    for screen in SCREENS.values():
        if phantom.plane in screen.planes:
            lengths_mm = {name: label.length_mm(name, phantom.spacing_mm) for name in screen.structures}
            is_positive = any(mm and STRUCTURES[name].find_exceeded_limit(mm, None) for name, mm in lengths_mm.items())
            label = _set_screen_target(screen, label, is_positive)
    return label, phantom.pixels


def _simulate_hygromas(labels: Sequence[Label], bundle_directory: Path) -> Iterator[SyntheticCase]:
    """Yield one case for each normal neck that can be traced."""
    load, trace = LoadScand(), TraceNeckd(str(bundle_directory))
    simulate = RandHygromad({"thick": 1, "septated": 1})
    simulate.set_random_state(0)
    for label in labels:
        if get_screen_target(NECK_SCREEN, label) is False and "neck" in (
            sample := trace(load(create_sample(label, "")))
        ):
            positive = _set_screen_target(NECK_SCREEN, Label(label.image, "", "", label.planes), True)
            yield positive, simulate(sample)["image"][0]


def _simulate_brain_fluid(labels: Sequence[Label], bundle_directory: Path) -> Iterator[SyntheticCase]:
    """Yield one case for each head that is not a positive already, and whose skull is labelled or found."""
    load, bundle = LoadScand(), Bundle.open(bundle_directory, lazy=True)
    simulate = RandBrainFluidd(dict.fromkeys(ANOMALIES, 1), prob=1)
    simulate.set_random_state(0)
    for label in labels:
        if label.planes and label.planes[0] in BRAIN_SCREEN.planes and not get_screen_target(BRAIN_SCREEN, label):
            sample = load(create_sample(label, ""))
            image = PaneImage(sample["image"][0], sample["spacing_mm"], label.planes[0])
            sample = simulate(sample | {"framing": sample["head"] or predict_plane(bundle, image).ellipse})
            if sample["excess_fluid"]:
                # No plane, because an anomaly may erase the landmarks.
                positive = _set_screen_target(BRAIN_SCREEN, Label(label.image, "", ""), True)
                yield positive, np.clip(sample["image"][0], 0, 255).astype(np.uint8)


def _set_screen_target(screen: Screen, label: Label, is_positive: bool) -> Label:
    fields: dict[str, Any] = {
        screen.label_field: (screen.positive_labels if is_positive else screen.negative_labels)[-1]
    }
    return replace(label, **fields)
