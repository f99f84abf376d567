"""The store directory, which holds all that the server writes, as JSON files that survive a crash or power loss."""

import json
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fetalsono.export.atomic import write_atomically

FORMAT = 1


class RequestError(Exception):
    """A request or command that was rejected. `status` is the HTTP status code."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def resolve_store_directory(studies: Path, store: Path | None) -> Path:
    """Return `store`, or by default a sibling of `studies`. Inside `studies`, its images would be read as scans."""
    studies = studies.resolve()
    if not studies.is_dir():
        raise RequestError(f"{studies} is not a directory")
    store = (store or Path(f"{studies}.fetalsono")).resolve()
    if store.is_relative_to(studies) or studies.is_relative_to(store):
        raise RequestError(f"the store {store} and the studies {studies} must not contain each other")
    is_store = (store / "lock").exists() or (store / "catalogue.json").exists()
    for name in ("run", "uploads"):
        if not is_store and any(store.glob(f"{name}/*")):
            raise RequestError(f"the server would empty {store / name}, which is not its own: choose an empty store")
    return store


def write_record(path: Path, fields: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps({"format": FORMAT, **fields}, allow_nan=False), "ascii")
        fsync_path(temporary_path)
    fsync_path(path.parent)


def read_record(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
        version = fields.pop("format")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise RequestError(f"{path} is damaged") from None
    if version != FORMAT:
        raise RequestError(f"{path} has format {version}, and this FetalSono reads format {FORMAT}: update it")
    return fields


def fsync_path(path: Path) -> None:
    """Flush a file or a directory to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def get_utc_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
