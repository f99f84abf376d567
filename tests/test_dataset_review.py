"""Checking a dataset, drawing its contact sheet, and copying it without patients' details."""

import json
import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

from fetalsono.anatomy import STRUCTURES
from fetalsono.cli import main
from fetalsono.dataset_tools import deidentifying
from fetalsono.label_format import read_labels
from fetalsono.phantom import head_phantom
from fetalsono.phantom.exam import BANNER_ROWS, create_image_dataset
from fetalsono.scans import read_scan


@pytest.fixture(scope="module")
def heads():
    return [head_phantom("transcerebellar", seed) for seed in range(2)]


def make_line(phantom, image, y_offset=0, **fields):
    calipers = {name: np.add(ends, [0, y_offset]).tolist() for name, ends in phantom.points_px.items()}
    return {"image": image, "plane": phantom.plane, "spacing_mm": phantom.spacing_mm, "calipers": calipers} | fields


def run_action(directory, lines, action, *options):
    (directory / "labels.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return main(["dataset", action, str(directory), *map(str, options)])


@pytest.fixture
def valid_lines(tmp_path, heads):
    for name, phantom in zip("ab", heads, strict=True):
        cv2.imwrite(str(tmp_path / f"{name}.png"), phantom.pixels)
    return [make_line(heads[0], "a.png", patient="p1"), make_line(heads[1], "b.png", patient="p2", split="test")]


def test_a_valid_dataset_passes_with_no_message(tmp_path, valid_lines, capsys):
    assert run_action(tmp_path, valid_lines, "check") == 0
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"image": "c.png"}, "no such file"),
        ({"image": "a.png"}, "a duplicate of"),
        ({"patient": "P1"}, "its patient is in test here, and in train at"),
        ({"calipers": {"tcd": [[300, 400], [300, 480]]}}, "tcd lies outside the image, which is 640 x 480"),
        ({"calipers": {"tcd": [[300, 200], [300, 200]]}}, "less than a pixel apart"),
        ({"calipers": {"tcd": [[300, 200], [300, 300]], "cms": [[360, 250], [330, 250]]}}, "cms is reversed"),
        ({"spacing_mm": [1.7, 1.7]}, "outside the possible 2 to 90 mm"),
        ({"spacing_mm": [170, 170]}, "no ultrasound image has a spacing"),
        ({"head": {"centre": [320, 240], "semi_axes": [190, 150], "angle_deg": 0}, "hc_mm": 90}, "hc_mm is 90"),
        ({"plane": "thorax"}, "not 'thorax'"),
    ],
)
def test_each_fault_is_named_with_its_line(tmp_path, valid_lines, capsys, change, cause):
    assert run_action(tmp_path, [valid_lines[0], valid_lines[1] | change], "check") == 1
    errors = capsys.readouterr().err
    assert cause in errors
    assert all(re.match(r"problem: .*labels.jsonl, line 2: ", error) for error in errors.splitlines())


def test_an_abnormal_size_is_a_note_and_not_a_problem(tmp_path, valid_lines, capsys):
    assert run_action(tmp_path, [valid_lines[0] | {"calipers": {"nft": [[400, 240], [520, 240]]}}], "check") == 0
    assert re.match("note: .*nft of .* mm is implausible", capsys.readouterr().err)


def test_a_smaller_jpeg_of_another_patients_image_is_a_duplicate(tmp_path, valid_lines, heads, capsys):
    smaller = cv2.resize(heads[0].pixels, (400, 300), interpolation=cv2.INTER_AREA)
    cv2.imwrite(str(tmp_path / "c.jpg"), smaller, [cv2.IMWRITE_JPEG_QUALITY, 70])
    assert run_action(tmp_path, [*valid_lines, {"image": "c.jpg", "patient": "p1"}], "check") == 0
    assert run_action(tmp_path, [*valid_lines, {"image": "c.jpg", "patient": "p3"}], "check") == 1
    assert re.search(r"c.jpg: a duplicate of .*a.png", capsys.readouterr().err)


def test_a_spacing_that_contradicts_the_file_is_a_problem(tmp_path, heads, save_dicom, capsys):
    save_dicom(create_image_dataset(heads[0]))
    assert run_action(tmp_path, [make_line(heads[0], "IM_0001", BANNER_ROWS, spacing_mm=[0.3, 0.3])], "check") == 1
    assert "but the file's own is" in capsys.readouterr().err


