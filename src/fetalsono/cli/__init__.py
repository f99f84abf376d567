"""The `fetalsono` command. Each subcommand is a module with `add_arguments`, `run` and a docstring for its help."""

import argparse
import atexit
import errno
import gc
import os
import sys
from collections.abc import Sequence

from fetalsono import __version__
from fetalsono.cli import bundle, dataset, demo, evaluate, label, measure

COMMANDS = {
    "measure": measure,
    "demo": demo,
    "dataset": dataset,
    "evaluate": evaluate,
    "bundle": bundle,
    "label": label,
}

# What a shell reports for SIGINT and SIGPIPE.
_INTERRUPTED, _BROKEN_PIPE = 130, 141
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main(argv: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # Skips the garbage collection of every library object at exit.
    try:
        args = _create_parser().parse_args(argv)
    except SystemExit as stop:  # How argparse ends, both on --help and on a wrong call.
        return int(stop.code or 0)
    try:
        status = COMMANDS[args.command].run(args)
        print(end="", flush=True)  # A full disk shows now, and not at exit.
        return status
    except KeyboardInterrupt:
        print("fetalsono: interrupted; what was finished is kept", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        _discard_standard_output()
        return _BROKEN_PIPE
    except OSError as error:
        if error.errno not in _DISK_FULL_ERRNOS:
            raise
        _discard_standard_output()
        print(f"fetalsono: error: cannot write {error.filename or 'the output'}: {error.strerror}", file=sys.stderr)
        return 2


def _discard_standard_output() -> None:
    """Otherwise the flush at exit would fail again, and print a second error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fetalsono",
        description="Fetal ultrasound views, biometry, brain calipers, and screens of the brain and the neck.",
        epilog="FetalSono is research software, not a medical device.",
    )
    parser.add_argument("--version", action="version", version=f"fetalsono {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    return parser
