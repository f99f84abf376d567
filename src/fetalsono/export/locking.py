"""One writer at a time in an output directory. The system releases the lock if the process is killed."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fetalsono.export.errors import OutputError


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    try:
        descriptor = _acquire_lock(directory)
    except (BlockingIOError, FileExistsError):
        raise OutputError(f"cannot write to {directory}: another run is writing there") from None
    try:
        yield
    finally:
        os.close(descriptor)


def _acquire_lock(directory: Path) -> int:
    if sys.platform == "win32":
        return os.open(directory / ".fetalsono.lock", os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise
    except OSError:
        pass  # Some network file systems have no locks. `ResultStore.save` still detects another writer.
    return descriptor
