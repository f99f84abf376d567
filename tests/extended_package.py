"""A copy of the package that differs by one row in anatomy.py, to show that the row alone declares a measurement."""

import os
import shutil
from pathlib import Path

import fetalsono
from fetalsono.inference.bundle import list_shipped_bundles

NEW_NAME, NEW_TITLE, NEW_PLANE = "csp", "width of the cavum", "transthalamic"
NEW_LIMIT_MM = 10

_TABLE_START = "    for structure in (\n"
_NEW_ROW = f"""\
        Structure(
            "{NEW_NAME}", "{NEW_TITLE}", ("{NEW_PLANE}",), (255, 255, 255), "the cavum is not clear enough",
            limits=(Limit("over", {NEW_LIMIT_MM}),),
        ),
"""


def copy_package_with_new_measurement(directory):
    """Copy the package into `directory`, and return the environment of a subprocess that imports the copy."""
    package = Path(directory) / "src" / "fetalsono"
    shutil.copytree(Path(fetalsono.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__", "bundles"))
    for role, bundle_directory in list_shipped_bundles().items():
        (link := Path(directory) / "monai_bundles" / role).parent.mkdir(exist_ok=True)
        link.symlink_to(bundle_directory)
    before, after = (package / "anatomy.py").read_text().split(_TABLE_START)
    rows, table_end, rest = after.partition("\n    )\n}\n")
    (package / "anatomy.py").write_text(f"{before}{_TABLE_START}{rows}\n{_NEW_ROW}{table_end}{rest}")
    search_path = os.pathsep.join(filter(None, [str(package.parent), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": search_path}
