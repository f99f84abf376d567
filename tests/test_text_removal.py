"""Names that are burned into the ultrasound region reach no shared picture, and the anatomy does."""

import base64
import io
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from itertools import cycle, product
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from fetalsono.anatomy import BRAIN_PLANES
from fetalsono.cli import main
from fetalsono.export.picture import remove_panel
from fetalsono.label_format import read_labels, select_split
from fetalsono.phantom import head_phantom, profile_phantom
from fetalsono.phantom.exam import BANNER_ROWS, create_image_dataset
from fetalsono.scans import Pane, read_scan
from fetalsono.scans.banner import extract_ultrasound_sector, find_echo_mask
from fetalsono.scans.scan import to_grey
from fetalsono.scans.text_detection import find_text_mask

NAME = "MUSTERMANN Erika"
NAME_FRAGMENT = re.compile("must|uste|term|erma|rman|mann|erik|rika", re.IGNORECASE)  # "ster" is in "trimester".
LIBERATION = Path("/usr/share/fonts/truetype/liberation")
HEAD = head_phantom("transthalamic", 2)


@pytest.fixture(scope="module")
def ocr_tools():
    if not (shutil.which("tesseract") and LIBERATION.is_dir()):
        (pytest.fail if os.environ.get("FETALSONO_NEED_OCR") else pytest.skip)("Tesseract is missing: run .ci/ocr")


def is_name_readable(image):
    """Whether Tesseract finds four consecutive letters of `NAME` in the brightest pixels of `image`."""
    Image.fromarray(np.asarray(image.convert("L")) < 200).save(png := io.BytesIO(), "PNG")
    command, environment = ["tesseract", "-", "-", "--psm", "11"], os.environ | {"OMP_THREAD_LIMIT": "1"}
    result = subprocess.run(command, input=png.getvalue(), capture_output=True, check=True, env=environment)
    return bool(NAME_FRAGMENT.search(result.stdout.decode()))


def draw_name(grey, centre, font=None, colour="white", box=None, degrees=0, jpeg_quality=None, text=NAME):
    """Return the RGB pixels with `text` on them, and the mask of its strokes."""
    font, strokes = font or ImageFont.load_default(22), Image.new("L", grey.shape[::-1])
    ImageDraw.Draw(strokes).text(centre, text, 255, font, "mm")
    strokes, image = (
        strokes.rotate(degrees, Image.Resampling.BILINEAR, center=centre),
        Image.fromarray(grey).convert("RGB"),
    )
    if box:
        image.paste(box, np.add(strokes.getbbox(), (-5, -5, 5, 5)).tolist())
    image.paste(colour, mask=strokes)
    if jpeg_quality:
        image.save(jpeg := io.BytesIO(), "JPEG", quality=jpeg_quality)
        image = Image.open(jpeg)
    return np.asarray(image), np.asarray(strokes) > 64


def assert_only_name_is_erased(pixels, strokes, min_kept_fraction=0.99):
    cleaned = extract_ultrasound_sector(pixels, Pane.whole(strokes.shape))
    assert cleaned[strokes].any(-1).mean() < 0.02
    left, top, right, bottom = Image.fromarray(strokes).getbbox()
    margin, is_distant = 24 + min(right - left, bottom - top), find_echo_mask(to_grey(pixels)).astype(bool)
    is_distant[max(top - margin, 0) : bottom + margin, max(left - margin, 0) : right + margin] = False
    assert (cleaned == pixels)[is_distant].mean() > min_kept_fraction


@pytest.mark.parametrize("size_px", [10, 14, 20, 32, 60])
@pytest.mark.parametrize("font_name", ["Sans-Regular", "Serif-Italic", "Mono-Bold", "SansNarrow-Bold"])
def test_a_name_is_erased_in_fonts_that_the_detector_was_not_trained_on(ocr_tools, font_name, size_px):
    font = ImageFont.truetype(LIBERATION / f"Liberation{font_name}.ttf", size_px)
    assert_only_name_is_erased(*draw_name(HEAD.pixels, (320, 100 + 5 * size_px), font))


@pytest.mark.parametrize("jpeg_quality", [None, 85, 50])
@pytest.mark.parametrize(
    "style",
    [
        {"colour": "yellow"},
        {"colour": "red"},
        {"colour": "#00a0ff"},
        {"colour": "#aaaaaa"},
        {"box": "black"},
        {"box": "black", "colour": "#606060"},
        {"box": "white", "colour": "black"},
        {"degrees": 90},
        {"degrees": 30},
    ],
    ids=str,
)
def test_a_name_is_erased_in_any_colour_box_or_direction_and_after_jpeg(style, jpeg_quality):
    font = ImageFont.load_default(16)
    assert_only_name_is_erased(*draw_name(HEAD.pixels, (300, 260), font, jpeg_quality=jpeg_quality, **style))


@pytest.mark.parametrize("centre", list(product((20, 320, 600), (4, 110, 380, 474))), ids=str)
def test_a_name_is_erased_at_any_position_even_if_the_frame_cuts_it(centre):
    assert_only_name_is_erased(*draw_name(HEAD.pixels, centre))


# Enlarged, the speckle on a phantom's saturated skull resembles letters, and some of it is erased.
@pytest.mark.parametrize(("scale", "min_kept_fraction"), [(0.5, 0.99), (2.5, 0.85)])
def test_a_name_is_erased_in_a_frame_that_was_resized_afterwards(scale, min_kept_fraction):
    pixels, strokes = draw_name(HEAD.pixels, (300, 260), ImageFont.load_default(14))
    pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    assert_only_name_is_erased(pixels, cv2.resize(strokes.astype(np.uint8), pixels.shape[1::-1]) > 0, min_kept_fraction)


