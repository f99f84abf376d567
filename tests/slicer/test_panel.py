"""The real panel, driven by Qt's own clicks and keys."""

import ast
import json
import shutil

import cv2
import numpy as np
import pytest
import qt
from PySide6.QtTest import QTest

from desktop_stubs import MODULE_DIRECTORY, open_module
from fetalsono.export.wording import DISCLAIMER
from fetalsono.inference.bundle import CALIPERS, get_shipped_bundle
from fetalsono.phantom.exam import create_image_dataset
from scene_helpers import (
    create_loop,
    get_head,
    get_points,
    get_slicer_length,
    get_visible_calipers,
    list_calipers,
    pixel_to_ras,
    read_findings,
    run_command,
)


class User:
    def __init__(self):
        self.widget = open_module()
        self.ui = self.widget.ui

    def close_module(self):
        self.widget.cleanup()
        self.widget.parent.close()

    def press(self, button, choosing=None, wait=True):
        assert button.isVisible() and button.isEnabled()
        if choosing:
            qt.QTimer.singleShot(0, lambda: self._choose(choosing))
        QTest.mouseClick(button, qt.Qt.LeftButton)
        while wait and self.widget.panel.jobs.is_running:
            qt.QApplication.processEvents()

    def select_row(self, table, start):
        qt.QApplication.processEvents()
        item = table.item(next(n for n, row in enumerate(read_rows(table)) if row[0].startswith(start)), 0)
        table.scrollToItem(item)
        QTest.mouseClick(table.viewport(), qt.Qt.LeftButton, pos=table.visualItemRect(item).center())

    def read_measurement(self, start):
        return next([row[1], row[4]] for row in read_rows(self.ui.measurementTable) if row[0].startswith(start))

    def _choose(self, path):
        dialog = qt.QApplication.activeModalWidget()
        dialog.findChild(qt.QLineEdit).setText(str(path))
        dialog.accept()
        assert dialog.result() or dialog.reject()


def read_rows(table):
    return [
        [table.item(row, column).text() for column in range(table.columnCount())] for row in range(table.rowCount())
    ]


@pytest.fixture
def user():
    user = User()
    yield user
    user.close_module()
    qt.QSettings().clear()


def test_from_the_sample_exam_to_an_export_and_a_reopened_scene(app, user, tmp_path):
    ui = user.ui
    assert not ui.measureButton.isEnabled() and not ui.installBox.isVisible()
    user.press(ui.sampleButton)
    assert [row[2] for row in read_rows(ui.imageTable)] == ["not measured"] * 7

    user.press(ui.measureButton)
    assert ui.statusLabel.text() == "Measured 7 images."
    user.select_row(ui.imageTable, "transthalamic")
    assert set(get_visible_calipers()) == {"hc", "bpd", "ofd"} and ui.callLabel.text().startswith("Brain screen")

    bpd, proposed = get_visible_calipers()["bpd"], user.read_measurement("BPD")
    assert proposed[0] == f"{get_slicer_length(bpd):.1f} mm" and proposed[1].startswith("95% interval")
    near, far = get_points(bpd)
    app.red.drag(far, far + 0.1 * (far - near))
    edited = [f"{get_slicer_length(bpd):.1f} mm", "edited"]
    assert user.read_measurement("BPD") == edited and edited[0] != proposed[0]
    assert f"{edited[0]} (edited)" in read_rows(ui.imageTable)[2][2]
    user.press(ui.measureButton)
    assert user.read_measurement("BPD") == edited

    user.select_row(ui.imageTable, "hygroma")
    assert set(get_visible_calipers()) == {"nt"} and ui.callLabel.isVisible()
    assert ui.noteLabel.text().startswith("Look at the neck") and "not a diagnosis" in ui.noteLabel.text()
    QTest.keyClick(ui.opacitySlider, qt.Qt.Key_Home)
    assert app.red.layers.GetForegroundOpacity() == 0
    QTest.keyClick(ui.opacitySlider, qt.Qt.Key_End)
    assert app.red.layers.GetForegroundOpacity() == 1 and app.red.layers.GetForegroundVolumeID()

    user.press(ui.exportButton, choosing=tmp_path)
    line = read_findings(tmp_path)[2]["measurements"]["bpd"]
    assert line["edited"] and line["mm"] == pytest.approx(get_slicer_length(bpd))

    listed = read_rows(ui.imageTable)
    app.save(tmp_path / "scene.mrb")
    app.scene.Clear()
    assert not read_rows(ui.imageTable) and not ui.imageBox.isVisible()
    app.open(tmp_path / "scene.mrb")
    assert read_rows(ui.imageTable) == listed
    user.select_row(ui.imageTable, "transthalamic")
    user.select_row(ui.measurementTable, "BPD")
    user.press(ui.resetButton)
    assert user.read_measurement("BPD") == proposed


