"""The report of an exam with edge cases, validated by third-party tools. `.ci/dicom` installs them."""

import json
import subprocess
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from exam_helpers import find_tool
from highdicom.sr.utils import find_content_items
from PIL import Image

from fetalsono.anatomy import STRUCTURES
from fetalsono.cli import main
from fetalsono.phantom import head_phantom, profile_phantom
from fetalsono.phantom.exam import create_image_dataset

NAME = "<script>#Müller*^Иван"


@pytest.fixture(scope="module")
def exam(tmp_path_factory):
    """Twins, of which one has a loop and the other a thick neck."""
    directory = tmp_path_factory.mktemp("report")
    phantoms = [head_phantom("transventricular", 1), head_phantom("transcerebellar", 1), profile_phantom(4, 6.5, True)]
    still, loop, neck = datasets = [
        create_image_dataset(phantom, "twins", number) for number, phantom in enumerate(phantoms, 1)
    ]
    loop.set_pixel_data(np.stack([loop.pixel_array * shown for shown in (0, 1, 0)]), "MONOCHROME2", 8)
    loop.SOPClassUID = pydicom.uid.UltrasoundMultiFrameImageStorage
    for path, dataset in (("a/<img>", still), ("a/loop", loop), ("b/neck", neck)):
        dataset.SpecificCharacterSet, dataset.PatientName = "ISO_IR 192", NAME
        (directory / path).parent.mkdir(exist_ok=True)
        dataset.save_as(directory / path, enforce_file_format=True)
    twins = [f"--fetus={label}={directory / label}" for label in "ab"]
    output_directory = directory / "out"
    assert main(["measure", str(directory), "--ga", "20w0d", "--out", str(output_directory), *twins]) == 0
    (page,) = output_directory.glob("*.html")
    findings = [json.loads(line) for line in (output_directory / "findings.jsonl").read_text().splitlines()]
    # The neck has a heat map, and so does one of the two heads, or both if neither is cleared.
    picture_count = 4 + max(1, sum(finding["brain"]["call"] != "not_suspicious" for finding in findings[:2]))
    written = sorted(output_directory.glob("*.dcm"))
    return SimpleNamespace(
        page=page, datasets=datasets, findings=findings, written=written, picture_count=picture_count
    )


def format_lengths(exam):
    return [f"{found['mm']:.1f} mm" for finding in exam.findings for found in finding["measurements"].values()]


def test_the_page_is_self_contained_and_names_stay_text(exam):
    tags, words, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, pairs: tags.append((tag, dict(pairs))), words.append
    parser.feed(exam.page.read_text())
    text, kinds = " ".join(words), [tag for tag, _ in tags]
    assert "<script>#Müller*, Иван" in text and "<img>" in text and "script" not in kinds
    assert all(
        attributes.get("src", "data:").startswith("data:") and "href" not in attributes for _, attributes in tags
    )
    ranked = [
        found for finding in exam.findings for found in finding["measurements"].values() if found["z"] is not None
    ]
    assert (kinds.count("img"), kinds.count("svg")) == (exam.picture_count, len(ranked))
    assert all(length in text for length in format_lengths(exam)) and text.count("not a medical device") == 1


def test_the_pdf_says_what_the_page_says(exam):
    pdf = exam.page.with_suffix(".pdf")
    result = subprocess.run([find_tool("pdftotext"), pdf, "-"], capture_output=True, text=True, check=True)
    text = " ".join(result.stdout.split())
    for expected in ("<script>#Müller*, Иван", "20w0d, as given", "Fetus B", "Never assessed", *format_lengths(exam)):
        assert expected in text
    assert text.count("not a medical device") == 1 and not result.stderr
    assert (
        subprocess.check_output([find_tool("pdfimages"), "-list", pdf], text=True).count("jpeg") == exam.picture_count
    )


