"""Reading `cases.jsonl`: real abnormal heads, which are for scoring only and are never in the `train` split."""

from collections.abc import Mapping
from typing import Any

from fetalsono.anatomy import STRUCTURES
from fetalsono.label_format.label import ANY_HEAD

CASES_FILE = "cases.jsonl"
# The subdirectory of a dataset that `fetalsono evaluate` searches for `CASES_FILE`.
CASES_DIRECTORY = "abnormal"


def convert_case(line: Any) -> Any:
    """A line of `CASES_FILE` as a line of `labels.jsonl`. A case has each caliper as a field of its own."""
    if not isinstance(line, Mapping):
        return line
    calipers = {name: line[name] for name in STRUCTURES if name in line}
    fields = {key: value for key, value in line.items() if key not in calipers}
    return {"plane": ANY_HEAD, "calipers": calipers} | fields | {"split": "test"}
