"""The statistics of the agreement page, against published examples and cases that can be worked by hand."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from fetalsono.anatomy import NECK_SCREEN
from fetalsono.evaluation import Case
from fetalsono.evaluation.agreement.classes import PlaneAgreement, ScreenAgreement, compute_roc_curve
from fetalsono.evaluation.agreement.estimates import Icc, Limits, estimate_mean, estimate_mean_error
from fetalsono.evaluation.agreement.lengths import Errors
from fetalsono.evaluation.agreement.readers import RaterAgreement, get_readers
from fetalsono.evaluation.agreement.subgroups import group_by_head_size, group_by_scanner
from fetalsono.evaluation.calipers import collect_length_pairs, score_caliper
from fetalsono.evaluation.statistics import Auc, Proportion
from fetalsono.findings import Finding, Measurement, ScreenResult
from fetalsono.label_format import Label
from fetalsono.label_format.consensus import compute_consensus

# Shrout and Fleiss 1979, table 2: six targets and four judges.
SHROUT_FLEISS = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
SPACING = (0.5, 0.5)


def make_tcd_px(mm):
    return [[0, 0], [0, 2 * mm]]


def make_case(*readers_mm, model_mm=None, predicted="transcerebellar", hygroma=None, **fields):
    line = {"image": "a", "plane": "transcerebellar"} | fields
    readings = [
        line | {"reader": str(n), "calipers": {"tcd": make_tcd_px(mm)}} for n, mm in enumerate(readers_mm) if mm
    ]
    label = compute_consensus([Label.from_json(reading, Path()) for reading in readings or [line]])
    measurements = {"tcd": Measurement.from_points("tcd", make_tcd_px(model_mm), SPACING, 1)} if model_mm else {}
    return Case(
        label,
        Finding(
            "a",
            plane=predicted,
            spacing_mm=SPACING,
            measurements=measurements,
            screens={"hygroma": hygroma} if hygroma else {},
        ),
    )


def test_the_iccs_are_those_of_shrout_and_fleisss_worked_example():
    icc = Icc.from_ratings(SHROUT_FLEISS)
    assert (icc.single.value, icc.average.value) == pytest.approx((0.29, 0.62), abs=0.005)
    assert icc.single.interval == pytest.approx((0.019, 0.761), abs=0.0005)
    assert icc.average.interval == pytest.approx((0.071, 0.927), abs=0.0005)  # As R's psych::ICC prints for it.
    assert (icc.images, icc.raters) == (6, 4)


def test_the_icc_interval_contains_the_true_value_about_95_times_in_100():
    rng = np.random.default_rng(0)
    # Variances of 4 between images, 0.25 between raters and 1 of error.
    tables = rng.normal(0, 2, (400, 25, 1)) + rng.normal(0, 0.5, (400, 1, 4)) + rng.normal(size=(400, 25, 4))
    low, high = np.transpose([Icc.from_ratings(table).single.interval for table in tables])
    assert 0.92 < np.mean((low < 4 / 5.25) & (high > 4 / 5.25)) < 0.98


def test_there_is_no_icc_of_too_few_or_identical_images_and_no_interval_of_a_perfect_one():
    assert Icc.from_ratings(SHROUT_FLEISS[:4]) is None
    assert Icc.from_ratings([[5, 6]] * 8) is None
    perfect = Icc.from_ratings([[mm, mm] for mm in range(8)]).single
    assert perfect.value == pytest.approx(1)
    assert perfect.interval in (None, pytest.approx((1, 1)))


def test_a_mean_has_students_interval_and_more_images_of_the_same_patients_do_not_narrow_it():
    values, patients = [0.3, 1.2, -0.4, 0.9, 0.1, 2.0], list("abcdef")
    expected = tuple(stats.ttest_1samp(values, 0).confidence_interval())
    assert estimate_mean(values, patients).interval == pytest.approx(expected)
    assert estimate_mean(values * 9, patients * 9).interval == pytest.approx(expected)
    assert estimate_mean(values, list("aabbcd")).interval is None


def test_the_intervals_of_errors_and_of_the_auc_hold_the_truth_about_95_times_in_100():
    rng, patients = np.random.default_rng(0), [str(n // 3) for n in range(60)]
    errors = np.abs(rng.normal(size=(400, 20)).repeat(3, 1) * 0.8 + rng.normal(size=(400, 60)) * 0.6)
    low, high = np.transpose([estimate_mean_error(sample, patients).interval for sample in errors])
    assert 0.92 < np.mean((low < np.sqrt(2 / np.pi)) & (np.sqrt(2 / np.pi) < high)) < 0.98

    aucs = [Auc.from_scores(list(rng.normal(2, size=10)), list(rng.normal(size=60))) for _ in range(400)]
    assert np.mean([auc.interval[0] < stats.norm.cdf(np.sqrt(2)) < auc.interval[1] for auc in aucs]) > 0.93


def test_a_few_positives_that_are_all_found_do_not_make_a_certain_auc():
    auc = Auc.from_scores([0.9, 0.8], [0.1] * 50)
    assert auc.value == auc.interval[1] == 1
    assert auc.interval[0] < 0.7


def test_the_limits_of_agreement_are_those_of_bland_and_altmans_peak_flows():
    large = [494, 395, 516, 434, 476, 557, 413, 442, 650, 433, 417, 656, 267, 478, 178, 423, 427]
    mini = [512, 430, 520, 428, 500, 600, 364, 380, 658, 445, 432, 626, 260, 477, 259, 350, 451]
    limits = Limits.from_differences(np.subtract(large, mini), list(map(str, range(17))))
    # They report a mean of -2.1 and an SD of 38.8, and intervals of 2.12 standard errors of 16.3.
    assert (limits.lower.value, limits.upper.value) == pytest.approx((-2.1 - 1.96 * 38.8, -2.1 + 1.96 * 38.8), abs=0.1)
    assert limits.upper.interval[1] - limits.upper.value == pytest.approx(2.12 * 16.3, abs=0.1)


def test_the_page_and_the_table_score_the_same_answered_images():
    cases = [make_case(20, model_mm=21), make_case(22, model_mm=19), make_case(40)]
    errors, score = Errors.from_pairs(collect_length_pairs("tcd", cases)), score_caliper("tcd", cases)
    values = [result.value for result in (errors.point, errors.length, errors.bias, errors.always_median)]
    assert values == [score.point_mm, score.length_mm, score.bias_mm, score.always_median_mm] == [1, 2, -1, 1]
    assert errors.answered == Proportion(2, 3)


def test_the_model_is_compared_with_each_reader_and_not_with_their_mean():
    cases = [make_case(mm - 1, mm, mm + 1, model_mm=mm, patient=mm) for mm in range(20, 26)]
    unanswered, read_once = make_case(20, 30), make_case(20, model_mm=30)
    result = RaterAgreement.from_pairs("tcd", collect_length_pairs("tcd", [*cases, unanswered, read_once]), get_readers)
    lengths = (result.length.model.value, result.length.raters.value, result.length.excess.value)
    assert (result.images, lengths) == (6, pytest.approx((2 / 3, 4 / 3, -2 / 3)))
    assert (result.point.model.value, result.point.raters.value) == pytest.approx((1 / 3, 2 / 3))
    assert [bias.value for _, bias in result.bias_by_rater.values()] == [1, 0, -1]


def test_the_readers_icc_takes_the_images_that_the_commonest_panel_read():
    cases = [make_case(*ratings, model_mm=5) for ratings in [*SHROUT_FLEISS, [30, None, 3]]]
    result = RaterAgreement.from_pairs("tcd", collect_length_pairs("tcd", cases), get_readers)
    assert result.icc_raters == Icc.from_ratings(SHROUT_FLEISS)
    assert (result.images, result.icc_with_model.images, result.icc_with_model.raters) == (7, 6, 5)


def test_the_confusion_matrix_has_labels_as_rows_and_leaves_out_heads_of_unknown_plane():
    planes = PlaneAgreement.from_cases(
        [
            make_case(),
            make_case(predicted="other"),
            make_case(plane="other", predicted="other"),
            make_case(plane="head"),
        ]
    )
    assert (planes.confusion["transcerebellar"]["other"], planes.confusion["other"]["transcerebellar"]) == (1, 0)
    assert (planes.accuracy, planes.recall["other"], planes.precision["other"]) == (
        Proportion(2, 3),
        Proportion(1, 1),
        Proportion(1, 2),
    )


def test_the_labels_other_and_unlisted_accept_the_planes_that_they_stand_for():
    pairs = [("other", "femur"), ("unlisted", "other"), ("unlisted", "femur"), ("femur", "femur")]
    planes = PlaneAgreement.from_cases(
        [make_case(plane=labelled, predicted=predicted) for labelled, predicted in pairs]
    )
    assert planes.recall == {"femur": Proportion(1, 1), "other": Proportion(1, 1), "unlisted": Proportion(1, 2)}
    assert planes.precision["femur"] == Proportion(2, 3)


def test_a_neck_with_no_call_counts_as_an_error_and_a_borderline_one_in_neither_class():
    def make_neck(grade, probability=None, call=None, **fields):
        hygroma = call and ScreenResult(probability, call)
        return make_case(plane="first_trimester_sagittal", nuchal_grade=grade, hygroma=hygroma, **fields)

    thick = [make_neck(3, 0.9, "suspicious"), make_neck(2)]
    normal = [make_neck(0, 0.1, "not_suspicious"), make_neck(0, 0.2, "cannot_assess", standard=False)]
    screen = ScreenAgreement.from_cases(NECK_SCREEN, [*thick, *normal, make_neck(1, 0.95, "suspicious")])
    labelled, standard, _ = screen.negatives.values()
    assert (screen.sensitivity, labelled.specificity, standard.specificity) == (
        Proportion(1, 2),
        Proportion(1, 2),
        Proportion(1, 1),
    )
    assert (screen.calls["positive"], labelled.auc.value) == ([1, 0, 0, 1], 0.5)


def test_the_area_under_the_drawn_curve_is_the_stated_auc_with_ties():
    rng = np.random.default_rng(0)
    positives, negatives = rng.integers(2, 9, 30).tolist(), rng.integers(0, 6, 50).tolist()
    false, true = compute_roc_curve(positives, negatives)
    expected = stats.mannwhitneyu(positives, negatives).statistic / 1500
    assert (np.trapezoid(true, false), Auc.from_scores(positives, negatives).value) == pytest.approx(
        (expected, expected)
    )


def test_subgroups_go_by_the_labels_so_that_unanswered_images_stay_in_them():
    cases = [make_case(17, model_mm=30, scanner="E6"), make_case(20, scanner="e6"), make_case(hc_mm=170), make_case()]
    assert {title: group.images for title, group in group_by_scanner(cases).items()} == {"E6": 2, "Not recorded": 2}
    small, middle = group_by_head_size(cases).values()
    assert (small.errors["tcd"].length.value, middle.images, middle.errors["tcd"].answered) == (13, 2, Proportion(0, 1))
