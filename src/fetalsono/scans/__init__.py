"""Reading of files, data sets and arrays into a `Scan`."""

from fetalsono.scans.calibration import parse_spacing
from fetalsono.scans.directories import InputFile, find_files
from fetalsono.scans.reading import Source, get_source_name, read_scan
from fetalsono.scans.scan import NotAScanError, Pane, Scan, ScanError
from fetalsono.scans.shared_spacing import ScanReader

__all__ = [
    "InputFile",
    "NotAScanError",
    "Pane",
    "Scan",
    "ScanError",
    "ScanReader",
    "Source",
    "find_files",
    "get_source_name",
    "parse_spacing",
    "read_scan",
]
