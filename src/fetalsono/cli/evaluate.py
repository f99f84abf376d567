"""Score the models against a labelled dataset."""

import argparse
import sys

from fetalsono.cli.arguments import parse_path_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 0 if every image was scored, 1 if some were not, and 2 on a usage error."
    add = parser.add_argument
    add(
        "data_dir",
        type=parse_path_argument,
        metavar="DATA_DIR",
        help="a directory with labels.jsonl, cases.jsonl, or normal/ and hygroma/",
    )
    add("--split", default="test", type=str.lower, help="the split to score, or all (default: test)")
    add(
        "--bundle",
        type=parse_path_argument,
        action="append",
        default=[],
        metavar="DIR",
        help="use a retrained bundle; repeatable",
    )
    add(
        "--out",
        type=parse_path_argument,
        metavar="DIR",
        help="write metrics.json and the page of agreement statistics here",
    )


def run(args: argparse.Namespace) -> int:
    from fetalsono.cli.table import escape_for_terminal
    from fetalsono.evaluation import evaluate
    from fetalsono.export import OutputError, check_writable
    from fetalsono.inference import BundleError, Measurer
    from fetalsono.label_format import LabelError

    def print_error(lines: str) -> None:
        print(*map(escape_for_terminal, lines.split("\n")), sep="\n", file=sys.stderr)

    try:
        measurer = Measurer.load(args.bundle)
        if args.out:  # Fail before the images are measured.
            check_writable(args.out)
        summary = evaluate(measurer, args.data_dir, args.split)
        print(summary, flush=True)
        for source, cause in summary.unread.items():
            print_error(f"{source}: {cause}")
        if args.out:
            summary.write(args.out)
            from fetalsono.evaluation.agreement import write_agreement

            print(escape_for_terminal(f"The page is {write_agreement(summary, args.out, args.split)}"))
    except BrokenPipeError:
        raise
    except (BundleError, LabelError, OSError, OutputError) as error:
        print_error(f"fetalsono evaluate: {error}")
        return 2
    except ModuleNotFoundError as error:
        print_error(f"fetalsono evaluate: the page needs {error.name}: install FetalSono with its monai extra")
        return 2
    return 1 if summary.unread else 0
