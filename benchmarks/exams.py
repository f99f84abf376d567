"""Real scans of a labelled dataset's test split, saved as a scanner saves exams."""

from itertools import cycle, islice
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from fetalsono.anatomy import BRAIN_PLANES, OTHER, PROFILE
from fetalsono.label_format import Label
from fetalsono.phantom import Phantom
from fetalsono.phantom.exam import create_image_dataset
from fetalsono.scans import read_scan
from fetalsono.scans.scan import to_grey

VIEW_COUNTS = dict(zip((*BRAIN_PLANES, OTHER, PROFILE), (2, 6, 4, 4, 4), strict=True))
"""How many of each an exam has."""
EXAM_FILES = sum(VIEW_COUNTS.values())

_AGE_DAYS = 140
# Profiles and other views were published with no scale.
_USUAL_SPACING_MM = (0.15, 0.15)


def write_exams(labels: list[Label], file_count: int, output_directory: Path) -> None:
    """A directory for each study. The first file is a head."""
    scans = {view: cycle(_select_labels(view, labels)) for view in VIEW_COUNTS}
    views = [view for view, count in VIEW_COUNTS.items() for _ in range(count)]
    for index, view in enumerate(islice(cycle(views), file_count)):
        exam, number = divmod(index, EXAM_FILES)
        path = output_directory / f"exam{exam}" / f"IM_{index:04d}"
        path.parent.mkdir(parents=True, exist_ok=True)
        _create_dataset(next(scans[view]), f"exam{exam}", number + 1).save_as(path, enforce_file_format=True)


def write_loop(labels: list[Label], frame_count: int, path: Path) -> None:
    """Every frame shows a head, which is the slowest case."""
    loop = _create_dataset(next(label for label in labels if "aw" in label.calipers and label.spacing_mm), "loop", 1)
    loop.set_pixel_data(np.stack([np.roll(loop.pixel_array, n % 7, 1) for n in range(frame_count)]), "MONOCHROME2", 8)
    loop.SOPClassUID = uid.UltrasoundMultiFrameImageStorage
    loop.save_as(path, enforce_file_format=True)


def _select_labels(view: str, labels: list[Label]) -> list[Label]:
    return [label for label in labels if label.planes == (view,) and (label.spacing_mm or view not in BRAIN_PLANES)]


def _create_dataset(label: Label, study: str, number: int) -> Dataset:
    grey = to_grey(read_scan(label.image).frame(0))
    return create_image_dataset(
        Phantom(grey, label.spacing_mm or _USUAL_SPACING_MM, label.planes[0]), study, number, _AGE_DAYS
    )
