"""Sheets of points, as people save them."""

import io
import json
import re
import zipfile

import cv2
import numpy as np
import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fetalsono.cli import main
from fetalsono.dataset_tools import tables
from fetalsono.dataset_tools.vocabulary import parse_number
from fetalsono.label_format import read_labels

ROWS = [
    ["image", "patient", "spacing_mm", "tcd_x1", "tcd_y1", "tcd_x2", "tcd_y2"],
    ["a.png", "Müller", 0.25, 80.5, 20, 82, 100.25],
    ["more/b.png", "7", 0.3, 70, 30.5, 75, 90],
]
TCD = {"a.png": [[80.5, 20], [82, 100.25]], "more/b.png": [[70, 30.5], [75, 90]]}


def format_rows(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


CLEAN = format_rows(ROWS)


@pytest.fixture
def build(tmp_path, speckle, capsys):
    """Builds from a sheet, and gives the exit code, the lines by image, and standard error."""
    (tmp_path / "more").mkdir()
    cv2.imwrite(str(tmp_path / "a.png"), speckle)
    cv2.imwrite(str(tmp_path / "more/b.png"), speckle[::-1])

    def run(content, *options, name="points.csv"):
        sheet, labels = tmp_path / name, tmp_path / "labels.jsonl"
        if content is not None:
            sheet.write_bytes(content if isinstance(content, bytes) else content.encode())
        labels.unlink(missing_ok=True)
        exit_code = main(["dataset", "build", str(tmp_path), "--sheet", str(sheet), *options])
        lines = map(json.loads, labels.read_text().splitlines()) if labels.exists() else ()
        return exit_code, {line["image"]: line for line in lines}, capsys.readouterr().err

    return run


def test_a_row_becomes_a_label_on_the_plane_that_its_caliper_implies(build):
    exit_code, lines, _ = build(CLEAN, "--test-share", "0")
    assert exit_code == 0
    assert lines["a.png"] == {
        "image": "a.png",
        "split": "train",
        "patient": "Müller",
        "plane": "transcerebellar",
        "spacing_mm": [0.25, 0.25],
        "calipers": {"tcd": TCD["a.png"]},
    }


SAVED = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": format_rows(ROWS, "\t"),
    "semicolons and decimal commas": "sep=;\n" + format_rows(ROWS, ";").replace(".", ",").replace(",png", ".png"),
    "quoted decimal commas": CLEAN.replace("80.5", '"80,5"').replace("0.25,80", '"0,25",80'),
    "a title and empty rows": "Calipers; March, 2026\n\n,,,\n" + CLEAN.replace("\n", "\n,,,,,,\n"),
    "typed headings": "File name,Patient ID,Spacing (mm),TCD X1 (px),TCD y1,x2 TCD,TCD 2 Y\n" + format_rows(ROWS[1:]),
    "merged headings": "Image,Patient,Spacing,TCD,,,\n,,,x1,y1,x2,y2\n" + format_rows(ROWS[1:]),
    "spaces and units": format_rows(ROWS, " , ").replace("0.3 ", "0.3 mm ").replace("90", "90 px"),
    "names typed loosely": CLEAN.replace("a.png", "A").replace("more/b.png", "b.PNG"),
    "another computer's paths": CLEAN.replace("a.png", r"D:\scans\a.png").replace("more/", "D:\\scans\\more\\"),
    "accents as macOS types them": CLEAN.replace("ü", "u\u0308"),
    "a comma at the end of each row": format_rows(ROWS[:1]) + format_rows(ROWS[1:]).replace("\n", ",\n"),
    "a repeated header and row": CLEAN + CLEAN,
    "from the lower end": CLEAN.replace("80.5,20,82,100.25", "82,100.25,80.5,20"),
    "a row for each measurement": (
        "image,patient,spacing,measurement,x1,y1,x2,y2\n"
        "a.png,Müller,0.25,Transcerebellar diameter,80.5,20,82,100.25\na.png,,,CMS,n/a,-,,\n"
        "more/b.png,7,0.3,tcd,70,30.5,75,90\n"
    ),
    "a row for each point": (
        "image,patient,spacing,measurement,point,x,y\na.png,Müller,0.25,tcd,1,80.5,20\nb,7,0.3,tcd,2,75,90\n"
        "a.png,müller,,tcd,2,82,100.25\nb,,,tcd,1,70,30.5\n"
    ),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_sheet_gives_the_same_labels_however_it_was_saved(build, way):
    assert build(SAVED[way]) == build(CLEAN)


def test_a_workbook_gives_the_same_labels_and_its_hidden_sheets_are_not_read(build, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["How to measure"])
    points, old = book.create_sheet("Points"), book.create_sheet("Old")
    for row in [["Calipers"], [], *ROWS[:2], ["more/b.png", 7.0, "0,3", *ROWS[2][3:]]]:
        points.append(row)
    for row in [ROWS[0], ["a.png", "x", 0.25, 90, 20, 90, 100]]:
        old.append(row)
    old.sheet_state = "hidden"
    book.save(tmp_path / "points.xlsx")
    assert build(None, name="points.xlsx")[:2] == build(CLEAN)[:2]


def write_workbook_with_formulas(path, references, cell_xml, is_calculated=False):
    """Write `ROWS` and a column of remarks, with `cell_xml` after the reference of each cell in `references`."""
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in [[*ROWS[0], "remark"], *ROWS[1:]]:
        book.active.append(row)
    for reference in references:
        book.active[reference] = "=1"
    book.calculation.fullCalcOnLoad = not is_calculated
    book.save(content)
    with zipfile.ZipFile(content) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, re.sub(r"><f>1</f><v ?(/|></v)>", cell_xml, source.read(name).decode()))


