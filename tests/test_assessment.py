"""The rules of an exam, on constructed findings, so that they hold for any weights."""

from dataclasses import replace

import pytest

from fetalsono.anatomy import OTHER_HEAD, PROFILE, STRUCTURES, TRANSCEREBELLAR, TRANSTHALAMIC, TRANSVENTRICULAR
from fetalsono.clinical.assessment import assess_fetus
from fetalsono.clinical.flags import compute_error_bands
from fetalsono.findings import Finding, Measurement, ScreenResult
from fetalsono.report.texts import get_fetus_remarks, get_fetus_rows

BANDS = {"aw": (1.0, 0.8), "tcd": (1.0, 1.0), "nft": (0.5, 0.5), "nt": (0.3, 0.3)}


def create_finding(name, length_mm, plane=None, confidence=0.9, edited=False, age_days=140, **fields):
    measurement = Measurement(((0, 0), (1, 1)), length_mm, None if edited else confidence, edited)
    plane = plane or STRUCTURES[name].planes[0]
    return Finding(
        "a", plane=plane, plane_confidence=0.9, age_days=age_days, measurements={name: measurement}, **fields
    )


def assess_findings(*findings, **options):
    return assess_fetus({f"IM{number}": finding for number, finding in enumerate(findings)}, BANDS, **options)


def get_flags(name, *findings):
    return [(flag.kind, flag.image) for flag in assess_findings(*findings).flags if flag.name == name]


@pytest.mark.parametrize(
    ("name", "findings", "order"),
    [
        ("tcd", [create_finding("tcd", 21, confidence=0.6), create_finding("tcd", 20)], [20, 21]),
        ("aw", [create_finding("aw", 6), create_finding("aw", 7, confidence=0.6)], [7, 6]),
        ("aw", [create_finding("aw", 5.3, edited=True), create_finding("aw", 12, edited=True)], [12, 5.3]),
        ("aw", [create_finding("aw", 5.3, edited=True), create_finding("aw", 12, confidence=0.6)], [12, 5.3]),
        (
            "hc",
            [create_finding("hc", 170, TRANSVENTRICULAR), create_finding("hc", 172, TRANSTHALAMIC, 0.6)],
            [172, 170],
        ),
        ("nt", [create_finding("nt", 1.5), create_finding("nt", 2, confidence=0.6)], [2, 1.5]),
        ("hc", [create_finding("hc", 172), create_finding("hc", 170, TRANSVENTRICULAR, edited=True)], [170, 172]),
        ("nt", [create_finding("nt", 2), create_finding("nt", 1.5, edited=True)], [2, 1.5]),
        ("tcd", [create_finding("tcd", 21, OTHER_HEAD), create_finding("tcd", 20, confidence=0.6)], [20, 21]),
        ("aw", [create_finding("aw", 6), create_finding("aw", 7, TRANSTHALAMIC, 0.6)], [7, 6]),
        ("hc", [create_finding("hc", 172, confidence=0.6), create_finding("hc", 150, OTHER_HEAD)], [172]),
    ],
)
def test_one_value_is_chosen_by_the_stated_rule_and_the_others_are_kept(name, findings, order):
    assert [candidate.mm for candidate in assess_findings(*findings).candidates[name]] == order


@pytest.mark.parametrize(
    ("name", "length_mm", "age_days", "kind"),
    [
        *(
            ("aw", mm, None, kind)
            for mm, kind in ((9.1, None), (9.2, "borderline"), (10.9, "borderline"), (11, "firm"))
        ),
        *(("cms", mm, 140, kind) for mm, kind in ((1.9, "firm"), (2, None), (10, None), (10.1, "firm"))),
        *(("tcd", mm, 140, kind) for mm, kind in ((17.7, "firm"), (19, "borderline"), (20, None))),
        *(("hc", 150, days, kind) for days, kind in ((140, "firm"), (126, None), (None, None))),
        *(("nft", 8, days, kind) for days, kind in ((160, "firm"), (161, None), (104, None), (None, "needs_age"))),
        *(("nt", 4, days, kind) for days, kind in ((97, "firm"), (98, None), (None, "firm"))),
    ],
)
def test_limits_are_firm_only_beyond_the_models_error_and_at_their_ages(name, length_mm, age_days, kind):
    assert get_flags(name, create_finding(name, length_mm, age_days=age_days)) == ([(kind, "IM0")] if kind else [])


def test_an_edit_is_held_to_the_limit_itself_as_it_is_printed():
    assert [bool(get_flags("aw", create_finding("aw", mm, edited=True))) for mm in (9.94, 9.96)] == [False, True]


def test_an_image_that_was_not_chosen_still_raises_its_flag():
    assert get_flags("nft", create_finding("nft", 4.5), create_finding("nft", 7, confidence=0.6)) == [("firm", "IM1")]
    assert get_flags("nft", create_finding("nft", 4.5), create_finding("nft", 5.8, confidence=0.6)) == []


