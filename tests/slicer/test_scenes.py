"""Saving, reopening and closing."""

import gc
import json
import weakref
from dataclasses import fields, replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import slicer

from FetalSono import FetalSono
from fetalsono.clinical.dating import GivenAge
from fetalsono.phantom.exam import create_image_dataset
from fetalsono.scans import Pane
from fetalsono.scans.scanner_report import ScannerReport
from FetalSonoLib import RECORD_ATTRIBUTE
from FetalSonoLib.exam import get_scene_exams
from FetalSonoLib.serialization import parse_record, serialize_record
from scene_helpers import (
    create_loop,
    create_split_screen,
    get_head,
    get_neck,
    get_points,
    get_slicer_length,
    get_visible_calipers,
    list_calipers,
    read_deterministic_files,
)


def move_caliper(caliper):
    caliper.SetNthControlPointPosition(0, get_points(caliper)[0] + (0.5, 0.5, 0))


def export(logic, directory):
    logic.export(directory)
    return read_deterministic_files(directory)


def get_node_ids(scene):
    return {node.GetID() for node in scene.GetNodes()}


def test_a_saved_scene_keeps_calipers_edits_and_the_overlay_and_can_be_edited(app, logic, measure_dataset, tmp_path):
    exam = tmp_path / "exam"
    measure_dataset(create_loop(get_head(), in_colour=True), "exam/loop")
    move_caliper(get_visible_calipers()["tcd"])
    measure_dataset(create_split_screen(get_head("transthalamic"), get_neck()), 'exam/<b>"é" & 100%;:\n' + "胎児" * 20)
    move_caliper(get_visible_calipers()["hc"])
    cv2.imwrite(str(exam / "bare.png"), get_head().pixels)
    logic.measure(logic.load(exam / "bare.png"))
    (exam / "empty.dcm").touch()
    logic.load(exam)
    logic.measure(logic.exam.images[2].volume)
    logic.exam.views.set_heat_opacity(0.5)
    before, render, count = export(logic, tmp_path / "before"), app.red.render(), len(list_calipers())
    app.save(tmp_path / "scene.mrb")
    app.scene.Clear()
    logic.exam.views.set_heat_opacity(1)
    exam.rename(tmp_path / "gone")

    app.open(tmp_path / "scene.mrb")
    assert export(logic, tmp_path / "after") == before and len(list_calipers()) == count
    assert np.abs(app.red.render() - render.astype(int)).mean() < 0.1 and logic.exam.views.heat_opacity == 0.5
    nt = get_visible_calipers()["nt"]
    app.red.drag(get_points(nt)[0], get_points(nt)[0] + (0, 1, 0))
    edited = logic.exam.views.current.findings[0].measurements["nt"]
    assert edited.edited and edited.mm == pytest.approx(get_slicer_length(nt))
    assert logic.measure(logic.exam.images[0].volume)[0].measurements["tcd"].edited
    logic.measure(logic.exam.images[3].volume)
    assert not any(map(get_slicer_length, get_visible_calipers().values()))


def test_a_scene_added_to_another_keeps_its_own_calipers(app, logic, measure_dataset, tmp_path):
    measure_dataset(create_image_dataset(get_head()))
    app.save(tmp_path / "scene.mrb")
    app.open(tmp_path / "scene.mrb", clear=False)
    first, second = logic.exam.images
    move_caliper(second.overlay.calipers[0, "tcd"])
    assert [image.findings[0].measurements["tcd"].edited for image in (first, second)] == [False, True]


