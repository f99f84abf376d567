import csv
import json
import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fetalsono.anatomy import STRUCTURES
from fetalsono.export import OutputError, OutputFolder
from fetalsono.export.heat_map import create_heat_overlay
from fetalsono.export.markups import create_markups_document
from fetalsono.export.picture import draw_caliper_picture, encode_png
from fetalsono.export.wording import format_length, get_short_label
from fetalsono.findings import Finding, HeatMap, Measurement, ScreenResult
from fetalsono.geometry import Ellipse, resizing
from fetalsono.scans import NotAScanError, read_scan

BLACK = np.zeros((120, 160), np.uint8)
SKULL = Ellipse((80, 60), (60, 40), 0.2).axis_ends


def create_head_finding(source="exam/IM_0004", spacing_mm=(0.2, 0.25), **points):
    points = points or {"hc": SKULL, "bpd": SKULL[2:]}
    measurements = {name: Measurement.from_points(name, ends, spacing_mm, 0.9) for name, ends in points.items()}
    return Finding(
        source,
        frame=0,
        frames=1,
        region=(0, 0, 159, 119),
        plane="transventricular",
        spacing_mm=spacing_mm,
        measurements=measurements,
        withheld={"aw": STRUCTURES["aw"].unclear},
    )


def create_one_hot_map(value):
    cells = np.zeros((6, 8))
    cells[1, 5] = value
    return HeatMap(cells, resizing(15, 15))


def write_findings(directory, *findings, scan=None):
    with OutputFolder(directory) as output:
        return output.add(scan or read_scan(BLACK), findings)


def list_files(directory):
    return sorted(path.name for path in directory.glob("[!.]*"))


