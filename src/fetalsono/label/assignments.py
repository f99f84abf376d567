"""Which samples are assigned to each reader, and the proposals that they were shown. Both survive a restart."""

import hashlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from fetalsono.label.store import RequestError, read_record, write_record


@dataclass(frozen=True)
class Assignment:
    sample_id: str
    reader: str
    """Case-folded."""
    expires_at: float = 0
    """In seconds since the epoch."""
    blind: bool = False
    skipped: bool = False
    proposals: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Findings by plane, in the order in which they were shown."""

    @property
    def is_active(self) -> bool:
        return time.time() < self.expires_at

    def to_json(self) -> dict[str, Any]:
        return {
            "sample_id": self.sample_id,
            "reader": self.reader,
            "held_until": self.expires_at,
            "blind": self.blind,
            "skipped": self.skipped,
            "proposals": self.proposals,
        }

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        return cls(
            sample_id=entry["sample_id"],
            reader=entry["reader"],
            expires_at=entry["held_until"],
            blind=entry["blind"],
            skipped=entry["skipped"],
            proposals=entry["proposals"],
        )


class AssignmentStore:
    def __init__(self, store: Path, on_error: Callable[[str], None]) -> None:
        self._directory = store / "handouts"
        self.by_sample: dict[str, dict[str, Assignment]] = {}
        for path in self._directory.glob("[!.]*.json"):
            try:
                self._add_to_index(Assignment.from_json(read_record(path)))
            except (RequestError, KeyError):
                on_error(f"{path} is damaged")

    def get(self, sample_id: str, reader: str) -> Assignment:
        key = reader.casefold()
        return self.by_sample.get(sample_id, {}).get(key) or Assignment(sample_id, key)

    def update(self, sample_id: str, reader: str, **changes: Any) -> None:
        before = self.get(sample_id, reader)
        if (after := replace(before, **changes)) != before:
            name = hashlib.sha256(after.reader.encode()).hexdigest()[:16]
            write_record(self._directory / f"{sample_id}-{name}.json", after.to_json())
            self._add_to_index(after)

    def _add_to_index(self, assignment: Assignment) -> None:
        self.by_sample.setdefault(assignment.sample_id, {})[assignment.reader] = assignment
