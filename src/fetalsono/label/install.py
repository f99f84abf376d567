"""Installing MONAI Label beside pydicom 3, and writing the app directory that it loads."""

import subprocess
import sys
import sysconfig
from importlib.metadata import requires, version
from pathlib import Path

from fetalsono.export.atomic import write_atomically
from fetalsono.label.store import RequestError

_MONAI_LABEL = "monailabel==0.8.5"
_PYDICOM_SEG_STUB = (
    '"""Put here by FetalSono: MONAI Label imports pydicom_seg, which fails on pydicom 3 and is not used."""\n'
)
_MAIN_MODULE = '"""FetalSono as a MONAI Label app."""\n\nfrom fetalsono.label.app import FetalSonoApp  # noqa: F401\n'


def install_monai_label() -> None:
    """Install MONAI Label and FetalSono's `monai` extra. Raises `CalledProcessError` if pip fails."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet"]
    extra = [line.partition(";")[0] for line in requires("fetalsono") or () if line.endswith("extra == 'monai'")]
    pins = [f"{name}=={version(name)}" for name in ("numpy", "pydicom")]
    subprocess.run([*pip, *pins, *extra, "--requirement", Path(__file__).with_name("requirements.txt")], check=True)
    subprocess.run([*pip, "--no-deps", _MONAI_LABEL], check=True)
    # A file, because `monailabel start_server` imports it before any code of the app's has run.
    Path(sysconfig.get_path("purelib"), "pydicom_seg.py").write_text(_PYDICOM_SEG_STUB)


def write_app_directory(directory: Path) -> Path:
    """The app cannot be in the package, because `monailabel start_server` writes its logs there."""
    main = directory / "main.py"
    if main.exists() and main.read_bytes() != _MAIN_MODULE.encode():
        raise RequestError(f"{main} belongs to another app: choose an empty directory")
    directory.mkdir(parents=True, exist_ok=True)
    with write_atomically(main) as temporary_path:
        temporary_path.write_bytes(_MAIN_MODULE.encode())
    return directory
