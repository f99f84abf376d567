"""Labels from the names of the images' directories."""

from collections.abc import Callable, Iterator
from pathlib import Path

from fetalsono.anatomy import PROFILE
from fetalsono.label_format.label import Label
from fetalsono.scans import NotAScanError, ScanError, find_files, read_scan

CLASS_DIRECTORY_GRADES = {"normal": 0, "hygroma": 3}


def iterate_files_and_patients(class_directory: Path) -> Iterator[tuple[Path, str | None]]:
    """Yield each file with its patient: the name of its top subdirectory, or None if it has none."""
    for file in find_files([class_directory]):
        first_part, *other_parts = file.path.relative_to(class_directory).parts or ("",)
        yield file.path, first_part if other_parts else None


def read_class_directories(dataset_directory: Path, on_error: Callable[[str, str], None]) -> list[Label]:
    """Read `normal/` and `hygroma/`. Outside a subdirectory, the patient is the DICOM study, or else the file name."""
    labels = []
    for class_directory in sorted(dataset_directory.glob("*/")):
        if (grade := CLASS_DIRECTORY_GRADES.get(class_directory.name.lower())) is None:
            continue
        for path, subdirectory in iterate_files_and_patients(class_directory):
            try:
                study = read_scan(path).study_uid
            except NotAScanError:
                continue
            except ScanError as error:
                on_error(str(path), str(error))
                continue
            patient = subdirectory or study or path.name
            labels.append(Label(path, "train", patient, (PROFILE,), nuchal_grade=grade, origin=str(class_directory)))
    return labels
