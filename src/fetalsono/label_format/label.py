"""The label of one image, and its JSON form."""

import difflib
import os
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from fetalsono.anatomy import (
    HEAD_PLANES,
    HEAD_REGION,
    OUTLINES,
    PLANES,
    SCREENS,
    STRUCTURES,
    TRANSTHALAMIC,
    TRANSVENTRICULAR,
    Screen,
    validate_plane,
)
from fetalsono.findings import Measurement
from fetalsono.geometry import Ellipse, Spacing, scaling, transform_points
from fetalsono.label_format.splits import parse_split_name
from fetalsono.scans import Pane, Scan

ANY_HEAD = HEAD_REGION.name
# None of the named planes, whereas the label `other` means only "not a head or a profile".
UNLISTED = "unlisted"
LABEL_PLANES = (*PLANES, UNLISTED)
# HC18 files every head-circumference view as transthalamic, so its planes say only "not transcerebellar".
HC18_DIRECTORY = "hc18"
BORDERLINE = 1
SCREENS_BY_FIELD = {screen.label_field: screen for screen in SCREENS.values()}
FIRST_FRAME_ERROR = "labels are for a file's first frame: save the labelled frame as a still"

_KEYS = (
    *("image", "split", "patient", "scanner", "reader", "plane", "spacing_mm", "calipers", "calipers_unsure"),
    *("passes", *OUTLINES, "hc_mm", "standard", "boxes", *SCREENS_BY_FIELD),
)

Calipers = Mapping[str, np.ndarray]


class LabelError(Exception):
    """Invalid labels. The message names the file, the line and the cause."""


