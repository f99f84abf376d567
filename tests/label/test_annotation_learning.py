"""Labelling and fine-tuning end to end, by a simulated annotator who has each phantom's true points."""

import json
import threading
from contextlib import suppress
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pytest
from annotator import PYTHON, Annotator, create_line_markups, needs_server
from server_fixtures import MINIMAL_TRAINING_OPTIONS, run_server, wait_until, write_patients

from fetalsono.cli import main
from fetalsono.inference.bundle import CALIPERS, HYGROMA
from fetalsono.phantom import profile_phantom
from fetalsono.phantom.exam import BANNER_ROWS

pytestmark = [needs_server, pytest.mark.slow]


def create_true_markups(phantom):
    return create_line_markups(
        TCD=((phantom.points_px["tcd"] + np.array([0, BANNER_ROWS])) * phantom.spacing_mm).tolist()
    )


def get_active_version(anna, image):
    return anna.infer(image)[1]["models"][CALIPERS]


def restore_version(server, version):
    body = json.dumps({"model": CALIPERS, "version": version}).encode()
    send_request = Request(f"{server.url}/fetalsono/restore", body, {"Content-Type": "application/json"})
    build_opener(ProxyHandler({})).open(send_request).close()


def test_next_infer_correct_submit_train_and_a_kill_loses_nothing(tmp_path):
    import psutil

    studies = tmp_path / "studies"
    phantoms = write_patients(studies)
    with run_server(PYTHON, studies) as server:
        anna = Annotator(server, "Anna", tmp_path)
        wait_until(lambda: not anna.client.info()["datastore"]["unranked"])
        truth = {image: create_true_markups(phantoms[studies / file]) for file, image in anna.list_ids().items()}
        while image := anna.get_next_id():
            anna.infer(image)
            anna.submit(image, truth[image], plane="transcerebellar", fluid="none")
        assert anna.client.info()["datastore"]["completed"] == len(phantoms)
        image = min(truth)
        old = get_active_version(anna, image)

        anna.client.train_start(CALIPERS, dict(MINIMAL_TRAINING_OPTIONS))
        assert get_active_version(anna, image) == old and anna.client.train_status(check_if_running=True)
        with pytest.raises(Exception, match="Status: 429"):
            anna.client.train_start(CALIPERS, {})
        status = anna.wait_for_training()
        assert status["adopted"], status
        assert status["checked"].keys() >= {
            "held-out patients, tcd length",
            "held-out patients, brain screen negatives called not_suspicious",
            "simulated brain fluid, brain screen positives called suspicious",
            "abnormal phantoms, aw length",
            "normal phantoms, ac length",
        }
        new = get_active_version(anna, image)
        assert new != old and new in status["reason"]

        anna.client.train_start(CALIPERS, {})
        assert anna.client.train_stop()["status"] == "STOPPED" and get_active_version(anna, image) == new

        anna.client.train_start(CALIPERS, {})
        (training,) = wait_until(psutil.Process(server.process.pid).children)
        accepted = []

        def submit_until_killed():
            with suppress(Exception):
                while True:
                    accepted.append(anna.submit(image, truth[image], plane="transcerebellar"))

        submitting = threading.Thread(target=submit_until_killed)
        submitting.start()
        wait_until(lambda: accepted)
        server.kill()
        submitting.join()
        with suppress(psutil.NoSuchProcess):
            wait_until(lambda: training.status() == psutil.STATUS_ZOMBIE)

    with run_server(PYTHON, studies, app_directory=tmp_path / "app") as server:
        anna = Annotator(server, "Anna", tmp_path)
        assert anna.client.info()["datastore"]["completed"] == len(phantoms)
        assert [anna.download_label(label)["revision"] for label in accepted] == list(range(2, len(accepted) + 2))
        assert anna.client.train_status()["status"] == "STOPPED" and get_active_version(anna, image) == new
        for version, expected in ((old, old), (new, new), ("initial", old)):
            restore_version(server, version)
            assert get_active_version(anna, image) == expected
        with pytest.raises(OSError, match="403"):
            build_opener(ProxyHandler({})).open(Request(f"{server.url}/info/", headers={"Origin": "null"}))
    assert "Roe" not in server.log.read_text() + (tmp_path / "app/logs/app.log").read_text()

    assert main(["label", "export", "--studies", str(studies), "--out", str(tmp_path / "labels")]) == 0
    assert main(["evaluate", str(tmp_path / "labels")]) == 0


def test_a_screen_that_training_has_degraded_is_not_used_and_the_status_says_why(tmp_path):
    studies = tmp_path / "studies"
    write_patients(studies, draw=profile_phantom)
    with run_server(PYTHON, studies) as server:
        anna = Annotator(server, "Anna", tmp_path)
        wait_until(lambda: not anna.client.info()["datastore"]["unranked"])
        for image in anna.list_ids().values():
            anna.submit(image, create_line_markups(), plane="first_trimester_sagittal", nuchal_grade=0)
        old = anna.client.info()["models"][HYGROMA]["version"]
        status = anna.train(HYGROMA, MINIMAL_TRAINING_OPTIONS | {"learning_rate": 0.02})
        assert status["status"] == "DONE" and not status["adopted"] and status["worse"][0] in status["reason"], status
        assert "simulated hygromas, neck screen positives called suspicious" in status["checked"]
        assert anna.infer(image, HYGROMA)[1]["models"][HYGROMA] == old