def test_the_contact_sheet_draws_a_caliper_where_it_is_and_keeps_no_stale_page(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((300, 800), np.uint8))
    line = {"image": "a.png", "spacing_mm": [0.1, 0.2], "calipers": {"tcd": [[600, 100], [600, 200]]}}
    output_directory = tmp_path / "out"
    assert run_action(tmp_path, [line] * 21 + [{"image": "lost.png"}], "contact-sheet", "--out", output_directory) == 1
    assert len(list(output_directory.iterdir())) == 2
    assert run_action(tmp_path, [line], "contact-sheet", "--out", output_directory) == 0
    (page,) = output_directory.iterdir()
    tile = np.array(Image.open(page), int)[8:308, 8:408]
    rows, columns = np.nonzero(np.abs(tile - STRUCTURES["tcd"].colour).max(2) < 120)
    assert (columns.mean(), rows.min(), rows.max()) == pytest.approx((300, 96, 204), abs=1.5)


@pytest.fixture
def exam(tmp_path, heads, save_dicom):
    """A DICOM file with its patient's name in the banner, the region's corner, its tags, its path and its labels."""
    pixels = heads[0].pixels.copy()
    cv2.putText(pixels, "ROE 4711", (4, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 255)
    save_dicom(create_image_dataset(replace(heads[0], pixels=pixels), "Roe"), "Roe Jane/IM_4711")
    names = {
        "fluid": "none",
        "patient": "Roe",
        "scanner": "Roe's",
        "comment": "Roe",
        "boxes": {"roe": [300, 200, 340, 240]},
    }
    lines = [make_line(heads[0], "Roe Jane/IM_4711", BANNER_ROWS + n, reader=f"Roe {n}", **names) for n in (0, 2)]
    return [line | {"split": "roe"} for line in lines]


def test_the_copy_keeps_echoes_points_and_scale_and_no_trace_of_the_patient(tmp_path, exam, heads):
    output_directory, source = tmp_path / "copy", tmp_path / "Roe Jane/IM_4711"
    before = source.read_bytes()
    assert run_action(tmp_path, exam, "deidentify", "--out", output_directory) == 0
    (label,), phantom = read_labels(output_directory), heads[0]
    assert source.read_bytes() == before

    pixels = read_scan(label.image).frame(0)
    assert pixels.shape == phantom.pixels.shape
    assert not pixels[:24, :90].any()
    assert (pixels == phantom.pixels).mean() > 0.98
    assert (pixels[90:390, 130:510] == phantom.pixels[90:390, 130:510]).all()
    assert (label.spacing_mm, label.fluid) == (pytest.approx(phantom.spacing_mm), "none")
    assert label.readings[0].calipers["cms"] == pytest.approx(phantom.points_px["cms"], abs=0.001)
    assert [reading.reader for reading in label.readings] == ["reader-1", "reader-2"]

    assert Image.open(label.image).info == {}
    names = [str(path.relative_to(output_directory)) for path in output_directory.rglob("*")]
    assert not re.search(
        r"roe|jane|im_", " ".join([*names, (output_directory / "labels.jsonl").read_text()]), re.IGNORECASE
    )
    assert "review/contact-sheet-001.png" in names
    assert main(["dataset", "check", str(output_directory)]) == 0


def test_an_image_whose_banner_cannot_be_located_is_left_out_and_listed(tmp_path, exam, heads, save_dicom, capsys):
    whole = create_image_dataset(heads[1])
    cv2.imwrite(str(tmp_path / "screenshot.png"), whole.pixel_array)
    whole.SequenceOfUltrasoundRegions[0].RegionLocationMinY0 = 2
    save_dicom(whole, "whole.dcm")
    lines = [*exam, *(make_line(heads[1], name, BANNER_ROWS, patient="p") for name in ("screenshot.png", "whole.dcm"))]
    assert run_action(tmp_path, lines, "deidentify", "--out", tmp_path / "copy") == 1
    listed = re.findall(r"(\w+\.\w+): its banner cannot be located", capsys.readouterr().err)
    assert (sorted(listed), len(read_labels(tmp_path / "copy"))) == (["screenshot.png", "whole.dcm"], 1)

    assert (
        run_action(tmp_path, lines[2:], "deidentify", "--out", tmp_path / "told", "--keep", "640x520:10,40,639,519")
        == 0
    )
    first, second = read_labels(tmp_path / "told")
    assert first.patient == second.patient
    for label in (first, second):
        assert read_scan(label.image).shape == (480, 630)
        assert label.calipers["tcd"] == pytest.approx(np.subtract(heads[1].points_px["tcd"], [10, 0]), abs=0.001)


def test_the_copy_needs_an_empty_directory_and_is_written_atomically(tmp_path, exam, monkeypatch):
    assert run_action(tmp_path, exam, "deidentify", "--out", tmp_path) == 2
    before = sorted(tmp_path.rglob("*"))

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(deidentifying, "write_contact_sheet", interrupt)
    assert run_action(tmp_path, exam, "deidentify", "--out", tmp_path / "copy") == 130
    assert sorted(tmp_path.rglob("*")) == before
