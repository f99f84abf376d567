"""DICOM pixel data to 8-bit grey or RGB, one frame at a time, so that a long loop is never held whole."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_color_lut, as_pixel_options, get_decoder

from fetalsono.scans.codestreams import parse_jpeg_2000_shape, parse_jpeg_header
from fetalsono.scans.colours import convert_to_rgb, restore_polarity, restore_sample_order
from fetalsono.scans.frames import to_uint8
from fetalsono.scans.jpeg import decode_jpeg_samples
from fetalsono.scans.limits import check_size
from fetalsono.scans.native_layout import Layout, infer_layout
from fetalsono.scans.pixel_data import END_OF_IMAGE, PixelData, find_frame_fragments, read_fragments
from fetalsono.scans.scan import ScanError

_JPEG_FAMILY = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)
_READABLE = (*uid.UncompressedTransferSyntaxes, uid.RLELossless, *_JPEG_FAMILY)
_GREY = ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR")
_YBR = ("YBR_FULL", "YBR_FULL_422")
_COLOUR = ("RGB", *_YBR, "YBR_ICT", "YBR_RCT")
_REQUIRED = ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "PhotometricInterpretation")
# Zeros at the end of a stream are padding or lost data, but for these few, which may be its last codes.
_MAX_FINAL_ZEROS = 4
_FILLER = b"\x55" * 16

Decoded = tuple[np.ndarray, bool]
"""Stored samples, and whether they are said to be YCbCr."""


class FrameDecoder:
    """Finds the frames in the data, which the header may misdescribe, and then decodes any frame by its index."""

    def __init__(self, dataset: Dataset, syntax: uid.UID, data: PixelData) -> None:
        if syntax not in _READABLE:
            raise ScanError(f"the transfer syntax {_describe_syntax(syntax)} is not supported")
        if missing := [keyword for keyword in _REQUIRED if not dataset.get(keyword)]:
            raise ScanError(f"the DICOM header is damaged: it has no {', '.join(missing)}")
        self._syntax, self._data = syntax, data
        self._options = {"bits_stored": dataset.BitsAllocated, "pixel_representation": 0} | as_pixel_options(
            dataset, pixel_keyword="PixelData", pixel_vr=data.vr
        )
        is_planar = dataset.get("PlanarConfiguration") == 1 and not syntax.is_encapsulated
        self._options["planar_configuration"] = int(is_planar)
        self._options.pop("extended_offsets", None)
        self._shape = (dataset.Rows, dataset.Columns)
        self._photometric = dataset.PhotometricInterpretation
        self.stated_frame_count = max(int(self._options["number_of_frames"]), 1)
        check_size(*self._shape, self.stated_frame_count)
        if self._photometric not in (*_GREY, *_COLOUR) or dataset.SamplesPerPixel not in (1, 3):
            raise ScanError("its PhotometricInterpretation and SamplesPerPixel are not grey, palette, RGB or full YBR")
        if dataset.BitsAllocated not in (1, 8, 16, 32):
            raise ScanError(f"BitsAllocated of {dataset.BitsAllocated} is not supported")
        if syntax.is_encapsulated:
            self._fragments = find_frame_fragments(data, self.stated_frame_count, syntax in _JPEG_FAMILY)
            self.frame_count = len(self._fragments)
        else:
            sample_count = 2 if self._photometric == "YBR_FULL_422" else dataset.SamplesPerPixel
            stated = Layout(*self._shape, sample_count, dataset.BitsAllocated, self.stated_frame_count)
            self._layout = infer_layout(data, stated)
            self.frame_count = self._layout.frame_count
        check_size(*self._shape, self.frame_count)
        self._palette = _build_palette(dataset, syntax) if self._photometric == "PALETTE COLOR" else None
        # A secondary capture may be a scan of a printed page, which is white.
        self._has_black_background = "Ultrasound" in uid.UID(dataset.get("SOPClassUID") or "").name

    def __call__(self, index: int) -> np.ndarray:
        with self._data.open() as file:
            if self._syntax.is_encapsulated:
                return self._convert_for_display(*self._decompress(read_fragments(file, self._fragments[index])))
            return self._convert_for_display(*self._read_native(file, index))

    def _read_native(self, file: BinaryIO, index: int) -> Decoded:
        layout = self._layout
        options = {"rows": layout.rows, "columns": layout.columns, **self._get_sample_options(layout.sample_count)}
        if not layout.row_padding and not layout.frame_padding:
            file.seek(self._data.offset)
            return self._decode(file, index, number_of_frames=self.frame_count, **options)
        file.seek(self._data.offset + index * layout.frame_bytes)
        rows = np.frombuffer(file.read(layout.rows * layout.row_bytes), np.uint8).reshape(layout.rows, -1)
        return self._decode(rows[:, : replace(layout, row_padding=0).row_bytes].tobytes(), **options)

    def _get_sample_options(self, sample_count: int) -> dict[str, Any]:
        """Return pydicom's options for data that really holds `sample_count` samples per pixel."""
        if sample_count == 1:
            return {"samples_per_pixel": 1, "photometric_interpretation": "MONOCHROME2"}
        if sample_count == 2:
            return {"samples_per_pixel": 3, "photometric_interpretation": "YBR_FULL_422", "planar_configuration": 0}
        photometric = "YBR_FULL" if self._photometric in _YBR else "RGB"
        return {"samples_per_pixel": 3, "photometric_interpretation": photometric}

    def _decompress(self, stream: bytes) -> Decoded:
        if self._syntax not in _JPEG_FAMILY:
            return self._decode(encapsulate([stream]), **self._get_sample_options(self._options["samples_per_pixel"]))
        is_jpeg_2000 = self._syntax in uid.JPEG2000TransferSyntaxes
        decode = self._decode_jpeg_2000 if is_jpeg_2000 else self._decode_jpeg
        if END_OF_IMAGE in stream.rstrip(b"\x00\xff")[-16:]:
            return decode(stream)
        shortest = len(stream.rstrip(b"\x00"))
        longest = min(shortest + _MAX_FINAL_ZEROS, len(stream))
        if self._syntax in uid.JPEGTransferSyntaxes:
            return _decode_unterminated_jpeg(decode, stream[:longest])
        # These decoders reject a stream with a byte too many or too few.
        for length in range(shortest, longest):
            with suppress(RuntimeError):
                return decode(stream[:length] + END_OF_IMAGE)
        return decode(stream[:longest] + END_OF_IMAGE)

    def _decode_jpeg_2000(self, stream: bytes) -> Decoded:
        *shape, component_count = parse_jpeg_2000_shape(stream)
        self._check_stream_shape(tuple(shape))
        return self._decode(encapsulate([stream]), **self._get_sample_options(component_count))

    def _decode_jpeg(self, stream: bytes) -> Decoded:
        header = parse_jpeg_header(stream)
        self._check_stream_shape(header.shape)
        options = self._get_sample_options(header.component_count)
        if self._syntax in uid.JPEGLSTransferSyntaxes:
            return self._decode(encapsulate([stream]), decoding_plugin="pyjpegls", **options)
        if header.precision == 8:
            return decode_jpeg_samples(stream, header), header.is_ybr(self._photometric in _YBR)
        if "pylibjpeg" not in get_decoder(self._syntax).available_plugins:
            cause = f"{header.precision}-bit JPEG needs a decoder under the GPL"
            raise ScanError(f"{cause}: install FetalSono with its jpeg12 extra")
        return self._decode(encapsulate([stream]), decoding_plugin="pylibjpeg", **options)

    def _check_stream_shape(self, shape: tuple[int, ...]) -> None:
        if shape != self._shape:
            raise ValueError("its compressed data is of another size than Rows and Columns give")

    def _decode(self, source: BinaryIO | bytes, index: int = 0, **overrides: Any) -> Decoded:
        options: dict[str, Any] = self._options | {"number_of_frames": 1} | overrides
        pixels, properties = get_decoder(self._syntax).as_array(source, index=index, raw=True, **options)
        return pixels, properties["photometric_interpretation"] in _YBR

    def _convert_for_display(self, stored: np.ndarray, is_ybr: bool) -> np.ndarray:
        if self._palette is not None and stored.ndim == 2:
            return self._palette.take(stored, axis=0, mode="clip")
        if (bits := self._options["bits_stored"]) < 8:
            stored = stored / (2**bits - 1)
        pixels = to_uint8(stored)
        if pixels.ndim == 3:
            return convert_to_rgb(restore_sample_order(pixels), is_ybr)
        pixels = 255 - pixels if self._photometric == "MONOCHROME1" else pixels
        return restore_polarity(pixels) if self._has_black_background else pixels


