"""The panel's annotation section."""

from collections.abc import Callable
from functools import partial
from typing import Any

import qt

from fetalsono.anatomy import SCREENS, STRUCTURES, Screen
from fetalsono.scans import ScanError
from FetalSonoLib import formatting
from FetalSonoLib.annotation import AnnotationLogic
from FetalSonoLib.logic import FetalSonoLogic
from FetalSonoLib.widgets import block_signals

_POLL_MS = 2000
_ADDRESS_SETTING = "FetalSono/Annotation/Address"


class AnnotationPanel:
    def __init__(self, ui: Any, logic: FetalSonoLogic) -> None:
        """`ui` has the widgets of `Annotation.ui` by name."""
        self._ui, self.logic = ui, AnnotationLogic(logic)
        self._is_training, self._versions, self._roles = False, [], []
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._not_visible_boxes = {name: qt.QCheckBox(name.upper()) for name in STRUCTURES}
        for name, box in self._not_visible_boxes.items():
            ui.notVisibleBoxes.layout().addWidget(box)
            self._connect_signal(box.clicked, partial(self._mark_not_visible, name))
        self._grade_boxes = {screen: qt.QComboBox() for screen in SCREENS.values()}
        for screen, box in self._grade_boxes.items():
            titles = [f"The {screen.organ} is {title}" for _, title in screen.label_titles]
            box.addItems([f"Grade the {screen.organ}...", *titles])
            ui.gradeRow.layout().addWidget(box)
            self._connect_signal(box.activated, partial(self._set_screen_label, screen))
        # The reader's name is not stored, because on a shared computer the next person would label under it.
        ui.addressEdit.setText(qt.QSettings().value(_ADDRESS_SETTING) or ui.addressEdit.property("text"))
        self._connect_signal(ui.annotateBox.toggled, lambda: "")
        self._connect_signal(ui.connectButton.clicked, self._connect)
        self._connect_signal(ui.nextButton.clicked, self._open_next_task)
        self._connect_signal(ui.submitButton.clicked, self._submit)
        self._connect_signal(ui.skipButton.clicked, self._skip)
        self._connect_signal(ui.serverModelBox.activated, lambda: "")
        self._connect_signal(ui.trainButton.clicked, self._train)
        self._connect_signal(ui.stopTrainingButton.clicked, self._stop_training)
        self._connect_signal(ui.restoreButton.clicked, self._restore)
        self._connect_signal(self._timer.timeout, self._poll)
        self.logic.exam.listeners.append(self._refresh)
        self._refresh()

    def close(self) -> None:
        self._timer.stop()
        self.logic.exam.listeners.remove(self._refresh)
        self.logic.close()

    @property
    def _model(self) -> str:
        return self._roles[self._ui.serverModelBox.property("currentIndex")]

    def _connect_signal(self, signal: Any, action: Callable[[], str | None]) -> None:
        """Run `action` on `signal`, and show its return value or its error. None leaves the message unchanged."""

        def run_action(*_: object) -> None:
            try:
                message = action()
            except (ScanError, ValueError, OSError) as error:
                message = f"Not done: {error}"
            if message is not None:
                self._ui.annotationLabel.setText(formatting.replace_unprintable(message))
            self._refresh()

        signal.connect(run_action)

    def _connect(self) -> str:
        address = self._ui.addressEdit.property("text")
        self.logic.connect(address, self._ui.readerEdit.property("text"))
        qt.QSettings().setValue(_ADDRESS_SETTING, address)
        if list(models := self.logic.info["models"]) != self._roles:
            self._roles = list(models)
            self._ui.serverModelBox.clear()
            self._ui.serverModelBox.addItems([model["description"] for model in models.values()])
        self._poll()
        return f"Connected. {self._format_counts()}"

    def _open_next_task(self) -> str:
        if (
            task := self.logic.open_next_task(self._ui.secondReadingBox.isChecked(), self._ui.blindBox.isChecked())
        ) is None:
            return f"No image is available for you. {self._format_counts()}"
        hint = "Choose the plane, and place the calipers." if task.is_blind else "Check the plane and every caliper."
        return f"{hint} {self._format_counts()}"

    def _mark_not_visible(self, name: str) -> None:
        self.logic.set_not_visible(name, self._not_visible_boxes[name].isChecked())

    def _set_screen_label(self, screen: Screen) -> str:
        index = self._grade_boxes[screen].property("currentIndex")
        self.logic.task.screen_labels[screen.label_field] = _list_label_choices(screen)[index]
        return ""

    def _submit(self) -> str:
        self.logic.submit()
        return "The label is saved."

    def _skip(self) -> str:
        self.logic.skip()
        return "Skipped."

    def _train(self) -> str:
        self.logic.train(self._model)
        self._poll()
        return ""

    def _stop_training(self) -> None:
        self.logic.stop_training()
        self._poll()

    def _restore(self) -> str:
        self.logic.restore(self._model, self._versions[self._ui.versionBox.property("currentIndex")])
        self._ui.trainingLabel.setText("")
        return "The model is restored."

    def _poll(self) -> None:
        self._is_training = False
        status = self.logic.get_training_status()
        self._ui.trainingLabel.setText(formatting.replace_unprintable(status.get("reason", "")))
        self._is_training = status.get("status") == "RUNNING"
        if self._is_training:
            self._timer.start(_POLL_MS)

    def _format_counts(self) -> str:
        counts = self.logic.info["datastore"]
        other_counts = {"Files still being ranked": counts["unranked"], "Unreadable files": counts["unreadable"]}
        summary = f"{counts['completed']} of {formatting.format_count(counts['total'], 'image')} labelled."
        return summary + "".join(f" {what}: {number}." for what, number in other_counts.items() if number)

    def _refresh(self) -> None:
        ui, task, info = self._ui, self.logic.task, self.logic.info
        review = task.review if task else None
        ui.annotateContents.setVisible(ui.annotateBox.isChecked())
        ui.connectedBox.setVisible(bool(info))
        for widget in (ui.connectionRow, ui.secondReadingBox, ui.blindBox, ui.nextButton):
            widget.setEnabled(task is None)
        ui.submitButton.setEnabled(task is not None)
        ui.skipButton.setEnabled(task is not None)

        names = review.names if review else []
        ui.notVisibleRow.setVisible(bool(names))
        for name, box in self._not_visible_boxes.items():
            box.setVisible(name in names)
            box.setChecked(name in names and name in task.not_visible)
        screens = task.screens if task else []
        ui.gradeRow.setVisible(bool(screens))
        for screen, box in self._grade_boxes.items():
            box.setVisible(screen in screens)
            box.setCurrentIndex(_list_label_choices(screen).index(task and task.screen_labels.get(screen.label_field)))

        ui.trainButton.setEnabled(not self._is_training)
        ui.restoreButton.setEnabled(not self._is_training)
        ui.stopTrainingButton.setEnabled(self._is_training)
        if self._roles:
            model = info["models"][self._model]
            ui.versionLabel.setText(f"In use: {model['version']}")
            if (versions := ["initial", *model["versions"]]) != self._versions:
                self._versions = versions
                with block_signals(ui.versionBox):
                    ui.versionBox.clear()
                    ui.versionBox.addItems(versions)


def _list_label_choices(screen: Screen) -> list[object]:
    """Return the label of each item of the screen's combo box."""
    return [None, *(value for value, _ in screen.label_titles)]
