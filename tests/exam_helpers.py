"""Small phantom exams, and the files that measuring them writes."""

import csv
import json
import os
import re
import shutil
from functools import cache

import pytest

from fetalsono.cli import main
from fetalsono.phantom import head_phantom
from fetalsono.phantom.exam import create_image_dataset


def find_tool(name):
    if (path := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")) is None:
        (pytest.fail if os.environ.get("FETALSONO_NEED_DICOM") else pytest.skip)(f"{name} is missing: run .ci/dicom")
    return path


@cache
def get_phantom(plane="transcerebellar", seed=1):
    return head_phantom(plane, seed)


def create_scan(study="one", number=1, plane="transcerebellar", seed=1, age_days=None, **elements):
    dataset = create_image_dataset(get_phantom(plane, seed), study, number, age_days)
    dataset.update(elements)
    return dataset


def run_measure(output_directory, *arguments, with_reports=False):
    options = ["--out", output_directory, *([] if with_reports else ["--no-reports"])]
    return main(["measure", *map(str, [*arguments, *options])])


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_exams(output_directory):
    return read_rows(output_directory / "exams.csv")


def read_findings(output_directory):
    return [json.loads(line) for line in (output_directory / "findings.jsonl").read_text().splitlines()]


def count_caliper_pictures(page_path):
    """The number of heat maps in a report depends on the calls, so they are not counted."""
    captions = re.findall("<figcaption>(.*?)</figcaption>", page_path.read_text())
    return sum("heat map" not in caption for caption in captions)


def read_contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}
