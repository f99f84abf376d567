import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fetalsono.geometry import Ellipse, distance, resizing, rotation, transform_points, translation
from fetalsono.inference.decoding import decode_ellipse, decode_point
from fetalsono.inference.hygroma.cleaning import inpaint_colour, wipe_marks
from fetalsono.inference.hygroma.translucency import place_nt
from fetalsono.phantom import profile_phantom

CELLS = np.dstack(np.indices((48, 72))[::-1])


def peak(x, y, sigma=0.8, height=8):
    return height - ((CELLS - (x, y)) ** 2).sum(-1) / (2 * sigma**2)


@given(st.floats(4, 67), st.floats(4, 43))
def test_a_point_is_decoded_to_a_fraction_of_a_cell(x, y):
    point, confidence = decode_point(peak(x, y))
    assert point == pytest.approx([x, y], abs=0.01)
    assert confidence > 0.99


def test_the_papers_decoder_takes_the_heaviest_region_and_not_the_highest_peak():
    logits = np.logaddexp(peak(10, 10, height=8.05), peak(50, 30, sigma=4))
    assert decode_point(logits, "paper")[0] == pytest.approx([50, 30], abs=0.01)


@pytest.mark.parametrize("decoder", ["local_mean", "paper"])
def test_a_faint_peak_has_no_confidence_however_sharp_it_is(decoder):
    assert decode_point(peak(20, 20, height=-6), decoder)[1] < 0.02


def test_two_equal_candidates_halve_the_confidence():
    assert decode_point(np.logaddexp(peak(10, 10), peak(50, 30)))[1] == pytest.approx(0.5, abs=0.01)


@given(st.floats(14, 21), st.floats(0.7, 0.9), st.floats(-1.5, 1.5))
def test_an_ellipse_is_decoded_from_its_soft_mask(long, ratio, angle):
    true = Ellipse((35.3, 23.6), (long, long * ratio), angle)
    found, fit = decode_ellipse(((1 - true.compute_relative_radius(CELLS)) * long * 2.7).astype(np.float32))
    assert found.circumference == pytest.approx(true.circumference, rel=0.003)
    assert found.compute_relative_radius(true.sample_outline()) == pytest.approx(1, abs=0.01)
    assert fit > 0.94


def test_a_mask_that_is_no_ellipse_fits_badly_and_an_empty_one_gives_none():
    logits = np.full((48, 72), -9, np.float32)
    assert decode_ellipse(logits) is None
    logits[5:40, 10:22] = logits[30:40, 10:60] = 9
    assert decode_ellipse(logits)[1] < 0.6


@given(st.floats(-0.6, 0.6), st.floats(14, 60), st.floats(0.85, 1.15))
def test_nt_runs_square_to_a_tilted_band_from_edge_to_edge_even_when_the_mask_is_off(angle, width, mask_error):
    to_band = np.linalg.inv(translation(288, 192) @ rotation(angle))

    def depth_inside(points, scale=1):
        along, across = np.moveaxis(transform_points(to_band, points), -1, 0)
        return scale * width / 2 * (1 - (along / 230) ** 2) - np.abs(across)

    grey = (110 - 100 * np.tanh(depth_inside(np.dstack(np.indices((384, 576))[::-1])) / 2)).astype(np.uint8)
    logits = (depth_inside(transform_points(resizing(8, 8), CELLS), mask_error) / 2).astype(np.float32)
    points = place_nt(logits, resizing(8, 8), grey, None).points_px
    assert distance(points) == pytest.approx(width, rel=0.03, abs=0.5)
    assert np.ptp(transform_points(to_band, points)[:, 0]) < 0.08 * width


@pytest.mark.parametrize("tint", [(1, 1, 1), (1, 0.8, 0.5), (0.55, 0.75, 1)])
@pytest.mark.parametrize("ink", [(255, 255, 255), (255, 255, 0), (0, 255, 0)])
def test_cleaning_wipes_a_caliper_of_any_colour_and_keeps_a_tinted_scan(tint, ink):
    scan = (profile_phantom(0).pixels[..., None] * np.array(tint)).astype(np.uint8)
    marked = scan.copy()
    marked[194:207, 500] = marked[200, 494:507] = ink
    grey = scan @ [0.299, 0.587, 0.114]
    assert np.abs(wipe_marks(marked) - grey)[190:210, 490:510].max() < 50
    assert np.abs(wipe_marks(marked) - grey).mean() < 0.6


def test_the_papers_cleaning_inpaints_colour_but_keeps_white():
    scan = np.full((60, 60, 3), 80, np.uint8)
    scan[10:20, 15], scan[40:50, 45] = (255, 255, 0), 255
    cleaned = inpaint_colour(scan)
    assert np.abs(cleaned[10:20, 15] - 80.0).max() <= 2
    assert (cleaned[40:50, 45] == 255).all()
