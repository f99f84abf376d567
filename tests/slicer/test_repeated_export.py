"""Slicer and the command writing into one output directory."""

import csv

import cv2
import numpy as np
import pytest

from fetalsono.phantom import head_phantom
from fetalsono.phantom.exam import create_image_dataset
from scene_helpers import (
    create_loop,
    create_split_screen,
    get_head,
    get_points,
    pixel_to_ras,
    read_findings,
    run_command,
)
from test_panel import user  # noqa: F401

DATASET_BUILDERS = {
    "still": lambda: create_image_dataset(get_head()),
    "loop": lambda: create_loop(get_head()),
    "split screen": lambda: create_split_screen(get_head(), get_head("transventricular")),
}


def drag_tcd(app, image):
    start = get_points(image.overlay.calipers[image.frame, "tcd"])[0]
    app.red.drag(start, start + np.array([1.5, 1.5, 0]))
    tcd = image.findings[image.frame].measurements["tcd"]
    assert tcd.edited
    return tcd.mm


def assert_tcd(directory, expected_mm, is_edited=True):
    tcd = read_findings(directory)[0]["measurements"]["tcd"]
    (row,) = csv.DictReader((directory / "exams.csv").read_text("utf-8-sig").splitlines())
    assert (tcd["mm"], float(row["tcd_mm"]), tcd["edited"]) == (pytest.approx(expected_mm),) * 2 + (is_edited,)


@pytest.mark.parametrize("kind", DATASET_BUILDERS)
@pytest.mark.parametrize("is_command_first", [False, True])
def test_an_exported_edit_survives_the_command(app, logic, save_dicom, tmp_path, kind, is_command_first):
    path, directory = save_dicom(DATASET_BUILDERS[kind](), "exam/IM_1"), tmp_path / "out"
    if is_command_first:
        run_command(path, directory)
    logic.load(path)
    for image in logic.exam.images[::-1]:
        logic.measure(image.volume)
    expected_mm = drag_tcd(app, image)
    logic.export(directory)
    assert_tcd(directory, expected_mm)
    assert len(run_command(path.parent, directory)) == len(logic.exam.images)
    assert_tcd(directory, expected_mm)


def test_a_rulers_scale_and_an_edit_on_a_picture_survive_the_command(app, logic, tmp_path):
    cv2.imwrite(str(path := tmp_path / "picture.png"), get_head().pixels)
    logic.measure(volume := logic.load(path))
    (image,) = logic.exam.images
    ruler = logic.start_ruler(image)
    for point_px in ((10, 10), (10, 210)):
        ruler.AddControlPoint(pixel_to_ras(volume, point_px))
    logic.calibrate(image, 200 * get_head().spacing_mm[1])
    expected_mm = drag_tcd(app, image)
    logic.export(tmp_path / "out")
    assert len(run_command(path, tmp_path / "out")) == 1
    assert_tcd(tmp_path / "out", expected_mm)


def test_only_a_reset_undoes_an_exported_edit(app, user, save_dicom, tmp_path):  # noqa: F811
    logic, path, directory = user.widget.panel.logic, save_dicom(create_image_dataset(get_head())), tmp_path / "out"
    proposed_mm = logic.measure(logic.load(path))[0].measurements["tcd"].mm
    edited_mm = drag_tcd(app, logic.exam.images[0])
    logic.export(directory)
    logic.reset_caliper(logic.exam.images[0], "tcd")
    app.save(tmp_path / "reset.mrb")
    app.scene.Clear()

    logic.measure(logic.load(path))
    user.press(user.ui.exportButton, choosing=directory)
    assert "Corrections from an earlier export were kept for 1 file" in user.ui.statusLabel.text()
    assert_tcd(directory, edited_mm)
    app.open(tmp_path / "reset.mrb")
    logic.export(directory)
    assert_tcd(directory, proposed_mm, is_edited=False)


def test_a_second_patients_file_at_the_same_path_is_added(app, logic, measure_dataset, tmp_path):
    for seed, patient in enumerate("ab"):
        measure_dataset(create_image_dataset(head_phantom("transcerebellar", seed), patient))
        logic.export(tmp_path / "out")
        app.scene.Clear()
    assert len({line["study_uid"] for line in read_findings(tmp_path / "out")}) == 2
    assert len(list((tmp_path / "out").glob("*.calipers.png"))) == len(list((tmp_path / "out").glob("*.pdf"))) == 2
