"""Scenes that version 0.2.0 saved open whole."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from scene_helpers import get_slicer_length, read_findings

SCENE_DIRECTORY = Path(__file__).parents[1] / "released" / "0.2.0" / "scenes"


@pytest.fixture
def scene_directory(tmp_path):
    return shutil.copytree(SCENE_DIRECTORY, tmp_path / "scenes")


def assert_findings_equal(actual_lines, expected_path):
    expected_lines = [json.loads(line) for line in expected_path.read_text().splitlines()]
    for actual, expected in zip(actual_lines, expected_lines, strict=True):
        for key in ("source", "frame", "plane", "spacing_mm", "age_days", "withheld", "models"):
            assert actual[key] == expected[key]
        assert (actual["hygroma"] or {}).items() >= (expected["hygroma"] or {}).items()
        assert actual["measurements"].keys() == expected["measurements"].keys()
        for name, measurement in expected["measurements"].items():
            assert {key: actual["measurements"][name][key] for key in measurement} == measurement


def get_finding_lines(logic):
    return [finding.to_json() for image in logic.exam.images for finding in image.results]


def test_a_bundle_keeps_its_edits_ages_and_heat_map(app, logic, scene_directory, tmp_path):
    app.open(scene_directory / "bundle.mrb")
    assert_findings_equal(get_finding_lines(logic), scene_directory / "bundle.findings.jsonl")
    assert [image.record.fetus for image in logic.exam.images] == ["A", "A", "", ""]
    assert [len(image.overlay.heat_maps) for image in logic.exam.images] == [0, 0, 1, 0]
    logic.export(tmp_path / "out")
    assert len(read_findings(tmp_path / "out")) == 4 and len(list((tmp_path / "out").glob("*.calipers.png"))) == 4
    assert all(logic.measure(image.volume) for image in logic.exam.images)


def test_a_default_save_whose_caliper_files_collided_opens_with_each_patients_own_values(app, logic, scene_directory):
    expected_path = scene_directory / "default_save.findings.jsonl"
    app.open(scene_directory / "default_save/scene.mrml")
    assert_findings_equal(get_finding_lines(logic), expected_path)
    for image in logic.exam.images:
        for (frame, name), caliper in image.overlay.calipers.items():
            assert get_slicer_length(caliper) == pytest.approx(image.findings[frame].measurements[name].mm, abs=0.001)
    file_names = app.save_with_defaults(scene_directory / "default_save/scene.mrml")
    assert len(set(file_names)) == len(file_names) == 8
    app.open(scene_directory / "default_save/scene.mrml")
    assert_findings_equal(get_finding_lines(logic), expected_path)
    assert all(logic.measure(image.volume) for image in logic.exam.images)


def test_another_patients_calipers_that_were_saved_as_edits_are_dropped(app, logic, scene_directory):
    app.open(scene_directory / "default_save_reopened.mrb")
    first, second = (line["measurements"] for line in get_finding_lines(logic))
    # The first patient's own edit of cms was lost when 0.2.0 reopened the scene, which leaves the model's proposal.
    proposed = read_findings(SCENE_DIRECTORY.parent / "out")[0]["measurements"]
    assert {name: each["points"] for name, each in first.items()} == {
        name: proposed[name]["points"] for name in proposed
    }
    assert [name for line in (first, second) for name in line if line[name]["edited"]] == ["nft"]


def test_a_caliper_file_left_by_an_image_that_was_since_deleted_is_no_edit(app, logic, scene_directory):
    path = scene_directory / "default_save/scene.mrml"
    tree = ElementTree.parse(path)
    tree.getroot().remove(tree.findall("ScriptedModule")[1])
    tree.write(path)
    app.open(path)
    (image,) = logic.exam.images
    assert {name for name, each in image.findings[0].measurements.items() if each.edited} == {"cms"}


def test_an_end_that_was_dragged_without_the_extension_is_an_edit(app, logic, scene_directory):
    shutil.unpack_archive(scene_directory / "bundle.mrb", scene_directory, "zip")
    path = scene_directory / "bundle/Data/NT.mrk.json"
    document = json.loads(path.read_text())
    document["markups"][0]["controlPoints"][1]["position"][1] += 1
    path.write_text(json.dumps(document))
    app.open(scene_directory / "bundle/bundle.mrml")
    nt = logic.exam.images[2].findings[0].measurements["nt"]
    assert nt.edited and nt.mm == pytest.approx(7.4, abs=0.1)


@pytest.mark.parametrize("is_one_file", [True, False])
def test_a_picture_file_that_holds_another_patient_changes_no_value(app, logic, scene_directory, is_one_file):
    directory = scene_directory / "default_save"
    shutil.copy(directory / "IM_0001_1.nrrd", directory / "IM_0001.nrrd")
    if is_one_file:
        (directory / "scene.mrml").write_text((directory / "scene.mrml").read_text().replace("_1.nrrd", ".nrrd"))
    app.open(directory / "scene.mrml")
    assert_findings_equal(get_finding_lines(logic), scene_directory / "default_save.findings.jsonl")
    assert [bool(image.error) for image in logic.exam.images] == [True, is_one_file]
