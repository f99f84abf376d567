import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from fetalsono.inference.bundle import CALIPERS, read_metadata

GUIDE = Path(__file__).resolve().parents[1] / "docs/training.md"


@pytest.mark.slow
def test_the_training_guides_commands_lead_to_a_bundle_in_use(labelled, tmp_path, monkeypatch):
    shutil.copytree(labelled, tmp_path / "my_scans")
    commands = "".join(re.findall(r"```sh\n(.*?)```", GUIDE.read_text(), re.DOTALL))
    subprocess.run(["bash", "-euc", commands], cwd=tmp_path, check=True)
    (program,) = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(program, {})
    assert len((tmp_path / "smoothed/findings.jsonl").read_text().splitlines()) == 12
    lines = [json.loads(line) for line in (tmp_path / "measured/findings.jsonl").read_text().splitlines()]
    assert {line["models"][CALIPERS] for line in lines} == {read_metadata(tmp_path / "my_calipers")["version"]}
    assert json.loads((tmp_path / "after/metrics.json").read_text())["calipers"]["tcd"]["length_mm"] < 1
