"""Plain lossy WebP, which has no alpha, orientation or animation. OpenCV reads it in half of Pillow's time."""

import struct
from pathlib import Path

import cv2
import numpy as np

from fetalsono.scans.frames import create_scan_from_decoder
from fetalsono.scans.limits import check_held_bytes, check_size
from fetalsono.scans.scan import Scan


def read_plain_webp(path: Path) -> Scan:
    check_held_bytes(path.stat().st_size)
    return create_scan_from_decoder(str(path), 1, lambda _: _decode(path.read_bytes()), None)


def _decode(stream: bytes) -> np.ndarray:
    columns, rows = (side & 0x3FFF for side in struct.unpack_from("<HH", stream, 26))  # RFC 6386, 9.1
    check_size(rows, columns)
    pixels = cv2.imdecode(np.frombuffer(stream, np.uint8), cv2.IMREAD_COLOR_RGB)
    if pixels is None:
        raise ValueError("the WebP data cannot be decoded")
    return pixels
