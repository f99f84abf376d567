"""The lists of a first run, appended to temporary files, so that a full disk does not lose the finished results."""

import csv
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path


class ListJournal:
    """Holds all the lists up to the same whole record, whenever it is interrupted."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._token = directory, os.urandom(4).hex()
        self._saved_sizes: dict[str, int] = {}

    def append(self, texts: Mapping[str, str]) -> None:
        """Append each text to the list of that name."""
        sizes = dict(self._saved_sizes)
        for name, text in texts.items():
            self._saved_sizes.setdefault(name, 0)
            with self._get_temporary_path(name).open("ab") as file:
                file.write(text.encode())
                sizes[name] = file.tell()
        self._saved_sizes = sizes

    def commit(self) -> None:
        """Rename the temporary files to the lists. This needs no free space."""
        for name, size in self._saved_sizes.items():
            if size:
                os.truncate(self._get_temporary_path(name), size)
                self._get_temporary_path(name).replace(self._directory / name)

    def discard(self) -> None:
        for name in self._saved_sizes:
            self._get_temporary_path(name).unlink(missing_ok=True)

    def _get_temporary_path(self, name: str) -> Path:
        return self._directory / f".{name}.{self._token}.part"


def format_csv_rows(rows: Iterable[Mapping[str, str]], columns: Sequence[str], with_header: bool = False) -> str:
    writer = csv.DictWriter(text := io.StringIO(newline=""), columns)
    if with_header:
        writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
