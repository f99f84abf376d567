"""The package as users get it: away from the checkout, and without torch."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from fetalsono.phantom.exam import write_demo_exam

CHECKOUT = Path(__file__).resolve().parents[1]

OFFLINE_MEASURE = """
import importlib.util, sys
def refuse(event, arguments):
    assert not event.startswith("socket."), event
sys.addaudithook(refuse)
assert importlib.util.find_spec("torch") is None
from fetalsono.cli import main
sys.exit(main(["measure", "exam", "--json"]))
"""


@pytest.mark.slow
def test_it_installs_from_a_wheel_and_from_git_and_measures_offline(tmp_path):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this copy is not a git checkout")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, CHECKOUT], check=True)
    venv.create(tmp_path / "venv", with_pip=True)
    python = tmp_path / "venv/bin/python"
    write_demo_exam(tmp_path / "exam")
    for source in (*tmp_path.glob("*.whl"), f"git+{CHECKOUT.as_uri()}"):
        subprocess.run([python, "-m", "pip", "install", "--quiet", source], check=True)
        printed = subprocess.check_output([python, "-c", OFFLINE_MEASURE], cwd=tmp_path, text=True)
        assert [bool(json.loads(line)["measurements"]) for line in printed.splitlines()] == [True] * 7
        subprocess.run([python, "-m", "pip", "uninstall", "--quiet", "--yes", "fetalsono"], check=True)
