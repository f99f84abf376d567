"""NRRD, including 3D Slicer's sequences (teem.sourceforge.net/nrrd/format.html).

ITK reads a sequence's frames as channels, cannot read a colour sequence, and cannot be imported inside Slicer.
"""

import bz2
import gzip
import math
import os
import re
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import numpy as np

from fetalsono.scans.arrays import read_voxels
from fetalsono.scans.frames import translate_errors
from fetalsono.scans.limits import check_held_bytes, check_size
from fetalsono.scans.scan import Scan, ScanError

_DAMAGED = "the volume is damaged or cut off"
_MAX_HEADER_BYTES = 10_000_000
_MAX_CHANNELS = 4
_MAX_TEXT_BYTES_PER_VALUE = 32
_DTYPE_PATTERNS = {
    "u1": r"uchar|unsigned char|uint8(_t)?",
    "i1": r"signed char|int8(_t)?",
    "u2": r"ushort|unsigned short( int)?|uint16(_t)?",
    "i2": r"(signed )?short( int)?|int16(_t)?",
    "u4": r"uint|unsigned int|uint32(_t)?",
    "i4": r"(signed )?int|int32(_t)?",
    "u8": r"ulonglong|unsigned long long( int)?|uint64(_t)?",
    "i8": r"longlong|(signed )?long long( int)?|int64(_t)?",
    "f4": r"float",
    "f8": r"double",
}
_TIME_NAMES = ("time", "frame", "t", "s", "sec", "ms", "msec")

Fields = dict[str, str]


class _Axis(NamedTuple):
    role: Literal["space", "time", "channel"]
    size: int
    spacing: float
    unit: str


def read_nrrd(path: Path) -> Scan:
    with translate_errors(_DAMAGED, quote_cause=False), path.open("rb") as file:
        fields = _read_fields(file)
        axes = _parse_axes(fields, path)
        # A single slice may be stored along any axis.
        spatial, temporal, channel = (
            [index for index, axis in enumerate(axes) if axis.role == role and axis.size != 1]
            for role in ("space", "time", "channel")
        )
        sizes = [axis.size for axis in axes]
        channel_count = math.prod(sizes[index] for index in channel)
        if len(spatial) not in (2, 3) or channel_count > _MAX_CHANNELS:
            raise ScanError(f"a volume of size {sizes} is not an image or a loop")
        x, y = axes[spatial[0]], axes[spatial[1]]
        frame_count = math.prod(sizes[index] for index in (*spatial[2:], *temporal))
        check_size(y.size, x.size, frame_count)
        voxels = _read_values(file, fields, path, math.prod(sizes)).reshape(sizes, order="F")
        voxels = np.moveaxis(voxels, [spatial[1], spatial[0], *channel], range(-2 - len(channel), 0))
    frames = voxels.reshape(frame_count, y.size, x.size, channel_count)
    spacing_mm = (x.spacing, y.spacing) if _is_in_millimetres(axes) else None
    return read_voxels(frames, str(path), spacing_mm, is_volume=len(spatial) > 2)


def has_millimetre_units(path: Path) -> bool:
    """Return False for an NRRD file with a spatial axis in another unit: Slicer takes any unit for millimetres."""
    with translate_errors(_DAMAGED, quote_cause=False), path.open("rb") as file:
        is_nrrd = file.peek(4).startswith(b"NRRD")
        return not is_nrrd or _is_in_millimetres(_parse_axes(_read_fields(file), path))


def _is_in_millimetres(axes: list[_Axis]) -> bool:
    return all(axis.unit in ("", "mm") for axis in axes if axis.role == "space" and axis.size != 1)


def _read_fields(file: BinaryIO) -> Fields:
    """Read the header's fields and key/value pairs, with names in lower case and without spaces."""
    fields = {}
    while line := file.readline(_MAX_HEADER_BYTES).decode("latin-1").strip():
        if file.tell() > _MAX_HEADER_BYTES:
            raise ScanError(_DAMAGED)
        name, _, value = line.partition(":")
        fields[name.lower().replace(" ", "")] = value.removeprefix("=").strip()
    return fields


