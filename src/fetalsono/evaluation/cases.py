"""An image's label, paired with its finding."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fetalsono.exam import Survey
from fetalsono.findings import Finding
from fetalsono.inference import Measurer
from fetalsono.label_format import Label
from fetalsono.scans import ScanError, find_files, read_scan


@dataclass(frozen=True)
class Case:
    label: Label
    finding: Finding


def create_dataset_survey(dataset_directory: str | Path, labels: Iterable[Label]) -> Survey:
    """Read the headers of the labelled images, and of the other images and scanner reports in `dataset_directory`."""
    return Survey(find_files([*(label.image for label in labels), dataset_directory]), check_pictures=False)


def measure_labelled(
    measurer: Measurer,
    label: Label,
    alter: Callable[[np.ndarray], np.ndarray] | None = None,
    zoom: tuple[float, float] = (1, 1),
    survey: Survey | None = None,
) -> Case:
    """Measure the first frame, with no plane given. `alter` first transforms the pixels, and resizes them by `zoom`.

    The age is that of the image's exam in `survey`. Without `survey`, the image is an exam by itself.
    """
    try:
        scan = read_scan(label.image, label.spacing_mm, is_spacing_verified=True)
        scan = survey.date_scan(scan) if survey else scan
        if alter is not None:
            spacing_mm = scan.panes[0].spacing_mm
            altered = read_scan(alter(scan.frame(0)), spacing_mm and np.divide(spacing_mm, zoom).tolist())
            scan = replace(altered, age_days=scan.age_days)
        return Case(label, measurer.measure_pane(scan, label.find_pane(scan), 0, scan.frame(0)))
    except ScanError as error:
        return Case(label, Finding(str(label.image), error=str(error)))


def get_length_mm(finding: Finding, name: str) -> float | None:
    return measurement.mm if (measurement := finding.measurements.get(name)) else None
