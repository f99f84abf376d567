"""The expected sizes are those of the published INTERGROWTH-21st tables."""

import pytest

from fetalsono.findings import Finding, Measurement
from fetalsono.growth import (
    CHARTS,
    THIRD_CENTILE_Z,
    WEIGHT_CHART,
    compute_centile,
    estimate_age_from_hc,
    estimate_weight_g,
)

PUBLISHED = [
    ("tcd", 20, "18.83 20.47 22.11"),
    ("tcd", 30, "33.25 36.68 40.10"),
    ("cms", 20, "2.80 4.48 7.17"),
    ("cms", 30, "3.97 6.22 9.75"),
    ("aw", 20, "3.76 6.31 8.86"),
    ("aw", 30, "2.52 5.71 8.91"),
    ("hc", 20, "158.5 172.5 186.5"),
    ("bpd", 20, "44.1 48.4 52.8"),
    ("ofd", 20, "55.5 60.7 65.9"),
    ("ac", 20, "133.4 147.7 162.1"),
    ("ac", 30, "230.6 253.8 277.0"),
    ("fl", 20, "28.0 31.3 34.6"),
    ("fl", 30, "51.3 55.5 59.7"),
]


def serialize_measurement(name, length_mm, age_days):
    measurement = Measurement(((0, 0), (1, 1)), length_mm, 0.9)
    return Finding("a", age_days=age_days, measurements={name: measurement}).to_json()["measurements"][name]


@pytest.mark.parametrize(("name", "weeks", "table"), PUBLISHED)
def test_the_charts_give_the_published_centiles(name, weeks, table):
    for z, centile, printed in zip((THIRD_CENTILE_Z, 0, -THIRD_CENTILE_Z), (3, 50, 97), table.split(), strict=True):
        length_mm, last_digit = CHARTS[name].compute_value(z, 7 * weeks), 10.0 ** -len(printed.partition(".")[2])
        assert length_mm == pytest.approx(float(printed), abs=0.7 * last_digit)
        assert serialize_measurement(name, length_mm, 7 * weeks)["centile"] == pytest.approx(centile, abs=1e-3)


@pytest.mark.parametrize(("name", "first", "last"), [("tcd", 14, 40), ("cms", 15, 36), ("aw", 15, 36), ("hc", 14, 40)])
def test_there_is_no_centile_outside_a_chart(name, first, last):
    ages_days = (7 * first - 1, 7 * first, 7 * last, 7 * last + 1)
    assert [serialize_measurement(name, 10, days)["z"] is None for days in ages_days] == [True, False, False, True]


def test_there_is_no_centile_without_an_age_a_scale_or_a_chart():
    assert "centile" not in serialize_measurement("hc", 170, None)
    assert serialize_measurement("hc", None, 140)["centile"] is serialize_measurement("nft", 4, 140)["centile"] is None


@pytest.mark.parametrize(("weeks", "expected_g"), [(20, [271, 318, 381]), (30, [1175, 1435, 1760])])
def test_the_weight_chart_gives_the_published_centiles(weeks, expected_g):
    z_scores = [THIRD_CENTILE_Z, 0, -THIRD_CENTILE_Z]
    weights_g = [WEIGHT_CHART.compute_value(z, 7 * weeks) for z in z_scores]
    assert weights_g == pytest.approx(expected_g, abs=0.7)
    assert [WEIGHT_CHART.compute_z(weight_g, 7 * weeks) for weight_g in weights_g] == pytest.approx(z_scores)


def test_hadlocks_formula_takes_millimetres():
    assert estimate_weight_g(278.4, 253.8, 55.5) == pytest.approx(1423, abs=0.5)


def test_a_closed_cistern_is_at_the_bottom_of_its_chart():
    assert serialize_measurement("cms", 0, 140)["centile"] == pytest.approx(compute_centile(-10), abs=1e-6)


def test_the_age_from_the_head_is_the_published_one_and_is_not_extrapolated():
    assert [estimate_age_from_hc(hc_mm) for hc_mm in (172.5, 40, 500)] == [140, None, None]
