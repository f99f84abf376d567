"""De-identified copies of a dataset, built from an allowlist: the ultrasound sector, numbers and fixed names."""

import secrets
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from fetalsono.anatomy import STRUCTURES
from fetalsono.dataset_tools.checks import get_anchor_points, is_in_pane, iterate_scans, validate_marks
from fetalsono.dataset_tools.contact_sheet import write_contact_sheet
from fetalsono.dataset_tools.report import Report
from fetalsono.dataset_tools.sector import extract_labelled_sector
from fetalsono.findings import Region
from fetalsono.geometry import Spacing, translation
from fetalsono.label_format import Label, LabelError, read_labels, write_labels
from fetalsono.scans import Pane, Scan
from fetalsono.scans.banner import is_below_banner
from fetalsono.scans.scan import intersect_regions

_SAFE_BOXES = (*STRUCTURES, "thalami", "midbrain", "palate", "nasal_bone", "nasal_skin", "nasal_tip", "it", "cm")


@dataclass(frozen=True)
class SafeAreas:
    """The regions that the user declares to be free of a banner."""

    by_size: Mapping[tuple[int, int], Region]
    """By a frame's width and height."""
    everywhere: bool = False


class _Pseudonyms:
    """Random and never stored, so that the copy cannot be linked to the original."""

    def __init__(self) -> None:
        self._patients: dict[str, str] = defaultdict(lambda: f"patient-{secrets.token_hex(8)}")
        self._numbers: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(count(1).__next__))

    def _get_numbered_name(self, kind: str, name: str | None) -> str | None:
        return name and f"{kind}-{self._numbers[kind][name.casefold()]}"

    def apply(self, label: Label, image: Path, spacing_mm: Spacing | None) -> Label:
        """Copy only the listed fields, so that a new free-text field is excluded by default."""
        return Label(
            image=image,
            split=label.split
            if label.split in ("train", "test")
            else str(self._get_numbered_name("split", label.split)),
            patient=self._patients[label.patient.casefold()],
            scanner=self._get_numbered_name("scanner", label.scanner),
            reader=self._get_numbered_name("reader", label.reader),
            readings=tuple(self.apply(reading, image, spacing_mm) for reading in label.readings),
            spacing_mm=spacing_mm,
            planes=label.planes,
            calipers=label.calipers,
            calipers_unsure=label.calipers_unsure,
            passes=label.passes,
            outlines=label.outlines,
            hc_mm=label.hc_mm,
            boxes={name: box for name, box in label.boxes.items() if name in _SAFE_BOXES},
            standard=label.standard,
            **label.screen_labels,
        )


def write_deidentified(
    labels: Sequence[Label], output_directory: Path, safe_areas: SafeAreas, report: Report
) -> list[Label]:
    """Write the copy and its contact sheet to `output_directory` atomically. Returns the copy's labels."""
    if output_directory.exists() and not (output_directory.is_dir() and not any(output_directory.iterdir())):
        raise LabelError(
            f"{output_directory}: the copy needs a new or empty directory, so that nothing else is shared with it"
        )
    output_directory = output_directory.resolve()
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    # In a random order, because the order of the lines can follow the names or the dates.
    shuffled, pseudonyms, copies = secrets.SystemRandom().sample(labels, len(labels)), _Pseudonyms(), []
    with tempfile.TemporaryDirectory(
        prefix=f".{output_directory.name}.", dir=output_directory.parent
    ) as parent_directory:
        temporary_directory = Path(parent_directory, "copy")
        (temporary_directory / "images").mkdir(parents=True)
        for label, scan in iterate_scans(shuffled, report):
            if not validate_marks(label, scan, report):
                continue
            try:
                picture, pane = _create_safe_picture(label, scan, safe_areas)
            except ValueError as error:
                report.add_problem(label.origin, f"{label.image}: {error}")
                continue
            for name in _list_erased_calipers(label, scan, picture, pane):
                report.add_note(label.origin, f"{label.image}: a point of {name} lies under text that was blacked out")
            picture.save(path := temporary_directory / "images" / f"{secrets.token_hex(8)}.png", compress_level=3)
            translated = label.transformed(translation(-pane.region[0], -pane.region[1]))
            copies.append(pseudonyms.apply(translated, path, pane.spacing_mm))
        if not copies:
            return []
        write_labels(copies, temporary_directory)
        write_contact_sheet(read_labels(temporary_directory), temporary_directory / "review", report)
        if output_directory.exists():
            output_directory.rmdir()
        temporary_directory.rename(output_directory)
    return read_labels(output_directory)


def _create_safe_picture(label: Label, scan: Scan, safe_areas: SafeAreas) -> tuple[Image.Image, Pane]:
    pane = _find_safe_pane(label.find_pane(scan), scan, safe_areas)
    for reading in label.readings or [label]:
        if not all(is_in_pane(points, pane) for points in get_anchor_points(reading).values()):
            raise ValueError("some of its marks lie outside the area to keep")
    if (pixels := extract_labelled_sector(scan.frame(0), pane, label)) is None:
        raise ValueError("its echoes cannot be told from its text")
    return Image.fromarray(pixels), pane


def _list_erased_calipers(label: Label, scan: Scan, picture: Image.Image, pane: Pane) -> list[str]:
    is_erased = np.atleast_3d(np.asarray(picture) != pane.crop(scan.frame(0))).sum(-1) > 0
    last_px = np.subtract(picture.size, 1)
    indices = {
        name: (ends - pane.region[:2]).round().clip(0, last_px).astype(int) for name, ends in label.calipers.items()
    }
    return [name for name, ends in indices.items() if is_erased[ends[:, 1], ends[:, 0]].any()]


def _find_safe_pane(pane: Pane, scan: Scan, safe_areas: SafeAreas) -> Pane:
    rows, columns = scan.shape
    if area := safe_areas.by_size.get((columns, rows)):
        kept = intersect_regions(pane.region, area)
        if kept is None:
            raise ValueError("the area to keep lies outside its ultrasound region")
        return replace(
            pane, region=kept, foreign=tuple(filter(None, (intersect_regions(kept, box) for box in pane.foreign)))
        )
    if is_below_banner(pane, scan.shape) or safe_areas.everywhere:
        return pane
    raise ValueError(f"its banner cannot be located: name the area without one, as --keep {columns}x{rows}:X0,Y0,X1,Y1")
