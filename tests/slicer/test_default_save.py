"""File > Save with its defaults: an .mrml scene, and a file for each node that is named after the node."""

import json

import pytest
import slicer

from fetalsono.dataset_tools.vocabulary import find_measurement_name
from fetalsono.phantom import head_phantom
from fetalsono.phantom.exam import create_image_dataset
from fetalsono.scans import ScanError
from scene_helpers import (
    create_loop,
    create_split_screen,
    get_head,
    get_neck,
    get_points,
    get_slicer_length,
    read_findings,
)


def get_results(logic):
    return [[finding.to_json() for finding in image.results] for image in logic.exam.images]


def move_caliper(caliper):
    caliper.SetNthControlPointPosition(0, get_points(caliper)[0] + (0.5, 0.5, 0))


def assert_unique(file_names):
    assert len({name.casefold() for name in file_names}) == len(file_names), sorted(file_names)


def test_every_node_has_its_own_file_and_the_scene_reopens_with_the_same_results(app, logic, measure_dataset, tmp_path):
    names = ["a/IM_0001", "b/im_0001", "c/IM_0001.nrrd", "d/胎児", "e/画像"]
    for seed, name in enumerate(names):
        image = measure_dataset(create_image_dataset(head_phantom("transcerebellar", seed), name[0]), name)
    move_caliper(image.overlay.calipers[0, "tcd"])
    measure_dataset(create_split_screen(get_head("transthalamic"), get_head("transventricular")), "split")
    for name in ("f/loop", "g/LOOP"):
        image = measure_dataset(create_loop(get_neck()), name)
        for frame in (0, 2):
            logic.exam.views.show(image, frame)
            logic.measure_frame(image, get_neck().plane)
        logic.start_ruler(image)
        for point in ([0, 0, 0], [-9, -9, 0]):
            image.overlay.ruler.AddControlPoint(point)
    slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsLineNode", "TCD").AddControlPoint([1, 1, 0])
    expected = get_results(logic)

    assert_unique(app.save_with_defaults(tmp_path / "scene/scene.mrml"))
    app.open(tmp_path / "scene/scene.mrml")
    assert get_results(logic) == expected and not any(image.error for image in logic.exam.images)


def test_a_scene_added_to_itself_is_saved_to_files_of_its_own(app, logic, measure_dataset, tmp_path):
    measure_dataset(create_loop(get_neck()))
    app.save_with_defaults(tmp_path / "scene/scene.mrml")
    app.open(tmp_path / "scene/scene.mrml", clear=False)
    assert [image.error for image in logic.exam.images] == [None, None]
    assert_unique(app.save_with_defaults(tmp_path / "scene/scene.mrml"))


@pytest.mark.parametrize("build_dataset", [create_image_dataset, create_loop])
def test_another_patients_scene_in_the_same_directory_changes_no_value(
    app, logic, measure_dataset, tmp_path, build_dataset
):
    image = measure_dataset(build_dataset(get_head()), "a/IM_0001")
    move_caliper(image.overlay.calipers[image.frame, "cms"])
    expected, file_names = get_results(logic), app.save_with_defaults(tmp_path / "scenes/a.mrml")
    app.scene.Clear()
    measure_dataset(build_dataset(head_phantom("transcerebellar", 2)), "b/IM_0001")
    other_names = app.save_with_defaults(tmp_path / "scenes/b.mrml")
    for name, other_name in zip(file_names, other_names, strict=True):
        (tmp_path / "scenes" / other_name).replace(tmp_path / "scenes" / name)

    for _ in range(2):
        app.open(tmp_path / "scenes/a.mrml")
        (image,) = logic.exam.images
        assert get_results(logic) == expected and not slicer.util.arrayFromVolume(image.volume).any()
        with pytest.raises(ScanError, match="overwritten"):
            logic.measure(image.volume)
        assert set(app.save_with_defaults(tmp_path / "scenes/a.mrml")).isdisjoint(["IM_0001.nrrd"])
    logic.export(tmp_path / "out")
    assert read_findings(tmp_path / "out")[0]["measurements"] == expected[0][0]["measurements"]


def test_a_caliper_moved_without_the_extension_is_an_edit_and_an_outdated_file_is_not(
    app, logic, measure_dataset, tmp_path
):
    image, scene_path = measure_dataset(create_image_dataset(get_head())), tmp_path / "scene/scene.mrml"
    app.save_with_defaults(scene_path)
    (tcd_path,), (cms_path,) = (scene_path.parent.glob(f"{name}*") for name in ("TCD", "CMS"))
    outdated_content = cms_path.read_bytes()
    move_caliper(image.overlay.calipers[0, "cms"])
    expected = image.findings[0].measurements
    app.save_with_defaults(scene_path)
    cms_path.write_bytes(outdated_content)
    document = json.loads(tcd_path.read_text())
    for point in document["markups"][0]["controlPoints"]:
        point["position"] = [1.1 * value for value in point["position"]]
    tcd_path.write_text(json.dumps(document))

    app.open(scene_path)
    (image,) = logic.exam.images
    actual = image.findings[0].measurements
    assert actual["tcd"].edited and actual["tcd"].mm == pytest.approx(1.1 * expected["tcd"].mm)
    assert actual["cms"] == expected["cms"] and actual["nft"] == expected["nft"]
    assert get_slicer_length(image.overlay.calipers[0, "cms"]) == pytest.approx(expected["cms"].mm)
    assert find_measurement_name(tcd_path.name) == "tcd", "`dataset build` knows a markup by its file's name"


def test_a_picture_that_was_filtered_in_place_is_still_its_own(app, logic, measure_dataset, tmp_path):
    volume = measure_dataset(create_image_dataset(get_head())).volume
    slicer.util.updateVolumeFromArray(volume, slicer.util.arrayFromVolume(volume) // 2)
    app.save_with_defaults(tmp_path / "scene/scene.mrml")
    app.open(tmp_path / "scene/scene.mrml")
    assert [image.error for image in logic.exam.images] == [None]
