"""Every way to use FetalSono, timed on one image, one exam and ten exams, as one Markdown table.

python benchmarks/interfaces.py DATA_DIR [--slicer-python PATH] [--label-python PATH] [--only NAME]...

It stops if an interface does not give the results of `fetalsono.measure()`. `.ci/run` makes both other environments.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Any
from urllib.request import Request, urlopen

from exams import EXAM_FILES, write_exams, write_loop
from peak import peak_megabytes

import fetalsono
from fetalsono.inference.bundle import CALIPERS, get_shipped_bundle
from fetalsono.label_format import Label, read_labels, select_split

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests" / "label"))

from server_fixtures import run_server, wait_until  # noqa: E402

COLUMNS = {"1 image": (1, 5), "1 exam": (EXAM_FILES, 3), "10 exams": (10 * EXAM_FILES, 1)}
"""How many files, and how many runs."""
MEASURE = [sys.executable, "-m", "fetalsono", "measure"]

Lines = list[dict[str, Any]]
Run = tuple[dict[str, float], Lines]
"""The seconds for each of an interface's rows, and its findings as JSON."""


class UnavailableError(Exception):
    """An interface that cannot be timed here, with the reason."""


def time_command(directories: list[Path]) -> Iterator[Run]:
    for directory in directories:
        seconds, stdout = time_call(run_process, *MEASURE, directory, "--json")
        yield {"`fetalsono measure`, as a new process": seconds}, parse_json_lines(stdout)


def time_command_with_reports(directories: list[Path]) -> Iterator[Run]:
    for directory in directories:
        with tempfile.TemporaryDirectory() as output_directory:
            seconds, _ = time_call(run_process, *MEASURE, directory, "--out", output_directory)
            exam_count = len(list(directory.iterdir()))
            for suffix in ("html", "pdf", "capture01.dcm"):
                exit_unless(
                    len(list(Path(output_directory).glob(f"*.{suffix}"))) == exam_count, f"a .{suffix} is missing"
                )
            yield {"The same with `--out`: pictures and reports": seconds}, read_written_lines(Path(output_directory))


def time_python_api(directories: list[Path]) -> Iterator[Run]:
    for directory in directories:
        seconds, findings = time_call(fetalsono.measure, directory)
        yield {"`fetalsono.measure()`, warm": seconds}, [finding.to_json() for finding in findings]


def time_bundle(directories: list[Path]) -> Iterator[Run]:
    config = get_shipped_bundle(CALIPERS) / "configs" / "inference.json"
    for directory in directories:
        with tempfile.TemporaryDirectory() as output_directory:
            options = ["--config_file", config, "--dataset_dir", directory, "--output_dir", output_directory]
            seconds, _ = time_call(run_process, sys.executable, "-m", "monai.bundle", "run", *options)
            yield (
                {"`monai.bundle run`, as a new process, with pictures": seconds},
                read_written_lines(Path(output_directory)),
            )


def time_slicer(interpreter: Path, directories: list[Path]) -> Iterator[Run]:
    require_package(interpreter, "slicer", "--slicer-python")
    for line in parse_json_lines(run_process(interpreter, Path(__file__).with_name("in_slicer.py"), *directories)):
        rows = {"Slicer, warm: open and measure": line["measuring"], "Slicer: one step of a drag": line["dragging"]}
        yield rows, line["findings"]


def time_label_server(interpreter: Path, directories: list[Path]) -> Iterator[Run]:
    require_package(interpreter, "monailabel", "--label-python")
    for directory, repeats in groupby(directories):
        with run_server(interpreter, directory) as server:
            # A new reader each time, because the server saves only the first proposal that it shows to one.
            yield from (time_label_requests(server.url, f"reader{number}") for number, _ in enumerate(repeats))


def time_label_requests(url: str, reader: str) -> Run:
    def send_request(route: str, body: str = "", content_type: str = "json") -> Any:
        with urlopen(
            Request(url + route, body.encode() or None, {"Content-Type": f"application/{content_type}"})
        ) as response:
            return json.load(response)

    def infer(image: str) -> dict[str, Any]:
        route = f"/infer/{CALIPERS}?image={image}&output=json"
        return send_request(route, f"params={params}", "x-www-form-urlencoded")["findings"][0]

    params = json.dumps({"client_id": reader})
    wait_until(lambda: not send_request("/info/")["datastore"]["unranked"])
    entries = send_request("/datastore/?output=all")["objects"]
    inferring, findings = time_call(list, map(infer, sorted(entries, key=lambda image: entries[image]["file"])))
    choosing, sample = time_call(send_request, "/activelearning/least_sure", params)
    send_request("/fetalsono/skip", json.dumps({"client_id": reader, "image": sample["id"]}))  # Release the sample.
    return {"MONAI Label, warm: `infer` on each image": inferring, "MONAI Label: the next sample": choosing}, findings


