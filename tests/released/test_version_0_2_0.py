"""What users stored with version 0.2.0 opens whole. Its scenes are tested in `tests/slicer`."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import pydicom
import pytest

import fetalsono
from fetalsono.cli import main
from fetalsono.findings import Finding
from fetalsono.inference import Measurer
from fetalsono.inference.bundle import CALIPERS, HYGROMA, get_shipped_bundle, read_metadata
from fetalsono.label.annotations import AnnotationStore
from fetalsono.label.assignments import AssignmentStore
from fetalsono.label.models import ModelRegistry
from fetalsono.label.sample_index import SampleIndex
from fetalsono.label.service import AnnotationService
from fetalsono.label_format import read_labels

FIXTURE_DIRECTORY = Path(__file__).parent / "0.2.0"
RELEASE_COMMIT = "456cc7d"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of the fixtures as the working directory, to which the paths in them are relative."""
    directory = shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "stored")
    monkeypatch.chdir(directory)
    return directory


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def assert_contains(actual, expected):
    """A later version may add keys, at any depth."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    else:
        assert json.loads(json.dumps(actual)) == expected


def restore_bundle(stored, name):
    """Complete a bundle's configs with the weights of 0.2.0, which the repository's history holds."""
    bundle_directory, checkout = stored / "bundles" / name, Path(__file__).parents[2]
    command = ["git", "archive", f"{RELEASE_COMMIT}:monai_bundles/{name}", "models", "LICENSE"]
    archive = subprocess.run(command, cwd=checkout, capture_output=True)
    if archive.returncode:
        pytest.skip(f"the weights of 0.2.0 are in commit {RELEASE_COMMIT}, which this checkout does not have")
    (stored / "weights.tar").write_bytes(archive.stdout)
    shutil.unpack_archive(stored / "weights.tar", bundle_directory, filter="data")
    return bundle_directory


def run_config(bundle_directory, config_name, **options):
    import monai.bundle

    monai.bundle.run(
        config_file=str(bundle_directory / "configs" / f"{config_name}.json"), logging_file=False, **options
    )


@pytest.mark.parametrize(("directory_name", "line_count"), [("out", 3), ("out_edited", 1)])
def test_findings_keep_every_value(directory_name, line_count):
    lines = read_json_lines(FIXTURE_DIRECTORY / directory_name / "findings.jsonl")
    assert len(lines) == line_count
    for line in lines:
        assert_contains(Finding.from_json(line).to_json(), line)


def test_a_later_run_keeps_the_rows_and_reports_of_an_output_directory(stored):
    expected_lines, expected_rows = read_json_lines(stored / "out/findings.jsonl"), read_rows(stored / "out/exams.csv")
    contents = {path: path.read_bytes() for path in stored.glob("out/*") if path.suffix not in (".csv", ".jsonl")}
    assert main(["measure", "scans/b", "--out", "out"]) == 0
    *lines, new_line = read_json_lines(stored / "out/findings.jsonl")
    *rows, new_row = read_rows(stored / "out/exams.csv")
    for actual, expected in zip([*lines, *rows], [*expected_lines, *expected_rows], strict=True):
        assert_contains(actual, expected)
    assert (new_line["source"], new_row["patient_id"]) == (str(Path("scans/b/IM_0001")), "phantom-b")
    assert {path: path.read_bytes() for path in contents} == contents


def test_a_later_run_keeps_an_exported_edit(stored):
    (expected,) = read_json_lines(stored / "out_edited/findings.jsonl")
    assert main(["measure", "scans/b", "--out", "out_edited"]) == 0
    (line,), (row,) = read_json_lines(stored / "out_edited/findings.jsonl"), read_rows(stored / "out_edited/exams.csv")
    assert_contains(line["measurements"]["tcd"], expected["measurements"]["tcd"])
    assert (row["edited"], float(row["tcd_mm"])) == ("tcd", expected["measurements"]["tcd"]["mm"])


def test_labels_keep_every_value_and_pass_the_check(stored):
    for directory in (stored / "labels", stored / "store_export"):
        readings = [reading for label in read_labels(directory) for reading in label.readings or [label]]
        actual = {(line["image"], line["reader"]): line for line in (each.to_json(directory) for each in readings)}
        lines = read_json_lines(directory / "labels.jsonl")
        assert len(actual) == len(lines) == 5
        for line in lines:
            provenance = ("not_visible", "made_at", "blind", "moved", "plane_changed", "proposed_by")
            assert_contains(actual[line["image"], line["reader"]], {k: line[k] for k in line if k not in provenance})
        assert main(["dataset", "check", str(directory)]) == 0


@pytest.mark.parametrize("is_served_first", [False, True])
def test_an_annotation_store_exports_the_same_labels_in_the_same_splits(stored, is_served_first):
    studies, store, measurer = stored / "scans", stored / "scans.fetalsono", Measurer.load()
    if is_served_first:
        sample_index = SampleIndex(studies, store, lambda: measurer)
        sample_index.start(600)
        sample_index.stop()
        service = AnnotationService(
            sample_index, AnnotationStore(store, pytest.fail), AssignmentStore(store, pytest.fail), lambda: measurer
        )
        assert len(sample_index.by_id) == 5 and len(service.annotations.paths) == 6
        assert service.assign_next_sample("Anna", None, False, False) is None, (
            "Anna labelled four images, and skipped the fifth"
        )
        assert service.assign_next_sample("Ben", None, False, False).file == "b/IM_0001"
    assert main(["label", "export", "--studies", "scans", "--out", "exported"]) == 0
    actual, expected = (read_json_lines(stored / name / "labels.jsonl") for name in ("exported", "store_export"))
    assert len(actual) == len(expected) == 5
    for actual_line, expected_line in zip(actual, expected, strict=True):
        assert_contains(actual_line, {key: value for key, value in expected_line.items() if key != "patient"})
    # The keys may be spelt anew, but must group the images as they did.
    patient_pairs = {(new["patient"], old["patient"]) for new, old in zip(actual, expected, strict=True)}
    assert len(patient_pairs) == len({line["patient"] for line in actual}) == 3


def test_an_annotation_store_keeps_the_labels_of_files_whose_patient_name_was_corrected_before_the_upgrade(stored):
    for path in stored.glob("scans/*/IM_0001"):
        dataset = pydicom.dcmread(path)
        dataset.PatientName = "Corrected^Name"
        dataset.save_as(path)
    assert main(["label", "export", "--studies", "scans", "--out", "exported"]) == 0
    actual, expected = (read_json_lines(stored / name / "labels.jsonl") for name in ("exported", "store_export"))
    assert [line["calipers"] for line in actual] == [line["calipers"] for line in expected]


def test_an_annotation_store_keeps_its_trained_model_in_use(stored):
    store = stored / "trained_store"
    directory_name = json.loads((store / "models/in_use.json").read_text())["folders"][CALIPERS]
    bundle_directory = shutil.copytree(restore_bundle(stored, CALIPERS), store / "models" / CALIPERS / directory_name)
    models = ModelRegistry(store, [])
    assert models.get_version(CALIPERS) == read_metadata(bundle_directory)["version"]
    assert models.get_version(HYGROMA) == read_metadata(get_shipped_bundle(HYGROMA))["version"]


def test_fine_tuned_bundles_measure_as_they_did(stored):
    bundles = [restore_bundle(stored, name) for name in (CALIPERS, HYGROMA)]
    findings = [finding for path in ("scans/a", "scans/c") for finding in fetalsono.measure(path, bundles=bundles)]
    for finding, line in zip(findings, read_json_lines(stored / "out/findings.jsonl"), strict=True):
        assert finding.plane == line["plane"]
        assert (finding.to_json()["hygroma"] or {}).get("call") == (line["hygroma"] or {}).get("call")
        expected_mm = {name: measurement["mm"] for name, measurement in line["measurements"].items()}
        assert {name: each.mm for name, each in finding.measurements.items()} == pytest.approx(expected_mm, abs=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("name", [CALIPERS, HYGROMA])
def test_a_fine_tuned_bundles_configs_train_infer_and_evaluate(stored, name):
    bundle_directory, trained_directory = restore_bundle(stored, name), stored / "trained"
    options = {"epochs": 1, "epoch_size": 2, "batch_size": 2, "validation_share": 0.0, "phantoms": 2}
    run_config(bundle_directory, "train", dataset_dir="labels", output_dir=str(trained_directory), **options)
    run_config(trained_directory, "inference", dataset_dir="scans", output_dir="inferred")
    lines = read_json_lines(stored / "inferred/findings.jsonl")
    assert [line["error"] for line in lines] == [None] * 5
    assert read_metadata(trained_directory)["version"] in {line["models"].get(name) for line in lines}
    run_config(trained_directory, "evaluate", dataset_dir="labels", output_dir="evaluated")
    assert json.loads((stored / "evaluated/metrics.json").read_text())["calipers"]["tcd"]["answered"] == 1
