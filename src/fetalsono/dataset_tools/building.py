"""Conversion of entries from any importers to validated labels."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from fetalsono.dataset_tools.checks import DatasetValidator, drop_leaked_patients
from fetalsono.dataset_tools.entries import Entry
from fetalsono.dataset_tools.merging import merge_entries
from fetalsono.dataset_tools.progress import track_progress
from fetalsono.dataset_tools.report import Report
from fetalsono.dataset_tools.slicer_space import Units
from fetalsono.geometry import Spacing
from fetalsono.label_format import Label
from fetalsono.label_format.label import normalize_text
from fetalsono.label_format.pseudonyms import pseudonymize_patient
from fetalsono.label_format.splits import assign_split
from fetalsono.scans import ScanError


def build_labels(
    dataset_directory: Path,
    entries: Iterable[Entry],
    report: Report,
    *,
    spacing_mm: Spacing | None = None,
    test_share: float = 0.2,
    slicer_units: Units | None = None,
) -> list[Label]:
    """An invalid image is added to `report.problems` and skipped. `spacing_mm` applies to uncalibrated images."""
    by_image: dict[Path, list[Entry]] = {}
    readers: dict[str, str] = {}
    for entry in entries:
        reader = entry.reader and readers.setdefault(entry.reader.casefold(), entry.reader)
        by_image.setdefault(entry.image, []).append(replace(entry, reader=reader))
    labels, validator, note_counts = [], DatasetValidator(report), Counter[str]()
    for image, image_entries in track_progress(by_image.items()):
        try:
            merged = merge_entries(image_entries, spacing_mm, slicer_units)
        except (ValueError, ScanError) as error:
            report.add_problem(image_entries[0].origin, f"{image}: {error}")
            continue
        if merged is None:
            note_counts["listed images have no label, and are left out"] += 1
        elif validator.validate(*merged):
            labels.append(label := merged[0])
            note_counts["images have points but no scale: give --spacing for millimetres"] += bool(
                label.points_px and not label.spacing_mm
            )
            note_counts[
                "images name no patient: each counts as its own, and none is drawn for test"
            ] += not label.patient
    for message, count in (+note_counts).items():
        report.add_note(dataset_directory, f"{count} {message}")
    return drop_leaked_patients(_assign_patients_and_splits(labels, dataset_directory, test_share), report)


def _assign_patients_and_splits(labels: list[Label], dataset_directory: Path, test_share: float) -> list[Label]:
    """Splits are assigned only if no label has one, and only to known patients, since an unknown one could leak."""
    given_splits = {normalize_text(label.patient).casefold(): label.split for label in labels if label.split}
    spellings: dict[str, str] = {}
    assigned = []
    for label in labels:
        key = normalize_text(label.patient).casefold()
        patient = spellings.setdefault(key, label.patient) or label.image.relative_to(dataset_directory).as_posix()
        default_split = given_splits.get(key, "train") if given_splits else assign_split(key, test_share)
        split = label.split or (default_split if key else "train")
        patient = pseudonymize_patient(patient)  # After the assignment, so that no split depends on the secret.
        readings = tuple(replace(reading, patient=patient, split=split) for reading in label.readings)
        assigned.append(replace(label, patient=patient, split=split, readings=readings))
    return assigned