@dataclass(frozen=True, eq=False)
class Label:
    """A line of `labels.jsonl`, or the consensus of several. An empty field means "not labelled", not "absent"."""

    image: Path
    split: str
    patient: str
    planes: tuple[str, ...] = ()
    """The possible planes: one if the plane is known, and none if it is not labelled."""
    spacing_mm: Spacing | None = None
    calipers: Calipers = field(default_factory=dict)
    calipers_unsure: Calipers = field(default_factory=dict)
    outlines: Mapping[str, Ellipse] = field(default_factory=dict)
    """By the keys of `OUTLINES`."""
    hc_mm: float | None = None
    standard: bool | None = None
    boxes: Mapping[str, np.ndarray] = field(default_factory=dict)
    nuchal_grade: int | None = None
    fluid: str | None = None
    """Each screen has a field that is named by its `label_field`, and holds a value of its `label_titles`."""
    scanner: str | None = None
    reader: str | None = None
    readings: tuple["Label", ...] = ()
    """Each reader's own label, where this is the consensus of several."""
    passes: tuple[Calipers, ...] = ()
    """One labeller's repeated attempts, which `calipers` averages."""
    origin: str = ""
    """The file and line that it came from, for messages."""

    @classmethod
    def from_json(cls, line: Mapping[str, Any], dataset_directory: Path, origin: str = "") -> Self:
        line = _validate_keys(line)
        if not isinstance(line["image"], str):
            raise ValueError("image must be a path")
        image = Path(line["image"].replace("\\", "/"))
        if line.get("standard") not in (None, True, False):
            raise ValueError("standard must be true or false")
        if line.get("frame"):
            raise ValueError(FIRST_FRAME_ERROR)
        return cls(
            image=dataset_directory / image,
            split=parse_split_name(normalize_text(line.get("split", "train"))),
            patient=normalize_text(line.get("patient", image)),
            planes=_parse_planes(line.get("plane", []), is_nominal=image.parts[:1] == (HC18_DIRECTORY,)),
            spacing_mm=_parse_positive_pair(line["spacing_mm"], "spacing_mm") if "spacing_mm" in line else None,
            calipers=_parse_calipers(line.get("calipers", {})),
            calipers_unsure=_parse_calipers(line.get("calipers_unsure", {})),
            outlines={name: _parse_ellipse(line[name], name) for name in OUTLINES if name in line},
            hc_mm=float(_parse_numbers(line["hc_mm"], (), "hc_mm")) if "hc_mm" in line else None,
            standard=bool(line["standard"]) if "standard" in line else None,
            boxes={
                name: _parse_numbers(box, (4,), name)
                for name, box in _normalize_fields(line.get("boxes", {}), "boxes").items()
            },
            scanner=normalize_text(line["scanner"]) if "scanner" in line else None,
            reader=normalize_text(line["reader"]) if "reader" in line else None,
            passes=tuple(map(_parse_calipers, line.get("passes", ()))),
            origin=origin,
            **{key: _parse_screen_label(screen, line[key]) for key, screen in SCREENS_BY_FIELD.items() if key in line},
        )

    def to_json(self, dataset_directory: Path) -> dict[str, Any]:
        def serialize_points(points: Calipers) -> dict[str, Any]:
            return {name: values.round(3).tolist() for name, values in points.items()}

        line = {key: getattr(self, key, None) for key in _KEYS} | {
            "image": Path(os.path.relpath(self.image, dataset_directory)).as_posix(),
            "plane": self.planes[0] if len(self.planes) == 1 else list(self.planes),
            "calipers": serialize_points(self.calipers),
            "calipers_unsure": serialize_points(self.calipers_unsure),
            "passes": list(map(serialize_points, self.passes)),
            "boxes": serialize_points(self.boxes),
        }
        if self.planes == HEAD_PLANES:
            line["plane"] = ANY_HEAD
        for name, outline in self.outlines.items():
            parts = {"centre": outline.centre, "semi_axes": outline.semi_axes, "angle_deg": np.degrees(outline.angle)}
            line[name] = serialize_points({key: np.asarray(value) for key, value in parts.items()})
        return {key: value for key, value in line.items() if value not in (None, [], {})}

    @property
    def head(self) -> Ellipse | None:
        return self.outlines.get("head")

    @property
    def screen_labels(self) -> dict[str, Any]:
        """The screens' labels that are set, by `label_field`."""
        return {key: value for key in SCREENS_BY_FIELD if (value := getattr(self, key)) is not None}

    @property
    def published_mm(self) -> dict[str, float]:
        """The lengths that are given as numbers, by measurement name."""
        return {"hc": self.hc_mm} if self.hc_mm else {}

    @property
    def points_px(self) -> dict[str, np.ndarray]:
        """The points of every caliper, sure or not, and the axis ends of every outline, by measurement name."""
        axis_ends = {OUTLINES[name].circumference: outline.axis_ends for name, outline in self.outlines.items()}
        return {**self.calipers_unsure, **self.calipers, **axis_ends}

    @property
    def measurement_boxes(self) -> dict[str, np.ndarray]:
        """The four corners, in order, of each box that is named after a measurement."""
        return {name: box[[[0, 1], [2, 1], [2, 3], [0, 3]]] for name, box in self.boxes.items() if name in STRUCTURES}

    def find_points_px(self, name: str, spacing_mm: Spacing) -> np.ndarray | None:
        """The points of the measurement `name`, from `calipers` or else from its outline. None if it has neither."""
        structure = STRUCTURES[name]
        if name in self.calipers or not structure.outline or structure.outline.name not in self.outlines:
            return self.calipers.get(name)
        # Where pixels are not square, the axes in millimetres are not the axes in pixels.
        outline_mm = self.outlines[structure.outline.name].transformed(scaling(*spacing_mm))
        return structure.select_points(outline_mm.axis_ends) / spacing_mm

    def length_mm(self, name: str, spacing_mm: Spacing) -> float | None:
        """The length of the measurement `name`, or None if it is unlabelled or only in `calipers_unsure`."""
        return self.compute_length(name, spacing_mm)

    def compute_length(self, name: str, spacing_mm: Spacing | None) -> float | None:
        """As `length_mm`, but in pixels if `spacing_mm` is None."""
        if spacing_mm and name in self.published_mm:
            return self.published_mm[name]
        spacing = spacing_mm or (1.0, 1.0)
        points_px = self.find_points_px(name, spacing)
        return None if points_px is None else Measurement.from_points(name, points_px, spacing, None).mm

    def find_pane(self, scan: Scan) -> Pane:
        """Return the smallest pane that contains the marks, because an inset lies inside another pane's bounds."""
        marks = [*self.points_px.values(), *(box.reshape(2, 2) for box in self.boxes.values())]
        x, y = marks[0].mean(0) if marks else (-1, -1)
        containing = [p for p in scan.panes if p.region[0] <= x <= p.region[2] and p.region[1] <= y <= p.region[3]]
        return min(containing, key=lambda pane: pane.region[2] - pane.region[0], default=scan.panes[0])

    def transformed(self, matrix: np.ndarray) -> Self:
        """Return a copy with `matrix` applied to every mark. `matrix` must keep boxes axis-aligned."""

        def transform_marks(points: Calipers) -> Calipers:
            return {name: transform_points(matrix, xy.reshape(2, 2)).reshape(xy.shape) for name, xy in points.items()}

        return replace(
            self,
            calipers=transform_marks(self.calipers),
            calipers_unsure=transform_marks(self.calipers_unsure),
            boxes=transform_marks(self.boxes),
            passes=tuple(map(transform_marks, self.passes)),
            outlines={name: outline.transformed(matrix) for name, outline in self.outlines.items()},
            readings=tuple(reading.transformed(matrix) for reading in self.readings),
        )


