"""FetalSono in 3D Slicer. Importing this package puts the core on the path, and needs none of its dependencies."""

import sys
from pathlib import Path
from typing import Any

import slicer

__all__ = ["CORE_ROOT", "RECORD_ATTRIBUTE", "FetalSonoLogic", "find_record_nodes"]

_HERE = Path(__file__).resolve().parent
CORE_ROOT = _HERE / "core" if (_HERE / "core").is_dir() else _HERE.parents[2]
"""Holds `pyproject.toml` and `src/`: the copy that a built extension carries, or else the checkout."""

RECORD_ATTRIBUTE = "FetalSono.Record"

if str(CORE_ROOT / "src") not in sys.path:
    sys.path.insert(0, str(CORE_ROOT / "src"))


def find_record_nodes() -> list[slicer.vtkMRMLNode]:
    """Return the scene's nodes that hold a FetalSono record."""
    nodes = slicer.util.getNodesByClass("vtkMRMLScriptedModuleNode")
    return [node for node in nodes if node.GetAttribute(RECORD_ATTRIBUTE)]


def __getattr__(name: str) -> Any:
    # Imported lazily, because Slicer imports every module at start, before the dependencies may have been installed.
    if name == "FetalSonoLogic":
        from FetalSonoLib.logic import FetalSonoLogic

        return FetalSonoLogic
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
