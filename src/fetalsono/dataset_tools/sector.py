"""A labelled image without its burned-in text."""

import numpy as np

from fetalsono.label_format import Label
from fetalsono.scans import Pane
from fetalsono.scans.banner import extract_ultrasound_sector


def extract_labelled_sector(frame: np.ndarray, pane: Pane, label: Label) -> np.ndarray | None:
    """Return the `extract_ultrasound_sector` of `pane`, extended to include every mark of `label`."""
    marks = [xy for reading in label.readings or [label] for xy in reading.points_px.values()]
    marks += [ellipse.sample_outline() for ellipse in label.outlines.values()]
    marks += label.measurement_boxes.values()
    return extract_ultrasound_sector(frame, pane, marks)
