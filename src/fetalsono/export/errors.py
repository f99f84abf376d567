"""The error that every writer of results raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class OutputError(Exception):
    """The results cannot be written. The message names the directory or file, and the cause."""


@contextmanager
def convert_os_errors(output_directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "it is a file, not a folder" if isinstance(error, FileExistsError) else error.strerror or error
        raise OutputError(f"cannot write to {output_directory}: {cause}") from error
