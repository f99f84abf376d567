"""Panes that are found from the pixels."""

import json

import cv2
import numpy as np
import pytest

import fetalsono
from fetalsono.phantom import head_phantom, profile_phantom
from fetalsono.phantom.distractors import DISTRACTORS, distractor
from fetalsono.scans import read_scan

HEADS = [head_phantom("transthalamic", seed).pixels for seed in range(4)]
CROPS = [pixels[:, 150:490] for pixels in HEADS]


@pytest.mark.parametrize(
    ("pixels", "corners"),
    [
        pytest.param(np.hstack(HEADS[:2]), [(0, 0), (640, 0)], id="two sectors"),
        pytest.param(np.hstack(CROPS[:2]), [(0, 0), (340, 0)], id="a seam"),
        pytest.param(np.hstack([CROPS[0], HEADS[1][:, 70:570]]), [(0, 0), (340, 0)], id="unequal"),
        pytest.param(np.insert(np.hstack(CROPS[:2]), [340] * 2, 200, axis=1), [(0, 0), (341, 0)], id="a divider"),
        pytest.param(np.insert(np.hstack(CROPS[:2]), [340] * 30, 0, axis=1), [(0, 0), (355, 0)], id="a gutter"),
        pytest.param(np.hstack(CROPS[:3]), [(0, 0), (340, 0), (680, 0)], id="three"),
        pytest.param(np.vstack(HEADS[:2]), [(0, 0), (0, 480)], id="stacked"),
        pytest.param(
            np.vstack([np.hstack(HEADS[:2])[60:420], np.hstack(HEADS[2:])[60:420]]),
            [(0, 0), (0, 360), (640, 0), (640, 360)],
            id="four",
        ),
    ],
)
def test_each_image_of_a_split_screen_is_a_pane(pixels, corners):
    compressed = cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 80])[1], cv2.IMREAD_GRAYSCALE)
    for source in (pixels, compressed):
        panes = read_scan(source, spacing=0.2).panes
        np.testing.assert_allclose([pane.region[:2] for pane in panes], corners, atol=16)
        assert sum(pane.crop(pixels).size for pane in panes) == pixels.size
        assert {pane.spacing_mm for pane in panes} == {(0.2, 0.2)}


@pytest.mark.parametrize("wide_index", [0, 1])
def test_a_wide_ventricle_beside_a_normal_head_in_one_region_is_reported(us_dataset, us_region, wide_index):
    sizes_mm = [12, 6] if wide_index == 0 else [6, 12]
    phantoms = [head_phantom("transventricular", 7, {"aw": mm}) for mm in sizes_mm]
    pixels = np.pad(np.hstack([phantom.pixels for phantom in phantoms]), ((40, 0), (0, 0)), constant_values=40)
    findings = fetalsono.measure(us_dataset(pixels, [us_region((0, 40, 1279, 519), phantoms[0].spacing_mm)]))
    assert [finding.region for finding in findings] == [(0, 40, 639, 519), (640, 40, 1279, 519)]
    assert [finding.measurements["aw"].mm for finding in findings] == pytest.approx(sizes_mm, abs=1)


def test_a_pane_outside_the_only_region_is_found_and_does_not_take_its_scale(us_dataset, us_region):
    left, right = read_scan(us_dataset(np.hstack(CROPS[:2]), [us_region((340, 0, 679, 479))])).panes
    assert (left.region, left.spacing_mm, right.spacing_mm) == ((0, 0, 339, 479), None, (0.2, 0.2))


def test_one_image_is_not_split_by_a_cursor_a_shadow_or_a_side_panel():
    shadow = np.ones((480, 640))
    shadow[140:, 280:360] = 0
    panel = np.full((480, 300), 50, np.uint8)
    for y in range(20, 480, 20):
        cv2.putText(panel, "Gn 55 C7/M4 FF2/E2 SRI II 3", (5, y), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 255)
    for pixels in (*HEADS, profile_phantom(1).pixels, *map(distractor, DISTRACTORS)):
        assert len(read_scan(pixels).panes) == 1
    for pixels in HEADS:
        cursor = cv2.line(pixels.copy(), (320, 0), (320, 479), 255)
        shaded = (pixels * cv2.GaussianBlur(shadow, (0, 0), 6)).astype(np.uint8)
        assert [len(read_scan(one).panes) for one in (cursor, shaded, np.hstack([pixels, panel]))] == [1, 1, 1]


@pytest.mark.slow
def test_no_real_picture_is_split_or_has_its_region_doubted(shared_data, us_dataset, us_region):
    for line in (shared_data / "labels.jsonl").read_text().splitlines()[::25]:
        grey = cv2.imread(str(shared_data / (name := json.loads(line)["image"])), cv2.IMREAD_GRAYSCALE)
        region = us_region((80, 60, grey.shape[1] + 79, len(grey) + 59))
        panes = read_scan(us_dataset(np.pad(grey, ((60, 70), (80, 110))), [region])).panes
        assert [pane.spacing_mm for pane in panes] == [(0.2, 0.2)], name
