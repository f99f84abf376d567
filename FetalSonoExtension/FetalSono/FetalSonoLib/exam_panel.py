"""The panel's section for the displayed image's exam: its age, fetuses, values and flags."""

from collections.abc import Callable
from typing import Any

from fetalsono.clinical.dating import GivenAge
from FetalSonoLib import formatting
from FetalSonoLib.logic import FetalSonoLogic

_AGE_KINDS = {"ga": "Age at the scan", "edd": "Due date", "lmp": "Last period"}
_FETUSES = ("", "A", "B", "C", "D")


class ExamPanel:
    def __init__(
        self, ui: Any, logic: FetalSonoLogic, connect: Callable[[Any, Callable[[], str | None]], None]
    ) -> None:
        self._ui, self._logic, self._views = ui, logic, logic.exam.views
        self._shown: object = None
        ui.ageKindBox.addItems(list(_AGE_KINDS.values()))
        ui.fetusBox.addItems([f"Fetus {label}" if label else "Single fetus, or not assigned" for label in _FETUSES])
        connect(ui.ageEdit.returnPressed, self._set_age)
        connect(ui.ageButton.clicked, self._set_age)
        connect(ui.fetusBox.activated, self._set_fetus)
        connect(ui.oneExamBox.clicked, lambda: logic.group_images_without_study(ui.oneExamBox.isChecked()))

    def refresh(self, is_idle: bool) -> None:
        ui, image = self._ui, self._views.current
        ui.examBox.setVisible(image is not None)
        ui.examBox.setEnabled(is_idle)
        if image is None:
            self._shown = None
            return
        record, group = image.record, self._logic.exam.list_exam_images(image)
        given = next((other.record.given_age for other in group if other.record.given_age), None)
        # Only on a change, or a refresh would erase what is being typed.
        if self._shown != (shown := (image.exam_key, given)):
            self._shown = shown
            ui.ageEdit.setText(given.text if given else "")
            ui.ageKindBox.setCurrentIndex(list(_AGE_KINDS).index(given.kind) if given else 0)
        ui.fetusBox.setCurrentIndex(_FETUSES.index(record.fetus) if record.fetus in _FETUSES else -1)
        ui.oneExamBox.setVisible(not image.header.study_key.study_uid)
        ui.oneExamBox.setChecked(record.one_exam)
        ui.examLabel.setText(formatting.format_exam_summary(image.age, self._logic.exam.build_exams(image)))

    def _set_age(self) -> None:
        kind, text = list(_AGE_KINDS)[self._ui.ageKindBox.property("currentIndex")], self._ui.ageEdit.property("text")
        self._logic.set_age(self._views.current, GivenAge(kind, text) if text.strip() else None)

    def _set_fetus(self) -> None:
        self._logic.set_fetus(self._views.current, _FETUSES[self._ui.fetusBox.property("currentIndex")])
