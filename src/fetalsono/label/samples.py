"""The unit of annotation: one pane of one frame of a file."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from fetalsono.findings import Finding
from fetalsono.inference import Measurer
from fetalsono.label.roles import get_bundle_screens


@dataclass(frozen=True)
class Sample:
    file: str
    """Relative to the studies directory."""
    digest: str
    """From `Identities.register_scan`."""
    frame: int
    pane: int
    patient: str | None
    scanner: str | None

    def to_json(self) -> dict[str, Any]:
        return {
            "file": self.file,
            "digest": self.digest,
            "frame": self.frame,
            "pane": self.pane,
            "patient": self.patient,
            "scanner": self.scanner,
        }

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        return cls(entry["file"], entry["digest"], entry["frame"], entry["pane"], entry["patient"], entry["scanner"])

    @property
    def id(self) -> str:
        """Derived from the content, so it has no patient name, and a copied or moved file keeps its labels."""
        return f"{self.digest[:24]}-{self.frame}-{self.pane}"

    @property
    def is_patient_in_header(self) -> bool:
        return (self.patient or "").startswith("dicom-")

    @property
    def patient_certainty(self) -> tuple[bool, bool]:
        """A sort key for a scan's copies: a picture at the top level, a picture in a directory, a DICOM file."""
        return self.is_patient_in_header, self.patient is not None


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_uncertainty(finding: Finding, measurer: Measurer) -> float:
    """Return 1 minus the mean confidence of the plane, each caliper and each screen.

    A withheld caliper has a confidence of 0, and so has a screen whose probability is at its threshold.
    """
    confidences = [finding.plane_confidence or 0, *(each.confidence or 0 for each in finding.measurements.values())]
    confidences += [0] * len(finding.withheld)
    for bundle in measurer.bundles.values():
        for screen in get_bundle_screens(bundle):
            if result := finding.screens.get(screen.name):
                threshold = bundle.settings["thresholds"][screen.name]
                excess = result.probability - threshold
                confidences.append(excess / (1 - threshold) if excess > 0 else -excess / threshold)
    return 1 - fmean(confidences)
