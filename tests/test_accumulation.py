"""Several runs into one output directory."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from exam_helpers import (
    count_caliper_pictures,
    create_scan,
    get_phantom,
    read_contents,
    read_exams,
    read_findings,
    read_rows,
    run_measure,
)
from PIL import Image

from fetalsono.api import measure_files
from fetalsono.editing import Review, get_manual_changes
from fetalsono.exam import ExamBuilder, ScanHeader
from fetalsono.export import OutputError, OutputFolder
from fetalsono.inference import Measurer
from fetalsono.phantom.exam import create_scanner_report
from fetalsono.report import ExamFolder
from fetalsono.scans import read_scan

RELEASED = Path(__file__).parent / "released" / "0.2.0"
SPACING = str(get_phantom().spacing_mm[0])


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def exam_paths(save_dicom):
    planes = ("transcerebellar", "transventricular")
    return [save_dicom(create_scan("one", n, plane, age_days=161), f"exam/IM_{n}") for n, plane in enumerate(planes)]


def export_review(output_directory, path, correct, spacing=None, plane=None):
    """Export as Slicer does, after `correct` changed the review. Returns the exported finding."""
    scan = read_scan(path, spacing)
    review = correct(Review(Measurer.load().measure(scan, plane=plane)[0], plane))
    finding, builder = review.build_finding(scan.panes[0]), ExamBuilder()
    builder.add_scan(ScanHeader(scan.source, scan.tags), [finding], lambda: scan)
    with ExamFolder(output_directory, with_reports=False) as output:
        output.add(scan, [finding], get_manual_changes({0: review}, spacing is not None))
        output.add_exam(*builder.build_exams())
    return finding


def drag_caliper(review, name="tcd"):
    return review.with_handles(name, review.get_handles_px(name) + np.array([[0, 0], [6, 6]]))


def rewrite_table(path, change_rows, **format_options):
    rows = change_rows(read_rows(path))
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0], **format_options)
        writer.writeheader()
        writer.writerows(rows)


def remove_index(output_directory):
    """Version 0.2.0 wrote the same lists, and no index."""
    (output_directory / ".fetalsono-index.json").unlink()


@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.parametrize("kind", ["dicom", "same UIDs", "picture"])
def test_the_next_patient_at_the_same_path_replaces_nothing(tmp_path, output_directory, save_dicom, kind, has_index):
    def measure_patient(seed):
        if kind == "picture":
            Image.fromarray(get_phantom(seed=seed).pixels).save(tmp_path / "IM_0001", "PNG")
        else:
            save_dicom(create_scan(str(seed) if kind == "dicom" else "one", seed=seed, PatientID=f"P{seed}"))
        assert run_measure(output_directory, tmp_path / "IM_0001", "--spacing", SPACING) == 0
        return (
            read_findings(output_directory),
            read_exams(output_directory),
            (output_directory / "IM_0001.calipers.png").read_bytes(),
        )

    first_findings, first_rows, first_picture = measure_patient(1)
    has_index or remove_index(output_directory)
    findings, rows, picture = measure_patient(2)
    assert (findings[:1], rows[:1], picture) == (first_findings, first_rows, first_picture)
    pictures = [row["picture"] for row in read_rows(output_directory / "findings.csv")]
    assert len(rows) == 2 and pictures == ["IM_0001.calipers.png", "IM_0001-2.calipers.png"]
    assert measure_patient(1) == (findings, rows, picture)


@pytest.mark.parametrize(("name", "expected_status"), [("mistyped", 1), ("empty", 0)])
def test_a_run_that_finds_nothing_changes_nothing(tmp_path, output_directory, exam_paths, name, expected_status):
    (tmp_path / "empty").mkdir()
    run_measure(output_directory, *exam_paths)
    before = read_contents(output_directory)
    assert (
        run_measure(output_directory, tmp_path / name) == expected_status and read_contents(output_directory) == before
    )


@pytest.mark.parametrize("has_index", [True, False])
def test_one_image_measured_again_keeps_the_whole_exam_without_its_other_files(
    output_directory, exam_paths, save_dicom, has_index
):
    report_path = save_dicom(create_scanner_report(create_scan(), 140), "exam/SR")
    run_measure(output_directory, report_path.parent, with_reports=True)
    before = read_exams(output_directory), read_findings(output_directory), sorted(read_contents(output_directory))
    has_index or remove_index(output_directory)
    report_path.unlink()
    save_dicom(create_scan("another patient"), "exam/IM_1")
    assert run_measure(output_directory, exam_paths[0], with_reports=True) == 0
    assert (
        read_exams(output_directory),
        read_findings(output_directory),
        sorted(read_contents(output_directory)),
    ) == before
    page = output_directory / before[0][0]["report"]
    assert count_caliper_pictures(page) == 2
    report = pydicom.dcmread(page.with_suffix(".dcm"))
    assert {"11863-8", "11984-2"} <= {element.value for element in report.iterall() if element.keyword == "CodeValue"}


def test_an_exam_measured_in_parts_equals_one_measured_whole(tmp_path, output_directory, exam_paths):
    run_measure(tmp_path / "whole", *exam_paths, "--ga", "21w")
    run_measure(output_directory, exam_paths[0], "--ga", "19w")
    run_measure(output_directory, exam_paths[1], "--ga", "21w")
    run_measure(output_directory, exam_paths[0])
    assert read_contents(output_directory) == read_contents(tmp_path / "whole")


def test_a_repaired_file_replaces_its_error(output_directory, exam_paths):
    content = exam_paths[1].read_bytes()
    exam_paths[1].write_bytes(b"")
    run_measure(output_directory, *exam_paths)
    run_measure(output_directory, exam_paths[0])
    assert "IM_1" in read_exams(output_directory)[0]["notes"]
    exam_paths[1].write_bytes(content)
    run_measure(output_directory, exam_paths[1])
    assert [finding["error"] for finding in read_findings(output_directory)] == [None, None]
    assert [(row["images"], row["notes"]) for row in read_exams(output_directory)] == [("2", "")]


def test_a_file_that_an_earlier_run_could_not_read_is_named_in_its_exam(output_directory, exam_paths, save_dicom):
    exam_paths[1].write_bytes(b"")
    run_measure(output_directory, exam_paths[1])
    run_measure(output_directory, exam_paths[0], save_dicom(create_scan("two"), "other/IM_1"))
    assert ["IM_1 may belong" in row["notes"] for row in read_exams(output_directory)] == [True, False]


def test_a_file_that_is_damaged_later_keeps_its_result(output_directory, exam_paths):
    run_measure(output_directory, *exam_paths)
    before = read_findings(output_directory)
    exam_paths[1].write_bytes(exam_paths[1].read_bytes()[:9000])
    assert run_measure(output_directory, *exam_paths) == 1
    assert read_findings(output_directory)[:2] == before and read_exams(output_directory)[0]["hc_mm"]


@pytest.mark.parametrize("has_index", [True, False])
def test_twins_stay_assigned(output_directory, exam_paths, has_index):
    run_measure(output_directory, *exam_paths, f"--fetus=A={exam_paths[0]}", f"--fetus=B={exam_paths[1]}")
    before = read_exams(output_directory)
    has_index or remove_index(output_directory)
    run_measure(output_directory, exam_paths[0])
    assert read_exams(output_directory) == before and len(before) == 2


def test_a_later_visit_under_one_study_uid_is_another_exam(output_directory, exam_paths, save_dicom):
    run_measure(output_directory, exam_paths[0], "--ga", "20w")
    run_measure(output_directory, save_dicom(create_scan(number=5, StudyDate="20260415")), "--ga", "33w")
    assert [(row["images"], row["age_days"]) for row in read_exams(output_directory)] == [("1", "140"), ("1", "231")]


@pytest.mark.parametrize("has_index", [True, False])
def test_joined_pictures_stay_one_exam_and_apart_from_the_next_patients(tmp_path, output_directory, has_index):
    paths = [tmp_path / f"{seed}.png" for seed in range(3)]
    for seed, path in enumerate(paths):
        Image.fromarray(get_phantom(seed=seed).pixels).save(path)
    run_measure(output_directory, *paths[:2], "--one-exam", "--ga", "20w")
    has_index or remove_index(output_directory)
    run_measure(output_directory, paths[2], "--one-exam")
    for repeated_paths in (paths[1:2], paths):
        run_measure(output_directory, *repeated_paths)
        assert [(row["images"], row["age_days"]) for row in read_exams(output_directory)] == [("2", "140"), ("1", "")]
        assert [finding["age_days"] for finding in read_findings(output_directory)] == [140, 140, None]


@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.parametrize("is_moved", [False, True])
def test_edits_and_removals_survive_the_command(output_directory, exam_paths, capsys, is_moved, has_index):
    run_measure(output_directory, *exam_paths)
    edited = export_review(output_directory, exam_paths[0], lambda review: drag_caliper(review).with_handles("nft", []))
    markups = (output_directory / "IM_0.mrk.json").read_bytes()
    has_index or remove_index(output_directory)
    directory = exam_paths[0].parent
    capsys.readouterr()
    run_measure(output_directory, directory.rename(directory.with_name("moved")) if is_moved else directory, "--json")
    printed = capsys.readouterr()
    (row,), (finding, _) = read_exams(output_directory), read_findings(output_directory)
    assert (float(row["tcd_mm"]), row["edited"], row["nft_mm"]) == (edited.measurements["tcd"].mm, "tcd", "")
    assert (
        finding["withheld"]["nft"] == "removed by hand" and (output_directory / "IM_0.mrk.json").read_bytes() == markups
    )
    assert json.loads(printed.out.splitlines()[0]) == finding and "corrections of 1 file" in printed.err


def test_an_edit_survives_the_documented_python_program(output_directory, exam_paths):
    edited = export_review(output_directory, exam_paths[0], drag_caliper)
    with OutputFolder(output_directory) as output:
        for scan, findings in measure_files(Measurer.load(), exam_paths):
            output.add(scan, findings)
    assert read_findings(output_directory)[0] == edited.to_json()
    run_measure(output_directory, exam_paths[0])
    assert [(row["images"], row["edited"]) for row in read_exams(output_directory)] == [("2", "tcd")]


def test_only_a_person_changes_or_undoes_an_edit(output_directory, exam_paths):
    export_review(output_directory, exam_paths[0], drag_caliper)
    export_review(output_directory, exam_paths[0], lambda review: drag_caliper(review, "cms"))
    assert read_exams(output_directory)[0]["edited"] == "tcd cms"
    export_review(output_directory, exam_paths[0], lambda review: drag_caliper(review).reset("tcd"))
    assert read_exams(output_directory)[0]["edited"] == "cms"


def test_a_plane_and_a_scale_set_by_hand_survive(tmp_path, output_directory, exam_paths):
    Image.fromarray(get_phantom().pixels).save(picture_path := tmp_path / "picture.png")
    export_review(output_directory, exam_paths[0], lambda review: review, plane="other")
    export_review(output_directory, picture_path, lambda review: review, spacing=float(SPACING))
    before = read_exams(output_directory)
    run_measure(output_directory, exam_paths[0], picture_path, "--spacing", "0.5")
    assert [row["tcd_mm"] and round(float(row["tcd_mm"])) for row in read_exams(output_directory)] == [
        row["tcd_mm"] and round(float(row["tcd_mm"])) for row in before
    ]
    assert [(finding["plane"], finding["spacing_mm"][0]) for finding in read_findings(output_directory)] == [
        ("other", pytest.approx(float(SPACING))),
        ("transcerebellar", float(SPACING)),
    ]


def test_a_rejected_value_is_not_the_largest(output_directory, save_dicom):
    paths = [save_dicom(create_scan("one", n, "transventricular"), f"IM_{n}") for n in range(2)]
    export_review(output_directory, paths[0], lambda review: review.with_handles("aw", [[300, 200], [300, 210]]))
    run_measure(output_directory, *paths)
    edited_mm, machine_mm = (finding["measurements"]["aw"]["mm"] for finding in read_findings(output_directory))
    assert edited_mm < machine_mm == float(read_exams(output_directory)[0]["aw_mm"])
    export_review(output_directory, paths[1], lambda review: review.with_handles("aw", []))
    run_measure(output_directory, *paths)
    assert float(read_exams(output_directory)[0]["aw_mm"]) == edited_mm


@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.parametrize("name", ["findings.csv", "exams.csv"])
def test_a_users_column_is_kept_after_a_spreadsheet_sorted_and_saved_it(
    output_directory, exam_paths, save_dicom, name, has_index
):
    def save_in_spreadsheet(rows):
        for index, row in enumerate(rows):
            row |= {column: f"{float(text):.10g}" for column, text in row.items() if column.endswith("_mm") and text}
            row |= {"study_date": "1/15/2026"} if "study_date" in row else {}
            row["Geprüft"] = f"=A{index}, ja"
        return rows[::-1]

    paths = [exam_paths[0], save_dicom(create_scan("two"))]
    run_measure(output_directory, *paths)
    has_index or remove_index(output_directory)
    rewrite_table(output_directory / name, save_in_spreadsheet)
    assert run_measure(output_directory, *paths, save_dicom(create_scan("three"), "IM_3")) == 0
    key = "patient_id" if name == "exams.csv" else "source"
    cells = {row[key]: row["Geprüft"] for row in read_rows(output_directory / name)}
    keys = ["phantom-one", "phantom-two"] if name == "exams.csv" else list(map(str, paths))
    assert [cells.pop(key) for key in keys] == ["=A0, ja", "=A1, ja"] and list(cells.values()) == [""]


@pytest.mark.parametrize("name", ["findings.csv", "exams.csv"])
@pytest.mark.parametrize(
    ("change_rows", "format_options", "expected_cause"),
    [
        (lambda rows: [rows[0] | {"tcd_mm": "25"}], {}, "tcd_mm in row 2 was changed"),
        (lambda rows: [*rows, dict.fromkeys(rows[0], "mine")], {}, "no record of row 3"),
        (lambda rows: rows, {"delimiter": ";"}, "commas"),
    ],
)
def test_other_changes_to_a_list_are_refused_before_anything_is_written(
    output_directory, exam_paths, capsys, name, change_rows, format_options, expected_cause
):
    run_measure(output_directory, exam_paths[0])
    expected_rows = read_rows(output_directory / name)
    rewrite_table(output_directory / name, change_rows, **format_options)
    before = read_contents(output_directory)
    assert run_measure(output_directory, *exam_paths) == 2 and read_contents(output_directory) == before
    assert expected_cause in capsys.readouterr().err
    (output_directory / name).rename(output_directory / "mine.csv")
    assert run_measure(output_directory, exam_paths[0]) == 0 and read_rows(output_directory / name) == expected_rows


@pytest.mark.parametrize("name", ["findings.csv", "findings.jsonl", "exams.csv", ".fetalsono-index.json"])
@pytest.mark.parametrize("content", [b"name,outcome\nRoe,well\n", b'{"mine": 1}\n', b"\xff\xfe\x00"])
def test_a_users_own_file_is_refused(output_directory, exam_paths, name, content):
    output_directory.mkdir()
    (output_directory / name).write_bytes(content)
    assert run_measure(output_directory, exam_paths[0]) == 2 and read_contents(output_directory) == {name: content}


def test_a_second_writer_is_refused(output_directory):
    with (
        OutputFolder(output_directory),
        pytest.raises(OutputError, match="another run"),
        OutputFolder(output_directory),
    ):
        pass


def test_a_list_that_is_saved_during_a_run_is_not_overwritten(output_directory, exam_paths):
    run_measure(output_directory, exam_paths[0])
    with pytest.raises(OutputError, match="changed a list"), OutputFolder(output_directory) as output:
        output.add(*next(measure_files(Measurer.load(), exam_paths[1:])))
        rewrite_table(output_directory / "findings.csv", lambda rows: [rows[0] | {"mine": "kept"}])
    assert read_rows(output_directory / "findings.csv")[0]["mine"] == "kept"


def test_a_loops_new_best_frame_replaces_the_old_one_unless_it_was_edited(output_directory):
    scan = read_scan(np.stack([get_phantom().pixels] * 3), float(SPACING))
    first, second, third = Measurer.load().measure(scan, all_frames=True)
    edited = drag_caliper(Review(second)).build_finding(scan.panes[0])
    for findings in ([first], [edited], [third], [replace(third, age_days=140)]):
        with OutputFolder(output_directory) as output:
            output.add(scan, findings)
    assert [(finding["frame"], finding["age_days"]) for finding in read_findings(output_directory)] == [
        (1, 140),
        (2, 140),
    ]
    assert sorted(path.name for path in output_directory.glob("*.png")) == [
        f"array_frame000{n}.{kind}.png" for n in (1, 2) for kind in ("calipers", "heatmap")
    ]


def test_a_directory_of_version_0_2_0_accumulates(output_directory):
    shutil.copytree(RELEASED / "out", output_directory)
    before, rows_before, findings_before = (
        read_contents(output_directory),
        read_exams(output_directory),
        read_findings(output_directory),
    )
    assert (
        run_measure(output_directory, RELEASED / "scans" / "b", RELEASED / "scans" / "a" / "IM_0001", with_reports=True)
        == 0
    )
    first, second, third = read_exams(output_directory)
    assert read_findings(output_directory)[1:3] == findings_before[1:] and len(read_findings(output_directory)) == 4
    assert all(first[column] == rows_before[0][column] for column in ("images", "hc_mm", "age_days", "report"))
    assert second.items() >= rows_before[1].items() and third["patient_id"] == "phantom-b"
    assert "no DICOM report" not in first["notes"] and count_caliper_pictures(output_directory / first["report"]) == 2
    untouched_names = [name for name in before if name.startswith(("IM_0001-2", "IM_0002", second["report"][:-5]))]
    assert (
        all((output_directory / name).read_bytes() == before[name] for name in untouched_names)
        and len(untouched_names) == 10
    )


def test_an_edit_that_version_0_2_0_exported_survives(output_directory):
    shutil.copytree(RELEASED / "out_edited", output_directory)
    (before,) = read_exams(output_directory)
    assert run_measure(output_directory, RELEASED / "scans" / "b", with_reports=True) == 0
    (row,) = read_exams(output_directory)
    assert all(row[column] == before[column] for column in ("tcd_mm", "edited", "report"))
    assert f"{float(before['tcd_mm']):.1f} mm" in (output_directory / row["report"]).read_text()


@pytest.mark.parametrize("column", ["tcd_mm", "fl_mm", "efw_g"])
def test_a_value_typed_into_a_list_of_version_0_2_0_is_refused(output_directory, capsys, column):
    shutil.copytree(RELEASED / "out", output_directory)
    rewrite_table(output_directory / "exams.csv", lambda rows: [rows[0] | {column: "25"}, *rows[1:]])
    before = read_contents(output_directory)
    assert run_measure(output_directory, RELEASED / "scans" / "a") == 2 and read_contents(output_directory) == before
    assert f"{column} of the exam" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["findings.csv", "exams.csv"])
def test_the_columns_of_version_0_2_0_keep_their_positions(output_directory, name):
    with ExamFolder(output_directory):
        pass
    released, current = (
        (path / name).read_text("utf-8-sig").splitlines()[0] for path in (RELEASED / "out", output_directory)
    )
    assert current.startswith(f"{released},") and {"fl_mm", "ac_mm", "brain_call"} < set(current.split(","))
