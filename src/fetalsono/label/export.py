"""Accepted labels as the `labels.jsonl` that training and `fetalsono evaluate` read."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from fetalsono.export.atomic import write_atomically
from fetalsono.geometry import translation
from fetalsono.label.annotations import Annotation
from fetalsono.label.locator import ScanLocator
from fetalsono.label.patients import resolve_patients
from fetalsono.label.sample_index import INDEX_FILE, read_index
from fetalsono.label.samples import Sample
from fetalsono.label.scales import get_reader_spacing, resolve_spacing
from fetalsono.label_format import LABELS_FILE, Label
from fetalsono.label_format.pseudonyms import pseudonymize_patient
from fetalsono.label_format.splits import assign_split
from fetalsono.scans import Scan, ScanError, read_scan

HELD_OUT_FRACTION = 0.25


def export_labels(
    by_sample: Sequence[Sequence[Annotation]],
    studies: Path,
    store: Path,
    output_directory: Path,
    on_error: Callable[[str], None],
) -> int:
    """Write a line for each annotation, and return the line count.

    `on_error` is called for a scan whose pixels are gone or changed, which is omitted, and for one whose readers'
    scales disagree, which is written with no scale.
    """
    entries = read_index(store / INDEX_FILE)
    annotations = [annotation for sample_annotations in by_sample for annotation in sample_annotations]
    locator = ScanLocator(studies, store, entries, annotations)
    patients = resolve_patients(by_sample, [each.sample for entry in entries.values() for each in entry.ranked])
    annotations_by_file: dict[str, list[Annotation]] = defaultdict(list)
    for sample_annotations in by_sample:
        sample = sample_annotations[0].sample
        try:
            annotations_by_file[locator.find_file(sample)] += sample_annotations
        except ScanError as error:
            on_error(f"{sample.file}: {error}")
    output_directory.mkdir(parents=True, exist_ok=True)
    lines = []
    for file, file_annotations in annotations_by_file.items():
        try:
            scan = read_scan(studies / file)
            for sample, group in _group_by_image(file, file_annotations, scan).items():
                lines += _build_lines(
                    sample, group, patients[sample.digest], scan, output_directory.resolve(), on_error
                )
        except ScanError as error:
            on_error(f"{file}: {error}")
    with write_atomically(output_directory / LABELS_FILE) as temporary_path:
        temporary_path.write_text("".join(json.dumps(line) + "\n" for line in lines), "ascii")
    return len(lines)


def _group_by_image(file: str, annotations: Sequence[Annotation], scan: Scan) -> dict[Sample, list[Annotation]]:
    """Return each reader's last annotation of each frame and pane.

    The pane is the one that holds the points, because a screen that was one pane when it was labelled may now be two.
    """
    groups: dict[Sample, dict[str, Annotation]] = defaultdict(dict)
    for annotation in sorted(annotations, key=lambda each: each.made_at):
        label, sample = Label.from_json(annotation.marks | {"image": file}, Path()), annotation.sample
        pane_index = scan.panes.index(label.find_pane(scan)) if label.points_px else sample.pane
        if sample.frame >= scan.frame_count or pane_index >= len(scan.panes):
            raise ScanError("the scan no longer has the frame or pane that was labelled")
        key = replace(annotations[0].sample, file=file, frame=sample.frame, pane=pane_index)
        groups[key][annotation.reader.casefold()] = annotation
    return {sample: list(by_reader.values()) for sample, by_reader in groups.items()}


def _build_lines(
    sample: Sample,
    annotations: Sequence[Annotation],
    patient: str | None,
    scan: Scan,
    output_directory: Path,
    on_error: Callable[[str], None],
) -> list[dict[str, Any]]:
    path, pane, origin_px = Path(scan.source), scan.panes[sample.pane], (0, 0)
    # The format labels a file once, on its first frame. So a frame of a loop, or a pane, gets a file of its own.
    if scan.frame_count > 1 or len(scan.panes) > 1:
        path, origin_px = output_directory / "stills" / f"{sample.id}.png", pane.region[:2]
        path.parent.mkdir(exist_ok=True)
        with write_atomically(path) as temporary_path:
            Image.fromarray(pane.crop(scan.frame(sample.frame))).save(temporary_path, "PNG")
    try:
        spacing_mm = resolve_spacing(annotations, pane)
    except ValueError as error:
        spacing_mm = None
        on_error(f"{sample.file}: {error}, so its labels have no scale until one of them submits it again")
    image_fields = {
        "image": str(path),
        "patient": pseudonymize_patient(patient) if patient else f"unknown-{sample.digest[:24]}",
        # An image of no known patient is never held out, because its patient may be trained on too.
        "split": assign_split(patient, HELD_OUT_FRACTION) if patient else "train",
        "scanner": sample.scanner,
        "spacing_mm": spacing_mm,
    }
    lines = []
    for annotation in annotations:
        label = replace(
            Label.from_json(annotation.marks | image_fields, output_directory), image=path, reader=annotation.reader
        )
        line = label.transformed(translation(-origin_px[0], -origin_px[1])).to_json(output_directory)
        lines.append(line | _get_provenance(annotation) | {"reader_spacing_mm": get_reader_spacing(annotation, pane)})
    return lines


def _get_provenance(annotation: Annotation) -> dict[str, Any]:
    entry = annotation.to_json()
    fields = {key: entry[key] for key in ("not_visible", "made_at", "blind", "moved", "plane_changed")}
    return fields | {"proposed_by": annotation.proposal and annotation.proposal["models"]}
