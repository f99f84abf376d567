import csv
import json
from pathlib import Path

import numpy as np
import pytest

from fetalsono.evaluation import Case, Summary
from fetalsono.evaluation.agreement import write_agreement
from fetalsono.evaluation.statistics import Proportion
from fetalsono.findings import Finding, Measurement, ScreenResult
from fetalsono.label_format import Label

FEMUR_PX = np.array([[100.0, 50], [300, 50]])
ABDOMEN = {"centre": [200, 200], "semi_axes": [100, 80], "angle_deg": 20}


def make_case(fields, plane, points_px=None, spacing_mm=None):
    label = Label.from_json({"image": "a.png"} | fields, Path())
    measurements = {
        name: Measurement.from_points(name, ends, spacing_mm, 0.9) for name, ends in (points_px or {}).items()
    }
    return Case(label, Finding("a.png", plane=plane, spacing_mm=spacing_mm, measurements=measurements))


def test_percent_errors_include_the_images_without_a_scale():
    femur, abdomen = {"plane": "femur", "calipers": {"fl": FEMUR_PX}}, {"plane": "abdomen", "abdomen": ABDOMEN}
    axis_ends = make_case(abdomen, None).label.outlines["abdomen"].axis_ends
    summary = Summary.from_cases(
        [
            make_case(femur, "femur", {"fl": FEMUR_PX * 1.04}),
            make_case(femur, "femur", {"fl": FEMUR_PX * 0.98}, (0.2, 0.3)),
            make_case(femur, "other"),
            make_case(abdomen, "abdomen", {"ac": axis_ends * 0.95}),
            make_case({"hc_mm": 170}, "transthalamic", {"hc": axis_ends}),
        ]
    )
    fl, ac = summary.relative_errors.values()
    assert (fl.answered, fl.length_percent, fl.bias_percent) == (Proportion(2, 3), pytest.approx(3), pytest.approx(1))
    assert (ac.answered, ac.bias_percent) == (Proportion(1, 1), pytest.approx(-5))
    assert summary.calipers["fl"].n == 1
    assert summary.recognition == {"femur": Proportion(2, 3), "abdomen": Proportion(1, 1)}
    assert ["fl", "3", "2", "67%", "3.00", "1.00"] in [line.split() for line in str(summary).splitlines()]


def test_a_head_of_unknown_plane_is_recognised_as_other_head():
    summary = Summary.from_cases(
        [make_case({"plane": "head"}, plane) for plane in ("other_head", "transthalamic", "femur")]
    )
    assert summary.recognition == {"head": Proportion(2, 3)}


def test_metrics_json_keeps_its_keys(tmp_path):
    Summary.from_cases([make_case({"calipers": {"fl": FEMUR_PX}}, "femur", {"fl": FEMUR_PX}, (0.2, 0.2))]).write(
        tmp_path
    )
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics.keys() >= {"images", "plane_f1", "false_measurements", "screen", "unread", "cautions"}
    assert metrics["gross_errors"] == {"count": 0, "n": 1}
    assert metrics["calipers"]["fl"] == dict.fromkeys(("point_mm", "length_mm", "bias_mm", "always_median_mm"), 0) | {
        "n": 1,
        "answered": 1,
        "margin_mm": None,
        "covered": None,
    }


def test_the_page_and_the_case_table_show_the_brain_screen_with_the_abnormal_cases(tmp_path):
    def make_head(fluid, probability, call):
        label = Label.from_json({"image": "a.png", "plane": "head", "fluid": fluid}, tmp_path)
        return Case(label, Finding("a.png", plane="other_head", screens={"brain": ScreenResult(probability, call)}))

    femur = make_case({"plane": "femur", "calipers": {"fl": FEMUR_PX}}, "femur", {"fl": FEMUR_PX * 1.04})
    cases = [make_head(None, 0.1, "not_suspicious"), make_head(None, 0.6, "suspicious"), femur]
    abnormal_cases = [make_head("plain", 0.9, "suspicious"), make_head("plain", 0.3, "cannot_assess")]
    page = write_agreement(Summary.from_cases(cases, abnormal_cases), tmp_path, "test").read_text()
    assert 'id="brain-roc"' in page
    assert "Case 5<br>plainly holding excess fluid; cannot assess, score 0.30" in page

    numbers = json.loads((tmp_path / "agreement.json").read_text())
    brain = numbers["brain_screen"]
    assert brain["calls"] == {"positive": [1, 0, 1, 0], "unlabelled": [1, 1, 0, 0]}
    assert (brain["sensitivity"], brain["auc_unlabelled"]["value"]) == ({"count": 1, "n": 2}, 0.75)
    assert numbers["screen"].keys() >= {"calls", "sensitivity", "specificity_standard", "auc", "auc_standard"}
    assert numbers["relative_errors"]["fl"]["length_percent"]["value"] == pytest.approx(4)

    with (tmp_path / "cases.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[6:9] == ["nuchal_grade", "hygroma_call", "hygroma_probability"]
    assert [rows[3][key] for key in ("fluid", "brain_call", "brain_probability")] == ["plain", "suspicious", "0.9"]
    assert float(rows[2]["fl_error_percent"]) == pytest.approx(4)
