"""A person's corrections, kept apart from what the model proposed, so that either can change without the other."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fetalsono.anatomy import STRUCTURES
from fetalsono.export.manual_changes import IMPOSSIBLE_EDIT_REASON, OUTSIDE_IMAGE_REASON, REMOVED_REASON, ManualChanges
from fetalsono.findings import Finding, Measurement, Region
from fetalsono.geometry import Ellipse, Spacing, distance, pair_opposite_points
from fetalsono.inference.frames import select_best_frames
from fetalsono.scans import Pane
from fetalsono.scans.calibration import filter_possible_spacing

Points = tuple[tuple[float, float], ...]

# Enough for a spline through them to have the ellipse's length. They are rotated by half a step, so that none lies
# under the end of a diameter.
_HANDLE_ANGLES = (np.arange(24) + 0.5) * np.pi / 12
_CIRCLE = np.column_stack([np.cos(_HANDLE_ANGLES), np.sin(_HANDLE_ANGLES)])
_MOVE_TOLERANCE_PX = 1e-3
# A click is good to about a pixel, and its error scales every length.
_MIN_RULER_LENGTH_PX = 30
# In `Review.proposed`, it keeps an edited caliper that the model did not propose among `Review.names`.
_OFF_PLANE_REASON = "it was not found on this plane"


@dataclass(frozen=True)
class Review:
    """One frame of one pane: the model's finding, and what a person changed."""

    proposed: Finding
    plane: str | None = None
    """The plane that the user named."""
    edits_px: Mapping[str, Points] = field(default_factory=dict)
    """No points for a caliper that was removed. An ellipse has the ends of any two conjugate diameters."""
    chosen: bool = False
    """Whether a person asked for this frame, so that it stays when it is not the best of its loop."""
    reset_names: frozenset[str] = field(default=frozenset(), compare=False)
    """The measurements whose edit a person undid, so that an export may drop the edit that it stored earlier."""

    @property
    def locked_plane(self) -> str | None:
        """The plane to measure this frame as. An edit locks it, because another predicted plane could hide the edit."""
        return self.plane or (self.proposed.plane if any(map(self.is_edited, self.names)) else None)

    @property
    def names(self) -> list[str]:
        """The plane's own measurements, and those found or placed off their plane. Other edits are inactive."""
        present = self.proposed.measurements.keys() | self.proposed.withheld.keys()
        return [name for name, one in STRUCTURES.items() if self.proposed.plane in one.planes or name in present]

    @property
    def addable_names(self) -> list[str]:
        """The measurements outside `names` that `with_handles` can place on this plane."""
        names, plane = self.names, self.proposed.plane
        return [name for name, one in STRUCTURES.items() if name not in names and one.can_be_measured_on(plane)]

    def is_edited(self, name: str) -> bool:
        return name in self.edits_px

    def build_finding(self, pane: Pane) -> Finding:
        """Return `proposed` with the edits applied, at the current scale of `pane`."""
        measurements, withheld = {}, {}
        for name in self.names:
            if isinstance(result := self._resolve_measurement(name, pane), str):
                withheld[name] = result
            else:
                measurements[name] = result
        return replace(self.proposed, spacing_mm=pane.spacing_mm, measurements=measurements, withheld=withheld)

    def get_handles_px(self, name: str) -> np.ndarray:
        """The points to drag, of shape (count, 2): a line's ends, a ring on an ellipse, or none."""
        points = np.reshape(self._get_points_px(name), (-1, 2))
        if len(points) < 4:
            return points
        return points.mean(0) + _CIRCLE @ (points[1::2] - points[::2]) / 2

    def with_handles(self, name: str, handles_px: ArrayLike) -> Self:
        """After a person moved, deleted or clicked out the points of `name`."""
        before, after = self.get_handles_px(name), np.reshape(np.asarray(handles_px, float), (-1, 2))
        is_ellipse = STRUCTURES[name].shape == "ellipse"
        if not np.isfinite(after).all():
            return self
        if not len(before):
            if len(after) != get_click_count(name):
                return self
            return self._with_edit(name, pair_opposite_points(after) if is_ellipse else after)
        if len(after) < 2:
            return self._with_edit(name, after[:0])
        if len(after) != len(before) or not (moved := np.abs(after - before).max(1) > _MOVE_TOLERANCE_PX).any():
            return self
        return self._with_edit(name, _fit_dragged_ellipse(before, after, moved) if is_ellipse else after)

    def with_edits(self, edits_px: Mapping[str, Points]) -> Self:
        """Add `edits_px`, and activate those among them that are in `addable_names`."""
        return replace(self, edits_px={**self.edits_px, **edits_px})._include_names(edits_px)

    def reset(self, name: str) -> Self:
        edits_px = {other: points for other, points in self.edits_px.items() if other != name}
        withheld = dict(item for item in self.proposed.withheld.items() if item != (name, _OFF_PLANE_REASON))
        reset_names = self.reset_names | ({name} & self.edits_px.keys())
        return replace(
            self, proposed=replace(self.proposed, withheld=withheld), edits_px=edits_px, reset_names=reset_names
        )

    def with_proposal(self, proposed: Finding) -> Self:
        """After the frame was measured again. An active edit stays active as long as the plane is the same."""
        review = replace(self, proposed=proposed)
        if proposed.plane != self.proposed.plane:
            return review
        return review._include_names(filter(self.is_edited, self.names))

    def _include_names(self, names: Iterable[str]) -> Self:
        added = {name: _OFF_PLANE_REASON for name in names if name in self.addable_names}
        return replace(self, proposed=replace(self.proposed, withheld={**self.proposed.withheld, **added}))

    def _with_edit(self, name: str, points_px: np.ndarray) -> Self:
        return self.with_edits({name: tuple((x, y) for x, y in points_px.tolist())})

    def _get_points_px(self, name: str) -> Points:
        proposed = self.proposed.measurements.get(name)
        return self.edits_px.get(name, proposed.points if proposed else ())

    def _resolve_measurement(self, name: str, pane: Pane) -> Measurement | str:
        structure, points, edited = STRUCTURES[name], np.array(self._get_points_px(name)), self.is_edited(name)
        if not len(points):
            return REMOVED_REASON if edited else self.proposed.withheld.get(name, structure.unclear)
        if edited and structure.shape == "ellipse":
            scale = pane.spacing_mm or (1.0, 1.0)
            points = Ellipse.from_axis_ends(points * scale).axis_ends / scale
        # Part of an outline may be out of view, so of an ellipse only the centre has to be on the picture.
        if edited and not all(
            _is_in_calibrated_area(pane, point) for point in (points if len(points) == 2 else [points.mean(0)])
        ):
            return OUTSIDE_IMAGE_REASON
        if edited:
            measurement = Measurement.from_points(name, points, pane.spacing_mm, None, edited=True)
        else:
            found = self.proposed.measurements[name]
            measurement = Measurement.from_points(
                name, points, pane.spacing_mm, found.confidence, margin_px=found.margin_px
            )
        min_mm, max_mm = structure.possible_mm
        if measurement.mm is not None and not min_mm <= measurement.mm <= max_mm:
            return IMPOSSIBLE_EDIT_REASON if edited else "no fetus has one this size: check the calipers and the scale"
        return measurement


