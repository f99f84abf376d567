import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from fetalsono.scans import NotAScanError, Pane, ScanError, read_scan

FORMATS = ["png", "jpeg", "webp", "tiff", "bmp"]


def save_image(path, pixels, file_format, **options):
    quality = {"jpeg": {"quality": 98}, "webp": {"lossless": True}}.get(file_format, {})
    Image.fromarray(pixels).save(path, file_format, **quality, **options)
    return path


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_picture_is_read_as_rgb_whatever_its_name(tmp_path, speckle, file_format):
    rgb = np.dstack([speckle, speckle // 2, speckle // 4])
    scan = read_scan(save_image(tmp_path / "picture", rgb, file_format))
    assert (scan.shape, scan.frame_count, scan.panes) == ((120, 160), 1, (Pane((0, 0, 159, 119), None),))
    assert np.abs(scan.frame(0) - rgb.astype(int)).mean() <= (3 if file_format == "jpeg" else 0)


@pytest.mark.parametrize("file_format", ["png", "tiff"])
def test_sixteen_bit_grey_is_scaled_and_not_clipped(tmp_path, speckle, file_format):
    path = save_image(tmp_path / "deep", speckle.astype(np.uint16) * 257, file_format)
    np.testing.assert_array_equal(read_scan(path).frame(0), speckle)


def test_a_palette_gives_colours_and_not_indices(tmp_path, speckle):
    image = Image.fromarray(speckle).convert("RGB").quantize(16)
    image.save(tmp_path / "indexed.png")
    np.testing.assert_array_equal(read_scan(tmp_path / "indexed.png").frame(0), image.convert("RGB"))


@pytest.mark.parametrize("channels", [1, 3])
def test_what_is_transparent_is_black(tmp_path, speckle, channels):
    alpha = np.where(np.arange(160) < 80, 0, 255).astype(np.uint8) * np.ones_like(speckle)
    frame = read_scan(save_image(tmp_path / "a.png", np.dstack([speckle] * channels + [alpha]), "png")).frame(0)
    np.testing.assert_array_equal(np.atleast_3d(frame)[..., 0], np.where(alpha, speckle, 0))


@pytest.mark.parametrize("file_format", ["png", "jpeg", "webp", "tiff"])
@pytest.mark.parametrize("orientation", [2, 3, 6])
def test_exif_orientation_is_applied_once(tmp_path, speckle, file_format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save_image(tmp_path / "turned", speckle, file_format, exif=exif)
    expected = {2: speckle[:, ::-1], 3: speckle[::-1, ::-1], 6: np.rot90(speckle, -1)}[orientation]
    scan = read_scan(path)
    assert scan.shape == expected.shape
    assert np.abs(np.atleast_3d(scan.frame(0))[..., 0] - expected.astype(int)).mean() < 2


@pytest.mark.parametrize("file_format", ["tiff", "webp", "png"])
def test_pages_are_the_frames_of_a_loop(tmp_path, speckle, file_format):
    more = [ImageOps.flip(Image.fromarray(speckle)), ImageOps.mirror(Image.fromarray(speckle))]
    scan = read_scan(save_image(tmp_path / "loop", speckle, file_format, save_all=True, append_images=more))
    assert scan.frame_count == 3
    frames = [np.atleast_3d(frame)[..., 0] for frame in scan.read_frames([2, 1])]
    np.testing.assert_array_equal(frames, [speckle[:, ::-1], speckle[::-1]])


def test_pages_of_different_sizes_cannot_share_a_spacing(tmp_path, speckle):
    path = save_image(tmp_path / "pages", speckle, "tiff", save_all=True, append_images=[Image.new("L", (50, 50))])
    with pytest.raises(ScanError, match="differ in size"):
        read_scan(path)


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("kept", [0.002, 0.5, 0.97])
@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
def test_a_cut_off_picture_is_an_error(tmp_path, speckle, file_format, kept, ending):
    path = save_image(tmp_path / "cut", speckle, file_format)
    whole = path.read_bytes()
    path.write_bytes(whole[: int(kept * len(whole))] + ending)
    with pytest.raises(ScanError, match="damaged") as caught:
        read_scan(path)
    assert not isinstance(caught.value, NotAScanError)


def test_lossy_webp_is_read_whole_or_not_at_all(tmp_path, speckle):
    path = tmp_path / "lossy.webp"
    Image.fromarray(np.dstack([speckle, speckle // 2, speckle // 4])).save(path)
    with Image.open(path) as expected:
        np.testing.assert_array_equal(read_scan(path).frame(0), expected)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ScanError, match="cut off"):
        read_scan(path)


def test_a_jpeg_with_a_little_padding_before_its_end_is_read(tmp_path, speckle):
    path = save_image(tmp_path / "padded.jpg", speckle, "jpeg")
    expected = read_scan(path).frame(0)
    path.write_bytes(path.read_bytes()[:-2] + bytes(24) + b"\xff\xd9")
    np.testing.assert_array_equal(read_scan(path).frame(0), expected)


def test_an_absurd_size_is_refused_from_the_header(tmp_path, speckle):
    path = save_image(tmp_path / "huge.png", speckle, "png")
    whole = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 60000, 60000) + whole[24:29]
    path.write_bytes(whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:])
    with pytest.raises(ScanError, match="too large: 60000 x 60000"):
        read_scan(path)


@pytest.mark.parametrize(
    ("shape", "frame_count", "frame_shape"),
    [
        ((40, 50), 1, (40, 50)),
        ((40, 50, 1), 1, (40, 50)),
        ((40, 50, 4), 1, (40, 50, 3)),
        ((3, 40, 50), 3, (40, 50)),
        ((5, 40, 50, 3), 5, (40, 50, 3)),
    ],
)
def test_an_array_is_a_still_or_a_loop_by_its_shape(shape, frame_count, frame_shape):
    scan = read_scan(np.zeros(shape, np.uint8), spacing=0.3)
    assert (scan.frame_count, scan.frame(0).shape, scan.panes[0].spacing_mm) == (frame_count, frame_shape, (0.3, 0.3))


@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_floats_may_run_to_255_or_to_1(speckle, scale):
    np.testing.assert_array_equal(read_scan(speckle * float(scale)).frame(0), speckle)


@pytest.mark.parametrize("pixels", [np.zeros(9), np.zeros((0, 9)), np.full((9, 9), np.nan), np.full((9, 9), "a")])
def test_an_array_that_is_no_image_is_an_error(pixels):
    with pytest.raises(ScanError):
        read_scan(pixels)


@pytest.mark.parametrize("spacing", [0, -0.2, np.nan, np.inf, (0.2, 0), (1, 2, 3), "wide"])
def test_an_impossible_spacing_is_a_wrong_call(speckle, spacing):
    with pytest.raises(ValueError, match="millimetres a pixel"):
        read_scan(speckle, spacing)


def test_reading_a_picture_loads_nothing_heavy(tmp_path, speckle):
    code = "import sys, fetalsono.scans as s; s.read_scan(sys.argv[1]); print(*sys.modules)"
    path = save_image(tmp_path / "a.webp", speckle, "webp")
    loaded = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True).stdout
    assert not {"pydicom", "itk", "tqdm", "scipy", "skimage", "matplotlib", "torch"} & set(loaded.split())
