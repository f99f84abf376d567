"""Findings to files. Each format is a module of its own, and `OutputFolder` writes them all."""

from fetalsono.export.directory import OutputFolder, check_writable
from fetalsono.export.errors import OutputError

__all__ = ["OutputError", "OutputFolder", "check_writable"]
