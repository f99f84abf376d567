"""The samples in the studies directory, ranked by a background thread. That directory is only read."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from fetalsono.dataset_tools.dicom_fields import read_dicom_fields
from fetalsono.exam import Survey
from fetalsono.inference import Measurer
from fetalsono.label.annotations import AnnotationStore
from fetalsono.label.identities import Identities
from fetalsono.label.samples import Sample, compute_uncertainty
from fetalsono.label.store import RequestError, read_record, write_record
from fetalsono.scans import InputFile, NotAScanError, Scan, ScanError, find_files, read_scan
from fetalsono.scans.frames import translate_errors

logger = logging.getLogger(__name__)

INDEX_FILE = "catalogue.json"
# Increment this when files are read differently, so that stored entries are rebuilt.
_ENTRY_VERSION = 2
_POLL_INTERVAL_S = 10
_SAVE_INTERVAL_S = 60


@dataclass(frozen=True)
class RankedSample:
    sample: Sample
    uncertainty: float
    plane: str | None


@dataclass(frozen=True)
class IndexEntry:
    """One file's samples, or why it has none."""

    signature: list[int]
    """Its size and modification time."""
    models: list[str]
    ranked: list[RankedSample] = field(default_factory=list)
    error: str | None = None
    version: int = 1

    def to_json(self) -> dict[str, Any]:
        ranked = [
            {"sample": each.sample.to_json(), "doubt": each.uncertainty, "plane": each.plane} for each in self.ranked
        ]
        return {
            "stamp": self.signature,
            "models": self.models,
            "ranked": ranked,
            "error": self.error,
            "version": self.version,
        }

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        ranked = [
            RankedSample(Sample.from_json(each["sample"]), each["doubt"], each["plane"]) for each in entry["ranked"]
        ]
        return cls(entry["stamp"], entry["models"], ranked, entry["error"], entry.get("version", 1))


