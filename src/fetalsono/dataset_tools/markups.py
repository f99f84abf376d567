"""The importer of 3D Slicer's markups (`.mrk.json`)."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from fetalsono.anatomy import STRUCTURES
from fetalsono.dataset_tools.entries import Entry
from fetalsono.dataset_tools.image_index import ImageIndex
from fetalsono.dataset_tools.report import Report
from fetalsono.dataset_tools.vocabulary import (
    MEASUREMENT_HEADINGS,
    find_measurement_name,
    list_names_without_measurement,
    normalize_token,
)
from fetalsono.label_format import LabelError
from fetalsono.label_format.files import read_text
from fetalsono.scans import find_files
from fetalsono.scans.formats import OUTPUT_MARK

MAX_MARKUPS_BYTES = 10_000_000

_SUFFIX = ".mrk.json"
_TO_LPS = {"LPS": (1, 1, 1), "RAS": (-1, -1, 1)}
# How `measure --out` names the markups of a loop or a split screen.
_FRAME_AND_PANE = re.compile(r"(?:_frame(\d+))?(?:_pane\d+)?$")


def read_markups_entries(directory: Path, reader: str | None, index: ImageIndex, report: Report) -> Iterator[Entry]:
    """An entry for each markup in each file under `directory`."""
    files = [file.path for file in find_files([directory]) if not file.path.name.startswith("._")]
    for path in files:
        if path.name.lower().endswith((".fcsv", ".mrb")):
            report.add_problem(path, f"not read: open it in Slicer, and save its markups as {_SUFFIX}")
    if not (paths := [path for path in files if path.name.lower().endswith(_SUFFIX)]):
        report.add_problem(directory, f"there is no {_SUFFIX} file here")
    for path in paths:
        try:
            yield from list(_read_file_entries(path, directory, reader, index, report))
        except LabelError as error:
            report.problems.append(str(error))
        except json.JSONDecodeError as error:
            report.add_problem(f"{path}, line {error.lineno}", f"not JSON ({error.msg})")
        except (KeyError, TypeError, AttributeError, RecursionError, OverflowError):
            report.add_problem(path, "damaged, or not a Slicer markups file")
        except ValueError as error:
            report.add_problem(path, error)


def _read_file_entries(
    path: Path, directory: Path, reader: str | None, index: ImageIndex, report: Report
) -> Iterator[Entry]:
    document = json.loads(read_text(path, MAX_MARKUPS_BYTES))
    # Slicer does not keep this key, so it is gone once a person has opened the file and saved it.
    if document.get("generator") == OUTPUT_MARK:
        raise ValueError("FetalSono wrote it, so it may be unreviewed: check it in Slicer, and use Save Data")
    stem, frame, *_ = _FRAME_AND_PANE.split(path.name[: -len(_SUFFIX)], maxsplit=1)
    image = _find_image(path, stem, directory, index)
    # Slicer keeps a markup's name only as the name of its file.
    default_name = find_measurement_name(stem, image.name) if len(document["markups"]) == 1 else None
    for number, markup in enumerate(document["markups"], 1):
        origin = f"{path}, markup {number}" if len(document["markups"]) > 1 else str(path)
        try:
            points = parse_markup_points(markup, default_name)
        except ValueError as error:
            report.add_problem(origin, error)
        else:
            yield Entry(origin, image, reader, {"frame": int(frame)} if frame else {}, points)


def _find_image(path: Path, stem: str, directory: Path, index: ImageIndex) -> Path:
    """The file is named after its image, or else after its measurement, in a directory for that image."""
    own_directory = path.parent.relative_to(directory).as_posix() if path != directory else "."
    parents = [parent for parent in (index.get_relative_path(path.parent), own_directory) if parent is not None]
    remainders = list_names_without_measurement(re.sub(r"\s*\(.*\)$", "", stem))
    stems = filter(None, (path.name[: -len(_SUFFIX)], stem, *remainders))
    names = [f"{parent}/{name}" for parent, name in product(parents, stems)]
    # Slicer numbers the copies of a name: TCD, TCD_1.
    if remainders[-1] != stem and re.fullmatch(r"\d?", remainders[-1]):
        names += parents
        names += [
            str(image.relative_to(index.dataset_directory))
            for parent in parents
            for image in _keep_if_single(index.list_images(parent))
        ]
    return index.find(next(filter(index.list_matches, names), str(PurePosixPath(own_directory, stem))))


def _keep_if_single(images: list[Path]) -> list[Path]:
    return images if len(images) == 1 else []


def parse_markup_points(markup: Mapping[str, Any], default_name: str | None) -> dict[str, dict[int, np.ndarray]]:
    units = markup.get("coordinateUnits", "mm")
    if (units if isinstance(units, str) else units[0]) != "mm" or markup.get("coordinateSystem", "LPS") not in _TO_LPS:
        raise ValueError("its coordinates are not LPS or RAS millimetres")
    title = markup.get("name", "")
    own_name = find_measurement_name(title) or default_name or MEASUREMENT_HEADINGS.get(normalize_token(title))
    labelled: dict[str, list[tuple[str, np.ndarray]]] = {}
    for point in markup.get("controlPoints", []):
        if point.get("positionStatus", "defined") != "defined":
            continue
        label, position = point.get("label", ""), np.asarray(point["position"], float)
        if position.shape != (3,) or not (np.abs(position) < 1e6).all():
            raise ValueError(f"the position of the point {label!r} is not three numbers")
        # A renamed line keeps its points' old labels. In a point list, only the labels identify the measurement.
        by_label = find_measurement_name(label)
        candidates = (by_label, own_name) if markup["type"] == "Fiducial" else (own_name, by_label)
        if (name := next(filter(None, candidates), None)) is None:
            raise ValueError(f"{title or label!r} names none of {', '.join(STRUCTURES)}: rename it")
        labelled.setdefault(name, []).append((label, position * _TO_LPS[markup.get("coordinateSystem", "LPS")]))
    return {name: _number_points(name, points) for name, points in labelled.items()}


def _number_points(name: str, points: list[tuple[str, np.ndarray]]) -> dict[int, np.ndarray]:
    ends = STRUCTURES[name].ends
    is_reversed = ends is not None and ends[1] in points[0][0].lower()
    return dict(enumerate((position for _, position in (points[::-1] if is_reversed else points)), 1))
