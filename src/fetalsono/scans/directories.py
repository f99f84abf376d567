"""Expansion of paths and directories to their files."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class InputFile:
    path: Path
    named: bool
    """Whether the user named this file itself. If not, it is skipped when it raises `NotAScanError`."""


def find_files(paths: Iterable[str | os.PathLike[str] | InputFile]) -> list[InputFile]:
    """Return each file once: `paths` in order, and a directory's contents depth first, with `IM2` before `IM10`.

    No file is opened. A missing path or an unreadable directory stays in the list, and fails when it is read.
    """
    seen: set[str] = set()
    files: list[InputFile] = []
    for path in paths:
        files += [path] if isinstance(path, InputFile) else _walk(Path(path), seen)
    return files


def _walk(top_path: Path, seen: set[str]) -> Iterator[InputFile]:
    pending = [top_path]
    while pending:
        path = pending.pop()
        # By real path, so that a cycle of symbolic links terminates and no file is listed twice.
        if (real_path := os.path.realpath(path)) in seen:
            continue
        seen.add(real_path)
        try:
            pending += sorted(path.iterdir(), key=_compute_natural_key, reverse=True)
        except NotADirectoryError:
            yield InputFile(path, named=path is top_path)
        except OSError:
            yield InputFile(path, named=True)


def _compute_natural_key(path: Path) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(64), path.name.casefold()), path.name
