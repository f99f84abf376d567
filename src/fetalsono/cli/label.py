"""Annotate with a MONAI Label server: the model proposes, a person corrects, and the model learns."""

import argparse
import sys
from pathlib import Path

from fetalsono.cli.arguments import parse_path_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    by_name = {
        name: actions.add_parser(name, help=action.__doc__, description=action.__doc__)
        for name, action in _ACTIONS.items()
    }
    for name in ("serve", "status", "export"):
        add = by_name[name].add_argument
        add("--studies", type=parse_path_argument, required=True, metavar="DIR", help="the scans, which are only read")
        add(
            "--store",
            type=parse_path_argument,
            metavar="DIR",
            help="for labels and models (default: STUDIES.fetalsono)",
        )
    add = by_name["serve"].add_argument
    add("--port", type=_parse_port, default=8000, metavar="N", help="on 127.0.0.1 (default: 8000)")
    add(
        "--bundle",
        type=parse_path_argument,
        action="append",
        default=[],
        metavar="DIR",
        help="start from this; repeatable",
    )
    for name in ("export", "app"):
        by_name[name].add_argument("--out", type=parse_path_argument, required=True, metavar="DIR")
    by_name["export"].add_argument("--replace", action="store_true", help="replace a labels.jsonl that is there")


def run(args: argparse.Namespace) -> int:
    from subprocess import CalledProcessError

    from fetalsono.inference import BundleError
    from fetalsono.label.store import RequestError
    from fetalsono.label_format import LabelError

    try:
        return _ACTIONS[args.action](args)
    except BrokenPipeError:
        raise
    except (RequestError, BundleError, LabelError, OSError) as error:
        _print_error(f"fetalsono label: {error}")
    except CalledProcessError:
        _print_error("fetalsono label: pip failed: see its output above")
    except ModuleNotFoundError as error:
        _print_error(f"fetalsono label: the server needs {error.name}: run `fetalsono label install`")
    return 2


def _install(args: argparse.Namespace) -> int:
    """Install MONAI Label and what training needs into this Python."""
    from fetalsono.label.install import install_monai_label

    install_monai_label()
    print("Installed. Start it with: fetalsono label serve --studies DIR")
    return 0


def _serve(args: argparse.Namespace) -> int:
    """Start the server."""
    from fetalsono.inference import Measurer
    from fetalsono.label.store import resolve_store_directory

    store = resolve_store_directory(args.studies, args.store)
    Measurer.load(args.bundle)  # Reject an invalid bundle before MONAI Label is imported, which takes seconds.
    from fetalsono.label.launch import serve

    serve(args.studies, store, args.bundle, args.port)
    return 0


def _show_status(args: argparse.Namespace) -> int:
    """Count the images and labels, and list the files that the server could not use."""
    from fetalsono.label.annotations import AnnotationStore
    from fetalsono.label.sample_index import INDEX_FILE, read_index

    store, errors = _get_existing_store(args), list[str]()
    entries, annotations = read_index(store / INDEX_FILE), AnnotationStore(store, errors.append).group_latest()
    images = {each.sample.id for entry in entries.values() for each in entry.ranked}
    print(f"Images: {len(images)}. Labelled: {len(annotations)}. Labels: {sum(map(len, annotations))}.")
    return _report_errors(errors + [f"{file}: {entry.error}" for file, entry in entries.items() if entry.error])


def _export(args: argparse.Namespace) -> int:
    """Write the labels as a labels.jsonl, for training and `fetalsono evaluate`."""
    from fetalsono.label.annotations import AnnotationStore
    from fetalsono.label.export import export_labels
    from fetalsono.label.store import RequestError
    from fetalsono.label_format import LABELS_FILE

    store, studies, errors = _get_existing_store(args), args.studies.resolve(), list[str]()
    if any(map(args.out.resolve().is_relative_to, (studies, store))):
        raise RequestError("--out must lie outside the studies and the store")
    if (args.out / LABELS_FILE).exists() and not args.replace:
        raise RequestError(f"{args.out / LABELS_FILE} exists: give --replace, or another --out")
    count = export_labels(AnnotationStore(store, errors.append).group_latest(), studies, store, args.out, errors.append)
    print(f"Labels written: {count}.")
    return _report_errors(errors)


def _write_app(args: argparse.Namespace) -> int:
    """Write the app directory for `monailabel start_server --app`."""
    from fetalsono.label.install import write_app_directory

    write_app_directory(args.out)
    return 0


_ACTIONS = {"install": _install, "serve": _serve, "status": _show_status, "export": _export, "app": _write_app}


def _get_existing_store(args: argparse.Namespace) -> Path:
    from fetalsono.label.store import RequestError, resolve_store_directory

    if not (store := resolve_store_directory(args.studies, args.store)).is_dir():
        raise RequestError(f"there is no store at {store}: give the --studies and --store that the server was given")
    return store


def _parse_port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def _report_errors(errors: list[str]) -> int:
    for error in errors:
        _print_error(error)
    return 1 if errors else 0


def _print_error(line: str) -> None:
    from fetalsono.cli.table import escape_for_terminal

    print(escape_for_terminal(line), file=sys.stderr)