class SampleIndex:
    def __init__(self, studies: Path, store: Path, measurer: Callable[[], Measurer]) -> None:
        self._studies, self._path, self._measurer = studies, store / INDEX_FILE, measurer
        self._entries = read_index(self._path)
        annotations = AnnotationStore(store, on_error=lambda _: None).list_latest()
        self._identities = Identities(store, annotations, measurer)
        # A loop keeps its frames under a new model or header, because people may be labelling them.
        self._frames_by_digest: dict[str, set[tuple[int, int]]] = defaultdict(set)
        self._register_frames(annotation.sample for annotation in annotations)
        self._register_frames(each.sample for entry in self._entries.values() for each in entry.ranked)
        self._ages_days: dict[str, int | None] = {}
        # These two are replaced, never mutated, so a request reads them without a lock.
        self.by_id: dict[str, RankedSample] = {}
        self.unreadable: dict[str, str] = {}
        self.unranked_count = 0
        """The number of files that the models in use have not ranked yet."""
        self._publish_entries()
        self._first_pass_done, self._stop_requested, self._refresh_requested = (
            threading.Event(),
            threading.Event(),
            threading.Event(),
        )
        self._thread = threading.Thread(target=self._run_refresh_loop, daemon=True)

    def start(self, timeout_s: float) -> None:
        """Start the thread, and return once every file is ranked, or after `timeout_s`."""
        self._thread.start()
        self._first_pass_done.wait(timeout_s)

    def request_refresh(self) -> None:
        self._refresh_requested.set()

    def stop(self) -> None:
        self._stop_requested.set()
        self.request_refresh()
        self._thread.join()

    def find_sample(self, sample_id: object) -> tuple[Sample, Path]:
        """Return the sample and its path. No other code turns a client's input into a path."""
        if (ranked := self.by_id.get(str(sample_id))) is None:
            raise RequestError("there is no such image: give an id from the next sample or the datastore", 404)
        path, entry = self._studies / ranked.sample.file, self._entries.get(ranked.sample.file)
        if (
            entry is None
            or entry.signature != _get_file_signature(path)
            or all(r.sample != ranked.sample for r in entry.ranked)
        ):
            self.request_refresh()
            raise RequestError("the image's file has been changed or removed", 410)
        return ranked.sample, path

    def get_age_days(self, sample: Sample) -> int | None:
        """Return the age of its exam, as `fetalsono measure` gives it for the studies directory."""
        return self._ages_days.get(sample.file)

    def _run_refresh_loop(self) -> None:
        while not self._stop_requested.is_set():
            self._refresh_requested.clear()
            try:
                self._refresh()
            except OSError as error:
                logger.error("The list of images could not be saved: %s", error.strerror)
            self._first_pass_done.set()
            # A large directory takes longer to list, so it is polled less often.
            self._refresh_requested.wait(_POLL_INTERVAL_S + len(self._entries) / 200)

    def _refresh(self) -> None:
        measurer, reported = self._measurer(), self.unreadable
        models = [bundle.version for bundle in measurer.bundles.values()]
        signatures = list_file_signatures(self._studies)
        kept = {file: entry for file, entry in self._entries.items() if entry.signature == signatures.get(file)}
        # New files come first, because the others still have an earlier model's rank.
        pending_files = [file for file in signatures if file not in kept]
        pending_files += [file for file, entry in kept.items() if entry.models != models]
        if self._first_pass_done.is_set() and not pending_files and len(kept) == len(self._entries):
            return
        if not self._first_pass_done.is_set():
            pending_files += [
                file for file, entry in kept.items() if entry.models == models and self._is_outdated(entry)
            ]
        if not self._first_pass_done.is_set() or not len(signatures) == len(kept) == len(self._entries):
            self._ages_days = self._date_files(list(signatures))
        self._entries, self.unranked_count = kept, len(pending_files)
        saved = published = time.monotonic()
        for file in pending_files:
            if self._stop_requested.is_set() or self._measurer() is not measurer:
                break
            self._entries[file] = self._index_file(
                file, IndexEntry(signatures[file], models, version=_ENTRY_VERSION), measurer
            )
            self.unranked_count -= self.unranked_count > 1
            if time.monotonic() > published + 1:
                self._publish_entries()
                published = time.monotonic()
            if time.monotonic() > saved + _SAVE_INTERVAL_S:
                self._save_entries()
                saved = time.monotonic()
        self._publish_entries()
        self.unranked_count = 0
        self._save_entries()
        if self.unreadable and (self.unreadable != reported or not self._first_pass_done.is_set()):
            # Only the count, because a file name may identify a patient.
            logger.warning("Files skipped: %d. `fetalsono label status` says which, and why.", len(self.unreadable))

    def _is_outdated(self, entry: IndexEntry) -> bool:
        """A file that failed for lack of a permission or a decoder may be readable after a restart."""
        is_registered = all(each.sample.digest in self._identities for each in entry.ranked)
        return bool(entry.error) or entry.version != _ENTRY_VERSION or not is_registered

    def _date_files(self, files: list[str]) -> dict[str, int | None]:
        survey = Survey((InputFile(self._studies / file, named=False) for file in files), check_pictures=False)
        return {file: survey.get_age(entry).days for file, entry in zip(files, survey.entries, strict=True)}

    def _register_frames(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            self._frames_by_digest[sample.digest].add((sample.frame, sample.pane))

    def _index_file(self, file: str, entry: IndexEntry, measurer: Measurer) -> IndexEntry:
        try:
            with translate_errors("could not be measured"):
                scan = replace(read_scan(self._studies / file), age_days=self._ages_days.get(file))
                if not any(pane.shows_anatomy for pane in scan.panes):
                    return replace(entry, error=" ".join(scan.panes[0].notes) or None)
                digest = self._identities.register_scan(file, scan)
                ranked = _rank_samples(file, digest, scan, measurer, self._frames_by_digest[digest])
        except NotAScanError:
            return entry
        except ScanError as error:
            return replace(entry, error=str(error))
        self._register_frames(each.sample for each in ranked)
        return replace(entry, ranked=ranked)

    def _publish_entries(self) -> None:
        ranked = (each for entry in self._entries.values() for each in entry.ranked)
        self.by_id = {each.sample.id: each for each in sorted(ranked, key=lambda each: each.sample.patient_certainty)}
        self.unreadable = {file: entry.error for file, entry in self._entries.items() if entry.error}

    def _save_entries(self) -> None:
        self._identities.save()
        write_record(self._path, {"files": {file: entry.to_json() for file, entry in self._entries.items()}})


def read_index(path: Path) -> dict[str, IndexEntry]:
    """Return the entries by file. The index is only a cache, so a missing or damaged one is empty."""
    try:
        return {file: IndexEntry.from_json(fields) for file, fields in read_record(path)["files"].items()}
    except (FileNotFoundError, RequestError, KeyError, TypeError):
        return {}


def _rank_samples(
    file: str, digest: str, scan: Scan, measurer: Measurer, known_frames: set[tuple[int, int]]
) -> list[RankedSample]:
    """Return a sample for each line that `fetalsono measure` gives, or for each frame and pane of `known_frames`."""
    facts = read_dicom_fields(scan)
    # The top directory may hold several patients. Merging patients cannot leak between splits; dividing one can.
    top_name, *subpath = Path(file).parts
    patient = facts.get("patient", f"folder-{ascii(top_name)[1:-1]}" if subpath else None)
    pane_indices = {pane.region: index for index, pane in enumerate(scan.panes) if pane.shows_anatomy}
    is_known = {pane for _, pane in known_frames} == set(pane_indices.values())
    if is_known and max(known_frames)[0] < scan.frame_count:
        findings = [
            measurer.measure_pane(scan, scan.panes[pane], frame, scan.frame(frame))
            for frame, pane in sorted(known_frames)
        ]
    else:
        findings = measurer.measure(scan)
    return [
        RankedSample(
            Sample(file, digest, finding.frame or 0, pane_indices[finding.region], patient, facts.get("scanner")),
            compute_uncertainty(finding, measurer),
            finding.plane,
        )
        for finding in findings
        if finding.region in pane_indices
    ]


def list_file_signatures(studies: Path) -> dict[str, list[int]]:
    """Return each file's `Entry.stamp`, by its path from `studies`."""
    return {str(file.path.relative_to(studies)): _get_file_signature(file.path) for file in find_files([studies])}


def _get_file_signature(path: Path) -> list[int]:
    try:
        status = path.stat()
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns]
