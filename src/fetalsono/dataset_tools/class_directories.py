"""The importer of directories named after a plane or a screen's label, optionally under `train/` and `test/`."""

from collections.abc import Iterator
from pathlib import Path

from fetalsono.dataset_tools.entries import Entry
from fetalsono.dataset_tools.image_index import may_be_scan
from fetalsono.dataset_tools.report import Report
from fetalsono.dataset_tools.vocabulary import GRADE_WORDS, PLANE_WORDS, SCREEN_WORDS, normalize_token
from fetalsono.label_format.class_directories import iterate_files_and_patients

_CLASSES: dict[str, dict[str, object]] = {
    **{word: {"nuchal_grade": grade} for word, grade in GRADE_WORDS.items()},
    **{word: {"plane": plane} for word, plane in PLANE_WORDS.items()},
    **{
        normalize_token(f"{key} {value}"): {key: value}
        for key, words in SCREEN_WORDS.items()
        for value in words.values()
    },
}


def read_class_directory_entries(parent_directory: Path, report: Report, split: str | None = None) -> Iterator[Entry]:
    for directory in sorted(parent_directory.glob("*/")):
        word = normalize_token(directory.name)
        if split is None and word in ("train", "test"):
            yield from read_class_directory_entries(directory, report, word)
            continue
        images = [(path, patient) for path, patient in iterate_files_and_patients(directory) if may_be_scan(path)]
        if images and word not in _CLASSES:
            report.add_problem(directory, f"its images are not labelled: its name is none of {', '.join(_CLASSES)}")
            continue
        for path, patient in images:
            known = {key: value for key, value in (("patient", patient), ("split", split)) if value}
            yield Entry(str(directory), path, fields={**_CLASSES[word], **known})
