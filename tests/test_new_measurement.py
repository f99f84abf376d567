"""One new row in anatomy.py reaches every output."""

import json
import subprocess
import sys

import pydicom
import pytest
from exam_helpers import create_scan, read_exams, read_findings, read_rows
from extended_package import NEW_NAME, NEW_PLANE, NEW_TITLE, copy_package_with_new_measurement
from highdicom.sr.utils import find_content_items

from fetalsono.export.spreadsheet import COLUMNS as FINDING_COLUMNS
from fetalsono.report.spreadsheet import COLUMNS as EXAM_COLUMNS

# No bundle is trained on the new measurement, so it is withheld until a user places it.
PROGRAM = """
import sys
from fetalsono.cli.table import format_finding
from fetalsono.editing import Review
from fetalsono.exam import ExamBuilder, ScanHeader
from fetalsono.inference import Measurer
from fetalsono.report import ExamFolder
from fetalsono.scans import read_scan

path, output_directory, name, plane = sys.argv[1:]
scan, builder = read_scan(path), ExamBuilder()
(proposed,) = Measurer.load().measure(scan, plane=plane)
assert name in proposed.withheld
ends_px = [[300, 250], [300 + 12.3 / proposed.spacing_mm[0], 250]]
finding = Review(proposed).with_handles(name, ends_px).build_finding(scan.panes[0])
builder.add_scan(ScanHeader(scan.source, scan.tags), [finding], lambda: scan)
with ExamFolder(output_directory) as output:
    output.add(scan, [finding])
    output.add_exam(*builder.build_exams())
assert not output.failures, output.failures
print(format_finding(finding))
"""


def test_a_measurement_that_is_only_declared_reaches_every_output(tmp_path, save_dicom):
    environment, output_directory = copy_package_with_new_measurement(tmp_path / "copy"), tmp_path / "out"
    arguments = [save_dicom(create_scan(plane=NEW_PLANE, age_days=140)), output_directory, NEW_NAME, NEW_PLANE]
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, *arguments], env=environment, text=True)
    assert f"{NEW_TITLE} 12.3 mm" in " ".join(printed.split())

    (finding,), (exam_row,) = read_findings(output_directory), read_exams(output_directory)
    (finding_row,), (page,) = read_rows(output_directory / "findings.csv"), output_directory.glob("*.html")
    (fetus,) = json.loads(page.with_suffix(".json").read_text())["fetuses"]
    lengths_mm = [entry["measurements"][NEW_NAME]["mm"] for entry in (finding, fetus)]
    lengths_mm += [float(row[f"{NEW_NAME}_mm"]) for row in (finding_row, exam_row)]
    assert lengths_mm == pytest.approx([12.3] * 4) and NEW_NAME in exam_row["flags_firm"].split()
    assert tuple(finding_row)[: len(FINDING_COLUMNS)] == FINDING_COLUMNS
    assert tuple(exam_row)[: len(EXAM_COLUMNS)] == EXAM_COLUMNS

    assert f"{NEW_TITLE}</td><td>12.3 mm" in page.read_text() and page.with_suffix(".pdf").exists()
    (markups,) = output_directory.glob("*.mrk.json")
    assert NEW_NAME.upper() in [markup["name"] for markup in json.loads(markups.read_text())["markups"]]
    numbers = find_content_items(pydicom.dcmread(page.with_suffix(".dcm")), value_type="NUM", recursive=True)
    (number,) = (item for item in numbers if item.ConceptNameCodeSequence[0].CodeMeaning == NEW_TITLE)
    assert number.MeasuredValueSequence[0].NumericValue == 12.3
