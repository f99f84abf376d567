"""`fetalsono measure` on exams of phantoms. No test depends on what exactly the weights read."""

import csv
import json
import subprocess
import sys
from functools import cache

import cv2
import numpy as np
import pytest
from PIL import Image

import fetalsono
from fetalsono.cli import main
from fetalsono.phantom import head_phantom
from fetalsono.phantom.exam import create_image_dataset, create_scanner_report


@cache
def get_head_phantom(scale=1.0):
    return head_phantom("transthalamic", 2, {"bpd": 48.4 * scale, "ofd": 60.7 * scale})


def create_scan(study="one", number=1, age_days=None, scale=1.0, **elements):
    dataset = create_image_dataset(get_head_phantom(scale), study, number, age_days)
    dataset.update(elements)
    return dataset


@pytest.fixture
def run(tmp_path, capsys, save_dicom):
    """Saves the data sets as an exam and measures it. Gives the status, the rows of exams.csv, and what was printed."""

    def call(datasets, *options, out=tmp_path / "out"):
        for number, dataset in enumerate(datasets, 1):
            save_dicom(dataset, f"exam/IM_{number}")
        status = main(["measure", str(tmp_path / "exam"), "--out", str(out), *map(str, options)])
        lines = (out / "exams.csv").read_text("utf-8-sig").splitlines() if (out / "exams.csv").exists() else []
        return status, list(csv.DictReader(lines)), capsys.readouterr()

    return call


def test_images_are_grouped_by_study_and_never_across_patients(run):
    datasets = [create_scan(), create_scan("two"), create_scan(number=2), create_scan(number=3, PatientID="=2+2")]
    _, rows, _ = run(datasets, "--no-reports")
    assert {(row["patient_id"], row["images"]) for row in rows} == {
        ("phantom-one", "2"),
        ("phantom-two", "1"),
        ("'=2+2", "1"),
    }


@pytest.mark.parametrize(
    ("other", "option", "reason"),
    [
        ({}, ["--ga", "20w"], "2 patients"),
        ({}, ["--edd", "2026-06-04"], "2 patients"),
        (
            {"PatientID": "phantom-one", "PatientName": "PHANTOM^ONE^^", "StudyDate": "20260212"},
            ["--ga", "20w"],
            "2 days",
        ),
        ({"PatientID": "phantom-one", "PatientName": "Phantom^one", "StudyDate": ""}, ["--ga", "20w"], "not all dated"),
    ],
)
def test_one_age_for_several_patients_or_days_is_refused_before_anything_is_written(
    run, tmp_path, other, option, reason
):
    status, _, printed = run([create_scan(), create_scan("two", **other)], *option)
    assert status == 2 and reason in printed.err and not (tmp_path / "out").exists()


def test_a_study_that_is_split_between_patients_says_so(run):
    datasets = [
        create_scan(),
        create_scan(number=2, PatientBirthDate="19900102"),
        create_scan("two"),
        create_scan("three"),
    ]
    _, rows, _ = run([*datasets, create_scanner_report(create_scan("three", PatientName="Doe"), 143)], "--no-reports")
    assert ["Other files of this study" in row["notes"] for row in rows] == [True, True, False, True]


def test_a_date_that_does_not_fit_is_mentioned_beside_json(run):
    _, (row,), printed = run([create_scan()], "--lmp", "2026-06-04", "--json", "--no-reports")
    assert not row["age_days"] and "No age for 1 of the exams" in printed.err


def test_a_due_date_dates_each_of_one_patients_exams(run):
    later = create_scan("two", PatientID="phantom-one", PatientName="Phantom^one", StudyDate="20260212")
    _, rows, printed = run([create_scan(), later], "--edd", "4 June 2026", "--no-reports")
    assert [(row["age_days"], row["flags_firm"]) for row in rows] == [("140", ""), ("168", "hc")]
    assert "24w0d, from the given due date" in printed.out and "centile" in printed.out


def test_the_scanners_report_dates_its_own_study_only(run, tmp_path):
    _, rows, _ = run(
        [create_scan(age_days=150), create_scan("two"), create_scanner_report(create_scan(), 143)], "--no-reports"
    )
    assert [(row["age_days"], row["age_source"]) for row in rows] == [("143", "scanner_report"), ("", "")]
    assert rows[1]["hc_mm"] and rows[1]["head_age_days"] and not rows[1]["hc_centile"]
    assert [finding.age_days for finding in fetalsono.measure(tmp_path / "exam")] == [143, None]


def test_our_own_report_is_neither_measured_nor_taken_for_the_scanners(run, tmp_path):
    run([create_scan()], "--ga", "25w", out=tmp_path / "exam")
    before = sorted((tmp_path / "exam").iterdir())
    status, (row,), _ = run([], out=tmp_path / "exam")
    assert (status, row["images"], row["age_days"]) == (0, "1", "")
    assert sorted((tmp_path / "exam").iterdir()) == before


def test_a_later_run_keeps_other_patients_reports_and_a_signed_pdf(run, tmp_path):
    _, (first,), _ = run([create_scan()])
    pdf = (tmp_path / "out" / first["report"]).with_suffix(".pdf")
    pdf.write_bytes(signed := pdf.read_bytes() + b"\n% an incremental update, as a signature adds\n" * 3)
    run([create_scan()])
    run([create_scan("two")])
    assert pdf.read_bytes() == signed and len(list(pdf.parent.glob("*.pdf"))) == 3


