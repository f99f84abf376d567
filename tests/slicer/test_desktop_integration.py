"""The extension's side of the parts that only the desktop has: the DICOM database, pip and the self-test."""

import sys
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import qt
import slicer
from pydicom import uid
from PySide6.QtTest import QTest

import FetalSono
from desktop_stubs import DICOMDatabase, open_module, select_loadables
from fetalsono.phantom.exam import create_image_dataset, create_scanner_report
from FetalSonoLib import dependencies, volumes
from FetalSonoLib.dicom_plugin import FetalSonoDICOMPlugin
from scene_helpers import create_split_screen, get_head, narrow_pixels


@pytest.fixture
def examine(monkeypatch):
    def examine(paths):
        monkeypatch.setattr(slicer, "dicomDatabase", DICOMDatabase(paths), raising=False)
        plugin = FetalSonoDICOMPlugin()
        return plugin, plugin.examineForImport([list(map(str, paths))])

    return examine


def test_the_plugin_is_registered_and_loads_a_series_in_order_at_each_panes_scale(examine, logic, save_dicom):
    FetalSono.FetalSono(SimpleNamespace())
    assert FetalSonoDICOMPlugin in slicer.modules.dicomPlugins.values()
    left, right, still = get_head(), narrow_pixels(get_head()), get_head("transthalamic")
    paths = [save_dicom(create_image_dataset(still, number=10), "a"), save_dicom(create_split_screen(left, right), "b")]
    plugin, (loadable,) = examine(paths)
    assert loadable.selected and loadable.confidence > 0.7
    assert plugin.load(loadable)
    volumes = [image.volume for image in logic.exam.images]
    assert [node for _, node in plugin.in_hierarchy] == volumes
    for volume, phantom in zip(volumes, (left, right, still), strict=True):
        assert volume.GetSpacing()[:2] == pytest.approx(phantom.spacing_mm)
        assert np.array_equal(slicer.util.arrayFromVolume(volume)[0, -len(phantom.pixels) :], phantom.pixels)


def test_the_plugin_leaves_other_modalities_alone_and_reports_a_damaged_file(examine, logic, save_dicom):
    other, cut_off = create_image_dataset(get_head()), create_image_dataset(get_head())
    other.Modality, cut_off.PixelData = "CT", cut_off.PixelData[:2000]
    assert examine([save_dicom(other)])[1] == []
    plugin, (loadable,) = examine(
        [save_dicom(cut_off, "a"), save_dicom(create_image_dataset(get_head(), number=2), "b")]
    )
    assert not plugin.load(loadable)
    assert [bool(entry.error) for entry in logic.exam.entries.values()] == [True, False]


@pytest.mark.parametrize(
    ("sop_class_uid", "other_confidence"), [(uid.EnhancedUSVolumeStorage, 0.8), (uid.UltrasoundImageStorage, 0.9)]
)
def test_a_volume_and_the_stills_of_its_series_both_load(examine, save_dicom, sop_class_uid, other_confidence):
    """The confidences are those of Slicer's Enhanced US plugin, and of SlicerHeart for a Voluson volume."""
    volume = create_image_dataset(get_head(), number=2)
    volume.SOPClassUID = sop_class_uid
    still_path, volume_path = save_dicom(create_image_dataset(get_head()), "still"), save_dicom(volume, "volume")
    _, (ours,) = examine([still_path, volume_path])
    theirs = SimpleNamespace(files=[str(volume_path)], confidence=other_confidence)
    assert select_loadables([ours, theirs]) == [ours, theirs] and str(still_path) in ours.files


@pytest.mark.parametrize("is_loaded_by_plugin", [True, False])
def test_the_databases_scanner_report_dates_the_images_of_its_study(examine, logic, save_dicom, is_loaded_by_plugin):
    image, other = create_image_dataset(get_head(), age_days=168), create_image_dataset(get_head(), "other")
    paths = [save_dicom(image)]
    for dataset, age_days in ((image, 140), (other, 200)):
        report = create_scanner_report(dataset, age_days)
        report.SeriesInstanceUID = uid.generate_uid()
        paths.append(save_dicom(report, f"SR_{age_days}"))
    plugin, _ = examine(paths)
    if is_loaded_by_plugin:
        assert plugin.load(*plugin.examineForImport([[str(paths[0])]]))
    else:
        volume = volumes.add_volume("stock", image.pixel_array)
        volume.SetAttribute("DICOM.instanceUIDs", image.SOPInstanceUID)
        logic.add_volume(volume)
    assert [(each.age.days, each.age.source) for each in logic.exam.entries.values()] == [(140, "scanner_report")]


def test_packages_are_installed_under_ctest(monkeypatch):
    installed = []

    def pip_ensure(requirements, skip_in_testing=True, **_):
        installed.extend([] if skip_in_testing else requirements)

    monkeypatch.setattr(slicer.packaging, "pip_ensure", pip_ensure)
    monkeypatch.setattr(slicer.packaging, "pip_check", lambda _requirements: bool(installed))
    assert dependencies.install()


def test_first_use_asks_and_pins_slicers_numpy_and_pydicom(monkeypatch):
    asked = []

    def pip_ensure(requirements, constraints, requester, skip_in_testing):
        asked.append(({each.name for each in requirements}, Path(constraints).read_text().split()))
        if len(asked) == 1:
            raise RuntimeError("User declined")

    monkeypatch.setattr(slicer.packaging, "pip_ensure", pip_ensure)
    monkeypatch.setattr(slicer.packaging, "pip_check", lambda _requirements: len(asked) > 1)
    widget = open_module()
    assert not asked
    for is_agreed in (False, True):
        assert widget.ui.installButton.isVisible() and not widget.ui.measureButton.isVisible()
        QTest.mouseClick(widget.ui.installButton, qt.Qt.LeftButton)
        assert widget.ui.measureButton.isVisible() == is_agreed
    widget.cleanup()
    names, pins = asked[0]
    assert {"onnxruntime", "opencv-python-headless"} <= names and not names & {"torch", "monai", "itk", "itk-io"}
    assert pins == [f"numpy=={version('numpy')}", f"pydicom=={version('pydicom')}"]


def test_the_modules_self_test_passes(app, examine, logic, monkeypatch):
    def load_patient(directory):
        plugin, (loadable,) = examine(sorted(directory.iterdir()))
        plugin.load(loadable)

    patients, widget = [], open_module()
    utilities = SimpleNamespace(
        TemporaryDICOMDatabase=lambda: nullcontext(SimpleNamespace(patients=lambda: patients)),
        importDicom=lambda directory, _database: patients.extend(Path(directory).iterdir()),
        loadPatientByUID=load_patient,
    )
    monkeypatch.setattr(sys.modules["DICOMLib"], "DICOMUtils", utilities, raising=False)
    monkeypatch.setattr(slicer.util, "getModuleWidget", lambda _name: widget)
    monkeypatch.setattr(slicer.util, "saveScene", app.scene.WriteToMRB)
    monkeypatch.setattr(slicer.util, "loadScene", app.open)
    FetalSono.FetalSonoTest().runTest()
    widget.cleanup()
    assert len(logic.exam.images) == 7
