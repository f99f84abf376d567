"""A first pass over the headers, so that a wrong call is refused, and each age is known, before any pixel is read."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fetalsono.clinical.dating import Age, GivenAge
from fetalsono.exam.builder import ExamBuilder
from fetalsono.exam.fetuses import normalize_fetus_label
from fetalsono.exam.grouping import ScanHeader, StudyKey, get_study_key
from fetalsono.findings import Finding
from fetalsono.scans import InputFile, NotAScanError, Scan, ScanError, Source, find_files, get_source_name, read_scan
from fetalsono.scans.formats import OUTPUT_MARK, detect_format
from fetalsono.scans.frames import translate_errors
from fetalsono.scans.scanner_report import ScannerReport, read_scanner_report
from fetalsono.scans.study import Tags, extract_tags, get_patient_key, get_scan_date

if TYPE_CHECKING:
    from pydicom import Dataset


class ExamError(ValueError):
    """A call that would put one patient's facts on another, or that contradicts itself."""


class SurveyEntry(NamedTuple):
    source: "Source | InputFile"
    header: ScanHeader | None = None
    """None for a file that is no scan, or too damaged to tell whose it is."""
    error: str | None = None
    """Why a file that may be a scan or a scanner's report has no `header`."""
    is_report: bool = False

    @property
    def readable_source(self) -> Source:
        return self.source.path if isinstance(self.source, InputFile) else self.source


