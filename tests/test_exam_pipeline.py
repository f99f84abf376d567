"""Grouping and dating, which every front end gets from one pipeline."""

import json
from itertools import permutations

import pytest
from exam_helpers import create_scan, get_phantom, read_exams, read_findings, run_measure
from PIL import Image

import fetalsono
from fetalsono.api import measure_exams, measure_files
from fetalsono.clinical.dating import GivenAge
from fetalsono.evaluation import evaluate
from fetalsono.exam import ExamBuilder, ScanHeader, Survey
from fetalsono.exam.fetuses import parse_fetus_description
from fetalsono.findings import Finding, Measurement
from fetalsono.inference import Measurer
from fetalsono.phantom.exam import create_scanner_report
from fetalsono.scans.scanner_report import ScannerReport

TAGS = {"StudyInstanceUID": "2.25.1", "PatientID": "M1", "StudyDate": "20260115", "LastMenstrualDate": "20250828"}


def build_exams(*tag_changes, reports=(), **header_fields):
    builder = ExamBuilder()
    for report in reports:
        builder.add_report(TAGS, report)
    for index, changes in enumerate(tag_changes):
        measurements = {"tcd": Measurement(((0, 0), (0, 1)), 30, 0.9)}
        finding = Finding(f"IM_{index}", plane="transcerebellar", measurements=measurements, age_days=99)
        builder.add_scan(ScanHeader(finding.source, TAGS | changes, **header_fields), [finding], lambda: None)
    return builder.build_exams()


def get_conflicts(exam):
    return [flag.name for fetus in exam.fetuses.values() for flag in fetus.flags if flag.kind == "conflict"]


@pytest.mark.parametrize(("second_age_days", "has_report", "expected_days"), [(175, True, 140), (168, False, None)])
def test_every_entry_point_dates_an_exam_alike(tmp_path, save_dicom, second_age_days, has_report, expected_days):
    from fetalsono.learning.runner import write_findings

    directory, measurer = tmp_path / "exam", Measurer.load()
    datasets = [create_scan(age_days=175), create_scan(number=2, age_days=second_age_days)]
    datasets += [create_scanner_report(datasets[0], 140)] * has_report
    for index, dataset in enumerate(datasets):
        save_dicom(dataset, f"exam/series{index}/IM")
    (directory / "labels.jsonl").write_text(json.dumps({"image": "series0/IM", "plane": "head", "split": "test"}))
    run_measure(tmp_path / "command", directory)
    write_findings(measurer, directory, tmp_path / "bundle", None)
    ages_days = {
        "command": read_findings(tmp_path / "command")[0]["age_days"],
        "bundle": read_findings(tmp_path / "bundle")[0]["age_days"],
        "measure": fetalsono.measure(directory)[0].age_days,
        "files": next(found[0].age_days for _, found in measure_files(measurer, [directory]) if found),
        "data sets": next(measure_files(measurer, datasets))[1][0].age_days,
        "evaluate": evaluate(measurer, directory).cases[0].finding.age_days,
    }
    assert ages_days == dict.fromkeys(ages_days, expected_days)


@pytest.mark.parametrize("keyword", ["StudyDate", "AcquisitionDate", "AcquisitionDateTime"])
@pytest.mark.parametrize("reports", [[], [ScannerReport((140,), scan_date="2026-01-15")]])
def test_visits_in_one_study_are_separate_exams_with_their_own_ages(keyword, reports):
    for tag_changes in permutations([{}, {keyword: "20260415"}, {}]):
        exams = sorted(build_exams(*tag_changes, reports=reports), key=lambda exam: exam.scan_date)
        assert [(len(exam.images), exam.age.days) for exam in exams] == [(2, 140), (1, 230)]
        assert all(finding.age_days == exam.age.days for exam in exams for _, finding in exam.images.values())
        assert all("another date" in exam.notes[0] for exam in exams)


@pytest.mark.parametrize(
    "changes",
    [{"StudyDate": "20260116"}, {"ContentDate": "20260116"}, {"StudyDate": ""}, {"AcquisitionDate": "19000101"}],
)
def test_midnight_and_missing_dates_do_not_split_an_exam(changes):
    (exam,) = build_exams({"ContentDate": "20260115"}, {"ContentDate": ""} | changes)
    assert (exam.age.days, get_conflicts(exam), exam.notes) == (140, [], [])


@pytest.mark.parametrize(("given_age", "expected_days"), [(None, None), (GivenAge("ga", "20w"), 140)])
def test_content_dates_months_apart_are_flagged(given_age, expected_days):
    (exam,) = build_exams({"ContentDate": "20260115"}, {"ContentDate": "20260415"}, given_age=given_age)
    assert (exam.age.days, get_conflicts(exam)) == (expected_days, ["dates"])


def test_one_age_is_refused_for_two_visits_of_one_study(tmp_path, save_dicom, capsys):
    paths = [save_dicom(create_scan(), "IM_1"), save_dicom(create_scan(number=2, StudyDate="20260415"), "IM_2")]
    assert run_measure(tmp_path / "out", *paths, "--ga", "20w") == 2
    assert "2 days" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        *((text, ("A", True)) for text in ("Twin A", "twin-a head", "OB TwinA", "Zwilling A", "Triplet (A)")),
        *((text, ("2", True)) for text in ("Fetus 2", "FETUS_2", "Twin #2")),
        *((text, ("", True)) for text in ("Twins", "Twin A and B", "Twin A/B", "Twin A vs Twin B", "Twin anatomy")),
        *((text, ("", False)) for text in ("", "Fetus 3D", "Fetus 4 chamber", "Fetus 2nd trimester", "Fetus brain")),
        ("Fetus A", ("A", False)),
    ],
)
def test_a_series_description_names_a_fetus(description, expected):
    assert parse_fetus_description(description) == expected


