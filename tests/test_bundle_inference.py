"""The bundles' `inference.json`, as MONAI's tools use it."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from monai.bundle import ConfigWorkflow, ckpt_export
from monai.inferers import SimpleInferer
from monai.transforms import Compose, Flip, Lambda, SpatialPad

from fetalsono.cli import main
from fetalsono.inference.bundle import CALIPERS, get_shipped_bundle, list_shipped_bundles
from fetalsono.learning.evaluator import ReadScand, TransformFramesd
from fetalsono.phantom import head_phantom
from fetalsono.phantom.exam import write_demo_exam

pytestmark = pytest.mark.slow

ROLES = list(list_shipped_bundles())


def create_workflow(role, dataset_directory, output_directory, **options):
    options |= {"dataset_dir": str(dataset_directory), "output_dir": str(output_directory)}
    config_path = get_shipped_bundle(role) / "configs/inference.json"
    return ConfigWorkflow(str(config_path), workflow_type="infer", logging_file=False, **options)


def read_findings(output_directory):
    return [json.loads(line) for line in (output_directory / "findings.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def scans(tmp_path_factory, us_dataset, us_region):
    """The demo's seven scans, a cine loop, an uncalibrated picture, a truncated file and a file that is no scan."""
    directory = tmp_path_factory.mktemp("scans")
    first_path, *_ = write_demo_exam(directory)
    phantom = head_phantom("transventricular", 1)
    frames = np.stack([np.zeros_like(phantom.pixels), phantom.pixels, phantom.pixels])
    loop = us_dataset(frames, [us_region((0, 0, 639, 479), phantom.spacing_mm)])
    loop.save_as(directory / "loop.dcm", enforce_file_format=True)
    cv2.imwrite(str(directory / "picture.png"), phantom.pixels)
    (directory / "truncated.dcm").write_bytes(first_path.read_bytes()[:20_000])
    (directory / "notes.txt").write_text("not a scan")
    return directory


@pytest.fixture(scope="module")
def command_findings(scans, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("command")
    assert main(["measure", str(scans), "--spacing", "0.2", "--no-reports", "--out", str(output_directory)]) == 1
    return read_findings(output_directory)


@pytest.mark.parametrize("role", ROLES)
def test_the_onnx_files_give_the_commands_findings_and_errors(role, scans, command_findings, tmp_path):
    workflow = create_workflow(role, scans, tmp_path, spacing=0.2, in_torch=False)
    workflow.initialize()
    assert workflow.check_properties() == []
    with pytest.raises(SystemExit, match="could not be read: 1"):
        workflow.run()
    assert read_findings(tmp_path) == command_findings
    assert len(command_findings) == 10


@pytest.mark.parametrize(("role", "tolerance_px"), [(role, 1.5 if role == CALIPERS else 0.5) for role in ROLES])
def test_torch_gives_nearly_the_commands_points(role, tolerance_px, scans, command_findings, tmp_path):
    workflow = create_workflow(role, scans, tmp_path, spacing=0.2, in_torch=True)
    workflow.initialize()
    workflow.evaluator.run()
    for actual, expected in zip(read_findings(tmp_path), command_findings, strict=True):
        assert (actual["plane"], actual["measurements"].keys()) == (expected["plane"], expected["measurements"].keys())
        assert (actual["hygroma"] or {}).get("call") == (expected["hygroma"] or {}).get("call")
        for name, measurement in expected["measurements"].items():
            if name == "ac":  # The axes of a near circle can turn freely.
                assert actual["measurements"][name]["mm"] == pytest.approx(measurement["mm"], rel=0.01)
                continue
            offsets_px = np.subtract(actual["measurements"][name]["points"], measurement["points"])
            assert np.abs(offsets_px).max() < tolerance_px


@pytest.mark.parametrize("role", ROLES)
def test_each_overridden_part_changes_the_findings(role, scans, tmp_path):
    path = scans / ("loop.dcm" if role == CALIPERS else "hygroma/hygroma.dcm")

    def measure(run_name, **parts):
        workflow = create_workflow(role, path, tmp_path / run_name)
        for name, part in parts.items():
            setattr(workflow, name, part)
        workflow.initialize()
        workflow.evaluator.run()
        return read_findings(tmp_path / run_name)

    def compute_centre_x(finding):
        return np.mean(finding["measurements"]["hc" if role == CALIPERS else "nt"]["points"], 0)[0]

    class BlankInferer(SimpleInferer):
        def __call__(self, inputs, network):
            return network(torch.full_like(inputs, -1))

    (default,) = measure("default")
    (mirrored,) = measure("mirrored", preprocessing=Compose([ReadScand(), TransformFramesd(Flip(1))]))
    assert compute_centre_x(mirrored) == pytest.approx(639 - compute_centre_x(default), abs=25)
    assert mirrored["measurements"] != default["measurements"]
    (blank,) = measure("blank", inferer=BlankInferer())
    assert default["measurements"] and not blank["measurements"]
    assert measure("dropped", postprocessing=Lambda(lambda item: item | {"pred": []})) == []
    assert len(measure("listed", dataset_data=[{"image": str(scans / "brain")}])) == 5
    (padded,) = measure("padded", preprocessing=Compose([ReadScand(), TransformFramesd(SpatialPad((700, 700)))]))
    assert "changed a frame's shape" in padded["error"]


@pytest.mark.parametrize("role", ROLES)
def test_ckpt_export_writes_torchscript_that_computes_what_the_network_does(role, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(get_shipped_bundle(role), tmp_path / role))
    ckpt_export(config_file="configs/inference.json")
    workflow = create_workflow(role, tmp_path / "none", tmp_path / "output", device="cpu")
    workflow.initialize()
    network, images = workflow.parser.get_parsed_content("network").eval(), torch.rand(2, 1, *workflow.spatial_shape)
    with torch.no_grad():
        torch.testing.assert_close(torch.jit.load("models/model.ts")(images), network(images), atol=1e-3, rtol=1e-3)
