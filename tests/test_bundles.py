"""The bundles' training and evaluation configs."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import pytest
import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fetalsono
from fetalsono.cli import main
from fetalsono.geometry import distance
from fetalsono.inference.bundle import CALIPERS, HYGROMA, get_shipped_bundle, list_shipped_bundles, read_metadata
from fetalsono.label_format.files import write_labels
from fetalsono.learning.samples import create_phantom_sample
from fetalsono.phantom import abdomen_phantom, femur_phantom, head_phantom, profile_phantom

pytestmark = pytest.mark.slow

TINY = {"epochs": 1, "epoch_size": 4, "batch_size": 2, "validation_share": 0.0, "phantoms": 2}


def create_workflow(bundle_directory, *config_names, **options):
    files = [str(bundle_directory / "configs" / f"{name}.json") for name in config_names]
    options = {name: str(value) if isinstance(value, Path) else value for name, value in options.items()}
    workflow = ConfigWorkflow(files, logging_file=False, **options)
    workflow.initialize()
    return workflow


def test_the_evaluate_config_and_command_agree(labelled, tmp_path):
    create_workflow(
        get_shipped_bundle(CALIPERS), "evaluate", dataset_dir=labelled, output_dir=tmp_path / "config"
    ).run()
    assert main(["evaluate", str(labelled), "--out", str(tmp_path / "command")]) == 0
    first, second = (json.loads((tmp_path / run / "metrics.json").read_text()) for run in ("config", "command"))
    assert first["calipers"]["tcd"] == pytest.approx(second["calipers"]["tcd"], abs=0.01)
    assert first["calipers"]["tcd"]["answered"] == 1


@pytest.mark.parametrize("role", list_shipped_bundles())
def test_training_has_monais_properties_and_writes_a_bundle_that_measures(role, labelled, tmp_path):
    shipped = get_shipped_bundle(role)
    workflow = create_workflow(
        shipped, "train", dataset_dir=labelled, output_dir=tmp_path, **TINY | {"validation_share": 0.4}
    )
    assert workflow.check_properties() == []
    workflow.run()
    for checkpoint in (shipped / "models").glob("*.pt"):
        assert (tmp_path / "models" / checkpoint.name).read_bytes() != checkpoint.read_bytes()
    tags = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()
    assert {"train/loss", "training", "validation"} <= {*tags["scalars"], *tags["images"]}
    assert role != CALIPERS or any(tag.startswith("validation/") for tag in tags["scalars"])
    assert cv2.imread(str(tmp_path / "validation_samples.png")).any()
    findings = fetalsono.measure(labelled, bundles=tmp_path)
    assert [finding.error for finding in findings] == [None] * 12
    assert read_metadata(tmp_path)["version"] != read_metadata(shipped)["version"]
    assert read_metadata(tmp_path)["version"] in {finding.models.get(role) for finding in findings}


@pytest.mark.parametrize(
    ("phantom", "fields", "target_key", "has_edges"),
    [
        (femur_phantom, {}, "caliper_weights", True),
        (abdomen_phantom, {}, "abdomen_present", False),
        (
            lambda: head_phantom("transventricular"),
            {"calipers": {}, "outlines": {}, "fluid": "plain"},
            "excess_fluid",
            False,
        ),
    ],
    ids=["fl", "abdomen", "fluid"],
)
def test_one_kind_of_label_and_no_plane_is_enough_to_fine_tune(phantom, fields, target_key, has_edges, tmp_path):
    sample, shipped = create_phantom_sample(phantom()), get_shipped_bundle(CALIPERS)
    cv2.imwrite(str(tmp_path / "scan.png"), sample["draw"]())
    write_labels([replace(sample["label"], image=tmp_path / "scan.png", planes=(), **fields)], tmp_path)
    options = TINY | {"phantoms": 0, "distractors": 0}
    workflow = create_workflow(shipped, "train", dataset_dir=tmp_path, output_dir=tmp_path / "run", **options)
    trainer, targets = workflow.trainer, []
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: targets.extend(trainer.state.batch[target_key]))
    for step_id in ("run#0", "run#1"):  # The export, which is the last step, takes most of the time.
        workflow.parser.get_parsed_content(step_id)
    assert [bool(target.any()) for target in targets] == [True] * 4
    for name, network_id, is_trained in (("model", "network", True), ("edges", "edges#network", has_edges)):
        old, new = (
            torch.load(shipped / f"models/{name}.pt"),
            workflow.parser.get_parsed_content(network_id).state_dict(),
        )
        assert any((old[key] != new[key]).any() for key in old) == is_trained


def test_a_bundle_that_version_0_1_trained_still_measures_and_trains(labelled, tmp_path):
    """It has no edge network. Its configs are as they were released, and the weights of 0.2.0 have the same shapes."""
    old, checkout = tmp_path / "old", Path(__file__).parents[1]
    shutil.copytree(checkout / "tests/released/0.1.0/bundle", old)
    command = ["git", "archive", f"456cc7d:monai_bundles/{CALIPERS}", "models/model.pt", "models/model.onnx", "LICENSE"]
    if subprocess.run([*command, "--output", tmp_path / "weights.tar"], cwd=checkout).returncode:
        pytest.skip("the weights of 0.2.0 are in commit 456cc7d, which this checkout does not have")
    shutil.unpack_archive(tmp_path / "weights.tar", old, filter="data")
    create_workflow(old, "train", dataset_dir=labelled, output_dir=tmp_path / "new", **TINY).run()
    phantom = head_phantom("transcerebellar", 3)
    for bundle in (old, tmp_path / "new"):
        tcd = fetalsono.measure(phantom.pixels, spacing=phantom.spacing_mm, bundles=bundle)[0].measurements["tcd"]
        assert tcd.mm == pytest.approx(distance(phantom.points_px["tcd"], phantom.spacing_mm), abs=1)
        assert tcd.interval_mm is None


def test_a_run_that_is_stopped_resumes_to_the_same_weights(labelled, tmp_path):
    def train(output_directory, last_epoch=None, **overrides):
        options = TINY | {"epochs": 2, "distractors": 2, "dataset_dir": labelled, "output_dir": output_directory}
        trainer = create_workflow(get_shipped_bundle(CALIPERS), "train", **options | overrides).trainer
        trainer.add_event_handler(
            Events.EPOCH_COMPLETED, lambda: trainer.state.epoch == last_epoch and trainer.terminate()
        )
        trainer.run()
        return torch.load(output_directory / "checkpoint.pt")

    stopped = train(tmp_path / "stopped", last_epoch=1)
    assert stopped.pop("trainer")["iteration"] == 2
    (tmp_path / "version_0_2").mkdir()
    torch.save(stopped | {"epoch": 1, "iteration": 2}, tmp_path / "version_0_2/checkpoint.pt")
    expected = train(tmp_path / "complete")["network"]
    for name in ("stopped", "version_0_2", "complete"):
        resumed = train(tmp_path / name)
        assert resumed["trainer"]["iteration"] == 4
        assert all(torch.equal(resumed["network"][key], tensor) for key, tensor in expected.items())
    with pytest.raises(ValueError, match="other options or labels"):
        train(tmp_path / "complete", seed=1)


def test_a_loss_that_is_not_finite_is_an_error_and_writes_no_weights(labelled, tmp_path):
    options = TINY | {"distractors": 0, "train#trainer#loss_function": lambda output, batch: output.sum() * torch.nan}
    with pytest.raises(RuntimeError) as error:
        create_workflow(
            get_shipped_bundle(CALIPERS), "train", dataset_dir=labelled, output_dir=tmp_path, **options
        ).run()
    assert "lower --learning_rate" in str(error.value.__cause__)
    assert not list(tmp_path.rglob("*.pt"))


@pytest.mark.parametrize(
    ("config_name", "option", "message"),
    [
        ("train", "epoch", "no option --epoch. Did you mean --epochs?"),
        ("train", "train#samplr", "Did you mean --train#sampler?"),
        ("inference", "epochs", "inference.json has no option --epochs"),
    ],
)
def test_a_misspelt_option_is_an_error(config_name, option, message):
    with pytest.raises(RuntimeError) as error:
        create_workflow(get_shipped_bundle(HYGROMA), config_name, **{option: 3})
    assert message in str(error.value.__cause__)


def test_two_processes_share_each_epoch_and_write_one_bundle(labelled, tmp_path):
    configs = [str(get_shipped_bundle(CALIPERS) / f"configs/{name}.json") for name in ("train", "multi_gpu_train")]
    options = TINY | {"config_file": configs, "dataset_dir": labelled, "output_dir": tmp_path, "epoch_size": 8}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    flags = [f"--{name}={value}" for name, value in options.items()]
    subprocess.run([*torchrun, "--nproc_per_node=2", "-m", "monai.bundle", "run", *flags], cwd=tmp_path, check=True)
    assert torch.load(tmp_path / "checkpoint.pt")["trainer"]["iteration"] == 2
    assert "hc" in fetalsono.measure(head_phantom("transthalamic").pixels, bundles=tmp_path)[0].measurements


def test_the_papers_hygroma_recipe_trains_from_two_directories(tmp_path):
    for seed, (class_name, nt_mm) in enumerate([("normal", 1.5), ("normal", 1.2), ("hygroma", 6)]):
        (tmp_path / "cases" / class_name).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(tmp_path / "cases" / class_name / f"{seed}.png"), profile_phantom(seed, nt_mm).pixels)
    options = {"dataset_dir": tmp_path / "cases", "output_dir": tmp_path / "run", "epochs": 1, "validation_share": 0.0}
    workflow = create_workflow(get_shipped_bundle(HYGROMA), "train", "paper", **options)
    workflow.run()
    (finding,) = fetalsono.measure(
        profile_phantom(5).pixels, plane="first_trimester_sagittal", bundles=tmp_path / "run"
    )
    assert finding.hygroma.heat_map.cells.shape == (8, 8)
    assert finding.withheld == {"nt": "this bundle does not place it"}
    assert torch.jit.script(workflow.network_def)(torch.rand(1, 1, 64, 64)).shape == (1, 2, 2, 2)
