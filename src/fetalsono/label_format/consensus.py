"""Merging several readers' labels of one image into one label."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fetalsono.anatomy import OUTLINES, STRUCTURES, Screen
from fetalsono.geometry import Ellipse
from fetalsono.label_format.label import LABEL_PLANES, SCREENS_BY_FIELD, Calipers, Label

MAX_READERS = 50


def compute_consensus(readings: Sequence[Label]) -> Label:
    """Average the marks and vote on the classes. Raises `ValueError` if `readings` conflict about the image itself."""
    if len(readings) == 1:
        return readings[0]
    if len(readings) > MAX_READERS:
        raise ValueError(f"an image can have {MAX_READERS} readers at most")
    if not all(reading.reader for reading in readings):
        raise ValueError("the image has several readers, so each of its lines needs a reader")
    if len({str(reading.reader).casefold() for reading in readings}) < len(readings):
        raise ValueError("one reader labels the image twice")
    image_fields = {}
    for key in ("split", "patient", "spacing_mm", "scanner"):
        if len(values := {getattr(reading, key) for reading in readings} - {None}) > 1:
            raise ValueError(f"the image's readers give it a different {key}")
        image_fields[key] = next(iter(values), None)
    sure = _average_marks([reading.calipers for reading in readings])
    unsure = _average_marks([reading.calipers_unsure for reading in readings])
    circumferences = [reading.hc_mm for reading in readings if reading.hc_mm]
    votes = [reading.standard for reading in readings if reading.standard is not None]
    return replace(
        Label(readings[0].image, "", "", origin=readings[0].origin, readings=tuple(readings)),
        planes=_vote_on_planes([reading.planes for reading in readings if reading.planes]),
        calipers=sure,
        calipers_unsure={name: ends for name, ends in unsure.items() if name not in sure},
        outlines={
            name: _average_ellipses(ellipses)
            for name in OUTLINES
            if (ellipses := [reading.outlines[name] for reading in readings if name in reading.outlines])
        },
        hc_mm=statistics.fmean(circumferences) if circumferences else None,
        standard=None if 2 * sum(votes) == len(votes) else 2 * sum(votes) > len(votes),
        boxes=_average_marks([reading.boxes for reading in readings]),
        **{key: _merge_screen_labels(screen, readings) for key, screen in SCREENS_BY_FIELD.items()},
        **image_fields,  # type: ignore[arg-type]
    )


def _average_marks(readings: Sequence[Calipers]) -> dict[str, np.ndarray]:
    by_name: dict[str, list[np.ndarray]] = {}
    for marks in readings:
        for name, mark in marks.items():
            earlier = by_name.setdefault(name, [])
            # A symmetric pair can be in either order. Unaligned, its mean would collapse to a point.
            is_symmetric = mark.ndim == 2 and not STRUCTURES[name].ends
            is_reversed = is_symmetric and earlier and np.vdot(np.diff(mark, axis=0), np.diff(earlier[0], axis=0)) < 0
            earlier.append(mark[::-1] if is_reversed else mark)
    return {name: np.mean(marks, 0) for name, marks in by_name.items()}


def _average_ellipses(ellipses: Sequence[Ellipse]) -> Ellipse:
    """Average the symmetric maps from the unit circle, which do not depend on the order of the axes."""
    maps = [ellipse.circle_map @ Ellipse((0, 0), (1, 1), -ellipse.angle).circle_map for ellipse in ellipses]
    return Ellipse.from_circle_map(np.mean(maps, 0))


def _vote_on_planes(readings: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """Return the planes with the most votes."""
    votes = Counter(plane for planes in readings for plane in planes)
    return tuple(plane for plane in LABEL_PLANES if votes and votes[plane] == max(votes.values()))


def _merge_screen_labels(screen: Screen, readings: Sequence[Label]) -> Any:
    """The median in the order of `label_titles`. An even split between classes gives the value that is in neither."""
    choices = [choice for choice, _ in screen.label_titles]
    indices = [choices.index(one) for reading in readings if (one := getattr(reading, screen.label_field)) is not None]
    if not indices:
        return None
    low, high = choices[statistics.median_low(indices)], choices[statistics.median_high(indices)]
    if low == high or any({low, high} <= {*values} for values in (screen.positive_labels, screen.negative_labels)):
        return low
    return next((one for one in choices if one not in (*screen.positive_labels, *screen.negative_labels)), None)