@pytest.mark.parametrize("text", ["Li", "J.D.", "R O E", "Иванова", "4711"])
def test_short_spaced_and_non_latin_names_are_erased(ocr_tools, text):
    font = ImageFont.truetype(LIBERATION / "LiberationSans-Regular.ttf", 14)
    assert_only_name_is_erased(*draw_name(HEAD.pixels, (300, 260), font, text=text))


@pytest.mark.parametrize("shape", [(1, 1), (3, 700), (33, 47)])
def test_a_frame_of_any_size_gets_a_mask_of_that_size(shape):
    mask = find_text_mask(np.zeros(shape, np.uint8))
    assert mask.shape == shape and not mask.any()


def make_named_dataset(phantom, number=1, **style):
    return create_image_dataset(
        replace(phantom, pixels=to_grey(draw_name(phantom.pixels, (320, 300), **style)[0])), number=number
    )


def list_pictures(directory):
    """Return every PNG under `directory`, and every picture that a report's page embeds."""
    pictures = [Image.open(path) for path in directory.rglob("*.png")]
    for page in directory.glob("*.html"):
        encoded = re.findall(r"data:image/jpeg;base64,([^\"]+)", page.read_text())
        pictures += [Image.open(io.BytesIO(base64.b64decode(jpeg))) for jpeg in encoded]
    return pictures


def test_no_anonymous_picture_of_a_still_a_loop_or_a_heat_map_has_the_name(ocr_tools, tmp_path, save_dicom):
    save_dicom(make_named_dataset(profile_phantom(4, 6.5, True), box="black"), "exam/profile")
    frames = [make_named_dataset(head_phantom(plane, 1), 2) for plane in BRAIN_PLANES]
    loop = frames[0]
    loop.set_pixel_data(np.stack([frame.pixel_array for frame in frames]), "MONOCHROME2", 8)
    save_dicom(loop, "exam/loop")
    for name, options in (("named", []), ("anonymous", ["--anonymous"])):
        assert main(["measure", str(tmp_path / "exam"), "--all-frames", f"--out={tmp_path / name}", *options]) == 0
    named, anonymous = list_pictures(tmp_path / "named"), list_pictures(tmp_path / "anonymous")
    assert len(anonymous) == len(named) >= 8
    assert sum(map(is_name_readable, named)) >= len(named) - 2  # A heat map can tint the name below the threshold.
    assert not any(map(is_name_readable, anonymous))


def test_a_deidentified_copy_has_no_name_and_notes_an_erased_caliper(ocr_tools, tmp_path, save_dicom, capsys):
    lines = []
    for index, (box, y) in enumerate([(None, 300), ("black", 200)]):
        path = save_dicom(make_named_dataset(head_phantom("transventricular", index), box=box), f"{index}.dcm")
        assert is_name_readable(Image.fromarray(read_scan(path).frame(0)))
        lines.append({"image": path.name, "calipers": {"aw": [[320, y + BANNER_ROWS], [320, y + BANNER_ROWS - 25]]}})
    (tmp_path / "labels.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert main(["dataset", "deidentify", str(tmp_path), f"--out={tmp_path / 'copy'}"]) == 0
    pictures = list_pictures(tmp_path / "copy")
    assert len(pictures) == 3 and not any(map(is_name_readable, pictures))
    assert re.findall(r"(\d\.dcm): a point of aw", capsys.readouterr().err) == ["0.dcm"]


def test_the_name_in_a_black_box_of_a_real_scan_is_erased(shared_data, tmp_path):
    source = shared_data.parent / "faults" / "name_in_a_black_box.dcm"
    assert main(["measure", str(source), "--anonymous", "--no-reports", f"--out={tmp_path}"]) == 0
    picture, scan = Image.open(tmp_path / "image-00001.calipers.png"), read_scan(source)
    # The region is 638 x 440 pixels, and starts at row 60.
    pixels = np.asarray(remove_panel(picture).convert("L").resize((638, 440), Image.Resampling.BOX))
    name_window, brain_window = np.s_[52:74, 208:428], np.s_[120:300, 150:280]
    source_pixels = to_grey(scan.panes[0].crop(scan.frame(0)))
    assert source_pixels[name_window].max() > 200 and not pixels[name_window].any()
    assert pixels[brain_window].mean() == pytest.approx(source_pixels[brain_window].mean(), abs=1)


@pytest.mark.slow
def test_on_real_scans_names_are_erased_and_anatomy_is_kept(shared_data):
    labels = [label for label in select_split(read_labels(shared_data), "validation") if label.calipers][::3]
    styles = cycle([{}, {"colour": "#c8c8c8", "jpeg_quality": 75}, {"colour": "yellow"}, {"box": "black"}])
    intact = []
    for label, style in zip(labels, styles, strict=False):
        grey = to_grey(read_scan(label.image).frame(0))
        rows, columns = grey.shape  # The scanner's own text lies outside the middle of the frame.
        intact.append(not find_text_mask(grey)[rows // 4 : -rows // 4, columns // 4 : -columns // 4].any())
        centre = tuple(next(iter(label.calipers.values())).mean(0).tolist())
        pixels, strokes = draw_name(grey, centre, ImageFont.load_default(14), **style)
        assert find_text_mask(pixels)[strokes].mean() > 0.98, label.image.name
    assert len(labels) >= 20 and np.mean(intact) > 0.9
