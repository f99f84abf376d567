"""Slicer's markups, and class directories, to labels."""

import json

import cv2
import numpy as np
import pytest

from fetalsono.cli import main
from fetalsono.export.markups import create_markups_document
from fetalsono.findings import Finding, Measurement
from fetalsono.label_format import read_labels, select_split
from fetalsono.phantom import head_phantom
from fetalsono.phantom.exam import BANNER_ROWS, create_image_dataset

ENDS_PX = np.array([[100.0, 30.0], [104.0, 110.0]])


def make_line(ends, name="TCD", **fields):
    points = [{"label": f"L-{number}", "position": [x, y, 0]} for number, (x, y) in enumerate(ends.tolist(), 1)]
    return {"type": "Line", "name": name, "coordinateSystem": "LPS", "controlPoints": points} | fields


def save_markups(path, *markups):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"markups": markups}))


def build_dataset(directory, *options):
    exit_code = main(["dataset", "build", str(directory), *map(str, options or ("--markups", directory))])
    return exit_code, read_labels(directory) if (directory / "labels.jsonl").exists() else []


@pytest.fixture
def dicom(speckle, us_dataset, us_region, save_dicom):
    """Pixels of 0.2 x 0.25 mm."""
    region = us_region((0, 10, 159, 119), (0.2, 0.25))
    return save_dicom(us_dataset(speckle, [region], ManufacturerModelName="Probe 9"), "exam/IM_0001")


def test_exported_markups_come_back_as_the_same_points_once_a_person_has_saved_them(tmp_path, save_dicom, capsys):
    phantom = head_phantom("transventricular")
    save_dicom(create_image_dataset(phantom), "IM 1.dcm")
    points = {name: np.add(xy, [0, BANNER_ROWS]) for name, xy in phantom.points_px.items()}
    measurements = {name: Measurement.from_points(name, xy, phantom.spacing_mm, 1) for name, xy in points.items()}
    document = create_markups_document(Finding("IM 1.dcm", spacing_mm=phantom.spacing_mm, measurements=measurements))
    (tmp_path / "IM_1.mrk.json").write_text(json.dumps(document))
    assert build_dataset(tmp_path) == (1, [])
    assert "it may be unreviewed" in capsys.readouterr().err

    save_markups(tmp_path / "IM_1.mrk.json", *document["markups"])
    exit_code, (label,) = build_dataset(tmp_path)
    assert (exit_code, label.planes) == (0, ("transventricular",))
    assert label.calipers["aw"] == pytest.approx(points["aw"], abs=0.01)
    assert label.head.centre == pytest.approx(points["hc"].mean(0), abs=0.01)
    assert label.length_mm("hc", label.spacing_mm) == pytest.approx(measurements["hc"].mm, abs=0.01)


MM = ENDS_PX * (0.2, 0.25)
RENAMED = [{"label": f"CMS-{number}", "position": [*xy, 0]} for number, xy in enumerate(MM.tolist())]
POINT_LIST = [{"label": f"tcd {number}", "position": [*xy, 0]} for number, xy in enumerate(MM.tolist())]


@pytest.mark.parametrize(
    ("name", "markup"),
    [
        ("exam/IM_0001.mrk.json", make_line(MM)),
        ("exam/IM_0001.mrk.json", make_line(ENDS_PX)),
        ("exam/IM_0001.mrk.json", make_line(-MM, coordinateSystem="RAS")),
        ("exam/im_0001 tcd.mrk.json", make_line(MM, "L")),
        ("exam/TCD_1.mrk.json", make_line(MM, "")),
        ("IM_0001/TCD.mrk.json", make_line(MM, "", controlPoints=RENAMED)),
        ("IM_0001.mrk.json", make_line(MM, "F", type="Fiducial", controlPoints=POINT_LIST)),
    ],
)
def test_markups_give_the_same_pixels_however_slicer_loaded_and_saved_them(dicom, tmp_path, name, markup):
    save_markups(tmp_path / name, markup)
    exit_code, (label,) = build_dataset(tmp_path)
    assert (exit_code, label.image, label.scanner) == (0, dicom, "Probe 9")
    assert label.calipers["tcd"] == pytest.approx(ENDS_PX)
    assert label.spacing_mm == pytest.approx((0.2, 0.25))
    assert "4711" not in label.patient


