"""One pane of a scan in the scene: its volume, its record, and the overlay that displays the record."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import slicer

from fetalsono.clinical.dating import Age
from fetalsono.editing import Review
from fetalsono.exam import ExamKey, ScanHeader
from fetalsono.findings import Finding
from fetalsono.geometry import Spacing
from fetalsono.scans import Scan, ScanError
from fetalsono.scans.calibration import filter_possible_spacing
from fetalsono.scans.frames import to_uint8
from FetalSonoLib import RECORD_ATTRIBUTE, markups, volumes
from FetalSonoLib.overlay import ImageOverlay
from FetalSonoLib.record import Record
from FetalSonoLib.serialization import parse_record, serialize_record

VOLUME_ROLE = "volume"

_RESIZED_ERROR = "the volume has changed size since it was opened"
_IMAGE_LOST_ERROR = "its picture's file in the saved scene was overwritten or changed: open the scan again to see it"


class Image(slicer.util.VTKObservationMixin):
    def __init__(self, node: slicer.vtkMRMLNode, on_change: Callable[[], None]) -> None:
        """Load the record in `node`, which is new or from a saved scene. Raises `ScanError` if it is invalid."""
        super().__init__()
        self.node, self.record = node, parse_record(node.GetAttribute(RECORD_ATTRIBUTE))
        self.volume: volumes.Volume = node.GetNodeReference(VOLUME_ROLE)
        self.browser = volumes.find_browser(self.volume)
        self.sequence = self.browser and self.browser.GetSequenceNode(self.volume)
        self.frame_count = self.sequence.GetNumberOfDataNodes() if self.sequence else 1
        if max(self.record.reviews, default=0) >= self.frame_count:
            raise ScanError("its loop was not saved with the scene")
        self.exam_key: ExamKey | None = None
        """Equal for the images of one exam. The scene's `SceneExams` sets it."""
        self.error = _IMAGE_LOST_ERROR if self.record.is_image_lost else None
        """Why the last attempt to measure it failed."""
        self.age = Age()
        """The age of its exam. `SceneExams` sets it."""
        self.findings: dict[int, Finding] = {}
        self.overlay = ImageOverlay(node, self.volume, self._on_edit)
        self._on_change: Callable[[], None] = lambda: None
        self._view_ids: list[str] = []
        self._last_frame, self._last_pose = self.frame, None
        self._update_checksum()
        self._on_volume_changed()
        self._on_change = on_change
        for event in ("ModifiedEvent", self.volume.TransformModifiedEvent, self.volume.ImageDataModifiedEvent):
            self.addObserver(self.volume, event, self._on_volume_changed)
        if self.browser:
            self.addObserver(self.browser, "ModifiedEvent", self._on_scrubbed)
            self.addObserver(self.sequence, "ModifiedEvent", self._update_checksum)
        else:
            self.addObserver(self.volume, self.volume.ImageDataModifiedEvent, self._update_checksum)

    @property
    def name(self) -> str:
        return self.volume.GetName()

    @property
    def frame(self) -> int:
        """The index of the displayed frame."""
        return max(self.browser.GetSelectedItemNumber(), 0) if self.browser else 0

    @property
    def scan(self) -> Scan:
        """From the pixels in the scene, so it needs no file. Other panes of a split screen are black."""
        record = self.record
        study_fields = (record.study_uid, record.instance_uid, self.age.days, record.tags)
        return Scan(record.source, record.shape, self.frame_count, record.panes, self._read_frames, *study_fields)

    @property
    def header(self) -> ScanHeader:
        """Identified by its node, because two files with no study can have one path."""
        record = self.record
        return ScanHeader(
            record.source, record.tags, record.given_age, record.fetus, record.one_exam, self.node.GetID()
        )

    def read_scan(self) -> Scan:
        return self.scan

    @property
    def results(self) -> list[Finding]:
        """The findings, or else one with an `error`, so that the image appears in every list."""
        return list(self.findings.values()) or [Finding(self.record.source, error=self.error or "not measured")]

    @property
    def is_resized(self) -> bool:
        """Cropped or resampled in place by another module, so that the record describes another picture."""
        return not volumes.has_shape(self.volume, self.record.window_shape)

    @property
    def accepts_ruler(self) -> bool:
        """False for an image with a scanner's calibration, which is more accurate than a ruler."""
        return self.record.pane.spacing_mm is None or self.record.scaled_by_hand

    def matches_scan(self, scan: Scan, pane_index: int) -> bool:
        """Whether this image is that pane of `scan`. Two patients' files may have the same path."""
        if scan.source != self.record.source or self.record.is_image_lost:
            return False
        stored, incoming = self.record, Record.from_scan(scan, pane_index)
        if stored.scaled_by_hand and stored.pane_index == pane_index:
            incoming = incoming.with_spacing(stored.pane.spacing_mm)
        if stored.tags.items() <= incoming.tags.items():  # A record of format 2 has fewer tags.
            incoming = replace(incoming, tags=stored.tags)
        if replace(stored, reviews={}) != incoming or self.frame_count != scan.frame_count or self.is_resized:
            return False
        return np.array_equal(
            stored.window.crop(self.scan.frame(0)), stored.window.crop(next(scan.read_frames_or_blank([0])))
        )

    def set_reviews(self, reviews: Mapping[int, Review], error: str | None = None) -> None:
        self.error = _IMAGE_LOST_ERROR if self.record.is_image_lost else error
        self._commit(replace(self.record, reviews=dict(sorted(reviews.items()))))

    def set_review(self, frame: int, review: Review) -> None:
        self.set_reviews({**self.record.reviews, frame: review})

    def update_record(self, **fields: object) -> None:
        """Change fields of the record that no caliper depends on. The caller notifies the scene's `SceneExams`."""
        self.record = replace(self.record, **fields)
        self.node.SetAttribute(RECORD_ATTRIBUTE, serialize_record(self.record))

    def set_age(self, age: Age) -> None:
        if age != self.age:
            self.age = age
            self._update_findings()

    def set_spacing(self, spacing_mm: Spacing) -> None:
        """Apply `spacing_mm` to the volume, and to the results only if it is a possible calibration."""
        self.record = self.record.with_spacing(None if 1 in spacing_mm else filter_possible_spacing(*spacing_mm))
        self.overlay.discard_ruler()  # It would no longer lie on its ticks.
        volumes.set_scale(self.volume, self.browser, spacing_mm, self.record.window.region[:2])
        self._commit(self.record)

    def show_in_views(self, view_ids: list[str]) -> None:
        """`view_ids` are the slice views that have this volume as their background."""
        if view_ids != self._view_ids:
            self._view_ids = view_ids
            self.overlay.cancel_placement()
            self.show_overlay()

    def show_overlay(self) -> None:
        self.overlay.show(self.frame, self._view_ids)

    def list_placed_calipers(self, view_id: str) -> list[markups.Markup]:
        if view_id not in self._view_ids or self.overlay.is_placing:
            return []
        return [caliper for (frame, _), caliper in self.overlay.calipers.items() if frame == self.frame]

    def on_node_removed(self, node: slicer.vtkMRMLNode) -> None:
        was_caliper = node in self.overlay.calipers.values()
        self.overlay.unregister(node)
        if was_caliper:
            frame, name = markups.get_caliper_key(node)
            self.set_review(frame, self.record.reviews[frame].with_handles(name, []))

    def release(self) -> None:
        self.removeObservers()
        self.overlay.removeObservers()

    def _commit(self, record: Record, active_caliper: markups.Markup | None = None) -> None:
        self.record = record
        self._update_findings()
        self.node.SetAttribute(RECORD_ATTRIBUTE, serialize_record(record))
        self.overlay.draw(record, self.findings, active_caliper)
        self.show_overlay()
        self._on_change()

    def _update_findings(self) -> None:
        findings = self.record.compute_findings()
        self.findings = {frame: replace(finding, age_days=self.age.days) for frame, finding in findings.items()}

    def _update_checksum(self, *_: object) -> None:
        """Another module may filter the pixels in place."""
        self.update_record(pixel_checksum=volumes.compute_pixel_checksum(self.volume, self.browser))

    def _on_edit(self, caliper: markups.Markup) -> None:
        frame, name = markups.get_caliper_key(caliper)
        review = self.record.reviews[frame].with_handles(name, self.overlay.get_points_px(self.record, caliper))
        self._commit(replace(self.record, reviews={**self.record.reviews, frame: review}), active_caliper=caliper)

    def _on_volume_changed(self, *_: object) -> None:
        """The Volumes and Transforms modules can move or rescale a picture, and its results have to follow."""
        pose = (
            volumes.get_ijk_to_ras(self.volume).tolist(),
            self.volume.GetTransformNodeID(),
            self.name,
            self.is_resized,
        )
        if pose == self._last_pose:
            return
        self._last_pose = pose
        if self.is_resized:
            self.set_reviews({}, _RESIZED_ERROR)
        elif volumes.has_scale(self.volume, self.record.pane.spacing_mm):
            self._commit(self.record)
        else:
            self.set_spacing(self.volume.GetSpacing()[:2])

    def _on_scrubbed(self, *_: object) -> None:
        if self.frame != self._last_frame:
            self._last_frame = self.frame
            self.overlay.cancel_placement()
            self.show_overlay()
            self._on_change()

    def _read_frames(self, indices: Iterable[int]) -> Iterator[np.ndarray]:
        (rows, columns), (x0, y0, x1, y1) = self.record.shape, self.record.window.region
        frames = volumes.get_frame_volumes(self.volume, self.browser)
        for index in indices:
            if self.is_resized or self.record.is_image_lost:
                raise ScanError(_RESIZED_ERROR if self.is_resized else _IMAGE_LOST_ERROR)
            pixels = to_uint8(slicer.util.arrayFromVolume(frames[index])[0])
            yield np.pad(pixels, [(y0, rows - 1 - y1), (x0, columns - 1 - x1), (0, 0)][: pixels.ndim])