def test_measuring_shows_progress_and_can_be_cancelled(user):
    ui = user.ui
    user.press(ui.sampleButton)
    user.press(ui.measureButton, wait=False)
    while ui.progressBar.value() < 40:
        qt.QApplication.processEvents()
    assert ui.progressBar.isVisible() and not ui.measureButton.isEnabled()
    user.press(ui.cancelButton)
    assert [row[2] == "not measured" for row in read_rows(ui.imageTable)] == [False] * 3 + [True] * 4
    assert ui.measureButton.isEnabled() and not ui.progressBar.isVisible()


def test_the_list_shows_results_while_a_job_is_still_running(user):
    user.press(user.ui.sampleButton)
    logic, jobs = user.widget.panel.logic, user.widget.panel.jobs

    def first_image_and_then_waiting():
        yield from logic.measure_in_steps(logic.exam.images[:1])
        while read_rows(user.ui.imageTable)[0][2] == "not measured":
            yield 0.5

    jobs.start(first_image_and_then_waiting(), lambda: "It was listed.")
    deadline = qt.QDeadlineTimer(60_000)
    while jobs.is_running and not deadline.hasExpired():
        qt.QApplication.processEvents()
    assert user.ui.statusLabel.text() == "It was listed."


def test_rows_fit_their_text_as_it_grows_and_as_the_panel_widens(user):
    table = user.ui.imageTable
    user.press(user.ui.sampleButton)
    one_line_px = table.rowHeight(2)
    user.press(user.ui.measureButton)
    assert table.rowHeight(2) > one_line_px
    user.widget.parent.resize(1600, 860)
    for _ in range(3):
        qt.QApplication.processEvents()
    assert table.rowHeight(2) == one_line_px


def test_closing_the_scene_stops_a_job(app, user):
    user.press(user.ui.sampleButton)
    user.press(user.ui.measureButton, wait=False)
    app.scene.Clear()
    assert not user.widget.panel.jobs.is_running and not list_calipers()


def test_a_blank_picture_gets_a_plane_a_caliper_and_a_scale_by_hand(app, user, tmp_path):
    ui = user.ui
    cv2.imwrite(str(tmp_path / "blank.png"), np.zeros((480, 640), np.uint8))
    user.press(ui.openFilesButton, choosing=tmp_path / "blank.png")
    user.press(ui.measureButton)
    volume = user.widget.panel.logic.exam.images[0].volume
    QTest.keyClick(ui.planeBox, qt.Qt.Key_Down)
    value, reason = user.read_measurement("TCD")
    assert value == "withheld" and reason

    user.select_row(ui.measurementTable, "TCD")
    user.press(ui.placeButton)
    for point in (300, 200), (300, 300):
        app.red.click(pixel_to_ras(volume, point))
    assert user.read_measurement("TCD") == ["no scale", "edited"] and "mm" not in str(read_rows(ui.imageTable))

    user.press(ui.rulerButton)
    for point in (600, 40), (600, 440):
        app.red.click(pixel_to_ras(volume, point))
    user.press(ui.calibrateButton)
    assert "give the distance" in ui.statusLabel.text()
    ui.rulerLengthBox.selectAll()
    QTest.keyClicks(ui.rulerLengthBox, "80")
    user.press(ui.calibrateButton)
    assert float(user.read_measurement("TCD")[0].removesuffix(" mm")) == pytest.approx(20, abs=0.3)
    user.press(ui.removeButton)
    assert user.read_measurement("TCD") == ["withheld", "removed by hand"] and not list_calipers()


