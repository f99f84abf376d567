"""Reading and writing `labels.jsonl`."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from fetalsono.export.atomic import write_atomically
from fetalsono.label_format.case_list import CASES_DIRECTORY, CASES_FILE, convert_case
from fetalsono.label_format.class_directories import read_class_directories
from fetalsono.label_format.consensus import compute_consensus
from fetalsono.label_format.label import Label, LabelError
from fetalsono.label_format.splits import select_split

LABELS_FILE = "labels.jsonl"
MAX_LABELS_BYTES = 200_000_000

OnError = Callable[[str, str], None]
"""A callback that receives an error's location and its cause."""


def _raise_label_error(location: str, cause: str) -> None:
    raise LabelError(f"{location}: {cause}")


def read_labels(dataset_directory: str | Path, on_error: OnError = _raise_label_error) -> list[Label]:
    """Read `labels.jsonl`, or if that is absent, the directories `normal/` and `hygroma/`, or `cases.jsonl`.

    The lines of an image's several readers become one label. An invalid line is passed to `on_error` and skipped. The
    default `on_error` raises `LabelError`.
    """
    path = Path(str(dataset_directory), LABELS_FILE)
    if not path.exists() and (cases := read_class_directories(path.parent, on_error)):
        return cases
    if not path.exists() and path.with_name(CASES_FILE).exists():
        path = path.with_name(CASES_FILE)
    lines = list(_read_lines(path, on_error))
    images_with_readers = {os.path.normpath(line.image) for line in lines if line.reader}
    by_image: dict[str | int, list[Label]] = {}
    for index, line in enumerate(lines):
        image = os.path.normpath(line.image)
        by_image.setdefault(image if image in images_with_readers else index, []).append(line)
    labels = []
    for readings in by_image.values():
        try:
            labels.append(compute_consensus(readings))
        except ValueError as error:
            on_error(readings[-1].origin, f"{error} (see {readings[0].origin})")
    return labels


def read_abnormal_cases(dataset_directory: str | Path, on_error: OnError = _raise_label_error) -> list[Label]:
    """The labels of `abnormal/cases.jsonl` under `dataset_directory`, or none if there is no such file."""
    path = Path(str(dataset_directory), CASES_DIRECTORY, CASES_FILE)
    return list(_read_lines(path, on_error)) if path.exists() else []


def read_split(
    dataset_directory: str | Path, split: str, on_error: OnError, validation_share: float = 0.1
) -> tuple[list[Label], list[Label]]:
    """The labels of `split`, and all the labels. Raises `LabelError` if the split has none."""
    labels = read_labels(dataset_directory, on_error)
    if not (selected := select_split(labels, split, validation_share)):
        splits = ", ".join(sorted({label.split for label in labels})) or "none"
        raise LabelError(f"{dataset_directory} has no image in the split {split!r} (its splits: {splits})")
    return selected, labels


def write_labels(labels: Iterable[Label], dataset_directory: Path) -> None:
    """Write a line for each reader of each image, with the image's path relative to `dataset_directory`."""
    with (
        write_atomically(dataset_directory / LABELS_FILE) as temporary_path,
        temporary_path.open("w", encoding="ascii") as file,
    ):
        for label in labels:
            file.writelines(
                json.dumps(reading.to_json(dataset_directory)) + "\n" for reading in label.readings or [label]
            )


def read_text(path: Path, max_bytes: int) -> str:
    """Read `path` as UTF-8. Raises `LabelError` with the path and the cause."""
    try:
        check_file(path, max_bytes)
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise LabelError(f"{path}: {getattr(error, 'strerror', None) or 'not UTF-8 text: save it as UTF-8'}") from error


def check_file(path: Path, max_bytes: int) -> None:
    if path.stat().st_size > max_bytes:
        raise LabelError(f"{path}: too large: the limit is {max_bytes // 10**6} MB")
    if not path.is_file():  # Opening a pipe would block.
        raise LabelError(f"{path}: not a regular file")


def _read_lines(path: Path, on_error: OnError) -> Iterator[Label]:
    for line_number, line in enumerate(read_text(path, MAX_LABELS_BYTES).split("\n"), 1):
        # A file that was appended to another keeps its byte-order mark.
        if not (text := line.strip().lstrip("\ufeff")):
            continue
        origin = f"{path}, line {line_number}"
        try:
            fields = convert_case(json.loads(text)) if path.name == CASES_FILE else json.loads(text)
            yield Label.from_json(fields, path.parent, origin)
        except KeyError as error:
            on_error(origin, f"{error} is missing")
        except json.JSONDecodeError as error:
            on_error(origin, f"not a whole JSON object on one line ({error.msg}, column {error.colno})")
        except (ValueError, TypeError, RecursionError) as error:
            on_error(origin, str(error))
