"""What was measured on one region of one frame, and its JSON form."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fetalsono.anatomy import SCREENS, STRUCTURES, Call, Screen
from fetalsono.geometry import Ellipse, Spacing, distance
from fetalsono.growth import compute_centile

SCHEMA = 1

CALLS_BY_URGENCY: tuple[Call, ...] = ("cannot_assess", "not_suspicious", "suspicious")
"""Of several images, the one whose call comes last here gives the exam's call."""
Region = tuple[int, int, int, int]
"""`x0, y0, x1, y1` of the first and last pixel inside."""


@dataclass(frozen=True)
class Measurement:
    """Two points, or for an ellipse the ends of its long and then its short axis, in source pixels."""

    points: tuple[tuple[float, float], ...]
    mm: float | None
    confidence: float | None
    """None where a person placed the points."""
    edited: bool = False
    z: float | None = None
    centile: float | None = None
    """These two are set by the `Finding`, which knows the age. None without one, and outside the chart."""
    margin_px: float | None = None
    """Half the width of the 95% interval, in pixel widths, so that it holds at a scale that is set later."""
    interval_mm: tuple[float, float] | None = None
    """Where a labeller's length lies 95 times in 100. None for a person's points, and where that is not known."""

    @classmethod
    def from_points(
        cls,
        name: str,
        points_px: ArrayLike,
        spacing_mm: Spacing | None,
        confidence: float | None,
        edited: bool = False,
        margin_px: float | None = None,
    ) -> Self:
        """The measurement `name` at these points. Every length in the product is computed here."""
        points = np.asarray(points_px, float)
        if spacing_mm is None:
            length_mm = None
        elif STRUCTURES[name].shape == "ellipse":
            length_mm = Ellipse.from_axis_ends(points * spacing_mm).circumference
        else:
            length_mm = distance(points, spacing_mm)
        interval_mm = None
        if length_mm is not None and spacing_mm and margin_px is not None:
            interval_mm = max(length_mm - margin_px * spacing_mm[0], 0.0), length_mm + margin_px * spacing_mm[0]
        ends = tuple((x, y) for x, y in points.tolist())
        return cls(ends, length_mm, confidence, edited, margin_px=margin_px, interval_mm=interval_mm)

    def with_centile(self, name: str, age_days: int | None) -> Self:
        z = STRUCTURES[name].compute_z(self.mm, age_days)
        return replace(self, z=z, centile=None if z is None else compute_centile(z))

    def to_json(self, is_dated: bool = False) -> dict[str, Any]:
        return {
            "points": [list(point) for point in self.points],
            "mm": self.mm,
            "confidence": self.confidence,
            "edited": self.edited,
            **({"z": self.z, "centile": self.centile} if is_dated else {}),
            "margin_px": self.margin_px,
            "interval_mm": self.interval_mm and list(self.interval_mm),
        }

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        interval_mm = entry.get("interval_mm")
        return cls(
            points=tuple((x, y) for x, y in entry["points"]),
            mm=entry["mm"],
            confidence=entry["confidence"],
            edited=entry.get("edited", False),
            z=entry.get("z"),
            centile=entry.get("centile"),
            margin_px=entry.get("margin_px"),
            interval_mm=interval_mm and (interval_mm[0], interval_mm[1]),
        )


@dataclass(frozen=True, eq=False)
class HeatMap:
    """A screen's evidence on the network's grid, from 0 to 1, and the 3 x 3 map from its cells to source pixels."""

    cells: np.ndarray
    cells_to_source: np.ndarray


