"""Corrections, made with the mouse in Slicer's own slice view."""

import cv2
import numpy as np
import pytest
import slicer

from fetalsono.phantom.exam import BANNER_ROWS, create_image_dataset
from scene_helpers import (
    create_loop,
    get_head,
    get_neck,
    get_points,
    get_slicer_length,
    get_visible_calipers,
    list_calipers,
    narrow_pixels,
    pixel_to_ras,
)


def lengthen_caliper(app, caliper, by_mm=4):
    near, far = get_points(caliper)
    app.red.drag(far, far + by_mm * (far - near) / np.linalg.norm(far - near))


def test_a_drag_changes_the_result_survives_measuring_again_and_can_be_reset(app, logic, measure_dataset):
    image = measure_dataset(create_image_dataset(narrow_pixels(get_head())))
    proposed, tcd = image.findings[0], get_visible_calipers()["tcd"]
    lengthen_caliper(app, tcd)
    edited = image.findings[0].measurements["tcd"]
    assert edited.edited and edited.mm == pytest.approx(proposed.measurements["tcd"].mm + 4, abs=0.5)
    assert get_slicer_length(tcd) == pytest.approx(edited.mm)
    assert logic.measure(image.volume)[0].measurements == proposed.measurements | {"tcd": edited}
    logic.reset_caliper(image, "tcd")
    assert image.findings[0] == proposed and get_slicer_length(tcd) == pytest.approx(proposed.measurements["tcd"].mm)


def test_the_head_stays_an_ellipse_when_one_of_its_points_is_dragged(app, measure_dataset):
    image = measure_dataset(create_image_dataset(narrow_pixels(get_head("transthalamic"))))
    before_mm, curve = image.findings[0].measurements["hc"].mm, get_visible_calipers()["hc"]
    ring = get_points(curve)
    target = ring[3] + 0.15 * (ring[3] - ring.mean(0))
    app.red.drag(ring[3], target)
    after = image.findings[0].measurements["hc"]
    assert after.edited and after.mm > before_mm + 2
    assert get_slicer_length(curve) == pytest.approx(after.mm, abs=0.05)
    assert get_points(curve)[3] == pytest.approx(target, abs=0.5) and get_points(curve)[15] == pytest.approx(ring[15])


@pytest.mark.parametrize("name", ["bpd", "ofd"])
@pytest.mark.parametrize("end", [0, 1])
def test_the_end_of_a_diameter_can_be_grabbed_though_it_lies_on_the_heads_curve(app, measure_dataset, name, end):
    image = measure_dataset(create_image_dataset(get_head("transthalamic")))
    start = get_points(get_visible_calipers()[name])[end]
    app.red.drag(start, np.add(start, (2, 2, 0)))
    assert [name for name, each in image.findings[0].measurements.items() if each.edited] == [name]
    app.red.click(pixel_to_ras(image.volume, (20, 60)))
    assert not get_visible_calipers()["hc"].GetLocked()


@pytest.mark.parametrize(("plane", "name"), [("transcerebellar", "cms"), ("transthalamic", "hc")])
def test_a_withheld_caliper_is_placed_by_clicks(app, logic, measure_dataset, plane, name):
    truth = get_head(plane)
    dataset = create_image_dataset(truth)
    dataset.PixelData = bytes(len(dataset.PixelData))
    image = measure_dataset(dataset)
    logic.measure_frame(image, plane)
    assert name in image.findings[0].withheld and not list_calipers()
    caliper = logic.start_placement(image, name)
    for x, y in truth.points_px[name]:
        app.red.click(pixel_to_ras(image.volume, (x, y + BANNER_ROWS)))
    placed = image.findings[0].measurements[name]
    assert np.mean(placed.points, 0) == pytest.approx(truth.points_px[name].mean(0) + np.array([0, BANNER_ROWS]), abs=1)
    assert placed.edited and get_slicer_length(caliper) == pytest.approx(placed.mm, abs=0.05)
    app.red.click(pixel_to_ras(image.volume, (20, 60)))
    assert (
        image.findings[0].measurements[name] == placed and len(slicer.util.getNodesByClass(caliper.GetClassName())) == 1
    )


def test_a_caliper_never_gets_its_two_ends_on_two_frames(app, logic, measure_dataset):
    image = measure_dataset(create_loop(get_head()))
    logic.start_placement(image, "tcd")
    app.red.click(pixel_to_ras(image.volume, (200, 200)))
    image.browser.SetSelectedItemNumber(0)
    app.red.click(pixel_to_ras(image.volume, (200, 260)))
    assert "tcd" in image.findings[1].withheld and (1, "tcd") not in image.overlay.calipers


def test_a_caliper_dragged_off_the_picture_has_no_length(measure_dataset):
    image = measure_dataset(create_image_dataset(get_head()))
    tcd = get_visible_calipers()["tcd"]
    tcd.SetNthControlPointPosition(0, pixel_to_ras(image.volume, (300, 5)))
    assert "off the picture" in image.findings[0].withheld["tcd"]
    assert get_slicer_length(tcd) is None and "withheld" in tcd.GetName()


def test_a_caliper_deleted_in_slicer_leaves_the_results(app, logic, measure_dataset):
    image = measure_dataset(create_image_dataset(get_head()))
    app.scene.RemoveNode(get_visible_calipers()["tcd"])
    assert logic.measure(image.volume)[0].withheld["tcd"] == "removed by hand"
    logic.reset_caliper(image, "tcd")
    assert "tcd" in get_visible_calipers()


