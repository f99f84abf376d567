"""What a saved scene holds about one image. `serialization` has its stored form."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from fetalsono.clinical.dating import GivenAge
from fetalsono.clinical.flags import Bands
from fetalsono.editing import Review
from fetalsono.findings import Finding
from fetalsono.geometry import Spacing
from fetalsono.inference.frames import describe_damaged_frames
from fetalsono.scans import Pane, Scan
from fetalsono.scans.scanner_report import ScannerReport
from fetalsono.scans.study import Tags


@dataclass(frozen=True)
class Record:
    """One pane of a scan, with all that measuring and exporting need once the file is gone."""

    source: str
    shape: tuple[int, int]
    """Rows and columns of the whole source frame."""
    panes: tuple[Pane, ...]
    pane_index: int
    study_uid: str | None = None
    instance_uid: str | None = None
    age_days: int | None = None
    scaled_by_hand: bool = False
    reviews: Mapping[int, Review] = field(default_factory=dict)
    """By frame."""
    tags: Tags = field(default_factory=dict, repr=False)
    # The remaining fields do not come from the image's file, so they are not compared.
    scanner_reports: tuple[ScannerReport, ...] = field(default=(), compare=False)
    given_age: GivenAge | None = field(default=None, compare=False)
    fetus: str = field(default="", compare=False)
    one_exam: bool = field(default=False, compare=False)
    """Whether the user grouped this image, which has no study, with the others that have none."""
    bands: Bands = field(default_factory=dict, compare=False)
    """The error bands of the model that measured it."""
    damaged_frames: tuple[int, ...] = field(default=(), compare=False)
    """Indices of the frames that could not be decoded, and are black in the volume."""
    pixel_checksum: int | None = field(default=None, compare=False)
    """Of the volume's pixels, to detect that its file in a saved scene was overwritten."""
    is_image_lost: bool = field(default=False, compare=False)
    """Whether that happened, so that the volume is a blank placeholder."""

    @classmethod
    def from_scan(cls, scan: Scan, pane_index: int) -> Self:
        study_fields = (scan.study_uid, scan.instance_uid, scan.age_days)
        return cls(scan.source, scan.shape, scan.panes, pane_index, *study_fields, tags=scan.tags)

    @property
    def pane(self) -> Pane:
        return self.panes[self.pane_index]

    @property
    def window(self) -> Pane:
        """The part of the frame that the volume holds: all of it, unless the screen is split."""
        return Pane(self.pane.region, None) if len(self.panes) > 1 else Pane.whole(self.shape)

    @property
    def window_shape(self) -> tuple[int, int]:
        """Rows and columns of `window`."""
        x0, y0, x1, y1 = self.window.region
        return y1 - y0 + 1, x1 - x0 + 1

    def compute_fingerprint(self, frame: int, name: str) -> str:
        """Identify the caliper `name` of this image, at its present points."""
        points_px = self.reviews[frame].get_handles_px(name).round(3).tolist()
        return f"{zlib.crc32(ascii((self.source, self.instance_uid, frame, name, points_px)).encode()):08x}"

    def compute_findings(self) -> dict[int, Finding]:
        """Return the findings by frame, with edits applied."""
        pane = self.pane
        notes = (*pane.notes, describe_damaged_frames(self.damaged_frames)) if self.damaged_frames else pane.notes
        return {frame: replace(review.build_finding(pane), notes=notes) for frame, review in self.reviews.items()}

    def with_spacing(self, spacing_mm: Spacing | None) -> Self:
        panes = list(self.panes)
        # A measurable pane's notes are about its file's scale.
        notes = () if spacing_mm and self.pane.shows_anatomy else self.pane.notes
        panes[self.pane_index] = replace(self.pane, spacing_mm=spacing_mm, notes=notes)
        return replace(self, panes=tuple(panes), scaled_by_hand=True)
