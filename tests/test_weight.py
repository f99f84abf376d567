"""The estimated weight, from constructed findings."""

from dataclasses import replace

import pytest

from fetalsono.anatomy import STRUCTURES
from fetalsono.clinical.assessment import assess_fetus
from fetalsono.findings import Finding, Measurement
from fetalsono.growth import CHARTS, estimate_weight_g
from fetalsono.report.texts import get_fetus_rows

AGE_DAYS = 210
MEDIANS_MM = {"hc": 278.4, "ac": 253.8, "fl": 55.5}
BANDS = {"hc": (6.0, 6.0), "ac": (12.0, 12.0), "fl": (2.0, 2.0)}


def create_finding(name, length_mm, edited=False, age_days=AGE_DAYS):
    measurements = {name: Measurement(((0, 0), (1, 1)), length_mm, None if edited else 0.9, edited)}
    return Finding(name, plane=STRUCTURES[name].planes[0], age_days=age_days, measurements=measurements)


def create_images(age_days=AGE_DAYS, edited=False, **lengths_mm):
    return {name: create_finding(name, mm, edited, age_days) for name, mm in (MEDIANS_MM | lengths_mm).items()}


def get_lengths_at_z(z):
    return {name: CHARTS[name].compute_value(z, AGE_DAYS) for name in MEDIANS_MM}


def test_the_interval_has_the_formulas_error_and_widens_with_that_of_the_lengths():
    exact, measured = (assess_fetus(create_images(edited=edited), BANDS).derived["efw"] for edited in (True, False))
    assert exact.value == measured.value == pytest.approx(1423, abs=1) and 44 < exact.centile < 50
    assert exact.interval == pytest.approx((1423 * (1 - 1.96 * 0.075), 1423 * (1 + 1.96 * 0.075)), abs=1)
    assert measured.interval[0] < exact.interval[0] - 20 and measured.interval[1] > exact.interval[1] + 20


def test_the_weight_follows_an_edit():
    images = create_images() | {"edited": create_finding("ac", 200, edited=True)}
    weight = assess_fetus(images, BANDS).derived["efw"]
    assert weight.value == estimate_weight_g(278.4, 200, 55.5) and weight.edited


@pytest.mark.parametrize("name", MEDIANS_MM)
def test_without_a_length_there_is_no_weight_and_the_table_names_the_length(name):
    images = create_images()
    withheld = replace(images.pop(name), measurements={}, withheld={name: "removed by hand"})
    for extra in ({}, {"withheld": withheld}, {"uncalibrated": create_finding(name, None)}):
        fetus = assess_fetus(images | extra, BANDS)
        row = get_fetus_rows(fetus)["efw"]
        assert not fetus.derived and row.value == "none"
        assert [other for other in MEDIANS_MM if STRUCTURES[other].title in row.note] == [name]


def test_an_exam_of_the_neck_alone_has_no_row_for_the_weight():
    assert list(get_fetus_rows(assess_fetus({"neck": create_finding("nt", 1.5, age_days=88)}, BANDS))) == ["nt"]


def test_lengths_that_may_be_of_two_fetuses_give_no_weight():
    assert "different fetuses" in assess_fetus(create_images(), BANDS, fetus_count=2).missing["efw"]
    assert "AC disagree" in assess_fetus(create_images() | {"other": create_finding("ac", 200)}, BANDS).missing["efw"]


@pytest.mark.parametrize("age_days", [None, 125])
def test_off_its_chart_the_weight_has_no_centile_and_says_that_it_is_unchecked(age_days):
    fetus = assess_fetus(create_images(age_days), BANDS)
    assert fetus.derived["efw"].centile is None and "its limit" in get_fetus_rows(fetus)["efw"].note


@pytest.mark.parametrize(
    ("z", "flags", "table_flag"),
    [
        (-3.5, {"efw": "firm", "ac": "firm", "fl": "firm"}, "look again"),
        (-2.05, {"efw": "firm", "ac": "borderline", "fl": "borderline"}, "look again"),
        (-1.7, {"efw": "borderline"}, "borderline"),
        (-1.2, {}, "under the 10th centile"),
        (0, {}, ""),
        (1.5, {}, "over the 90th centile"),
    ],
)
def test_only_a_value_under_its_limit_is_flagged_and_the_table_shows_the_10th_and_90th_centile(z, flags, table_flag):
    fetus = assess_fetus(create_images(**get_lengths_at_z(z)), BANDS)
    assert {flag.name: flag.kind for flag in fetus.flags if flag.name != "hc"} == flags
    assert get_fetus_rows(fetus)["efw"].flag == table_flag
