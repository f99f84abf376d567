"""Exam records for an output directory with no index, such as one that version 0.2.0 wrote."""

import io
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path, PurePath

from fetalsono.anatomy import DERIVED_VALUES, TERM_DAYS
from fetalsono.clinical.age import format_age
from fetalsono.clinical.dating import GivenAge
from fetalsono.export.records import PaneRecord, validate_stem
from fetalsono.export.spreadsheet import COLUMN_STEMS
from fetalsono.export.tables import Cells, Table
from fetalsono.report.records import PAGE_SUFFIX, ExamRecord
from fetalsono.report.spreadsheet import UNASSIGNED_FETUS
from fetalsono.scans import ScanError
from fetalsono.scans.formats import detect_format
from fetalsono.scans.frames import translate_errors
from fetalsono.scans.scanner_report import ScannerReport
from fetalsono.scans.study import Tags, parse_dicom_date


def migrate_exams(table: Table, panes: Iterable[PaneRecord]) -> list[ExamRecord]:
    """Make a record of each exam in `table`, which is `exams.csv`, and assign `panes` to them and to their fetuses."""
    exams: list[ExamRecord] = []
    by_identity: dict[tuple[str, ...], ExamRecord] = {}
    by_name: dict[str, list[ExamRecord]] = defaultdict(list)
    for _, cells in table.rows:
        row = {column: cells.get(column, "") for column in table.own_columns}
        identity = (row["exam"], row["patient_id"], row["study_date"], row["report"])
        if (exam := by_identity.get(identity)) is None or row["fetus"] in exam.user_cells:
            exam = by_identity[identity] = _create_record(len(exams), row)
            exams.append(exam)
            by_name[row["exam"]].append(exam)
        exam.rows.append(row)
        exam.user_cells[row["fetus"]] = table.get_user_cells(cells)
    joined_exam = None
    candidate_panes: dict[ExamRecord, list[PaneRecord]] = defaultdict(list)
    for pane in panes:
        source = pane.stored_findings[0].get_cells()["source"]
        candidates = by_name.get(pane.study_uid or source, [])
        if not pane.study_uid:
            # An exam of several files with no study is named after its first.
            is_joined = len(candidates) == 1 and sum(_parse_number(row["images"]) for row in candidates[0].rows) > 1
            joined_exam = candidates[0] if is_joined else joined_exam
            candidates = candidates or ([joined_exam] if joined_exam and not pane.is_error else [])
        if pane.is_error and not candidates:
            note = f"{PurePath(source).name} is not in this report"
            candidates = [exam for exam in exams if note in exam.rows[0]["notes"]]
        _assign_pane(pane, candidates)
        for exam in candidates:
            candidate_panes[exam].append(pane)
    for exam, exam_panes in candidate_panes.items():
        _check_lengths(table, exam, exam_panes)
    return exams


def read_source_tags(pane: PaneRecord) -> Tags:
    """Return the tags of the source file, if it is still at its path."""
    from fetalsono.scans.dicom import read_header

    with suppress(ScanError), translate_errors("cannot be read"):
        if pane.instance_uid and detect_format(Path(pane.path)) == "dicom":
            tags, _ = read_header(Path(pane.path))
            if (tags.get("StudyInstanceUID"), tags.get("SOPInstanceUID")) == (pane.study_uid, pane.instance_uid):
                return tags
    return {}


def read_reference_tags(structured_report: bytes) -> dict[str, Tags]:
    """Return the UIDs of the images that one of FetalSono's structured reports lists, by `SOPInstanceUID`."""
    from pydicom import dcmread

    with suppress(ScanError), translate_errors("cannot be read"):
        return {
            image.ReferencedSOPInstanceUID: {
                "SeriesInstanceUID": str(series.SeriesInstanceUID),
                "SOPClassUID": str(image.ReferencedSOPClassUID),
                "SOPInstanceUID": str(image.ReferencedSOPInstanceUID),
            }
            for study in dcmread(io.BytesIO(structured_report)).CurrentRequestedProcedureEvidenceSequence
            for series in study.ReferencedSeriesSequence
            for image in series.ReferencedSOPSequence
        }
    return {}