def test_each_value_points_to_its_calipers_frame_and_fetus(exam):
    report = pydicom.dcmread(exam.page.with_suffix(".dcm"))
    assert (report.VerificationFlag, report.ContentTemplateSequence[0].TemplateIdentifier) == ("UNVERIFIED", "5000")
    numbers = {}
    for section in report.ContentSequence[4:]:
        for number in find_content_items(section, value_type="NUM", recursive=True):
            numbers[section.ContentSequence[1].TextValue, number.ConceptNameCodeSequence[0].CodeValue] = number
    for finding, fetus in zip(exam.findings, "AAB", strict=True):
        assert finding["measurements"]
        for name, found in finding["measurements"].items():
            number = numbers[fetus, STRUCTURES[name].loinc[0]]
            comment, calipers = number.ContentSequence[:2]
            image = calipers.ContentSequence[0].ReferencedSOPSequence[0]
            assert number.MeasuredValueSequence[0].NumericValue == pytest.approx(found["mm"], abs=0.005)
            assert comment.TextValue.startswith("Unverified machine output")
            points = sorted(np.reshape(calipers.GraphicData, (-1, 2)).tolist())
            assert np.array(points) == pytest.approx(np.add(sorted(found["points"]), 0.5), abs=0.01)
            assert image.ReferencedSOPInstanceUID == finding["instance_uid"]
            assert image.get("ReferencedFrameNumber") == (2 if finding["frames"] > 1 else None)


def test_a_capture_shows_the_annotated_picture_in_its_true_colours(exam):
    capture = pydicom.dcmread(exam.page.with_suffix(f".capture{exam.picture_count:02d}.dcm"))
    picture = np.asarray(Image.open(exam.page.with_name("neck.heatmap.png")))
    assert np.abs(capture.pixel_array.astype(int) - picture).mean() < 2
    assert capture.SourceImageSequence[0].ReferencedSOPInstanceUID == exam.datasets[2].SOPInstanceUID


def test_dciodvfy_finds_no_error(exam):
    assert len(exam.written) == 1 + exam.picture_count
    for path in exam.written:
        diagnostics = subprocess.run(
            [find_tool("dciodvfy"), path], capture_output=True, text=True, errors="replace"
        ).stderr
        assert (
            "Error" not in diagnostics and ("SCImage" if "capture" in path.name else "ComprehensiveSR") in diagnostics
        )


def test_dsrdump_reads_the_report(exam):
    result = subprocess.run(
        [find_tool("dsrdump"), exam.page.with_suffix(".dcm")], capture_output=True, text=True, check=True
    )
    assert "OB-GYN Ultrasound Procedure Report" in result.stdout and "E:" not in result.stderr


def test_orthanc_files_everything_under_the_scanners_study(exam, tmp_path):
    originals = [tmp_path / f"{number}.dcm" for number in range(4)]
    for path, dataset in zip(
        originals, [create_image_dataset(profile_phantom(), "other"), *exam.datasets], strict=True
    ):
        dataset.save_as(path, enforce_file_format=True)
    # Debian's Orthanc cannot be bound to loopback, so it opens no port, and its own Lua calls its REST API.
    (script := tmp_path / "store.lua").write_text(f"""
        function Initialize()
          local answers = io.open([[{tmp_path / "answers"}]], "w")
          for _, path in ipairs({{{", ".join(f"[[{path}]]" for path in [*originals, *exam.written])}}}) do
            local answer = RestApiPost("/instances", io.open(path, "rb"):read("*a")) or "null"
            answers:write((answer:gsub("\\n", " ")), "\\n")
          end
          answers:close()
          RestApiPost("/tools/shutdown", "")
        end""")
    settings = {"HttpServerEnabled": False, "DicomServerEnabled": False, "LuaScripts": [str(script)]}
    (tmp_path / "orthanc.json").write_text(json.dumps(settings | {"StorageDirectory": str(tmp_path / "storage")}))
    subprocess.run([find_tool("Orthanc"), tmp_path / "orthanc.json"], cwd=tmp_path, check=True, timeout=120)
    other, *filed = map(json.loads, (tmp_path / "answers").read_text().splitlines())
    assert len(filed) == 4 + exam.picture_count and other["ParentStudy"] != filed[0]["ParentStudy"]
    assert len({(each["ParentPatient"], each["ParentStudy"]) for each in filed}) == 1
    assert {each["Status"] for each in filed} == {"Success"} and len({each["ParentSeries"] for each in filed}) == 3
