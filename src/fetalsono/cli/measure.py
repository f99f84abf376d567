"""Name the view and place the calipers on scans, or on folders of them."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fetalsono.anatomy import PLANES, STRUCTURES
from fetalsono.cli.arguments import (
    create_text_validator,
    parse_fetus_argument,
    parse_path_argument,
    parse_spacing_argument,
)
from fetalsono.clinical.age import parse_age_days
from fetalsono.clinical.dates import parse_date

if TYPE_CHECKING:
    from fetalsono.api import Step
    from fetalsono.findings import Finding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 0 if every input was read, 1 if some were not, and 2 on a wrong call."
    add = parser.add_argument
    add(
        "paths",
        nargs="+",
        type=parse_path_argument,
        metavar="PATH",
        help="a DICOM file, picture or volume, or a folder of them",
    )
    add(
        "--out",
        type=parse_path_argument,
        metavar="DIR",
        help="add each exam's report, the lists, pictures and Slicer markups to this folder",
    )
    add("--json", action="store_true", help="print a line of JSON for each finding, in place of the table")
    add(
        "--spacing",
        type=parse_spacing_argument,
        metavar="MM|X,Y",
        help="millimetres a pixel, for files with no calibration",
    )
    add("--plane", choices=PLANES, metavar="NAME", help=f"name the view yourself: {', '.join(PLANES)}")
    dating = parser.add_mutually_exclusive_group().add_argument
    dating(
        "--ga",
        type=create_text_validator(parse_age_days),
        metavar="20w3d",
        help="one patient's gestational age at the scan",
    )
    dating(
        "--edd",
        "--due-date",
        type=create_text_validator(parse_date),
        metavar="DATE",
        help="or her due date: 2026-06-04",
    )
    dating(
        "--lmp",
        type=create_text_validator(parse_date),
        metavar="DATE",
        help="or the first day of her last menstrual period",
    )
    add(
        "--fetus",
        action="append",
        default=[],
        type=parse_fetus_argument,
        metavar="A=PATH",
        help="assign a file or folder to a twin; repeatable",
    )
    add("--one-exam", action="store_true", help="the pictures that have no DICOM study are one patient's exam")
    add("--anonymous", action="store_true", help="leave out names, IDs, dates, paths, UIDs and burned-in text")
    add("--no-reports", action="store_true", help="write exams.csv, but no HTML, PDF or DICOM for each exam")
    add("--all-frames", action="store_true", help="measure every frame of a loop, not just the best of each plane")
    add(
        "--bundle",
        action="append",
        default=[],
        type=parse_path_argument,
        metavar="DIR",
        help="use a retrained bundle; repeatable",
    )


def run(args: argparse.Namespace) -> int:
    from fetalsono.cli.table import escape_for_terminal
    from fetalsono.exam import ExamError
    from fetalsono.export import OutputError
    from fetalsono.inference import BundleError

    try:
        counts, pages = _measure_all(args)
    except (BundleError, ExamError, OutputError) as error:
        print(escape_for_terminal(f"fetalsono measure: error: {error}"), file=sys.stderr)
        return 2
    print(_format_summary(counts, args, pages), file=sys.stderr if args.json else sys.stdout, flush=True)
    return 1 if counts["failed"] or counts["failed reports"] else 0


def _measure_all(args: argparse.Namespace) -> tuple[Counter[str], list[Path]]:
    from fetalsono.api import given_age, measure_exams
    from fetalsono.cli.progress import show_progress, track_frames
    from fetalsono.cli.table import escape_for_terminal, format_finding
    from fetalsono.exam import Survey
    from fetalsono.inference import Measurer
    from fetalsono.report import ExamFolder
    from fetalsono.scans import find_files

    measurer = replace(Measurer.load(args.bundle), count_frames=track_frames)
    files, counts = find_files(args.paths), Counter[str]()
    survey = Survey(files, given_age(args.ga, args.edd, args.lmp), args.fetus, args.one_exam)
    steps = measure_exams(
        measurer, survey, spacing=args.spacing, plane=args.plane, all_frames=args.all_frames, anonymous=args.anonymous
    )
    output = ExamFolder(args.out, not args.no_reports, args.anonymous) if args.out else None
    with output or nullcontext(), show_progress(len(files)) as advance:
        for step in steps:
            if output:
                output.add(step.scan, step.findings)
                exam = output.add_exam(step.exam) if step.exam else None
                step = step._replace(findings=output.get_last_findings(), exam=exam)
                counts["loose"] += bool(exam and exam.is_loose and not args.no_reports)
            if args.anonymous and step.failure:
                print(format_finding(step.failure), file=sys.stderr)
            advance(_format_step(step, args.json))
            counts.update(_get_outcomes(step.findings))
            counts.update(name for finding in step.findings for name in finding.measurements)
            counts["undated"] += bool(step.exam and step.exam.age.problem)
            counts["unpictured"] += bool(output and step.findings and not step.failure and step.scan is None)
    counts["kept edits"] = len(set(output.kept_edit_sources)) if output else 0
    for failure in output.failures if output else ():
        print(escape_for_terminal(f"fetalsono measure: error: {failure}"), file=sys.stderr)
        counts["failed reports"] += 1
    return counts, output.pages if output else []


def _format_step(step: "Step", as_json: bool) -> list[str]:
    from fetalsono.cli.table import format_exam, format_finding
    from fetalsono.export.json_lines import format_json_line

    if as_json:
        return [format_json_line(finding) for finding in step.findings]
    is_split = len({finding.region for finding in step.findings}) > 1
    return [
        *(format_finding(finding, is_split) for finding in step.findings),
        *(format_exam(step.exam) if step.exam else ()),
    ]


def _get_outcomes(findings: Sequence["Finding"]) -> set[str]:
    if not findings:
        return {"skipped"}
    if findings[0].error:
        return {"failed"}
    is_unscaled = any(finding.measurements and finding.spacing_mm is None for finding in findings)
    return {"read", "unscaled"} if is_unscaled else {"read"}


def _format_summary(counts: Counter[str], args: argparse.Namespace, pages: Sequence[Path]) -> str:
    from fetalsono.cli.table import escape_for_terminal
    from fetalsono.report.texts import get_caveats

    def format_count(outcome: str) -> str:
        return f"{counts[outcome]} file{'' if counts[outcome] == 1 else 's'}"

    sentences = [f"Read {format_count('read')}." if counts["read"] or counts["failed"] else "Found no scans."]
    if counts["failed"]:
        sentences.append(f"Could not read {format_count('failed')}.")
    if counts["skipped"]:
        sentences.append(f"Passed over {format_count('skipped')} of other kinds.")
    if counts["unscaled"]:
        advice = "see the notes" if args.spacing else "give --spacing for millimetres"
        sentences.append(f"No calibration in {format_count('unscaled')}: {advice}.")
    if counts["unpictured"]:
        cause = "the banner could not be located, or no view was recognised"
        sentences.append(f"Left out the pictures of {format_count('unpictured')}: {cause}.")
    if counts["kept edits"]:
        sentences.append(f"Kept the earlier corrections of {format_count('kept edits')}.")
    if counts["undated"]:
        sentences.append(
            f"No age for {counts['undated']} of the exams: the dates are missing, disagree or do not apply."
        )
    if counts["loose"]:
        sentences.append(
            f"No study, and so no report, for {format_count('loose')}: give --one-exam if they are one patient's."
        )
    sentences += get_caveats(name for name in STRUCTURES if counts[name])
    if args.out:
        sentences.append(escape_for_terminal(f"Results are in {args.out}"))
    return " ".join(sentences) + ("\n" + escape_for_terminal(f"The report is {pages[0]}") if len(pages) == 1 else "")
