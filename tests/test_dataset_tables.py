"""Every measurement, outline and screen in the anatomy tables can be built from sheets and markups, and checked."""

import json

import cv2
import numpy as np
import pytest

from fetalsono.anatomy import HEAD_PLANES, SCREENS, STRUCTURES, get_region_planes
from fetalsono.cli import main
from fetalsono.label_format import read_labels

LINE_PX = np.array([[80.0, 40], [80, 80]])
AXIS_ENDS_PX = np.array([[30.0, 60], [80, 20], [130, 60], [80, 100]])
CIRCUMFERENCE_PX = 283.617
SPACING_MM = 0.3
ABDOMEN = {"centre": [80, 60], "semi_axes": [50, 40], "angle_deg": 0}


@pytest.fixture(autouse=True)
def image(tmp_path, speckle):
    """Its name holds `ac`, as a hexadecimal name can."""
    cv2.imwrite(str(tmp_path / "3ac4.png"), speckle)


def build_label(directory, *options):
    assert main(["dataset", "build", str(directory), "--spacing", str(SPACING_MM), *map(str, options)]) == 0
    (label,) = read_labels(directory)
    return label


def write_sheet(directory, *rows):
    (directory / "sheet.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    return "--sheet", directory / "sheet.csv"


@pytest.mark.parametrize("source", ["sheet", "markups"])
@pytest.mark.parametrize("name", STRUCTURES)
def test_a_measurement_is_built_with_its_length_and_its_planes(tmp_path, name, source):
    structure = STRUCTURES[name]
    points_px, length_px = (AXIS_ENDS_PX, CIRCUMFERENCE_PX) if structure.shape == "ellipse" else (LINE_PX, 40)
    if source == "sheet":
        headings = [f"{name}_{axis}{index + 1}" for index in range(len(points_px)) for axis in "xy"]
        options = write_sheet(tmp_path, ["image", *headings], ["3ac4", *points_px.ravel()])
    else:
        markup = {"type": "Line", "controlPoints": [{"position": [x, y, 0]} for x, y in points_px.tolist()]}
        (tmp_path / f"3ac4_{name.upper()}.mrk.json").write_text(json.dumps({"markups": [markup]}))
        options = ("--markups", tmp_path, "--slicer-units", "px")
    label = build_label(tmp_path, *options)
    assert label.length_mm(name, label.spacing_mm) == pytest.approx(length_px * SPACING_MM, abs=0.01)
    assert label.planes == (get_region_planes(structure.body_region) if structure.outline else structure.planes)


def test_a_sheet_can_name_a_measurement_by_its_anatomy(tmp_path):
    rows = [["3ac4", "Abdomen", number, x, y] for number, (x, y) in enumerate(AXIS_ENDS_PX, 1)]
    label = build_label(tmp_path, *write_sheet(tmp_path, ["image", "measurement", "point", "x", "y"], *rows))
    assert (label.planes, label.outlines["abdomen"].semi_axes) == (("abdomen",), (50, 40))


@pytest.mark.parametrize(("name", "value"), [(name, one[0]) for name in SCREENS for one in SCREENS[name].label_titles])
def test_a_screens_label_is_built_from_a_sheet_with_the_screens_planes(tmp_path, name, value):
    screen = SCREENS[name]
    label = build_label(tmp_path, *write_sheet(tmp_path, ["image", screen.label_field], ["3ac4", str(value).title()]))
    assert (label.screen_labels, label.planes) == ({screen.label_field: value}, screen.planes)


def test_a_class_directory_can_be_named_after_a_screens_label(tmp_path):
    (tmp_path / "fluid_plain").mkdir()
    (tmp_path / "3ac4.png").rename(tmp_path / "fluid_plain/a.png")
    label = build_label(tmp_path, "--class-folders")
    assert (label.fluid, label.planes) == ("plain", HEAD_PLANES)


@pytest.mark.parametrize(
    ("fields", "exit_code", "expected"),
    [
        ({"abdomen": ABDOMEN, "spacing_mm": [3, 3]}, 1, "ac is 850.9 mm, outside the possible"),
        ({"abdomen": ABDOMEN | {"centre": [200, 60]}}, 1, "ac lies outside the image"),
        ({"calipers": {"fl": LINE_PX.tolist()}, "spacing_mm": [2.5, 2.5]}, 0, "fl of 100.0 mm is implausible"),
        ({"abdomen": ABDOMEN, "plane": "head"}, 0, "ac does not apply to the plane"),
        ({"fluid": "plain", "plane": "femur"}, 0, "fluid does not apply to the plane femur"),
        ({"calipers": {"aw": LINE_PX.tolist()}, "plane": "other_head", "fluid": "plain"}, 0, None),
    ],
)
def test_the_checks_cover_every_body_region(tmp_path, capsys, fields, exit_code, expected):
    (tmp_path / "labels.jsonl").write_text(json.dumps({"image": "3ac4.png"} | fields))
    assert main(["dataset", "check", str(tmp_path)]) == exit_code
    errors = capsys.readouterr().err
    assert expected in errors if expected else not errors
