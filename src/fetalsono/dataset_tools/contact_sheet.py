"""Pages of thumbnails with their labels drawn on them."""

from collections.abc import Iterable, Iterator
from itertools import count, islice
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from fetalsono.anatomy import HEAD_PLANES, STRUCTURES
from fetalsono.dataset_tools.checks import iterate_scans
from fetalsono.dataset_tools.report import Report
from fetalsono.dataset_tools.tiles import Mark, draw_tile
from fetalsono.export.atomic import write_atomically
from fetalsono.export.picture import encode_png
from fetalsono.export.wording import get_plane_title
from fetalsono.findings import Measurement
from fetalsono.label_format import Label
from fetalsono.label_format.label import SCREENS_BY_FIELD
from fetalsono.scans import Scan
from fetalsono.scans.formats import OUTPUT_MARK, read_head

_COLUMNS, _ROWS = 5, 4
_TILE_PX, _CAPTION_PX, _GAP_PX = (400, 300), 60, 8
_BACKGROUND, _TEXT, _SECONDARY_TEXT = (34, 36, 42), (240, 240, 240), (175, 180, 188)


def write_contact_sheet(labels: Iterable[Label], output_directory: Path, report: Report) -> list[Path]:
    """Return the paths of the pages. They show whole frames, including any patient banner."""
    output_directory.mkdir(parents=True, exist_ok=True)
    cards, pages = (_draw_card(label, scan) for label, scan in iterate_scans(labels, report)), list[Path]()
    for path in (output_directory / f"contact-sheet-{number:03d}.png" for number in count(1)):
        is_own_output = path.is_file() and OUTPUT_MARK.encode() in read_head(path)
        if path.exists() and not is_own_output:
            continue
        if page_cards := list(islice(cards, _COLUMNS * _ROWS)):
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(encode_png(_draw_page(page_cards)))
            pages.append(path)
        elif is_own_output:
            path.unlink()  # A stale page of an earlier, longer contact sheet.
        else:
            break
    return pages


def _draw_page(cards: list[Image.Image]) -> Image.Image:
    width, height = (side + _GAP_PX for side in cards[0].size)
    columns, rows = min(len(cards), _COLUMNS), (len(cards) - 1) // _COLUMNS + 1
    page = Image.new("RGB", (columns * width + _GAP_PX, rows * height + _GAP_PX), _BACKGROUND)
    for index, card in enumerate(cards):
        page.paste(card, (_GAP_PX + index % _COLUMNS * width, _GAP_PX + index // _COLUMNS * height))
    return page


def _draw_card(label: Label, scan: Scan) -> Image.Image:
    spacing_mm, (width, height) = label.find_pane(scan).spacing_mm, _TILE_PX
    card = Image.new("RGB", (width, height + _CAPTION_PX), _BACKGROUND)
    card.paste(draw_tile(scan.frame(0), (0, 0), spacing_mm, _iterate_marks(label), _TILE_PX))
    draw, font = ImageDraw.Draw(card), ImageFont.load_default(14)
    line = label.origin.rpartition(", ")[2]
    name = "/".join(label.image.parts[-2:]).encode(errors="replace").decode().replace("\n", " ")[-42:]
    draw.text((0, height + 3), f"{line}: {name}" if line.startswith("line ") else name, _SECONDARY_TEXT, font)
    draw.text((0, height + 21), _describe_label(label), _TEXT, font)
    left = 0.0
    for name, points in label.points_px.items():
        mm = Measurement.from_points(name, points, spacing_mm, None).mm
        unsure_suffix = "?" if name in label.calipers_unsure and name not in label.calipers else ""
        text = f"{name.upper()}{unsure_suffix}{'' if mm is None else f' {mm:.1f} mm'}   "
        draw.text((left, height + 39), text, STRUCTURES[name].colour, font)
        left += font.getlength(text)
    return card


def _iterate_marks(label: Label) -> Iterator[Mark]:
    for reading in label.readings or [label]:
        yield from ((points, STRUCTURES[name].colour) for name, points in reading.points_px.items())
    for name, corners in label.measurement_boxes.items():
        yield from ((corners[[side - 1, side]], STRUCTURES[name].colour) for side in range(4))


def _describe_label(label: Label) -> str:
    plane = "a head" if label.planes == HEAD_PLANES else " or ".join(map(get_plane_title, label.planes))
    classes = [dict(SCREENS_BY_FIELD[key].label_titles)[value] for key, value in label.screen_labels.items()]
    readers = f"{len(label.readings)} readers" if label.readings else ""
    return ", ".join(filter(None, (label.split, plane.replace(" plane", ""), *classes, readers)))
