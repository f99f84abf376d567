"""The shipped weights on synthetic scans."""

import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

import fetalsono
from fetalsono.anatomy import BRAIN_PLANES
from fetalsono.cli import main
from fetalsono.findings import Measurement
from fetalsono.geometry import transform_points
from fetalsono.inference import BundleError, Measurer
from fetalsono.inference.bundle import CALIPERS, get_shipped_bundle
from fetalsono.phantom import head_phantom, profile_phantom
from fetalsono.phantom.distractors import DISTRACTORS, distractor
from fetalsono.phantom.exam import BANNER_ROWS, create_image_dataset
from fetalsono.scans import read_scan


def assert_true_to(phantom, finding):
    assert finding.plane == phantom.plane
    assert finding.measurements.keys() == phantom.points_px.keys()
    for name, points in phantom.points_px.items():
        true_mm = Measurement.from_points(name, points, phantom.spacing_mm, None).mm
        assert finding.measurements[name].mm == pytest.approx(true_mm, abs=0.8, rel=0.02), name


@pytest.mark.parametrize("plane", BRAIN_PLANES)
def test_a_phantom_is_named_and_measured_from_dicom(plane):
    phantom = head_phantom(plane, seed=11)
    assert_true_to(phantom, *fetalsono.measure(create_image_dataset(phantom)))


@pytest.mark.parametrize(
    ("plane", "sizes"), [("transventricular", {"aw": 13}), ("transcerebellar", {"cms": 12, "nft": 7})]
)
def test_an_abnormal_size_is_measured_and_not_withheld(plane, sizes):
    phantom = head_phantom(plane, 12, sizes)
    assert_true_to(phantom, *fetalsono.measure(phantom.pixels, spacing=phantom.spacing_mm))


@pytest.mark.parametrize(
    ("plane", "name", "length_mm"),
    [("transventricular", "aw", 15), ("transcerebellar", "cms", 13), ("transcerebellar", "tcd", 14)],
)
def test_an_abnormal_size_is_measured_under_another_planes_name(plane, name, length_mm):
    bundle, phantom = Measurer.load().bundles[CALIPERS], head_phantom(plane, 12, {name: length_mm})

    def favour_transthalamic(pixels):
        maps = bundle.run(pixels)
        maps[bundle.channels["plane/transthalamic"]] = maps[bundle.channels[f"plane/{plane}"]] + 1
        return maps

    measurer = Measurer.from_bundles(replace(bundle, run=favour_transthalamic))
    (finding,) = measurer.measure(read_scan(phantom.pixels, phantom.spacing_mm))
    assert finding.plane == "transthalamic"
    assert finding.measurements[name].mm == pytest.approx(length_mm, abs=1)


@pytest.mark.parametrize("phantom", [head_phantom("transventricular", 13), profile_phantom(13, 4)])
def test_lengths_hold_when_pixels_are_not_square(phantom):
    squashed = cv2.resize(phantom.pixels, None, fx=1, fy=0.6, interpolation=cv2.INTER_AREA)
    assert_true_to(phantom, *fetalsono.measure(squashed, spacing=np.divide(phantom.spacing_mm, (1, 0.6)).tolist()))


def test_without_calibration_there_are_points_and_no_lengths():
    (finding,) = fetalsono.measure(head_phantom("transthalamic").pixels)
    assert [(len(found.points), found.mm) for found in finding.measurements.values()] == [
        (4, None),
        (2, None),
        (2, None),
    ]


def test_each_pane_of_a_split_screen_is_measured_at_its_own_scale(us_dataset, us_region):
    left, right = head_phantom("transcerebellar", 14), head_phantom("transthalamic", 15, {"ofd": 80, "bpd": 64})
    regions = [us_region((0, 0, 639, 479), left.spacing_mm), us_region((640, 0, 1279, 479), right.spacing_mm)]
    findings = fetalsono.measure(us_dataset(np.hstack([left.pixels, right.pixels]), regions))
    assert_true_to(left, findings[0])
    assert_true_to(right, findings[1])
    centre = np.mean(findings[1].measurements["hc"].points, 0)
    assert centre == pytest.approx(right.points_px["hc"].mean(0) + np.array([640, 0]), abs=2)


def test_a_loop_gives_the_best_frame_of_each_plane():
    heads = [head_phantom(plane, 16).pixels for plane in ("transcerebellar", "transthalamic")]
    cut = heads[0] * (np.abs(np.arange(640) - 320) < 110).astype(np.uint8)
    findings = fetalsono.measure(np.stack([distractor("organs"), cut, heads[0], heads[1], distractor("noise")]))
    best = {finding.plane: finding.frame for finding in findings}
    assert (best["transcerebellar"], best["transthalamic"], "other" in best) == (2, 3, False)


