"""A full disk, a folder that cannot be written, Ctrl-C, and odd names."""

import csv
import json
import os
import resource
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fetalsono
from fetalsono.cli import main
from fetalsono.export import OutputError, OutputFolder
from fetalsono.findings import Finding
from fetalsono.phantom import head_phantom
from fetalsono.phantom.exam import create_image_dataset

COMMAND = [sys.executable, "-m", "fetalsono"]
# Root may write anywhere, unless it gives that up.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []


@pytest.fixture
def blank(tmp_path):
    Image.fromarray(np.zeros((48, 64), np.uint8)).save(tmp_path / "blank.png")
    return tmp_path / "blank.png"


@pytest.fixture
def limit_file_size():
    """A write past the limit stops half way and fails, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limited(size_bytes, function):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
        try:
            return function()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited


def read_contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def read_sources(folder):
    sources = [json.loads(line)["source"] for line in (folder / "findings.jsonl").read_text().splitlines()]
    with (folder / "findings.csv").open(newline="", encoding="utf-8") as file:
        assert [row["source"] for row in csv.DictReader(file)] == sources
    return sources


def list_files(folder, count):
    with OutputFolder(folder) as output:
        for number in range(count):
            output.add(None, [Finding(str(number), error="the file is empty")])


def test_a_disk_that_fills_keeps_the_finished_lines_whole(tmp_path, limit_file_size):
    with pytest.raises(OutputError, match="hold the files that were finished"):
        limit_file_size(5000, lambda: list_files(tmp_path, 100))
    assert sorted(read_contents(tmp_path)) == ["findings.csv", "findings.jsonl"]
    assert (sources := read_sources(tmp_path)) == list(map(str, range(len(sources)))) and len(sources) > 10


def test_a_disk_that_fills_leaves_the_last_runs_results(tmp_path, blank, save_dicom, limit_file_size, capsys):
    head, out = save_dicom(create_image_dataset(head_phantom("transthalamic", 2))), tmp_path / "out"
    command = ["measure", str(blank), str(head), "--out", str(out), "--no-reports"]
    assert main(command) == 0
    before = read_contents(out)
    assert limit_file_size(100_000, lambda: main(command)) == 2
    assert read_contents(out) == before
    assert f"cannot write to {out}: File too large. The lists there are still" in capsys.readouterr().err


def test_a_full_disk_is_reported_under_the_name_of_the_file(tmp_path, limit_file_size, capsys):
    assert limit_file_size(100_000, lambda: main(["demo", "--out", str(tmp_path)])) == 2
    assert "transcerebellar.dcm" in (error := capsys.readouterr().err) and ".part" not in error
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_standard_output_on_a_full_disk_is_one_line_of_error(blank, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([*COMMAND, "measure", blank, "--json"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (
        2,
        "fetalsono: error: cannot write the output: No space left on device\n",
    )


@pytest.mark.parametrize("command", ["measure", "evaluate"])
def test_a_read_only_folder_is_refused_before_anything_is_measured(tmp_path, labelled, command):
    (out := tmp_path / "out").mkdir(mode=0o555)
    result = subprocess.run([*UNPRIVILEGED, *COMMAND, command, labelled, "--out", out], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.endswith(f"cannot write to {out}: Permission denied\n") and result.stderr.count("\n") == 1


def test_ctrl_c_between_any_two_calls_leaves_whole_lists_that_agree(tmp_path):
    def interrupt_after(calls):
        def count(frame, event, argument):
            nonlocal calls
            calls -= event == "call"
            if calls < 0:
                raise KeyboardInterrupt

        return count

    outcomes = set()
    for calls in range(0, 10_000, 7):
        with pytest.raises(KeyboardInterrupt), OutputFolder(tmp_path / str(calls)) as output:
            output.add(None, [Finding("first", error="the file is empty")])
            sys.setprofile(interrupt_after(calls))
            for source in ("second", "third"):
                output.add(None, [Finding(source, error="the file is empty")])
        assert sorted(read_contents(output.path)) == [".fetalsono-index.json", "findings.csv", "findings.jsonl"]
        outcomes.add(tuple(read_sources(output.path)))
        if len(outcomes) == 2:
            break
    assert outcomes == {("first",), ("first", "second")}


def test_odd_names_each_get_files_of_their_own_on_any_file_system(tmp_path, save_dicom, capsys):
    korean = "초음파"
    names = ["a/IM 1", "b/IM 1", "b/im 1", korean, unicodedata.normalize("NFD", korean), "मस्तिष्क", "جنين 👶"]
    names += ["-x", "line\nbreak", os.fsdecode(b"caf\xe9"), "長" * 85, "長" * 84 + "短"]
    dataset, exam, out = (
        create_image_dataset(head_phantom("transthalamic", 2)),
        tmp_path / "検査 1",
        tmp_path / "résultats 1",
    )
    paths = sorted({str(save_dicom(dataset, f"{exam.name}/{name}")) for name in names})
    assert main(["measure", str(exam), "--out", str(out), "--json"]) == 0
    assert sorted(json.loads(line)["source"] for line in capsys.readouterr().out.splitlines()) == paths
    pictures = {unicodedata.normalize("NFC", path.name).casefold() for path in out.glob("*.calipers.png")}
    assert len(pictures) == len(names) and "मस्तिष्क.calipers.png" in pictures
    assert {path.suffix for path in out.glob("exam-*")} == {".html", ".pdf", ".json", ".dcm"}
    assert fetalsono.measure(os.fsdecode(bytes(exam) + b"/caf\xe9"))[0].measurements
