"""One study of one patient, assessed fetus by fetus."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import count
from pathlib import PurePath

from fetalsono.anatomy import DERIVED_VALUES
from fetalsono.clinical.assessment import Assessment, assess_fetus
from fetalsono.clinical.dating import Age, GivenAge
from fetalsono.clinical.derived import compute_discordance_percent
from fetalsono.clinical.flags import Bands
from fetalsono.exam.grouping import ScanHeader
from fetalsono.export.wording import format_frame, replace_control_characters
from fetalsono.findings import Finding, Region
from fetalsono.scans import Scan
from fetalsono.scans.scanner_report import ScannerReport
from fetalsono.scans.study import Tags

NO_PICTURE = "the picture is left out, because its burned-in banner could not be located"
# Of each kind. They come before the flags in a report, and share a spreadsheet's cell of 32,767 characters.
_MAX_NOTES = 20


@dataclass(frozen=True)
class ExamFile:
    findings: Sequence[Finding]
    tags: Tags = field(default_factory=dict, repr=False)
    open: Callable[[], Scan] | None = None
    """Reads the pixels again, so that an exam need not hold them. None where they must not be shown."""
    fetus: str = ""


@dataclass(frozen=True)
class ExamContext:
    """The inputs of an exam other than its findings. With them it can be built again when it gains a file."""

    headers: Sequence[ScanHeader] = ()
    """That of each of the exam's files. Empty in an anonymous exam."""
    visit_date: date | None = None
    given_age: GivenAge | None = None
    reports: Sequence[ScannerReport] = ()
    unassigned_failures: Sequence[Finding] = ()
    """Unreadable files whose exam is unknown, and may be this one."""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Exam:
    files: Sequence[ExamFile]
    images: Mapping[str, tuple[ExamFile, Finding]]
    """By a short, unique display name."""
    age: Age
    bands: Bands
    fetuses: Mapping[str, Assessment]
    """By label. Images that were assigned to none are under the empty one."""
    notes: Sequence[str]
    context: ExamContext = field(repr=False)
    alias: str | None = None
    """The name of an anonymous exam."""
    is_loose: bool = False
    """A file with no study, among others. It gets a row in the list of exams, and no report."""

    @property
    def tags(self) -> Tags:
        return next((file.tags for file in self.files if file.tags), {})

    @property
    def scan_date(self) -> date | None:
        return self.context.visit_date

    @property
    def models(self) -> str:
        models = {f"{name} {version}" for _, found in self.images.values() for name, version in found.models.items()}
        return "; ".join(sorted(models))

    @property
    def discordances_percent(self) -> dict[str, float]:
        """By derived value. It is given only if each of two or more labelled fetuses has that value."""
        fetuses = [fetus for label, fetus in self.fetuses.items() if label]
        return {
            name: compute_discordance_percent([fetus.derived[name].value for fetus in fetuses])
            for name, derived in DERIVED_VALUES.items()
            if derived.discordance_code and len(fetuses) > 1 and all(name in fetus.derived for fetus in fetuses)
        }

    def get_fetus_title(self, label: str) -> str:
        """Empty for a single fetus."""
        return f"Fetus {label}" if label else "Not assigned to a fetus" if len(self.fetuses) > 1 else ""


def assemble_exam(
    files: Sequence[ExamFile],
    context: ExamContext,
    age: Age,
    bands: Bands,
    fetus_count: int,
    alias: str | None,
) -> Exam:
    """Assess each fetus of `files`, whose findings must have `age.days`, and list the files that are left out."""
    results = [(file, finding) for file in files for finding in file.findings]
    failures = context.unassigned_failures
    names = list(_create_image_names([*(finding for _, finding in results), *failures[: _MAX_NOTES + 1]]))
    named = dict(zip(names, results, strict=False))
    images = {name: (file, finding) for name, (file, finding) in named.items() if not finding.error}
    by_fetus: dict[str, dict[str, Finding]] = defaultdict(dict)
    for name, (file, finding) in images.items():
        by_fetus[file.fetus][name] = finding
    fetus_count = max(fetus_count, len(by_fetus.keys() - {""}))
    assessed = {
        label: assess_fetus(found, bands, 1 if label else fetus_count) for label, found in sorted(by_fetus.items())
    }
    fetuses = {label: one for label, one in assessed.items() if label or len(assessed) == 1 or not one.is_empty}
    unread = [
        f"{name} is not in this report: {replace_control_characters(found.error)}."
        for name, (_, found) in named.items()
        if found.error
    ]
    unassigned = [
        f"{name} may belong to this exam, and is not in this report: {replace_control_characters(failure.error or '')}."
        for name, failure in zip(names[len(results) :], failures, strict=False)
    ]
    unassigned_summary = "{:,} more files that may belong to this exam could not be read."
    if alias and failures:  # A file's name can identify the patient.
        unassigned_notes = [f"Files that may belong to this exam, and could not be read: {len(failures):,}."]
    else:
        unassigned_notes = _abridge_notes(unassigned, len(failures), unassigned_summary)
    unpictured = [f"{name}: {NO_PICTURE}." for name, (file, _) in images.items() if file.open is None]
    # The panes and frames of one file repeat its notes.
    first_names = {(found.source, note): name for name, (_, found) in reversed(images.items()) for note in found.notes}
    source_notes = [f"{name}: {note}" for (_, note), name in reversed(first_names.items())]
    notes = [
        *context.notes,
        *_abridge_notes(unread, len(unread), "{:,} more files could not be read, and are not in this report."),
        *unassigned_notes,
        *_abridge_notes(source_notes, len(source_notes), "findings.csv has {:,} more notes on single images."),
        *_abridge_notes(unpictured, len(unpictured), "The pictures of {:,} more images are left out."),
    ]
    return Exam(files, images, age, bands, fetuses or {"": assess_fetus({}, bands)}, notes, context, alias)


def _abridge_notes(notes: list[str], total_count: int, summary_template: str) -> list[str]:
    if total_count <= _MAX_NOTES + 1:
        return notes
    return [*notes[:_MAX_NOTES], summary_template.format(total_count - _MAX_NOTES)]


def _create_image_names(findings: Sequence[Finding]) -> Iterable[str]:
    """The shortest suffix of each path that is unique, with the frame and the pane."""
    parts = {finding.source: PurePath(finding.source).parts for finding in findings}
    depth = next(n for n in count(1) if len({path[-n:] for path in parts.values()}) == len(set(parts.values())))
    regions: dict[str, set[Region]] = defaultdict(set)
    for finding in findings:
        regions[finding.source] |= {finding.region} if finding.region else set()
    name_counts: dict[str, int] = defaultdict(int)
    for finding in findings:
        panes = sorted(regions[finding.source])
        pane = f"pane {panes.index(finding.region) + 1}" if finding.region and len(panes) > 1 else ""
        name = replace_control_characters(
            " ".join(filter(None, (str(PurePath(*parts[finding.source][-depth:])), format_frame(finding), pane)))
        )
        name_counts[name] += 1
        yield name if name_counts[name] == 1 else f"{name} ({name_counts[name]})"
