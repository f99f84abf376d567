"""The true layout of uncompressed DICOM pixel data, whose header may misstate it.

Each row of an image resembles the next, so the true row stride is the lag at which the data differs least from itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np

from fetalsono.scans.colours import CLEARLY_SMOOTHER
from fetalsono.scans.pixel_data import PixelData
from fetalsono.scans.scan import ScanError

# These are not simple fractions of the data, which would be the black margins between frames.
_PROBE_POSITIONS = (0.236, 0.472, 0.618)
_PROBE_ROWS = 32


@dataclass(frozen=True)
class Layout:
    rows: int
    columns: int
    sample_count: int
    """Stored samples per pixel: 2 for YBR_FULL_422."""
    bits: int
    frame_count: int
    row_padding: int = 0
    frame_padding: int = 0
    """In bytes. The standard allows neither, but some writers pad to an even length."""
    may_be_planar: bool = True

    @property
    def row_bytes(self) -> int:
        return self.columns * self.sample_count * self.bits // 8 + self.row_padding

    @property
    def frame_bytes(self) -> int:
        return self.rows * self.row_bytes + self.frame_padding

    @property
    def row_lags(self) -> tuple[int, ...]:
        """The possible distances in bytes to the pixel below: colour data may be planar."""
        is_planar_possible = self.may_be_planar and self.sample_count == 3 and not self.row_padding
        return (self.row_bytes, self.row_bytes // 3) if is_planar_possible else (self.row_bytes,)


def infer_layout(data: PixelData, stated: Layout) -> Layout:
    """Return the layout nearest to `stated` that fits the length and content of `data`, or raise `ScanError`."""
    if stated.bits == 1:
        if (frame_count := min(data.length * 8 // (stated.rows * stated.columns), stated.frame_count)) < 1:
            raise ScanError("cut off: PixelData holds no complete frame")
        return replace(stated, frame_count=frame_count)
    expected_bytes = stated.frame_bytes * stated.frame_count
    candidates = list(_generate_candidates(stated, data.length))
    lags = {lag for layout in candidates for lag in layout.row_lags}
    if not 0 <= data.length - expected_bytes <= 1:
        # Data with wider pixels than stated also fits a whole number of frames, and would decode as stripes.
        lags |= {stated.row_bytes * factor for factor in (2, 3, 4)}
    roughness = _measure_roughness(data, lags, stated.bits)
    least_roughness = min(roughness.values(), default=0)
    for layout in candidates:
        if CLEARLY_SMOOTHER * min(roughness[lag] for lag in layout.row_lags) <= least_roughness:
            return layout
    if data.length < expected_bytes:
        raise ScanError(f"cut off: PixelData holds {data.length:,} of {expected_bytes:,} bytes")
    raise ScanError(f"the header describes {expected_bytes:,} bytes, but PixelData holds {data.length:,}")


def _generate_candidates(stated: Layout, length: int) -> Iterator[Layout]:
    """Yield the layouts that fit `length` bytes, the likeliest first."""
    variants = []
    for sample_count, (rows, columns) in product(
        dict.fromkeys((stated.sample_count, 3, 1) + (2,) * (stated.sample_count > 1 and stated.columns % 2 == 0)),
        ((stated.rows, stated.columns), (stated.columns, stated.rows)),
    ):
        # Under a grey header, three planes are likelier to be three frames.
        may_be_planar = stated.sample_count > 1
        layout = replace(stated, rows=rows, columns=columns, sample_count=sample_count, may_be_planar=may_be_planar)
        variants += [layout, replace(layout, frame_padding=layout.frame_bytes % 2)]
        variants += [replace(layout, row_padding=-layout.row_bytes % alignment) for alignment in (2, 4)]
    # The element as a whole is padded to an even length.
    exact = [layout for layout in variants if 0 <= length - layout.frame_bytes * layout.frame_count <= 1]
    yield from exact
    if variants[0] in exact:
        return
    for layout in variants[:2]:
        frame_count, excess_bytes = divmod(length, layout.frame_bytes)
        if frame_count and excess_bytes <= frame_count * layout.frame_bytes % 2:
            yield replace(layout, frame_count=frame_count)
    frame_count, excess_bytes = divmod(length, stated.frame_bytes)
    is_truncated = 0 < frame_count < stated.frame_count
    if is_truncated or (frame_count == stated.frame_count and excess_bytes < stated.frame_bytes // 8):
        yield replace(stated, frame_count=frame_count)


def _measure_roughness(data: PixelData, lags: set[int], bits: int) -> dict[int, float]:
    """Return, for each lag in bytes, the summed absolute difference of samples that far apart, in a few probes."""
    roughness, item_bytes = dict.fromkeys(lags, 0.0), bits // 8
    max_lag = max(lags, default=0)
    probe_bytes = min(_PROBE_ROWS * max_lag, data.length) // item_bytes * item_bytes
    if len(lags) < 2 or probe_bytes < 2 * max_lag:
        return roughness
    with data.open() as file:
        for position in _PROBE_POSITIONS:
            file.seek(data.offset + int(position * (data.length - probe_bytes)) // item_bytes * item_bytes)
            samples = np.frombuffer(file.read(probe_bytes), {1: "u1", 2: "<u2", 4: "<i4"}[item_bytes])
            count = len(samples) - max_lag // item_bytes
            for lag in lags:
                roughness[lag] += cv2.norm(samples[:count], samples[lag // item_bytes :][:count], cv2.NORM_L1)
    return roughness
