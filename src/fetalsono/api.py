"""Measuring from Python. The command and the bundles' inference configs call these functions too."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fetalsono.anatomy import validate_plane
from fetalsono.clinical.dating import GivenAge, GivenKind
from fetalsono.clinical.flags import compute_error_bands
from fetalsono.exam import Exam, ExamFile, Survey, SurveyEntry
from fetalsono.exam.anonymising import Anonymiser
from fetalsono.findings import Finding
from fetalsono.inference import Measurer
from fetalsono.inference.bundle import CALIPERS
from fetalsono.scans import (
    InputFile,
    NotAScanError,
    Scan,
    ScanError,
    ScanReader,
    Source,
    get_source_name,
)

StrPath = str | os.PathLike[str]


def measure(
    source: Source,
    *,
    spacing: float | Sequence[float] | None = None,
    plane: str | None = None,
    ga: str | int | None = None,
    edd: str | date | None = None,
    lmp: str | date | None = None,
    all_frames: bool = False,
    bundles: StrPath | Sequence[StrPath] = (),
) -> list[Finding]:
    """Name the view and place the calipers on a file, a directory, a pydicom `Dataset` or an array.

    A source that cannot be read gives a `Finding` with an `error`. Only a wrong call raises.

    Args:
        source: An array has the shape ([frames,] rows, columns[, channels]), in RGB order.
        spacing: Millimetres a pixel, as one number or (x, y), for sources with no calibration of their own.
        plane: The view, from `fetalsono.anatomy.PLANES`, if you would rather name it than have it recognised.
        ga: Gestational age, such as "20w3d". It takes the place of the age that a file gives.
        edd, lmp: The due date or the last menstrual period, in place of `ga`. Each is for one patient only.
        all_frames: Measure every frame of a loop, not just the best of each plane.
        bundles: Directories of retrained bundles, to use in place of the shipped ones.
    """
    survey = Survey([source], given_age(ga, edd, lmp))
    bundle_directories = [bundles] if isinstance(bundles, str | os.PathLike) else bundles
    measurer = Measurer.load(tuple(map(Path, bundle_directories)))
    steps = measure_exams(measurer, survey, spacing=spacing, plane=plane, all_frames=all_frames)
    return [finding for step in steps for finding in step.findings]


def given_age(ga: object = None, edd: object = None, lmp: object = None) -> GivenAge | None:
    values: dict[GivenKind, object] = {"ga": ga, "edd": edd, "lmp": lmp}
    given = [GivenAge(kind, str(value)) for kind, value in values.items() if value is not None]
    if len(given) > 1:
        raise ValueError("give only one of ga, edd and lmp")
    return given[0] if given else None


class Step(NamedTuple):
    scan: Scan | None
    findings: Sequence[Finding]
    exam: Exam | None
    """Set if this file is the last one of its exam."""
    failure: Finding | None
    """Why the file could not be read, under its true name even in an anonymous run."""


def measure_exams(
    measurer: Measurer,
    survey: Survey,
    *,
    spacing: float | Sequence[float] | None = None,
    plane: str | None = None,
    all_frames: bool = False,
    anonymous: bool = False,
) -> Iterator[Step]:
    """Measure the sources of `survey` in order, and yield a step for each. An exam comes with its last file."""
    validate_plane(plane)
    reader, bands = create_reader(survey, spacing), compute_error_bands(measurer.bundles[CALIPERS].settings)
    builder, anonymiser = survey.builder, Anonymiser() if anonymous else None
    remaining_counts = Counter(builder.get_key(entry.header) for entry in survey.entries if entry.header)
    for entry in survey.entries:
        scan, findings = _measure_entry(measurer, entry, survey.get_age(entry).days, reader, plane, all_frames)
        failure = next((finding for finding in findings if finding.error), None)
        file, exam = ExamFile(findings, open=partial(reader.read, entry.readable_source)), None
        if anonymiser and findings:
            scan, file = anonymiser.anonymise_file(scan, file)
        if entry.header:
            key = builder.get_key(entry.header)
            builder.add_scan(entry.header, file.findings, file.open, bands)
            remaining_counts[key] -= 1
            exam = None if remaining_counts[key] else builder.pop_exam(key, anonymiser)
        yield Step(scan, file.findings, exam, failure)


def measure_files(
    measurer: Measurer,
    sources: Iterable["Source | InputFile"],
    *,
    spacing: float | Sequence[float] | None = None,
    plane: str | None = None,
    age_days: int | None = None,
    all_frames: bool = False,
) -> Iterator[tuple[Scan | None, list[Finding]]]:
    """Measure files, the files in directories, data sets and arrays, and yield each one's result as it is ready.

    That is `(scan, findings)`; or `(None, [finding])` with an `error`; or `(None, [])` for a scanner's report, or a
    file in a directory that is recognisably not a scan. Each scan has the age of its exam, unless `age_days` is given.
    """
    validate_plane(plane)
    survey = Survey(sources, check_pictures=False)
    reader = create_reader(survey, spacing)
    for entry in survey.entries:
        entry_age_days = survey.get_age(entry).days if age_days is None else age_days
        yield _measure_entry(measurer, entry, entry_age_days, reader, plane, all_frames)


def _measure_entry(
    measurer: Measurer,
    entry: SurveyEntry,
    age_days: int | None,
    reader: ScanReader,
    plane: str | None,
    all_frames: bool,
) -> tuple[Scan | None, list[Finding]]:
    def measure_scan() -> tuple[Scan, list[Finding]]:
        # The age is set before a loop's frames are selected, because most limits depend on it.
        scan = replace(reader.read(entry.readable_source), age_days=age_days)
        return scan, measurer.measure(scan, plane=plane, age_days=age_days, all_frames=all_frames)

    return catch_entry_errors(entry, measure_scan)


def catch_entry_errors(
    entry: SurveyEntry, measure_scan: Callable[[], tuple[Scan, list[Finding]]]
) -> tuple[Scan | None, list[Finding]]:
    """Return `measure_scan()`, or if `entry` is no scan or that call raises, what `measure_files` yields for it."""
    if entry.is_report:
        return None, []
    try:
        return measure_scan()
    except NotAScanError as error:
        is_named = not isinstance(entry.source, InputFile) or entry.source.named
        message = entry.error or (str(error) if is_named else None)
    except ScanError as error:
        message = str(error)
    except Exception as error:  # A bug that one file triggers must not lose the results of the others.
        message = f"could not be measured ({type(error).__name__}: {error})"
    return None, [Finding(get_source_name(entry.readable_source), error=message)] if message else []


def create_reader(survey: Survey, spacing: float | Sequence[float] | None) -> ScanReader:
    return ScanReader.for_sources([entry.source for entry in survey.entries if entry.header], spacing)
