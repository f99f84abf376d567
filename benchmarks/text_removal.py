"""How many burned-in names are removed from real scans, and how much anatomy is erased. It needs `.ci/ocr`.

python benchmarks/text_removal.py DATA_DIR
"""

import argparse
import io
import os
import subprocess
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fetalsono.evaluation.statistics import Proportion
from fetalsono.label_format import Label, read_labels, select_split
from fetalsono.scans import read_scan
from fetalsono.scans.banner import find_echo_mask
from fetalsono.scans.scan import to_grey
from fetalsono.scans.text_detection import find_text_mask

# The detector was trained on none of these fonts.
FONT_PATHS = sorted(Path("/usr/share/fonts/truetype/liberation").glob("*.ttf"))
NAMES = ("DOE, JANE", "Jane Roe", "MUSTERMANN^ERIKA", "ID 20481937", "maria rossi", "DOB 03/14/1991")
COLOURS = ("white", "white", "#c8c8c8", "#a0a0a0", "yellow", "cyan", "lime", "orange", "red", "black")
FONT_SIZES_PX = (9, 11, 12, 14, 16, 18, 22, 28, 40, 72)
JPEG_QUALITIES = (None, 90, 75, 50)


def read_with_tesseract(pixels: np.ndarray) -> str:
    """Read one line of text, enlarged to a height at which Tesseract does well."""
    scale = 80 / len(pixels)
    png = cv2.imencode(".png", cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC))[1]
    command, environment = ["tesseract", "-", "-", "--psm", "7"], os.environ | {"OMP_THREAD_LIMIT": "1"}
    return subprocess.run(command, input=png.tobytes(), capture_output=True, env=environment).stdout.decode()


def contains_fragment(text: str, name: str) -> bool:
    """Whether `text` has any four consecutive letters or digits of `name`."""
    text, name = ("".join(filter(str.isalnum, each)).lower() for each in (text, name))
    return any(name[start : start + 4] in text for start in range(len(name) - 3))


def run_name_trial(grey: np.ndarray, echoes: np.ndarray, rng: np.random.Generator) -> dict[str, bool]:
    """Draw a name at a random point on the `echoes`, erase it, and return the outcomes by their titles."""
    name, colour, size_px, quality = (rng.choice(each) for each in (NAMES, COLOURS, FONT_SIZES_PX, JPEG_QUALITIES))
    font = ImageFont.truetype(rng.choice(FONT_PATHS), int(size_px))
    y, x = rng.choice(np.argwhere(echoes)).tolist()
    image, strokes = Image.fromarray(grey).convert("RGB"), Image.new("L", grey.shape[::-1])
    draw = ImageDraw.Draw(image)
    left, top, right, bottom = np.add(draw.textbbox((x, y), name, font, "mm"), (-3, -3, 3, 3)).clip(0).tolist()
    if is_boxed := rng.random() < 0.2:
        draw.rectangle((left, top, right, bottom), "white" if colour == "black" else "black")
    before = np.asarray(image, int)
    draw.text((x, y), name, colour, font, "mm")
    ImageDraw.Draw(strokes).text((x, y), name, 255, font, "mm")
    # Black on black, or white on bone, shows nothing that could be read.
    is_stroke = (np.asarray(strokes) > 100) & (np.abs(np.asarray(image) - before).max(2) >= 20)
    if quality:
        image.save(jpeg := io.BytesIO(), "JPEG", quality=quality)
        image = Image.open(jpeg)
    pixels, window = np.asarray(image), np.s_[top:bottom, left:right]
    is_text = find_text_mask(pixels)
    outcomes = {
        "Tesseract reads part of it before": contains_fragment(read_with_tesseract(pixels[window]), name),
        "Tesseract reads part of it after": contains_fragment(
            read_with_tesseract((pixels * ~is_text[..., None])[window]), name
        ),
    }
    if is_stroke.sum() >= 0.5 * (np.asarray(strokes) > 100).sum():
        groups = ("all", f"{size_px:2d} px", colour, f"JPEG {quality}", "in a box" if is_boxed else "bare")
        outcomes |= {f"98% of its strokes erased: {group}": is_text[is_stroke].mean() >= 0.98 for group in groups}
    return outcomes


def run_anatomy_trial(label: Label, is_text: np.ndarray, echoes: np.ndarray) -> dict[str, bool]:
    outcomes = {"Scans with over 5% of their echoes erased": is_text[echoes].mean() > 0.05}
    for name, outline in label.outlines.items():
        erased_px = np.argwhere(is_text)[:, ::-1]
        outcomes[f"Scans with anything erased inside the {name}"] = (
            outline.compute_relative_radius(erased_px) < 1
        ).any()
    if label.calipers:
        x, y = np.vstack(list(label.calipers.values())).round().astype(int).T
        outcomes["Scans with a labelled caliper's point erased"] = is_text[y, x].any()
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset_directory", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--count", type=int, default=400)
    args = parser.parse_args()
    rng, labels = np.random.default_rng(0), select_split(read_labels(args.dataset_directory), args.split)
    results, erased_fractions = defaultdict(list), []
    for index in rng.permutation(len(labels))[: args.count]:
        grey = to_grey(read_scan(labels[index].image).frame(0))
        if (mask := find_echo_mask(grey)) is None:
            continue
        echoes, is_text = mask.astype(bool), find_text_mask(grey)
        erased_fractions.append(is_text[echoes].mean())
        outcomes = run_anatomy_trial(labels[index], is_text, echoes) | run_name_trial(grey, echoes, rng)
        for title, outcome in outcomes.items():
            results[title].append(outcome)
    for title, values in sorted(results.items()):
        print(f"{title}: {Proportion.from_outcomes(values)}")
    print(f"Mean fraction of the echoes erased in a scan with no added name: {np.mean(erased_fractions):.3%}")


if __name__ == "__main__":
    main()
