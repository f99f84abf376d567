"""`cases.csv`: the values behind the page, and the file of each case number."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from fetalsono.anatomy import SCREENS, STRUCTURES
from fetalsono.evaluation.calipers import Pair
from fetalsono.evaluation.cases import Case
from fetalsono.evaluation.relative_errors import compute_percent_errors
from fetalsono.export.spreadsheet import escape_csv_formula
from fetalsono.label_format import Label

Columns = dict[str, dict[Label, object]]
"""By heading, the value of each case that has one."""


def write_case_table(
    cases: Sequence[Case], pairs: Mapping[str, Sequence[Pair]], abnormal_cases: Sequence[Case], path: Path
) -> None:
    """`abnormal_cases` follow `cases`, and have no lengths."""
    all_cases = [*cases, *abnormal_cases]
    first_screen, *other_screens = (_build_screen_columns(name, all_cases) for name in SCREENS)
    # Columns are only ever appended, so that a program can read them by index.
    columns = first_screen | _build_length_columns(pairs)
    for screen_columns in other_screens:
        columns |= screen_columns
    for name in STRUCTURES:
        if errors := compute_percent_errors(name, cases):
            columns[f"{name}_error_percent"] = {case.label: error for case, error in errors}
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["case", "image", "patient", "scanner", "plane_label", "plane_model", *columns])
        for number, case in enumerate(all_cases, 1):
            label = case.label
            cells = [number, str(label.image), label.patient, label.scanner, " ".join(label.planes), case.finding.plane]
            writer.writerow(map(escape_csv_formula, [*cells, *(column.get(label) for column in columns.values())]))


def _build_screen_columns(name: str, cases: Sequence[Case]) -> Columns:
    label_field = SCREENS[name].label_field
    results = {case.label: case.finding.screens[name] for case in cases if name in case.finding.screens}
    return {
        label_field: {case.label: case.label.screen_labels.get(label_field) for case in cases},
        f"{name}_call": {label: result.call for label, result in results.items()},
        f"{name}_probability": {label: result.probability for label, result in results.items()},
    }


def _build_length_columns(pairs_by_name: Mapping[str, Sequence[Pair]]) -> Columns:
    columns: Columns = {}
    for name, pairs in pairs_by_name.items():
        columns[f"{name}_label_mm"] = {pair.case.label: pair.labelled_mm for pair in pairs}
        columns[f"{name}_model_mm"] = {pair.case.label: pair.predicted_mm for pair in pairs}
        columns[f"{name}_point_error_mm"] = {pair.case.label: pair.point_mm for pair in pairs}
    return columns
