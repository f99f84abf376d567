"""Helpers of every reader: conversion to 8 bits, lazy decoding of frames, and error translation."""

import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import numpy as np

from fetalsono.geometry import Spacing
from fetalsono.scans.colours import check_not_misconverted, convert_to_rgb
from fetalsono.scans.scan import Pane, Scan, ScanError, find_first_intact_frame

Decode = Callable[[int], np.ndarray]


@contextmanager
def translate_errors(problem: str, quote_cause: bool = True) -> Iterator[None]:
    """Re-raise any exception as a `ScanError`. Warnings are suppressed, because they can quote a header's values."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except ScanError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise ScanError(f"cannot be read: {error.strerror.lower()}") from None
        cause = textwrap.shorten(str(error), 160) if quote_cause else ""
        raise ScanError(f"{problem} ({cause})" if cause else problem) from None


def to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Grey or RGB of any type to 0..255. Alpha, as a second or fourth channel, is laid over black."""
    if pixels.ndim == 3 and pixels.shape[2] in (2, 4):
        colour, alpha = np.atleast_3d(to_uint8(pixels[..., :-1]), to_uint8(pixels[..., -1]))
        pixels = ((colour.astype(np.uint16) * alpha + 127) // 255).astype(np.uint8)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    darkest, brightest = float(pixels.min()), float(pixels.max())
    if not np.isfinite(brightest - darkest):
        raise ScanError("some pixel values are not finite numbers")
    if darkest < 0:
        white = max(brightest, darkest + 1e-6)
    elif brightest <= 1 and pixels.dtype.kind in "fb":
        darkest, white = 0, 1
    else:
        # Headers overstate the depth: 16 bits often hold 8 or 12. The depth in use keeps the scanner's brightness.
        darkest, white = 0, 2.0 ** max(8, int(brightest).bit_length()) - 1
    return np.ascontiguousarray(np.rint((pixels.astype(np.float64) - darkest) * (255 / (white - darkest))), np.uint8)


def create_scan_from_decoder(source: str, frame_count: int, decode: Decode, spacing_mm: Spacing | None) -> Scan:
    """A scan of one pane. Its first intact frame is decoded now and cached, so a file with none fails here."""
    return create_scan_from_stream(source, frame_count, lambda: nullcontext(decode), spacing_mm)


def create_scan_from_stream(
    source: str,
    frame_count: int,
    open_decoder: Callable[[], AbstractContextManager[Decode]],
    spacing_mm: Spacing | None,
) -> Scan:
    """Create a scan from a format with sequential access. The file stays open during each `decode_frames`."""

    cache: dict[int, np.ndarray] = {}

    def decode_frames(indices: Iterable[int]) -> Iterator[np.ndarray | ScanError]:
        with ExitStack() as stack:
            decode = None
            for index in indices:
                if not 0 <= index < frame_count:
                    raise ScanError(f"there is no frame {index}: the frames run from 0 to {frame_count - 1}")
                if index in cache:
                    yield cache[index].copy()
                    continue
                frame: np.ndarray | ScanError
                try:
                    with translate_errors(
                        f"{f'frame {index}' if frame_count > 1 else 'the image'} is damaged or cut off"
                    ):
                        decode = decode or stack.enter_context(open_decoder())
                        # A converter may have saved YCbCr samples as RGB, in any format.
                        frame = convert_to_rgb(decode(int(index)))
                        check_not_misconverted(frame)
                except ScanError as error:
                    frame = error
                yield frame

    first_index, first = find_first_intact_frame(decode_frames(range(frame_count)))
    cache[first_index], shape = first, (first.shape[0], first.shape[1])
    return Scan(source, shape, frame_count, (Pane.whole(shape, spacing_mm),), decode_frames)