def _decode_unterminated_jpeg(decode: Callable[[bytes], Decoded], stream: bytes) -> Decoded:
    """libjpeg pads a truncated stream. The stream is complete only if appended filler changes no pixel."""
    decoded = decode(stream + END_OF_IMAGE)
    if not np.array_equal(decoded[0], decode(stream.removesuffix(b"\xff") + _FILLER + END_OF_IMAGE)[0]):
        raise ValueError("its compressed data stops early")
    return decoded


def _build_palette(dataset: Dataset, syntax: uid.UID) -> np.ndarray:
    """Return the RGB of every stored value, computed once for all frames."""
    colours = apply_color_lut(np.arange(2 ** min(dataset.BitsAllocated, 16)), dataset)[:, :3]
    # pydicom reads a plain table in the machine's byte order, whatever the file's.
    if not syntax.is_little_endian and "RedPaletteColorLookupTableData" in dataset:
        colours = colours.byteswap()
    return to_uint8(colours)


def _describe_syntax(syntax: uid.UID) -> str:
    if not syntax.is_valid:
        return "of this damaged header"
    # pydicom does not know JPEG XL by name.
    name = "JPEG XL" if syntax in (f"1.2.840.10008.1.2.4.{last}" for last in (110, 111, 112)) else syntax.name
    return syntax if name == syntax else f"{name} ({syntax})"
