"""The brain screen, off-plane calipers, the femur, the abdomen, the weight and a newly declared measurement."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import slicer

from fetalsono.anatomy import PLANES
from fetalsono.editing import Review
from fetalsono.findings import Finding, HeatMap, Measurement, ScreenResult
from fetalsono.geometry import scaling
from fetalsono.growth import estimate_weight_g
from fetalsono.phantom import abdomen_phantom, femur_phantom
from fetalsono.phantom.exam import BANNER_ROWS, create_image_dataset
from scene_helpers import get_head, get_points, get_slicer_length, get_visible_calipers, pixel_to_ras, read_findings
from test_panel import read_rows, user  # noqa: F401

sys.path.append(str(Path(__file__).resolve().parents[1]))

from extended_package import NEW_NAME, NEW_PLANE, NEW_TITLE, copy_package_with_new_measurement


@pytest.fixture
def open_phantom(logic, save_dicom):
    """Opens a phantom with its true calipers as the proposal, so that no test depends on a network's output."""

    def open_image(phantom, **finding_fields):
        number = len(logic.exam.images) + 1
        volume = logic.load(save_dicom(create_image_dataset(phantom, number=number, age_days=140), f"IM_{number}"))
        image = logic.exam.find_image(volume)
        measurements = {
            name: Measurement.from_points(name, np.add(points, (0, BANNER_ROWS)), phantom.spacing_mm, 0.9)
            for name, points in phantom.points_px.items()
        }
        record = image.record
        finding = Finding(record.source, 0, 1, record.pane.region, record.study_uid, record.instance_uid)
        finding = replace(finding, plane=phantom.plane, plane_confidence=1, measurements=measurements)
        image.set_review(0, Review(replace(finding, **finding_fields)))
        return image

    return open_image


def test_a_head_shows_its_brain_screen_and_heat_map(app, user, measure_dataset):  # noqa: F811
    brain = measure_dataset(create_image_dataset(get_head())).findings[0].brain
    assert user.ui.callLabel.text() == f"Brain screen: {brain.call.replace('_', ' ')}"
    assert user.ui.noteLabel.text() == brain.note and app.red.layers.GetForegroundVolumeID()


def test_a_suspicious_brain_and_an_edited_off_plane_caliper_are_saved(app, user, logic, open_phantom, tmp_path):  # noqa: F811
    cells = np.zeros((48, 64), np.float32)
    cells[30:36, 20:30] = 1
    screens = {"brain": ScreenResult(0.9, "suspicious", heat_map=HeatMap(cells, scaling(10, 10)))}
    phantom = get_head("transventricular")
    open_phantom(replace(phantom, plane="other_head", points_px={"aw": phantom.points_px["aw"]}), screens=screens)
    near, far = get_points(caliper := get_visible_calipers()["aw"])
    app.red.drag(far, near + 2 * (far - near))
    expected_text = f"{get_slicer_length(caliper):.1f} mm"
    app.save(tmp_path / "scene.mrb")
    app.scene.Clear()
    app.open(tmp_path / "scene.mrb")

    assert user.ui.callLabel.text() == "Brain screen: suspicious" and "not a diagnosis" in user.ui.noteLabel.text()
    assert "Look at the brain" in user.ui.examLabel.text()
    assert user.read_measurement("AW") == [expected_text, "edited"] and set(get_visible_calipers()) == {"aw"}
    alpha = slicer.util.arrayFromVolume(app.scene.GetNodeByID(app.red.layers.GetForegroundVolumeID()))[0, ..., 3]
    assert alpha[330, 250] > 100 and alpha[100, 100] == 0
    logic.export(tmp_path / "out")
    (line,) = read_findings(tmp_path / "out")
    assert line["brain"]["call"] == "suspicious" and line["measurements"]["aw"]["edited"]


def test_a_head_in_no_standard_plane_can_be_chosen_and_given_a_caliper(app, user, logic, measure_dataset):  # noqa: F811
    image = measure_dataset(create_image_dataset(get_head("transthalamic")))
    user.ui.planeBox.setCurrentIndex(1 + PLANES.index("other_head"))
    user.ui.planeBox.activated.emit(user.ui.planeBox.currentIndex())
    assert image.findings[0].plane == "other_head" and "hc" not in get_visible_calipers()
    user.select_row(user.ui.measurementTable, "AW")
    user.press(user.ui.placeButton)
    for point_px in ((300, 250), (300, 250 + 14 / get_head("transthalamic").spacing_mm[1])):
        app.red.click(pixel_to_ras(image.volume, point_px))
    (finding,) = logic.measure(image.volume)
    assert finding.measurements["aw"].mm == pytest.approx(14, abs=0.3) and finding.brain.call == "suspicious"


