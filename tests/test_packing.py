"""Packed bundles, downloaded by MONAI and run by a Python that cannot import the installed FetalSono."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from zipfile import ZipFile

import pytest

import fetalsono
from fetalsono.cli import main
from fetalsono.inference.bundle import CALIPERS, get_shipped_bundle, list_shipped_bundles, read_metadata

pytestmark = pytest.mark.slow

# One process for all, since importing MONAI takes longer than any of them. `monai.bundle`'s command calls these.
MONAI_SCRIPT = """
import importlib.util, sys
from monai import bundle
assert getattr(importlib.util.find_spec("fetalsono"), "origin", None) is None
name, url, data = sys.argv[1:]
bundle.download(name=name, url=url, bundle_dir="zoo", progress=False)
assert sum(weights.numel() for weights in bundle.load(name, bundle_dir="zoo").parameters()) > 1e6
configs = f"zoo/{name}/configs"
bundle.verify_net_in_out("network_def", f"{configs}/metadata.json", f"{configs}/inference.json", device="cpu")
bundle.ckpt_export(config_file=f"{configs}/inference.json", bundle_root=f"zoo/{name}")
bundle.run(config_file=f"{configs}/evaluate.json", dataset_dir=data, output_dir="evaluated")
tiny = dict(epochs=1, epoch_size=4, batch_size=2, phantoms=2)
bundle.run(config_file=f"{configs}/train.json", dataset_dir=data, output_dir="trained", **tiny)
"""


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("packed")
    assert main(["bundle", "pack", "--out", str(directory)]) == 0
    return directory


@pytest.fixture
def server(packed):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=packed)) as http_server:
        Thread(target=http_server.serve_forever).start()
        yield f"http://127.0.0.1:{http_server.server_port}"
        http_server.shutdown()


@pytest.mark.parametrize("name", list_shipped_bundles())
def test_a_downloaded_bundle_loads_evaluates_trains_and_measures(name, packed, server, labelled, tmp_path):
    (archive,) = packed.glob(f"{name}_v*.zip")
    checksum = f"{hashlib.sha256(archive.read_bytes()).hexdigest()}  {archive.name}\n"
    assert archive.with_suffix(".zip.sha256").read_text() == checksum

    def run_python(*arguments):
        # Without `site`, the path file of the editable install is not read.
        environment = os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")}
        subprocess.run([sys.executable, "-S", *arguments], cwd=tmp_path, env=environment, check=True)

    run_python("-c", MONAI_SCRIPT, name, f"{server}/{archive.name}", labelled)
    assert json.loads((tmp_path / "evaluated/metrics.json").read_text())["images"] == 4
    assert "pydicom" in (tmp_path / "zoo" / name / "requirements.txt").read_text()

    options = ["--config_file=trained/configs/inference.json", f"--dataset_dir={labelled}", "--output_dir=measured"]
    run_python("-m", "monai.bundle", "run", *options)
    lines = [json.loads(line) for line in (tmp_path / "measured/findings.jsonl").read_text().splitlines()]
    findings = fetalsono.measure(labelled, bundles=tmp_path / "trained")
    assert [(line["plane"], line["models"]) for line in lines] == [(found.plane, found.models) for found in findings]
    assert read_metadata(tmp_path / "trained")["version"] in {line["models"].get(name) for line in lines}


def test_a_runs_pictures_of_scans_are_not_packed(tmp_path):
    run = shutil.copytree(get_shipped_bundle(CALIPERS), tmp_path / "run")
    (run / "validation_samples.png").write_bytes(b"a patient")
    assert main(["bundle", "pack", "--bundle", str(run), "--out", str(tmp_path)]) == 0
    names = ZipFile(next(tmp_path.glob("*.zip"))).namelist()
    assert f"{CALIPERS}/models/model.pt" in names
    assert not [name for name in names if name.endswith(".png")]


def test_a_bundle_without_its_checkpoint_is_not_packed(tmp_path, capsys):
    run = shutil.copytree(get_shipped_bundle(CALIPERS), tmp_path / "run", ignore=shutil.ignore_patterns("model.pt"))
    assert main(["bundle", "pack", "--bundle", str(run), "--out", str(tmp_path / "out")]) == 2
    assert "has no models/model.pt" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", list_shipped_bundles())
def test_the_metadata_has_what_monais_schema_requires(name):
    metadata = read_metadata(get_shipped_bundle(name))
    texts = ["schema", "version", "task", "description", "authors", "copyright"]
    texts += ["monai_version", "pytorch_version", "numpy_version"]
    assert all(isinstance(metadata[key], str) for key in texts)
    assert isinstance(metadata["required_packages_version"], dict)
    formats = metadata["network_data_format"]
    for tensor in (*formats["inputs"].values(), *formats["outputs"].values()):
        assert tensor.keys() >= {"type", "format", "spatial_shape", "dtype", "value_range"}
        assert tensor["num_channels"] == len(tensor["channel_def"])
