"""Parsing of a sheet's headings into column types."""

import re
from dataclasses import dataclass
from itertools import zip_longest

from fetalsono.dataset_tools.tables import HEADER_WITHIN_ROWS, Table
from fetalsono.dataset_tools.vocabulary import MEASUREMENT_HEADINGS, SCREEN_WORDS, normalize_token

_FIELD_WORDS = {
    "image": "image file filename filepath path imagename imagefile imagepath imageid scan",
    "patient": "patient patientid patientno patientnumber subject subjectid mrn",
    "split": "split set",
    "scanner": "scanner machine",
    "reader": "reader rater annotator observer",
    "plane": "plane view",
    "nuchal_grade": "grade class",
    "standard": "standard",
    "frame": "frame",
    "spacing": "spacing spacingmm pixelspacing pixelspacingmm pixelsize pixelsizemm mmperpixel mmperpx mmpx",
    "spacing_x": "spacingx spacingxmm spacingmmx pixelspacingx pixelspacingxmm mmperpixelx",
    "spacing_y": "spacingy spacingymm spacingmmy pixelspacingy pixelspacingymm mmperpixely",
    "hc_mm": "hcmm headcircumferencemm",
    "measurement": "measurement measure caliper structure",
    "point": "point",
}
_FIELDS = {word: field for field, words in _FIELD_WORDS.items() for word in words.split()}
_FIELDS |= {normalize_token(field): field for field in SCREEN_WORDS}
_POINT = re.compile(
    rf"(?P<name>{'|'.join(MEASUREMENT_HEADINGS)})?(?:point|p)?(?P<before>\d{{1,2}})?(?P<axis>[xy])(?P<after>\d{{1,2}})?"
    rf"(?P<late_name>{'|'.join(MEASUREMENT_HEADINGS)})?(?:px|pixels?|mm)?"
)


@dataclass(frozen=True)
class Coordinate:
    """A column of coordinates. A field that is None comes from each row's `measurement` or `point` cell."""

    measurement: str | None
    number: int | None
    axis: int


Column = str | Coordinate | None


@dataclass(frozen=True)
class Header:
    headings: list[str]
    last_row: int
    """An index into the table's rows."""

    def parse_columns(self) -> list[Column]:
        """None for an unknown heading. Raises `ValueError` if the headings are ambiguous."""
        columns = [_parse_heading(heading) for heading in self.headings]
        for index, (heading, column) in enumerate(zip(self.headings, columns, strict=True)):
            if column and (first := columns.index(column)) != index:
                raise ValueError(f"the columns {self.headings[first]!r} and {heading!r} mean the same")
            if not isinstance(column, Coordinate):
                continue
            if re.search(r"mm\W*$|[(\[]cm", heading.lower()):
                raise ValueError(f"the column {heading!r} is not in pixels, as points have to be")
            if column.measurement is None and "measurement" not in columns:
                raise ValueError(
                    f"{heading!r} names no measurement: name it like tcd_x1, or add a column 'measurement'"
                )
            if column.number is None and "point" not in columns:
                raise ValueError(
                    f"the column {heading!r} has no point number: use a name such as x1, or add a column 'point'"
                )
        return columns


def find_header(table: Table) -> Header | None:
    """The first row with an image column and another known one. A measurement's name can span x1, y1, x2, y2 below."""
    rows = [cells for _, cells in table.rows[:HEADER_WITHIN_ROWS]]
    for index, (cells, below) in enumerate(zip_longest(rows, rows[1:], fillvalue=list[str]())):
        is_stacked = any(normalize_token(cell) in MEASUREMENT_HEADINGS for cell in cells) and any(
            map(_is_bare_point, below)
        )
        headings = _join_stacked_headings(cells, below) if is_stacked else cells
        columns = set(map(_parse_heading, headings)) - {None}
        if "image" in columns and len(columns) > 1:
            return Header(headings, index + is_stacked)
    return None


def _join_stacked_headings(above: list[str], below: list[str]) -> list[str]:
    headings, spanning = [], ""
    for top, bottom in zip_longest(above, below, fillvalue=""):
        spanning = top or spanning  # A merged cell has its text only in its first column.
        headings.append(f"{spanning} {bottom}" if _is_bare_point(bottom) else bottom or top)
    return headings


def _is_bare_point(heading: str) -> bool:
    return isinstance(column := _parse_heading(heading), Coordinate) and column.measurement is None


def _parse_heading(heading: str) -> Column:
    word = normalize_token(heading)
    if word in _FIELDS:
        return _FIELDS[word]
    if not (match := _POINT.fullmatch(word)):
        return None
    name, number = match["name"] or match["late_name"], match["before"] or match["after"]
    return Coordinate(MEASUREMENT_HEADINGS.get(name), int(number) if number else None, "xy".index(match["axis"]))
