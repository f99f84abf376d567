"""A test of what only the desktop application has: its DICOM database, its views, its Qt binding and its saving."""

import json
import tempfile
from pathlib import Path
from typing import Any
from unittest import TestCase

import slicer
from DICOMLib import DICOMUtils

import fetalsono
from fetalsono.phantom.exam import write_demo_exam
from FetalSonoLib import markups
from FetalSonoLib.logic import FetalSonoLogic


def run(test: TestCase) -> None:
    """Closes the scene, as Slicer's self-tests do."""
    slicer.mrmlScene.Clear()
    widget, logic = slicer.util.getModuleWidget("FetalSono"), FetalSonoLogic()
    widget.enter()
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        files = write_demo_exam(directory / "exam")
        with DICOMUtils.TemporaryDICOMDatabase() as database:
            DICOMUtils.importDicom(str(directory / "exam"), database)
            for patient in database.patients():
                DICOMUtils.loadPatientByUID(patient)
        test.assertEqual(len(logic.exam.images), len(files), "the DICOM plugin did not load every image")

        widget.ui.measureButton.click()
        while widget.panel.jobs.is_running:
            slicer.app.processEvents()
        for image in logic.exam.images:
            (expected,) = fetalsono.measure(image.record.source, bundles=widget.panel.logic.bundles)
            for name, measurement in expected.measurements.items():
                if len(measurement.points) == 2:
                    length_mm = image.overlay.calipers[0, name].GetMeasurement("length").GetValue()
                    test.assertAlmostEqual(length_mm, measurement.mm, delta=0.01)

        _drag_a_caliper(test, logic, widget.ui)
        logic.export(directory / "before")
        test.assertTrue(slicer.util.saveScene(str(directory / "scene.mrb")))
        slicer.mrmlScene.Clear()
        test.assertFalse(logic.exam.entries)
        slicer.util.loadScene(str(directory / "scene.mrb"))
        logic.export(directory / "after")
        test.assertEqual(_read_findings(directory / "after"), _read_findings(directory / "before"))


def _drag_a_caliper(test: TestCase, logic: FetalSonoLogic, ui: Any) -> None:
    image = next(image for image in logic.exam.images if "tcd" in image.findings[0].measurements)
    logic.exam.views.show(image)
    caliper = image.overlay.calipers[0, "tcd"]
    test.assertTrue(caliper.GetDisplayNode().GetVisibility())
    caliper.SetNthControlPointPosition(0, *markups.get_placed_points(caliper)[0] + (1, 1, 0))
    row = image.record.reviews[0].names.index("tcd")
    test.assertEqual(ui.measurementTable.item(row, 4).text(), "edited")


def _read_findings(directory: Path) -> list[dict]:
    return [json.loads(line) for line in (directory / "findings.jsonl").read_text().splitlines()]
