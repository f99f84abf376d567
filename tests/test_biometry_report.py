"""Twins' weights and brain screens in every file of an exam. The findings are the phantoms' true values."""

import json
import subprocess
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from exam_helpers import find_tool, read_exams, read_rows
from highdicom.sr.utils import find_content_items

from fetalsono.cli.table import format_exam
from fetalsono.exam import ExamBuilder, ScanHeader
from fetalsono.findings import Finding, HeatMap, Measurement, ScreenResult
from fetalsono.geometry import resizing
from fetalsono.growth import estimate_weight_g
from fetalsono.phantom import abdomen_phantom, femur_phantom, head_phantom
from fetalsono.phantom.exam import BANNER_ROWS, create_image_dataset
from fetalsono.report import ExamFolder
from fetalsono.scans import read_scan

# For each twin: AC and FL in millimetres, and the brain screen's call.
TWINS = {"A": (147.7, 31.3, "not_suspicious"), "B": (120.0, 26.0, "suspicious")}


def create_true_finding(scan, phantom, brain_call=None):
    measurements = {
        name: Measurement.from_points(name, np.add(points_px, (0, BANNER_ROWS)), phantom.spacing_mm, 0.9, margin_px=4)
        for name, points_px in phantom.points_px.items()
    }
    heat_map = HeatMap(np.eye(8), resizing(60, 60))
    return Finding(
        *(scan.source, 0, 1, scan.panes[0].region, scan.study_uid, scan.instance_uid),
        plane=phantom.plane,
        plane_confidence=0.9,
        spacing_mm=phantom.spacing_mm,
        age_days=140,
        measurements=measurements,
        screens={"brain": ScreenResult(0.5, brain_call, heat_map=heat_map)} if brain_call else {},
    )


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    directory, builder, number = tmp_path_factory.mktemp("twins"), ExamBuilder(), 0
    with ExamFolder(directory / "out") as output:
        for label, (ac_mm, fl_mm, brain_call) in TWINS.items():
            for phantom in (head_phantom("transthalamic", 2), abdomen_phantom(1, ac_mm), femur_phantom(1, fl_mm)):
                path, number = directory / f"{label}_{phantom.plane}", number + 1
                create_image_dataset(phantom, "twins", number, 140).save_as(path, enforce_file_format=True)
                scan = read_scan(path)
                findings = [create_true_finding(scan, phantom, brain_call if "hc" in phantom.points_px else None)]
                output.add(scan, findings)
                builder.add_scan(ScanHeader(scan.source, scan.tags, fetus=label), findings, lambda scan=scan: scan)
        exam = output.add_exam(*builder.build_exams())
    assert not output.failures
    weights_g = [estimate_weight_g(exam.fetuses[label].candidates["hc"][0].mm, *TWINS[label][:2]) for label in TWINS]
    discordance = 100 * (weights_g[0] - weights_g[1]) / weights_g[0]
    return SimpleNamespace(exam=exam, page=output.pages[0], weights_g=weights_g, discordance=discordance)


def test_the_spreadsheets_and_json_have_weights_discordance_and_calls(twins):
    rows, document = read_exams(twins.page.parent), json.loads(twins.page.with_suffix(".json").read_text())
    assert [float(row["efw_g"]) for row in rows] == pytest.approx(twins.weights_g)
    assert [fetus["derived"]["efw"]["g"] for fetus in document["fetuses"]] == pytest.approx(twins.weights_g)
    assert [float(row["efw_discordance_percent"]) for row in rows] == pytest.approx([twins.discordance] * 2)
    assert all(float(row["efw_low_g"]) < 0.86 * float(row["efw_g"]) for row in rows)
    assert [(row["brain_call"], row["flags_suspicious"], row["flags_firm"]) for row in rows] == [
        ("not_suspicious", "", ""),
        ("suspicious", "brain", "fl ac efw"),
    ]
    calls = [row["brain_call"] for row in read_rows(twins.page.with_name("findings.csv"))]
    assert calls == ["not_suspicious", "", "", "suspicious", "", ""]


def test_the_page_and_the_terminal_give_each_weight_and_the_discordance(twins):
    page = twins.page.read_text()
    for text in (page, " ".join(format_exam(twins.exam))):
        assert all(f"{weight_g:.0f} g" in text for weight_g in twins.weights_g)
        assert text.count(f"{twins.discordance:.1f}% of the largest") == 1 and "Brain screen: suspicious" in text
    assert page.count("humerus") == 1 and page.count("<img") == 8
    assert len(list(twins.page.parent.glob("*.heatmap.png"))) == 2


def test_the_structured_report_codes_the_weight_and_files_each_length_in_its_section(twins):
    report, values = pydicom.dcmread(twins.page.with_suffix(".dcm")), {}
    for section in report.ContentSequence[3:]:
        for number in find_content_items(section, value_type="NUM", recursive=True):
            key = section.ConceptNameCodeSequence[0].CodeValue, number.ConceptNameCodeSequence[0].CodeValue
            values.setdefault(key, []).append(number.MeasuredValueSequence[0].NumericValue)
    assert values["125003", "11963-6"] == [31.3, 26.0] and values["125002", "11979-2"] == [147.7, 120.0]
    assert values["121111", "11727-5"] == pytest.approx(twins.weights_g, abs=0.005)
    assert values["121111", "98031-8"] == pytest.approx([twins.discordance] * 2, abs=0.005)
    assert values["121111", "11767-1"][1] < 3 < values["121111", "11767-1"][0]
    content = twins.page.with_suffix(".dcm").read_bytes()
    assert b"11746-5" in content and b"Brain screen: suspicious" in content


def test_dciodvfy_and_dsrdump_accept_the_structured_report(twins):
    for tool, error_prefix in (("dciodvfy", "Error"), ("dsrdump", "E:")):
        result = subprocess.run([find_tool(tool), twins.page.with_suffix(".dcm")], capture_output=True, text=True)
        assert result.returncode == 0 and error_prefix not in result.stderr
