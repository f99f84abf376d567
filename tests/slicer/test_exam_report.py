"""The exam's age, flags and report, through the real panel."""

import csv

import cv2
import pydicom
import pytest
import qt
from PySide6.QtTest import QTest

from fetalsono.clinical.dating import GivenAge
from fetalsono.export.wording import format_centile
from fetalsono.phantom.exam import create_image_dataset, create_scanner_report
from FetalSonoLib import formatting
from scene_helpers import get_head, get_points, get_slicer_length, get_visible_calipers, read_findings, run_command
from test_panel import read_rows, user  # noqa: F401


def type_age(ui, text):
    ui.ageEdit.clear()
    QTest.keyClicks(ui.ageEdit, text)
    QTest.keyClick(ui.ageEdit, qt.Qt.Key_Return)


def test_the_age_gives_centiles_an_edit_raises_a_flag_and_both_reach_the_report(app, user, save_dicom, tmp_path):  # noqa: F811
    ui, logic = user.ui, user.widget.panel.logic
    save_dicom(create_image_dataset(get_head(), "other"), "exam/IM_2")
    user.press(
        ui.openFolderButton, choosing=save_dicom(create_image_dataset(get_head("transventricular")), "exam/IM_1").parent
    )
    user.press(ui.measureButton)
    ours, theirs = logic.exam.images
    assert {row[2] for row in read_rows(ui.measurementTable)} == {""} and "no centiles" in ui.examLabel.text()

    type_age(ui, "20.3")
    assert "ambiguous" in ui.statusLabel.text() and ours.age.days is None
    type_age(ui, "20+0")
    assert (ours.age.days, theirs.age.days) == (140, None)
    assert read_rows(ui.measurementTable)[1][2] == format_centile(ours.findings[0].measurements["hc"]) != ""

    caliper = get_visible_calipers()["aw"]
    near, far = get_points(caliper)
    caliper.SetNthControlPointPosition(1, near + (far - near) * 10.2 / get_slicer_length(caliper))
    assert read_rows(ui.measurementTable)[0][1:] == ["10.2 mm", ">99", "look again", "edited"]
    assert "Look again: AW 10.2 mm" in ui.examLabel.text()
    user.select_row(ui.imageTable, "IM_2")
    assert ui.ageEdit.text() == "" and "AW" not in ui.examLabel.text()

    app.save(tmp_path / "scene.mrb")
    app.scene.Clear()
    app.open(tmp_path / "scene.mrb")
    logic.export(out := tmp_path / "out")
    row, _ = csv.DictReader((out / "exams.csv").read_text("utf-8-sig").splitlines())
    assert (row["age_days"], row["edited"], row["flags_firm"]) == ("140", "aw", "aw")
    assert "AW 10.2 mm is 10 mm or more" in (out / row["report"]).read_text()
    report = pydicom.dcmread((out / row["report"]).with_suffix(".dcm"))
    assert report.PatientID == "phantom-phantom"
    assert any("Placed by hand" in str(element.value) for element in report.iterall() if element.VR == "UT")


def test_the_age_follows_the_images_that_join_and_leave_an_exam(app, measure_dataset):
    first = measure_dataset(create_image_dataset(get_head(), age_days=140))
    assert first.findings[0].age_days == 140
    second = measure_dataset(create_image_dataset(get_head(), number=2, age_days=168), "IM_0002")
    assert first.findings[0].age_days is None
    app.scene.RemoveNode(second.volume)
    assert first.findings[0].age_days == 140


def test_a_study_that_is_split_between_patients_says_so(logic, measure_dataset):
    renamed = create_image_dataset(get_head(), number=2)
    renamed.PatientName = "Doe"
    measure_dataset(create_image_dataset(get_head()))
    measure_dataset(renamed, "IM_0002")
    assert [exam.notes[0].startswith("Other files of this study") for exam in logic.build_exams()] == [True, True]


def test_twins_and_the_scanners_report(logic, save_dicom):
    first, second = (create_image_dataset(get_head("transthalamic"), number=number) for number in (1, 2))
    for name, dataset in (
        ("IM_1", first),
        ("IM_2", second),
        ("SR_1", create_scanner_report(first, 143, fetus_count=2)),
    ):
        directory = save_dicom(dataset, f"exam/{name}").parent
    logic.load(directory)
    for image in logic.exam.images:
        logic.measure(image.volume)
    (exam,) = logic.build_exams()
    assert (exam.age.days, exam.age.source) == (143, "scanner_report")
    assert "conflict" in [flag.kind for flag in exam.fetuses[""].flags]
    for image, label in zip(logic.exam.images, "ab", strict=True):
        logic.set_fetus(image, label)
    assert list(logic.build_exams()[0].fetuses) == ["A", "B"]


