"""Opening and measuring, compared with the command."""

import shutil

import cv2
import numpy as np
import pytest
import slicer
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from desktop_stubs import DICOMDatabase
from fetalsono.phantom.exam import create_image_dataset
from fetalsono.scans import ScanError
from FetalSonoLib import FetalSonoLogic, volumes
from scene_helpers import (
    create_loop,
    create_split_screen,
    get_head,
    get_measurement_name,
    get_neck,
    get_points,
    get_slicer_length,
    get_visible_calipers,
    list_calipers,
    narrow_pixels,
    pixel_to_ras,
    read_deterministic_files,
    read_findings,
    run_command,
)

SCANS = {
    "cerebellum": lambda: create_image_dataset(get_head()),
    "oblong pixels": lambda: create_image_dataset(narrow_pixels(get_head("transventricular"))),
    "split screen": lambda: create_split_screen(get_head(), narrow_pixels(get_head("transthalamic"))),
    "profile": lambda: create_image_dataset(get_neck()),
    "loop": lambda: create_loop(get_head()),
}


def create_volume(pixels, spacing=(1, 1, 1)):
    volume = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", "theirs")
    slicer.util.updateVolumeFromArray(volume, pixels)
    volume.SetSpacing(*spacing)
    return volume


@pytest.mark.parametrize("kind", SCANS)
def test_slicers_own_lengths_and_the_export_equal_the_commands(kind, logic, save_dicom, tmp_path):
    path = save_dicom(SCANS[kind]())
    lines = run_command(path, tmp_path / "command")
    logic.load(path)
    for image, line in zip(logic.exam.images, lines, strict=True):
        logic.measure(image.volume)
        shown = get_visible_calipers()
        assert shown and shown.keys() == line["measurements"].keys()
        assert image.volume.GetSpacing()[:2] == pytest.approx(line["spacing_mm"])
        for name, expected in line["measurements"].items():
            assert shown[name].IsA("vtkMRMLMarkupsClosedCurveNode" if name == "hc" else "vtkMRMLMarkupsLineNode")
            assert get_slicer_length(shown[name]) == pytest.approx(expected["mm"], abs=0.05 if name == "hc" else 0.01)
            if name != "hc":
                ends = np.subtract(expected["points"], image.record.window.region[:2])
                assert get_points(shown[name]) == pytest.approx(
                    np.array([pixel_to_ras(image.volume, end) for end in ends])
                )
    logic.export(tmp_path / "slicer")
    assert read_deterministic_files(tmp_path / "slicer") == read_deterministic_files(tmp_path / "command")


@pytest.mark.parametrize("kind", ["oblong pixels", "split screen"])
def test_the_commands_markups_file_loads_with_the_right_lengths_and_on_our_volume(
    kind, app, logic, save_dicom, tmp_path
):
    path = save_dicom(SCANS[kind]())
    lines = run_command(path, tmp_path / "out")
    logic.load(path)
    for image, line, file in zip(logic.exam.images, lines, sorted(tmp_path.glob("out/*.mrk.json")), strict=True):
        before = slicer.util.getNodesByClass("vtkMRMLMarkupsNode")
        assert app.modules["Markups"].LoadMarkups(str(file))
        loaded = [node for node in slicer.util.getNodesByClass("vtkMRMLMarkupsNode") if node not in before]
        logic.measure(image.volume)
        for markup, (name, expected) in zip(loaded, line["measurements"].items(), strict=True):
            assert get_slicer_length(markup) == pytest.approx(expected["mm"], abs=0.05 if name == "hc" else 0.01)
            assert get_points(markup).mean(0) == pytest.approx(get_points(get_visible_calipers()[name]).mean(0))


def test_an_uncalibrated_picture_shows_no_millimetres_here_or_in_the_commands_markups(app, logic, tmp_path):
    cv2.imwrite(str(tmp_path / "head.png"), get_head().pixels)
    (finding,) = logic.measure(logic.load(tmp_path / "head.png"))
    assert finding.measurements and all(each.mm is None for each in finding.measurements.values())
    run_command(tmp_path / "head.png", tmp_path / "out")
    app.modules["Markups"].LoadMarkups(str(tmp_path / "out" / "head.mrk.json"))
    markups = slicer.util.getNodesByClass("vtkMRMLMarkupsNode")
    assert len(markups) == 2 * len(finding.measurements)
    assert all("no scale" in node.GetName() and "mm" not in node.GetPropertiesLabelText() for node in markups)


