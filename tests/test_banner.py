"""A banner that lies inside the ultrasound region."""

import cv2
import numpy as np
import pytest

from fetalsono.anatomy import BRAIN_PLANES
from fetalsono.cli import main
from fetalsono.phantom import head_phantom
from fetalsono.phantom.exam import BANNER_ROWS, create_image_dataset
from fetalsono.scans import Pane
from fetalsono.scans.banner import extract_ultrasound_sector, find_echo_mask

HEAD = head_phantom("transthalamic", 2)
PANE = Pane.whole(HEAD.pixels.shape)
POSITIONS = {
    "top": np.s_[:34],
    "bottom": np.s_[-30:],
    "side": np.s_[200:224, :170],
    "on the echoes": np.s_[24:70, 60:260],
}


def with_banner(position, paint, name="ROE, JANE"):
    pixels = HEAD.pixels.copy()
    pixels[position] = paint
    cv2.putText(pixels[position], name, (20, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.55, 255 if np.max(paint) < 150 else 20)
    return pixels


@pytest.mark.parametrize("jpeg_quality", [None, 80])
@pytest.mark.parametrize("paint", [25, 60, 200, "shaded"])
@pytest.mark.parametrize("position", POSITIONS)
def test_a_solid_banner_that_touches_the_echoes_goes_and_the_head_stays(position, paint, jpeg_quality):
    position = POSITIONS[position]
    pixels = with_banner(
        position, np.linspace(40, 70, len(HEAD.pixels[position]))[:, None] if paint == "shaded" else paint
    )
    if jpeg_quality:
        pixels = cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality])[1], 0)
    field = extract_ultrasound_sector(pixels, PANE)
    assert not field[position].any()
    # A shaded banner passes through the brain's own grey level, and a patch of that level can be erased with it.
    assert (field == pixels)[140:340, 200:440].mean() >= (0.97 if paint == "shaded" else 1)


@pytest.mark.parametrize("plane", BRAIN_PLANES)
def test_echoes_with_no_banner_are_kept(plane):
    for seed in range(4):
        pixels = head_phantom(plane, seed).pixels
        assert find_echo_mask(pixels)[60:420, 100:540].all()
        # The text detector can take a patch of a phantom's saturated, speckled skull for letters.
        assert (extract_ultrasound_sector(pixels, PANE) == pixels)[60:420, 100:540].mean() > 0.98


def test_an_anonymous_picture_has_no_banner_from_inside_the_region(tmp_path, save_dicom):
    dataset, pixels = create_image_dataset(HEAD), with_banner(POSITIONS["top"], 200)
    dataset.PixelData = np.pad(pixels, ((BANNER_ROWS, 0), (0, 0))).tobytes()
    assert main(["measure", str(save_dicom(dataset)), "--anonymous", "--no-reports", f"--out={tmp_path / 'out'}"]) == 0
    picture = cv2.imread(str(tmp_path / "out" / "image-00001.calipers.png"))
    assert not picture[:40, :800].any() and picture[200:400, 300:500].mean() > 20
