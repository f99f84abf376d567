"""Resolution of a user's image name or path to a file."""

import os
import re
from collections import defaultdict
from pathlib import Path

from fetalsono.label_format.label import normalize_text
from fetalsono.scans import NotAScanError, ScanError, find_files
from fetalsono.scans.formats import SCAN_SUFFIXES, detect_format

Key = tuple[str, ...]


class ImageIndex:
    """A name can omit the extension and leading directories, and differ in case, if it matches only one image."""

    def __init__(self, dataset_directory: Path) -> None:
        self.dataset_directory = dataset_directory
        self._by_path: dict[Key, list[Path]] = defaultdict(list)
        self._by_suffix: dict[Key, list[Path]] = defaultdict(list)
        self._by_directory: dict[Key, list[Path]] = defaultdict(list)
        for file in find_files([dataset_directory]):
            if file.named or not may_be_scan(file.path):
                continue
            *directories, name = _compute_key(file.path.relative_to(dataset_directory).as_posix()) or ("",)
            self._by_directory[tuple(directories)].append(file.path)
            for spelling in {name, *(name.removesuffix(suffix) for suffix in SCAN_SUFFIXES)}:
                self._by_path[*directories, spelling].append(file.path)
                for start in range(len(directories) + 1):
                    self._by_suffix[*directories[start:], spelling].append(file.path)

    def find(self, query: str) -> Path:
        """Return the image that `query` names. Raises `ValueError` if none or several match."""
        matches = self.list_matches(query)
        if not matches:
            raise ValueError(f"there is no image {query!r} in {self.dataset_directory}")
        if len(matches) > 1:
            raise ValueError(f"{query!r} could be {matches[0]} or {matches[1]}: give its directory and extension")
        return matches[0]

    def list_matches(self, query: str) -> list[Path]:
        key = _compute_key(query)
        if exact := self._by_path.get(key):
            return [path for path in exact if path == self.dataset_directory / query] or exact
        if suffix_matches := self._by_suffix.get(key):
            return suffix_matches
        # Match a path from another computer by its suffix, unless its directory is indexed and lacks the image.
        for start in range(1, len(key)):
            if key[start - 1 : -1] in self._by_directory:
                break
            if path_matches := self._by_path.get(key[start:]):
                return path_matches
        return []

    def list_images(self, directory: str) -> list[Path]:
        return self._by_directory.get(_compute_key(directory), [])

    def get_relative_path(self, path: Path) -> str | None:
        """Return `path` relative to the dataset directory, or None if it is outside."""
        real_path, dataset_directory = Path(os.path.realpath(path)), os.path.realpath(self.dataset_directory)
        return (
            real_path.relative_to(dataset_directory).as_posix() if real_path.is_relative_to(dataset_directory) else None
        )


def may_be_scan(path: Path) -> bool:
    """True also for a damaged file, whose error is reported when it is read."""
    try:
        detect_format(path)
    except NotAScanError:
        return False
    except (ScanError, OSError):
        pass
    return True


def _compute_key(query: str) -> Key:
    """Special characters become underscores, as in the file names of `measure --out`."""
    parts = re.split(r"[/\\]", normalize_text(query).casefold())
    return tuple(re.sub(r"[^\w.-]+", "_", part.strip()) for part in parts if part not in ("", "."))