def test_the_next_patients_picture_at_the_same_path_keeps_the_last_ones_report(run, tmp_path):
    (tmp_path / "exam").mkdir()
    reports = []
    for scale in (1.0, 1.25, 1.0):
        Image.fromarray(get_head_phantom(scale).pixels).save(tmp_path / "exam" / "IMG_0001.png")
        reports.append([row["report"] for row in run([])[1]])
    assert reports[0] == reports[1][:1] and reports[1] == reports[2] and len(set(reports[2])) == 2


def test_somebody_elses_list_of_exams_is_not_replaced(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "exams.csv").write_text("exam,outcome\n1,well\n")
    status, rows, printed = run([create_scan()], "--no-reports")
    assert (status, rows) == (2, [{"exam": "1", "outcome": "well"}]) and "would be lost" in printed.err


def test_twins_are_flagged_until_they_are_assigned(run, tmp_path):
    _, (merged,), _ = run([create_scan(), create_scan(number=2, scale=1.25)], "--no-reports")
    assert "hc" in merged["flags_conflict"].split()
    twins = [f"--fetus={label}={tmp_path / 'exam' / name}" for label, name in (("twin a", "IM_1"), ("B", "IM_2"))]
    _, rows, _ = run([], "--no-reports", *twins)
    assert [(row["fetus"], row["flags_conflict"]) for row in rows] == [("A", ""), ("B", "")]
    for wrong, reason in ((tmp_path / "exam", "two fetuses"), (tmp_path / "typo", "not among the files")):
        status, _, printed = run([], *twins, f"--fetus=C={wrong}")
        assert status == 2 and reason in printed.err


def test_a_damaged_file_is_named_in_its_exam(run, save_dicom):
    cut = save_dicom(create_scan(number=2), "exam/IM_2")
    cut.write_bytes(cut.read_bytes()[:9000])
    status, (row,), _ = run([create_scan()], "--no-reports")
    assert status == 1 and row["hc_mm"] and "IM_2 is not in this report" in row["notes"]


@pytest.mark.parametrize(("options", "images", "reports"), [([], ["1", "1"], 0), (["--one-exam"], ["2"], 1)])
def test_loose_pictures_are_one_exam_only_when_told(run, tmp_path, options, images, reports):
    (tmp_path / "exam").mkdir()
    for name in ("a.png", "b.png"):
        Image.fromarray(get_head_phantom().pixels).save(tmp_path / "exam" / name)
    status, rows, _ = run([], "--spacing", get_head_phantom().spacing_mm[0], "--ga", "20w", *options)
    assert (status, [row["images"] for row in rows]) == (0, images) and all(row["hc_centile"] for row in rows)
    assert len(list((tmp_path / "out").glob("*.pdf"))) == reports and not list((tmp_path / "out").glob("*.dcm"))


def test_anonymous_results_do_not_depend_on_who_the_patient_is(tmp_path, save_dicom, capsys):
    """So nothing of a name, ID, date, path, UID or banner can be in them, however it is encoded."""
    results = []
    for name, day in (("Roe", "20260115"), ("Poe", "20240302")):
        located, unlocated = create_scan(name, StudyDate=day), create_scan(name, 2, StudyDate=day)
        unlocated.SequenceOfUltrasoundRegions[0].RegionLocationMinY0 = 0
        unlocated.PixelData = np.zeros_like(unlocated.pixel_array).tobytes()
        first = save_dicom(located, f"{name}/{name}1")
        save_dicom(unlocated, f"{name}/{name}2").with_name(f"{name}3.dcm").write_bytes(name.encode())
        out = tmp_path / f"out{len(results)}"
        command = ["measure", str(first.parent), "--anonymous", "--json", "--ga", "20w", f"--fetus={name}={first}"]
        assert main([*command, "--out", str(out)]) == 1
        printed = capsys.readouterr()
        results.append((printed.out, {file.name: file.read_bytes() for file in out.iterdir()}))
        assert f"{name}3.dcm" in printed.err and "Left out the pictures of 1 file" in printed.err
    assert results[0] == results[1]
    printed, files = results[0]
    assert json.loads(printed.splitlines()[0])["measurements"]["hc"]["centile"] is not None
    assert sorted(name for name in files if name.endswith((".png", ".dcm"))) == [
        "image-00001.calipers.png",
        "image-00001.heatmap.png",
    ]
    assert b"banner could not be located" in files["exam-00001.html"] and "exam-00001.pdf" in files


def test_a_page_of_patient_details_has_no_anonymous_picture(run, tmp_path):
    page = create_scan()
    pixels = np.full_like(page.pixel_array, 90)
    page.PixelData = cv2.putText(pixels, "ROE, JANE 1990-01-02", (150, 200), 0, 0.7, (255,), 2).tobytes()
    _, _, printed = run([page], "--anonymous", "--no-reports")
    assert not list((tmp_path / "out").glob("*.png")) and "no view was recognised" in printed.out


def test_anonymous_results_are_not_put_beside_named_ones(run):
    run([create_scan()], "--no-reports")
    status, _, printed = run([], "--anonymous")
    assert status == 2 and "new or empty folder" in printed.err


def test_measuring_without_a_report_loads_none_of_its_libraries(save_dicom):
    code = "import sys; from fetalsono.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", code, "measure", save_dicom(create_scan())], text=True
    ).split()
    assert "centile" not in loaded and not {"highdicom", "typst", "jinja2"} & set(loaded)
