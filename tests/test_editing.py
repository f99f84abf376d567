from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fetalsono.editing import Review, compute_ruler_spacing, update_reviews
from fetalsono.findings import Finding, Measurement, ScreenResult
from fetalsono.geometry import Ellipse, distance
from fetalsono.scans import Pane

PANE = Pane((0, 40, 639, 479), (0.2, 0.25), foreign=((500, 40, 639, 140),))
TCD = [[300, 200], [300, 280]]

spacings = st.tuples(st.floats(0.15, 0.4), st.floats(0.15, 0.4))
ellipses = st.builds(
    Ellipse, st.just((320.0, 260.0)), st.tuples(st.floats(130, 200), st.floats(90, 125)), st.floats(-1.5, 1.5)
)


def create_proposal(plane="transcerebellar", frame=0, confidence=0.9, **points_px):
    measurements = {
        name: Measurement.from_points(name, ends, PANE.spacing_mm, confidence) for name, ends in points_px.items()
    }
    still = Finding("scan", frame, 3, PANE.region, plane=plane, plane_confidence=0.9, spacing_mm=PANE.spacing_mm)
    return replace(still, measurements=measurements)


def test_an_untouched_review_gives_the_models_finding():
    proposed = replace(create_proposal(tcd=TCD), withheld={"cms": "shadow", "nft": "blur"})
    review = Review(proposed)
    assert review.build_finding(PANE) == proposed
    assert review.with_handles("tcd", review.get_handles_px("tcd") + 1e-6) is review


@given(st.tuples(st.floats(200, 400), st.floats(300, 400)), spacings)
def test_a_moved_end_gives_its_length_at_the_panes_present_scale_until_it_is_reset(end, spacing):
    review = Review(create_proposal(tcd=TCD))
    edited = review.with_handles("tcd", [TCD[0], end])
    tcd = edited.build_finding(replace(PANE, spacing_mm=spacing)).measurements["tcd"]
    assert (tcd.mm, tcd.edited, tcd.confidence) == (pytest.approx(distance([TCD[0], end], spacing)), True, None)
    assert edited.build_finding(replace(PANE, spacing_mm=None)).measurements["tcd"].mm is None
    assert edited.reset("tcd") == review


@pytest.mark.parametrize(
    ("handles", "reason"),
    [
        ([TCD[0], [300, 10]], "off the picture"),
        ([[450, 100], [520, 100]], "another scale"),
        ([TCD[0], [300, 201]], "no fetus"),
        ([TCD[0]], "removed by hand"),
    ],
)
def test_an_edit_that_cannot_be_right_is_withheld(handles, reason):
    finding = Review(create_proposal(tcd=TCD)).with_handles("tcd", handles).build_finding(PANE)
    assert reason in finding.withheld["tcd"] and "tcd" not in finding.measurements


@given(ellipses, st.integers(0, 23), st.tuples(st.floats(2, 30), st.floats(-30, 30)), spacings)
def test_a_pulled_head_follows_the_handle_keeps_its_far_side_and_has_the_rings_length(skull, index, pull, spacing):
    review = Review(create_proposal("transthalamic", hc=skull.axis_ends))
    handles = review.get_handles_px("hc")
    handles[index] += pull
    pulled = review.with_handles("hc", handles)
    ring = pulled.get_handles_px("hc")
    assert ring[[index, index - 12]] == pytest.approx(handles[[index, index - 12]])
    hc = pulled.build_finding(replace(PANE, spacing_mm=spacing)).measurements["hc"]
    assert Ellipse.from_axis_ends(hc.points).compute_relative_radius(ring) == pytest.approx(1)
    polygon_mm = np.linalg.norm((ring - np.roll(ring, 1, 0)) * spacing, axis=1).sum()
    assert hc.mm == pytest.approx(polygon_mm * (np.pi / 24) / np.sin(np.pi / 24), rel=1e-3)


@given(ellipses, st.permutations(range(4)))
def test_four_clicks_in_any_order_place_a_head(skull, order):
    review = Review(create_proposal("transthalamic"))
    assert review.with_handles("hc", skull.axis_ends[:3]) is review
    hc = review.with_handles("hc", skull.axis_ends[order]).build_finding(PANE).measurements["hc"]
    assert hc.mm == pytest.approx(Measurement.from_points("hc", skull.axis_ends, PANE.spacing_mm, None).mm)