@pytest.mark.parametrize(
    ("name", "markup", "cause"),
    [
        ("IM_0001", make_line(MM, "L"), "'L' names none of tcd"),
        ("IM_0002", make_line(MM), "there is no image"),
        ("TCD IM_0002", make_line(MM), "there is no image"),
        ("IM_0001_frame0012", make_line(MM), "first frame"),
        ("IM_0001", make_line(MM, coordinateUnits="um"), "not LPS or RAS millimetres"),
        ("IM_0001", make_line(MM[:1]), "tcd needs 2 points"),
        ("IM_0001", make_line(ENDS_PX * 3), "outside the image"),
        ("IM_0001", make_line(np.array([[60, 60], [70, 40], [90, 30], [110, 32], [130, 45]]), "HC"), "all round"),
        ("IM_0001", {"type": "Line", "controlPoints": [{}]}, "not a Slicer markups file"),
    ],
)
def test_markups_that_could_be_misread_are_named_with_the_cause(dicom, tmp_path, capsys, name, markup, cause):
    save_markups(tmp_path / "exam" / f"{name}.mrk.json", markup)
    assert build_dataset(tmp_path) == (1, [])
    errors = capsys.readouterr().err
    assert f"{name}.mrk.json" in errors
    assert cause in errors


def test_an_ambiguous_unit_is_an_error_that_names_the_option(tmp_path, speckle, capsys):
    cv2.imwrite(str(tmp_path / "a.png"), speckle)
    save_markups(tmp_path / "a.mrk.json", make_line(ENDS_PX * 0.25))
    assert build_dataset(tmp_path) == (1, [])
    assert "seem to be millimetres" in capsys.readouterr().err

    save_markups(tmp_path / "a.mrk.json", make_line(ENDS_PX * 0.6))
    options = ("--markups", tmp_path, "--spacing", 0.6)
    assert build_dataset(tmp_path, *options) == (1, [])
    assert "give --slicer-units" in capsys.readouterr().err
    assert build_dataset(tmp_path, *options, "--slicer-units", "mm")[1][0].calipers["tcd"] == pytest.approx(ENDS_PX)


def test_markups_on_a_split_screen_take_their_own_panes_scale(tmp_path, speckle, us_dataset, us_region, save_dicom):
    panes = [us_region((0, 10, 79, 119), (0.1, 0.1)), us_region((80, 10, 159, 119), (0.25, 0.25))]
    save_dicom(us_dataset(speckle, panes))
    save_markups(tmp_path / "IM_0001_pane2.mrk.json", make_line(ENDS_PX * 0.25))
    (label,) = build_dataset(tmp_path)[1]
    assert label.length_mm("tcd", label.spacing_mm) == pytest.approx(20.025, abs=0.001)


def test_markups_on_a_loop_are_not_put_on_its_first_frame(tmp_path, speckle, us_dataset, save_dicom, capsys):
    save_dicom(us_dataset(np.stack([speckle, speckle[::-1]])))
    save_markups(tmp_path / "IM_0001.mrk.json", make_line(ENDS_PX))
    assert build_dataset(tmp_path) == (1, [])
    assert "a loop of 2 frames" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_markups_on_a_volume_go_by_its_origin_and_axes(tmp_path, speckle):
    header = (
        "NRRD0004\ntype: uchar\ndimension: 3\nspace: left-posterior-superior\nsizes: 160 120 1\n"
        "space directions: (0,0.2,0) (-0.25,0,0) (0,0,1)\nspace origin: (7,-3,0)\nencoding: raw\n\n"
    )
    (tmp_path / "a.nrrd").write_bytes(header.encode() + speckle.tobytes())
    save_markups(tmp_path / "a.mrk.json", make_line(ENDS_PX @ [[0, 0.2], [-0.25, 0]] + [7, -3]))
    assert build_dataset(tmp_path)[1][0].calipers["tcd"] == pytest.approx(ENDS_PX)


