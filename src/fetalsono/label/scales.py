"""The one scale at which an image's labels are exported."""

from collections.abc import Sequence

import numpy as np

from fetalsono.geometry import Spacing
from fetalsono.label.annotations import Annotation
from fetalsono.scans import Pane

# Two readers' rulers differ by a pixel or so. Their mean then changes no length by more than 1%.
_MAX_SPACING_RATIO = 1.02


def resolve_spacing(annotations: Sequence[Annotation], pane: Pane) -> Spacing | None:
    """Return the file's calibration, or else the mean of the readers' own. Raises `ValueError` if these disagree."""
    if pane.spacing_mm:
        return pane.spacing_mm
    by_reader = {
        annotation.reader: spacing for annotation in annotations if (spacing := get_reader_spacing(annotation, pane))
    }
    if not by_reader:
        return None
    spacings_mm = np.array(list(by_reader.values()))
    if (spacings_mm.max(0) > _MAX_SPACING_RATIO * spacings_mm.min(0)).any():
        listed = ", ".join(f"{reader} {x_mm:.4g} x {y_mm:.4g}" for reader, (x_mm, y_mm) in by_reader.items())
        raise ValueError(f"its readers' scales disagree ({listed} mm a pixel)")
    x_mm, y_mm = spacings_mm.mean(0).tolist()
    return x_mm, y_mm


def get_reader_spacing(annotation: Annotation, pane: Pane) -> Spacing | None:
    """Return the scale that the reader gave. One that came from the file may since have been found false."""
    is_given = annotation.is_spacing_given
    if is_given is None:
        # A label of version 0.2.0 does not record this. A pane's notes say why its file's calibration was rejected.
        is_given = not annotation.proposal["spacing_mm"] if annotation.proposal else not (pane.spacing_mm or pane.notes)
    spacing_mm = annotation.marks.get("spacing_mm")
    return (spacing_mm[0], spacing_mm[1]) if is_given and spacing_mm else None
