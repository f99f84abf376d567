import json
from dataclasses import replace

import pytest

from fetalsono.findings import Finding, Measurement, ScreenResult


def create_profile_finding(image_call="not_suspicious", nt_mm=1.5, age_days=None):
    nt = Measurement.from_points("nt", [[5, 0], [5, 10 * nt_mm]], (0.1, 0.1), 0.9)
    return Finding(
        "a",
        0,
        1,
        (0, 0, 9, 9),
        plane="first_trimester_sagittal",
        spacing_mm=(0.1, 0.1),
        age_days=age_days,
        measurements={"nt": nt},
        screens={"hygroma": ScreenResult(0.02, image_call)},
    )


@pytest.mark.parametrize(
    "finding", [create_profile_finding(), create_profile_finding(nt_mm=4), Finding("a", error="empty")]
)
def test_a_finding_comes_back_from_its_json(finding):
    assert Finding.from_json(json.loads(json.dumps(finding.to_json()))) == finding


def test_findings_of_a_later_schema_are_refused():
    with pytest.raises(ValueError, match="schema 2"):
        Finding.from_json(create_profile_finding().to_json() | {"schema": 2})


@pytest.mark.parametrize(
    ("image_call", "nt_mm", "age_days", "call"),
    [
        ("not_suspicious", 2.9, 84, "not_suspicious"),
        ("not_suspicious", 3.0, 84, "suspicious"),
        ("not_suspicious", 2.96, None, "suspicious"),
        ("cannot_assess", 3.5, 140, "suspicious"),
        ("not_suspicious", 1.5, 76, "cannot_assess"),
        ("not_suspicious", 1.5, 99, "cannot_assess"),
        ("suspicious", 1.5, 140, "suspicious"),
    ],
)
def test_the_call_never_reassures_beside_a_thick_nt_or_outside_the_screening_age(image_call, nt_mm, age_days, call):
    assert create_profile_finding(image_call, nt_mm, age_days).to_json()["hygroma"]["call"] == call


def test_the_call_follows_an_edit_there_and_back():
    widened = replace(create_profile_finding(), measurements=create_profile_finding(nt_mm=4).measurements)
    assert widened.hygroma.call == "suspicious"
    assert replace(widened, measurements=create_profile_finding().measurements).hygroma.call == "not_suspicious"


def test_a_head_is_round_in_millimetres_though_its_pixels_are_not_square():
    hc = Measurement.from_points("hc", [[-100, 0], [100, 0], [0, -50], [0, 50]], (0.1, 0.2), None)
    assert hc.mm == pytest.approx(62.8319)