@dataclass(frozen=True)
class ScreenResult:
    """One screen on one image. The `Finding` sets `call` and `note`, because it has the lengths and the age."""

    probability: float
    image_call: Call
    """The call from the pixels alone."""
    reason: str | None = None
    """Why `image_call` is `cannot_assess`."""
    call: Call = "cannot_assess"
    note: str = ""
    heat_map: HeatMap | None = field(default=None, compare=False, repr=False)

    @property
    def urgency(self) -> tuple[int, bool, float]:
        """A sort key. Among `suspicious` results, a call from the pixels comes after one from a length alone."""
        return CALLS_BY_URGENCY.index(self.call), self.image_call == "suspicious", self.probability

    def resolve_call(self, screen: Screen, measurements: Mapping[str, Measurement], age_days: int | None) -> Self:
        """A length past an upper limit is `suspicious` at any age. Outside its ages, a screen clears nothing."""
        organ, reason = screen.organ, self.reason or "it is not in view clearly enough to be screened"
        if self.image_call == "suspicious":
            note = f"Look at the {organ}: it resembles {screen.suspicion}. This is not a diagnosis."
            return replace(self, call="suspicious", note=note)
        can_clear = self.image_call == "not_suspicious"
        for name in screen.structures:
            length_mm = measurements[name].mm if name in measurements else None
            limit = None if length_mm is None else STRUCTURES[name].find_exceeded_limit(length_mm, None)
            if limit and limit.side != "under" and name in screen.inconclusive_structures:
                can_clear, reason = False, f"the {STRUCTURES[name].title} is {limit.text}"
            elif limit and limit.side != "under":
                note = f"Look at the {organ}: the {STRUCTURES[name].title} is {limit.text}. This is not a diagnosis."
                return replace(self, call="suspicious", note=note)
        if can_clear:
            if age_days is None or not screen.ages_days or screen.ages_days[0] <= age_days <= screen.ages_days[1]:
                note = f"Nothing in this image prompts a second look at the {organ}. This does not rule anything out."
                return replace(self, call="not_suspicious", note=note)
            reason = f"the screen holds only from {screen.ages_days[0] // 7} to {(screen.ages_days[1] + 1) // 7} weeks"
        return replace(self, call="cannot_assess", note=f"Look at the {organ} yourself: {reason}.")

    def to_json(self) -> dict[str, Any]:
        return {
            "probability": self.probability,
            "call": self.call,
            "note": self.note,
            "image_call": self.image_call,
            "reason": self.reason,
        }

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        return cls(entry["probability"], entry["image_call"], entry.get("reason"), entry["call"], entry["note"])


@dataclass(frozen=True)
class Finding:
    """One region of one frame. A file that could not be read has only `source` and `error`."""

    source: str
    frame: int | None = None
    frames: int | None = None
    region: Region | None = None
    study_uid: str | None = None
    instance_uid: str | None = None
    models: Mapping[str, str] = field(default_factory=dict)
    plane: str | None = None
    plane_confidence: float | None = None
    """The model's probability for `plane`, also when the user named it."""
    spacing_mm: Spacing | None = None
    age_days: int | None = None
    measurements: Mapping[str, Measurement] = field(default_factory=dict)
    withheld: Mapping[str, str] = field(default_factory=dict)
    screens: Mapping[str, ScreenResult] = field(default_factory=dict)
    error: str | None = None
    notes: tuple[str, ...] = ()
    """Sentences about the source, such as why it has no scale or which frames are damaged. They name no patient."""

    def __post_init__(self) -> None:
        # Recomputed on construction, so that an edit cannot leave a stale centile or a stale call.
        measurements = {name: one.with_centile(name, self.age_days) for name, one in self.measurements.items()}
        object.__setattr__(self, "measurements", measurements)
        screens = {
            name: result.resolve_call(SCREENS[name], measurements, self.age_days)
            for name, result in self.screens.items()
        }
        object.__setattr__(self, "screens", screens)

    @property
    def hygroma(self) -> ScreenResult | None:
        return self.screens.get("hygroma")

    @property
    def brain(self) -> ScreenResult | None:
        return self.screens.get("brain")

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "source": self.source,
            "frame": self.frame,
            "frames": self.frames,
            "region": self.region and list(self.region),
            "study_uid": self.study_uid,
            "instance_uid": self.instance_uid,
            "models": dict(self.models),
            "plane": self.plane,
            "plane_confidence": self.plane_confidence,
            "spacing_mm": self.spacing_mm and list(self.spacing_mm),
            "age_days": self.age_days,
            "measurements": {name: one.to_json(self.age_days is not None) for name, one in self.measurements.items()},
            "withheld": dict(self.withheld),
            **{name: self.screens[name].to_json() if name in self.screens else None for name in SCREENS},
            "error": self.error,
            "notes": list(self.notes),
        }

    @classmethod
    def from_json(cls, line: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`, but for the heat maps, which JSON does not hold."""
        if (schema := line.get("schema")) != SCHEMA:
            raise ValueError(f"findings of schema {schema} cannot be read; this version reads schema {SCHEMA}")
        return cls(
            source=line["source"],
            frame=line["frame"],
            frames=line["frames"],
            region=line["region"] and tuple(line["region"]),
            study_uid=line["study_uid"],
            instance_uid=line["instance_uid"],
            models=line["models"],
            plane=line["plane"],
            plane_confidence=line["plane_confidence"],
            spacing_mm=line["spacing_mm"] and tuple(line["spacing_mm"]),
            age_days=line["age_days"],
            measurements={name: Measurement.from_json(entry) for name, entry in line["measurements"].items()},
            withheld=line["withheld"],
            screens={name: ScreenResult.from_json(line[name]) for name in SCREENS if line.get(name)},
            error=line["error"],
            notes=tuple(line.get("notes", ())),
        )
