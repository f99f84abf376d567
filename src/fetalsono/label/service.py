"""The annotation workflow: assign, propose, and submit or skip. The server calls it for one request at a time."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fetalsono.anatomy import PLANES, validate_plane
from fetalsono.findings import Finding
from fetalsono.inference import Measurer
from fetalsono.label.annotations import Annotation, AnnotationStore
from fetalsono.label.assignments import AssignmentStore
from fetalsono.label.roles import get_plane_role
from fetalsono.label.sample_index import RankedSample, SampleIndex
from fetalsono.label.samples import Sample
from fetalsono.label.store import RequestError, get_utc_timestamp
from fetalsono.label.submissions import Submission
from fetalsono.label_format.consensus import MAX_READERS
from fetalsono.scans import read_scan

ASSIGNMENT_DURATION_S = 3600


class AnnotationService:
    def __init__(
        self,
        sample_index: SampleIndex,
        annotations: AnnotationStore,
        assignments: AssignmentStore,
        measurer: Callable[[], Measurer],
    ) -> None:
        self.sample_index, self.annotations, self._assignments, self._measurer = (
            sample_index,
            annotations,
            assignments,
            measurer,
        )

    def assign_next_sample(self, reader: str, model: str | None, second_reading: bool, blind: bool) -> Sample | None:
        """Assign the available sample with the highest uncertainty. With `model`, only one on its planes."""
        # Each client with no name counts as a different reader.
        key = reader.casefold() or f"unnamed {os.urandom(8).hex()}"
        model_planes = {plane for plane in PLANES if model and get_plane_role(self._measurer(), plane) == model}
        available = [
            ranked
            for ranked in self.sample_index.by_id.values()
            if (model is None or ranked.plane in model_planes)
            and self._is_available(ranked.sample.id, key, second_reading, blind)
        ]

        def get_priority(ranked: RankedSample) -> tuple[bool, float]:
            """A sample that is already assigned to `reader` comes last, because two people may share a name."""
            return not self._assignments.get(ranked.sample.id, key).is_active, ranked.uncertainty

        for ranked in sorted(available, key=get_priority, reverse=True):
            try:
                self.sample_index.find_sample(ranked.sample.id)
            except RequestError:
                continue
            self._assignments.update(ranked.sample.id, key, expires_at=time.time() + ASSIGNMENT_DURATION_S, blind=blind)
            return ranked.sample
        return None

    def propose(self, sample_id: object, reader: str, plane: str | None) -> Finding:
        sample, path = self.sample_index.find_sample(sample_id)
        assignment = self._assignments.get(sample.id, reader)
        if assignment.blind and reader.casefold() not in self.annotations.by_sample.get(sample.id, {}):
            raise RequestError("this image was assigned to you for a blind reading, so it has no proposal", 409)
        scan = replace(read_scan(path), age_days=self.sample_index.get_age_days(sample))
        pane, frame = scan.panes[sample.pane], scan.frame(sample.frame)
        finding = self._measurer().measure_pane(scan, pane, sample.frame, frame, plane=parse_plane(plane))
        finding = replace(finding, source=sample.id)
        stored_proposal = replace(finding, study_uid=None, instance_uid=None).to_json()
        self._assignments.update(
            sample.id, reader, proposals=assignment.proposals | {str(finding.plane): stored_proposal}
        )
        return finding

    def skip(self, sample_id: object, reader: str) -> None:
        """Release the sample to other readers, and never assign it to `reader` again."""
        sample, _ = self.sample_index.find_sample(sample_id)
        self._assignments.update(sample.id, _require_reader(reader), expires_at=0, skipped=True)

    def submit(self, sample_id: object, reader: str, markups: bytes, params: Mapping[str, Any]) -> str:
        """Validate and store a label, and return its id."""
        sample, path = self.sample_index.find_sample(sample_id)
        assignment, others = (
            self._assignments.get(sample.id, _require_reader(reader)),
            self.annotations.by_sample.get(sample.id, {}),
        )
        earlier = others.get(assignment.reader)
        if not earlier and len(others) >= MAX_READERS:
            raise RequestError(f"an image can have {MAX_READERS} readers at most")
        blind = assignment.blind and not assignment.proposals
        # A client may ask for a proposal without giving its name.
        proposals = assignment.proposals or ({} if blind else self._assignments.get(sample.id, "").proposals)
        first_plane = next(iter(proposals), None)
        pane = read_scan(path).panes[sample.pane]
        submission = Submission.parse(markups, params, pane, first_plane)
        (plane,) = submission.label.planes
        proposal = proposals.get(plane) or proposals.get(str(first_plane))
        moved = submission.compare_with_proposal(Finding.from_json(proposal)) if proposal else {}
        is_from_model = proposal or (submission.is_generated and not blind)
        if is_from_model and not any(moved.values()) and params.get("reviewed") is not True:
            raise RequestError("no proposed point was moved: if a person has checked them all, send reviewed: true")
        return self.annotations.add(
            Annotation(
                sample,
                reader,
                made_at=get_utc_timestamp(),
                revision=earlier.revision + 1 if earlier else 1,
                marks=submission.marks,
                not_visible=submission.not_visible,
                blind=blind,
                proposal=proposal,
                moved=moved,
                plane_changed=first_plane not in (None, plane),
                is_spacing_given=pane.spacing_mm is None,
            )
        )

    def _is_available(self, sample_id: str, key: str, second_reading: bool, blind: bool) -> bool:
        readers, assignments = (
            self.annotations.by_sample.get(sample_id, {}),
            self._assignments.by_sample.get(sample_id, {}),
        )
        own = assignments.get(key)
        if key in readers or (own and (own.skipped or (blind and own.proposals))):
            return False
        assignees = {other for other, assignment in assignments.items() if other != key and assignment.is_active}
        return len(assignees | readers.keys()) == (1 if second_reading else 0)


def parse_plane(plane: Any) -> str | None:
    try:
        validate_plane(plane)
    except ValueError as error:
        raise RequestError(str(error)) from None
    return plane


def _require_reader(reader: str) -> str:
    if not reader:
        raise RequestError("give your name as client_id")
    return reader
