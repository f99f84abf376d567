"""Edge refinement: the strips' geometry, the networks, and their correction of a coarse position."""

import copy

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.transforms import Compose

from fetalsono.geometry import Ellipse, distance, rotation, scaling, transform_points
from fetalsono.inference.bundle import CALIPERS, Bundle, get_shipped_bundle
from fetalsono.inference.calipers.edges import END_ROW_OFFSETS, compute_outward_directions, refine_edges
from fetalsono.inference.calipers.midline import move_towards_midline
from fetalsono.inference.calipers.strips import RIM_STRIDE, ROWS, Strip, sample_strips
from fetalsono.inference.results import PaneImage
from fetalsono.learning.calipers import RandBendd, RandCutOffd
from fetalsono.learning.edges import EdgeLoss, EdgeNet, RandStripsd, collate_strips
from fetalsono.learning.samples import LoadScand, create_phantom_sample
from fetalsono.learning.training import initialise
from fetalsono.phantom import head_phantom

BUNDLE = Bundle.open(get_shipped_bundle(CALIPERS))


def draw_disc(ellipse, shape):
    points = np.dstack(np.indices(shape)[::-1])
    return (255 * np.clip(0.5 + (1 - ellipse.compute_relative_radius(points)) * ellipse.radius, 0, 1)).astype(np.uint8)


def find_edge_rows(pixels):
    """Where each column of a strip turns from white to black, in rows from its middle."""
    return pixels.sum(0) / 255 - ROWS / 2


def create_batch(phantom, only_caliper=None):
    sample = LoadScand()(create_phantom_sample(phantom))
    sample["calipers"] = {name: ends for name, ends in sample["calipers"].items() if only_caliper in (None, name)}
    sample["framing"] = sample["head"] or Ellipse((320, 240), (160, 130), 0)
    return collate_strips([RandStripsd(BUNDLE.channels, Compose([]), marked=0).set_random_state(0)(sample)])


@pytest.fixture
def network():
    return initialise(
        EdgeNet(BUNDLE.channels), torch.device("cpu"), str(get_shipped_bundle(CALIPERS) / "models/edges.pt")
    )


@given(st.floats(-1.5, 1.5), st.floats(0.6, 1.6), st.floats(0.95, 1.05))
def test_a_skull_lies_in_its_strip_as_far_out_as_it_is_larger_than_the_coarse_outline(angle, aspect, growth):
    skull = Ellipse((100, 100), (70 * growth, 70 * growth), angle)
    strip = Strip.round_skull(Ellipse((100, 100), (70, 70), angle))
    image = draw_disc(skull.transformed(scaling(1, 1 / aspect)), (int(200 / aspect), 200))
    (pixels,) = sample_strips(image, scaling(1, aspect), [strip])
    assert find_edge_rows(pixels) * strip.row_px == pytest.approx(70 * (growth - 1), abs=0.25)


def test_a_large_image_is_shrunk_without_moving_its_edges():
    skull = Ellipse((1100, 1050), (1000, 900), 0.3)
    strip = Strip.round_skull(skull)
    (pixels,) = sample_strips(draw_disc(skull, (2100, 2200)), np.eye(3), [strip])
    assert find_edge_rows(pixels) * strip.row_px == pytest.approx(0, abs=0.6)


def test_the_ends_of_a_closed_cistern_still_face_inwards_and_outwards():
    steps = compute_outward_directions(np.array([[440.0, 200], [440, 200]]), Ellipse((300, 200), (150, 120), 0))
    assert steps == pytest.approx(np.array([[-1, 0], [1, 0]]))


@pytest.mark.parametrize(("off_px", "left_px"), [(8, 4), (-8, -4), (30, 30)])
def test_a_caliper_goes_halfway_to_the_midline_unless_the_brain_is_lopsided(off_px, left_px):
    to_source = scaling(1, 0.5) @ rotation(0.6)
    tcd, cms = (transform_points(to_source, ends) for ends in ([[0, -50], [0, 50]], [[30, off_px], [55, off_px]]))
    moved = move_towards_midline(cms, tcd, scaling(1, 2))
    assert moved == pytest.approx(transform_points(to_source, [[30, left_px], [55, left_px]]))


@pytest.mark.parametrize("seed", range(6))
def test_a_training_strips_target_is_where_its_edge_is(seed):
    skull = Ellipse((200, 150), (130, 100), 0.4)
    sample = LoadScand()(create_phantom_sample(head_phantom("transthalamic")))
    sample |= {"image": draw_disc(skull, (300, 400))[None], "head": skull, "framing": skull}
    sample["calipers"] = {"tcd": skull.axis_ends[2:]}
    strips = RandStripsd(BUNDLE.channels, Compose([]), marked=0).set_random_state(seed)(sample)
    rim, ends = (255 * (strips[kind][:, 0] + 1) / 4 for kind in ("rims", "ends"))
    assert find_edge_rows(rim[0]).reshape(-1, RIM_STRIDE).mean(1) == pytest.approx(strips["rim_rows"][0], abs=0.3)
    assert [find_edge_rows(end)[23:25].mean() for end in ends] == pytest.approx(strips["end_rows"], abs=0.8)


