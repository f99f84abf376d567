"""Strict decoding of 8-bit JPEG. Pillow and OpenCV silently fill a truncated stream with grey."""

import re

import numpy as np
import simplejpeg

from fetalsono.scans.codestreams import JpegHeader

# libjpeg's warnings about quirks of some scanners' encoders that lose no pixel.
_HARMLESS = re.compile(r"Invalid SOS parameters|unknown JFIF revision|\b\d{1,2} extraneous bytes")
# An Adobe segment with transform 0, which makes libjpeg take the three components for RGB and leave them unconverted.
_NO_COLOUR_TRANSFORM = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def decode_jpeg_samples(stream: bytes, header: JpegHeader) -> np.ndarray:
    """Return the components of a lossy or lossless stream as they are stored, with no colour conversion."""
    if header.component_count == 1:
        return decode_jpeg(stream, grey=True)
    bounds = [2, *(offset for span in header.application_spans for offset in span), len(stream)]
    segments = (stream[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True))
    return decode_jpeg(b"".join([stream[:2], _NO_COLOUR_TRANSFORM, *segments]), grey=False)


def decode_jpeg(stream: bytes, grey: bool) -> np.ndarray:
    """(rows, columns) if `grey`, or else RGB."""
    colourspace = "GRAY" if grey else "RGB"
    try:
        pixels = simplejpeg.decode_jpeg(stream, colourspace, strict=True)
    except ValueError as error:
        if not _HARMLESS.search(str(error)):
            raise
        pixels = simplejpeg.decode_jpeg(stream, colourspace, strict=False)
    return pixels[..., 0] if grey else pixels
