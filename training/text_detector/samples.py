"""Training samples for the text detector: crops of scans with synthetic text, and the mask of that text's lines."""

import string
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

CROP_PX = 128

# From the Debian packages that `train.py` names. Liberation and Pillow's and OpenCV's own fonts are kept for testing.
_FONT_ROOT = Path("/usr/share/fonts")
_FONT_PATTERNS = ("dejavu/*", "freefont/*", "open-sans/*", "oxygen/*", "comic-neue/*", "unifont/unifont.otf", "wqy/*")
_LATIN_ALPHABETS = (
    string.ascii_uppercase,
    string.ascii_uppercase + string.digits + ",.-^",
    string.ascii_lowercase,
    string.ascii_letters + "éüñøÅ",
    string.digits + "/-.:",
)
# Greek, Cyrillic, Hebrew, Arabic, Devanagari, Thai, kana, Han and Hangul.
_CODE_POINT_RANGES = (
    *((0x3B1, 0x3C9), (0x410, 0x44F), (0x5D0, 0x5EA), (0x627, 0x63A), (0x905, 0x939), (0xE01, 0xE2E)),
    *((0x3041, 0x3093), (0x4E00, 0x9000), (0xAC00, 0xD700)),
)
# The strokes' minimum mean contrast in any one channel: on a flat background, and on strong speckle.
_MIN_CONTRAST_RANGE = (10, 24)


