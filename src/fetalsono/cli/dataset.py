"""Make a labels.jsonl, check it, look at it, or copy it without patients' details."""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from fetalsono.cli.arguments import parse_path_argument, parse_spacing_argument

if TYPE_CHECKING:
    from fetalsono.dataset_tools.report import Report
    from fetalsono.findings import Region
    from fetalsono.label_format import Label

Action = Callable[[argparse.Namespace, "Report"], str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 0 if all is well, 1 if there were problems, and 2 on a usage error."
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(name: str, function: Action) -> Callable[..., object]:
        child = actions.add_parser(name, help=function.__doc__, description=function.__doc__, epilog=parser.epilog)
        child.set_defaults(function=function)
        child.add_argument(
            "data_dir", type=_parse_directory, metavar="DATA_DIR", help="the directory of images and labels"
        )
        return child.add_argument

    add = action("build", _build)
    sources = {"action": "append", "default": [], "type": _parse_reader_and_path}
    add("--sheet", **sources, metavar="[READER=]FILE", help="a CSV or Excel sheet of points; repeatable")
    add("--markups", **sources, metavar="[READER=]DIR", help="a directory of Slicer's .mrk.json files; repeatable")
    add("--class-folders", action="store_true", help="label images by directories such as normal/ and hygroma/")
    add(
        "--spacing",
        type=parse_spacing_argument,
        metavar="MM|X,Y",
        help="millimetres a pixel, for images with no calibration",
    )
    add("--slicer-units", choices=("mm", "px"), help="whether Slicer had the images at their scale or at 1 mm a pixel")
    add(
        "--test-share",
        type=_parse_fraction,
        default=0.2,
        metavar="SHARE",
        help="of the patients, for test (default: 0.2)",
    )
    add("--out", type=parse_path_argument, metavar="DIR", help="write labels.jsonl here, not in DATA_DIR")
    add("--replace", action="store_true", help="replace a labels.jsonl that is already there")

    action("check", _check)

    add = action("contact-sheet", _contact_sheet)
    add("--out", type=parse_path_argument, required=True, metavar="DIR", help="write the pages here")
    add("--split", type=str.lower, default="all", help="show only this split")

    add = action("deidentify", _deidentify)
    add("--out", type=parse_path_argument, required=True, metavar="DIR", help="a new directory for the copy")
    add(
        "--keep",
        action="append",
        default=[],
        type=_parse_safe_area,
        metavar="WxH:X0,Y0,X1,Y1|all",
        help="the area with no banner in images of this size, or all if no image has a banner; repeatable",
    )


def run(args: argparse.Namespace) -> int:
    from fetalsono.cli.table import escape_for_terminal
    from fetalsono.dataset_tools.report import Report
    from fetalsono.label_format import LabelError

    report = Report()
    try:
        outcome = args.function(args, report)
    except (LabelError, OSError) as error:
        print(escape_for_terminal(f"fetalsono dataset: {error}"), file=sys.stderr)
        return 2
    finally:
        for kind, messages in (("note", report.notes), ("problem", report.problems)):
            for message in messages:
                print(escape_for_terminal(f"{kind}: {message}"), file=sys.stderr)
    print(*map(escape_for_terminal, outcome.split("\n")), sep="\n")
    return 1 if report.problems else 0


def _build(args: argparse.Namespace, report: "Report") -> str:
    """Make labels.jsonl from sheets of points, Slicer markups and class folders."""
    from fetalsono.dataset_tools.building import build_labels
    from fetalsono.dataset_tools.class_directories import read_class_directory_entries
    from fetalsono.dataset_tools.image_index import ImageIndex
    from fetalsono.dataset_tools.markups import read_markups_entries
    from fetalsono.dataset_tools.sheets import read_sheet_entries
    from fetalsono.label_format import LABELS_FILE, LabelError, write_labels

    dataset_directory, output_directory = args.data_dir, args.out or args.data_dir
    if not (args.sheet or args.markups or args.class_folders):
        raise LabelError("say where the labels are, with --sheet, --markups or --class-folders")
    if (output_directory / LABELS_FILE).exists() and not args.replace:
        raise LabelError(
            f"{output_directory / LABELS_FILE} is already there: give --replace, or another directory as --out"
        )
    index = ImageIndex(dataset_directory)
    entries = chain(
        *(read_sheet_entries(path, reader, index, report) for reader, path in args.sheet),
        *(read_markups_entries(path, reader, index, report) for reader, path in args.markups),
        read_class_directory_entries(dataset_directory, report) if args.class_folders else (),
    )
    labels = build_labels(
        dataset_directory,
        entries,
        report,
        spacing_mm=args.spacing,
        test_share=args.test_share,
        slicer_units=args.slicer_units,
    )
    if not labels:
        if not report.problems:
            report.add_problem(dataset_directory, "the sources label none of its images")
        return "Nothing was written: no image could be labelled."
    output_directory.mkdir(parents=True, exist_ok=True)
    write_labels(labels, output_directory)
    return f"{_format_counts(labels)}\nWrote {output_directory / LABELS_FILE}.{_format_problem_count(report)}"


def _check(args: argparse.Namespace, report: "Report") -> str:
    """Look for missing images, points outside them, duplicates, implausible sizes and patients in two splits."""
    from fetalsono.dataset_tools.checks import check_labels

    check_labels(labels := _read_labels(args.data_dir, report), report)
    return f"{_format_counts(labels)}\nProblems: {len(report.problems)}. Notes: {len(report.notes)}."


def _contact_sheet(args: argparse.Namespace, report: "Report") -> str:
    """Draw every image with its labels, twenty to a page."""
    from fetalsono.dataset_tools.contact_sheet import write_contact_sheet

    pages = write_contact_sheet(_read_labels(args.data_dir, report, args.split), args.out, report)
    return f"Pages in {args.out}: {len(pages)}.{_format_problem_count(report)}"


def _deidentify(args: argparse.Namespace, report: "Report") -> str:
    """Write a copy without burned-in text, tags, UIDs, names and file names."""
    from fetalsono.dataset_tools.deidentifying import SafeAreas, write_deidentified

    safe_areas = SafeAreas(dict(filter(None, args.keep)), everywhere=None in args.keep)
    if not (copies := write_deidentified(_read_labels(args.data_dir, report), args.out, safe_areas, report)):
        return "Nothing was written: no image could be copied."
    caution = f"Look through {args.out / 'review'} before you share the copy."
    return f"{_format_counts(copies)}\nWrote {args.out}.{_format_problem_count(report)}\n{caution}"


def _read_labels(directory: Path, report: "Report", split: str = "all") -> list["Label"]:
    from fetalsono.label_format.files import read_split

    return read_split(directory, split, report.add_problem)[0]


def _format_problem_count(report: "Report") -> str:
    return f" Problems: {len(report.problems)}; what they name was left out." if report.problems else ""


def _format_counts(labels: Sequence["Label"]) -> str:
    lines = []
    for split in sorted({label.split for label in labels}, reverse=True):
        split_labels = [label for label in labels if label.split == split]
        kinds = Counter(label.planes[0] for label in split_labels if len(label.planes) == 1)
        kinds.update(name for label in split_labels for name in label.points_px)
        kinds.update(f"{key} {value}" for label in split_labels for key, value in label.screen_labels.items())
        kinds.update("several readers" for label in split_labels if label.readings)
        counts = {"images": len(split_labels), "patients": len({label.patient for label in split_labels}), **kinds}
        lines += [split, *(f"  {kind:<26}{count:>7}" for kind, count in counts.items())]
    return "\n".join(lines)


def _parse_directory(text: str) -> Path:
    if not (directory := parse_path_argument(text)).is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a directory")
    return directory


def _parse_reader_and_path(text: str) -> tuple[str | None, Path]:
    reader, _, path = ("", "", text) if "=" not in text or Path(text).exists() else text.partition("=")
    if not (source := parse_path_argument(path).expanduser()).exists():
        raise argparse.ArgumentTypeError(f"{path!r} does not exist")
    return reader.strip() or None, source


def _parse_fraction(text: str) -> float:
    if not re.fullmatch(r"0|1|0?\.\d+|1\.0+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a fraction from 0 to 1, such as 0.2")
    return float(text)


def _parse_safe_area(text: str) -> tuple[tuple[int, int], "Region"] | None:
    if text.lower() == "all":
        return None
    if match := re.fullmatch(r"(\d+)x(\d+):(\d+),(\d+),(\d+),(\d+)", text.lower().replace(" ", "")):
        width, height, x0, y0, x1, y1 = map(int, match.groups())
        if x0 < x1 <= width and y0 < y1 <= height:
            return (width, height), (x0, y0, x1, y1)
    raise argparse.ArgumentTypeError(f"{text!r} is not a size and an area inside it, such as 800x600:0,60,799,599")