def test_a_translucency_dragged_thick_prompts_a_look():
    proposed = create_proposal("first_trimester_sagittal", nt=[[300, 300], [300, 306]])
    review = Review(replace(proposed, screens={"hygroma": ScreenResult(0.01, "not_suspicious")}))
    assert review.build_finding(PANE).hygroma.call == "not_suspicious"
    assert review.with_handles("nt", [[300, 300], [300, 316]]).build_finding(PANE).hygroma.call == "suspicious"


def test_measuring_again_keeps_touched_frames_beside_the_best_and_drops_the_rest():
    edited = Review(create_proposal(frame=0, tcd=TCD)).with_handles("tcd", [TCD[0], [300, 300]])
    fresh = [create_proposal(frame=frame, confidence=0.5 + frame / 10, tcd=TCD) for frame in range(3)]
    updated = update_reviews({0: edited, 1: Review(fresh[1])}, fresh)
    assert updated == {0: replace(edited, proposed=fresh[0]), 2: Review(fresh[2])}


def test_an_edit_holds_its_plane_against_another_opinion():
    edited = Review(create_proposal(tcd=TCD)).with_handles("tcd", [TCD[0], [300, 300]])
    assert edited.locked_plane == "transcerebellar"
    assert update_reviews({0: edited}, [create_proposal("other")]) == {0: edited}


def test_a_caliper_off_its_plane_is_kept_edited_and_removed():
    review = Review(create_proposal("other_head", aw=TCD))
    assert review.names == ["aw"] and review.build_finding(PANE) == review.proposed
    assert review.with_handles("aw", [TCD[0], [300, 248]]).build_finding(PANE).measurements["aw"].mm == pytest.approx(
        12
    )
    assert review.with_handles("aw", []).build_finding(PANE).withheld == {"aw": "removed by hand"}


def test_an_edit_off_its_plane_survives_a_model_that_no_longer_finds_the_caliper():
    edited = Review(create_proposal("other_head", aw=TCD)).with_handles("aw", [TCD[0], [300, 248]])
    (updated,) = update_reviews({0: edited}, [create_proposal("other_head")]).values()
    assert updated.build_finding(PANE) == edited.build_finding(PANE) and updated.reset("aw").names == []


def test_a_head_in_no_standard_plane_takes_point_pairs_but_no_size():
    review = Review(create_proposal("other_head"))
    assert review.addable_names == ["tcd", "cms", "nft", "aw"]
    assert list(review.with_handles("aw", TCD).with_handles("bpd", TCD).build_finding(PANE).measurements) == ["aw"]


def test_an_edit_is_inactive_on_another_plane():
    edited = Review(create_proposal(tcd=TCD)).with_handles("tcd", [TCD[0], [300, 300]])
    assert "tcd" not in edited.with_proposal(create_proposal("transthalamic")).names


def test_two_ticks_give_the_size_of_a_pixel():
    assert compute_ruler_spacing([[10, 10], [130, 170]], 50) == (0.25, 0.25)


@pytest.mark.parametrize(
    ("ends", "length_mm", "cause"),
    [
        ([[0, 0]], 10, "mark two ticks"),
        ([[0, 0], [0, 9]], 10, "too close"),
        ([[0, 0], [0, 99]], 0, "give the distance"),
        ([[0, 0], [0, 99]], float("nan"), "give the distance"),
        ([[0, 0], [0, 40]], 400, "no ultrasound picture"),
    ],
)
def test_a_ruler_that_gives_no_trustworthy_scale_is_refused(ends, length_mm, cause):
    with pytest.raises(ValueError, match=cause):
        compute_ruler_spacing(ends, length_mm)


@pytest.mark.parametrize(("ends_px", "length_mm"), [([[0, 0], [100, 0]], 20), ([[0, 0], [0, 100]], 30)])
def test_a_ruler_gives_both_spacings_of_pixels_that_are_not_square(ends_px, length_mm):
    assert compute_ruler_spacing(ends_px, length_mm, aspect_ratio=1.5) == pytest.approx((0.2, 0.3))
