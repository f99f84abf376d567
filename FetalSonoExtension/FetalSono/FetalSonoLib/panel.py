"""The main panel: opening, measuring, the list of images, exporting and the settings."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import qt
import slicer

from fetalsono.clinical.flags import Bands
from fetalsono.findings import Finding
from fetalsono.inference import BundleError
from fetalsono.phantom.exam import write_demo_exam
from fetalsono.scans import ScanError
from FetalSonoLib import formatting, settings, sources
from FetalSonoLib.exam_panel import ExamPanel
from FetalSonoLib.image import Image
from FetalSonoLib.image_panel import ImagePanel
from FetalSonoLib.jobs import JobRunner
from FetalSonoLib.logic import FetalSonoLogic, Job
from FetalSonoLib.widgets import Table, prompt_for_paths

_REFRESH_MS = 200


class Panel:
    def __init__(self, form: qt.QWidget, ui: Any, sample_directory: Path) -> None:
        """`ui` has the widgets of `form` by name."""
        self._form, self._ui = form, ui
        self.logic = FetalSonoLogic(settings.get_bundle_directories())
        self.jobs = JobRunner(ui.progressBar, self._set_status)
        self._exam, self._table = self.logic.exam, Table(ui.imageTable, (140, 140))
        self._row_targets: list[tuple[Image | None, int | None]] = []
        self._rows: list[tuple[tuple[str, Finding, Bands], formatting.Row]] = []
        """Each formatted row with its inputs, as a cache."""
        self._available_volumes: list[tuple[str, str]] = []
        self._refresh_timer = qt.QTimer()
        self._refresh_timer.setSingleShot(True)
        self._refresh_timer.timeout.connect(self._refresh)
        self._image_panel = ImagePanel(ui, self.logic, self._connect)
        self._exam_panel = ExamPanel(ui, self.logic, self._connect)
        self._connect(ui.openFilesButton.clicked, lambda: self._open(prompt_for_paths(form, "Open scans", False)))
        self._connect(ui.openFolderButton.clicked, lambda: self._open(prompt_for_paths(form, "Open an exam", True)))
        self._connect(ui.sampleButton.clicked, lambda: self._open(list(write_demo_exam(sample_directory))))
        self._connect(ui.addVolumeButton.clicked, self._add_volume)
        self._connect(ui.measureButton.clicked, self._measure)
        self._connect(ui.imageTable.itemSelectionChanged, self._show_selected)
        self._connect(ui.exportButton.clicked, self._export)
        self._connect(ui.chooseBundleButton.clicked, self._choose_bundle)
        self._connect(ui.shippedBundlesButton.clicked, self._use_shipped_bundles)
        ui.cancelButton.clicked.connect(self.jobs.cancel)
        self._exam.listeners.append(self._on_exam_changed)
        self._closing_tag = slicer.mrmlScene.AddObserver(slicer.mrmlScene.StartCloseEvent, self._on_scene_closing)
        self._set_status("")

    def close(self) -> None:
        self.jobs.cancel()
        self._exam.listeners.remove(self._on_exam_changed)
        slicer.mrmlScene.RemoveObserver(self._closing_tag)

    def _connect(self, signal: Any, action: Callable[[], str | None]) -> None:
        """Run `action` on `signal`, and show its return value or its error in the status line."""

        def run_action(*_: object) -> None:
            try:
                self._set_status(action() or "")
            except (ScanError, BundleError, ValueError, OSError) as error:
                self._set_status(f"Not done: {error}")

        signal.connect(run_action)

    def _open(self, paths: Sequence[str | Path]) -> None:
        images: list[Image] = []
        if paths:
            self._start(
                self.logic.load_in_steps(paths, images),
                lambda: f"Opened {formatting.format_count(len(images), 'image')}.",
            )

    def _add_volume(self) -> None:
        volume_id, _ = self._available_volumes[self._ui.volumeBox.property("currentIndex")]
        self.logic.add_volume(slicer.mrmlScene.GetNodeByID(volume_id))

    def _measure(self) -> None:
        images = self._exam.images
        self._start(
            self.logic.measure_in_steps(images),
            lambda: f"Measured {formatting.format_count(sum(not image.error for image in images), 'image')}.",
        )

    def _export(self) -> None:
        if directories := prompt_for_paths(self._form, "Export results to", True):
            has_loose = any(exam.is_loose for exam in self.logic.build_exams())
            hint = " Pictures with no study get a report only if you tick that they are one exam." * has_loose
            kept_sources: list[str] = []

            def describe_outcome() -> str:
                file_count = formatting.format_count(len(set(kept_sources)), "file")
                kept = f" Corrections from an earlier export were kept for {file_count}."
                return f"Results are in {directories[0]}.{kept if kept_sources else ''}{hint}"

            self._start(self.logic.export_in_steps(directories[0], kept_sources), describe_outcome)

    def _choose_bundle(self) -> str | None:
        if directories := prompt_for_paths(self._form, "Choose a retrained bundle", True):
            settings.set_bundle_directory(directories[0])
            return self._on_bundles_changed()
        return None

    def _use_shipped_bundles(self) -> str:
        settings.clear_bundle_directories()
        return self._on_bundles_changed()

    def _on_bundles_changed(self) -> str:
        self.logic.bundles = settings.get_bundle_directories()
        return "The models have changed. Results stay as they are until you measure again."

    def _start(self, job: Job, describe_success: Callable[[], str]) -> None:
        def describe_outcome() -> str:
            failures = sum(bool(entry.error) for entry in self._exam.entries.values())
            return describe_success() + (
                f" {formatting.format_count(failures, 'file')} failed: the list says why." if failures else ""
            )

        self.jobs.start(job, describe_outcome)

    def _show_selected(self) -> None:
        if (row := self._table.selected) is not None and (image := self._row_targets[row][0]) in self._exam.images:
            self._exam.views.show(image, self._row_targets[row][1])

    def _on_scene_closing(self, *_: object) -> None:
        self.jobs.cancel()
        self._set_status("")

    def _set_status(self, message: str) -> None:
        self._ui.statusLabel.setText(formatting.replace_unprintable(message))
        self._refresh()

    def _on_exam_changed(self) -> None:
        """A job changes the scene several times for each image, and each refresh goes through every image."""
        if not self.jobs.is_running:
            self._refresh()
        elif not self._refresh_timer.isActive():
            self._refresh_timer.start(_REFRESH_MS)

    def _refresh(self) -> None:
        self._refresh_timer.stop()
        ui, is_idle = self._ui, not self.jobs.is_running
        self._refresh_list()
        self._refresh_volumes()
        self._image_panel.refresh(is_idle)
        self._exam_panel.refresh(is_idle)
        ui.progressRow.setVisible(not is_idle)
        ui.openBox.setEnabled(is_idle)
        ui.settingsBox.setEnabled(is_idle)
        ui.measureButton.setEnabled(is_idle and bool(self._exam.images))
        ui.exportButton.setEnabled(is_idle and any(image.findings for image in self._exam.images))
        ui.bundleLabel.setText(
            "\n".join(map(formatting.replace_unprintable, self.logic.bundles)) or "The shipped models are in use."
        )
        ui.shippedBundlesButton.setEnabled(bool(self.logic.bundles))

    def _refresh_list(self) -> None:
        self._row_targets, row_inputs, selected = [], [], None
        for entry in self._exam.entries.values():
            if isinstance(entry, Finding):
                self._row_targets.append((None, None))
                row_inputs.append((Path(entry.source).name, entry, {}))
                continue
            failure = [Finding(entry.name, error=entry.error)] if entry.error and entry.findings else []
            for finding in (*entry.results, *failure):
                if entry is self._exam.views.current and finding.frame in (entry.frame, None) and selected is None:
                    selected = len(row_inputs)
                self._row_targets.append((entry, finding.frame))
                row_inputs.append((entry.name, finding, entry.record.bands))
        # A row takes a clinical assessment, and a step of a drag changes only one.
        self._rows = [
            cached if cached and cached[0] == inputs else (inputs, formatting.format_image_row(*inputs))
            for inputs, cached in zip_longest(row_inputs, self._rows[: len(row_inputs)])
        ]
        self._table.show([row for _, row in self._rows], selected)

    def _refresh_volumes(self) -> None:
        open_volumes = {image.volume for image in self._exam.images}
        volumes = filter(sources.is_picture, slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode"))
        available_volumes = [
            (volume.GetID(), volume.GetName() or "") for volume in volumes if volume not in open_volumes
        ]
        if available_volumes != self._available_volumes:
            self._available_volumes = available_volumes
            self._ui.volumeBox.clear()
            self._ui.volumeBox.addItems([name for _, name in available_volumes])
        self._ui.volumeRow.setVisible(bool(available_volumes))