def test_an_unfinished_off_plane_caliper_is_discarded(app, logic, open_phantom):
    image = open_phantom(replace(get_head(), plane="other_head", points_px={}))
    logic.start_placement(image, "aw")
    app.red.click(pixel_to_ras(image.volume, (300, 250)))
    open_phantom(femur_phantom(1))
    assert not image.overlay.calipers and not image.findings[0].measurements


def test_the_weight_follows_an_edit_and_goes_with_a_rejected_femur(app, user, logic, open_phantom):  # noqa: F811
    head, femur, abdomen = map(open_phantom, (get_head("transthalamic"), femur_phantom(1), abdomen_phantom(1)))

    def assert_weight_is_shown():
        lengths_mm = (image.findings[0].measurements[name].mm for name, image in images.items())
        weight_g = estimate_weight_g(*lengths_mm)
        assert f"Estimated fetal weight: {weight_g:.0f} g; 95% interval" in user.ui.examLabel.text()
        return weight_g

    images = {"hc": head, "ac": abdomen, "fl": femur}
    proposed_g, ring = assert_weight_is_shown(), get_points(curve := get_visible_calipers()["ac"])
    app.red.drag(ring[3], ring[3] + 0.2 * (ring[3] - ring.mean(0)))
    assert user.read_measurement("AC") == [f"{abdomen.findings[0].measurements['ac'].mm:.1f} mm", "edited"]
    assert get_slicer_length(curve) == pytest.approx(abdomen.findings[0].measurements["ac"].mm, abs=0.05)
    assert (edited_g := assert_weight_is_shown()) > proposed_g + 5

    logic.exam.views.show(femur)
    near, far = get_points(get_visible_calipers()["fl"])
    app.red.drag(far, far + 0.1 * (near - far))
    assert assert_weight_is_shown() < edited_g - 5
    user.select_row(user.ui.measurementTable, "FL")
    user.press(user.ui.removeButton)
    assert user.read_measurement("FL") == ["withheld", "removed by hand"] and not get_visible_calipers()
    assert "Estimated fetal weight: none; there is no femur length" in user.ui.examLabel.text()
    assert logic.measure(femur.volume)[0].withheld["fl"] == "removed by hand"
    assert len(read_rows(user.ui.imageTable)) == 3


# The core is imported first, because the extension would otherwise put the checkout's on the path.
PLACE_NEW_MEASUREMENT = """
import fetalsono, json, sys
import desktop_stubs
from application import Application
from scene_helpers import get_visible_calipers, pixel_to_ras
desktop_stubs.install()
app, widget, (path, plane, name, scene_path) = Application(), desktop_stubs.open_module(), sys.argv[1:]
logic, table = widget.panel.logic, widget.ui.measurementTable
image = logic.exam.find_image(logic.load(path))
logic.measure_frame(image, plane)
logic.start_placement(image, name)
for point_px in ((300, 200), (300, 300)):
    app.red.click(pixel_to_ras(image.volume, point_px))
app.save(scene_path)
app.open(scene_path)
rows = [[table.item(row, column).text() for column in range(5)] for row in range(table.rowCount())]
print(json.dumps([rows[-1], get_visible_calipers()[name].GetLineLengthWorld(), widget.ui.examLabel.text()]), flush=True)
"""


def test_a_newly_declared_measurement_is_placed_flagged_and_saved(save_dicom, tmp_path):
    environment, phantom = copy_package_with_new_measurement(tmp_path), get_head(NEW_PLANE)
    arguments = [save_dicom(create_image_dataset(phantom)), NEW_PLANE, NEW_NAME, tmp_path / "scene.mrb"]
    command = [sys.executable, "-c", PLACE_NEW_MEASUREMENT, *arguments]
    row, length_mm, summary = json.loads(subprocess.check_output(command, env=environment, cwd=Path(__file__).parent))
    assert length_mm == pytest.approx(100 * phantom.spacing_mm[1], abs=0.3)
    assert row == [f"{NEW_NAME.upper()}: {NEW_TITLE}", f"{length_mm:.1f} mm", "", "look again", "edited"]
    assert f"{NEW_NAME.upper()} {length_mm:.1f} mm" in summary