def test_two_readers_markups_and_a_sheet_of_patients_make_one_label(dicom, tmp_path):
    save_markups(tmp_path / "anna/IM_0001.mrk.json", make_line(MM))
    save_markups(tmp_path / "ben/IM_0001.mrk.json", make_line(MM[::-1] + 1))
    (tmp_path / "who.csv").write_text("image,patient,split\nIM_0001,p1,Test\n")
    readers = [f"--markups={name}={tmp_path / name}" for name in ("anna", "ben")]
    exit_code, (label,) = build_dataset(tmp_path, *readers, "--sheet", tmp_path / "who.csv")
    assert (exit_code, label.patient, label.split) == (0, "p1", "test")
    assert [reading.reader for reading in label.readings] == ["anna", "ben"]
    assert label.calipers["tcd"] == pytest.approx(np.add(ENDS_PX, [2.5, 2]))


def write_noise(directory, *names):
    for seed, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(directory / name), np.random.default_rng(seed).integers(0, 255, (48, 48), np.uint8))


def test_class_directories_are_split_by_patient_and_unknown_patients_are_never_in_test(tmp_path):
    write_noise(tmp_path, *(f"{kind}/p{n}/{kind}.png" for kind in ("Normal", "TC") for n in range(40)), "hygroma/a.png")
    exit_code, labels = build_dataset(tmp_path, "--class-folders", "--test-share", 0.5)
    train, test = ({label.patient for label in select_split(labels, split)} for split in ("train", "test"))
    assert (exit_code, len(labels), train & test) == (0, 81, set())
    assert 12 <= len(test) <= 28
    assert "hygroma/a.png" in train
    assert select_split(labels, "validation", 0.3)
    kinds = {(*label.planes, label.nuchal_grade) for label in labels}
    assert kinds == {("first_trimester_sagittal", 0), ("first_trimester_sagittal", 3), ("transcerebellar", None)}


def test_building_leaves_out_what_would_leak_or_cannot_be_read(tmp_path, capsys):
    write_noise(tmp_path, "train/normal/p1/a.png", "test/normal/P1/b.png", "test/normal/c.png", "test/unsure/d.png")
    (tmp_path / "test/normal/broken.png").write_bytes(b"\x89PNG")
    (tmp_path / "train/normal/copy.png").write_bytes((tmp_path / "test/normal/c.png").read_bytes())
    exit_code, labels = build_dataset(tmp_path, "--class-folders")
    assert (exit_code, {label.image.name: label.split for label in labels}) == (1, {"a.png": "train", "c.png": "test"})
    errors = capsys.readouterr().err
    for cause in ("unsure: its images are not labelled", "broken.png: the PNG", "copy.png: a duplicate", "its patient"):
        assert cause in errors


def test_labels_are_replaced_only_on_request_and_can_be_written_elsewhere(tmp_path):
    write_noise(tmp_path, "scans/normal/a.png")
    scans = tmp_path / "scans"
    (scans / "labels.jsonl").write_text(kept := '{"image": "a week of work"}')
    assert build_dataset(scans, "--class-folders")[0] == 2
    assert build_dataset(scans, "--class-folders", "--out", tmp_path / "out")[0] == 0
    assert (scans / "labels.jsonl").read_text() == kept
    assert read_labels(tmp_path / "out")[0].image.samefile(scans / "normal/a.png")
    assert build_dataset(scans, "--class-folders", "--replace")[1][0].nuchal_grade == 0
