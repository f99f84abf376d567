"""Loading a scan into the scene, as an image for each of its panes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from fetalsono.scans import Scan, ScanError
from FetalSonoLib import sources, volumes
from FetalSonoLib.exam import SceneExams
from FetalSonoLib.image import Image
from FetalSonoLib.record import Record

# The core decodes a loop a frame at a time, but a scene holds all of it.
_MAX_LOOP_BYTES = 4 * 10**9


def open_scan(exam: SceneExams, scan: Scan, name: str) -> list[Image]:
    """Return an image for each pane. One that is already open is reused, with its edits."""
    if scan.read_first_intact_frame().nbytes * scan.frame_count > _MAX_LOOP_BYTES:
        raise ScanError("the loop takes more than 4 GB: measure it with the fetalsono command")
    images = []
    for index in range(len(scan.panes)):
        image = next((image for image in exam.images if image.matches_scan(scan, index)), None)
        title = f"{name} pane {index + 1}" if len(scan.panes) > 1 else name
        images.append(image or _add_pane(exam, scan, Record.from_scan(scan, index), title))
    return images


def open_volume(exam: SceneExams, volume: volumes.Volume) -> list[Image]:
    """Use a single-pane still in place. Copy any other volume, so that the user's volume is not changed."""
    if image := exam.find_image(volume):
        return [image]
    if paths := sources.find_source_files(volume):
        return [image for path in paths for image in open_scan(exam, sources.read_file(path), path.name)]
    browser = volumes.find_browser(volume)
    scan = sources.read_volume(volume, browser)
    rows, columns = scan.shape
    is_still = browser is None and volume.GetImageData().GetExtent() == (0, columns - 1, 0, rows - 1, 0, 0)
    if is_still and len(scan.panes) == 1 and volumes.has_scale(volume, scan.panes[0].spacing_mm):
        return [exam.add_image(Record.from_scan(scan, 0), volume)]
    return open_scan(exam, scan, f"{volume.GetName()} copy")


def _add_pane(exam: SceneExams, scan: Scan, record: Record, name: str) -> Image:
    damaged_frames = []

    def decode_frames(indices: Iterable[int]) -> Iterator[np.ndarray | ScanError]:
        for index, frame in enumerate(scan.decode_frames(indices)):
            if isinstance(frame, ScanError):
                damaged_frames.append(index)
            yield frame

    frames = map(
        record.window.crop, replace(scan, decode_frames=decode_frames).read_frames_or_blank(range(scan.frame_count))
    )
    volume = volumes.add_image_volume(name, frames, scan.frame_count, record.pane.spacing_mm, record.window.region[:2])
    return exam.add_image(replace(record, damaged_frames=tuple(sorted(set(damaged_frames)))), volume)
