"""The shipped weights on the `test` split of the real scans, held to their published figures."""

import pytest

import fetalsono
from fetalsono.anatomy import PROFILE
from fetalsono.evaluation import Summary, measure_labelled
from fetalsono.evaluation.abnormal import ABNORMAL_SIZES, score_abnormal
from fetalsono.evaluation.alterations import ALTERATIONS, COPIES
from fetalsono.evaluation.neck import score_neck_screen
from fetalsono.evaluation.stability import score_stability
from fetalsono.inference import Measurer
from fetalsono.label_format import read_abnormal_cases, read_labels, select_split

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def labels(shared_data):
    return select_split(read_labels(shared_data), "test")


@pytest.fixture(scope="module")
def summary(labels, shared_data):
    measurer = Measurer.load()
    cases = (
        [measure_labelled(measurer, label) for label in group] for group in (labels, read_abnormal_cases(shared_data))
    )
    return Summary.from_cases(*cases)


@pytest.mark.parametrize(
    ("name", "point_mm", "length_mm"),
    [
        ("tcd", 0.82, 0.8),
        ("cms", 0.74, 0.56),
        ("nft", 0.7, 0.4),
        ("aw", 0.85, 0.32),
        ("hc, published", None, 1.8),
        ("bpd", None, 1.0),
    ],
)
def test_calipers_are_answered_and_close_to_the_labels(summary, name, point_mm, length_mm):
    score = summary.calipers[name]
    assert score.answered >= 0.88 * score.n
    assert score.length_mm <= length_mm
    assert point_mm is None or score.point_mm <= point_mm


@pytest.mark.parametrize(("name", "length_mm"), [("fl", 1.25), ("ac", 9)])
def test_the_femur_and_abdomen_are_close_to_the_clinicians_calipers(summary, name, length_mm):
    score = summary.calipers[name]
    assert score.answered >= 0.68 * score.n
    assert score.length_mm <= length_mm


def test_planes_are_named_and_other_things_are_not_measured(summary):
    assert summary.mean_f1 >= 0.82
    assert summary.false_measurements.value <= 0.012
    assert not summary.unread


def test_few_answers_are_grossly_wrong_and_the_intervals_hold_the_labels(summary):
    assert summary.gross_errors.value <= 1 / 50
    for names in (["tcd", "cms", "nft", "aw"], ["hc"], ["bpd"], ["ofd"]):
        scores = [summary.calipers[name] for name in names]
        assert 0.92 <= sum(score.covered for score in scores) / sum(score.answered for score in scores) < 0.995


def test_the_brain_screen_flags_real_excess_fluid_and_few_normal_heads(summary):
    scores = summary.brain_screen
    assert scores["plain fluid: suspicious"].count >= 14
    assert scores["plain fluid: not_suspicious"].count <= 1
    assert scores["presumed normal heads: suspicious"].value <= 0.033
    assert scores["presumed normal heads: not_suspicious"].value >= 0.9
    assert scores["dilated atria measured within 20%"].count >= 4
    assert scores["dilated atria read under 70%"].count == 0


@pytest.mark.parametrize(
    ("name", "title", "size"), ABNORMAL_SIZES, ids=lambda value: value if isinstance(value, str) else ""
)
def test_an_abnormal_size_is_measured_or_flagged(labels, name, title, size):
    """On a quarter of the labels, for speed. docs/errors.md has the misses on all of them."""
    score = score_abnormal(Measurer.load(), [label for label in labels if name in label.calipers][::4], name, size)
    assert score.flagged.n - score.flagged.count <= (name == "tcd" or (name, title) == ("aw", "25 mm"))
    assert score.past_limit.count >= score.measured.count - 2
    if title == "12 mm":
        assert score.shown >= 0.9
        assert score.past_limit.value >= (0.95 if name == "aw" else 0.7)


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_tcd_holds_when_another_scanner_saves_the_scan(summary, alteration):
    cases = [case for case in summary.cases if "tcd" in case.label.calipers][::3]
    stability = score_stability(Measurer.load(), cases, "tcd", ALTERATIONS[alteration])
    assert stability.answered.value >= 0.8
    assert stability.moved_mm < 0.5


def test_other_peoples_ultrasound_is_not_taken_for_a_fetal_view(shared_data):
    findings = [finding for finding in fetalsono.measure(shared_data / "dicom") if not finding.error]
    assert len(findings) > 20
    assert {finding.plane for finding in findings} == {"other"}


def assert_screens_well(scores):
    assert scores["AUC, thick against standard normals"].value >= 0.98
    assert scores["grade 3: suspicious"].count == 2
    assert scores["thick (grades 2 and 3): suspicious"].count >= 8
    assert scores["standard normals: not_suspicious"].value >= 0.95
    assert scores["non-standard normals: suspicious"].value <= 0.1


def test_the_screen_finds_thick_necks_and_points_at_them(summary):
    assert_screens_well(summary.screen)
    assert summary.screen["heat map's peak on or beside the box"].value >= 5 / 6
    assert summary.screen["nt calipers inside the box"].value >= 0.9


@pytest.mark.parametrize("copy", COPIES)
def test_the_screen_holds_on_altered_copies(labels, copy):
    profiles = [label for label in labels if label.planes == (PROFILE,)]
    assert_screens_well(
        score_neck_screen([measure_labelled(Measurer.load(), label, COPIES[copy]) for label in profiles])
    )