def render_text_lines(count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return `count` arrays of shape (rows, columns, 3): the strokes' opacity, their outline's, and the line's box."""
    families = [sorted(_FONT_ROOT.glob(f"*type/{pattern}")) for pattern in _FONT_PATTERNS]
    if missing := [name for name, files in zip(_FONT_PATTERNS, families, strict=True) if not files]:
        raise FileNotFoundError(f"{_FONT_ROOT} lacks the fonts {missing}")
    lines = []
    while len(lines) < count:
        if rng.random() < 0.15:
            first, last = _CODE_POINT_RANGES[rng.integers(len(_CODE_POINT_RANGES))]
            alphabet = "".join(map(chr, rng.integers(first, last + 1, 30)))
            files = families[-1 if first > 0x3000 else -2]
        else:
            alphabet = _LATIN_ALPHABETS[rng.integers(len(_LATIN_ALPHABETS))]
            files = families[rng.choice(len(families), p=(0.3, 0.25, 0.2, 0.08, 0.05, 0.07, 0.05))]
        # Initials and names such as "Li" are the hardest to tell from a caliper, so they are frequent.
        lengths = [2] if rng.random() < 0.25 else rng.integers(2, 9, rng.integers(1, 3))
        words = ("".join(rng.choice(list(alphabet), length)) for length in lengths)
        font = ImageFont.truetype(files[rng.integers(len(files))], round(np.exp(rng.uniform(np.log(8), np.log(64)))))
        if (line := _render_line(" ".join(words), font, rng)) is not None:
            lines.append(line)
    return lines


def _render_line(text: str, font: ImageFont.FreeTypeFont, rng: np.random.Generator) -> np.ndarray | None:
    left, top, right, bottom = map(int, font.getbbox(text))
    image = Image.new("L", (right - left + 4, bottom - top + 4))
    draw = ImageDraw.Draw(image)
    draw.fontmode = "1" if rng.random() < 0.3 else "L"
    draw.text((2 - left, 2 - top), text, 255, font)
    strokes = np.asarray(image)
    if strokes.max() < 128 or bottom - top < 5:
        return None
    if font.size < 18 and rng.random() < 0.1:  # A magnified bitmap font.
        strokes = strokes.repeat(2, 0).repeat(2, 1)
    outline = cv2.dilate(strokes, np.ones((3, 3))) if rng.random() < 0.5 else np.roll(strokes, (1, 1), (0, 1))
    line = Image.fromarray(np.dstack([strokes, outline, np.full_like(strokes, 255)]))
    degrees = rng.choice([0, rng.choice([90, 180, 270]), rng.uniform(0, 360)], p=(0.8, 0.1, 0.1))
    return np.asarray(line.rotate(degrees, Image.Resampling.BILINEAR, expand=True))


def make_sample(
    scans: Sequence[np.ndarray], lines: Sequence[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return uint8 RGB pixels and a uint8 mask, each `CROP_PX` square. `scans` are grey, and hold no text."""
    # A screen that is resized after its text was drawn has softer strokes.
    side = round(CROP_PX * rng.uniform(0.55, 1.4)) if rng.random() < 0.25 else CROP_PX
    pixels, is_grey = _crop_background(scans[rng.integers(len(scans))], side, rng), rng.random() < 0.6
    if not is_grey and rng.random() < 0.4:
        pixels *= rng.uniform(0.5, 1.1, 3).astype(np.float32)
    _draw_distractors(pixels, is_grey, rng)
    mask = np.zeros((side, side), np.uint8)
    for _ in range(rng.choice(4, p=(0.25, 0.35, 0.25, 0.15))):
        _draw_line(pixels, mask, lines[rng.integers(len(lines))], is_grey, rng)
    result = cv2.resize(pixels.clip(0, 255).astype(np.uint8), (CROP_PX, CROP_PX))
    if rng.random() < 0.5:
        jpeg = cv2.imencode(".jpg", result, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 96))])[1]
        result = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
    return result, cv2.resize(mask, (CROP_PX, CROP_PX))


def _crop_background(scan: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    scale = np.exp(rng.uniform(np.log(0.25), np.log(3))) if rng.random() < 0.6 else 1
    source_side = min(round(side / scale), *scan.shape)
    y, x = (rng.integers(length - source_side + 1) for length in scan.shape)
    interpolation = cv2.INTER_LINEAR if scale > 1 and rng.random() < 0.7 else cv2.INTER_AREA
    grey = cv2.resize(scan[y : y + source_side, x : x + source_side], (side, side), interpolation=interpolation)
    levels = (np.arange(256, dtype=np.float32) / 255) ** rng.uniform(0.65, 1.2) * 255 * rng.uniform(0.8, 1.35)
    grey = levels.astype(np.float32)[grey[:, :: rng.choice([-1, 1])]].clip(0, 255)
    if rng.random() < 0.2:
        grey += rng.uniform(0.3, 1.5) * (grey - cv2.GaussianBlur(grey, (0, 0), 1.2))
    if rng.random() < 0.1:
        grey += rng.normal(0, rng.uniform(1, 7), grey.shape)
    return np.dstack([255 - grey if rng.random() < 0.03 else grey] * 3)


def _sample_colour(is_grey: bool, rng: np.random.Generator) -> np.ndarray:
    if is_grey:
        return np.full(3, rng.choice([255, 0, rng.uniform(0, 255)], p=(0.25, 0.1, 0.65)), np.float32)
    return (rng.uniform(0, 255, 3) if rng.random() < 0.6 else 255 * rng.integers(2, size=3)).astype(np.float32)


def _draw_distractors(pixels: np.ndarray, is_grey: bool, rng: np.random.Generator) -> None:
    """Draw graphics that are not text: a caliper, the outline of a box, an empty box, or colour Doppler."""
    side, colour, kind = len(pixels), _sample_colour(is_grey, rng).tolist(), rng.integers(16)
    first, second = rng.integers(-side // 4, side * 5 // 4, (2, 2)).tolist()
    if kind < 2:
        marker = cv2.MARKER_CROSS if rng.random() < 0.7 else cv2.MARKER_TILTED_CROSS
        for point in (first, second):
            cv2.drawMarker(pixels, point, colour, marker, int(rng.integers(7, 17)), int(rng.integers(1, 3)))
        for point in np.linspace(first, second, rng.integers(14)).astype(int).tolist():
            cv2.circle(pixels, point, 1, colour, -1)
    elif kind < 4:
        cv2.rectangle(pixels, first, second, colour, 1 if kind == 2 else -1)
    elif kind < 7 and not is_grey:
        flow = cv2.resize(rng.normal(size=rng.integers(4, 14, 2)), (side, side), interpolation=cv2.INTER_CUBIC)
        speed = np.abs(flow[..., None]) - 1
        painted = np.where(flow[..., None] > 0, (170, 0, 0), (0, 0, 170)) + speed * (60, 130, 60)
        np.copyto(pixels, painted, where=speed > 0)


def _draw_line(pixels: np.ndarray, mask: np.ndarray, line: np.ndarray, is_grey: bool, rng: np.random.Generator) -> None:
    side = len(pixels)
    top, left = (int(rng.integers(min(4 - length // 2, 0), side - min(length // 2, 24))) for length in line.shape[:2])
    window = np.s_[max(top, 0) : top + line.shape[0], max(left, 0) : left + line.shape[1]]
    visible = line[max(-top, 0) : side - top, max(-left, 0) : side - left]
    strokes, outline = visible[..., :1] / np.float32(255), visible[..., 1:2] / np.float32(255)
    if strokes.sum() < 12:
        return
    style, background = rng.random(), pixels[window]
    if style < 0.15:
        margin, opacity = int(rng.integers(12)), 1 if rng.random() < 0.7 else rng.uniform(0.4, 1)
        rows, columns = (slice(max(part.start - margin, 0), part.stop + margin) for part in window)
        if not mask[rows, columns].any():
            pixels[rows, columns] += opacity * (_sample_colour(is_grey, rng) - pixels[rows, columns])
    elif style < 0.25:
        background = background * (1 - outline)
    min_contrast = min(_MIN_CONTRAST_RANGE[0] + background[..., 1].std(), _MIN_CONTRAST_RANGE[1])
    for _ in range(8):
        change = (_sample_colour(is_grey, rng) - background) * (1 if rng.random() < 0.8 else rng.uniform(0.3, 1))
        if (np.abs(change) * strokes**2).sum((0, 1)).max() >= min_contrast * strokes.sum():
            pixels[window] = background + change * strokes
            mask[window] = np.maximum(mask[window], visible[..., 2])
            return
