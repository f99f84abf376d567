"""The core's Python packages, installed into Slicer on first use."""

import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

import slicer.packaging

from FetalSonoLib import CORE_ROOT

# Slicer's compiled modules and its DICOM browser are built on these.
_PINNED_PACKAGES = ("numpy", "pydicom")


def are_installed() -> bool:
    return slicer.packaging.pip_check(_load_requirements())


def install() -> bool:
    """Prompt, and install missing packages. Return False if the user declines or pip fails, which Slicer reports."""
    with tempfile.TemporaryDirectory() as directory:
        constraints = Path(directory, "constraints.txt")
        constraints.write_text("".join(f"{name}=={version(name)}\n" for name in _PINNED_PACKAGES))
        try:
            # CTest starts Slicer with --testing, where the default is to install nothing.
            slicer.packaging.pip_ensure(
                _load_requirements(), constraints=constraints, requester="FetalSono", skip_in_testing=False
            )
        except (RuntimeError, subprocess.CalledProcessError):
            return False
    return are_installed()


def _load_requirements() -> list:
    return slicer.packaging.load_pyproject_dependencies(CORE_ROOT / "pyproject.toml")