@pytest.mark.parametrize("kind", DISTRACTORS)
def test_what_is_no_fetal_head_gets_nothing(kind):
    for seed in range(4):
        (finding,) = fetalsono.measure(distractor(kind, seed), spacing=0.2)
        assert (finding.measurements, finding.screens) == ({}, {})
        assert finding.plane in (("other", "femur") if kind == "organs" else ("other",))  # It has long bones.


@pytest.mark.parametrize("plane", [*BRAIN_PLANES, "first_trimester_sagittal"])
def test_naming_the_plane_does_not_put_calipers_on_a_blank_frame(plane):
    (finding,) = fetalsono.measure(np.zeros((480, 640), np.uint8), spacing=0.2, plane=plane)
    assert (finding.plane, finding.measurements) == (plane, {})
    assert finding.withheld
    assert finding.hygroma is None or finding.hygroma.call == "cannot_assess"


@pytest.mark.parametrize("blacked_out", [False, True])
def test_a_skull_that_is_cut_off_is_withheld_and_not_read_small(blacked_out):
    phantom = head_phantom("transthalamic", 21)
    top, bottom = np.sort(phantom.points_px["bpd"][:, 1])
    cut = phantom.pixels[: int(bottom - 0.1 * (bottom - top))]
    (finding,) = fetalsono.measure(np.pad(cut, ((0, 100 * blacked_out), (0, 0))), spacing=phantom.spacing_mm)
    assert not finding.measurements
    assert "off the picture" in finding.withheld["bpd"]


def test_a_cerebellum_in_shadow_is_withheld():
    phantom = head_phantom("transcerebellar", 17)
    shaded = cv2.circle(phantom.pixels.copy(), phantom.points_px["tcd"][1].astype(int).tolist(), 60, 0, -1)
    (finding,) = fetalsono.measure(shaded, spacing=phantom.spacing_mm, plane="transcerebellar")
    assert "not clear enough" in finding.withheld["tcd"]


@pytest.mark.parametrize(
    ("nt_mm", "call"), [(1.2, "not_suspicious"), (1.8, "not_suspicious"), (3.6, "suspicious"), (7, "suspicious")]
)
def test_a_profile_is_screened_and_its_nt_is_within_a_third_of_a_millimetre(nt_mm, call):
    (finding,) = fetalsono.measure(create_image_dataset(profile_phantom(18, nt_mm, septated=nt_mm > 5)))
    assert finding.hygroma.call == call
    assert finding.measurements["nt"].mm == pytest.approx(nt_mm, abs=0.3)


def test_the_heat_map_peaks_in_the_fluid_of_the_source_frame():
    phantom = profile_phantom(19, 6)
    heat_map = fetalsono.measure(create_image_dataset(phantom))[0].hygroma.heat_map
    peak = np.unravel_index(heat_map.cells.argmax(), heat_map.cells.shape)[::-1]
    x, y = np.rint(transform_points(heat_map.cells_to_source, peak)).astype(int)
    assert phantom.masks["translucency"][y - BANNER_ROWS, x] == 255


def test_a_neck_that_is_cut_off_or_scanned_too_late_cannot_be_assessed():
    phantom = profile_phantom(20)
    cut = phantom.pixels[: int(phantom.points_px["nt"][0, 1]) - 60]
    assert fetalsono.measure(cut, plane="first_trimester_sagittal")[0].hygroma.call == "cannot_assess"
    assert fetalsono.measure(create_image_dataset(phantom, age_days=120))[0].hygroma.call == "cannot_assess"


@pytest.mark.parametrize("checkpoint", ["model.pt", "edges.pt"])
def test_an_onnx_file_that_is_not_from_its_checkpoint_is_refused(tmp_path, checkpoint):
    bundle = shutil.copytree(get_shipped_bundle(CALIPERS), tmp_path / "bundle")
    assert Measurer.load([bundle]).bundles[CALIPERS].version
    (bundle / "models" / checkpoint).write_bytes(b"retrained")
    with pytest.raises(BundleError, match="stale"):
        Measurer.load([bundle])


def test_the_demo_prints_measured_beside_true_and_writes_its_pictures(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    assert "withheld" not in (printed := capsys.readouterr().out)
    assert "20.5 mm" in printed
    findings = [json.loads(line) for line in (tmp_path / "findings.jsonl").read_text().splitlines()]
    assert [finding["plane"] for finding in findings[:3]] == list(BRAIN_PLANES)
    assert {"femur", "abdomen"} <= {finding["plane"] for finding in findings}
    assert "suspicious" not in [finding["brain"]["call"] for finding in findings[:3]]
    assert [one["hygroma"]["call"] for one in findings if one["hygroma"]] == ["not_suspicious", "suspicious"]
    assert (len(list(tmp_path.glob("*.calipers.png"))), len(list(tmp_path.glob("*.heatmap.png")))) == (7, 5)
