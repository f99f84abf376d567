from dataclasses import replace

import numpy as np
import pytest

from fetalsono.findings import Finding, HeatMap, Measurement, ScreenResult
from fetalsono.geometry import Ellipse
from fetalsono.inference.calipers.prediction import Prediction
from fetalsono.inference.calipers.validation import validate_placements
from fetalsono.inference.frames import select_best_frames
from fetalsono.inference.hygroma.pipeline import screen_neck, validate_nt
from fetalsono.inference.hygroma.prediction import NeckPrediction
from fetalsono.inference.results import PaneImage, Placement

PIXELS = np.full((400, 470), 90, np.uint8)
THRESHOLDS = dict.fromkeys(["fl", "tcd", "cms", "nft", "aw", "nt", "neck", "midsagittal", "hygroma"], 0.5) | {
    "skull": 0.9
}
SKULL = Ellipse((300, 200), (150, 120), 0)


def validate(name, points=None, confidence=0.9, plane="transcerebellar", spacing=(0.2, 0.2), skull=SKULL):
    placements = {name: Placement(np.array(points or skull.axis_ends, float), confidence)}
    prediction = Prediction(plane, {}, None, None, skull)
    return validate_placements(prediction, placements, PaneImage(PIXELS, spacing), THRESHOLDS)[name]


def make_neck_prediction(**scores):
    scores = {"hygroma": 0.1, "neck": 0.9, "midsagittal": 0.9} | scores
    nt = Placement(np.array([[50.0, 50], [50, 70]]), 0.9)
    return NeckPrediction(scores, HeatMap(np.zeros((2, 2)), np.eye(3)), nt, np.zeros((2, 2)))


@pytest.mark.parametrize("vermis_x", [310, 420, 441])
def test_a_huge_or_closed_cistern_is_measured(vermis_x):
    assert isinstance(validate("cms", [[vermis_x, 200], [441, 200]]), Placement)


@pytest.mark.parametrize(
    ("name", "points", "options", "reason"),
    [
        ("cms", [[420, 200], [441, 200]], {"confidence": 0.3}, "not clear enough"),
        ("cms", [[441, 200], [420, 200]], {}, "crossed"),
        ("tcd", [[390, 150], [390, 380]], {}, "do not fit the skull"),
        ("nft", [[450, 200], [480, 200]], {}, "off the picture"),
        ("nft", [[450, 200], [452, 200]], {}, "not clear enough"),
        ("tcd", [[390, 150], [390, 250]], {"spacing": (1, 1)}, "check the scale"),
        ("tcd", [[390, 150], [390, 250]], {"skull": None}, "no skull"),
        ("hc", None, {"plane": "transthalamic", "confidence": 0.7}, "not clear enough"),
        ("hc", None, {"plane": "transthalamic", "skull": replace(SKULL, centre=(300, 285))}, "off the picture"),
    ],
)
def test_a_withheld_measurement_says_why(name, points, options, reason):
    assert reason in validate(name, points, **options)


@pytest.mark.parametrize(
    ("far_wall_y", "margin_px", "confidence", "is_reported"),
    [
        (260, 7, 0.9, True),
        (230, 7, 0.9, False),
        (230, 7, 0.99, True),
        (260, 35, 0.9, False),
        (300, 35, 0.9, True),
        (260, 7, 0.2, False),
        (380, 7, 0.99, False),
    ],
    ids=["wide", "normal", "normal and very clear", "vague", "vague but far past", "unclear", "outside the skull"],
)
def test_a_caliper_is_reported_off_its_plane_if_clear_or_abnormal(far_wall_y, margin_px, confidence, is_reported):
    aw = Placement(np.array([[350.0, 200], [350, far_wall_y]]), confidence, margin_px)
    prediction = Prediction("transthalamic", {"transventricular": 0.1}, None, None, SKULL)
    thresholds = THRESHOLDS | {"aw_off_plane": 0.95}
    results = validate_placements(prediction, {"aw": aw}, PaneImage(PIXELS, (0.2, 0.2)), thresholds)
    assert isinstance(results.get("aw"), Placement) == is_reported


@pytest.mark.parametrize(
    ("wall_ys", "has_excess_fluid", "is_reported"),
    [((210, 280), True, True), ((210, 280), False, False), ((230, 260), True, False), ((150, 280), True, False)],
    ids=["wide with fluid", "wide with no fluid", "normal with fluid", "across the midline"],
)
def test_the_brain_screen_corroborates_a_wide_atrium_of_low_confidence(wall_ys, has_excess_fluid, is_reported):
    aw = Placement(np.array([[350.0, y] for y in wall_ys]), 0.4)
    prediction, image = Prediction("other_head", {}, None, None, SKULL), PaneImage(PIXELS, (0.2, 0.2))
    results = validate_placements(prediction, {"aw": aw}, image, THRESHOLDS | {"aw_with_fluid": 0.3}, has_excess_fluid)
    assert ("aw" in results) == is_reported


def test_a_steep_femur_is_withheld():
    assert isinstance(validate("fl", [[100, 100], [250, 180]], plane="femur"), Placement)
    assert "foreshortened" in validate("fl", [[100, 100], [180, 250]], plane="femur")


def test_an_odd_view_never_hides_a_high_score():
    assert screen_neck(make_neck_prediction(hygroma=0.8, neck=0.0), THRESHOLDS).image_call == "suspicious"
    assert screen_neck(make_neck_prediction(neck=0.0), THRESHOLDS).image_call == "cannot_assess"


def test_nt_is_withheld_on_a_view_that_is_not_midsagittal():
    assert isinstance(validate_nt(make_neck_prediction(), PaneImage(PIXELS, None), THRESHOLDS), Placement)
    assert "mid-sagittal" in validate_nt(make_neck_prediction(midsagittal=0.2), PaneImage(PIXELS, None), THRESHOLDS)


def test_a_loop_keeps_its_suspicious_frame_over_a_clearer_normal_one():
    nt = {"nt": Measurement.from_points("nt", [[0, 0], [0, 9]], None, 0.99)}
    frame = Finding("loop", 0, plane="first_trimester_sagittal", plane_confidence=0.99)
    frames = [
        replace(frame, measurements=nt, screens={"hygroma": ScreenResult(0.01, "not_suspicious")}),
        replace(frame, frame=1, plane_confidence=0.6, screens={"hygroma": ScreenResult(0.9, "suspicious")}),
        replace(frame, frame=2, plane="other"),
    ]
    assert [finding.frame for finding in select_best_frames(iter(frames))] == [1]