def time_long_loop(labels: list[Label], temporary_directory: Path) -> str:
    sentences = []
    for frame_count in (30, 300):
        write_loop(labels, frame_count, path := temporary_directory / f"loop{frame_count}")
        seconds, megabytes = time_call(peak_megabytes, [*MEASURE, str(path), "--out", f"{path}.out"])
        exit_unless(read_written_lines(Path(f"{path}.out"))[0]["frames"] == frame_count, "the loop was not measured")
        sentences.append(f"{format_duration(seconds)} and {megabytes:.0f} MB for {frame_count} frames")
    return f"A loop of a head takes {', and '.join(sentences)}, as a new process with `--out` (n = 1)."


def time_call(call: Callable[..., Any], *arguments: object) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def run_process(*arguments: str | Path) -> str:
    process = subprocess.run(arguments, capture_output=True, text=True)
    exit_unless(process.returncode == 0, process.stderr)
    return process.stdout


def require_package(interpreter: Path, package: str, option: str) -> None:
    if not shutil.which(interpreter) or subprocess.run([interpreter, "-c", f"import {package}"]).returncode:
        raise UnavailableError(f"{interpreter} is no Python with {package}: give one as {option}")


def parse_json_lines(text: str) -> Lines:
    return [json.loads(line) for line in text.splitlines()]


def read_written_lines(output_directory: Path) -> Lines:
    lines = parse_json_lines((output_directory / "findings.jsonl").read_text())
    exit_unless(len(list(output_directory.glob("*.calipers.png"))) == len(lines), "a picture is missing")
    return lines


def exit_unless(condition: bool, message: str) -> None:
    if not condition:
        sys.exit(f"Stopped: {message}")


def are_findings_equal(actual: dict[str, Any], expected: dict[str, Any]) -> bool:
    actual_measurements, expected_measurements = actual["measurements"], expected["measurements"]
    has_same_plane = (
        all(actual[key] == expected[key] for key in ("instance_uid", "plane"))
        and actual_measurements.keys() == expected_measurements.keys()
    )
    return has_same_plane and all(
        abs(actual_measurements[name]["mm"] / expected_measurements[name]["mm"] - 1) < 0.01
        for name in actual_measurements
    )


def format_table_rows(name: str, runs: Iterator[Run], directories: list[Path], expected: Lines) -> list[str]:
    seconds: dict[str, dict[Path, list[float]]] = defaultdict(lambda: defaultdict(list))
    for directory, (rows, findings) in zip(directories, runs, strict=True):
        count, agreeing = len(list(directory.glob("*/*"))), sum(map(are_findings_equal, findings, expected))
        # A bundle runs torch, which may move a score across a threshold.
        is_correct = len(findings) == count and agreeing >= (0.95 if name == "bundle" else 1) * count
        exit_unless(
            is_correct, f"{name} gave {len(findings)} results for {count} files, of which {agreeing} are as expected"
        )
        for row, row_seconds in rows.items():
            seconds[row][directory].append(row_seconds)
    return [
        format_table_line(row, *map(format_duration, map(median, times.values()))) for row, times in seconds.items()
    ]


def format_table_line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def format_duration(seconds: float) -> str:
    return f"{1000 * seconds:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_dir")
    parser.add_argument("--slicer-python", type=Path, default=ROOT / ".venv-slicer/bin/python", metavar="PATH")
    parser.add_argument("--label-python", type=Path, default=ROOT / ".venv/bin/python", metavar="PATH")
    parser.add_argument(
        "--only", action="append", choices=["python", "command", "report", "bundle", "slicer", "label", "loop"]
    )
    args = parser.parse_args()
    interfaces = {
        "python": time_python_api,
        "command": time_command,
        "report": time_command_with_reports,
        "bundle": time_bundle,
        "slicer": partial(time_slicer, args.slicer_python),
        "label": partial(time_label_server, args.label_python),
    }
    os.environ["PYTHONPATH"] = str(Path(fetalsono.__file__).parents[1])  # So that every process times the same code.
    labels, notes = select_split(read_labels(args.data_dir), "test"), []
    with tempfile.TemporaryDirectory() as temporary_directory:
        directories = []
        for title, (file_count, run_count) in COLUMNS.items():
            write_exams(labels, file_count, Path(temporary_directory, title))
            directories += [Path(temporary_directory, title)] * run_count
        expected = [finding.to_json() for finding in fetalsono.measure(directories[-1])]
        exit_unless(
            all(not line["error"] for line in expected) and bool(expected[0]["measurements"]), "nothing is measured"
        )
        titles = (f"{title} (n = {run_count})" for title, (_, run_count) in COLUMNS.items())
        print(format_table_line("Median time", *titles), "|---" * (len(COLUMNS) + 1) + "|", sep="\n")
        for name in (name for name in interfaces if name in (args.only or interfaces)):
            try:
                print(
                    *format_table_rows(name, interfaces[name](directories), directories, expected), sep="\n", flush=True
                )
            except UnavailableError as reason:
                notes.append(f"Left out, because {reason}.")
        if "loop" in (args.only or ["loop"]):
            notes.append(time_long_loop(labels, Path(temporary_directory)))
    print(f"\nAn exam is {EXAM_FILES} real scans, as DICOM files of one study.", *notes, sep="\n")


if __name__ == "__main__":
    main()
