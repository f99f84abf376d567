"""One user-given spacing for several sources."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from fetalsono.geometry import Spacing
from fetalsono.scans.calibration import parse_spacing
from fetalsono.scans.directories import InputFile
from fetalsono.scans.reading import Source, read_scan, read_uncalibrated_shape
from fetalsono.scans.scan import Scan


@dataclass(frozen=True)
class ScanReader:
    """Reads the sources of one run. Uncalibrated images of different sizes cannot be assumed to share a scale."""

    spacing_mm: Spacing | None = None
    conflict: str | None = None
    """Why the user's spacing is applied to no source."""

    @classmethod
    def for_sources(cls, sources: Iterable["Source | InputFile"], spacing: float | Sequence[float] | None) -> Self:
        """`sources` are files, data sets and arrays, not directories. Raises `ValueError` for an invalid `spacing`."""
        if (spacing_mm := parse_spacing(spacing)) is None or len(sources := list(sources)) < 2:
            return cls(spacing_mm)
        sizes: dict[frozenset[int], str] = {}
        for source in sources:
            with suppress(Exception):  # Reading the source for measurement reports the cause.
                if shape := read_uncalibrated_shape(source.path if isinstance(source, InputFile) else source):
                    # A rotation by 90 degrees keeps the scale.
                    sizes.setdefault(frozenset(shape), f"{shape[1]} x {shape[0]}")
            if len(sizes) > 1:
                cause = f"the uncalibrated images differ in size ({' and '.join(sizes.values())} pixels)"
                return cls(None, f"The given spacing is not applied, because {cause}: measure each size by itself.")
        return cls(spacing_mm)

    def read(self, source: Source) -> Scan:
        scan = read_scan(source, self.spacing_mm)
        if self.conflict is None:
            return scan
        panes = (pane.with_notes(self.conflict) if pane.accepts_spacing else pane for pane in scan.panes)
        return replace(scan, panes=tuple(panes))
