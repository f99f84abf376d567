"""From a `Scan` to its findings. Every front end comes through here."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from fetalsono.anatomy import OTHER, validate_plane
from fetalsono.findings import Finding, Measurement
from fetalsono.geometry import resizing, transform_points, translation
from fetalsono.inference.bundle import Bundle, BundleError, list_shipped_bundles
from fetalsono.inference.doppler import withhold_under_doppler
from fetalsono.inference.frames import describe_damaged_frames, select_best_frames
from fetalsono.inference.pipelines import PIPELINES
from fetalsono.inference.results import PaneImage, PaneResult
from fetalsono.scans import Pane, Scan, ScanError


@dataclass(frozen=True)
class Measurer:
    bundles: Mapping[str, Bundle]
    """By role, in the order in which their pipelines run."""
    count_frames: Callable[[int], Iterable[int]] = range
    """A front end can replace this with a progress bar."""

    @classmethod
    def load(cls, bundles: Sequence[str | Path] = ()) -> Self:
        """The shipped bundles, each replaced by the one in the directories `bundles` that has its role."""
        by_role: dict[str, Bundle] = {}
        for bundle_directory in bundles:
            bundle = _open_bundle(Path(bundle_directory).resolve())
            if by_role.setdefault(bundle.role, bundle) is not bundle:
                raise BundleError(f"{bundle_directory} is a second {bundle.role} bundle: give one of each kind at most")
        return cls.from_bundles(*by_role.values())

    @classmethod
    def from_bundles(cls, *bundles: Bundle) -> Self:
        """These `bundles`, and the shipped one of every other role."""
        by_role = {bundle.role: bundle for bundle in bundles}
        for bundle in bundles:
            if bundle.pipeline not in PIPELINES:
                raise BundleError(f"{bundle.role} names the pipeline {bundle.pipeline!r}, which this version lacks")
        for role, bundle_directory in list_shipped_bundles().items():
            if role not in by_role:
                by_role[role] = _open_bundle(bundle_directory, lazy=True)
        ordered = sorted(by_role.values(), key=lambda bundle: list(PIPELINES).index(bundle.pipeline))
        return cls({bundle.role: bundle for bundle in ordered})

    def measure(
        self, scan: Scan, *, plane: str | None = None, age_days: int | None = None, all_frames: bool = False
    ) -> list[Finding]:
        """For each pane, the best frame for each measurement; or with `all_frames`, every intact frame."""
        intact_indices: set[int | None] = set()

        def record_index(finding: Finding) -> Finding:
            intact_indices.add(finding.frame)
            return finding

        findings = map(record_index, self.measure_frames(scan, plane=plane, age_days=age_days))
        selected = list(findings) if all_frames else select_best_frames(findings)
        if damaged_indices := [index for index in range(scan.frame_count) if index not in intact_indices]:
            note = describe_damaged_frames(damaged_indices)
            return [replace(finding, notes=(*finding.notes, note)) for finding in selected]
        return selected

    def measure_frames(self, scan: Scan, *, plane: str | None = None, age_days: int | None = None) -> Iterator[Finding]:
        """Yield a finding for each pane of each frame that can be decoded."""
        for index, frame in enumerate(scan.decode_frames(self.count_frames(scan.frame_count))):
            if not isinstance(frame, ScanError):
                for pane in scan.panes:
                    yield self.measure_pane(scan, pane, index, frame, plane=plane, age_days=age_days)

    def measure_pane(
        self,
        scan: Scan,
        pane: Pane,
        index: int,
        frame: np.ndarray,
        *,
        plane: str | None = None,
        age_days: int | None = None,
    ) -> Finding:
        """`frame` is the whole of frame number `index`. `plane`, if given, replaces the predicted plane."""
        validate_plane(plane)
        finding = Finding(
            scan.source,
            index,
            scan.frame_count,
            pane.region,
            scan.study_uid,
            scan.instance_uid,
            plane=OTHER,
            spacing_mm=pane.spacing_mm,
            age_days=scan.age_days if age_days is None else age_days,
            notes=pane.notes,
        )
        if not pane.shows_anatomy:
            return finding
        pixels, pane_to_frame = _crop_pane(pane, frame)
        image, result = PaneImage(pixels, pane.spacing_mm, plane), PaneResult()
        for bundle in self.bundles.values():
            result = PIPELINES[bundle.pipeline](bundle, image, result)
        return _add_result(finding, withhold_under_doppler(result, image), pane_to_frame)


def _open_bundle(bundle_directory: Path, lazy: bool = False) -> Bundle:
    paths = sorted([*bundle_directory.glob("models/*"), *bundle_directory.glob("configs/metadata.json")])
    return _open_cached_bundle(bundle_directory, lazy, tuple(path.stat().st_mtime_ns for path in paths))


@lru_cache(maxsize=8)
def _open_cached_bundle(bundle_directory: Path, lazy: bool, modification_times: tuple[int, ...]) -> Bundle:
    """`modification_times` is only part of the cache key, so that a bundle retrained in place is read again."""
    return Bundle.open(bundle_directory, lazy)


def _crop_pane(pane: Pane, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pane's pixels and their affine map to the frame. Without a spacing, they are made square."""
    pixels, to_frame = pane.crop(frame), translation(*pane.region[:2])
    if pane.spacing_mm or pane.aspect_ratio == 1:
        return pixels, to_frame
    rows, columns = pixels.shape[:2]
    square_rows = max(round(rows * pane.aspect_ratio), 1)
    return cv2.resize(pixels, (columns, square_rows)), to_frame @ resizing(1, rows / square_rows)


def _add_result(finding: Finding, result: PaneResult, pane_to_frame: np.ndarray) -> Finding:
    """Add `result` to `finding`, transformed from the pane's pixels to the frame's."""
    measurements, withheld, screens = {}, {}, dict(result.screens)
    for name, placement in result.placements.items():
        if isinstance(placement, str):
            withheld[name] = placement
        else:
            points_px = transform_points(pane_to_frame, placement.points_px)
            measurements[name] = Measurement.from_points(
                name, points_px, finding.spacing_mm, placement.confidence, margin_px=placement.margin_px
            )
    for name, screen in result.screens.items():
        if heat_map := screen.heat_map:
            cells_to_frame = pane_to_frame @ heat_map.cells_to_source
            screens[name] = replace(screen, heat_map=replace(heat_map, cells_to_source=cells_to_frame))
    return replace(
        finding,
        models=result.models,
        plane=result.plane,
        plane_confidence=result.plane_probabilities.get(result.plane, 0.0),
        measurements=measurements,
        withheld=withheld,
        screens=screens,
    )
