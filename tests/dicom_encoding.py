"""Encoders for the pixel data of test data sets."""

import io

import numpy as np
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

LOSSLESS = [uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless]


def encode_dataset(dataset, syntax):
    if syntax == uid.JPEGBaseline8Bit:
        frames = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
        return set_streams(dataset, [encode_jpeg(frame) for frame in frames], syntax)
    if syntax.is_compressed:
        dataset.compress(syntax, generate_instance_uid=False)
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def set_streams(dataset, streams, syntax=uid.JPEGBaseline8Bit, **options):
    dataset.PixelData = encapsulate(streams, **options)
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def encode_jpeg(pixels, **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=98, **options)
    return buffer.getvalue()


def encode_lossless_jpeg(pixels, precision=8, application_segment=b""):
    """T.81 annex H with predictor 1, and a five-bit Huffman code for each category of difference."""
    samples = np.atleast_3d(pixels).astype(int)
    rows, columns, count = samples.shape
    predictions = np.roll(samples, 1, axis=1)
    predictions[1:, 0], predictions[0, 0] = samples[:-1, 0], 2 ** (precision - 1)
    bits = ""
    for difference in (samples - predictions).ravel().tolist():
        size = abs(difference).bit_length()
        bits += f"{size:05b}" + (f"{(difference - (difference < 0)) % 2**size:0{size}b}" if size else "")
    bits += "1" * (-len(bits) % 8)
    ids = range(1, count + 1)
    segments = {
        0xC3: bytes([precision, *rows.to_bytes(2), *columns.to_bytes(2), count, *(n for i in ids for n in (i, 17, 0))]),
        0xC4: bytes([0, 0, 0, 0, 0, 17, *[0] * 11, *range(17)]),
        0xDA: bytes([count, *(n for i in ids for n in (i, 0)), 1, 0, 0]),
    }
    header = b"".join(bytes([0xFF, code]) + (len(body) + 2).to_bytes(2) + body for code, body in segments.items())
    data = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\x00")
    return b"\xff\xd8" + application_segment + header + data + b"\xff\xd9"
