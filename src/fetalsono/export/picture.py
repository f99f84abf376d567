"""A finding as a picture: its region of the scan, at true aspect, beside a panel of results."""

import io
import textwrap
from functools import cache, lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from fetalsono.anatomy import STRUCTURES
from fetalsono.clinical.age import format_age
from fetalsono.export.heat_map import create_heat_overlay, map_heat_to_rgba, select_heat_map
from fetalsono.export.wording import (
    DISCLAIMER,
    format_frame,
    format_length,
    format_screen,
    get_plane_title,
    get_short_label,
)
from fetalsono.findings import Finding
from fetalsono.geometry import Ellipse, resizing, transform_points, translation
from fetalsono.scans import Pane
from fetalsono.scans.formats import OUTPUT_MARK

Colour = tuple[int, int, int]
Box = tuple[float, float, float, float]

_VIEW_PX, _PANEL_PX, _MARGIN_PX, _KEY_PX = 880, 360, 18, 56
_BACKGROUND, _TEXT, _SECONDARY_TEXT, _ALERT = (22, 24, 28), (240, 240, 240), (165, 170, 178), (255, 138, 101)
_LABEL_SIZE = 15
_SUBPIXEL_BITS = 4
_PNG_HEADER_BYTES = 33


class _Line(NamedTuple):
    text: str
    size: int = 15
    colour: Colour = _SECONDARY_TEXT
    gap_above_px: int = 0


def draw_caliper_picture(frame: np.ndarray, finding: Finding) -> Image.Image:
    """`frame` is the whole source frame. Only the finding's region is shown, which leaves out a patient banner."""
    view, to_view = _crop_view(Image.fromarray(frame), finding)
    return _add_panel(_draw_calipers(view, finding, to_view), finding, is_heat_map=False)


def draw_heat_map_picture(frame: np.ndarray, finding: Finding) -> Image.Image:
    """The same view under the heat map of the finding's screen, with a colour key."""
    if (heat_map := select_heat_map(finding)) is None:
        raise ValueError("the finding has no heat map")
    overlay = create_heat_overlay(heat_map, (frame.shape[0], frame.shape[1]), finding.region)
    # The frame is made grey, because a tint could be mistaken for the heat map.
    grey = Image.fromarray(frame).convert("L").convert("RGBA")
    view, _ = _crop_view(Image.alpha_composite(grey, Image.fromarray(overlay)).convert("RGB"), finding)
    return _add_panel(view, finding, is_heat_map=True)


def redraw_panel(stored_picture: BinaryIO, finding: Finding, is_heat_map: bool) -> Image.Image:
    """Return a picture that was drawn earlier with the panel of `finding`, whose calipers must be the same."""
    with Image.open(stored_picture) as picture:
        return _add_panel(remove_panel(picture.convert("RGB")), finding, is_heat_map)


def is_picture_of(picture_path: Path, frame: np.ndarray, finding: Finding) -> bool:
    """Return whether the picture of `finding` at `picture_path` was drawn from `frame`."""
    view, to_view = _crop_view(Image.fromarray(frame), finding)
    with Image.open(picture_path) as picture:
        stored = np.asarray(picture.convert("L").crop((0, 0, *view.size)), int)
    redrawn = np.asarray(_draw_calipers(view, finding, to_view).convert("L"))
    # The labels can differ between versions of the font.
    return bool(np.mean(np.abs(stored - redrawn) > 2) < 0.02)


def _add_panel(view: Image.Image, finding: Finding, is_heat_map: bool) -> Image.Image:
    caption = _Line("Colour shows what raised the score. It is not an outline of anything.", gap_above_px=18)
    details = [caption] if is_heat_map else _get_measurement_lines(finding)
    return _compose_panel(
        view, [*_get_heading_lines(finding), *_get_screen_lines(finding), *details], with_key=is_heat_map
    )


def remove_panel(picture: Image.Image) -> Image.Image:
    return picture.crop((0, 0, picture.width - _PANEL_PX, picture.height))


