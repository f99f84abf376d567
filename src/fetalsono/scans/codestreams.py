"""Header parsers for compressed frames. The size is validated first, because the decoders allocate it unchecked."""

import math
import re
import struct
from typing import NamedTuple

_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
# T.81 table B.1, and T.87 for JPEG-LS. The three that are left out begin tables.
_START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_LOSSLESS, _APP0, _APP14 = 0xC3, 0xE0, 0xEE
_NUMBER_OF_LINES = b"\xff\xdc\x00\x04"
_JPEG_2000_SIZE = b"\xff\x4f\xff\x51"
# OpenJPEG takes some 15 kB for each tile before it reads any.
_MAX_TILES, _MAX_COMPONENTS = 4096, 4


class JpegHeader(NamedTuple):
    shape: tuple[int, int]
    precision: int
    component_ids: bytes
    is_lossless: bool
    has_jfif_marker: bool
    adobe_transform: int | None
    application_spans: list[tuple[int, int]]
    """The start and end of each JFIF or Adobe segment."""

    @property
    def component_count(self) -> int:
        return len(self.component_ids)

    def is_ybr(self, default: bool) -> bool:
        """Return whether the stream's markers declare YCbCr, or `default` if they declare no colour space."""
        if self.component_ids.upper() == b"RGB":
            return False
        if self.adobe_transform is not None:
            return self.adobe_transform != 0
        return default or (self.has_jfif_marker and not self.is_lossless)


def parse_jpeg_header(stream: bytes) -> JpegHeader:
    """Parse the header of a JPEG or JPEG-LS `stream`. Raises `ValueError` if it is invalid."""
    position, has_jfif_marker, adobe_transform, spans = 0, False, None, list[tuple[int, int]]()
    while marker := _MARKER.search(stream, position):
        code, start = marker[0][1], marker.end() + 2
        position = marker.end() + int.from_bytes(stream[marker.end() : start])
        if code in _START_OF_FRAME:
            precision, rows, columns, components = struct.unpack_from(">BHHB", stream, start)
            if not rows and _NUMBER_OF_LINES in stream:  # T.81 B.2.5: they may be counted after the first scan.
                rows = int.from_bytes(stream.partition(_NUMBER_OF_LINES)[2][:2])
            _check_counts(components)
            ids = stream[start + 6 : start + 6 + 3 * components : 3]
            return JpegHeader(
                (rows, columns), precision, ids, code == _LOSSLESS, has_jfif_marker, adobe_transform, spans
            )
        if code == _APP0 and stream.startswith(b"JFIF", start):
            has_jfif_marker = True
            spans.append((marker.start(), position))
        elif code == _APP14 and stream.startswith(b"Adobe", start):
            adobe_transform = int.from_bytes(stream[start + 11 : start + 12])
            spans.append((marker.start(), position))
    raise ValueError("its compressed data has no header")


def parse_jpeg_2000_shape(stream: bytes) -> tuple[int, int, int]:
    """Rows, columns and components of JPEG 2000 (T.800 A.5.1), bare or in its file format."""
    if (start := stream.find(_JPEG_2000_SIZE)) < 0:
        raise ValueError("its compressed data has no header")
    x1, y1, x0, y0, tile_x, tile_y, tiles_x0, tiles_y0, components = struct.unpack_from(">8IH", stream, start + 8)
    _check_counts(components, math.ceil((x1 - tiles_x0) / (tile_x or 1)) * math.ceil((y1 - tiles_y0) / (tile_y or 1)))
    return y1 - y0, x1 - x0, components


def _check_counts(components: int, tiles: int = 1) -> None:
    if components > _MAX_COMPONENTS:
        raise ValueError(f"its compressed data claims {components:,} colour channels")
    if tiles > _MAX_TILES:
        raise ValueError(f"its compressed data claims {tiles:,} tiles, and the limit is {_MAX_TILES:,}")