def test_a_loop_can_be_scrubbed_and_its_calipers_show_on_their_own_frame(measure_dataset):
    image = measure_dataset(create_loop(get_head()))
    assert image.frame == 1 and get_visible_calipers() and slicer.util.arrayFromVolume(image.volume).any()
    image.browser.SetSelectedItemNumber(2)
    assert not get_visible_calipers() and not slicer.util.arrayFromVolume(image.volume).any()
    assert image.volume.GetSpacing()[:2] == pytest.approx(get_head().spacing_mm)


def test_a_bad_file_is_named_with_its_cause_and_the_others_are_still_done(logic, save_dicom, tmp_path):
    good = save_dicom(create_image_dataset(get_head()), "exam/IM_2")
    good.with_name("IM_1").write_bytes(good.read_bytes()[:5000])
    good.with_name("notes.txt").write_text("not a scan")
    logic.measure(logic.load(good.parent))
    logic.export(tmp_path / "slicer")
    assert read_findings(tmp_path / "slicer") == run_command(good.parent, tmp_path / "command")
    with pytest.raises(ScanError, match=r"IM_1: .*cut off"):
        logic.load(good.with_name("IM_1"))
    assert len(logic.exam.entries) == 2


def test_a_file_opens_once_unless_another_scan_has_taken_its_name(logic, measure_dataset, save_dicom):
    first = measure_dataset(create_image_dataset(get_head()))
    assert FetalSonoLogic().load(first.record.source) is first.volume
    assert logic.load(save_dicom(create_image_dataset(get_head("transthalamic")))) is not first.volume


def test_a_volume_in_the_scene_is_measured_where_it_lies(logic):
    volume = create_volume(get_head().pixels[None], (*get_head().spacing_mm, 1))
    volume.SetOrigin(12, -30, 7)
    volume.SetIJKToRASDirections(0, 0, 1, 1, 0, 0, 0, 1, 0)
    (finding,) = logic.measure(volume)
    tcd = get_visible_calipers()["tcd"]
    assert get_points(tcd)[0] == pytest.approx(pixel_to_ras(volume, finding.measurements["tcd"].points[0]))
    assert get_slicer_length(tcd) == pytest.approx(finding.measurements["tcd"].mm)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (0.3, 1, 1)])
def test_a_bare_spacing_of_one_millimetre_is_no_calibration(logic, spacing):
    volume = create_volume(get_head().pixels[None], spacing)
    (finding,) = logic.measure(volume)
    assert finding.spacing_mm is None and volume.GetSpacing() == spacing
    assert list_calipers() and not any(map(get_slicer_length, list_calipers()))


def test_a_volume_from_stock_slicer_takes_the_scale_of_its_dicom_and_is_not_changed(app, logic, save_dicom, tmp_path):
    path = save_dicom(SCANS["split screen"](), "split.dcm")
    volume = app.modules["Volumes"].AddArchetypeVolume(str(path), "stock")
    spacing = volume.GetSpacing()
    assert [finding.to_json() for finding in logic.measure(volume)] == run_command(path, tmp_path / "out")
    logic.measure(volume)
    assert volume.GetSpacing() == spacing and len(logic.exam.images) == 2


def test_every_file_of_a_series_that_stock_slicer_stacked_is_measured(app, logic, save_dicom):
    planes = ["transcerebellar", "transthalamic"]
    paths = [save_dicom(create_image_dataset(get_head(plane), number=n), f"{n}.dcm") for n, plane in enumerate(planes)]
    volume = app.modules["Volumes"].AddArchetypeVolume(str(paths[0]), "stock")
    assert volume.GetImageData().GetDimensions()[2] == 2
    assert [finding.spacing_mm for finding in logic.measure(volume)] == [
        pytest.approx(get_head(plane).spacing_mm) for plane in planes
    ]


@pytest.mark.parametrize("name", ["head.jpg", "head.tif"])
@pytest.mark.parametrize("is_gone", [False, True])
def test_a_pictures_dpi_is_no_calibration(logic, tmp_path, name, is_gone):
    Image.fromarray(get_head().pixels).convert("RGB").save(tmp_path / name, dpi=(150, 150))
    # As the desktop loads it. slicer-core is built without readers for pictures.
    volume = create_volume(get_head().pixels[None], (25.4 / 150, 25.4 / 150, 1))
    volume.AddDefaultStorageNode(str(tmp_path / name))
    if is_gone:
        (tmp_path / name).unlink()
    (finding,) = logic.measure(volume)
    assert finding.measurements and finding.spacing_mm is None


