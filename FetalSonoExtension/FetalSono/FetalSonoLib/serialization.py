"""The JSON text of a `Record` in a saved scene. Every later release must read each format from 2 on."""

import base64
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fetalsono.anatomy import NECK_SCREEN
from fetalsono.clinical.dating import GivenAge
from fetalsono.editing import Review
from fetalsono.findings import Finding, HeatMap
from fetalsono.scans import Pane, ScanError
from fetalsono.scans.scanner_report import ScannerReport
from fetalsono.scans.study import Tags
from FetalSonoLib.record import Record

FORMAT_VERSION = 3
"""Release 0.2.0 wrote format 2, which lacks the keys that are read with a default."""
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)


def serialize_record(record: Record) -> str:
    entry = {
        "version": FORMAT_VERSION,
        "source": record.source,
        "shape": record.shape,
        "panes": [_serialize_pane(pane) for pane in record.panes],
        "pane_index": record.pane_index,
        "study_uid": record.study_uid,
        "instance_uid": record.instance_uid,
        "age_days": record.age_days,
        "scaled_by_hand": record.scaled_by_hand,
        "reviews": [_serialize_review(review) for review in record.reviews.values()],
        "tags": record.tags,
        "scanner_reports": [report.to_json() for report in record.scanner_reports],
        "given_age": record.given_age and [record.given_age.kind, record.given_age.text],
        "fetus": record.fetus,
        "one_exam": record.one_exam,
        "bands": record.bands,
        "damaged_frames": record.damaged_frames,
        "pixel_checksum": record.pixel_checksum,
        "is_picture_lost": record.is_image_lost,
    }
    return json.dumps(entry)


def parse_record(text: str) -> Record:
    """Raises `ScanError` if `text` is damaged, has a newer format, or comes from `serialize_failure`."""
    try:
        entry = json.loads(text)
        if entry["version"] > FORMAT_VERSION:
            raise ScanError("these results were saved by a newer FetalSono: update the extension")
        if "error" in entry:
            raise ScanError(entry["error"])
        reviews = map(_parse_review, entry["reviews"])
        record = Record(
            source=entry["source"],
            shape=tuple(entry["shape"]),
            panes=tuple(map(_parse_pane, entry["panes"])),
            pane_index=entry["pane_index"],
            study_uid=entry["study_uid"],
            instance_uid=entry["instance_uid"],
            age_days=entry["age_days"],
            scaled_by_hand=entry["scaled_by_hand"],
            reviews={review.proposed.frame: review for review in reviews},
            tags=entry["tags"],
            scanner_reports=tuple(map(ScannerReport.from_json, entry["scanner_reports"])),
            given_age=entry["given_age"] and GivenAge(*entry["given_age"]),
            fetus=entry["fetus"],
            one_exam=entry["one_exam"],
            bands={name: tuple(band) for name, band in entry["bands"].items()},
            damaged_frames=tuple(entry.get("damaged_frames", ())),
            pixel_checksum=entry.get("pixel_checksum"),
            is_image_lost=entry.get("is_picture_lost", False),
        )
        # Both raise on invalid values, which have to be found before anything is drawn.
        record.compute_findings()
        if record.given_age:
            record.given_age.get_days_on(None)
        return record
    except _PARSE_ERRORS:
        raise ScanError("the saved results are damaged") from None


def serialize_failure(error: str, tags: Tags) -> str:
    """Return the record of a file that could not be read. `tags` is empty if its header could not be read either."""
    return json.dumps({"version": FORMAT_VERSION, "error": error, "tags": tags})


def parse_failure_tags(text: str) -> Tags:
    """Return the tags of a record for which `parse_record` raised, or no tags if they cannot be parsed."""
    try:
        return {keyword: str(value) for keyword, value in json.loads(text)["tags"].items()}
    except _PARSE_ERRORS:
        return {}


def attach_heat_maps(finding: Finding, heat_maps: Mapping[str, HeatMap]) -> Finding:
    """Return `finding` with `heat_maps`, by screen name. `Finding.from_json` does not restore them."""
    screens = {name: replace(result, heat_map=heat_maps.get(name)) for name, result in finding.screens.items()}
    return replace(finding, screens=screens)


def _serialize_pane(pane: Pane) -> dict[str, Any]:
    return {
        "region": pane.region,
        "spacing_mm": pane.spacing_mm,
        "shows_anatomy": pane.shows_anatomy,
        "foreign": pane.foreign,
        "aspect_ratio": pane.aspect_ratio,
        "is_stale": pane.is_stale,
        "notes": pane.notes,
    }


def _parse_pane(entry: Mapping[str, Any]) -> Pane:
    return Pane(
        region=tuple(entry["region"]),
        spacing_mm=entry["spacing_mm"] and tuple(entry["spacing_mm"]),
        shows_anatomy=entry["shows_anatomy"],
        foreign=tuple(map(tuple, entry["foreign"])),
        aspect_ratio=entry.get("aspect_ratio", 1.0),
        is_stale=entry.get("is_stale", False),
        notes=tuple(entry.get("notes", ())),
    )


def _serialize_review(review: Review) -> dict[str, Any]:
    screens = review.proposed.screens
    return {
        "proposed": review.proposed.to_json(),
        "plane": review.plane,
        "edits_px": review.edits_px,
        "chosen": review.chosen,
        "reset_names": sorted(review.reset_names),
        "heat_maps": {name: _serialize_heat_map(each.heat_map) for name, each in screens.items() if each.heat_map},
    }


def _parse_review(entry: Mapping[str, Any]) -> Review:
    # Format 2 has only the neck screen's heat map.
    stored_maps = {NECK_SCREEN.name: entry["heat_map"]} if "heat_map" in entry else entry.get("heat_maps", {})
    heat_maps = {name: _parse_heat_map(stored) for name, stored in stored_maps.items()}
    return Review(
        proposed=attach_heat_maps(Finding.from_json(entry["proposed"]), heat_maps),
        plane=entry["plane"],
        edits_px={name: tuple(map(tuple, points)) for name, points in entry["edits_px"].items()},
        chosen=entry["chosen"],
        reset_names=frozenset(entry.get("reset_names", ())),
    )


def _serialize_heat_map(heat_map: HeatMap) -> dict[str, Any]:
    return {
        "cells_float32": base64.b64encode(heat_map.cells.astype("<f4").tobytes()).decode(),
        "shape": heat_map.cells.shape,
        "cells_to_source": heat_map.cells_to_source.tolist(),
    }


def _parse_heat_map(entry: Mapping[str, Any]) -> HeatMap:
    cells = np.frombuffer(base64.b64decode(entry["cells_float32"]), "<f4").reshape(entry["shape"])
    return HeatMap(cells, np.array(entry["cells_to_source"]))