def read_csv_rows(directory):
    with (directory / "findings.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def get_positions(markup):
    return np.array([point["position"] for point in markup["controlPoints"]])


def test_a_finding_gets_a_line_a_row_a_picture_and_markups(tmp_path):
    findings = [create_head_finding(), Finding("exam/bad", error="the file is empty")]
    write_findings(tmp_path, *findings)
    assert list_files(tmp_path) == ["IM_0004.calipers.png", "IM_0004.mrk.json", "findings.csv", "findings.jsonl"]
    lines = (tmp_path / "findings.jsonl").read_text().splitlines()
    assert [Finding.from_json(json.loads(line)) for line in lines] == findings
    measured, failed = read_csv_rows(tmp_path)
    assert float(measured["bpd_outer_outer_mm"]) == findings[0].measurements["bpd"].mm
    assert (measured["aw_mm"], measured["withheld"]) == ("", f"aw: {STRUCTURES['aw'].unclear}")
    assert (measured["picture"], failed["picture"], failed["error"]) == (
        "IM_0004.calipers.png",
        "",
        "the file is empty",
    )


@pytest.mark.parametrize("source", ["=1+1", "+a", "-a", "@a", "\ta", " =a"])
def test_a_file_name_never_becomes_a_formula(tmp_path, source):
    write_findings(tmp_path, Finding(source, error="the file is empty"))
    assert read_csv_rows(tmp_path)[0]["source"] == f"'{source}"


def test_the_names_of_an_archive_are_not_searched_from_the_start_for_each_file(tmp_path, monkeypatch):
    checked_paths, lexists = [], os.path.lexists
    monkeypatch.setattr(os.path, "lexists", lambda path: checked_paths.append(path) or lexists(path))
    write_findings(tmp_path, *(create_head_finding(f"{exam}/IM_0001") for exam in range(30)))
    assert len(list(tmp_path.glob("*.mrk.json"))) == 30 and len(checked_paths) == len(set(checked_paths))


def test_files_of_one_name_do_not_share_outputs(tmp_path):
    written = write_findings(
        tmp_path,
        create_head_finding("a/IM1"),
        create_head_finding("b/im1.dcm"),
        create_head_finding("c/IM1-2"),
        create_head_finding("d/IM1.png"),
    )
    assert len({path.name.casefold() for path in written}) == 8
    assert all(path.is_file() for path in written)


@pytest.mark.parametrize("source", ["<array>", "a/..", "bad\udcff\nname", "é" * 127])
def test_any_source_name_gives_a_visible_file_inside_the_directory(tmp_path, source):
    picture, _ = write_findings(tmp_path, create_head_finding(source))
    assert picture.parent == tmp_path and picture.is_file() and not picture.name.startswith(".")


def test_frames_and_panes_are_told_apart_by_name(tmp_path, us_dataset, us_region):
    scan = read_scan(us_dataset(np.stack([BLACK] * 3), [us_region((0, 0, 79, 119)), us_region((80, 0, 159, 119))]))
    finding = Finding("loop.dcm", frame=2, frames=3, region=(80, 0, 159, 119), plane="other")
    assert write_findings(tmp_path, finding, scan=scan) == [tmp_path / "loop_frame0002_pane2.calipers.png"]


def test_a_second_run_replaces_the_first_and_leaves_no_stale_calipers(tmp_path):
    write_findings(tmp_path, create_head_finding())
    write_findings(tmp_path, replace(create_head_finding(), measurements={}))
    assert list_files(tmp_path) == ["IM_0004.calipers.png", "findings.csv", "findings.jsonl"]
    assert len(read_csv_rows(tmp_path)) == 1


@pytest.mark.parametrize("name", ["IM_0004.calipers.png", "IM_0004.mrk.json"])
def test_a_file_that_we_did_not_write_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_bytes(b"someone's own")
    written = write_findings(tmp_path, create_head_finding())
    assert (tmp_path / name).read_bytes() == b"someone's own"
    assert [path.name for path in written] == ["IM_0004-2.calipers.png", "IM_0004-2.mrk.json"]


def test_our_own_outputs_are_never_taken_for_scans(tmp_path):
    write_findings(tmp_path, create_head_finding())
    for path in tmp_path.iterdir():
        with pytest.raises(NotAScanError):
            read_scan(path)


def test_an_interrupted_run_keeps_what_it_finished(tmp_path):
    with pytest.raises(KeyboardInterrupt), OutputFolder(tmp_path) as output:
        output.add(None, [create_head_finding()])
        raise KeyboardInterrupt
    assert list_files(tmp_path) == ["IM_0004.mrk.json", "findings.csv", "findings.jsonl"]
    assert len(read_csv_rows(tmp_path)) == 1


def test_a_run_that_fails_before_any_result_keeps_the_last_runs(tmp_path):
    write_findings(tmp_path, create_head_finding())
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(KeyboardInterrupt), OutputFolder(tmp_path):
        raise KeyboardInterrupt
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("target", ["file", "file/inside"])
def test_a_directory_that_cannot_be_made_is_named_in_the_error(tmp_path, target):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match=f"cannot write to .*{target}"):
        write_findings(tmp_path / target, create_head_finding())


def test_bpd_is_always_named_outer_outer():
    assert (get_short_label("bpd"), get_short_label("tcd")) == ("BPD outer-outer", "TCD")
    assert create_markups_document(create_head_finding())["markups"][1]["name"] == "BPD outer-outer"


def test_a_line_lies_at_pixel_times_spacing_in_lps():
    (line,) = create_markups_document(create_head_finding(cms=[[10, 20], [30, 40]]))["markups"]
    assert (line["type"], line["coordinateSystem"]) == ("Line", "LPS")
    assert [point["label"] for point in line["controlPoints"]] == ["CMS vermis", "CMS bone"]
    np.testing.assert_allclose(get_positions(line), [[2, 5, 0], [6, 10, 0]])


@given(st.floats(30, 60), st.floats(0, 3), st.tuples(st.floats(0.2, 0.3), st.floats(0.2, 0.3)))
def test_the_closed_curve_is_as_long_as_the_head_circumference(short_px, angle, spacing_mm):
    finding = create_head_finding(spacing_mm=spacing_mm, hc=Ellipse((80, 60), (60, short_px), angle).axis_ends)
    (curve,) = create_markups_document(finding)["markups"]
    points = get_positions(curve)
    assert curve["type"] == "ClosedCurve"
    chords_mm = np.linalg.norm(points - np.roll(points, 1, axis=0), axis=1).sum()
    assert chords_mm == pytest.approx(finding.measurements["hc"].mm, rel=0.004)


