"""PNG, JPEG, WebP, TIFF and BMP, through Pillow. JPEG pixels go to a stricter decoder."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, ImageSequence

from fetalsono.scans.frames import Decode, create_scan_from_stream, to_uint8, translate_errors
from fetalsono.scans.limits import check_held_bytes, check_size
from fetalsono.scans.scan import Scan, ScanError

PILLOW_PLUGINS = {"png": "Png", "jpeg": "Jpeg", "webp": "WebP", "tiff": "Tiff", "bmp": "Bmp"}
_GREY_MODES = ("1", "L", "LA")
_DEEP_GREY_MODES = ("I", "I;16", "I;16L", "I;16B", "F")
_TIFF_SUBFILE_TYPE, _TIFF_THUMBNAIL = 254, 1


def read_picture(path: Path, file_format: str) -> Scan:
    if file_format != "tiff":
        check_held_bytes(path.stat().st_size)
    with (
        translate_errors(f"the {file_format.upper()} file is damaged or cut off"),
        _open_image(path, file_format) as image,
    ):
        pages = _list_tiff_pages(image) if file_format == "tiff" else range(getattr(image, "n_frames", 1))
        check_size(image.height, image.width, len(pages))
        if file_format == "png":
            image.verify()  # Decoding does not verify the checksums.

    @contextmanager
    def open_decoder() -> Iterator[Decode]:
        with _open_image(path, file_format) as image:

            def decode(index: int) -> np.ndarray:
                image.seek(pages[index])
                return _decode_pixels(image, path)

            yield decode

    return create_scan_from_stream(str(path), len(pages), open_decoder, None)


def read_picture_shape(path: Path, file_format: str) -> tuple[int, int]:
    """Return the stored rows and columns, from the header alone."""
    with translate_errors("the header is damaged"), _open_image(path, file_format) as image:
        return image.height, image.width


@contextmanager
def _open_image(path: Path, file_format: str) -> Iterator[ImageFile.ImageFile]:
    # `Image.open` would import all of Pillow's forty plugins to find WebP or TIFF.
    name = PILLOW_PLUGINS[file_format]
    with path.open("rb") as file:
        yield getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")(file)


def _list_tiff_pages(image: Image.Image) -> list[int]:
    size, pages = image.size, list[int]()
    for index, page in enumerate(ImageSequence.Iterator(image)):
        check_size(page.height, page.width, index + 1)
        if index and page.getexif().get(_TIFF_SUBFILE_TYPE, 0) & _TIFF_THUMBNAIL:
            continue
        if page.size != size:
            raise ScanError("the pages of the TIFF file differ in size: save each as a file of its own")
        pages.append(index)
    return pages


def _decode_pixels(image: Image.Image, path: Path) -> np.ndarray:
    if image.format == "JPEG":
        from fetalsono.scans.jpeg import decode_jpeg

        return _apply_orientation(decode_jpeg(path.read_bytes(), grey=image.mode == "L"), image)
    image = ImageOps.exif_transpose(image)  # A copy, because the next frame may be drawn over this one.
    if image.mode not in _DEEP_GREY_MODES:
        mode = ("L" if image.mode in _GREY_MODES else "RGB") + ("A" if image.has_transparency_data else "")
        image = image if image.mode == mode else image.convert(mode)
    return to_uint8(np.array(image))


def _apply_orientation(pixels: np.ndarray, header: Image.Image) -> np.ndarray:
    """Return `pixels` rotated by the EXIF orientation of `header`, as image viewers show them."""
    orientation = header.getexif().get(ExifTags.Base.Orientation, 1)
    if orientation == 1:
        return pixels
    image = Image.fromarray(pixels)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return np.array(ImageOps.exif_transpose(image))
