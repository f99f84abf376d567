"""The brain screen's call on constructed network outputs, and its frames in a loop."""

from dataclasses import replace

import numpy as np
import pytest

from fetalsono.findings import Finding, Measurement, ScreenResult
from fetalsono.geometry import Ellipse, transform_points
from fetalsono.inference import Measurer
from fetalsono.inference.bundle import CALIPERS
from fetalsono.inference.calipers.brain import screen_brain
from fetalsono.inference.calipers.prediction import NetworkOutput, Prediction
from fetalsono.inference.frames import select_best_frames
from fetalsono.inference.results import PaneImage

THRESHOLDS = {"head": 0.6, "brain": 0.5, "brain_clear": 0.2, "brain_skull_fit": 0.85}
SKULL = Ellipse((144, 96), (100, 80), 0)
AXIAL = {"transcerebellar": 0.05, "transventricular": 0.05, "transthalamic": 0.9}


def screen(logit, skull=SKULL, fit=0.97, probabilities=AXIAL):
    bundle = Measurer.load().bundles[CALIPERS]
    maps = np.full((len(bundle.channels.names), 48, 72), -12, np.float32)
    maps[bundle.channels["mask/fluid"], 28:34, 40:48] = logit
    output = NetworkOutput(bundle, maps, np.eye(3))
    prediction = Prediction("transthalamic", probabilities, output, output, skull, fit)
    return screen_brain(prediction, {}, PaneImage(np.full((192, 288), 80, np.uint8), None), THRESHOLDS)


@pytest.mark.parametrize(("logit", "call"), [(2, "suspicious"), (-0.5, "cannot_assess"), (-5, "not_suspicious")])
def test_the_call_follows_the_score(logit, call):
    assert screen(logit).image_call == call


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"skull": None}, "skull is not clear"),
        ({"fit": 0.6}, "skull is not clear"),
        ({"skull": replace(SKULL, centre=(280, 96))}, "off the picture"),
        ({"skull": replace(SKULL, semi_axes=(24, 20))}, "too small"),
        ({"probabilities": dict.fromkeys(AXIAL, 0.1)}, "landmarks"),
    ],
)
def test_a_head_that_cannot_be_judged_is_never_cleared_but_can_be_suspicious(options, reason):
    result = screen(-8, **options)
    assert result.image_call == "cannot_assess"
    assert reason in result.reason
    assert screen(3, **options).image_call == "suspicious"


def test_the_heat_map_is_bright_on_the_fluid_and_dark_on_a_normal_brain():
    heat_map = screen(3).heat_map
    rows, columns = np.nonzero(heat_map.cells > 0.5)
    assert transform_points(heat_map.cells_to_source, [columns.mean(), rows.mean()]) == pytest.approx([175.5, 123.5])
    assert screen(-5).heat_map.cells.max() < 0.05


@pytest.mark.parametrize(
    ("name", "length_mm", "call"),
    [
        ("aw", 9.9, "not_suspicious"),
        ("aw", 10, "suspicious"),
        ("cms", 12, "cannot_assess"),
        ("cms", 1, "not_suspicious"),
    ],
)
def test_a_wide_fluid_space_is_never_beside_a_cleared_brain(name, length_mm, call):
    measurements = {name: Measurement.from_points(name, [[0, 0], [0, length_mm]], (1, 1), 0.9)}
    finding = Finding("a", measurements=measurements, screens={"brain": ScreenResult(0.01, "not_suspicious")})
    assert finding.brain.call == call
    assert Finding.from_json(finding.to_json()) == finding


@pytest.mark.parametrize(
    ("indices", "probability", "is_flagged"),
    [([7, 40], 0.7, False), ([7, 8, 9], 0.7, True), (range(0, 60, 8), 0.7, True), ([7], 0.99, True)],
    ids=["scattered", "consecutive", "frequent", "certain"],
)
def test_a_loop_is_flagged_only_by_confirmed_frames(indices, probability, is_flagged):
    normal = Finding("loop", plane="transthalamic", plane_confidence=0.9)
    frames = [
        replace(normal, frame=index, screens={"brain": ScreenResult(0.01, "not_suspicious")}) for index in range(60)
    ]
    for index in indices:
        frames[index] = replace(
            frames[index], plane="other_head", screens={"brain": ScreenResult(probability, "suspicious")}
        )
    assert any(finding.brain.call == "suspicious" for finding in select_best_frames(frames)) == is_flagged
