"""The location of a DICOM file's pixel data, and of the compressed frames in it (PS3.5 A.4)."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from fetalsono.scans.limits import MAX_FRAMES, check_held_bytes
from fetalsono.scans.scan import ScanError

END_OF_IMAGE = b"\xff\xd9"
_ITEM_TAG, _SEQUENCE_DELIMITER = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
_ITEM_HEADER_BYTES = 8
# JPEG and JPEG-LS; a JPEG 2000 codestream; its file format.
_START_OF_IMAGE = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\x00\x00\x00\x0cjP  ")
_MAX_FRAGMENTS = 100 * MAX_FRAMES


@dataclass(frozen=True)
class PixelData:
    """Where the value of (7FE0,0010) lies, in a file or in memory."""

    open: Callable[[], BinaryIO]
    offset: int
    length: int
    """Bytes that are really there, whatever the element claims."""
    vr: str


class Fragment(NamedTuple):
    offset: int
    length: int
    has_start_marker: bool
    has_end_marker: bool


def find_frame_fragments(data: PixelData, stated_count: int, has_markers: bool) -> list[list[Fragment]]:
    """Return each frame's fragments, by the data and not by `stated_count`. Without markers (RLE), a frame is one."""
    with data.open() as file:
        file.seek(data.offset)
        tag, table_bytes = struct.unpack("<4sI", file.read(_ITEM_HEADER_BYTES))
        if tag != _ITEM_TAG or table_bytes > data.length:
            raise ScanError("cut off or damaged: PixelData does not begin with an offset table")
        first_offset = data.offset + _ITEM_HEADER_BYTES + table_bytes
        table = struct.iter_unpack("<I", file.read(min(table_bytes // 4, MAX_FRAMES) * 4))
        frame_offsets = sorted(first_offset + offset for (offset,) in table)
        fragments = list(_iterate_fragments(file, first_offset, data.offset + data.length, frame_offsets))
    if not fragments:
        raise ScanError("cut off: PixelData holds no complete frame")
    if not has_markers or (len(fragments) == stated_count and fragments[0].has_end_marker):
        return [[fragment] for fragment in fragments]
    frames: list[list[Fragment]] = []
    listed_offsets = {offset + _ITEM_HEADER_BYTES for offset in frame_offsets}
    for fragment in fragments:
        is_start = fragment.has_start_marker or fragment.offset in listed_offsets
        if is_start or not frames or frames[-1][-1].has_end_marker:
            frames.append([])
        frames[-1].append(fragment)
    return frames


def read_fragments(file: BinaryIO, fragments: list[Fragment]) -> bytes:
    check_held_bytes(sum(fragment.length for fragment in fragments))
    parts = []
    for fragment in fragments:
        file.seek(fragment.offset)
        parts.append(file.read(fragment.length))
    return b"".join(parts)


def _iterate_fragments(file: BinaryIO, offset: int, end: int, frame_offsets: list[int]) -> Iterator[Fragment]:
    """After a damaged item header, yield an empty fragment and resume at the next of `frame_offsets`."""
    resume_offsets = iter(frame_offsets)
    for _ in range(_MAX_FRAGMENTS):
        file.seek(offset)
        head = file.read(2 * _ITEM_HEADER_BYTES)
        if offset + _ITEM_HEADER_BYTES > end or head.startswith(_SEQUENCE_DELIMITER):
            return
        start, length = offset + _ITEM_HEADER_BYTES, int.from_bytes(head[4:8], "little")
        if head.startswith(_ITEM_TAG) and start + length <= end:
            file.seek(start + max(length - 4, 0))
            has_end_marker = END_OF_IMAGE in file.read(min(length, 4))
            if length:
                yield Fragment(start, length, head[_ITEM_HEADER_BYTES:].startswith(_START_OF_IMAGE), has_end_marker)
            offset = start + length
        elif offset := next((later for later in resume_offsets if start < later < end), 0):
            yield Fragment(start, 0, has_start_marker=False, has_end_marker=True)
        else:
            return
    raise ScanError(f"too large: more than {_MAX_FRAGMENTS:,} fragments in PixelData")
