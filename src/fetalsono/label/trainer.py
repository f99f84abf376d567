"""Running one fine-tuning at a time in the background, and using its model only if that is no worse."""

import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fetalsono.inference.bundle import read_metadata
from fetalsono.label.annotations import Annotation
from fetalsono.label.export import export_labels
from fetalsono.label.models import ModelRegistry
from fetalsono.label.regression_check import MIN_HELD_OUT_PATIENTS
from fetalsono.label.roles import select_patients
from fetalsono.label.store import RequestError, get_utc_timestamp, read_record, write_record
from fetalsono.label_format import read_labels

# Only numbers reach the bundle's config, where a string could be an expression.
OPTION_RANGES: dict[str, tuple[float, float]] = {
    "epochs": (1, 1000),
    "epoch_size": (1, 100_000),
    "batch_size": (1, 256),
    "learning_rate": (1e-9, 1.0),
    "phantoms": (0, 5000),
    "seed": (0, 10_000),
}
_MODEL_UNCHANGED = "The old model stays"


class Trainer:
    def __init__(self, studies: Path, store: Path, models: ModelRegistry, on_new_model: Callable[[], None]) -> None:
        self._studies, self._store, self._models, self._on_new_model = studies, store, models, on_new_model
        self._run_directory, self._record_path = store / "run", store / "training.json"
        self._thread: threading.Thread | None = None
        self._stop_requested = threading.Event()
        self._status: dict[str, Any] = read_record(self._record_path) if self._record_path.exists() else {}
        if self.is_running:
            in_use = models.get_version(self._status["model"])
            self._finish_run("STOPPED", f"The server stopped during training. The model in use is {in_use}.")
        shutil.rmtree(self._run_directory, ignore_errors=True)

    @property
    def is_running(self) -> bool:
        return self._status.get("status") == "RUNNING"

    @property
    def status(self) -> dict[str, Any]:
        """In MONAI Label's format, and empty before the first run. `reason` is a sentence for display."""
        status = self._status
        return status | {"reason": self._get_progress_text()} if status.get("status") == "RUNNING" else status

    def start(self, role: str, options: Mapping[str, Any], annotations: Sequence[Sequence[Annotation]]) -> None:
        if self.is_running:
            raise RequestError("a model is being trained already", 429)
        for name, value in options.items():
            _validate_option(name, value)
        if not (self._models.in_use[role] / "models" / "model.pt").exists():
            raise RequestError("this model has no model.pt to fine-tune: run from a checkout, or serve a whole bundle")
        self._save_status(
            {"status": "RUNNING", "model": role, "start_ts": get_utc_timestamp(), "options": dict(options)}
        )
        self._stop_requested.clear()
        self._thread = threading.Thread(target=self._run_training, args=(role, options, annotations), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stop_requested.set()
        if self._thread:
            self._thread.join()

    def _run_training(self, role: str, options: Mapping[str, Any], annotations: Sequence[Sequence[Annotation]]) -> None:
        try:
            state, reason, details = self._train(role, options, annotations)
        except Exception as error:  # Any failure must reach the status, and leave the trainer ready for another run.
            state, reason, details = "ERROR", f"{_MODEL_UNCHANGED}: {error}", {}
        shutil.rmtree(self._run_directory, ignore_errors=True)  # It holds pictures of scans.
        self._finish_run(state, reason, **details)

    def _train(
        self, role: str, options: Mapping[str, Any], annotations: Sequence[Sequence[Annotation]]
    ) -> tuple[str, str, dict[str, Any]]:
        export_errors: list[str] = []
        export_labels(annotations, self._studies, self._store, self._run_directory, export_errors.append)
        labels, bundle = read_labels(self._run_directory), self._models.measurer.bundles[role]
        held_out_count, training_count = (len(select_patients(bundle, labels, split)) for split in ("test", "train"))
        details: dict[str, Any] = {"held_out_patients": held_out_count, "images_left_out": len(export_errors)}
        if held_out_count < MIN_HELD_OUT_PATIENTS or not training_count:
            requirement = f"training needs {MIN_HELD_OUT_PATIENTS} held-out patients and others to learn from"
            excluded = f"Images with conflicting scales, or gone, changed or unreadable: {len(export_errors)}."
            advice = excluded if export_errors else "Label more patients."
            reason = f"{_MODEL_UNCHANGED}: {requirement}, and has {held_out_count} and {training_count}. {advice}"
            return "DONE", reason, details

        # Stored first, so that it can be restored even after an update has replaced the shipped bundle.
        in_use = self._models.in_use | {role: self._models.add_bundle(role, self._models.in_use[role])}
        initial = self._models.initial[role]
        is_initial = read_metadata(initial)["version"] == self._models.get_version(role)
        job = {"model": role, "options": options, "initial": str(in_use[role] if is_initial else initial)}
        job["in_use"] = {key: str(directory) for key, directory in in_use.items()}
        write_record(self._run_directory / "job.json", job)
        if (result := self._run_fine_tuning()) is None:
            return "STOPPED", f"{_MODEL_UNCHANGED}: training was stopped.", details
        if "error" in result:
            return "ERROR", f"{_MODEL_UNCHANGED}: training failed. {result['error']}", details
        details |= result
        if regressions := result["worse"]:
            more = f"; and in {len(regressions) - 3} more checks" if len(regressions) > 3 else ""
            reason = f"{_MODEL_UNCHANGED}, because the new one is worse: {'; '.join(regressions[:3])}{more}."
            return "DONE", reason, details
        self._models.activate(role, self._models.add_bundle(role, self._run_directory / "bundle"))
        self._on_new_model()
        version = self._models.get_version(role)
        reason = f"Version {version} is in use: it is no worse on {held_out_count} held-out patients"
        return "DONE", f"{reason}, simulated anomalies and phantoms.", details | {"adopted": True}

    def _run_fine_tuning(self) -> dict[str, Any] | None:
        """Return the process's result, or None if it was stopped. MONAI Label's runner would trust a client's path."""
        command = [sys.executable, "-P", "-m", "fetalsono.label.fine_tuning", str(self._run_directory)]
        with (
            (self._run_directory / "output.txt").open("wb") as output,
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output) as process,
        ):
            while process.poll() is None:
                if self._stop_requested.wait(0.2):
                    process.kill()
                    return None
        if process.returncode:
            return {"error": f"Its process ended with code {process.returncode}: is there enough memory and disk?"}
        return read_record(self._run_directory / "result.json")

    def _get_progress_text(self) -> str:
        if (self._run_directory / "bundle" / "configs" / "metadata.json").exists():
            return "Checking the new model."
        try:
            lines = (self._run_directory / "output.txt").read_text(errors="replace").splitlines()
        except FileNotFoundError:
            lines = []
        epochs = [match[0] for line in lines if (match := re.search(r"E(dge e)?poch \d.*: loss.*", line))]
        return f"Training. {epochs[-1]}." if epochs else "Preparing to train."

    def _finish_run(self, state: str, reason: str, **details: Any) -> None:
        outcome = {"status": state, "end_ts": get_utc_timestamp(), "reason": reason, "adopted": False}
        self._save_status(self._status | outcome | details)

    def _save_status(self, status: dict[str, Any]) -> None:
        if status["status"] != "RUNNING":  # A full disk must not leave a run that never ends.
            self._status = status
        write_record(self._record_path, status)
        self._status = status


def _validate_option(name: str, value: object) -> None:
    if name not in OPTION_RANGES:
        raise RequestError(f"there is no option {name!r}: there are {', '.join(OPTION_RANGES)}")
    minimum, maximum = OPTION_RANGES[name]
    if not (isinstance(value, int | float) and type(value) in (int, type(maximum)) and minimum <= value <= maximum):
        raise RequestError(
            f"{name} must be a {'whole ' * isinstance(maximum, int)}number from {minimum:g} to {maximum:g}"
        )
