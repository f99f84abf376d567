"""Each length's 95% interval, from its calibration to what people read."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import fetalsono
from fetalsono.cli import main
from fetalsono.clinical.flags import create_limit_flag
from fetalsono.editing import Review
from fetalsono.evaluation import Case
from fetalsono.evaluation.calipers import count_gross_errors, score_caliper
from fetalsono.findings import Finding, Measurement
from fetalsono.geometry import Ellipse
from fetalsono.label_format import Label
from fetalsono.learning.calipers.errors import compute_conformal_factor, compute_errors_mm, compute_interval_factors
from fetalsono.phantom import head_phantom
from fetalsono.phantom.exam import create_image_dataset
from fetalsono.scans import Pane

ENDS = np.array([[100.0, 100], [100, 140]])


def create_aw_finding(ends=ENDS, spacing_mm=(0.2, 0.2), margin_px=5):
    aw = Measurement.from_points("aw", ends, spacing_mm, 0.9, margin_px=margin_px)
    return Finding("scan", plane="transventricular", spacing_mm=spacing_mm, measurements={"aw": aw})


def test_an_interval_follows_a_scale_that_is_set_later_and_ends_with_an_edit():
    review = Review(create_aw_finding(spacing_mm=None))
    assert review.proposed.measurements["aw"].interval_mm is None
    pane = Pane((0, 0, 639, 479), (0.2, 0.2))
    assert review.build_finding(pane).measurements["aw"].interval_mm == pytest.approx((7, 9))
    assert review.with_handles("aw", ENDS + 2).build_finding(pane).measurements["aw"].interval_mm is None


def test_an_interval_never_goes_below_zero():
    assert create_aw_finding(margin_px=50).measurements["aw"].interval_mm == pytest.approx((0, 18))


@pytest.mark.parametrize(("margin_px", "kind"), [(5, None), (12, "borderline")])
def test_a_limit_inside_the_interval_is_borderline(margin_px, kind):
    flag = create_limit_flag("aw", create_aw_finding(margin_px=margin_px).measurements["aw"], None, {"aw": (0.5, 0.5)})
    assert (flag and flag.kind) == kind


def test_the_factor_covers_95_of_100_new_errors():
    errors = np.abs(np.random.default_rng(0).standard_t(3, (4000, 60)))
    assert np.mean([each[-1] <= compute_conformal_factor(each[:-1]) for each in errors]) == pytest.approx(
        0.95, abs=0.012
    )


def test_the_femur_and_the_abdomen_get_their_own_errors_and_interval_factors():
    """The labels are 8 mm and a circle of radius 10 mm. Every margin is 1 mm."""
    spacing_mm, cases = (0.2, 0.2), []
    outlines = {"abdomen": Ellipse((100, 100), (50, 50), 0)}
    label = Label(Path("scan"), "train", "patient", (), spacing_mm, {"fl": ENDS}, outlines=outlines)
    for error_mm in np.linspace(0, 1, 39):
        radius_px = 50 + 3 * error_mm / (2 * np.pi * 0.2)
        points_px = {
            "fl": ENDS + np.array([[0, 0], [0, error_mm / 0.2]]),
            "ac": Ellipse((100, 100), (radius_px, radius_px), 0).axis_ends,
        }
        measurements = {
            name: Measurement.from_points(name, points_px[name], spacing_mm, 1, margin_px=5) for name in points_px
        }
        cases.append(Case(label, Finding("scan", spacing_mm=spacing_mm, measurements=measurements)))
    assert compute_interval_factors(cases) == pytest.approx({"fl": 37 / 38, "ac": 3 * 37 / 38}, abs=0.1)
    assert compute_interval_factors(cases[1:]) == {}
    biases_mm = {name: errors["bias"] for name, errors in compute_errors_mm(cases).items()}
    assert biases_mm == pytest.approx({"fl": 0.5, "ac": 1.5}, abs=0.01)


def test_coverage_and_gross_errors_are_counted():
    label = Label(Path("scan"), "test", "patient", ("transventricular",), (0.2, 0.2), {"aw": ENDS})
    shifts_px = [[[0, 0], [0, 4]], [[0, 0], [0, 6]], [[0, 0], [0, 11]], [[26, 0], [26, 0]]]
    cases = [Case(label, create_aw_finding(ENDS + shift)) for shift in shifts_px]
    assert (score_caliper("aw", cases).covered, score_caliper("aw", cases).margin_mm) == (2, pytest.approx(1))
    assert [count_gross_errors([case]).count for case in cases] == [0, 0, 1, 1]


def test_every_output_gives_the_same_interval(save_dicom, tmp_path, capsys):
    path, output_directory = save_dicom(create_image_dataset(head_phantom("transventricular", 4))), tmp_path / "out"
    (finding,) = fetalsono.measure(path)
    assert all(found.interval_mm[0] < found.mm < found.interval_mm[1] for found in finding.measurements.values())
    low, high = finding.measurements["aw"].interval_mm
    assert main(["measure", str(path), "--out", str(output_directory)]) == 0
    for text in (capsys.readouterr().out, next(output_directory.glob("exam-*.html")).read_text()):
        assert f"95% interval {low:.1f} to {high:.1f}" in text
    for name in ("findings.csv", "exams.csv"):
        (row,) = csv.DictReader((output_directory / name).read_text("utf-8-sig").splitlines())
        assert (float(row["aw_low_mm"]), float(row["aw_high_mm"])) == (low, high)
    assert Finding.from_json(json.loads((output_directory / "findings.jsonl").read_text())) == finding


def test_findings_that_version_0_1_wrote_open_whole():
    for text in (Path(__file__).parent / "released/0.1.0/findings.jsonl").read_text().splitlines():
        line = json.loads(text)
        for measurement in line["measurements"].values():
            measurement |= {"margin_px": None, "interval_mm": None}
        if line["hygroma"]:
            line["hygroma"]["reason"] = None
        assert Finding.from_json(json.loads(text)).to_json().items() >= line.items()