def test_a_scene_is_activated_though_the_module_was_never_opened(app, measure_dataset, tmp_path, monkeypatch):
    measure_dataset(create_image_dataset(get_head()))
    app.save(tmp_path / "scene.mrb")
    app.scene.Clear()
    scene = slicer.vtkMRMLScene()
    scene.SetCacheManager(app.scene.GetCacheManager())
    scene.SetDataIOManager(app.scene.GetDataIOManager())
    markups_logic = slicer.vtkSlicerMarkupsLogic()
    markups_logic.SetMRMLScene(scene)
    monkeypatch.setattr(slicer, "mrmlScene", scene)
    FetalSono(SimpleNamespace())
    slicer.app.startupCompleted.emit()
    scene.ReadFromMRB(str(tmp_path / "scene.mrb"))
    exams_made = get_scene_exams.cache_info().misses
    assert (
        get_scene_exams(scene).images[0].findings[0].measurements and get_scene_exams.cache_info().misses == exams_made
    )
    scene.Clear()


def test_every_field_of_a_record_is_serialized(logic, measure_dataset):
    image = measure_dataset(create_split_screen(get_neck(), get_head()))
    move_caliper(get_visible_calipers()["nt"])
    review = replace(image.record.reviews[0], plane=get_neck().plane, chosen=True, reset_names=frozenset({"tcd"}))
    pane = Pane(image.record.pane.region, (0.1, 0.2), False, ((1, 2, 3, 4),), 2.0, True, ("A note.",))
    record = replace(
        image.record,
        panes=(pane, pane),
        pane_index=1,
        age_days=90,
        scaled_by_hand=True,
        reviews={0: review},
        scanner_reports=(ScannerReport((88, 90), 2, "conflict", "2026-01-15"),),
        given_age=GivenAge("ga", "12w"),
        fetus="B",
        one_exam=True,
        damaged_frames=(1,),
        is_image_lost=True,
    )
    parsed = parse_record(serialize_record(record))
    for actual, expected in ((parsed, record), (parsed.pane, pane), (parsed.reviews[0], review)):
        assert vars(actual) == vars(expected)
        # A field at its default could be missing from the text unnoticed.
        assert all(getattr(expected, field.name) != field.default for field in fields(expected))
    assert np.array_equal(parsed.reviews[0].proposed.hygroma.heat_map.cells, review.proposed.hygroma.heat_map.cells)


@pytest.mark.parametrize(("change", "cause"), [({"version": 99}, "newer FetalSono"), ({"pane_index": 3}, "damaged")])
def test_a_record_that_cannot_be_read_is_reported_and_left_as_it_is(
    app, logic, measure_dataset, tmp_path, change, cause
):
    node = measure_dataset(create_image_dataset(get_head())).node
    node.SetAttribute(RECORD_ATTRIBUTE, text := json.dumps(json.loads(node.GetAttribute(RECORD_ATTRIBUTE)) | change))
    app.save(tmp_path / "scene.mrb")
    app.open(tmp_path / "scene.mrb")
    ((node, failure),) = logic.exam.entries.items()
    assert cause in failure.error and node.GetAttribute(RECORD_ATTRIBUTE) == text
    assert list_calipers() and not get_visible_calipers()


def test_closing_the_scene_leaves_no_node_or_observer(app, logic, measure_dataset):
    app.scene.Clear()
    before = get_node_ids(app.scene)
    images = [
        weakref.ref(measure_dataset(dataset, name))
        for name, dataset in (("a", create_loop(get_head())), ("b", create_image_dataset(get_neck())))
    ]
    held = [images[0]().volume, images[0]().browser, *list_calipers()]
    app.scene.Clear()
    gc.collect()
    assert get_node_ids(app.scene) == before and not logic.exam.entries
    # An observer on any node would keep its image alive.
    assert held and [image() for image in images] == [None, None]
    assert not logic.exam.views.Observations


def test_deleting_a_volume_takes_all_that_was_drawn_on_it(app, logic, measure_dataset):
    kept = measure_dataset(create_image_dataset(get_head()), "kept")
    before = get_node_ids(app.scene)
    image = measure_dataset(create_loop(get_neck()))
    display = image.volume.GetDisplayNode()
    app.scene.RemoveNode(image.volume)
    app.scene.RemoveNode(display)
    assert logic.exam.images == [kept] and get_node_ids(app.scene) == before