def encode_png(picture: Image.Image) -> bytes:
    """From RGB. It has `OUTPUT_MARK`, so that a later run over the same directory skips it."""
    # Pillow tries several filters on every row, and takes half as long again. OpenCV cannot write text.
    png = cv2.imencode(".png", cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))[1].tobytes()
    PngImagePlugin.putchunk(stamp := io.BytesIO(), b"tEXt", b"Software\0" + OUTPUT_MARK.encode())
    return png[:_PNG_HEADER_BYTES] + stamp.getvalue() + png[_PNG_HEADER_BYTES:]


def _crop_view(frame: Image.Image, finding: Finding) -> tuple[Image.Image, np.ndarray]:
    """The region with square pixels, and the map to it from the source's pixels."""
    x0, y0, x1, y1 = finding.region or Pane.whole((frame.height, frame.width)).region
    region = frame.crop((x0, y0, x1 + 1, y1 + 1))
    extent = np.multiply(region.size, finding.spacing_mm or 1.0)
    width, height = (max(1, round(side)) for side in extent * _VIEW_PX / extent.max())
    to_view = resizing(width / region.width, height / region.height) @ translation(-x0, -y0)
    return region.resize((width, height), Image.Resampling.BILINEAR).convert("RGB"), to_view


def _draw_calipers(view: Image.Image, finding: Finding, to_view: np.ndarray) -> Image.Image:
    if not finding.measurements:
        return view
    pixels = np.array(view)
    anchors: dict[str, np.ndarray] = {}
    occupied_boxes: list[Box] = []
    for name, measurement in finding.measurements.items():
        colour, points = STRUCTURES[name].colour, transform_points(to_view, measurement.points)
        if STRUCTURES[name].shape == "ellipse":
            outline = Ellipse.from_axis_ends(points).sample_outline(160)
            _draw_segments(pixels, outline.reshape(-1, 2, 2), colour)
            anchors[name] = outline[20::40]  # Between the axes, whose ends have labels of their own.
        else:
            dash_count = max(1, int(np.linalg.norm(points[1] - points[0]) / 12))
            _draw_segments(
                pixels, np.linspace(points[0], points[1], 2 * dash_count + 2)[1:-1].reshape(-1, 2, 2), colour
            )
            _draw_segments(pixels, points[:, None, None] + [[[-6, 0], [6, 0]], [[0, -6], [0, 6]]], colour)
            anchors[name] = points
            occupied_boxes += [
                (x - 7, y - 7, x + 7, y + 7) for x, y in np.linspace(points[0], points[1], dash_count + 1)
            ]
    view = Image.fromarray(pixels)
    draw = ImageDraw.Draw(view)
    for name, measurement in finding.measurements.items():
        text = (
            get_short_label(name) if measurement.mm is None else f"{get_short_label(name)} {format_length(measurement)}"
        )
        occupied_boxes.append(box := _find_label_box(text, anchors[name], occupied_boxes, view.size))
        draw.text(box[:2], text, STRUCTURES[name].colour, _load_font(_LABEL_SIZE), stroke_width=2, stroke_fill="black")
    return view


def _draw_segments(pixels: np.ndarray, ends: np.ndarray, colour: Colour) -> None:
    segments = list(np.rint(ends.reshape(-1, 2, 2) * 2**_SUBPIXEL_BITS).astype(np.int32))
    # A dark edge keeps a line visible on bright bone.
    cv2.polylines(pixels, segments, False, (0, 0, 0), 2, cv2.LINE_AA, _SUBPIXEL_BITS)
    cv2.polylines(pixels, segments, False, colour, 1, cv2.LINE_AA, _SUBPIXEL_BITS)


def _find_label_box(text: str, anchors: np.ndarray, occupied_boxes: list[Box], view_size: tuple[int, int]) -> Box:
    """The box beside one of `anchors`, inside the view, that covers the fewest calipers and labels."""
    width, height = _load_font(_LABEL_SIZE).getlength(text), _LABEL_SIZE + 4
    offsets = [(dx, dy) for dy in (-height / 2, -height - 10, 10) for dx in (12, -width - 12)]
    corners = np.clip((anchors[:, None] + offsets).reshape(-1, 2), 2, np.subtract(view_size, (width + 2, height + 2)))
    boxes, others = np.hstack([corners, np.add(corners, (width, height))]), np.reshape(occupied_boxes, (-1, 4))
    covered = ((boxes[:, None, :2] < others[:, 2:]) & (others[:, :2] < boxes[:, None, 2:])).all(2).sum(1)
    return tuple(boxes[covered.argmin()].tolist())


