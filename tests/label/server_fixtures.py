"""The real server in a process of its own, and phantom studies for it. Slicer's tests use this too."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager
from copy import deepcopy
from itertools import count, islice
from pathlib import Path

import cv2
import numpy as np

from fetalsono.dataset_tools.dicom_fields import read_dicom_fields
from fetalsono.label.export import HELD_OUT_FRACTION
from fetalsono.label.regression_check import MIN_HELD_OUT_PATIENTS
from fetalsono.label_format.splits import assign_split
from fetalsono.phantom import head_phantom
from fetalsono.phantom.exam import BANNER_ROWS, create_image_dataset
from fetalsono.scans import read_scan

# Enough to change the weights and too little to change an answer, so the new model is no worse whatever the old is.
MINIMAL_TRAINING_OPTIONS = {"epochs": 1, "epoch_size": 2, "batch_size": 2, "phantoms": 0, "learning_rate": 2e-7}


def save_dicom(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def create_split_screen():
    """Two cerebellums side by side. The right one has a scale of its own, and pixels that are not square."""
    dataset, right = (
        create_image_dataset(head_phantom("transcerebellar", 6), "split"),
        head_phantom("transcerebellar", 7),
    )
    narrow = cv2.resize(right.pixels, None, fx=0.75, fy=1, interpolation=cv2.INTER_AREA)
    region = deepcopy(dataset.SequenceOfUltrasoundRegions[0])
    region.RegionLocationMinX0, region.RegionLocationMaxX1 = dataset.Columns, dataset.Columns + narrow.shape[1] - 1
    region.PhysicalDeltaX, region.PhysicalDeltaY = right.spacing_mm[0] / 7.5, right.spacing_mm[1] / 10
    dataset.SequenceOfUltrasoundRegions.append(region)
    dataset.set_pixel_data(
        np.hstack([dataset.pixel_array, np.pad(narrow, ((BANNER_ROWS, 0), (0, 0)))]), "MONOCHROME2", 8
    )
    return dataset


def write_patients(
    studies, held_out_count=MIN_HELD_OUT_PATIENTS, training_count=3, draw=lambda n: head_phantom("transcerebellar", n)
):
    """One nested file with no extension for each patient. Returns each file's phantom."""
    written, numbers = {}, count()
    for split, patient_count in (("test", held_out_count), ("train", training_count)):
        for seed in islice(numbers, patient_count):
            phantom, path = draw(seed), studies / f"Roe Jane {seed}" / "visit" / "IM_0001"
            for attempt in count():
                save_dicom(create_image_dataset(phantom, f"{phantom.plane} {seed}-{attempt}"), path)
                if assign_split(read_dicom_fields(read_scan(path))["patient"], HELD_OUT_FRACTION) == split:
                    break
            written[path] = phantom
    return written


class Server:
    def __init__(self, python, studies, app_directory=None, environment=os.environ):
        """With `app_directory`, it is started by `monailabel start_server`."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url, self.log = f"http://127.0.0.1:{self.port}", Path(f"{studies}.log")
        command = [python, "-m", "fetalsono", "label", "serve"]
        if app_directory:
            subprocess.run([python, "-m", "fetalsono", "label", "app", "--out", app_directory], check=True)
            command = [
                Path(python).with_name("monailabel"),
                "start_server",
                "--app",
                app_directory,
                "--host",
                "127.0.0.1",
            ]
        environment = environment | {"MONAILABEL_PYEXE": str(python), "OMP_NUM_THREADS": "1"}
        with self.log.open("ab") as log:
            command += ["--studies", studies, "--port", str(self.port)]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)

    def is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            with socket.create_connection(("127.0.0.1", self.port)) as connection:
                connection.sendall(b"GET /info/ HTTP/1.1\r\nHost: localhost\r\n\r\n")
                return b" 200 " in connection.recv(20)
        except ConnectionError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def run_server(python, studies, **options):
    server = Server(python, studies, **options)
    try:
        wait_until(server.is_ready)
        yield server
    finally:
        server.kill()


def wait_until(condition):
    """The deadline only prevents a hang."""
    deadline = time.monotonic() + 600
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.3)
    return result