def normalize_text(value: object) -> str:
    """Return `value` as NFKC text, so that two encodings of one patient's name compare equal."""
    return unicodedata.normalize("NFKC", str(value))


def _normalize_fields(fields: Any, name: str) -> dict[str, Any]:
    """Return `fields` with lower-case keys, and without null or blank values."""
    if not isinstance(fields, Mapping):
        raise ValueError(f"{name} must be a JSON object, in {{ }}")
    stripped = {
        key.strip().lower(): value.strip() if isinstance(value, str) else value for key, value in fields.items()
    }
    return {
        key: value for key, value in stripped.items() if not (value is None or (isinstance(value, str) and not value))
    }


def _validate_keys(line: Any) -> dict[str, Any]:
    """Unknown keys are ignored, but one that is close to a known key raises `ValueError`, since it is likely a typo."""
    fields = _normalize_fields(line, "a line")
    for key in fields:
        if (expected_key := _find_nearest_key(key)) and expected_key not in fields:
            raise ValueError(f"there is no field {key!r}: is it {expected_key!r}?")
    return fields


@lru_cache(maxsize=256)
def _find_nearest_key(key: str) -> str | None:
    return next(iter(difflib.get_close_matches(key, _KEYS, 1, 0.8)), None)


def _parse_numbers(value: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    try:
        numbers = np.asarray(value, float)
        if numbers.shape == shape and (np.abs(numbers) < 1e9).all():
            return numbers
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{name} must be " + (f"{' x '.join(map(str, shape))} numbers" if shape else "a number"))


def _parse_positive_pair(value: Any, name: str) -> tuple[float, float]:
    first, second = _parse_numbers(value, (2,), name).tolist()
    if min(first, second) <= 0:
        raise ValueError(f"{name} must be positive")
    return first, second


def _parse_planes(value: Any, is_nominal: bool) -> tuple[str, ...]:
    planes = [str(name).lower() for name in (value if isinstance(value, list) else [value])]
    for plane in planes:
        validate_plane(plane, (*LABEL_PLANES, ANY_HEAD))
    if is_nominal and planes == [TRANSTHALAMIC]:
        return TRANSTHALAMIC, TRANSVENTRICULAR
    return tuple(dict.fromkeys(one for plane in planes for one in expand_plane(plane)))


def expand_plane(name: str) -> tuple[str, ...]:
    """Return the value of `Label.planes` for one plane name, which may be `ANY_HEAD`."""
    return HEAD_PLANES if name == ANY_HEAD else (name,)


def _parse_screen_label(screen: Screen, value: Any) -> Any:
    choices = [choice for choice, _ in screen.label_titles]
    if (normalized := value.lower() if isinstance(value, str) else value) not in choices:
        raise ValueError(f"{screen.label_field} must be one of {', '.join(map(str, choices))}, not {value!r}")
    return choices[choices.index(normalized)]


def _parse_calipers(calipers: Any) -> dict[str, np.ndarray]:
    fields = _normalize_fields(calipers, "calipers")
    for outline in OUTLINES.values():
        if outline.circumference in fields:
            raise ValueError(f"{outline.circumference} is not a caliper: give its ellipse as {outline.name}")
    caliper_names = [name for name, structure in STRUCTURES.items() if structure.shape == "line"]
    if unknown := fields.keys() - caliper_names:
        raise ValueError(f"caliper {min(unknown)!r} is none of {', '.join(caliper_names)}")
    return {name: _parse_numbers(ends, (2, 2), name) for name, ends in fields.items()}


def _parse_ellipse(value: Any, name: str) -> Ellipse:
    fields = _normalize_fields(value, name)
    (x, y), angle = (
        _parse_numbers(fields["centre"], (2,), "centre"),
        _parse_numbers(fields["angle_deg"], (), "angle_deg"),
    )
    return Ellipse((x, y), _parse_positive_pair(fields["semi_axes"], "semi_axes"), np.radians(angle)).transformed(
        np.eye(3)
    )
