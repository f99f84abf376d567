"""Accepted labels. Each is a file of its own, which is never changed or removed."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fetalsono.label.samples import Sample
from fetalsono.label.store import RequestError, read_record, write_record
from fetalsono.label_format.label import normalize_text

MAX_NAME_LENGTH = 100


@dataclass(frozen=True)
class Annotation:
    """One reader's label of one sample."""

    sample: Sample
    reader: str
    made_at: str
    """UTC, in ISO 8601."""
    revision: int
    """From 1. Of one reader's labels of a sample, the highest counts."""
    marks: dict[str, Any]
    """As in `labels.jsonl`, in the source frame's pixels."""
    not_visible: list[str]
    blind: bool
    proposal: dict[str, Any] | None
    """The finding that the reader was shown. Its `models` name the versions."""
    moved: dict[str, bool]
    """For each proposed caliper that the label keeps."""
    plane_changed: bool
    is_spacing_given: bool | None = None
    """Whether `marks` has the reader's scale, and not the file's. None in a label of version 0.2.0."""

    def to_json(self) -> dict[str, Any]:
        return {
            "sample": self.sample.to_json(),
            "reader": self.reader,
            "made_at": self.made_at,
            "revision": self.revision,
            "marks": self.marks,
            "not_visible": self.not_visible,
            "blind": self.blind,
            "proposal": self.proposal,
            "moved": self.moved,
            "plane_changed": self.plane_changed,
            "is_spacing_given": self.is_spacing_given,
        }

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        return cls(
            sample=Sample.from_json(entry["sample"]),
            reader=entry["reader"],
            made_at=entry["made_at"],
            revision=entry["revision"],
            marks=entry["marks"],
            not_visible=entry["not_visible"],
            blind=entry["blind"],
            proposal=entry["proposal"],
            moved=entry["moved"],
            plane_changed=entry["plane_changed"],
            is_spacing_given=entry.get("is_spacing_given"),
        )


def parse_reader_name(client_id: object) -> str:
    """Validate a `client_id`, and return it normalized, or an empty string for None."""
    name = "" if client_id is None else normalize_text(client_id).strip()
    if len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise RequestError(f"client_id must be a name of at most {MAX_NAME_LENGTH} printable characters")
    return name


class AnnotationStore:
    def __init__(self, store: Path, on_error: Callable[[str], None]) -> None:
        self._directory = store / "labels"
        self.by_sample: dict[str, dict[str, Annotation]] = {}
        """By sample id and case-folded reader name, the latest revision."""
        self.paths: dict[str, Path] = {}
        """The file of every revision, by label id."""
        for path in sorted(self._directory.glob("[!.]*.json")):
            try:
                self._add_to_index(Annotation.from_json(read_record(path)), path)
            except RequestError as error:
                on_error(str(error))
            except (KeyError, TypeError, AttributeError):
                on_error(f"{path} is damaged")

    def add(self, annotation: Annotation) -> str:
        """Write `annotation` to the disk, and return its label id."""
        path = self._directory / f"{annotation.sample.id}-{os.urandom(6).hex()}.json"
        write_record(path, annotation.to_json())
        self._add_to_index(annotation, path)
        return path.stem

    def list_latest(self) -> list[Annotation]:
        return [annotation for sample_annotations in self.group_latest() for annotation in sample_annotations]

    def group_latest(self) -> list[list[Annotation]]:
        """Return a list for each sample, with each reader's latest annotation."""
        return [list(by_reader.values()) for by_reader in self.by_sample.values()]

    def _add_to_index(self, annotation: Annotation, path: Path) -> None:
        key = annotation.reader.casefold()
        by_reader = self.by_sample.setdefault(annotation.sample.id, {})
        if key not in by_reader or by_reader[key].revision <= annotation.revision:
            by_reader[key] = annotation
        self.paths[path.stem] = path
