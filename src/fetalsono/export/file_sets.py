"""Sets of files that share a stem, such as a finding's picture and markups, or an exam's reports."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path

from fetalsono.export.atomic import write_atomically
from fetalsono.findings import Finding
from fetalsono.scans import Scan
from fetalsono.scans.formats import OUTPUT_MARK, SCAN_SUFFIXES, read_head

_MAX_STEM_BYTES = 100


class FileSets:
    """Replaces a set only on behalf of its owner, and only while each of its files is as FetalSono wrote it."""

    def __init__(self, directory: Path, suffixes: Sequence[str], used_stems: Iterable[str | None]) -> None:
        self._directory, self._suffixes = directory, suffixes
        self._used_stems = {stem.casefold() for stem in used_stems if stem}
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(1))
        self._obsolete_stems: list[str] = []

    def get_path(self, stem: str, suffix: str) -> Path:
        return self._directory / f"{stem}{suffix}"

    def write(self, owned_stem: str | None, preferred_stem: str, contents: Mapping[str, bytes]) -> str:
        """Write `contents`, which is by suffix, under `owned_stem` if possible. Returns the stem that was used."""
        stem = owned_stem if owned_stem and self._is_replaceable(owned_stem) else self._claim_stem(preferred_stem)
        for suffix in self._suffixes:
            if suffix in contents:
                with write_atomically(self.get_path(stem, suffix)) as temporary_path:
                    temporary_path.write_bytes(contents[suffix])
            elif stem == owned_stem:
                self.get_path(stem, suffix).unlink(missing_ok=True)  # It would be mistaken for the new result.
        return stem

    def read(self, stem: str | None, suffix: str) -> bytes | None:
        """Return the file's content, or None unless it exists as FetalSono wrote it."""
        return self.get_path(stem, suffix).read_bytes() if stem and _has_mark(self.get_path(stem, suffix)) else None

    def mark_obsolete(self, stem: str | None) -> None:
        self._obsolete_stems += [stem] if stem else []

    def delete_obsolete(self) -> None:
        for stem in filter(self._is_replaceable, self._obsolete_stems):
            for suffix in self._suffixes:
                self.get_path(stem, suffix).unlink(missing_ok=True)

    def _claim_stem(self, preferred_stem: str) -> str:
        # The counter continues from its last value, because every exam of an archive has an IM_0001.
        for number in self._numbers[preferred_stem.casefold()]:
            stem = preferred_stem if number == 1 else f"{preferred_stem}-{number}"
            if stem.casefold() not in self._used_stems and not self._find_existing_paths(stem):
                break
        self._used_stems.add(stem.casefold())
        return stem

    def _find_existing_paths(self, stem: str) -> list[Path]:
        return [path for suffix in self._suffixes if os.path.lexists(path := self.get_path(stem, suffix))]

    def _is_replaceable(self, stem: str) -> bool:
        return all(map(_has_mark, self._find_existing_paths(stem)))


def get_finding_stem(scan: Scan | None, finding: Finding) -> str:
    """Return the source's name, safe on any file system, with the frame and the pane where there are several."""
    # macOS takes the two ways of spelling an accent for one name.
    name = unicodedata.normalize("NFC", Path(finding.source).name)
    suffix = next((suffix for suffix in SCAN_SUFFIXES if name.lower().endswith(suffix)), "")
    # `\w` leaves out the marks that many scripts write their vowels with.
    marks = "".join(character for character in name if unicodedata.category(character).startswith("M"))
    safe = re.sub(rf"[^\w.{marks}-]+", "_", name[: len(name) - len(suffix)]).strip("._-")
    stem = safe.encode()[:_MAX_STEM_BYTES].decode(errors="ignore") or "scan"
    if (finding.frames or 1) > 1:
        stem += f"_frame{finding.frame:04d}"
    regions = [pane.region for pane in scan.panes] if scan else []
    if len(regions) > 1 and finding.region in regions:
        stem += f"_pane{regions.index(finding.region) + 1}"
    return stem


def _has_mark(path: Path) -> bool:
    """A PDF has the mark at its very end, where it no longer is once somebody has signed or annotated it."""
    if not path.is_file():
        return False
    return OUTPUT_MARK.encode() in (path.read_bytes()[-64:] if path.suffix == ".pdf" else read_head(path))