def test_without_calibration_no_output_has_a_length(tmp_path):
    finding = create_head_finding(spacing_mm=None)
    write_findings(tmp_path, finding)
    (row,) = read_csv_rows(tmp_path)
    assert row["placed"] == "hc bpd"
    assert not any(value for column, value in row.items() if column.endswith("_mm"))
    assert format_length(finding.measurements["hc"]) == "no scale"
    for markup in json.loads((tmp_path / "IM_0004.mrk.json").read_text())["markups"]:
        assert markup["measurements"] == [{"name": "length", "enabled": False}]


def test_calipers_are_drawn_on_their_points_at_true_aspect_without_the_banner():
    frame = BLACK.copy()
    frame[:10] = 255
    frame[[40, 90], [50, 110]] = 255
    finding = replace(create_head_finding(spacing_mm=(0.1, 0.2), tcd=[[50, 40], [110, 90]]), region=(0, 10, 159, 119))
    # The region is 16 x 22 mm.
    bare = np.array(draw_caliper_picture(frame, replace(finding, measurements={})))[:, :640, 0]
    drawn = np.array(draw_caliper_picture(frame, finding))[:, :640]
    assert bare.shape[0] == 880 and not bare[:100].any()
    for (x, y), spot in zip([(50, 40), (110, 90)], [bare[:440], bare[440:]], strict=True):
        column, row = 4 * x + 2, 8 * (y - 10) + 4
        assert bare[row, column] == spot.max()
        assert np.abs(drawn[row - 1 : row + 1, column - 1 : column + 1] - STRUCTURES["tcd"].colour).sum(-1).min() < 90


def test_a_png_keeps_every_colour_and_is_marked_as_ours(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    (tmp_path / "picture.png").write_bytes(encode_png(Image.fromarray(pixels)))
    with Image.open(tmp_path / "picture.png") as picture:
        assert np.array_equal(picture, pixels) and picture.info["Software"] == "FetalSono output"


def test_heat_lands_on_the_source_pixels_of_its_cell():
    overlay = create_heat_overlay(create_one_hot_map(1.0), (120, 160))
    assert (overlay.shape, overlay.dtype) == ((120, 160, 4), np.uint8)
    assert np.unravel_index(overlay[..., 3].argmax(), (120, 160)) == (22, 82)


def test_a_faint_map_stays_faint():
    faint, strong = (create_heat_overlay(create_one_hot_map(value), (120, 160))[..., 3].max() for value in (0.1, 1.0))
    assert faint == pytest.approx(strong / 10, abs=1)


def test_there_is_no_heat_outside_the_grid_or_the_region():
    alpha = create_heat_overlay(HeatMap(np.ones((6, 8)), resizing(15, 15)), (120, 160), (10, 0, 159, 119))[..., 3]
    assert alpha[:90, 10:120].all()
    assert np.count_nonzero(alpha) == 90 * 110


def test_a_screened_profile_gets_a_heat_map_and_the_wording_of_its_call(tmp_path):
    hygroma = ScreenResult(0.1, "not_suspicious", heat_map=create_one_hot_map(1.0))
    finding = replace(
        create_head_finding(nt=[[80, 50], [80, 66]]),
        plane="first_trimester_sagittal",
        screens={"hygroma": hygroma},
        withheld={},
    )
    write_findings(tmp_path, finding)
    (row,) = read_csv_rows(tmp_path)
    assert (row["nt_mm"], row["hygroma_call"], row["hygroma_note"]) == ("4.0", "suspicious", finding.hygroma.note)
    with Image.open(tmp_path / "IM_0004.heatmap.png") as picture:
        assert picture.getpixel((round(82.5 * 5.5), round(22.5 * 6.875))) != picture.getpixel((50, 400)) == (0, 0, 0)
