"""The module's entry point. Nothing here needs the core's packages, which may not be installed yet."""

from pathlib import Path
from typing import Any

import slicer
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

import FetalSonoLib
from FetalSonoLib import dependencies
from FetalSonoLib.dicom_plugin import FetalSonoDICOMPlugin


class FetalSono(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "FetalSono"
        parent.categories = ["Quantification"]
        parent.dependencies = ["Markups", "Sequences", "Volumes"]
        parent.contributors = ["The FetalSono contributors"]
        parent.helpText = "Open a fetal ultrasound exam, press Measure, drag any caliper that is off, and export."
        parent.acknowledgementText = ""
        # Modules are found in no fixed order, and the first with a DICOM plugin creates the dictionary.
        vars(slicer.modules).setdefault("dicomPlugins", {})["FetalSonoDICOMPlugin"] = FetalSonoDICOMPlugin
        slicer.app.startupCompleted.connect(_watch_for_saved_results)


def _watch_for_saved_results() -> None:
    """Activate a saved scene's records when it is opened, so that calipers follow the frame of a loop."""

    def activate_records(*_: object) -> None:
        if FetalSonoLib.find_record_nodes() and dependencies.are_installed():
            FetalSonoLib.FetalSonoLogic()

    slicer.mrmlScene.AddObserver(slicer.mrmlScene.EndImportEvent, activate_records)
    activate_records()


class FetalSonoWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        super().setup()
        self.form = slicer.util.loadUI(self.resourcePath("UI/FetalSono.ui"))
        self.layout.addWidget(self.form)
        self.ui = slicer.util.childWidgetVariables(self.form)
        self.ui.installButton.clicked.connect(self._install)
        self.panel = self.annotation = None
        self._start_if_installed()

    def enter(self) -> None:
        self._start_if_installed()  # The DICOM plugin may have installed them since.
        if layout_manager := slicer.app.layoutManager():  # None when Slicer runs with no main window.
            layout_manager.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView)

    def cleanup(self) -> None:
        if self.panel:
            self.annotation.close()
            self.panel.close()

    def _install(self, *_: object) -> None:
        dependencies.install()
        self._start_if_installed()

    def _start_if_installed(self) -> None:
        if self.panel is None and dependencies.are_installed():
            from FetalSonoLib.annotation_panel import AnnotationPanel
            from FetalSonoLib.panel import Panel

            self.panel = Panel(self.form, self.ui, Path(slicer.app.temporaryPath, "FetalSono sample"))
            section = slicer.util.loadUI(self.resourcePath("UI/Annotation.ui"))
            self.ui.workBox.layout().insertWidget(0, section)
            self.annotation_ui = slicer.util.childWidgetVariables(section)
            self.annotation = AnnotationPanel(self.annotation_ui, self.panel.logic)
        self.ui.installBox.setVisible(self.panel is None)
        self.ui.workBox.setVisible(self.panel is not None)


class FetalSonoTest(ScriptedLoadableModuleTest):
    def runTest(self) -> None:
        self.test_the_sample_exam_from_the_dicom_database_to_a_saved_scene()

    def test_the_sample_exam_from_the_dicom_database_to_a_saved_scene(self) -> None:
        self.assertTrue(dependencies.install(), "FetalSono's Python packages are not installed")
        from FetalSonoLib import self_test

        self_test.run(self)
        self.delayDisplay("Test passed")
