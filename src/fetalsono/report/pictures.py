"""Which images a report shows, drawn with their calipers and heat maps."""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from PIL import Image

from fetalsono.anatomy import OTHER
from fetalsono.exam import Exam
from fetalsono.export.heat_map import select_heat_map
from fetalsono.export.picture import draw_caliper_picture, draw_heat_map_picture
from fetalsono.findings import Finding
from fetalsono.scans import Scan, ScanError


class Picture(NamedTuple):
    image: str
    jpeg: bytes
    """Compressed, because an exam's pictures are all held at once. DICOM takes it as it is, as YBR_FULL_422."""
    is_heat_map: bool

    @classmethod
    def encode(cls, image: str, drawn: Image.Image, is_heat_map: bool = False) -> Self:
        drawn.save(jpeg := io.BytesIO(), "JPEG", quality=95, subsampling="4:2:2")
        return cls(image, jpeg.getvalue(), is_heat_map)

    def decode(self) -> Image.Image:
        return Image.open(io.BytesIO(self.jpeg))


def select_pictures(
    exam: Exam, max_count: int, stored_paths: Mapping[str, Sequence[Path]]
) -> tuple[list[Picture], list[str]]:
    """The pictures in the exam's order, and a note for what is left out. Flagged and chosen images are kept first.

    `stored_paths` has the picture and the heat map of each image that is already drawn, by the image's name.
    """
    fetuses = exam.fetuses.values()
    ranked = [flag.image for fetus in fetuses for flag in fetus.flags if flag.image]
    ranked += [candidates[0].image for fetus in fetuses for candidates in fetus.candidates.values()]
    screened = [results for fetus in fetuses for results in fetus.screened_images.values()]
    # Of the images that a screen cleared, only the one with the highest score is shown with its heat map.
    with_heat_map = [next(iter(results)) for results in screened]
    with_heat_map += [name for results in screened for name, one in results.items() if one.call != "not_suspicious"]
    ranked += [*with_heat_map, *(name for name, (_, finding) in exam.images.items() if finding.plane != OTHER)]
    drawn: dict[str, list[Picture]] = {}
    notes = []
    for name in dict.fromkeys(ranked):
        file, finding = exam.images[name]
        if file.open is None:
            continue  # The exam has a note for it.
        if sum(map(len, drawn.values())) + 2 > max_count:
            notes.append(f"Only {len(drawn)} images are shown, flagged and chosen ones first. All were assessed.")
            break
        try:
            has_heat_map = name in with_heat_map
            stored = _load_pictures(name, stored_paths.get(name, ())[: 1 + has_heat_map])
            drawn[name] = stored or _draw_pictures(name, file.open(), finding, has_heat_map)
        except ScanError:
            notes.append(f"{name}: the picture is left out, because its file could not be read again.")
    return [picture for name in exam.images for picture in drawn.get(name, ())], notes


def _draw_pictures(name: str, scan: Scan, finding: Finding, with_heat_map: bool) -> list[Picture]:
    frame = scan.frame(finding.frame or 0)
    pictures = [Picture.encode(name, draw_caliper_picture(frame, finding))]
    if with_heat_map and select_heat_map(finding):
        pictures.append(Picture.encode(name, draw_heat_map_picture(frame, finding), is_heat_map=True))
    return pictures


def _load_pictures(name: str, paths: Sequence[Path]) -> list[Picture]:
    pictures = []
    with suppress(OSError):  # A picture that is missing or damaged is drawn again or omitted.
        for path, is_heat_map in zip(paths, (False, True), strict=False):
            with Image.open(path) as image:
                pictures.append(Picture.encode(name, image.convert("RGB"), is_heat_map))
    return pictures
