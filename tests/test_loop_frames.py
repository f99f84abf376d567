"""Which frame of a loop is reported when its frames disagree about a size."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fetalsono
from fetalsono.anatomy import STRUCTURES
from fetalsono.clinical.assessment import assess_fetus
from fetalsono.findings import Finding, Measurement, ScreenResult
from fetalsono.inference import Measurer
from fetalsono.inference.frames import select_best_frames
from fetalsono.phantom import head_phantom

NORMAL_MM = {"aw": 7, "cms": 5, "tcd": 20.5, "nft": 4}


def frame(index, name, mm, confidence, age_days=140):
    measurements = {name: Measurement(((0, 0), (0, mm)), mm, confidence)}
    plane = STRUCTURES[name].planes[0]
    return Finding("loop", index, plane=plane, plane_confidence=0.99, age_days=age_days, measurements=measurements)


@pytest.mark.parametrize(
    ("name", "odd_mm", "odd_frames", "frame_count", "confidence", "is_reported"),
    [
        pytest.param("aw", 12, [1], 2, 0.85, True, id="one of two"),
        pytest.param("aw", 12, [4], 10, 0.85, True, id="one of ten"),
        pytest.param("aw", 12, [150, 151, 152], 300, 0.85, True, id="a moment of a long sweep"),
        pytest.param("cms", 12, range(0, 300, 5), 300, 0.85, True, id="again and again"),
        pytest.param("tcd", 15, range(200), 300, 0.85, True, id="mostly small"),
        pytest.param("cms", 1.5, [0], 2, 0.85, True, id="under the lower of two limits"),
        pytest.param("aw", 12, [150], 300, 0.85, False, id="one noisy frame"),
        pytest.param("aw", 12, range(0, 300, 40), 300, 0.85, False, id="scattered noise"),
        pytest.param("aw", 12, range(100), 300, 0.4, False, id="only where it is unclear"),
        pytest.param("tcd", 15, range(60), 300, 0.85, False, id="small on the way into the plane"),
    ],
)
def test_a_size_past_its_limit_is_reported_if_the_loop_bears_it_out(
    name, odd_mm, odd_frames, frame_count, confidence, is_reported
):
    frames = [
        frame(index, name, *((odd_mm, confidence) if index in odd_frames else (NORMAL_MM[name], 0.9)))
        for index in range(frame_count)
    ]
    (best,) = select_best_frames(frames)
    assert best.measurements[name].mm == (odd_mm if is_reported else NORMAL_MM[name])


def test_a_wide_ventricle_is_not_lost_to_a_frame_that_shows_only_the_skull():
    skull = {name: Measurement(((0, 0), (0, 50)), 50, 0.99) for name in ("bpd", "ofd")}
    wide = frame(0, "aw", 12, 0.6)
    selected = select_best_frames([wide, replace(wide, frame=1, measurements=skull)])
    assert [list(finding.measurements) for finding in selected] == [["aw"], ["bpd", "ofd"]]


@pytest.mark.parametrize(("ga", "expected_mm"), [("20w", 15), ("15w", 20.5)])
def test_the_frame_is_chosen_with_the_age_that_was_given(monkeypatch, ga, expected_mm):
    def measure_frames(self, scan, plane, age_days):
        return [frame(0, "tcd", 20.5, 0.9, age_days), frame(1, "tcd", 15, 0.85, age_days)]

    monkeypatch.setattr(Measurer, "measure_frames", measure_frames)
    (finding,) = fetalsono.measure(np.zeros((2, 64, 64), np.uint8), ga=ga)
    assert finding.measurements["tcd"].mm == expected_mm


def test_a_loop_of_phantoms_gives_its_wide_ventricle():
    for seed in range(3):
        normal, wide = (head_phantom("transventricular", seed, {"aw": mm}) for mm in (7, 12))
        loop = np.stack([normal.pixels, wide.pixels, normal.pixels])
        (finding,) = (one for one in fetalsono.measure(loop, spacing=normal.spacing_mm) if "aw" in one.measurements)
        assert finding.frame == 1 and finding.measurements["aw"].mm >= 10


def test_sizes_that_are_abnormal_on_different_frames_are_each_reported_once():
    wide, thick = (head_phantom("transcerebellar", 12, sizes) for sizes in ({"cms": 13}, {"nft": 10}))
    findings = fetalsono.measure(np.stack([wide.pixels] * 4 + [thick.pixels] * 4), spacing=wide.spacing_mm, ga="20w")
    by_name = {name: finding for finding in findings for name in finding.measurements}
    assert sorted(name for finding in findings for name in finding.measurements) == ["cms", "nft", "tcd"]
    assert by_name["cms"].frame < 4 <= by_name["nft"].frame
    assert by_name["cms"].withheld["nft"] == f"it is taken from frame {by_name['nft'].frame}"
    flags = assess_fetus({str(finding.frame): finding for finding in findings}, {}).flags
    assert {(flag.name, flag.kind) for flag in flags if flag.name in ("cms", "nft")} == {
        ("cms", "firm"),
        ("nft", "firm"),
    }


@given(st.lists(st.dictionaries(st.sampled_from(["tcd", "cms", "nft"]), st.floats(0.1, 1)), min_size=1, max_size=8))
def test_every_measurement_of_a_loop_comes_once_from_a_clear_frame(confidences):
    frames = [
        replace(
            frame(index, "tcd", 0, 0),
            measurements={name: Measurement(((0, 0), (0, 1)), NORMAL_MM[name], value) for name, value in one.items()},
        )
        for index, one in enumerate(confidences)
    ]
    selected = [(name, finding.frame) for finding in select_best_frames(frames) for name in finding.measurements]
    assert sorted(name for name, _ in selected) == sorted({name for one in confidences for name in one})
    for name, index in selected:
        assert confidences[index][name] >= 0.699 * max(one.get(name, 0) for one in confidences)


def test_a_thick_translucency_is_reported_beside_a_clearer_suspicious_frame():
    screened = replace(frame(0, "nt", 2, 0.99, age_days=88), screens={"hygroma": ScreenResult(0.9, "suspicious")})
    thick = replace(frame(1, "nt", 4, 0.5, age_days=88), screens={"hygroma": ScreenResult(0.1, "not_suspicious")})
    first, second = select_best_frames([screened, thick])
    assert (first.hygroma.call, first.measurements, second.measurements["nt"].mm) == ("suspicious", {}, 4)
