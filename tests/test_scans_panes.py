import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from fetalsono.scans import Pane, read_scan

WHITE = np.full((300, 400), 255, np.uint8)
WHOLE, LEFT, RIGHT, BOX = (0, 0, 399, 299), (0, 20, 199, 299), (200, 20, 399, 299), (250, 40, 349, 139)


@pytest.fixture(scope="session")
def panes(us_dataset):
    return lambda *regions, spacing=None, **elements: read_scan(us_dataset(WHITE, regions, **elements), spacing).panes


def test_each_half_of_a_split_screen_has_its_own_scale(panes, us_region):
    found = panes(us_region(RIGHT, (0.1, 0.1)), us_region(LEFT, (-0.2, 0.25)))
    assert found == (Pane(LEFT, (0.2, 0.25)), Pane(RIGHT, (0.1, 0.1)))


@pytest.mark.parametrize("units", [(3, 3), (0, 0)])
def test_a_colour_flow_box_is_not_a_pane(panes, us_region, units):
    assert panes(us_region(BOX, data_type=2, units=units), us_region(WHOLE)) == (Pane(WHOLE, (0.2, 0.2)),)


def test_a_zoom_inset_is_seen_only_at_its_own_scale(panes, us_region):
    outer, inset = panes(us_region(LEFT[:2] + WHOLE[2:]), us_region(BOX, (0.05, 0.05)))
    assert inset == Pane(BOX, (0.05, 0.05))
    expected = WHITE.copy()
    expected[40:140, 250:350] = 0
    np.testing.assert_array_equal(outer.crop(WHITE), expected[20:])
    assert inset.crop(WHITE).all()


def test_two_scales_for_the_same_pixels_give_no_millimetres(panes, us_region):
    assert panes(us_region(WHOLE), us_region(WHOLE, (0.3, 0.3))) == (Pane(WHOLE, None),)


@pytest.mark.parametrize("spatial_format", [2, 3])
def test_a_trace_alone_is_not_anatomy_and_takes_no_spacing(panes, us_region, spatial_format):
    found = panes(us_region(WHOLE, spatial_format=spatial_format, units=(4, 3)), spacing=0.2)
    assert found == (Pane(WHOLE, None, shows_anatomy=False),)


def test_a_trace_is_cut_out_of_the_image_that_it_overlaps(panes, us_region):
    found = panes(us_region((0, 150, 399, 299), spatial_format=3, units=(4, 7)), us_region((100, 0, 299, 199)))
    assert found == (Pane((100, 0, 299, 199), (0.2, 0.2), foreign=((100, 150, 299, 199),)),)


def test_bounds_that_overshoot_by_a_pixel_are_clipped(panes, us_region):
    assert panes(us_region((0, 0, 400, 300))) == (Pane(WHOLE, (0.2, 0.2)),)


def test_a_resized_copy_has_no_millimetres_even_where_one_pane_still_fits(panes, us_region):
    found = panes(us_region((0, 0, 399, 280)), us_region((400, 0, 799, 280)), spacing=0.2)
    assert found == (Pane(WHOLE, None, is_stale=True),)


@pytest.mark.parametrize(
    "options", [{"units": (0, 0)}, {"units": (3, 4)}, *({"spacing_mm": (mm, mm)} for mm in (0, 10, np.nan, np.inf))]
)
def test_an_impossible_calibration_gives_no_millimetres(panes, us_region, options):
    assert panes(us_region(LEFT, **options)) == (Pane(LEFT, None),)


def test_the_users_spacing_serves_only_where_the_file_has_none(panes, us_region):
    found = panes(us_region(LEFT), us_region(RIGHT, units=(0, 0)), spacing=(0.5, 0.6))
    assert [pane.spacing_mm for pane in found] == [(0.2, 0.2), (0.5, 0.6)]


def test_pixel_spacing_is_rows_first_and_yields_to_regions(panes, us_region):
    assert panes(PixelSpacing=[0.3, 0.1])[0].spacing_mm == (0.1, 0.3)
    assert panes(us_region(WHOLE), PixelSpacing=[0.3, 0.1])[0].spacing_mm == (0.2, 0.2)


@pytest.mark.parametrize(
    "elements",
    [
        {},
        {"PixelSpacing": [1, 1]},
        {"PixelSpacing": [0.264583, 0.264583]},
        {"PixelSpacing": [0.26, 0.26], "SOPClassUID": uid.SecondaryCaptureImageStorage},
    ],
)
def test_no_scale_is_ever_assumed(panes, elements):
    assert panes(**elements) == (Pane(WHOLE, None),)


@st.composite
def bounds(draw):
    (x0, x1), (y0, y1) = (sorted(draw(st.lists(st.integers(0, end), min_size=2, max_size=2))) for end in (400, 300))
    return x0, y0, x1, y1


@given(st.lists(st.tuples(bounds(), st.sampled_from([0.1, 0.2, 0.3])), min_size=1, max_size=4))
def test_no_pixel_is_offered_at_two_scales(panes, us_region, layout):
    pixel_numbers = np.arange(1, WHITE.size + 1).reshape(WHITE.shape)
    scale_mm = np.zeros(WHITE.size + 1)
    for pane in panes(*(us_region(region, (mm, mm)) for region, mm in layout)):
        offered = pane.crop(pixel_numbers)
        assert offered.shape == (pane.region[3] - pane.region[1] + 1, pane.region[2] - pane.region[0] + 1)
        if pane.spacing_mm:
            offered = offered[offered > 0]
            assert np.isin(scale_mm[offered], (0, pane.spacing_mm[0])).all()
            scale_mm[offered] = pane.spacing_mm[0]
