"""Finding a labelled scan's file, which may have been moved or had its header corrected while no server ran."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from fetalsono.inference import Measurer
from fetalsono.label.annotations import Annotation
from fetalsono.label.identities import Identities
from fetalsono.label.sample_index import IndexEntry, list_file_signatures
from fetalsono.label.samples import Sample, compute_sha256
from fetalsono.scans import ScanError, read_scan
from fetalsono.scans.frames import translate_errors


class ScanLocator:
    """Writes nothing to the store, which a server may be using."""

    def __init__(
        self, studies: Path, store: Path, entries: Mapping[str, IndexEntry], annotations: Iterable[Annotation]
    ) -> None:
        self._studies, self._entries = studies, entries
        self._identities = Identities(store, annotations, Measurer.load)
        self._listed_files = {each.sample.digest: file for file, entry in entries.items() for each in entry.ranked}

    def find_file(self, sample: Sample) -> str:
        """Return its path from the studies directory. Raises `ScanError` if no file has its pixels."""
        candidates = dict.fromkeys((sample.file, self._listed_files.get(sample.digest, sample.file)))
        files = [file for file in candidates if (self._studies / file).is_file()]
        with translate_errors("cannot be read"):
            file = next((file for file in files if compute_sha256(self._studies / file) == sample.digest), None)
        file = file or next((file for file in files if self._identify_file(file) == sample.digest), None)
        if file := file or self._unlisted_files.get(sample.digest):
            return file
        raise ScanError("the scan has been changed or removed since it was labelled")

    @cached_property
    def _unlisted_files(self) -> dict[str | None, str]:
        """By digest, the files that are new or changed since the index was saved."""
        signatures = list_file_signatures(self._studies)
        files = [
            file
            for file in signatures
            if file not in self._entries or self._entries[file].signature != signatures[file]
        ]
        return {self._identify_file(file): file for file in files}

    def _identify_file(self, file: str) -> str | None:
        with suppress(ScanError), translate_errors("cannot be read"):
            return self._identities.register_scan(file, read_scan(self._studies / file))
        return None
