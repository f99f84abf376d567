"""Keeping a person's corrections when an image is measured again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fetalsono.findings import Finding, Measurement
from fetalsono.geometry import Spacing

# The reasons in `Finding.withheld` that only an edit causes.
REMOVED_REASON = "removed by hand"
OUTSIDE_IMAGE_REASON = "a caliper lies off the picture, or on an inset with another scale"
IMPOSSIBLE_EDIT_REASON = "no fetus has one this size: check the edited calipers and the scale"


@dataclass(frozen=True)
class ManualChanges:
    """What a person did to one pane that its findings do not show."""

    selected_frames: frozenset[int] = frozenset()
    """The frames that the person selected, or whose plane the person named."""
    is_scaled_by_hand: bool = False
    reset_edits: frozenset[tuple[int, str]] = frozenset()
    """The frame and measurement name of each edit that the person undid."""

    def combine(self, later: "ManualChanges") -> "ManualChanges":
        return ManualChanges(
            self.selected_frames | later.selected_frames, self.is_scaled_by_hand or later.is_scaled_by_hand
        )


def get_edited_names(finding: Finding) -> set[str]:
    """Return the measurements whose calipers a person moved, placed or removed."""
    reasons = (REMOVED_REASON, OUTSIDE_IMAGE_REASON, IMPOSSIBLE_EDIT_REASON)
    removed_names = {name for name, reason in finding.withheld.items() if reason in reasons}
    return removed_names | {name for name, measurement in finding.measurements.items() if measurement.edited}


def merge_findings(
    stored: Sequence[Finding], stored_changes: ManualChanges, new: Sequence[Finding], new_changes: ManualChanges
) -> list[Finding]:
    """Return the `new` findings of one pane, with each correction in `stored` that `new` does not itself correct."""
    by_frame = {finding.frame or 0: finding for finding in new}
    has_corrections = stored_changes.is_scaled_by_hand
    for previous in stored:
        frame = previous.frame or 0
        edited_names = {name for name in get_edited_names(previous) if (frame, name) not in new_changes.reset_edits}
        if not edited_names and frame not in stored_changes.selected_frames:
            continue
        has_corrections, current = True, by_frame.get(frame)
        if current and current.plane == previous.plane:
            by_frame[frame] = _copy_edits(previous, current, edited_names - get_edited_names(current))
        elif not (current and (frame in new_changes.selected_frames or get_edited_names(current))):
            by_frame[frame] = previous
    if not has_corrections:
        return list(new)
    spacing_mm = new[0].spacing_mm
    # A DICOM file with a note and no spacing has a calibration that was found to be false.
    is_spacing_omitted = spacing_mm is None and not (new[0].instance_uid and new[0].notes)
    if is_spacing_omitted or (stored_changes.is_scaled_by_hand and not new_changes.is_scaled_by_hand):
        spacing_mm = stored[0].spacing_mm
    age_days = stored[0].age_days if new[0].age_days is None else new[0].age_days
    spacing_changed = spacing_mm != new[0].spacing_mm
    return [
        replace(
            _rescale(by_frame[frame], spacing_mm),
            source=new[0].source,
            age_days=age_days,
            notes=stored[0].notes if spacing_changed else new[0].notes,
        )
        for frame in sorted(by_frame)
    ]


def _copy_edits(previous: Finding, current: Finding, names: set[str]) -> Finding:
    rescaled = _rescale(previous, current.spacing_mm)
    measurements = {
        name: measurement
        for name in {**current.measurements, **rescaled.measurements}
        if (measurement := (rescaled if name in names else current).measurements.get(name))
    }
    withheld = {name: reason for name, reason in current.withheld.items() if name not in names}
    withheld |= {name: reason for name, reason in previous.withheld.items() if name in names}
    return replace(current, measurements=measurements, withheld=withheld)


def _rescale(finding: Finding, spacing_mm: Spacing | None) -> Finding:
    if spacing_mm == finding.spacing_mm:
        return finding
    measurements = {
        name: Measurement.from_points(name, one.points, spacing_mm, one.confidence, one.edited, one.margin_px)
        for name, one in finding.measurements.items()
    }
    return replace(finding, spacing_mm=spacing_mm, measurements=measurements)
