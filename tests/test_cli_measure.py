"""These hold for any real weights: a blank frame is `other`, and the rest is about files, streams and exit codes."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fetalsono.cli import main
from fetalsono.cli.progress import show_progress, track_frames
from fetalsono.cli.table import format_finding
from fetalsono.findings import Finding, Measurement, ScreenResult
from fetalsono.inference import Measurer
from fetalsono.scans import read_scan

BLANK = np.zeros((240, 320), np.uint8)
COMMAND = [sys.executable, "-m", "fetalsono", "measure"]


@pytest.fixture
def exam(tmp_path, us_dataset, us_region, save_dicom):
    save_dicom(us_dataset(BLANK, [us_region((0, 0, 319, 239))]), "exam/series/IM_0001")
    Image.fromarray(BLANK).save(tmp_path / "exam" / "still.png")
    (tmp_path / "exam" / "notes.txt").write_text("notes")
    return tmp_path / "exam"


@pytest.fixture
def run(capsys):
    def call(*arguments):
        return main(["measure", *map(str, arguments)]), *capsys.readouterr()

    return call


def parse_lines(lines):
    return [json.loads(line) for line in lines.splitlines()]


def test_help_says_once_that_this_is_not_a_medical_device(capsys):
    assert main(["--help"]) == 0
    assert " ".join(capsys.readouterr().out.split()).count("research software, not a medical device") == 1


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([], "required"),
        ([""], "path is empty"),
        (["a", "--ga", "20.3"], "ambiguous"),
        (["a", "--plane", "coronal"], "transcerebellar"),
        *((["a", "--spacing", spacing], "millimetres above 0") for spacing in ("0", "nan", "0,2", "1,2,3", "wide")),
    ],
)
def test_a_wrong_call_exits_with_2_and_the_reason(run, arguments, reason):
    status, out, err = run(*arguments)
    assert (status, out) == (2, "")
    assert reason in err


def test_a_directory_that_is_no_bundle_is_a_wrong_call(run, exam, tmp_path):
    status, out, err = run(exam, "--bundle", exam, "--out", tmp_path / "out")
    assert (status, out) == (2, "")
    assert "error" in err and not (tmp_path / "out").exists()


def test_an_unwritable_out_is_a_wrong_call(run, exam):
    status, out, err = run(exam, "--out", exam / "notes.txt")
    assert (status, out) == (2, "")
    assert "cannot write to" in err


def test_the_table_names_each_scan_and_counts_what_was_passed_over(run, exam):
    before = sorted(exam.parent.rglob("*"))
    status, out, err = run(exam)
    assert (status, err) == (0, "")
    assert out.splitlines() == [
        f"{exam / 'series' / 'IM_0001'}: other view, nothing measured",
        f"{exam / 'still.png'}: other view, nothing measured",
        "Read 2 files. Passed over 1 file of other kinds.",
    ]
    assert sorted(exam.parent.rglob("*")) == before


def test_spacing_serves_the_picture_and_leaves_the_dicom_its_own(run, exam):
    _, out, _ = run(exam, "--json", "--spacing", "0.4,0.5")
    assert [line["spacing_mm"] for line in parse_lines(out)] == [[0.2, 0.2], [0.4, 0.5]]


def test_bad_files_give_a_line_each_and_the_rest_is_measured(run, exam):
    (exam / "a_cut").write_bytes((exam / "series" / "IM_0001").read_bytes()[:5000])
    status, out, err = run(exam, exam / "missing", "--json")
    cut, first, second, missing = parse_lines(out)
    assert status == 1
    assert (cut["source"], first["error"], second["error"]) == (str(exam / "a_cut"), None, None)
    assert "cut off" in cut["error"] and "no such file" in missing["error"]
    assert "Could not read 2 files" in err and "Roe" not in out + err


def test_out_holds_the_lines_that_were_printed(run, exam, tmp_path):
    _, out, _ = run(exam, "--json", "--out", tmp_path / "new" / "out")
    assert (tmp_path / "new" / "out" / "findings.jsonl").read_text() == out
    written = sorted(path.name for path in (tmp_path / "new" / "out").glob("[!.]*"))
    page, document, pdf = (written.pop(1) for _ in range(3))
    assert page.startswith("exam-") and [document, pdf] == [
        page.replace(".html", suffix) for suffix in (".json", ".pdf")
    ]
    assert written == ["IM_0001.calipers.png", "exams.csv", "findings.csv", "findings.jsonl", "still.calipers.png"]


@pytest.mark.parametrize("inside", [".", "results"])
def test_results_inside_the_input_are_not_measured_again(run, exam, inside):
    scan = (exam / "still.png").read_bytes()
    first, second = (run(exam, "--json", "--out", exam / inside)[:2] for _ in range(2))
    assert first == second and len(parse_lines(second[1])) == 2
    assert (exam / "still.png").read_bytes() == scan


def test_an_empty_directory_says_so(run, tmp_path):
    assert run(tmp_path) == (0, "Found no scans.\n", "")


def test_no_real_file_of_another_organ_gets_a_caliper(run, shared_data):
    lines = parse_lines(run(shared_data / "dicom", "--json")[1])
    assert len({line["source"] for line in lines}) == 28
    assert not [line["source"] for line in lines if line["measurements"] or line["hygroma"]]


def test_a_closed_pipe_ends_the_run_quietly(exam):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    result = subprocess.run([*COMMAND, exam, "--json"], stdout=write_descriptor, stderr=subprocess.PIPE)
    os.close(write_descriptor)
    assert (result.returncode, result.stderr) == (141, b"")


def test_ctrl_c_keeps_what_was_finished(exam, tmp_path):
    # More output than a pipe holds, so the command cannot finish before it is interrupted.
    for number in range(1000):
        (exam / f"z_empty_{number}").touch()
    with subprocess.Popen(
        [*COMMAND, exam, "--json", "--out", tmp_path / "out"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits "ignore".
    ) as process:
        first_line = process.stdout.readline()
        process.send_signal(signal.SIGINT)
        _, err = process.communicate()
    assert process.returncode == 130 and "Traceback" not in err
    assert (tmp_path / "out" / "findings.jsonl").read_text().startswith(first_line)


def test_the_progress_bar_goes_to_a_terminal_on_stderr_only(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with show_progress(2) as advance:
        advance(["one"])
        advance(["two"])
    out, err = capsys.readouterr()
    assert out == "one\ntwo\n" and "/2" in err


def test_a_loop_counts_its_frames_on_a_bar(monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    bars = []
    measurer = replace(Measurer.load(), count_frames=lambda count: bars.append(track_frames(count)) or bars[0])
    assert len(measurer.measure(read_scan(np.zeros((3, 64, 64), np.uint8)), all_frames=True)) == 3
    assert (bars[0].n, bars[0].total) == (3, 3)


def test_table_rows_give_lengths_reasons_and_the_screens_wording():
    finding = Finding(
        "odd\x1b\udcff",
        frame=4,
        frames=9,
        plane="transventricular",
        measurements={
            "bpd": Measurement.from_points("bpd", [[0, 0], [0, 241.3]], (0.2, 0.2), 0.9),
            "ofd": Measurement.from_points("ofd", [[0, 0], [300, 0]], None, 0.9),
        },
        withheld={"aw": "hidden"},
        screens={"hygroma": ScreenResult(0.9, "suspicious")},
    )
    assert [" ".join(row.split()) for row in format_finding(finding).splitlines()] == [
        r"odd\x1b\udcff, frame 4: transventricular plane",
        "aw atrial width withheld: hidden",
        "bpd biparietal diameter, outer-outer 48.3 mm",
        "ofd occipitofrontal diameter no scale",
        "neck screen suspicious",
        finding.hygroma.note,
    ]