def test_a_sequence_that_something_else_made_is_measured_as_a_loop(logic):
    volume = volumes.add_volume("theirs", get_head().pixels * 0)
    browser = volumes.add_browser(volume, volumes.create_sequence([get_head().pixels * 0, get_head().pixels]))
    volumes.set_scale(volume, browser, get_head().spacing_mm, (0, 0))
    (finding,) = logic.measure(volume)
    assert (finding.frame, finding.spacing_mm) == (1, get_head().spacing_mm) and get_visible_calipers()
    volumes.get_frame_volumes(volume, browser)[1].SetSpacing(0.5, 0.5, 1)
    with pytest.raises(ScanError, match="differ in size or scale"):
        logic.measure(volume)


def test_a_volume_from_the_database_has_a_scale_only_while_its_file_is_there(logic, save_dicom, monkeypatch):
    path = save_dicom(dataset := create_image_dataset(get_head()))
    monkeypatch.setattr(slicer, "dicomDatabase", DICOMDatabase([path]), raising=False)
    volume = create_volume(dataset.pixel_array[None], (0.03, 0.03, 1))
    volume.SetAttribute("DICOM.instanceUIDs", dataset.SOPInstanceUID)
    assert logic.measure(volume)[0].spacing_mm == pytest.approx(get_head().spacing_mm)
    path.unlink()
    assert logic.measure(volume)[0].spacing_mm is None


@pytest.mark.parametrize(("unit", "spacing"), [("mm", (0.25, 0.5)), ("cm", None)])
def test_an_nrrd_file_is_read_and_only_millimetres_are_a_calibration(logic, tmp_path, unit, spacing):
    speckle = np.random.default_rng(0).integers(0, 256, (120, 160), np.uint8)
    header = "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 160 120 2\nspacings: 0.25 0.5 1\nencoding: raw\n"
    header += "kinds: domain domain time\n"
    units = f'units: "{unit}" "{unit}" "{unit}"\n\n'
    (tmp_path / "loop.nrrd").write_bytes((header + units).encode() + speckle.tobytes() * 2)
    volume = logic.load(tmp_path / "loop.nrrd")
    (image,) = logic.exam.images
    assert (image.frame_count, image.record.pane.spacing_mm) == (2, spacing)
    assert np.array_equal(slicer.util.arrayFromVolume(volume)[0], speckle)


def test_a_damaged_volume_file_is_named(logic, tmp_path):
    (tmp_path / "cut.nrrd").write_text("NRRD0004\ntype: uchar\ndimension: 2\nsizes: 160 120\nencoding: raw\n\nabc")
    with pytest.raises(ScanError, match=r"cut\.nrrd: .*cut off"):
        logic.load(tmp_path / "cut.nrrd")


def test_a_nifti_file_is_refused_when_it_is_cut_off_though_slicer_would_fill_it_with_zeros(logic, tmp_path):
    path, storage = tmp_path / "head.nii", slicer.vtkMRMLVolumeArchetypeStorageNode()
    storage.SetFileName(str(path))
    assert slicer.mrmlScene.AddNode(storage).WriteData(create_volume(get_head().pixels[None]))
    assert np.array_equal(slicer.util.arrayFromVolume(logic.load(path))[0], get_head().pixels)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(ScanError, match=r"head\.nii: the volume is cut off"):
        logic.load(path)


def test_what_is_no_picture_is_refused_by_name(logic):
    with pytest.raises(ScanError, match="labels: this volume does not hold"):
        logic.measure(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode", "labels"))


def test_measuring_needs_no_file_once_it_is_open(logic, save_dicom):
    path = save_dicom(create_image_dataset(get_head()), "disc/IM_1")
    volume = logic.load(path)
    shutil.rmtree(path.parent)
    (finding,) = logic.measure(volume)
    assert sorted(map(get_measurement_name, list_calipers())) == sorted(finding.measurements) != []


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.tuples(*[st.floats(0.01, 2)] * 2), st.tuples(*[st.integers(0, 900)] * 2), st.tuples(*[st.floats(0, 900)] * 2))
def test_voxels_go_to_ras_and_back_and_a_pane_lies_where_it_was_in_its_frame(spacing, first_px, voxel):
    volume = slicer.vtkMRMLScalarVolumeNode()
    volume.SetIJKToRASDirections(-1, 0, 0, 0, -1, 0, 0, 0, 1)
    volumes.set_scale(volume, None, spacing, first_px)
    point = volumes.voxels_to_ras(volume, voxel)
    assert -point[0, :2] == pytest.approx(np.add(voxel, first_px) * spacing, abs=1e-6)
    assert volumes.ras_to_voxels(volume, point)[0] == pytest.approx(voxel, abs=1e-6)