def test_a_loop_is_scrubbed_and_any_frame_of_it_measured(user, save_dicom):
    ui = user.ui
    user.press(ui.openFilesButton, choosing=save_dicom(create_loop(get_head())))
    user.press(ui.measureButton)
    assert ui.frameSlider.value() == 1 and get_visible_calipers() and not ui.rulerRow.isVisible()
    QTest.keyClick(ui.frameSlider, qt.Qt.Key_Right)
    assert not get_visible_calipers() and not ui.caliperBox.isVisible()
    user.press(ui.measureFrameButton)
    assert [row[0] for row in read_rows(ui.imageTable)] == ["IM_0001, frame 1", "IM_0001, frame 2"]
    user.select_row(ui.imageTable, "IM_0001, frame 1")
    assert ui.frameSlider.value() == 1 and get_visible_calipers()


def test_a_volume_in_the_scene_is_offered(app, user, save_dicom):
    app.modules["Volumes"].AddArchetypeVolume(str(save_dicom(create_image_dataset(get_head()), "head.dcm")), "stock")
    assert user.ui.volumeBox.currentText() == "stock"
    user.press(user.ui.addVolumeButton)
    user.press(user.ui.measureButton)
    assert user.read_measurement("TCD")[0].endswith(" mm")


def test_bad_files_and_a_bad_export_folder_are_reported_as_plain_text(user, save_dicom, tmp_path):
    ui, exam = user.ui, save_dicom(create_image_dataset(get_head()), "exam/good").parent
    (exam / "<img src=x>.dcm").touch()
    (exam / "z\udcff.dcm").touch()
    user.press(ui.openFolderButton, choosing=exam)
    assert ui.statusLabel.text() == "Opened 1 image. 2 files failed: the list says why."
    assert read_rows(ui.imageTable)[0] == ["<img src=x>.dcm", "", "the file is empty"]
    assert "<img" not in ui.imageTable.item(0, 0).toolTip()
    labels = [label for label in user.widget.form.findChildren(qt.QLabel) if label.window() is user.widget.parent]
    assert all(label.textFormat() == qt.Qt.PlainText for label in labels)
    assert [label.text() for label in labels if "medical device" in label.text()] == [DISCLAIMER]
    user.press(ui.measureButton)
    (tmp_path / "out" / "findings.csv").mkdir(parents=True)
    user.press(ui.exportButton, choosing=tmp_path / "out")
    assert f"cannot write to {tmp_path / 'out'}" in ui.statusLabel.text() and ui.exportButton.isEnabled()


def test_a_sites_bundle_is_used_remembered_and_never_silently_replaced(user, save_dicom, tmp_path):
    ui, bundle = user.ui, tmp_path / "ours"
    shutil.copytree(get_shipped_bundle(CALIPERS), bundle, ignore=shutil.ignore_patterns("*.pt"))
    metadata = bundle / "configs" / "metadata.json"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"version": "7.7.7"}))
    user.press(ui.chooseBundleButton, choosing=tmp_path)
    assert "is not a bundle" in ui.statusLabel.text() and not ui.shippedBundlesButton.isEnabled()
    user.press(ui.chooseBundleButton, choosing=bundle)
    user.press(ui.openFilesButton, choosing=save_dicom(create_image_dataset(get_head())))
    user.press(ui.measureButton)
    (image,) = user.widget.panel.logic.exam.images
    assert image.findings[0].models == {CALIPERS: "7.7.7"}
    next_time = User()
    assert next_time.ui.bundleLabel.text() == str(bundle)
    next_time.close_module()

    shutil.rmtree(bundle)
    user.press(ui.measureButton)
    assert f"{bundle} is not a bundle" in ui.statusLabel.text()
    user.press(ui.shippedBundlesButton)
    user.press(ui.measureButton)
    assert [image.findings[0].to_json()] == run_command(image.record.source, tmp_path / "out")


def test_no_qt_property_is_called_and_no_widget_gets_keywords_because_pythonqt_allows_neither(user):
    checked = 0
    for path in MODULE_DIRECTORY.rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_text())):
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):
                owner = ast.unparse(call.func.value).rpartition(".")[2]
                widget = getattr(user.ui, {"_widget": "imageTable", "_bar": "progressBar"}.get(owner, owner), None)
                if widget is not None:
                    assert widget.metaObject().indexOfProperty(call.func.attr) < 0, ast.unparse(call)
                    assert not call.keywords, ast.unparse(call)
                    checked += 1
    assert checked > 30
