"""`exams.csv`: a row for each exam, or for each fetus of one."""

from collections.abc import Iterator, Sequence
from typing import get_args

from fetalsono.anatomy import DERIVED_VALUES, SCREENS
from fetalsono.clinical.flags import Kind
from fetalsono.exam import Exam
from fetalsono.export.spreadsheet import (
    COLUMN_STEMS,
    INTERVAL_SUFFIXES,
    ORIGINAL_STEMS,
    create_columns,
    escape_csv_formula,
    get_interval_cells,
)
from fetalsono.export.wording import format_flag

UNASSIGNED_FETUS = "unassigned"

_VALUE_SUFFIXES = ("mm", "z", "centile")
_DERIVED_COLUMNS = {
    name: create_columns([name], [derived.unit, "z", "centile", f"low_{derived.unit}", f"high_{derived.unit}"])
    for name, derived in DERIVED_VALUES.items()
}

COLUMNS = tuple(
    dict.fromkeys(
        [
            *("exam", "patient_id", "study_date", "fetus", "images", "age_days", "age_source", "head_age_days"),
            *create_columns(ORIGINAL_STEMS, _VALUE_SUFFIXES),
            *("hygroma_call", *create_columns(["flags"], get_args(Kind))),
            *("edited", "not_seen", "flags", "notes", "models", "report"),
            *create_columns(ORIGINAL_STEMS, INTERVAL_SUFFIXES),
            *create_columns(SCREENS, ["call", "unassessed_images"]),
            *(column for columns in _DERIVED_COLUMNS.values() for column in columns),
            *create_columns(DERIVED_VALUES, ["withheld"]),
            *(f"{name}_discordance_percent" for name, derived in DERIVED_VALUES.items() if derived.discordance_code),
            *create_columns(COLUMN_STEMS.values(), [*_VALUE_SUFFIXES, *INTERVAL_SUFFIXES]),
        ]
    )
)


def get_exam_rows(exam: Exam, report: str | None, notes: Sequence[str]) -> Iterator[dict[str, object]]:
    age_notes = [f"The age is {exam.age.text}."] if exam.age.problem else []
    for label, fetus in exam.fetuses.items():
        chosen = {name: candidates[0].measurement for name, candidates in fetus.candidates.items()}
        cells: dict[str, object] = {
            "exam": exam.alias or exam.tags.get("StudyInstanceUID") or exam.files[0].findings[0].source,
            "patient_id": exam.tags.get("PatientID"),
            "study_date": exam.scan_date,
            "fetus": label or (UNASSIGNED_FETUS if len(exam.fetuses) > 1 else None),
            "images": sum(file.fetus == label for file, _ in exam.images.values()),
            "age_days": exam.age.days,
            "age_source": exam.age.source,
            "head_age_days": fetus.head_age_days,
            **{f"{name}_call": result.call for name, result in fetus.screens.items()},
            **{f"{name}_unassessed_images": len(fetus.get_unassessed_images(name)) for name in fetus.screens},
            **{f"{name}_withheld": fetus.missing.get(name) for name in DERIVED_VALUES},
            **{f"{name}_discordance_percent": percent for name, percent in exam.discordances_percent.items() if label},
            "edited": " ".join(name for name, measurement in chosen.items() if measurement.edited),
            "not_seen": " ".join(fetus.not_seen),
            "flags": " ".join(map(format_flag, fetus.flags)),
            "notes": " ".join([*age_notes, *exam.notes, *notes]),
            "models": exam.models,
            "report": report,
            **get_interval_cells({name: measurement.interval_mm for name, measurement in chosen.items()}),
        }
        for name, measurement in chosen.items():
            columns = create_columns([COLUMN_STEMS[name]], _VALUE_SUFFIXES)
            cells.update(zip(columns, (measurement.mm, measurement.z, measurement.centile), strict=True))
        for name, result in fetus.derived.items():
            values = (result.value, result.z, result.centile, *result.interval)
            cells.update(zip(_DERIVED_COLUMNS[name], values, strict=True))
        for kind in get_args(Kind):
            cells[f"flags_{kind}"] = " ".join(flag.name for flag in fetus.flags if flag.kind == kind)
        yield {column: escape_csv_formula(cells.get(column)) for column in COLUMNS}
