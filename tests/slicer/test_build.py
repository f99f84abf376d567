"""The extension as Slicer's build would package it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fetalsono.phantom.exam import create_image_dataset
from scene_helpers import get_head, run_command

CHECKOUT = Path(__file__).resolve().parents[2]
SOURCES = ("CMakeLists.txt", "LICENSE", "README.md", "pyproject.toml", "FetalSonoExtension", "src", "monai_bundles")

# In a bare scene, with no Qt, no views and none of Slicer's module logic.
MEASURE = """
import json, sys
sys.path.insert(0, sys.argv[1])
import slicer
slicer.mrmlScene = slicer.vtkMRMLScene()
import FetalSonoLib
assert not {"cv2", "onnxruntime", "fetalsono"} & set(sys.modules), "Slicer imports this before they are installed"
logic = FetalSonoLib.FetalSonoLogic()
logic.load(sys.argv[2])
logic.measure()
assert sys.modules["fetalsono"].__file__.startswith(sys.argv[1]) and not {"torch", "itk"} & set(sys.modules)
lines = slicer.util.getNodesByClass("vtkMRMLMarkupsLineNode")
print(json.dumps({line.GetAttribute("FetalSono.Measurement"): line.GetLineLengthWorld() for line in lines}))
"""


def test_the_installed_tree_measures_with_its_sources_gone(save_dicom, tmp_path):
    source, build, installed = tmp_path / "source", tmp_path / "build", tmp_path / "installed"
    source.mkdir()
    for name in SOURCES:
        (shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy)(CHECKOUT / name, source / name)
    added_graph = source / "monai_bundles/added/models/model.onnx"
    added_graph.parent.mkdir(parents=True)
    added_graph.touch()
    graph_count = len(list(source.glob("monai_bundles/*/models/*.onnx")))
    for arguments in (
        ["-S", source, "-B", build, f"-DSlicer_DIR={Path(__file__).parent / 'cmake'}"],
        ["--build", build],
        ["--install", build, "--prefix", installed],
    ):
        subprocess.run(["cmake", *arguments], check=True)
    shutil.rmtree(source)
    shutil.rmtree(build)

    modules, scan = next(installed.rglob("FetalSono.py")).parent, save_dicom(create_image_dataset(get_head()))
    printed = subprocess.check_output([sys.executable, "-I", "-c", MEASURE, modules, scan], cwd=tmp_path)
    (line,) = run_command(scan, tmp_path / "out")
    expected = {name: measurement["mm"] for name, measurement in line["measurements"].items()}
    assert expected and json.loads(printed) == pytest.approx(expected, abs=0.01)
    assert (modules / "Resources/UI/FetalSono.ui").is_file() and (modules / "Resources/Icons/FetalSono.png").is_file()
    assert len(list(installed.rglob("models/*.onnx"))) == graph_count and not list(installed.rglob("*.pt"))
