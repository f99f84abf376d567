"""Reading back a CSV file of results, to keep the columns that a user added to it."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, NoReturn

from fetalsono.export.errors import OutputError

Cells = Mapping[str, str]
"""One row's text, by column."""

# A spreadsheet saves about ten digits of a number.
_RELATIVE_TOLERANCE = 1e-6


class _NumberedRow(NamedTuple):
    number: int
    cells: Cells


@dataclass
class Table:
    """A CSV file as it is on disk. It has no rows if it does not exist."""

    path: Path
    own_columns: Sequence[str]
    header: list[str] = field(default_factory=list)
    rows: list[_NumberedRow] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path, own_columns: Sequence[str]) -> "Table":
        """Raises `OutputError` unless the file has the first four of `own_columns`, and can be written back whole."""
        table = cls(path, own_columns)
        try:
            text = path.read_bytes().decode("utf-8-sig") if path.exists() else ""
            table.header, *rows = list(csv.reader(io.StringIO(text, newline=""))) or [[]]
        except (UnicodeDecodeError, csv.Error):
            table.refuse("it is not CSV in UTF-8")
        if text.strip() and not set(own_columns[:4]) <= set(table.header):
            table.refuse("it is not FetalSono's list, with commas between the columns")
        if len(set(table.header)) < len(table.header):
            table.refuse("two of its columns have one name")
        for number, row in enumerate(rows, 2):
            if any(row[len(table.header) :]):
                table.refuse(f"row {number} has a cell in a column with no name")
            if any(row):
                padded_row = row + [""] * len(table.header)
                table.rows.append(_NumberedRow(number, dict(zip(table.header, padded_row, strict=False))))
        return table

    @property
    def columns(self) -> list[str]:
        """The columns to write: those of the file in their order, and then any of `own_columns` that it lacks."""
        return list(dict.fromkeys([*self.header, *self.own_columns]))

    def get_user_cells(self, cells: Cells) -> dict[str, str]:
        return {column: text for column, text in cells.items() if text and column not in self.own_columns}

    def match_rows(self, expected_rows: Sequence[Cells]) -> list[Cells]:
        """Return the file's row for each of `expected_rows`, in any order, or an empty one if it was deleted.

        Raises `OutputError` if the file has another row, because rewriting the file would lose that change.
        """
        key_column = self.own_columns[0]
        candidates: dict[str, dict[int, Cells]] = defaultdict(dict)
        for index, expected in enumerate(expected_rows):
            candidates[expected[key_column]][index] = expected
        matched_rows: list[Cells] = [{}] * len(expected_rows)
        for number, cells in self.rows:
            remaining = candidates[cells[key_column]]
            match = next((index for index, row in remaining.items() if not _find_changed_columns(row, cells)), None)
            if match is None:
                differences = [_find_changed_columns(row, cells) for row in remaining.values()]
                if not differences:
                    self.refuse(f"FetalSono has no record of row {number}")
                self.refuse(f"{min(differences, key=len)[0]} in row {number} was changed")
            matched_rows[match] = cells
            del remaining[match]
        return matched_rows

    def refuse(self, cause: str) -> NoReturn:
        raise OutputError(f"{self.path} would be lost, because {cause}: rename it, or write to another folder")


def format_cells(values: Mapping[str, object]) -> dict[str, str]:
    """Return the text that the CSV file holds for each of `values`."""
    return {
        column: "" if value is None else str(value).encode(errors="backslashreplace").decode()
        for column, value in values.items()
    }


def merge_user_cells(rows: Iterable[Cells]) -> dict[str, str]:
    """Combine the user's cells of rows that are replaced by one."""
    texts: dict[str, dict[str, None]] = defaultdict(dict)
    for cells in rows:
        for column, text in cells.items():
            texts[column][text] = None
    return {column: "; ".join(distinct_texts) for column, distinct_texts in texts.items()}


def _find_changed_columns(expected: Cells, actual: Cells) -> list[str]:
    return [column for column, text in expected.items() if not _are_equivalent(column, text, actual.get(column, text))]


def _are_equivalent(column: str, expected: str, actual: str) -> bool:
    """Allow for how a spreadsheet rewrites numbers and dates."""
    if expected == actual:
        return True
    if column.endswith("_date"):
        first, second = (sorted(part[-2:].zfill(2) for part in re.findall(r"\d+", text)) for text in (expected, actual))
        return first == second
    try:
        return math.isclose(float(expected), float(actual), rel_tol=_RELATIVE_TOLERANCE, abs_tol=1e-8)
    except ValueError:
        return False
