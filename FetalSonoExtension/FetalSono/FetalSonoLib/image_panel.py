"""The panel's section for the displayed image: its frame, plane, calipers, screens and scale."""

from collections.abc import Callable
from typing import Any

from fetalsono.anatomy import PLANES
from fetalsono.export.wording import get_plane_title
from fetalsono.findings import Finding
from FetalSonoLib import formatting
from FetalSonoLib.image import Image
from FetalSonoLib.logic import FetalSonoLogic
from FetalSonoLib.widgets import Table, block_signals

_PLANE_CHOICES = (None, *PLANES)


class ImagePanel:
    def __init__(
        self, ui: Any, logic: FetalSonoLogic, connect: Callable[[Any, Callable[[], str | None]], None]
    ) -> None:
        self._ui, self._logic, self._views = ui, logic, logic.exam.views
        self._table = Table(ui.measurementTable, (140, 70, 55, 75))
        self._names: list[str] = []
        ui.planeBox.addItems(["as recognised", *map(get_plane_title, PLANES)])
        connect(ui.frameSlider.valueChanged, lambda: self._views.show(self._image, ui.frameSlider.property("value")))
        connect(ui.measureFrameButton.clicked, lambda: logic.measure_frame(self._image))
        connect(ui.planeBox.activated, self._set_plane)
        connect(ui.measurementTable.itemSelectionChanged, lambda: None)  # Every action ends in a refresh.
        connect(ui.placeButton.clicked, self._place)
        connect(ui.removeButton.clicked, lambda: logic.remove_caliper(self._image, self._name))
        connect(ui.resetButton.clicked, lambda: logic.reset_caliper(self._image, self._name))
        connect(ui.opacitySlider.valueChanged, self._set_opacity)
        connect(ui.rulerButton.clicked, self._mark_ruler)
        connect(ui.calibrateButton.clicked, lambda: logic.calibrate(self._image, ui.rulerLengthBox.property("value")))

    @property
    def _image(self) -> Image | None:
        return self._views.current

    @property
    def _name(self) -> str | None:
        """The selected measurement."""
        return None if (row := self._table.selected) is None else self._names[row]

    def refresh(self, is_idle: bool) -> None:
        ui, image = self._ui, self._image
        ui.imageBox.setVisible(image is not None)
        ui.imageBox.setEnabled(is_idle)
        if image is None:
            return
        review, finding = image.record.reviews.get(image.frame), image.findings.get(image.frame)
        ui.imageLabel.setText(f"{image.name}: {get_plane_title(finding.plane) if finding else 'not measured'}")
        ui.planeBox.setCurrentIndex(_PLANE_CHOICES.index(review.plane if review else None))

        ui.frameRow.setVisible(image.frame_count > 1)
        ui.frameLabel.setText(f"Frame {image.frame}")
        ui.measureFrameButton.setEnabled(review is None)
        with block_signals(ui.frameSlider):
            ui.frameSlider.setMaximum(image.frame_count - 1)
            ui.frameSlider.setValue(image.frame)

        rows = formatting.format_measurement_rows(review, finding, image.record.bands) if finding else {}
        name = self._name if self._name in rows else None
        self._names = list(rows)
        self._table.show(list(rows.values()), self._names.index(name) if name else None)
        ui.caliperBox.setVisible(bool(rows))
        ui.placeButton.setEnabled(name is not None)
        ui.removeButton.setEnabled(name is not None and len(review.get_handles_px(name)) > 0)
        ui.resetButton.setEnabled(name is not None and review.is_edited(name))

        self._show_screens(finding)
        scale_text = formatting.format_scale(image.record.pane.spacing_mm, image.record.scaled_by_hand)
        ui.scaleLabel.setText(" ".join([scale_text, *(finding or image.record.pane).notes]))
        ui.rulerRow.setVisible(image.accepts_ruler)

    def _show_screens(self, finding: Finding | None) -> None:
        ui = self._ui
        ui.screenBox.setVisible(bool(finding and finding.screens))
        if finding and finding.screens:
            ui.callLabel.setText("\n".join(formatting.format_screen_calls(finding)))
            ui.noteLabel.setText("\n".join(result.note for result in finding.screens.values()))
            with block_signals(ui.opacitySlider):
                ui.opacitySlider.setValue(round(100 * self._views.heat_opacity))

    def _set_plane(self) -> None:
        self._logic.measure_frame(self._image, _PLANE_CHOICES[self._ui.planeBox.property("currentIndex")])

    def _place(self) -> str:
        self._logic.start_placement(self._image, self._name)
        return formatting.format_placement_prompt(self._name)

    def _set_opacity(self) -> None:
        self._views.set_heat_opacity(self._ui.opacitySlider.property("value") / 100)

    def _mark_ruler(self) -> str:
        self._logic.start_ruler(self._image)
        return "Click two far-apart ticks of the picture's ruler, enter their distance, and press Calibrate."
