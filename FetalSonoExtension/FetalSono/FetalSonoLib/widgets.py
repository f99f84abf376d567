"""Qt helpers, written in the subset that Slicer's PythonQt and the tests' PySide both accept."""

import html
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import qt

from FetalSonoLib.formatting import Row, replace_unprintable


class Table:
    """Rows of plain text, of which one at most is selected."""

    def __init__(self, widget: qt.QTableWidget, widths_px: Sequence[int]) -> None:
        """The last column takes the width that is left."""
        self._widget, self._rows = widget, []
        for column, width_px in enumerate(widths_px):
            widget.setColumnWidth(column, width_px)
        # With automatic resizing, Qt measures every row again for each cell that is set.
        widget.verticalHeader().setSectionResizeMode(qt.QHeaderView.Fixed)
        # From the event loop, because a stretched column does not have its new width yet when it signals.
        self._resize_timer = qt.QTimer(widget)
        self._resize_timer.setSingleShot(True)
        self._resize_timer.timeout.connect(widget.resizeRowsToContents)
        widget.horizontalHeader().sectionResized.connect(lambda *_: self._resize_timer.start(0))

    @property
    def selected(self) -> int | None:
        return next((item.row() for item in self._widget.selectedItems()), None)

    def show(self, rows: list[Row], selected: int | None) -> None:
        """Only changed rows are updated, because this runs at every step of a drag."""
        with block_signals(self._widget):
            self._widget.setRowCount(len(rows))
            for index, row in enumerate(rows):
                if [row] != self._rows[index : index + 1]:
                    self._fill(index, row)
            if selected is None:
                self._widget.clearSelection()
            elif selected != self.selected:
                self._widget.selectRow(selected)
        self._rows = rows

    def _fill(self, index: int, row: Row) -> None:
        for column, text in enumerate(map(replace_unprintable, row)):
            item = qt.QTableWidgetItem(text)
            item.setToolTip(text and f"<p>{html.escape(text)}</p>")  # A tool tip has no plain-text mode.
            self._widget.setItem(index, column, item)
        self._widget.resizeRowToContents(index)


@contextmanager
def block_signals(widget: qt.QWidget) -> Iterator[None]:
    """Set the value of `widget` without emitting the signals of a user's change."""
    was_blocked = widget.blockSignals(True)
    try:
        yield
    finally:
        widget.blockSignals(was_blocked)


def prompt_for_paths(parent: qt.QWidget, title: str, is_directory: bool) -> Sequence[str]:
    """Return the selected paths, or none if the user cancels."""
    dialog = qt.QFileDialog(parent, title)
    dialog.setFileMode(qt.QFileDialog.Directory if is_directory else qt.QFileDialog.ExistingFiles)
    paths = dialog.selectedFiles() if dialog.exec_() else ()
    dialog.deleteLater()
    return paths