@pytest.mark.parametrize(
    ("references", "cell_xml", "is_calculated"),
    [
        (["D2", "E2", "F2", "G2"], "><f>1</f><v/>", False),
        (["D2", "E2", "F2", "G2"], "><f>1</f>", True),
        (["D2"], "><f>1</f><v>0</v>", False),
        (["C2"], "><f>1</f><v/>", False),
        ([f"{column}2" for column in "ABCDEFG"], "><f>1</f><v/>", False),
    ],
)
def test_a_formula_with_no_cached_value_is_reported_with_its_row(build, tmp_path, references, cell_xml, is_calculated):
    write_workbook_with_formulas(tmp_path / "points.xlsx", references, cell_xml, is_calculated)
    exit_code, lines, errors = build(None, name="points.xlsx")
    assert exit_code == 1 and list(lines) == ["more/b.png"]
    assert re.search("row 2: .*formula has no cached value", errors)


@pytest.mark.parametrize(
    ("reference", "cell_xml", "cause"),
    [("C1", "><f>1</f><v/>", "no cached value"), ("A2", ' t="e"><f>1</f><v>#REF!</v>', "no image '#REF!'")],
)
def test_a_heading_or_an_image_that_a_formula_fails_to_give_is_reported(build, tmp_path, reference, cell_xml, cause):
    write_workbook_with_formulas(tmp_path / "points.xlsx", [reference], cell_xml)
    exit_code, _, errors = build(None, name="points.xlsx")
    assert exit_code == 1 and cause in errors


@pytest.mark.parametrize(
    ("reference", "cell_xml", "is_calculated"),
    [("D2", "><f>1</f><v>80.5</v>", False), ("H2", "><f>1</f><v/>", False), ("D9", ' t="str"><f>1</f><v/>', True)],
)
def test_a_calculated_or_unused_formula_changes_no_label(build, tmp_path, reference, cell_xml, is_calculated):
    write_workbook_with_formulas(tmp_path / "points.xlsx", [reference], cell_xml, is_calculated)
    assert build(None, name="points.xlsx")[:2] == build(CLEAN)[:2]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("a.png", "c.png", "there is no image 'c.png'"),
        ("a.png", "more/a.png", "there is no image 'more/a.png'"),
        ("a.png", "", "the image cell is empty"),
        ("Müller", "", "the patient cell is empty"),
        ("80.5", "8o", "tcd_x1: '8o' is not a number"),
        ("80.5", "1.080", "may be a decimal or thousands"),
        ("80.5", "80,5", "more cells than the header"),
        ("80.5", "", "lacks its x or its y"),
        ("82,100.25", ",", "tcd needs 2 points, and has 1"),
        ("80.5", "180.5", "tcd lies outside the image"),
        ("80.5,20,82,100.25", "20,5,20.5,25", "not millimetres"),
        ("Müller,0.25", "Müller,2.5", "tcd is 200.7 mm, outside the possible"),
    ],
)
def test_a_bad_row_is_named_with_its_cause_and_the_other_is_still_labelled(build, old, new, cause):
    exit_code, lines, errors = build(CLEAN.replace(old, new))
    assert (exit_code, list(lines)) == (1, ["more/b.png"])
    assert "points.csv, row 2: " in errors
    assert cause in errors


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (CLEAN.encode("cp1252"), "a.csv", "not UTF-8"),
        (format_rows(ROWS[1:]), "a.csv", "no header"),
        (CLEAN.replace("tcd_x1", "tcd_x1 (mm)"), "a.csv", "not in pixels"),
        (CLEAN.replace("tcd_x2", "TCD X1"), "a.csv", "mean the same"),
        (CLEAN.replace("tcd_", ""), "a.csv", "names no measurement"),
        (CLEAN.replace("tcd_", "tdc_"), "a.csv", "'tdc_x1'"),
        (CLEAN.replace("Müller", '"Müller'), "a.csv", "quotation marks"),
        (b"\xd0\xcf\x11\xe0", "a.xls", "save it as .xlsx"),
    ],
)
def test_a_sheet_that_could_be_misread_gives_no_label(build, content, name, cause):
    exit_code, lines, errors = build(content, name=name)
    assert (exit_code, lines) == (1, {})
    assert name in errors
    assert cause in errors