def get_click_count(name: str) -> int:
    """How many points place `name` by hand: a line's ends, or those of both axes of an ellipse in any order."""
    return 4 if STRUCTURES[name].shape == "ellipse" else 2


def update_reviews(reviews: Mapping[int, Review], findings: Iterable[Finding]) -> dict[int, Review]:
    """Reviews by frame, given a pane's new finding for every frame: the best frames, and those a person touched."""
    by_frame = {finding.frame or 0: finding for finding in findings}
    updated = {finding.frame or 0: Review(finding) for finding in select_best_frames(iter(by_frame.values()))}
    for frame, review in reviews.items():
        if review.chosen or review.plane or review.edits_px:
            is_same_plane = review.locked_plane in (None, by_frame[frame].plane)
            updated[frame] = review.with_proposal(by_frame[frame]) if is_same_plane else review
        elif frame in updated:
            updated[frame] = replace(updated[frame], reset_names=review.reset_names)
    return dict(sorted(updated.items()))


def get_manual_changes(reviews: Mapping[int, Review], is_scaled_by_hand: bool) -> ManualChanges:
    """Return what `OutputFolder.add` needs, besides the findings, to keep a person's work on one pane."""
    return ManualChanges(
        frozenset(frame for frame, review in reviews.items() if review.chosen or review.plane),
        is_scaled_by_hand,
        frozenset((frame, name) for frame, review in reviews.items() for name in review.reset_names),
    )


def compute_ruler_spacing(ends_px: ArrayLike, length_mm: float, aspect_ratio: float = 1.0) -> Spacing:
    """Compute the size of a pixel from two ticks of a ruler. Raises `ValueError` with the cause.

    `aspect_ratio` is a pixel's height over its width.
    """
    if np.shape(ends_px) != (2, 2):
        raise ValueError("mark two ticks of the picture's ruler first")
    if not distance(ends_px) >= _MIN_RULER_LENGTH_PX:
        raise ValueError("the two ticks are too close to give a scale: mark two that are further apart")
    if not 0 < length_mm < math.inf:
        raise ValueError("give the distance between the two ticks, in millimetres")
    x_mm = length_mm / distance(ends_px, (1.0, aspect_ratio))
    if (spacing_mm := filter_possible_spacing(x_mm, x_mm * aspect_ratio)) is None:
        raise ValueError("no ultrasound picture has that scale: check the distance, which is in millimetres")
    return spacing_mm


def _fit_dragged_ellipse(before: np.ndarray, after: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """One handle stretches the whole ellipse and leaves the far side where it is. Several give the nearest ellipse."""
    if moved.sum() == 1:
        weights = (1 + _CIRCLE @ _CIRCLE[moved][0]) / 2
        after = before + np.outer(weights, (after - before)[moved][0])
    first, second = 2 * _CIRCLE.T @ after / len(after)
    return after.mean(0) + np.array([-first, first, -second, second])


def _is_in_calibrated_area(pane: Pane, point: np.ndarray) -> bool:
    def contains_point(region: Region) -> bool:
        x0, y0, x1, y1 = region
        return bool(x0 - 0.5 <= point[0] <= x1 + 0.5 and y0 - 0.5 <= point[1] <= y1 + 0.5)

    return contains_point(pane.region) and not any(map(contains_point, pane.foreign))
