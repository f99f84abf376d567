"""Make a synthetic exam, measure it, and show the measured sizes beside the true ones."""

import argparse
import sys
from pathlib import Path

from fetalsono.cli.arguments import parse_path_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=parse_path_argument, default=Path("fetalsono-demo"), metavar="DIR", help="default: %(default)s"
    )


def run(args: argparse.Namespace) -> int:
    from fetalsono.anatomy import DERIVED_VALUES
    from fetalsono.api import measure_exams
    from fetalsono.cli.table import escape_for_terminal
    from fetalsono.clinical.flags import format_value
    from fetalsono.exam import Survey
    from fetalsono.export import OutputError
    from fetalsono.export.wording import format_length, format_screen, get_short_label
    from fetalsono.findings import Measurement
    from fetalsono.inference import Measurer
    from fetalsono.phantom.exam import write_demo_exam
    from fetalsono.report import ExamFolder

    try:
        exam = write_demo_exam(args.out / "exam")
        with ExamFolder(args.out) as output:
            steps = list(measure_exams(Measurer.load(), Survey(exam)))
            for step in steps:
                output.add(step.scan, step.findings)
                if step.exam:
                    output.add_exam(step.exam)
    except (OSError, OutputError) as error:
        print(f"fetalsono demo: {error}", file=sys.stderr)
        return 2

    print("Synthetic scans, measured by the shipped models")
    true_lengths_mm = {}
    for (path, phantom), step in zip(exam.items(), steps, strict=True):
        (finding,) = step.findings
        print(f"\n{path.name}: {finding.error or finding.plane}\n  {'':<20}{'measured':>10}{'true':>10}")
        for name, points_px in phantom.points_px.items():
            truth = Measurement.from_points(name, points_px, phantom.spacing_mm, None)
            true, true_lengths_mm[name] = format_length(truth), truth.mm
            found = finding.measurements.get(name)
            print(f"  {get_short_label(name):<20}{format_length(found) if found else 'withheld':>10}{true:>10}")
        for name, result in finding.screens.items():
            print(f"  {format_screen(name, result)}\n  {result.note}")
        for fetus in step.exam.fetuses.values() if step.exam else ():
            for name, estimate in fetus.derived.items():
                derived = DERIVED_VALUES[name]
                measured = format_value(name, estimate.value)
                true = format_value(name, derived.formula(*(true_lengths_mm[length] for length in derived.inputs)))
                print(f"\n{derived.title.capitalize()}\n  {get_short_label(name):<20}{measured:>10}{true:>10}")
    for failure in output.failures:
        print(escape_for_terminal(f"fetalsono demo: {failure}"), file=sys.stderr)
    print("\n" + escape_for_terminal(f"The scans, their findings and the reports are in {args.out}"))
    if output.pages:
        print(escape_for_terminal(f"Open the report of the 20-week exam: {output.pages[0]}"))
    return 1 if output.failures or any(step.failure for step in steps) else 0
