"""Size limits, which are checked from a file's header before any pixel is decoded."""

from fetalsono.scans.scan import ScanError

MAX_FRAME_PIXELS = 25_000_000
MAX_FRAMES = 10_000
# For data that is loaded whole: a still image's file, a volume, a deflated DICOM file.
MAX_HELD_BYTES = 200_000_000


def check_size(rows: int, columns: int, frame_count: int = 1) -> None:
    if min(rows, columns, frame_count) < 1:
        raise ScanError(f"the image is empty: its header gives {frame_count} frames of {columns} x {rows} pixels")
    if rows * columns > MAX_FRAME_PIXELS:
        raise ScanError(f"too large: {columns} x {rows} pixels, and the limit is {MAX_FRAME_PIXELS:,} a frame")
    if frame_count > MAX_FRAMES:
        raise ScanError(f"too large: more than {MAX_FRAMES:,} frames")


def check_held_bytes(size_bytes: int) -> None:
    if size_bytes > MAX_HELD_BYTES:
        raise ScanError(f"too large: more than {MAX_HELD_BYTES // 10**6} MB would have to be held in memory")