def _parse_axes(fields: Fields, path: Path) -> list[_Axis]:
    def get_item(name: str, index: int) -> str:
        items = re.findall(r'"[^"]*"|\([^)]*\)|\S+', fields.get(name, ""))
        return items[index].strip('"').lower() if index < len(items) else ""

    sizes, axes = list(map(int, fields["sizes"].split())), []
    for index, size in enumerate(sizes):
        kind, direction, unit = (get_item(name, index) for name in ("kinds", "spacedirections", "units"))
        spacing = abs(float(get_item("spacings", index) or "nan"))
        if direction.startswith("("):
            components = [abs(float(text)) for text in direction.strip("()").split(",")]
            spacing, unit = math.hypot(*components), get_item("spaceunits", int(np.argmax(components))) or unit
        is_sequence = f"axis{index}indextype" in fields or (kind == "list" and ".seq." in path.name.lower())
        is_unspecified = kind in ("", "???", "none")
        may_be_channel = size <= _MAX_CHANNELS and len(sizes) > 2
        if is_sequence or any(name in _TIME_NAMES for name in (kind, unit, get_item("labels", index))):
            axes.append(_Axis("time", size, spacing, unit))
        elif kind == "list" or (is_unspecified and direction == "none"):
            axes.append(_Axis("channel" if may_be_channel and index == 0 else "time", size, spacing, unit))
        elif kind in ("domain", "space") or (is_unspecified and not (may_be_channel and index == 0)):
            axes.append(_Axis("space", size, spacing, unit))
        else:
            axes.append(_Axis("channel", size, spacing, unit))
    return axes


def _read_values(file: BinaryIO, fields: Fields, path: Path, value_count: int) -> np.ndarray:
    code = next(code for code, pattern in _DTYPE_PATTERNS.items() if re.fullmatch(pattern, fields["type"].lower()))
    dtype = np.dtype((">" if fields.get("endian") == "big" else "<") + code)
    check_held_bytes(value_count * dtype.itemsize)
    if "datafile" not in fields:
        return _decode_values(file, fields, dtype, value_count)
    data_path = path.parent / os.fsdecode(fields["datafile"].encode("latin-1"))
    if not data_path.is_file():
        raise ScanError("the header's 'data file' field does not name one existing file")
    with data_path.open("rb") as data_file:
        return _decode_values(data_file, fields, dtype, value_count)


def _decode_values(file: BinaryIO, fields: Fields, dtype: np.dtype, value_count: int) -> np.ndarray:
    encoding, byte_count = fields["encoding"].lower(), value_count * dtype.itemsize
    for _ in range(int(fields.get("lineskip", 0))):
        if not file.readline(_MAX_HEADER_BYTES):
            raise ScanError(_DAMAGED)
    if encoding in ("ascii", "text", "txt"):
        text = file.read(value_count * _MAX_TEXT_BYTES_PER_VALUE)
        return np.fromstring(text, dtype.newbyteorder("="), sep=" ")[:value_count]
    if encoding not in ("raw", "gz", "gzip", "bz2", "bzip2"):
        raise ScanError("the NRRD encoding is not raw, gzip, bzip2 or text")
    stream = file if encoding == "raw" else gzip.open(file) if encoding.startswith("gz") else bz2.open(file)  # noqa: SIM115
    if (skip_bytes := int(fields.get("byteskip", 0))) < 0:
        stream.seek(-byte_count, os.SEEK_END)
    else:
        check_held_bytes(skip_bytes)
        stream.seek(skip_bytes, os.SEEK_CUR)
    # Reading past the end makes the decompressor verify its checksum.
    return np.frombuffer(stream.read(byte_count + 1), dtype, value_count)