def test_bias_moves_the_band_but_never_off_the_value():
    errors = {"aw": {"n": 9, "bias": 0.2, "sd": 0.0}, "tcd": {"n": 9, "bias": 0.0, "sd": 0.0}}
    bands = compute_error_bands({"errors_mm": errors, "label_bias_mm": {"tcd": -1.1}})
    assert (bands["aw"], bands["tcd"]) == ((0.2, 0), (0, 1.1)) and "cms" not in bands
    noisy = {"errors_mm": {"aw": {"n": 40, "bias": 0.0, "sd": 0.6}}, "label_bias_mm": {"aw": -2}}
    assert compute_error_bands(noisy)["aw"][0] == 0.6


def test_the_band_is_wider_where_the_error_rests_on_few_images():
    few, many = (
        compute_error_bands({"errors_mm": {"hc": {"n": n, "bias": 0, "sd": 10}}})["hc"][0] for n in (5, 10_000)
    )
    assert few == pytest.approx(23.4, rel=0.06) and many == pytest.approx(16.45, abs=0.06)


def test_a_small_head_does_not_date_itself():
    fetus = assess_findings(create_finding("hc", 150, age_days=None))
    assert fetus.head_age_days < 133 and fetus.candidates["hc"][0].measurement.z is None


def test_not_measured_is_for_a_plane_that_was_seen():
    hidden = Finding("a", plane=TRANSCEREBELLAR, withheld=dict.fromkeys(("tcd", "cms", "nft"), "hidden"))
    fetus = assess_findings(hidden)
    assert [(flag.name, flag.kind) for flag in fetus.flags] == [(name, "not_measured") for name in hidden.withheld]
    assert [flag.name for flag in assess_findings(replace(hidden, age_days=200)).flags] == ["tcd", "cms"]
    assert fetus.not_seen == ["aw", "hc", "bpd", "ofd", "nt", "fl", "ac"]
    assert get_flags("tcd", hidden, create_finding("tcd", 21)) == get_flags("tcd", create_finding("tcd", None)) == []


@pytest.mark.parametrize(
    ("calls", "call"),
    [
        (["not_suspicious", "suspicious", "cannot_assess"], "suspicious"),
        (["cannot_assess", "not_suspicious"], "not_suspicious"),
    ],
)
def test_one_suspicious_image_makes_the_exam_suspicious(calls, call):
    fetus = assess_findings(
        *(Finding("a", plane=PROFILE, screens={"hygroma": ScreenResult(0.5, each)}) for each in calls)
    )
    assert fetus.screens["hygroma"].call == call and bool(fetus.flags) == (call == "suspicious")


def create_screened_image(call, name="aw", length_mm=6, plane=None):
    return create_finding(name, length_mm, plane, screens={"brain": ScreenResult(0.5, call)})


def test_a_suspicious_brain_on_any_plane_is_flagged_beside_clear_ones():
    suspicious = Finding("a", plane=OTHER_HEAD, screens={"brain": ScreenResult(0.4, "suspicious")})
    clear = [create_screened_image("not_suspicious"), create_screened_image("not_suspicious", "tcd", 21)]
    assert get_flags("brain", *clear, suspicious) == [("suspicious", "IM2")] and get_flags("brain", *clear) == []
    assert not assess_findings(suspicious).is_empty


@pytest.mark.parametrize(("name", "length_mm"), [("aw", 10), ("aw", 15), ("cms", 12)])
def test_the_brain_flag_does_not_repeat_a_limit_flag(name, length_mm):
    fetus = assess_findings(by_length := create_screened_image("not_suspicious", name, length_mm))
    assert [flag.name for flag in fetus.flags if flag.kind != "not_measured"] == [name]
    assert fetus.screens["brain"].call == ("suspicious" if name == "aw" else "cannot_assess")
    assert get_flags("brain", by_length, create_screened_image("suspicious")) == [("suspicious", "IM1")]


def test_an_image_that_could_not_be_assessed_is_never_shown_as_cleared():
    unassessed = create_screened_image("cannot_assess")
    assert get_fetus_remarks(assess_findings(unassessed))[0].startswith(
        "Brain screen: cannot assess. Look at the brain"
    )
    assert (
        "could not assess IM0"
        in get_fetus_remarks(assess_findings(unassessed, create_screened_image("not_suspicious")))[0]
    )


def test_a_caliper_off_its_plane_counts_is_marked_and_raises_no_conflict():
    fetus = assess_findings(create_finding("aw", 14, OTHER_HEAD))
    assert [(flag.name, flag.kind) for flag in fetus.flags] == [("aw", "firm")] and "hc" in fetus.not_seen
    assert "not on its standard plane" in get_fetus_rows(fetus)["aw"].note
    assert get_flags("tcd", create_finding("tcd", 21), create_finding("tcd", 27, TRANSTHALAMIC)) == []


def test_values_that_cannot_be_of_one_fetus_are_flagged():
    assert get_flags("hc", create_finding("hc", 170), create_finding("hc", 195)) == [("conflict", None)]
    assert get_flags("hc", create_finding("hc", 170), create_finding("hc", 176)) == []
    assert [flag.kind for flag in assess_findings(create_finding("hc", 170), fetus_count=2).flags] == ["conflict"]