def _get_heading_lines(finding: Finding) -> list[_Line]:
    age = format_age(finding.age_days) if finding.age_days is not None else ""
    facts = ", ".join(filter(None, (format_frame(finding), age)))
    return [_Line(get_plane_title(finding.plane).capitalize(), 22, _TEXT), _Line(facts)]


def _get_screen_lines(finding: Finding) -> list[_Line]:
    lines = []
    for name, result in finding.screens.items():
        colour = _TEXT if result.call == "not_suspicious" else _ALERT
        lines += [_Line(format_screen(name, result), 18, colour, 14), _Line(result.note, colour=_TEXT)]
    return lines


def _get_measurement_lines(finding: Finding) -> list[_Line]:
    lines = []
    for name, measurement in finding.measurements.items():
        structure = STRUCTURES[name]
        lines.append(_Line(f"{get_short_label(name)}: {format_length(measurement)}", 18, structure.colour, 14))
        lines.append(_Line(structure.title + (" (edited)" if measurement.edited else "")))
    for name, reason in finding.withheld.items():
        lines += [_Line(f"{get_short_label(name)}: withheld", 18, _TEXT, 14), _Line(reason)]
    if finding.measurements and finding.spacing_mm is None:
        lines.append(_Line("The image is not calibrated, so there are points but no lengths.", 15, _TEXT, 18))
    return lines or [_Line("Nothing is measured on this view.", gap_above_px=14)]


def _compose_panel(view: Image.Image, lines: list[_Line], with_key: bool = False) -> Image.Image:
    rows, top = [], _MARGIN_PX
    for line in lines:
        top += line.gap_above_px
        # The font's letters average half its size in width.
        for text in textwrap.wrap(line.text, round((_PANEL_PX - 2 * _MARGIN_PX) / (0.5 * line.size))):
            rows.append((top, text, line))
            top += round(1.35 * line.size)
    height = max(view.height, top + with_key * _KEY_PX + 3 * _MARGIN_PX)
    picture = Image.new("RGB", (view.width + _PANEL_PX, height), _BACKGROUND)
    picture.paste(view)
    left = view.width + _MARGIN_PX
    for row_top, text, line in rows:
        _draw_text(picture, (left, row_top), text, line.size, line.colour)
    if with_key:
        picture.paste(_draw_colour_key(), (left, top + 10))
    _draw_text(picture, (left, height - _MARGIN_PX), DISCLAIMER, 13, _SECONDARY_TEXT, anchor="ls")
    return picture


def _draw_text(
    picture: Image.Image, at: tuple[int, int], text: str, size: int, colour: Colour, anchor: str = "la"
) -> None:
    mask, left, top = _render_text(text, size, anchor)
    picture.paste(colour, (at[0] + left, at[1] + top), mask)


@lru_cache(maxsize=256)
def _render_text(text: str, size: int, anchor: str) -> tuple[Image.Image, int, int]:
    """A mask, and its corner's offset from the anchor. Rendering text is slow, and panels repeat most of theirs."""
    left, top, right, bottom = map(int, _load_font(size).getbbox(text, anchor=anchor))
    mask = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(mask).text((-left, -top), text, 255, _load_font(size), anchor=anchor)
    return mask, left, top


@cache
def _draw_colour_key() -> Image.Image:
    width, bar_px = _PANEL_PX - 2 * _MARGIN_PX, 20
    key = Image.new("RGB", (width, _KEY_PX), _BACKGROUND)
    bar = Image.fromarray(map_heat_to_rgba(np.tile(np.linspace(0, 1, width), (bar_px, 1))))
    key.paste(bar, mask=bar)
    draw = ImageDraw.Draw(key)
    draw.rectangle((0, 0, width - 1, bar_px - 1), outline=_SECONDARY_TEXT)
    for x, text, anchor in ((0, "0 none", "la"), (width / 2, "0.5", "ma"), (width, "1 strong", "ra")):
        draw.text((x, bar_px + 4), text, _SECONDARY_TEXT, _load_font(13), anchor=anchor)
    return key


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font, so that a picture is the same on every machine."""
    return ImageFont.load_default(size)