@pytest.mark.parametrize(("joined", "ages", "reports"), [(False, [140, None], 0), (True, [140, 140], 1)])
def test_pictures_with_no_study_share_an_age_and_a_report_only_when_told(logic, tmp_path, joined, ages, reports):
    for name in ("a.png", "b.png"):
        cv2.imwrite(str(tmp_path / name), get_head().pixels)
        logic.measure(logic.load(tmp_path / name))
    logic.group_images_without_study(joined)
    logic.set_age(logic.exam.images[0], GivenAge("ga", "20w"))
    logic.export(tmp_path / "out")
    assert [image.findings[0].age_days for image in logic.exam.images] == ages
    assert len(list((tmp_path / "out").glob("*.pdf"))) == reports


def read_exam_rows(directory):
    return list(csv.DictReader((directory / "exams.csv").read_text("utf-8-sig").splitlines()))


def set_length(image, name, length_mm):
    caliper = image.overlay.calipers[0, name]
    near, far = get_points(caliper)
    caliper.SetNthControlPointPosition(1, near + (far - near) * length_mm / get_slicer_length(caliper))


def test_exams_are_grouped_dated_and_annotated_as_the_command_does(app, logic, save_dicom, tmp_path):
    first, later = (
        create_image_dataset(get_head(), age_days=168),
        create_image_dataset(get_head(), number=2, age_days=168),
    )
    later.StudyDate = "20260415"
    twins = [create_image_dataset(get_head("transthalamic"), "twins", number, 140) for number in (1, 2)]
    twins[0].SeriesDescription, twins[1].SeriesDescription = "Twin A", "Twin B"
    datasets = {"a/IM_1": first, "a/IM_2": later, "a/SR_1": create_scanner_report(first, 140)}
    datasets |= {"b/IM_1": twins[0], "b/IM_2": twins[1], "b/IM_3": create_image_dataset(get_head(), "twins", 3, 140)}
    (directory := tmp_path / "exams").mkdir()
    for name, dataset in datasets.items():
        path = save_dicom(dataset, f"exams/{name}")
    path.write_bytes(path.read_bytes()[:5000])
    (directory / "a/empty.dcm").touch()
    logic.load(directory)
    for image in logic.exam.images:
        logic.measure(image.volume)
    app.save(tmp_path / "scene.mrb")
    app.open(tmp_path / "scene.mrb")
    logic.export(tmp_path / "slicer")

    assert read_findings(tmp_path / "slicer") == run_command(directory, tmp_path / "command")
    actual = read_exam_rows(tmp_path / "slicer")
    assert actual == read_exam_rows(tmp_path / "command")
    assert [(row["age_days"], row["fetus"]) for row in actual] == [("140", ""), ("230", ""), ("140", "A"), ("140", "B")]
    assert "empty.dcm" in actual[0]["notes"] and "IM_3" in actual[2]["notes"] and "IM_3" not in actual[0]["notes"]
    image = logic.exam.images[2]
    assert "IM_3" in formatting.format_exam_summary(image.age, logic.exam.build_exams(image))


def test_a_scanner_report_dates_the_images_that_are_opened_after_it(logic, save_dicom):
    dataset = create_image_dataset(get_head(), age_days=168)
    list(logic.load_in_steps([save_dicom(create_scanner_report(dataset, 140), "SR_1")], []))
    assert logic.measure(logic.load(save_dicom(dataset)))[0].age_days == 140


def test_the_largest_ventricle_counts_though_a_smaller_one_was_edited(logic, measure_dataset, tmp_path):
    images = [
        measure_dataset(create_image_dataset(get_head("transventricular"), number=number), f"IM_{number}")
        for number in (1, 2)
    ]
    set_length(images[1], "aw", 12.0)
    set_length(images[0], "aw", 5.3)
    logic.export(tmp_path / "out")
    assert float(read_exam_rows(tmp_path / "out")[0]["aw_mm"]) == pytest.approx(12.0)
    assert "AW 12.0 mm" in formatting.format_exam_summary(images[0].age, logic.exam.build_exams(images[0]))
