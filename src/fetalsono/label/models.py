"""The stored versions of each bundle, and which of them are in use."""

import os
import shutil
import threading
from collections.abc import Sequence
from pathlib import Path

from fetalsono.inference import Measurer
from fetalsono.inference.bundle import list_shipped_bundles, read_metadata
from fetalsono.label.samples import compute_sha256
from fetalsono.label.store import RequestError, fsync_path, read_record, write_record

INITIAL = "initial"


class ModelRegistry:
    def __init__(self, store: Path, bundles: Sequence[Path]) -> None:
        """`bundles` replace the shipped ones as the initial models."""
        self._directory, self._lock = store / "models", threading.Lock()
        self._record_path = self._directory / "in_use.json"
        self.initial = dict(list_shipped_bundles())
        self.initial |= {read_metadata(directory)["fetalsono"]["role"]: directory.resolve() for directory in bundles}
        record = read_record(self._record_path) if self._record_path.exists() else {"folders": {}}
        self._active_names: dict[str, str] = record["folders"]
        self.measurer = Measurer.load(list(self.in_use.values()))

    @property
    def in_use(self) -> dict[str, Path]:
        return self._resolve_directories(self._active_names)

    def get_version(self, role: str) -> str:
        return self.measurer.bundles[role].version

    def list_versions(self, role: str) -> dict[str, Path]:
        """Return the stored bundle directories by version, oldest first."""
        directories = sorted((self._directory / role).glob("[!.]*"), key=lambda directory: directory.stat().st_mtime_ns)
        return {read_metadata(directory)["version"]: directory for directory in directories}

    def add_bundle(self, role: str, bundle: Path) -> Path:
        """Copy `bundle` into the store atomically, without the images of scans that training writes into it."""
        name = "".join(compute_sha256(graph)[:16] for graph in sorted(bundle.glob("models/*.onnx")))
        directory = self._directory / role / name
        if not directory.exists():
            temporary_path = directory.with_name(".draft")
            shutil.rmtree(temporary_path, ignore_errors=True)
            for part in ("configs", "models"):
                shutil.copytree(bundle / part, temporary_path / part)
            shutil.copyfile(bundle / "LICENSE", temporary_path / "LICENSE")
            for path in (*temporary_path.rglob("*"), temporary_path):
                fsync_path(path)
            os.utime(temporary_path.rename(directory))
            fsync_path(directory.parent)
        return directory

    def activate(self, role: str, directory: Path | None) -> None:
        """Use a stored bundle, or the initial one for None. If it cannot be loaded, nothing changes."""
        with self._lock:
            active_names = {other: name for other, name in self._active_names.items() if other != role}
            active_names |= {role: directory.name} if directory else {}
            measurer = Measurer.load(list(self._resolve_directories(active_names).values()))
            write_record(self._record_path, {"folders": active_names})
            self._active_names, self.measurer = active_names, measurer

    def restore(self, role: str, version: str) -> None:
        directories = {INITIAL: None, **self.list_versions(role)}
        if version not in directories:
            raise RequestError(f"version of {role} must be one of {', '.join(directories)}", 404)
        self.activate(role, directories[version])

    def _resolve_directories(self, active_names: dict[str, str]) -> dict[str, Path]:
        return self.initial | {role: self._directory / role / name for role, name in active_names.items()}