def test_decimal_commas_that_spill_into_blank_columns_are_not_taken_for_another_caliper(build):
    header = ",".join(f"{name}_{axis}{number}" for name in ("tcd", "cms") for number in (1, 2) for axis in "xy")
    exit_code, lines, errors = build(f"image,{header}\na.png,80,75,20,75,82,75,100,75,,,,\n")
    assert (exit_code, lines) == (1, {})
    assert "more cells than the header" in errors


def test_a_name_that_fits_two_images_is_not_guessed(build, tmp_path, speckle):
    (tmp_path / "yet more").mkdir()
    cv2.imwrite(str(tmp_path / "yet more/b.png"), speckle[:, ::-1])
    exit_code, lines, errors = build(CLEAN.replace("more/", ""))
    assert (exit_code, list(lines)) == (1, ["a.png"])
    assert "'b.png' could be" in errors


def test_a_sheet_past_the_limit_is_refused(build, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 2)
    assert "too large" in build(CLEAN)[2]


def test_two_placings_of_a_caliper_need_a_reader_each(build, tmp_path):
    again = ["a.png", "Müller", 0.25, 84.5, 20, 86, 100.25]
    exit_code, lines, errors = build(format_rows([*ROWS, again]))
    assert (exit_code, list(lines)) == (1, ["more/b.png"])
    assert "row 4: name each reader" in errors

    readers = ["reader", "NA", "na", "Ben"]
    assert build(format_rows([*row, reader] for row, reader in zip([*ROWS, again], readers, strict=True)))[0] == 0
    both, one = read_labels(tmp_path)
    assert [reading.reader for reading in (*both.readings, one)] == ["NA", "Ben", "NA"]
    assert both.calipers["tcd"].tolist() == [[82.5, 20], [84, 100.25]]


def test_a_cistern_and_a_fold_that_were_drawn_inwards_are_turned_round(build):
    rows = "image,measurement,x1,y1,x2,y2\na,tcd,80,20,80,100\na,cm,115,60,95,60\na,nf,140,60,120,60\n"
    calipers = build(rows)[1]["a.png"]["calipers"]
    assert (calipers["cms"], calipers["nft"]) == ([[95, 60], [115, 60]], [[120, 60], [140, 60]])


def test_the_ends_of_a_heads_axes_give_its_ellipse_in_any_order(build):
    headings = ",".join(f"hc_{axis}{number}" for number in range(1, 5) for axis in "xy")
    line = build(f"image,{headings}\na,20,60,80,20,140,60,80,100\n")[1]["a.png"]
    assert (line["plane"], line["head"]) == ("head", {"centre": [80, 60], "semi_axes": [60, 40], "angle_deg": 0})


@given(st.integers(10_000, 9_999_999), st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("\u202f", ",")]))
def test_a_number_reads_the_same_in_every_locale(thousandths, marks):
    text = f"{thousandths / 1000:,.3f}".translate(dict(zip(map(ord, ",."), marks, strict=True)))
    assert parse_number(text) == thousandths / 1000


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(st.integers(0, len(CLEAN)), st.text('",;\n\0 x1.-é', min_size=1, max_size=4))
def test_a_stray_keystroke_gives_labels_or_a_message_and_never_a_crash(build, index, stray):
    exit_code, lines, errors = build(CLEAN[:index] + stray + CLEAN[index:])
    assert len(lines) == 2 or (exit_code == 1 and "problem: " in errors)
    assert all(np.isfinite(line["calipers"]["tcd"]).all() for line in lines.values())
