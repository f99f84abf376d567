"""CSV files and Excel workbooks as rows of text."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fetalsono.label_format import LabelError
from fetalsono.label_format.files import check_file, read_text

MAX_SHEET_BYTES = 50_000_000
MAX_ROWS = 200_000
MAX_COLUMNS = 500
HEADER_WITHIN_ROWS = 50
UNCALCULATED_FORMULA = "=?"
"""The text of a workbook's cell whose formula has no cached value."""

_MAX_UNPACKED_BYTES = 500_000_000
_SEPARATORS = ",;\t|"
_RECALCULATES_ON_LOAD = re.compile(rb'fullCalcOnLoad="(1|true)"')

Row = tuple[int, list[str]]
"""Its number, as a spreadsheet program shows it, and its cells."""


@dataclass(frozen=True)
class Table:
    name: str
    rows: list[Row]
    """The non-empty rows."""
    separator: str | None = None


def read_worksheets(path: Path) -> list[Table]:
    """The visible sheets of a workbook, with the values that were last shown for formulas."""
    try:
        import openpyxl
    except ImportError:
        raise LabelError(f"{path}: reading a workbook needs the monai extra; or save it as CSV") from None
    try:
        check_file(path, MAX_SHEET_BYTES)
        # openpyxl warns of styles and extensions, which hold no values.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            archive = zipfile.ZipFile(file)
            if sum(part.file_size for part in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise LabelError(f"{path}: too large: it unpacks to more than {_MAX_UNPACKED_BYTES // 10**6} MB")
            is_uncalculated = bool(_RECALCULATES_ON_LOAD.search(archive.read("xl/workbook.xml")))
            # openpyxl gives either the cached values or the formulas.
            books = (openpyxl.load_workbook(file, read_only=True, data_only=flag) for flag in (True, False))
            return [
                _build_table(f"{path}, sheet {sheet.title}", _read_rows(sheet, formula_sheet, is_uncalculated))
                for sheet, formula_sheet in zip(*(book.worksheets for book in books), strict=True)
                if sheet.sheet_state == "visible"
            ]
    except LabelError:
        raise
    except Exception as error:  # openpyxl passes on whatever its XML parser and zipfile raise.
        cause = getattr(error, "strerror", None) or "damaged, or not an .xlsx workbook: save it as .xlsx or as CSV"
        raise LabelError(f"{path}: {cause}") from error


def _read_rows(sheet: Any, formula_sheet: Any, is_uncalculated: bool) -> Iterator[list[object]]:
    """`is_uncalculated` is true of a workbook that a program wrote, which may store 0 in place of each result."""

    def get_value(cell: Any, formula_cell: Any) -> object:
        if formula_cell.data_type != "f" or cell.value:
            return cell.value
        # A formula that was calculated to an empty text has the type "str".
        has_result = not is_uncalculated and (cell.value is not None or cell.data_type == "str")
        return cell.value if has_result else UNCALCULATED_FORMULA

    for each in (sheet, formula_sheet):
        each.reset_dimensions()  # Some programs store dimensions that are smaller than the data.
    for cells, formula_cells in zip(sheet.iter_rows(), formula_sheet.iter_rows(), strict=True):
        yield list(map(get_value, cells, formula_cells))


def read_delimited(path: Path, has_header: Callable[[Table], bool]) -> Table:
    """Parse with the first separator for which `has_header` accepts the first rows."""
    name, text = str(path), read_text(path, MAX_SHEET_BYTES)
    first_lines = text.split("\n", HEADER_WITHIN_ROWS)[:HEADER_WITHIN_ROWS]

    def parse_rows(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        try:
            yield from reader
        except csv.Error as error:
            raise LabelError(f"{name}, line {reader.line_num}: check its quotation marks ({error})") from error

    separator = next(
        (candidate for candidate in _SEPARATORS if has_header(_build_table(name, parse_rows(first_lines, candidate)))),
        ",",
    )
    # In strict mode, or an unclosed quotation mark would absorb the following rows.
    return replace(_build_table(name, parse_rows(io.StringIO(text), separator, strict=True)), separator=separator)


def _build_table(name: str, rows: Iterable[Iterable[object]]) -> Table:
    non_empty_rows: list[Row] = []
    for number, row in enumerate(rows, 1):
        cells = [_format_cell(value) for value in row]
        if len(non_empty_rows) >= MAX_ROWS or any(cells[MAX_COLUMNS:]):
            raise LabelError(f"{name}: too large: the limit is {MAX_ROWS:,} rows of {MAX_COLUMNS} columns")
        if any(cells):
            non_empty_rows.append((number, cells[:MAX_COLUMNS]))
    return Table(name, non_empty_rows)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        # More than three decimals, so that `parse_number` cannot read the point as a thousands separator.
        return f"{value:.0f}" if value.is_integer() else f"{value:.9f}"
    return "" if value is None else str(value).strip().strip("\u200b\ufeff")