def test_a_named_plane_replaces_the_calipers_and_holds(logic, measure_dataset):
    image = measure_dataset(create_image_dataset(get_head("transventricular")))
    recognised = image.findings[0]
    logic.measure_frame(image, "other_head")
    assert logic.measure(image.volume)[0].plane == "other_head"
    assert "hc" in recognised.measurements and set(get_visible_calipers()) <= {"aw"}
    logic.measure_frame(image, None)
    assert image.findings[0] == recognised


def test_two_ticks_calibrate_a_picture_and_its_edits_stay_on_their_pixels(app, logic, tmp_path):
    cv2.imwrite(str(tmp_path / "head.png"), get_head().pixels)
    logic.measure(volume := logic.load(tmp_path / "head.png"))
    image = logic.exam.find_image(volume)
    lengthen_caliper(app, get_visible_calipers()["tcd"])
    ends_px = image.findings[0].measurements["tcd"].points
    with pytest.raises(ValueError, match="mark two ticks"):
        logic.calibrate(image, 50)
    ruler = logic.start_ruler(image)
    app.red.click(pixel_to_ras(volume, (600, 40)))
    app.red.click(pixel_to_ras(volume, (600, 440)))
    assert get_slicer_length(ruler) is None
    logic.calibrate(image, 400 * get_head().spacing_mm[1])
    tcd = image.findings[0].measurements["tcd"]
    assert image.findings[0].spacing_mm == pytest.approx(get_head().spacing_mm, rel=0.005)
    assert tcd.points == ends_px and get_slicer_length(get_visible_calipers()["tcd"]) == pytest.approx(tcd.mm)
    assert get_points(get_visible_calipers()["tcd"])[0] == pytest.approx(pixel_to_ras(volume, ends_px[0]))


def test_a_spacing_typed_one_axis_at_a_time_counts_once_it_is_whole(logic, tmp_path):
    cv2.imwrite(str(tmp_path / "head.png"), get_head().pixels)
    logic.measure(volume := logic.load(tmp_path / "head.png"))
    volume.SetSpacing(0.2, 1, 1)
    assert get_slicer_length(get_visible_calipers()["tcd"]) is None
    volume.SetSpacing(volume.GetSpacing()[0], 0.25, 1)
    assert logic.exam.find_image(volume).findings[0].spacing_mm == (0.2, 0.25)


def test_results_follow_a_volume_that_another_module_rescales_moves_or_resamples(app, measure_dataset):
    image = measure_dataset(create_image_dataset(get_head()))
    before, tcd = image.findings[0].measurements["tcd"], get_visible_calipers()["tcd"]
    image.volume.SetSpacing(*np.multiply(image.volume.GetSpacing(), 1.5))
    assert get_slicer_length(tcd) == pytest.approx(image.findings[0].measurements["tcd"].mm) == 1.5 * before.mm

    transform = app.scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    transform.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(np.diag([2.0, 2, 2, 1])))
    image.volume.SetAndObserveTransformNodeID(transform.GetID())
    assert tcd.GetParentTransformNode() is transform and get_slicer_length(tcd) is None
    assert not image.findings[0].measurements["tcd"].edited

    slicer.util.updateVolumeFromArray(image.volume, get_head().pixels[None, ::2, ::2])
    assert not list_calipers() and "changed size" in image.results[0].error


def test_the_render_shows_an_upright_scan_with_its_calipers_and_heat_map(app, logic, measure_dataset):
    image = measure_dataset(dataset := create_image_dataset(get_neck()))
    nt = get_visible_calipers()["nt"]
    with_heat = app.red.render().astype(int)
    logic.exam.views.set_heat_opacity(0)
    bare = app.red.render().astype(int)

    grey = cv2.resize(bare[..., 2].astype(np.uint8), dataset.pixel_array.shape[::-1], interpolation=cv2.INTER_AREA)
    assert np.corrcoef(grey.ravel(), dataset.pixel_array.ravel())[0, 1] > 0.95
    for row, column in map(app.red.ras_to_pixel, get_points(nt)):
        around = bare[row - 4 : row + 5, column - 4 : column + 5]
        assert (around[..., 1] - around[..., 0]).max() > 100

    alpha = slicer.util.arrayFromVolume(image.overlay.heat_maps[0])[0, ..., 3]
    hottest, coldest = (
        np.unravel_index(select_row(alpha[9:-9, 9:-9]), np.subtract(alpha.shape, 18))
        for select_row in (np.argmax, np.argmin)
    )
    change = cv2.blur(np.abs(with_heat - bare).max(-1).astype(float), (9, 9))
    hot, cold = (
        change[app.red.ras_to_pixel(pixel_to_ras(image.volume, (x + 9, y + 9)))] for y, x in (hottest, coldest)
    )
    assert hot > 20 and cold < 3


def test_a_view_never_shows_another_images_calipers_or_heat_map(app, measure_dataset):
    profile, brain = (
        measure_dataset(create_image_dataset(get_neck()), "neck"),
        measure_dataset(create_image_dataset(get_head()), "head"),
    )
    assert "nt" not in get_visible_calipers()
    assert app.red.layers.GetForegroundVolumeID() == brain.overlay.heat_maps[0].GetID()
    app.red.layers.SetBackgroundVolumeID(profile.volume.GetID())
    assert set(get_visible_calipers()) == {"nt"}
    assert app.red.layers.GetForegroundVolumeID() == profile.overlay.heat_maps[0].GetID()
    app.red.layers.SetBackgroundVolumeID(None)
    assert not get_visible_calipers() and app.red.layers.GetForegroundVolumeID() is None