@pytest.mark.parametrize("scale_error", [0.96, 1.04])
def test_a_coarse_position_is_moved_onto_a_phantoms_edges(scale_error):
    phantom = head_phantom("transventricular", 5)
    skull, ends = Ellipse.from_axis_ends(phantom.points_px["hc"]), phantom.points_px["aw"]
    coarse_skull = Ellipse(skull.centre, tuple(np.multiply(skull.semi_axes, scale_error)), skull.angle)
    coarse_ends = ends + 4 * (scale_error - 1) * (ends - ends[::-1])
    names, image = BUNDLE.channels.calipers, PaneImage(phantom.pixels, phantom.spacing_mm)
    edges = refine_edges(BUNDLE.run_edges, names, image, {"aw": coarse_ends}, coarse_skull, with_skull=True)
    assert edges.outline.circumference == pytest.approx(skull.circumference, rel=0.01)
    assert distance(edges.calipers["aw"]) == pytest.approx(distance(ends), rel=0.1)


def test_a_blurred_edge_gives_more_uncertainty_than_a_sharp_one():
    phantom = head_phantom("transventricular", 6)
    coarse = ({"aw": phantom.points_px["aw"]}, Ellipse.from_axis_ends(phantom.points_px["hc"]), False)
    sharp, blurred = (
        refine_edges(BUNDLE.run_edges, BUNDLE.channels.calipers, PaneImage(pixels, phantom.spacing_mm), *coarse)
        for pixels in (phantom.pixels, cv2.GaussianBlur(phantom.pixels, (0, 0), 8))
    )
    assert blurred.uncertainties_px["aw"] > 1.3 * sharp.uncertainties_px["aw"]


@pytest.mark.parametrize("plane", ["transcerebellar", "transventricular", "transthalamic"])
def test_the_onnx_file_computes_what_torch_does_even_with_no_strips_of_a_kind(network, plane):
    inputs = [create_batch(head_phantom(plane))[key] for key in ("ends", "kinds", "rims")]
    with torch.no_grad():
        expected = network.eval()(*inputs)
    actual = BUNDLE.run_edges(*(tensor.numpy() for tensor in inputs))
    assert actual[0].shape == (len(inputs[0]), len(END_ROW_OFFSETS))
    for actual_output, expected_output in zip(actual, expected, strict=True):
        assert actual_output == pytest.approx(expected_output.numpy(), abs=1e-3)


def test_fine_tuning_one_caliper_moves_it_and_no_other(network):
    phantom, before = head_phantom("transcerebellar"), copy.deepcopy(network).eval()
    batch, everything = create_batch(phantom, only_caliper="tcd"), create_batch(phantom)
    batch["end_rows"] += 3
    optimizer = torch.optim.AdamW(network.with_shared_layers_held().train().parameters(), 0.003, weight_decay=0)
    for _ in range(5):
        optimizer.zero_grad()
        EdgeLoss()(network(batch["ends"], batch["kinds"], batch["rims"]), batch).backward()
        optimizer.step()
    old, new = (each.ends(everything["ends"], everything["kinds"]).detach() for each in (before, network))
    moved_rows = (new.softmax(1) - old.softmax(1)).numpy() @ END_ROW_OFFSETS
    assert (moved_rows[:2] > 0.5).all()
    assert not moved_rows[2:].any()


@pytest.mark.parametrize("seed", range(4))
def test_bending_carries_the_points_with_the_image_and_leaves_the_skull(seed):
    skull, ends = Ellipse((144, 96), (110, 85), 0), np.array([[130.0, 80], [160, 110]])
    image = 255 - draw_disc(skull, (192, 288)).astype(np.float32)
    for x, y in ends.astype(int).tolist():
        cv2.circle(image, (x, y), 3, 255, -1)
    sample = {"image": image[None], "head": skull, "abdomen": None, "calipers": {"aw": ends}, "masks": {}}
    bent = RandBendd(prob=1, spread_px=5).set_random_state(seed)(sample)
    dots = cv2.connectedComponentsWithStats((bent["image"][0] > 127).astype(np.uint8))[3][2:]
    assert bent["calipers"]["aw"] == pytest.approx(dots, abs=0.6)
    assert np.abs(bent["calipers"]["aw"] - ends).max() > 1
    assert (bent["image"][0] == image)[
        skull.compute_relative_radius(np.dstack(np.indices((192, 288))[::-1])) > 0.95
    ].all()


@pytest.mark.parametrize("seed", range(4))
def test_a_point_is_hidden_just_where_the_image_is_cut_off(seed):
    points = np.dstack(np.meshgrid(np.arange(0, 288, 9), np.arange(0, 192, 9))).reshape(-1, 2)
    sample = {
        "image": np.ones((1, 192, 288), np.float32),
        "calipers": {"aw": points},
        "hidden": {"aw": False},
        "masks": {},
    }
    cut_off = RandCutOffd(prob=1).set_random_state(seed)(sample)
    assert cut_off["hidden"]["aw"].any()
    assert (cut_off["hidden"]["aw"] == (cut_off["image"][0, points[:, 1], points[:, 0]] == 0)).all()