def _create_record(exam_id: int, row: Cells) -> ExamRecord:
    stem = validate_stem(row["report"].removesuffix(PAGE_SUFFIX))
    exam = ExamRecord(exam_id, [], row["exam"], None, parse_dicom_date(row["study_date"]), stem)
    age_days, source = round(_parse_number(row["age_days"])), row["age_source"]
    if age_days and source in ("edd", "lmp") and exam.visit_date:
        given_date = exam.visit_date + timedelta((TERM_DAYS if source == "edd" else 0) - age_days)
        exam.given_age = GivenAge("edd" if source == "edd" else "lmp", given_date.isoformat())
    elif age_days and source in ("ga", "edd", "lmp"):
        exam.given_age = GivenAge("ga", format_age(age_days))
    ages_days = (age_days,) if age_days and source == "scanner_report" else ()
    fetus_count = 2 if "fetuses" in row["flags_conflict"].split() else 1
    problem = "the files that were measured earlier disagree" if "the files disagree" in row["notes"] else None
    if ages_days or fetus_count > 1 or problem:
        iso_date = exam.visit_date.isoformat() if exam.visit_date else None
        exam.reports = [ScannerReport(ages_days, fetus_count, problem, iso_date)]
    return exam


def _assign_pane(pane: PaneRecord, exams: Sequence[ExamRecord]) -> None:
    """Of several rows, a pane belongs to the one that has its length as the chosen value, or else to no fetus."""
    rows = [(exam, row) for exam in exams for row in exam.rows]
    if len(rows) > 1:
        rows = [(exam, row) for exam, row in rows if _find_chosen_names(pane, row)]
    if len(rows) == 1:
        ((exam, row),) = rows
        pane.fetus = "" if row["fetus"] == UNASSIGNED_FETUS else row["fetus"]
    elif len(exams) == 1:
        exam, row = exams[0], exams[0].rows[0]
    else:
        return
    tags = {"PatientID": row["patient_id"], "StudyDate": exam.visit_date and f"{exam.visit_date:%Y%m%d}"}
    if exam.visit_date and row["age_source"] == "file_lmp":
        tags["LastMenstrualDate"] = f"{exam.visit_date - timedelta(_parse_number(row['age_days'])):%Y%m%d}"
    pane.exam_id, pane.tags = exam.exam_id, {keyword: text for keyword, text in tags.items() if text}


def _check_lengths(table: Table, exam: ExamRecord, panes: Sequence[PaneRecord]) -> None:
    """Refuse a value that comes from none of the exam's findings: a person typed it, and a new row would lose it."""
    for row in exam.rows:
        found_names = {name for pane in panes for name in _find_chosen_names(pane, row)}
        for name, stem in COLUMN_STEMS.items():
            if row[f"{stem}_mm"] and name not in found_names:
                table.refuse(f"{stem}_mm of the exam {row['exam']} was changed")
        for name, derived in DERIVED_VALUES.items():
            if row[f"{name}_{derived.unit}"] and not found_names.issuperset(derived.inputs):
                table.refuse(f"{name}_{derived.unit} of the exam {row['exam']} was changed")


def _find_chosen_names(pane: PaneRecord, row: Cells) -> list[str]:
    """Return the measurements whose length in `row` is that of `pane`."""
    return [
        name
        for finding in pane.parse_findings()
        for name, measurement in finding.measurements.items()
        if measurement.mm is not None
        and math.isclose(measurement.mm, _parse_number(row[f"{COLUMN_STEMS[name]}_mm"]), rel_tol=1e-6)
    ]


def _parse_number(text: str) -> float:
    """Return 0 for a cell that is empty or no number."""
    with suppress(ValueError):
        return number if 0 < (number := float(text)) < 1e5 else 0
    return 0
