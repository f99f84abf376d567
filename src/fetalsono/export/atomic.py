"""Atomic file writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path in the directory of `path`, which replaces `path` if the block raises no error."""
    temporary_path = path.with_name(f".{path.name}.{os.urandom(4).hex()}.part")
    try:
        try:
            yield temporary_path
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        # The error of a full disk has no file name, and the temporary name would mean nothing to the user.
        if error.errno and error.filename in (None, str(temporary_path)):
            error.filename = str(path)
        raise
