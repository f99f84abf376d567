"""What an output directory holds about each pane of each image, and its form in the directory's index."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from fetalsono.export.manual_changes import ManualChanges, get_edited_names
from fetalsono.export.spreadsheet import get_finding_cells
from fetalsono.export.tables import format_cells
from fetalsono.findings import Finding, Region
from fetalsono.scans.scan import to_grey
from fetalsono.scans.study import Tags, get_patient_key

PICTURE_SUFFIX, HEAT_MAP_SUFFIX, MARKUPS_SUFFIX = FINDING_SUFFIXES = (".calipers.png", ".heatmap.png", ".mrk.json")


@dataclass(eq=False)
class StoredFinding:
    line: str
    """Its line of `findings.jsonl`, which is written back unchanged."""
    stem: str | None = None
    """The name of its files, without `FINDING_SUFFIXES`."""
    has_picture: bool = False
    user_cells: Mapping[str, str] = field(default_factory=dict)
    """The cells of the columns that a user added to `findings.csv`."""

    def parse(self) -> Finding:
        return Finding.from_json(json.loads(self.line))

    def get_cells(self) -> dict[str, str]:
        picture = f"{self.stem}{PICTURE_SUFFIX}" if self.has_picture else None
        return format_cells(get_finding_cells(json.loads(self.line), picture))


@dataclass(eq=False)
class PaneRecord:
    """The findings of one region of one image, or the error of one file."""

    stored_findings: Sequence[StoredFinding]
    region: Region | None
    study_uid: str | None
    instance_uid: str | None
    is_error: bool
    path: str
    """The source's real path. Version 0.2.0 stored only the source as it was typed, which can be relative."""
    pixel_digest: str | None = None
    study_digest: str | None = None
    """Of the study UID and the patient, so that the index holds no name."""
    changes: ManualChanges | None = None
    """None unless it was exported from a front end in which a person reviews the results."""
    exam_id: int | None = None
    tags: Tags = field(default_factory=dict)
    """The UIDs, dates and series description with which its exam is built again."""
    fetus: str = ""
    is_from_earlier_run: bool = False
    is_updated: bool = False
    """Whether the present run wrote it."""

    @classmethod
    def create(cls, finding: Finding, stored_findings: Sequence[StoredFinding], path: str) -> Self:
        return cls(stored_findings, finding.region, finding.study_uid, finding.instance_uid, bool(finding.error), path)

    def parse_findings(self) -> list[Finding]:
        return [stored.parse() for stored in self.stored_findings]

    def is_reviewed(self) -> bool:
        return self.changes is not None or any(map(get_edited_names, self.parse_findings()))

    def to_json(self) -> dict[str, Any]:
        changes = self.changes and {
            "selected_frames": sorted(self.changes.selected_frames),
            "is_scaled_by_hand": self.changes.is_scaled_by_hand,
        }
        return {
            "files": [{"stem": stored.stem, "has_picture": stored.has_picture} for stored in self.stored_findings],
            "path": self.path,
            "pixel_digest": self.pixel_digest,
            "study_digest": self.study_digest,
            "changes": changes,
            "exam_id": self.exam_id,
            "tags": dict(self.tags),
            "fetus": self.fetus,
        }

    @classmethod
    def from_json(cls, entry: Mapping[str, Any], lines: Sequence[str]) -> Self:
        """`lines` are the record's lines of `findings.jsonl`."""
        stored_findings = [
            StoredFinding(line, validate_stem(files["stem"]), files["has_picture"])
            for line, files in zip(lines, entry["files"], strict=True)
        ]
        record = cls.create(stored_findings[0].parse(), stored_findings, entry["path"])
        record.pixel_digest, record.study_digest = entry["pixel_digest"], entry["study_digest"]
        record.exam_id, record.tags, record.fetus = entry["exam_id"], entry["tags"], entry["fetus"]
        if changes := entry["changes"]:
            record.changes = ManualChanges(frozenset(changes["selected_frames"]), changes["is_scaled_by_hand"])
        return record


def validate_stem(stem: str | None) -> str | None:
    """Return None for a stem that would lead out of the output directory."""
    return stem if stem and not {"/", "\\", ":", "\0"}.intersection(stem) else None


def resolve_source_path(source: str) -> str:
    return source if source.startswith("<") else os.path.realpath(source)


def compute_pixel_digest(frame: np.ndarray, region: Region | None) -> str:
    x0, y0, x1, y1 = region or (0, 0, frame.shape[1], frame.shape[0])
    return hashlib.sha256(to_grey(frame)[y0 : y1 + 1, x0 : x1 + 1].tobytes()).hexdigest()[:32]


def compute_study_digest(tags: Tags) -> str | None:
    if not tags:
        return None
    return hashlib.sha256(ascii((tags.get("StudyInstanceUID", ""), get_patient_key(tags), "")).encode()).hexdigest()[
        :32
    ]
