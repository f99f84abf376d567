"""FetalSono as a MONAI Label app. Its `conf` may name a `store`, and `bundles` separated by `os.pathsep`."""

import atexit
import gc
import json
import logging
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock
from monailabel.app import app as server
from monailabel.config import settings
from monailabel.interfaces.app import MONAILabelApp

from fetalsono import __version__
from fetalsono.anatomy import STRUCTURES
from fetalsono.exam import Survey
from fetalsono.export.heat_map import select_heat_map
from fetalsono.export.markups import create_markups_document
from fetalsono.export.wording import DISCLAIMER
from fetalsono.findings import Finding
from fetalsono.label import routes
from fetalsono.label.annotations import AnnotationStore, parse_reader_name
from fetalsono.label.assignments import AssignmentStore
from fetalsono.label.datastore import Datastore
from fetalsono.label.models import ModelRegistry
from fetalsono.label.roles import list_role_measurements, validate_role
from fetalsono.label.sample_index import SampleIndex
from fetalsono.label.service import AnnotationService, parse_plane
from fetalsono.label.store import RequestError, resolve_store_directory
from fetalsono.label.trainer import Trainer
from fetalsono.scans import read_scan

logger = logging.getLogger(__name__)

STRATEGY = "least_sure"
# Ranking continues in the background after this time.
_INITIAL_RANKING_TIMEOUT_S = 20


class FetalSonoApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        studies_directory = Path(studies).resolve()
        store = resolve_store_directory(studies_directory, Path(conf["store"]) if conf.get("store") else None)
        self._lock = _acquire_lock(store)
        # MONAI Label saves an upload as a temporary file. A directory of its own distinguishes it from other paths.
        self._uploads = store / "uploads"
        shutil.rmtree(self._uploads, ignore_errors=True)
        self._uploads.mkdir()
        tempfile.tempdir = str(self._uploads)

        self.models = ModelRegistry(
            store,
            [
                Path(bundle_directory)
                for bundle_directory in conf.get("bundles", "").split(os.pathsep)
                if bundle_directory
            ],
        )
        sample_index = SampleIndex(studies_directory, store, lambda: self.models.measurer)
        annotations, assignments = AnnotationStore(store, logger.error), AssignmentStore(store, logger.error)
        self.service = AnnotationService(sample_index, annotations, assignments, lambda: self.models.measurer)
        self.trainer = Trainer(studies_directory, store, self.models, sample_index.request_refresh)
        settings.MONAI_LABEL_SESSIONS = False
        super().__init__(app_dir, studies, conf, "FetalSono", DISCLAIMER, __version__, list(STRUCTURES))

    def init_datastore(self) -> Datastore:
        return Datastore(self.service)

    def on_init_complete(self) -> None:
        routes.configure_server(server)
        gc.freeze()  # Otherwise some requests wait for the garbage collector to traverse torch and MONAI.
        self.service.sample_index.start(_INITIAL_RANKING_TIMEOUT_S)
        atexit.register(self.service.sample_index.stop)

    def info(self) -> dict[str, Any]:
        info = super().info()
        measurer = self.models.measurer
        for role, bundle in measurer.bundles.items():
            summary = {"description": bundle.metadata["name"], "config": {}}
            outputs = {"type": "detection", "labels": list_role_measurements(measurer, role), "dimension": 2}
            versions = {"version": bundle.version, "versions": list(self.models.list_versions(role))}
            info["models"][role], info["trainers"][role] = summary | outputs | versions, summary
        info["strategies"] = {STRATEGY: {"description": "The unlabelled image with the highest model uncertainty"}}
        return info

    def next_sample(self, request: dict[str, Any]) -> dict[str, Any]:
        if request["strategy"] != STRATEGY:
            raise RequestError(f"strategy must be {STRATEGY}", 404)
        model = request.get("model")
        second_reading, blind = (_parse_flag(request, name) for name in ("second_reading", "blind"))
        reader = parse_reader_name(request.get("client_id"))
        sample = self.service.assign_next_sample(
            reader, None if model is None else validate_role(model), second_reading, blind
        )
        return {"id": sample.id, "blind": blind} if sample else {}

    def infer(self, request: dict[str, Any], datastore: object = None) -> dict[str, Any]:
        """Run every bundle, whichever `model` is named, because they decide the plane together."""
        image, plane = str(request["image"]), request.get("plane")
        upload = next((path for path in self._uploads.iterdir() if str(path) == image), None)
        try:
            validate_role(request["model"])
            if upload:
                scan = Survey([]).date_scan(read_scan(upload))
                findings = self.models.measurer.measure(scan, plane=parse_plane(plane))
                findings = [replace(finding, source="upload") for finding in findings]
            else:
                findings = [self.service.propose(image, parse_reader_name(request.get("client_id")), plane)]
        finally:
            if upload:
                upload.unlink()
        markups = [create_markups_document(finding) for finding in findings]
        document = markups[0] | {"markups": [markup for each in markups for markup in each["markups"]]}
        with tempfile.NamedTemporaryFile("w", suffix=".mrk.json", delete=False) as file:
            json.dump(document, file)
        return {"file": file.name, "params": {"findings": list(map(_serialize_finding, findings)), "markups": document}}

    def sessions(self) -> None:
        raise RequestError("this server keeps no sessions", 404)


def _acquire_lock(store: Path) -> filelock.BaseFileLock:
    store.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = filelock.FileLock(store / "lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise RequestError(f"another server is using {store}") from None
    return lock


def _parse_flag(request: dict[str, Any], name: str) -> bool:
    if not isinstance(value := request.get(name, False), bool):
        raise RequestError(f"{name} must be true or false")
    return value


def _serialize_finding(finding: Finding) -> dict[str, Any]:
    """Return the JSON of `finding`, with the `heat_map` that its picture shows."""
    heat_map = None
    for name, result in finding.screens.items():
        if result.heat_map and result.heat_map is select_heat_map(finding):
            cells, cells_to_source = result.heat_map.cells.tolist(), result.heat_map.cells_to_source.tolist()
            heat_map = {"screen": name, "cells": cells, "cells_to_source": cells_to_source}
    return finding.to_json() | {"heat_map": heat_map}
