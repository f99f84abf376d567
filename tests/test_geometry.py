import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fetalsono.geometry import Ellipse, distance, resizing, rotation, scaling, transform_points, translation
from fetalsono.inference import preprocessing
from fetalsono.phantom.stretch import Stretch

angles = st.floats(-np.pi, np.pi)
ellipses = st.builds(
    lambda x, y, long, ratio, angle: Ellipse((x, y), (long, long * ratio), angle),
    st.floats(250, 390),
    st.floats(200, 280),
    st.floats(60, 190),
    st.floats(0.6, 0.95),
    angles,
)
spacings = st.tuples(st.floats(0.1, 0.2), st.floats(0.1, 0.2))


def draw_spot(shape, point, sigma=4.0):
    y, x = np.indices(shape)
    return (255 * np.exp(-((x - point[0]) ** 2 + (y - point[1]) ** 2) / (2 * sigma**2))).astype(np.uint8)


def compute_centroid(image):
    y, x = np.indices(image.shape)
    return np.array([(x * image).sum(), (y * image).sum()]) / image.sum()


def test_length_uses_both_spacings_when_pixels_are_not_square():
    assert distance([[0, 0], [30, 20]], (0.1, 0.2)) == pytest.approx(5)


def test_resizing_keeps_the_corner_of_the_image_in_place():
    assert transform_points(resizing(4, 4), [[-0.5, -0.5], [0, 0]]).tolist() == [[-0.5, -0.5], [1.5, 1.5]]


@given(ellipses, angles, spacings)
def test_a_transformed_ellipse_passes_through_its_transformed_outline(ellipse, angle, factors):
    matrix = translation(5, -9) @ scaling(*factors) @ rotation(angle)
    assert ellipse.transformed(matrix).compute_relative_radius(
        transform_points(matrix, ellipse.sample_outline())
    ) == pytest.approx(1)


@given(ellipses)
def test_an_ellipse_comes_back_from_the_ends_of_its_axes(ellipse):
    again = Ellipse.from_axis_ends(ellipse.axis_ends)
    assert again.semi_axes == pytest.approx(ellipse.semi_axes)
    assert again.compute_relative_radius(ellipse.sample_outline()) == pytest.approx(1)


@given(ellipses)
def test_circumference_is_the_length_of_the_outline(ellipse):
    outline = ellipse.sample_outline(2000)
    assert ellipse.circumference == pytest.approx(np.linalg.norm(outline - np.roll(outline, 1, 0), axis=1).sum(), 1e-4)


@given(ellipses, spacings)
def test_a_close_up_lays_the_true_long_axis_level_and_in_the_middle(head, spacing):
    seen = head.transformed(preprocessing.compute_roi_affine(head, spacing, (192, 288), (0.88, 0.72)))
    true = head.transformed(scaling(*spacing))
    assert seen.centre == pytest.approx((143.5, 95.5))
    assert seen.semi_axes[0] / seen.semi_axes[1] == pytest.approx(true.semi_axes[0] / true.semi_axes[1])
    assert np.ptp(seen.sample_outline(360)[:, 0]) == pytest.approx(2 * seen.semi_axes[0], rel=1e-3)


@given(ellipses, spacings, st.sampled_from([1, 3]))
def test_resampled_pixels_land_where_the_view_maps_their_points(head, spacing, enlargement):
    head = head.transformed(scaling(enlargement, enlargement))
    point = transform_points(head.circle_map, [0.3, -0.2])
    view = preprocessing.compute_roi_affine(head, spacing, (192, 288), (0.88, 0.72))
    picture = preprocessing.resample(
        draw_spot((481 * enlargement, 641 * enlargement), point, 5 * enlargement), view, (192, 288)
    )
    assert compute_centroid(picture) == pytest.approx(transform_points(view, point), abs=0.1)


def test_a_black_border_does_not_change_the_overview(speckle):
    framed = np.pad(speckle, ((200, 90), (300, 40)))
    plain, bordered = (
        preprocessing.resample(g, preprocessing.compute_full_image_affine(g, None, (96, 128)), (96, 128))
        for g in (speckle, framed)
    )
    assert np.abs(plain.astype(int) - bordered).max() <= 1


@given(angles, st.floats(-12, 30), st.floats(-12, 30), st.floats(-40, 40))
def test_a_stretch_carries_points_with_their_pixels(angle, first, second, aside):
    turn = translation(160, 120) @ rotation(angle)
    stretch = Stretch(transform_points(turn, [[-20, 0], [20, 0]]), (first, second), reach_px=90, falloff_px=40)
    point = transform_points(turn, [3, aside])
    moved = stretch.move_pixels(draw_spot((240, 320), point, 2))
    assert compute_centroid(moved) == pytest.approx(stretch.move_points(point), abs=0.3)
    assert distance(stretch.move_points(stretch.ends)) == pytest.approx(40 + first + second)


def test_a_stretch_leaves_the_skull_where_it_was(speckle):
    skull = Ellipse((80, 60), (70, 50), 0.2)
    stretch = Stretch(np.array([[100.0, 75], [100, 87]]), (25, 25), reach_px=60, falloff_px=40, within=skull)
    outside = skull.compute_relative_radius(np.dstack(np.indices(speckle.shape)[::-1])) > 1.01
    assert (stretch.move_pixels(speckle) == speckle)[outside].all()
    assert distance(stretch.move_points(stretch.ends)) > 40
    assert skull.compute_relative_radius(stretch.move_points(stretch.ends)).max() < 1