class Survey:
    """Reads the headers of `sources` into an `ExamBuilder`.

    Raises `ExamError` if `given` would date several patients, or `fetuses` does not fit the files.

    Args:
        fetuses: Pairs of a label, and a file or directory that shows that fetus.
        one_exam: Whether the files that have no study are one patient's exam.
        check_pictures: Whether to decode the pictures that lie among DICOM studies, so that a damaged one is named in
            the notes of an exam that is complete before it is measured.
    """

    def __init__(
        self,
        sources: Iterable["Source | InputFile"],
        given: GivenAge | None = None,
        fetuses: Sequence[tuple[str, Path]] = (),
        one_exam: bool = False,
        check_pictures: bool = True,
    ) -> None:
        self.given, self.builder = given, ExamBuilder()
        self.entries: list[SurveyEntry] = []
        self._reports: dict[StudyKey, list[ScannerReport]] = {}
        labels = _map_files_to_labels(fetuses)
        for source in _expand_directories(sources):
            label = labels.pop(os.path.realpath(source.path), "") if labels and isinstance(source, InputFile) else ""
            self.entries.append(self._read_entry(source, label, one_exam))
        if labels:
            raise ExamError(f"{next(iter(labels))} is assigned to a fetus, but is not among the files to measure")
        if check_pictures and any(not header.is_loose for header in self._get_headers()):
            self.entries = [
                self._check_pixels(entry) if entry.header and entry.header.is_loose and not entry.header.tags else entry
                for entry in self.entries
            ]
        if given:
            self._apply_given_age(given)
        for header in self._get_headers():
            self.builder.add_header(header)
        if given:
            self._check_one_visit(given)

    def get_age(self, entry: SurveyEntry) -> Age:
        return self.builder.get_age(entry.header) if entry.header else Age()

    def get_reports(self, tags: Tags) -> list[ScannerReport]:
        """Return the scanner's reports of the study and patient that `tags` name."""
        return self._reports.get(get_study_key(tags), [])

    def date_scan(self, scan: Scan) -> Scan:
        """Return `scan` with the `age_days` of its exam. A scan that is not among the sources is added to its exam."""
        header = ScanHeader(scan.source, scan.tags)
        self.builder.add_header(header)
        return replace(scan, age_days=self.builder.get_age(header).days)

    def _get_headers(self) -> list[ScanHeader]:
        return [entry.header for entry in self.entries if entry.header]

    def _read_entry(self, source: "Source | InputFile", fetus: str, one_exam: bool) -> SurveyEntry:
        entry = SurveyEntry(source)
        name = get_source_name(entry.readable_source)
        try:
            with translate_errors("cannot be read"):
                tags, report = _read_header(source)
        except NotAScanError:
            return entry
        except ScanError as error:
            return self._record_failure(entry, str(error))
        if report is not None:
            self.builder.add_report(tags or {}, report)
            self._reports.setdefault(get_study_key(tags or {}), []).append(report)
            return entry._replace(is_report=True)
        # Arrays and unsaved data sets all have one name.
        identifier = "" if isinstance(source, InputFile) else f"{name} {len(self.entries)}"
        header = ScanHeader(name, tags or {}, fetus=fetus, one_exam=one_exam, identifier=identifier)
        entry = entry._replace(header=header)
        # pydicom reads a header that is cut off with no error. If it ends before the series, its study is unreliable.
        return self._check_pixels(entry) if tags is not None and "SeriesInstanceUID" not in tags else entry

    def _check_pixels(self, entry: SurveyEntry) -> SurveyEntry:
        try:
            read_scan(entry.readable_source)
        except NotAScanError:
            return entry._replace(header=None)
        except ScanError as error:
            return self._record_failure(entry, str(error))
        return entry

    def _record_failure(self, entry: SurveyEntry, error: str) -> SurveyEntry:
        patient_id = entry.header.tags.get("PatientID", "") if entry.header else ""
        self.builder.add_failure(Finding(get_source_name(entry.readable_source), error=error), patient_id)
        return SurveyEntry(entry.source, None, error)

    def _apply_given_age(self, given: GivenAge) -> None:
        given.get_days_on(None)  # Text that cannot be read is refused now.
        keys = {header.study_key for header in self._get_headers()}
        # Two studies that name nobody cannot be shown to be of one patient.
        patients = {key.patient or key.study_uid for key in keys} - {""}
        if len(patients) > 1:
            raise ExamError(f"one age cannot date {len(patients)} patients: measure each patient's files by themselves")
        for index, entry in enumerate(self.entries):
            if entry.header is None:
                continue
            is_unidentified = entry.header.is_loose and not get_patient_key(entry.header.tags)
            if is_unidentified and patients:
                header = replace(entry.header, is_age_withheld=True)
            else:
                header = replace(entry.header, given_age=given, is_age_shared=is_unidentified and len(keys) > 1)
            self.entries[index] = entry._replace(header=header)

    def _check_one_visit(self, given: GivenAge) -> None:
        if given.kind != "ga":
            return
        keys = {self.builder.get_key(header) for header in self._get_headers() if header.given_age}
        if (day_count := len({key.visit_date for key in keys} - {None})) > 1:
            raise ExamError(
                f"one age cannot hold on {day_count} days: give the due date, or measure each exam by itself"
            )
        # De-identifying blanks the dates of one patient's visits.
        studies = {key.study.study_uid: key.visit_date for key in keys if key.study.study_uid}
        if len(studies) > 1 and None in studies.values():
            raise ExamError(f"{len(studies)} studies, not all dated, cannot share one age: measure each by itself")


def _expand_directories(sources: Iterable["Source | InputFile"]) -> Iterator["Source | InputFile"]:
    for source in sources:
        yield from find_files([source]) if isinstance(source, str | os.PathLike) else [source]


def _read_header(source: "Source | InputFile") -> tuple[Tags | None, ScannerReport | None]:
    """Return the tags, which are None unless `source` is DICOM, and the content if it is a scanner's report."""
    if isinstance(source, InputFile):
        if detect_format(source.path) != "dicom":
            return None, None
        from fetalsono.scans.dicom import read_header

        return read_header(source.path)
    if isinstance(source, np.ndarray | str | os.PathLike):
        return None, None
    with translate_errors("the DICOM header is damaged"):
        tags = extract_tags(source)
        return tags, read_scanner_report(source, get_scan_date(tags)) if _is_scanner_report(source) else None


def _is_scanner_report(dataset: "Dataset") -> bool:
    return dataset.get("Modality") == "SR" and dataset.get("ManufacturerModelName") != OUTPUT_MARK


def _map_files_to_labels(fetuses: Sequence[tuple[str, Path]]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for text, path in fetuses:
        label = normalize_fetus_label(text)
        for file in find_files([path]):
            if labels.setdefault(os.path.realpath(file.path), label) != label:
                raise ExamError(f"{file.path} is assigned to two fetuses")
    return labels
