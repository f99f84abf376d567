"""The importer of spreadsheets with a row for each image, each measurement or each point."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fetalsono.anatomy import STRUCTURES
from fetalsono.dataset_tools import vocabulary as words
from fetalsono.dataset_tools.entries import Entry
from fetalsono.dataset_tools.headings import Column, Coordinate, find_header
from fetalsono.dataset_tools.image_index import ImageIndex
from fetalsono.dataset_tools.report import Report
from fetalsono.dataset_tools.tables import MAX_COLUMNS, UNCALCULATED_FORMULA, Table, read_delimited, read_worksheets
from fetalsono.label_format import LabelError
from fetalsono.label_format.label import normalize_text
from fetalsono.label_format.splits import parse_split_name

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods", ".numbers")
_NO_HEADER = "no header was found: it needs a column 'image', and one such as 'tcd_x1', 'plane' or 'patient'"
_NO_CACHED_VALUE = "its formula has no cached value: recalculate the workbook in a spreadsheet program, and save it"
_FORMULA_ERROR = re.compile(r"#(REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|N/A|SPILL!|CALC!)")
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_PARSERS: dict[str, Callable[[str], Any]] = {
    "split": lambda text: parse_split_name(_SPLITS.get(words.normalize_token(text), normalize_text(text))),
    "plane": partial(words.parse_word, words=words.PLANE_WORDS),
    "measurement": partial(words.parse_word, words=words.MEASUREMENT_HEADINGS),
    "standard": partial(words.parse_word, words=words.YES_OR_NO),
    **{field: partial(words.parse_screen_label, field=field) for field in words.SCREEN_WORDS},
    "frame": words.parse_number,
    **dict.fromkeys(("spacing", "spacing_x", "spacing_y", "hc_mm"), partial(words.parse_number, unit="mm")),
}


def read_sheet_entries(path: Path, reader: str | None, index: ImageIndex, report: Report) -> Iterator[Entry]:
    """`reader` is the default for a sheet with no reader column."""
    try:
        is_workbook = path.suffix.lower() in _WORKBOOK_SUFFIXES
        tables = read_worksheets(path) if is_workbook else [read_delimited(path, lambda top: bool(find_header(top)))]
    except LabelError as error:
        report.problems.append(str(error))
        return
    if not any(map(find_header, tables)):
        report.add_problem(path, _NO_HEADER)
        return
    for table in tables:
        yield from _read_table_entries(table, reader, index, report)


def _read_table_entries(table: Table, reader: str | None, index: ImageIndex, report: Report) -> Iterator[Entry]:
    if (header := find_header(table)) is None:
        if table.rows:
            report.add_note(table.name, "skipped, because it has no header with a column 'image'")
        return
    header_number, header_cells = table.rows[header.last_row]
    try:
        if any(UNCALCULATED_FORMULA in heading for heading in header.headings):
            raise ValueError(f"a heading: {_NO_CACHED_VALUE}")
        columns = header.parse_columns()
    except ValueError as error:
        report.add_problem(f"{table.name}, row {header_number}", error)
        return
    if unused := [heading for heading, column in zip(header.headings, columns, strict=True) if heading and not column]:
        # An unknown coordinate column loses labels, so it is a problem. Any other is only a note.
        add_message = (
            report.add_problem
            if any(re.search(r"([xy]\d|\d[xy])$", words.normalize_token(h)) for h in unused)
            else report.add_note
        )
        add_message(table.name, f"these columns are not known, and were not used: {', '.join(map(repr, unused))}")
    rows, width = table.rows[header.last_row + 1 :], len(columns)
    # An unquoted decimal comma adds a cell to its row. Some programs end every row with a comma.
    max_cell_count = width + all(len(cells) > width for _, cells in rows) if table.separator == "," else MAX_COLUMNS
    for number, cells in rows:
        origin = f"{table.name}, row {number}"
        is_comment = cells[0].startswith("#") and not (
            _FORMULA_ERROR.fullmatch(cells[0]) or index.list_matches(cells[0])
        )
        if cells == header_cells or is_comment:
            continue
        try:
            if table.separator and (any(cells[width:]) or len(cells) > max_cell_count):
                raise ValueError("it has more cells than the header: quote decimal commas, or separate by semicolons")
            values = _parse_cells(header.headings, columns, cells)
            if any(value is not None for value in values.values()):
                yield _build_entry(origin, values, reader, index)
        except ValueError as error:
            report.add_problem(origin, error)


def _parse_cells(headings: list[str], columns: list[Column], cells: list[str]) -> dict[Column, Any]:
    """Return each known column's parsed value, or None for a blank cell."""
    values: dict[Column, Any] = dict.fromkeys(filter(None, columns))
    for heading, column, text in zip(headings, columns, cells, strict=False):
        if column is not None and text == UNCALCULATED_FORMULA:
            raise ValueError(f"{heading}: {_NO_CACHED_VALUE}")
        # "NA" may be somebody's initials, and "none" is a value of `fluid`.
        is_value = column in ("image", "reader") or words.normalize_token(text) in words.SCREEN_WORDS.get(
            str(column), ()
        )
        if column is None or not text or (words.is_blank(text) and not is_value):
            continue
        try:
            is_point = isinstance(column, Coordinate)
            values[column] = (
                words.parse_number(text, "px") if is_point else _PARSERS.get(str(column), normalize_text)(text)
            )
        except ValueError as error:
            raise ValueError(f"{heading}: {error}") from error
    return values


def _build_entry(origin: str, values: dict[Column, Any], reader: str | None, index: ImageIndex) -> Entry:
    for required in ("image", "reader"):
        if required in values and values[required] is None:
            raise ValueError(f"the {required} cell is empty")
    optional_fields = ("scanner", "plane", *words.SCREEN_WORDS, "standard", "hc_mm", "frame")
    fields = {key: values[key] for key in optional_fields if values.get(key) is not None}
    fields |= {key: values[key] for key in ("patient", "split") if key in values}
    spacing = tuple(values.get(axis, values.get("spacing")) for axis in ("spacing_x", "spacing_y"))
    if spacing != (None, None):
        if not all(mm is not None and mm > 0 for mm in spacing):
            raise ValueError("the spacing has to be above 0, and given for both x and y")
        fields["spacing_mm"] = spacing
    return Entry(origin, index.find(values["image"]), values.get("reader", reader), fields, _collect_points(values))


def _collect_points(values: dict[Column, Any]) -> dict[str, dict[int, np.ndarray]]:
    points: dict[str, dict[int, np.ndarray]] = {}
    for column, value in values.items():
        if isinstance(column, Coordinate) and value is not None:
            if (name := column.measurement or values["measurement"]) is None:
                raise ValueError("the measurement cell is empty")
            number = _parse_point_number(name, values["point"] or "") if column.number is None else column.number
            points.setdefault(name, {}).setdefault(number, np.full(2, np.nan))[column.axis] = value
    for name, numbered in points.items():
        if np.isnan(list(numbered.values())).any():
            raise ValueError(f"a point of {name} lacks its x or its y")
    return points


def _parse_point_number(name: str, text: str) -> int:
    ends = STRUCTURES[name].ends or ()
    if text.lower() in ends:
        return ends.index(text.lower()) + 1
    if not re.fullmatch(r"[0-9]{1,3}", text):
        raise ValueError(f"point: {text!r} is not {' or '.join(('a whole number', *ends))}")
    return int(text)