@pytest.mark.parametrize(
    ("descriptions", "expected_labels", "expected_conflicts"),
    [
        (["Twin A", "Twin B"], ["A", "B"], []),
        (["Fetus A", "Fetus B"], ["A", "B"], []),
        (["Twin A", "OB"], ["", "A"], ["fetuses"]),
        (["Twins", "Twins"], [""], ["fetuses"]),
        (["Fetus A", "OB"], [""], []),
    ],
)
def test_described_twins_are_assessed_separately(descriptions, expected_labels, expected_conflicts):
    (exam,) = build_exams(*({"SeriesDescription": text} for text in descriptions))
    assert (list(exam.fetuses), get_conflicts(exam)) == (expected_labels, expected_conflicts)


def test_described_twins_get_a_row_each_and_a_users_label_takes_precedence(tmp_path, save_dicom):
    paths = [
        save_dicom(create_scan(number=n, SeriesDescription=f"Twin {label}"), f"IM_{n}") for n, label in enumerate("ABB")
    ]
    run_measure(tmp_path / "out", *paths, f"--fetus=A={paths[2]}")
    assert [(row["fetus"], row["images"]) for row in read_exams(tmp_path / "out")] == [("A", "2"), ("B", "1")]


@pytest.mark.parametrize(("options", "expected_age"), [([], ""), (["--one-exam"], "140")])
def test_a_dicom_patients_age_is_not_applied_to_a_loose_picture(tmp_path, save_dicom, options, expected_age):
    Image.fromarray(get_phantom().pixels).save(picture_path := tmp_path / "other.png")
    run_measure(tmp_path / "out", save_dicom(create_scan()), picture_path, "--ga", "20w", *options)
    dicom_row, picture_row = read_exams(tmp_path / "out")
    assert (dicom_row["age_days"], picture_row["age_days"]) == ("140", expected_age)
    assert ("nothing shows that this picture is hers" in picture_row["notes"]) == (not expected_age)


def test_loose_pictures_that_share_an_age_are_flagged_if_their_sizes_conflict():
    builder = ExamBuilder()
    for index, length_mm in enumerate((170, 172, 230)):
        measurements = {"hc": Measurement(((0, 0), (0, 1)), length_mm, 0.9)}
        header = ScanHeader(f"{index}.png", given_age=GivenAge("ga", "20w"), is_age_shared=True)
        builder.add_scan(header, [Finding(header.source, plane="transthalamic", measurements=measurements)])
    assert [get_conflicts(exam) for exam in builder.build_exams()] == [[], [], ["age"]]


def test_one_spacing_is_not_applied_to_pictures_of_different_sizes(tmp_path, capsys):
    for name, rows in (("a.png", None), ("b.png", -8)):
        Image.fromarray(get_phantom().pixels[:rows]).save(tmp_path / name)
    run_measure(tmp_path / "out", tmp_path / "a.png", tmp_path / "b.png", "--spacing", "0.2")
    assert all(not row["tcd_mm"] and "differ in size" in row["notes"] for row in read_exams(tmp_path / "out"))
    assert "differ in size" in capsys.readouterr().out
    findings = [found[0] for _, found in measure_files(Measurer.load(), [tmp_path], spacing=0.2) if found]
    assert [finding.spacing_mm for finding in findings] == [None, None]


@pytest.mark.parametrize("damage", ["empty", "garbage", "picture", "report", 200, 420, 560, 640, 700, 760, 9000])
@pytest.mark.parametrize("name", ["a/series1/A_damaged.dcm", "a/series2/Z_damaged.dcm"])
def test_an_unreadable_file_is_named_in_the_exam_that_it_may_belong_to(tmp_path, save_dicom, damage, name):
    save_dicom(create_scan("a", age_days=140), "exams/a/series1/IM_1")
    save_dicom(create_scan("b"), "exams/b/IM_1")
    dataset = create_scanner_report(create_scan("a"), 150) if damage == "report" else create_scan("a", 2)
    path = save_dicom(dataset, f"exams/{name}")
    if damage == "picture":
        Image.fromarray(get_phantom().pixels).save(path, "PNG")
    end = {"empty": 0, "report": -60, "picture": 5000}.get(damage, damage)
    path.write_bytes(bytes(range(256)) if damage == "garbage" else path.read_bytes()[:end])
    steps = list(measure_exams(Measurer.load(), Survey([tmp_path / "exams"], None)))
    assert sum(bool(step.failure) for step in steps) == 1
    assert [path.name in " ".join(step.exam.notes) for step in steps if step.exam] == [True, False]


def test_an_unreadable_file_is_named_in_the_report_unless_it_is_anonymous(tmp_path, save_dicom):
    directory = save_dicom(create_scan(), "exam/IM_1").parent
    (directory / "Roe.dcm").touch()
    for name, options in (("named", []), ("anonymous", ["--anonymous"])):
        run_measure(tmp_path / name, directory, *options, with_reports=True)
        page = (tmp_path / name / read_exams(tmp_path / name)[0]["report"]).read_text()
        assert "may belong to this exam" in page and ("Roe.dcm" in page) == (not options)
