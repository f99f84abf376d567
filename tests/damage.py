"""Seeded damage to the bytes of a DICOM file."""

import random
import re

_PIXEL_DATA = re.compile(rb"\xe0\x7f\x10\x00|\x7f\xe0\x00\x10")
# Samples, frames, rows, columns and bits of the image; and each palette's size.
_SIZES = re.compile(rb"\x28\x00(?:[\x02\x08\x10\x11]\x00|[\x00\x01]\x01|[\x01-\x03]\x11)(?:US|IS|.\x00)..", re.DOTALL)
# The lengths of an item, and of an element that has four bytes for it.
_LENGTHS = re.compile(rb"\xfe\xff\x00\xe0|(?:OB|OW|SQ|UN)\x00\x00|\xe0\x7f\x10\x00(?!O)")
# What a decoder sizes its buffers by: JPEG's frame, table and scan headers, and JPEG 2000's image, style and tile.
_CODEC_HEADERS = re.compile(rb"\xff[\xc0-\xc4\xda\xf7\x51\x52\x5c\x90]\x00")


def cut_off(content, rng):
    del content[rng.randrange(rng.choice((_pixels_start(content), len(content)))) :]


def flipped_header(content, rng):
    _flip(content, rng, 128, _pixels_start(content))


def flipped_stream_start(content, rng):
    _flip(content, rng, start := _pixels_start(content), start + 300)


def flipped_pixels(content, rng):
    _flip(content, rng, _pixels_start(content), len(content))


def lying_length(content, rng):
    length = rng.choice((0, 1, 2**27, 2**31 - 2, 2**32 - 2, 2**32 - 1, rng.randrange(len(content))))
    _overwrite(content, rng, _LENGTHS, 0, length.to_bytes(4, "little"))


def lying_size(content, rng):
    _overwrite(
        content, rng, _SIZES, 0, rng.choice((b"\0\0", b"\1\0", b"\3\0", b"\x20\0", b"\0\x10", b"99", b"\xff\xff"))
    )


def lying_codec_header(content, rng):
    value = rng.choice((b"\0", b"\1", b"\xff", b"\0\0", b"\0\1", b"\0\4", b"\x7f\xff", b"\xff\xff"))
    _overwrite(content, rng, _CODEC_HEADERS, rng.randrange(rng.choice((12, 42))), value)


KINDS = (cut_off, flipped_header, flipped_stream_start, flipped_pixels, lying_length, lying_size, lying_codec_header)


def damaged(path, kind, seed):
    content = bytearray(path.read_bytes())
    kind(content, random.Random(f"{path.name} {kind.__name__} {seed}"))
    return bytes(content)


def _pixels_start(content):
    return _PIXEL_DATA.search(content).start()


def _flip(content, rng, start, end):
    for _ in range(rng.choice((1, 3, 10))):
        content[rng.randrange(start, min(end, len(content)))] ^= 1 << rng.randrange(8)


def _overwrite(content, rng, pattern, offset, value):
    if places := [match.end() for match in pattern.finditer(content[: _pixels_start(content) + 1000])]:
        start = rng.choice(places) + offset
        content[start : start + len(value)] = value
