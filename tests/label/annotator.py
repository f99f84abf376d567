"""A simulated annotator, on MONAI Label's own client."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from server_fixtures import wait_until

from fetalsono.inference.bundle import CALIPERS

PYTHON = sys.executable

needs_server = pytest.mark.skipif(
    not os.environ.get("FETALSONO_LABEL_PYTHON") and not find_spec("monailabel"),
    reason="MONAI Label is not installed: run `fetalsono label install`",
)


class Annotator:
    def __init__(self, server, name, directory):
        from monailabel.client import MONAILabelClient

        self.client, self._directory = MONAILabelClient(server.url, str(directory), name), directory

    def get_next_id(self, **params):
        return self.client.next_sample("least_sure", params).get("id")

    def infer(self, image, model=CALIPERS, **params):
        """Return the markups and the one finding."""
        path, result = self.client.infer(model, image, params)
        return json.loads(Path(path).read_text()), *result["findings"]

    def submit(self, image, markups, tag="", **params):
        path = self._directory / "label.mrk.json"
        path.write_text(json.dumps(markups))
        return self.client.save_label(image, str(path), tag, params)["label"]

    def download_label(self, label):
        return json.loads(Path(self.client.download_label(label, "final")).read_text())

    def list_ids(self):
        """Return the sample ids by file."""
        return {entry["file"]: image for image, entry in self.client.datastore()["objects"].items()}

    def train(self, model, options):
        self.client.train_start(model, dict(options))
        return self.wait_for_training()

    def wait_for_training(self):
        wait_until(lambda: not self.client.train_status(check_if_running=True))
        return self.client.train_status()


def create_line_markups(**ends_mm):
    """Return a markups document with a line for each name, as Slicer saves it."""
    return {
        "markups": [
            {"type": "Line", "name": name, "controlPoints": [{"position": [*end, 0]} for end in ends]}
            for name, ends in ends_mm.items()
        ]
    }
