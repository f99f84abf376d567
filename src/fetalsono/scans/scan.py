"""A scan: its pixels, its calibration and its study's identifiers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import cv2
import numpy as np

from fetalsono.findings import Region
from fetalsono.geometry import Spacing
from fetalsono.scans.study import Tags

_MIN_LIT_LEVELS, _MIN_LIT_FRACTION = 16, 0.15


class ScanError(Exception):
    """A file that cannot be measured. The message gives the cause, and never a patient's details."""


class NotAScanError(ScanError):
    """A file of a recognised other type, such as a DICOMDIR, a report, a CT slice or text."""


def to_grey(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def find_first_intact_frame(frames: Iterable[np.ndarray | ScanError]) -> tuple[int, np.ndarray]:
    """Return its index and pixels. If every frame is damaged, raise the first error."""
    errors: list[ScanError] = []
    for index, frame in enumerate(frames):
        if not isinstance(frame, ScanError):
            return index, frame
        errors = errors or [frame]
    raise errors[0]


def _compute_lit_fraction(frame: np.ndarray) -> float:
    sample = frame[::8, ::8].astype(int)
    return float(np.mean(sample > sample.min() + _MIN_LIT_LEVELS))


def intersect_regions(first: Region, second: Region) -> Region | None:
    x0, y0 = max(first[0], second[0]), max(first[1], second[1])
    x1, y1 = min(first[2], second[2]), min(first[3], second[3])
    return (x0, y0, x1, y1) if x0 <= x1 and y0 <= y1 else None


@dataclass(frozen=True)
class Pane:
    """A part of the screen that shows anatomy at one scale."""

    region: Region
    spacing_mm: Spacing | None
    shows_anatomy: bool = True
    """False for a screen with only a Doppler or M-mode trace, and for a 3D volume's slices. It is never measured."""
    foreign: tuple[Region, ...] = ()
    """Parts of `region` that are drawn at another scale, such as a zoom inset, in the frame's pixels."""
    aspect_ratio: float = 1.0
    """A pixel's height over its width, where the file gives that but no `spacing_mm`."""
    is_stale: bool = False
    """Whether the image was resized after it was calibrated."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    """Sentences for `Finding.notes`, such as why there is no `spacing_mm`."""

    @classmethod
    def whole(cls, shape: tuple[int, int], spacing_mm: Spacing | None = None, shows_anatomy: bool = True) -> Self:
        rows, columns = shape
        return cls((0, 0, columns - 1, rows - 1), spacing_mm, shows_anatomy)

    @property
    def accepts_spacing(self) -> bool:
        """Whether a user's spacing applies. One that was read off the original is wrong for a resized copy."""
        return self.spacing_mm is None and self.shows_anatomy and not self.is_stale

    def with_notes(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def as_volume(self) -> Self:
        """Return this pane marked as slices of a 3D volume, whose orientation in the fetus is arbitrary."""
        note = "Slices of a 3D volume are not measured: reslice it to a standard plane, and save that as a 2D image."
        return replace(self, shows_anatomy=False).with_notes(note)

    def crop(self, frame: np.ndarray) -> np.ndarray:
        """Return the pixels of `region`, with the `foreign` parts black. `[0, 0]` is the frame's `region[:2]`."""
        x0, y0, x1, y1 = self.region
        pixels = frame[y0 : y1 + 1, x0 : x1 + 1]
        if self.foreign:
            pixels = pixels.copy()
            for left, top, right, bottom in self.foreign:
                pixels[top - y0 : bottom - y0 + 1, left - x0 : right - x0 + 1] = 0
        return pixels


@dataclass(frozen=True)
class Scan:
    source: str
    shape: tuple[int, int]
    """Rows and columns."""
    frame_count: int
    panes: tuple[Pane, ...]
    decode_frames: Callable[[Iterable[int]], Iterator[np.ndarray | ScanError]] = field(repr=False, compare=False)
    """As `read_frames`, but yields the error of a damaged frame and continues."""
    study_uid: str | None = None
    instance_uid: str | None = None
    age_days: int | None = None
    """Gestational age on the day of the scan, where the file gives it."""
    tags: Tags = field(default_factory=dict, repr=False, compare=False)

    def read_frames(self, indices: Iterable[int]) -> Iterator[np.ndarray]:
        """Decode these frames one at a time, as uint8 grey (rows, columns) or RGB (rows, columns, 3)."""
        for frame in self.decode_frames(indices):
            if isinstance(frame, ScanError):
                raise frame
            yield frame

    def read_frames_or_blank(self, indices: Iterable[int]) -> Iterator[np.ndarray]:
        """As `read_frames`, with a black frame for each damaged one."""
        blank = None
        for frame in self.decode_frames(indices):
            if isinstance(frame, ScanError):
                blank = np.zeros_like(self.read_reference_frame()) if blank is None else blank
                yield blank.copy()
            else:
                yield frame

    def read_first_intact_frame(self) -> np.ndarray:
        return find_first_intact_frame(self.decode_frames(range(self.frame_count)))[1]

    def read_reference_frame(self) -> np.ndarray:
        """Return a frame that shows the screen's layout: the first intact one, or a later one if that is blank."""
        frame = self.read_first_intact_frame()
        if self.frame_count > 1 and _compute_lit_fraction(frame) < _MIN_LIT_FRACTION:
            later = self.decode_frames([self.frame_count // 2, self.frame_count - 1])
            return max([frame, *(one for one in later if not isinstance(one, ScanError))], key=_compute_lit_fraction)
        return frame

    def frame(self, index: int) -> np.ndarray:
        return next(self.read_frames([index]))
