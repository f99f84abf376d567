"""The annotation section, by Qt's own clicks and keys, against the real server. The annotator is simulated."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import qt
from PySide6.QtTest import QTest

from desktop_stubs import open_module
from fetalsono.anatomy import PLANES, PROFILE
from fetalsono.inference.bundle import CALIPERS
from fetalsono.phantom.exam import create_image_dataset, create_scanner_report
from scene_helpers import get_neck, get_points, get_visible_calipers, list_calipers, pixel_to_ras

sys.path.append(str(Path(__file__).resolve().parents[1] / "label"))

from server_fixtures import (
    MINIMAL_TRAINING_OPTIONS,
    create_split_screen,
    run_server,
    save_dicom,
    wait_until,
    write_patients,
)

PYTHON = os.environ.get("FETALSONO_LABEL_PYTHON")

pytestmark = pytest.mark.skipif(not PYTHON, reason="needs the annotation server: run .ci/label")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    studies = tmp_path_factory.mktemp("site") / "studies"
    write_patients(studies)
    save_dicom(dataset := create_image_dataset(get_neck(), age_days=95), studies / "neck")
    save_dicom(create_scanner_report(dataset, 88), studies / "neck report")
    with run_server(PYTHON, studies) as server:
        server.labels = studies.with_name("studies.fetalsono") / "labels"
        yield server


@pytest.fixture
def widget():
    widget = open_module()
    widget.parent.activateWindow()
    assert QTest.qWaitForWindowActive(widget.parent)
    yield widget
    widget.cleanup()
    widget.parent.close()
    qt.QSettings().clear()


def click(button):
    qt.QApplication.processEvents()
    assert button.isVisible() and button.isEnabled()
    QTest.mouseClick(button, qt.Qt.LeftButton, pos=qt.QPoint(8, button.height() // 2))


def connect(widget, url, name):
    ui = widget.annotation_ui
    if not ui.annotateBox.isChecked():
        QTest.keyClick(ui.annotateBox, qt.Qt.Key_Space)
    for edit, text in ((ui.addressEdit, url), (ui.readerEdit, name)):
        edit.clear()
        QTest.keyClicks(edit, text)
    click(ui.connectButton)
    return ui, widget.annotation.logic


def choose(box, index):
    while (now := box.currentIndex()) != index:
        QTest.keyClick(box, qt.Qt.Key_Down if now < index else qt.Qt.Key_Up)


def process_events_until(condition):
    return wait_until(lambda: qt.QApplication.processEvents() or condition())


def find_not_visible_box(ui, name):
    return next(box for box in ui.notVisibleBoxes.findChildren(qt.QCheckBox) if box.text() == name)


def find_grade_box(ui):
    qt.QApplication.processEvents()
    (box,) = (box for box in ui.gradeRow.findChildren(qt.QComboBox) if box.isVisible())
    return box


def read_label(server, task, reader):
    labels = (json.loads(path.read_text()) for path in server.labels.glob(f"{task.id}-*"))
    return next(label for label in labels if label["reader"] == reader)


def test_next_correct_submit_train_and_a_proposal_from_the_new_model(app, widget, server):
    ui, annotation = connect(widget, server.url, "Anna")
    wait_until(lambda: not annotation.get_training_status() and not annotation.info["datastore"]["unranked"])
    old = annotation.info["models"][CALIPERS]["version"]
    for _ in range(annotation.info["datastore"]["total"]):
        QTest.keyClick(widget.parent, qt.Qt.Key_N, qt.Qt.ControlModifier | qt.Qt.ShiftModifier)
        task = process_events_until(lambda: annotation.task)
        if is_neck := task.review.proposed.plane == PROFILE:
            assert task.image.overlay.heat_maps and task.image.findings[0].age_days == 88
            click(ui.submitButton)
            assert "grade the neck" in ui.annotationLabel.text()
            choose(find_grade_box(ui), 4)
        else:
            # In opposite directions, so that a shift from quantising the weights again favours neither model.
            for start, offset_mm in zip(get_points(get_visible_calipers()["tcd"]), (0.6, -0.6), strict=True):
                app.red.drag(start, start + np.array([offset_mm, 0, 0]))
            click(find_not_visible_box(ui, "NFT"))
            assert "nft" not in task.image.findings[0].measurements and task.image.overlay.heat_maps
            click(ui.submitButton)
            assert "grade the brain" in ui.annotationLabel.text()
            choose(find_grade_box(ui), 1)
        shown = task.image.findings[0]
        QTest.keyClick(widget.parent, qt.Qt.Key_Return, qt.Qt.ControlModifier)
        process_events_until(lambda: ui.annotationLabel.text() == "The label is saved.")
        label = read_label(server, task, "Anna")
        assert not list_calipers() and label["proposal"]["models"][CALIPERS] == old
        if is_neck:
            assert label["marks"]["nuchal_grade"] == 3 and "fluid" not in label["marks"]
        else:
            assert label["marks"]["fluid"] == "none"
            assert label["not_visible"] == ["nft"] and [name for name in label["moved"] if label["moved"][name]] == [
                "tcd"
            ]
            assert np.allclose(label["marks"]["calipers"]["tcd"], shown.measurements["tcd"].points, atol=0.001)
    click(ui.nextButton)
    assert "No image is available" in ui.annotationLabel.text()

    click(ui.trainButton)
    click(ui.stopTrainingButton)
    assert "training was stopped" in ui.trainingLabel.text()
    annotation.train(CALIPERS, **MINIMAL_TRAINING_OPTIONS)
    connect(widget, server.url, "Ben")
    process_events_until(ui.trainButton.isEnabled)
    new = annotation.info["models"][CALIPERS]["version"]
    assert new != old and new in ui.trainingLabel.text() and new in ui.versionLabel.text(), ui.trainingLabel.text()
    click(ui.secondReadingBox)
    click(ui.nextButton)
    assert annotation.task.review.proposed.models[CALIPERS] == new
    choose(widget.ui.planeBox, 1 + PLANES.index("transventricular"))
    proposed = annotation.task.review.proposed
    assert (proposed.plane, proposed.models[CALIPERS]) == ("transventricular", new)
    click(ui.skipButton)
    click(ui.restoreButton)
    assert ui.versionLabel.text() == f"In use: {old}" and not annotation.exam.images


def test_a_blind_reading_never_shows_a_models_points(app, widget, server):
    ui, annotation = connect(widget, server.url, "Cleo")
    if annotation.info["datastore"]["completed"]:
        click(ui.secondReadingBox)
    click(ui.blindBox)
    click(ui.nextButton)
    task = annotation.task
    click(ui.submitButton)
    assert "choose the plane" in ui.annotationLabel.text()
    choose(widget.ui.planeBox, 1 + PLANES.index("transcerebellar"))
    click(widget.ui.measureButton)
    process_events_until(lambda: not widget.panel.jobs.is_running)
    assert not list_calipers() and task.review.proposed.plane == "transcerebellar"
    widget.panel.logic.start_placement(task.image, "tcd")
    for point_px in ((300, 150), (300, 270)):
        app.red.click(pixel_to_ras(task.image.volume, point_px))
    choose(find_grade_box(ui), 3)
    click(ui.submitButton)
    label = read_label(server, task, "Cleo")
    assert not task.image.overlay.heat_maps and label["marks"]["fluid"] == "plain"
    assert label["blind"] and label["proposal"] is None
    assert np.allclose(label["marks"]["calipers"]["tcd"], [(300, 150), (300, 270)], atol=1)


def test_a_caliper_on_a_head_in_no_standard_plane_is_submitted(app, widget, server):
    ui, annotation = connect(widget, server.url, "Finn")
    task = annotation.open_next_task() or annotation.open_next_task(second_reading=True)
    choose(widget.ui.planeBox, 1 + PLANES.index("other_head"))
    widget.panel.logic.start_placement(task.image, "aw")
    for point_px in ((300, 200), (300, 270)):
        app.red.click(pixel_to_ras(task.image.volume, point_px))
    click(widget.ui.measureButton)
    process_events_until(lambda: not widget.panel.jobs.is_running)
    choose(find_grade_box(ui), 3)
    click(ui.submitButton)
    marks = read_label(server, task, "Finn")["marks"]
    assert (marks["plane"], marks["fluid"]) == ("other_head", "plain")
    assert np.allclose(marks["calipers"]["aw"], [(300, 200), (300, 270)], atol=1)


def test_each_pane_of_a_split_screen_is_opened_alone_and_labelled_where_it_was_clicked(app, widget, tmp_path):
    save_dicom(create_split_screen(), tmp_path / "studies" / "IM_0001")
    with run_server(PYTHON, tmp_path / "studies") as server:
        server.labels = tmp_path / "studies.fetalsono" / "labels"
        ui, annotation = connect(widget, server.url, "Eva")
        for _ in range(2):
            task = process_events_until(annotation.open_next_task)
            assert list(annotation.exam.images) == [task.image]
            choose(find_grade_box(ui), 2)
            corner = task.image.record.pane.region[:2]
            widget.panel.logic.start_placement(task.image, "tcd")
            app.red.click(pixel_to_ras(task.image.volume, (240, 150)))
            click(ui.submitButton)
            assert "not finished" in ui.annotationLabel.text() and not task.image.overlay.is_placing
            widget.panel.logic.start_placement(task.image, "tcd")
            for point in ((240, 150), (240, 260)):
                app.red.click(pixel_to_ras(task.image.volume, point))
            click(ui.submitButton)
            label = read_label(server, task, "Eva")
            assert np.allclose(label["marks"]["calipers"]["tcd"], np.add([(240, 150), (240, 260)], corner), atol=1.5)
            assert label["proposal"]["region"][:2] == list(corner)
            assert [name for name, moved in label["moved"].items() if moved] == ["tcd"]
        assert annotation.open_next_task() is None


def test_a_submit_that_the_server_never_gets_leaves_the_work_open(widget, server):
    ui, _ = connect(widget, server.url, " ")
    assert "give your name" in ui.annotationLabel.text() and not ui.nextButton.isVisible()
    ui, annotation = connect(widget, server.url, "Dora")
    task = annotation.open_next_task() or annotation.open_next_task(second_reading=True)
    task.screen_labels = {"nuchal_grade": 0, "fluid": "none"}
    server.kill()
    click(ui.submitButton)
    assert "no answer from" in ui.annotationLabel.text() and annotation.task is task
