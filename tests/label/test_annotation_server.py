"""Assigning, proposing, submitting and request validation, on one real server."""

import json
import shutil
import subprocess
from dataclasses import replace
from http.client import HTTPConnection
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from annotator import PYTHON, Annotator, create_line_markups, needs_server
from extended_package import NEW_NAME, NEW_PLANE, copy_package_with_new_measurement
from server_fixtures import run_server, save_dicom, wait_until

import fetalsono
from fetalsono.cli import main
from fetalsono.evaluation.cases import measure_labelled
from fetalsono.inference import Measurer
from fetalsono.inference.bundle import CALIPERS, HYGROMA
from fetalsono.label.store import RequestError
from fetalsono.label_format import read_labels
from fetalsono.phantom import head_phantom, profile_phantom
from fetalsono.phantom.exam import create_image_dataset

pytestmark = [needs_server, pytest.mark.slow]

HEAD, SKULL, NECK = "Roe Jane/1/IM_0001", "Roe Jane/1/IM_0002", "Doe/IM_0001"
LOOP, PICTURE = "Doe/loop", "picture.png"


def read_contents(directory):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    studies = tmp_path_factory.mktemp("site") / "studies"
    skull = head_phantom("transthalamic", 2)
    narrow = cv2.resize(skull.pixels, None, fx=0.75, fy=1, interpolation=cv2.INTER_AREA)
    skull = replace(skull, pixels=narrow, spacing_mm=(skull.spacing_mm[0] / 0.75, skull.spacing_mm[1]))
    save_dicom(create_image_dataset(head_phantom("transcerebellar", 1), "a", age_days=140), studies / HEAD)
    save_dicom(create_image_dataset(skull, "a", 2), studies / SKULL)
    save_dicom(create_image_dataset(profile_phantom(4, 6.5, septated=True), "b"), studies / NECK)
    loop = create_image_dataset(head_phantom("transcerebellar", 3), "b", 2)
    loop.set_pixel_data(np.stack([loop.pixel_array * shown for shown in (0, 1)]), "MONOCHROME2", 8)
    save_dicom(loop, studies / LOOP)
    cv2.imwrite(str(studies / PICTURE), head_phantom("transcerebellar", 5).pixels)
    shutil.copy(studies / HEAD, studies / "Doe" / "a copy")
    (studies / "Roe Jane" / "cut off").write_bytes((studies / HEAD).read_bytes()[:3000])
    (studies / "notes.txt").write_text("not a scan")
    before = read_contents(studies)
    with run_server(PYTHON, studies) as server:
        yield SimpleNamespace(studies=studies, server=server, store=studies.with_name("studies.fetalsono"))
    assert read_contents(studies) == before
    assert "Roe" not in server.log.read_text() and "Traceback" not in server.log.read_text()


@pytest.fixture
def create_annotator(site, tmp_path):
    return lambda name: Annotator(site.server, name, tmp_path)


@pytest.fixture
def ids(create_annotator):
    wait_until(lambda: not create_annotator("").client.info()["datastore"]["unranked"])
    return create_annotator("").list_ids()


def send_request(site, method, route, body=None, **headers):
    connection = HTTPConnection("127.0.0.1", site.server.port)
    connection.request(method, route, body and json.dumps(body), {"Content-Type": "application/json"} | headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_nested_files_are_listed_once_and_an_unreadable_one_is_reported(site, create_annotator, ids, capsys):
    assert set(ids) == {HEAD, SKULL, NECK, LOOP, PICTURE}
    assert set(create_annotator("").client.info()["models"]) == {CALIPERS, HYGROMA}
    assert list(create_annotator("").client.datastore()["unreadable"]) == ["Roe Jane/cut off"]
    assert main(["label", "status", "--studies", str(site.studies)]) == 1
    assert "Roe Jane/cut off: " in capsys.readouterr().err and "skipped: 1" in site.server.log.read_text()
    assert send_request(site, "GET", f"/datastore/image?image={ids[HEAD]}") == (200, (site.studies / HEAD).read_bytes())


@pytest.mark.parametrize(("file", "model"), [(HEAD, CALIPERS), (SKULL, CALIPERS), (LOOP, CALIPERS), (NECK, HYGROMA)])
def test_infer_gives_what_measure_gives(site, create_annotator, ids, file, model):
    (expected,) = (each for each in fetalsono.measure(site.studies) if each.source == str(site.studies / file))
    markups, finding = create_annotator("looker").infer(ids[file], model)
    heat_map = finding.pop("heat_map")
    assert finding == json.loads(json.dumps(expected.to_json())) | {"source": ids[file]}
    assert len(markups["markups"]) == len(expected.measurements) > 0
    for markup, measurement in zip(markups["markups"], expected.measurements.values(), strict=True):
        points = np.array([point["position"] for point in markup["controlPoints"]])
        path = points if markup["type"] == "Line" else np.vstack([points, points[:1]])
        assert np.linalg.norm(np.diff(path, axis=0), axis=1).sum() == pytest.approx(measurement.mm, rel=0.005)
    assert heat_map["screen"] == ("hygroma" if model == HYGROMA else "brain")
    assert np.array_equal(heat_map["cells"], expected.screens[heat_map["screen"]].heat_map.cells)


def test_an_uploaded_scan_is_measured_and_not_kept(site, create_annotator):
    _, result = create_annotator("looker").client.infer(CALIPERS, "", {}, file=str(site.studies / HEAD))
    (expected,) = fetalsono.measure(site.studies / HEAD)
    assert result["findings"][0]["measurements"]["tcd"]["mm"] == expected.measurements["tcd"].mm
    assert wait_until(lambda: not list((site.store / "uploads").iterdir()))


def test_the_most_uncertain_sample_is_assigned_first_and_to_one_reader(site, create_annotator, ids):
    objects = create_annotator("").client.datastore()["objects"]
    available = sorted(
        (image for image in objects if not objects[image]["readers"]), key=lambda i: -objects[i]["uncertainty"]
    )
    names = [f"reader {number}" for number in range(len(available))]
    assert len(available) > 1 and [create_annotator(name).get_next_id() for name in names] == available
    assert create_annotator("late").get_next_id() is None
    assert create_annotator("late").get_next_id(second_reading=True) == available[0]
    for name, image in (*zip(names, available, strict=True), ("late", available[0])):
        assert send_request(site, "POST", "/fetalsono/skip", {"image": image, "client_id": name})[0] == 200
    assert create_annotator(names[0]).get_next_id() == available[1]
    send_request(site, "POST", "/fetalsono/skip", {"image": available[1], "client_id": names[0]})


def test_an_unreviewed_proposal_is_no_label_and_a_second_blind_reading_is_kept_beside_the_first(
    site, create_annotator, ids
):
    anna, ben, image = create_annotator("Anna"), create_annotator("../Ben"), ids[SKULL]
    markups, finding = anna.infer(image, save_label=True)
    for params in ({}, {"tag": "original", "reviewed": True}):
        with pytest.raises(Exception, match=r"reviewed: true|its tag is final"):
            anna.submit(image, markups, **params)
    assert anna.client.datastore()["objects"][image]["readers"] == []
    first = anna.download_label(anna.submit(image, markups, reviewed=True))
    assert first["reader"] == "Anna" and first["proposal"]["models"] == finding["models"] and first["made_at"]
    assert first["moved"] == dict.fromkeys(finding["measurements"], False) and not first["blind"]

    while (assigned := ben.get_next_id(second_reading=True, blind=True)) != image:
        assert assigned
    with pytest.raises(Exception, match="blind reading"):
        ben.infer(image)
    drawn = create_line_markups(BPD=[[40, 20], [40, 68]])
    second = ben.download_label(ben.submit(image, drawn, plane="transthalamic", not_visible=["ofd"]))
    assert second["blind"] and second["proposal"] is None and second["not_visible"] == ["ofd"]

    markups["markups"][0]["controlPoints"] = [
        point | {"position": np.add(point["position"], [0.5, 0, 0]).tolist()}
        for point in markups["markups"][0]["controlPoints"]
    ]
    assert anna.download_label(anna.submit(image, markups))["moved"] == first["moved"] | {"hc": True}
    assert len(list((site.store / "labels").glob(f"{image}-*"))) == 3

    output_directory = site.studies.with_name("two readers")
    assert main(["label", "export", "--studies", str(site.studies), "--out", str(output_directory)]) == 0
    assert main(["label", "export", "--studies", str(site.studies), "--out", str(output_directory)]) == 2
    (label,) = (each for each in read_labels(output_directory) if each.readings)
    readings = {reading.reader: reading for reading in label.readings}
    assert label.image.samefile(site.studies / SKULL)
    assert readings["../Ben"].length_mm("bpd", label.spacing_mm) == pytest.approx(48, abs=0.01)
    assert readings["Anna"].length_mm("hc", label.spacing_mm) == pytest.approx(
        finding["measurements"]["hc"]["mm"], 1e-4
    )


def test_a_loops_frame_and_a_picture_with_a_ruler_export_as_evaluate_reads_them(site, create_annotator, ids, tmp_path):
    cleo = create_annotator("Cleo")
    for file, params in ((LOOP, {}), (PICTURE, {"spacing_mm": head_phantom("transcerebellar", 5).spacing_mm})):
        cleo.submit(ids[file], cleo.infer(ids[file])[0], reviewed=True, fluid="unsure", **params)
    assert main(["label", "export", "--studies", str(site.studies), "--out", str(tmp_path / "out")]) == 0
    labels = [label for label in read_labels(tmp_path / "out") if label.reader == "Cleo"]
    assert sorted(label.image.parent.name for label in labels) == ["stills", "studies"]
    assert [label.fluid for label in labels] == ["unsure"] * 2
    for label in labels:
        found = measure_labelled(Measurer.load(), label).finding.measurements["tcd"]
        assert np.allclose(found.points, label.calipers["tcd"], atol=0.01) and found.mm


@pytest.mark.parametrize(
    ("markups", "params", "cause"),
    [
        ([], {}, "not a Slicer markups file"),
        (create_line_markups(TCD=[[30, 30], [30, 9000]]), {}, "off the picture"),
        (create_line_markups(TCD=[[30, 30], [30, 30.5]]), {}, "no fetus has one this size"),
        (create_line_markups(TCD=[[30, 30], [30, float("nan")]]), {}, "not three numbers"),
        (create_line_markups(TCD=[[30, 30]]), {}, "needs 2 points"),
        (create_line_markups(FL=[[30, 30], [30, 36]]), {}, "not measured on the plane"),
        (create_line_markups(TCD=[[30, 30], [30, 50]]), {"not_visible": ["tcd"]}, "both marked and not visible"),
        (create_line_markups(), {"nuchal_grade": 3}, "only for the plane"),
        (create_line_markups(), {"fluid": "much"}, "fluid must be one of"),
        (create_line_markups(), {"grade": 3}, "there is no parameter"),
    ],
)
def test_a_label_that_cannot_be_right_is_refused_with_the_cause(create_annotator, ids, markups, params, cause):
    with pytest.raises(Exception, match=cause):
        create_annotator("Dora").submit(ids[HEAD], markups, plane="transcerebellar", **params)
    assert create_annotator("").client.datastore()["objects"][ids[HEAD]]["readers"] == []


def test_a_label_needs_a_name(create_annotator, ids):
    with pytest.raises(Exception, match="give your name"):
        create_annotator(None).submit(ids[HEAD], create_line_markups(), plane="other")


def test_too_few_held_out_patients_keep_the_old_model_and_only_numbers_are_options(create_annotator):
    status = create_annotator("Anna").train(CALIPERS, {})
    assert status["status"] == "DONE" and not status["adopted"] and "needs 10 held-out patients" in status["reason"]
    for options in ({"output_dir": "elsewhere"}, {"epochs": "$1"}, {"epochs": 0}):
        with pytest.raises(Exception, match="Status: 400"):
            create_annotator("Anna").client.train_start(CALIPERS, options)


def test_web_pages_and_routes_that_write_or_relay_are_refused(site):
    assert send_request(site, "GET", "/info/")[0] == 200
    for headers in ({"Origin": "null"}, {"Host": "scans.example"}, {"Sec-Fetch-Site": "cross-site"}):
        assert send_request(site, "GET", "/info/", **headers)[0] == 403
    for method, route in (("DELETE", "/datastore/image?id=1"), ("GET", "/logs/"), ("POST", "/reload")):
        assert send_request(site, method, route)[0] == 404
    assert send_request(site, "PUT", "/datastore/label?image=1", **{"Content-Length": "2000000"})[0] == 413


def test_another_machine_is_refused_even_if_the_server_was_told_to_listen_for_it():
    from fetalsono.label.request_validation import validate_request

    with pytest.raises(RequestError, match="only its own machine"):
        validate_request("192.0.2.7", "GET /info/", {"host": "localhost"})


def test_a_clients_name_never_becomes_a_path(site, create_annotator, tmp_path):
    outside = shutil.copy(site.studies / HEAD, tmp_path / "outside")
    for name in (str(outside), str(site.store / "uploads" / ".." / ".." / "studies" / HEAD), HEAD):
        with pytest.raises(Exception, match="no such image"):
            create_annotator("Eve").infer(name)
    assert send_request(site, "GET", f"/datastore/image?image={outside}")[0] == 404
    assert send_request(site, "GET", f"/datastore/label?label={outside}&tag=final")[0] == 404
    assert send_request(site, "POST", "/fetalsono/restore", {"model": CALIPERS, "version": str(tmp_path)})[0] == 404


def test_a_newly_declared_measurement_is_proposed_labelled_and_exported(tmp_path):
    environment, studies = copy_package_with_new_measurement(tmp_path), tmp_path / "studies"
    save_dicom(create_image_dataset(phantom := head_phantom(NEW_PLANE, 1)), studies / "IM_1")
    with run_server(PYTHON, studies, environment=environment) as server:
        anna = Annotator(server, "Anna", tmp_path)
        assert NEW_NAME in anna.client.info()["models"][CALIPERS]["labels"]
        image = wait_until(anna.get_next_id)
        assert NEW_NAME in anna.infer(image, plane=NEW_PLANE)[1]["withheld"]
        anna.submit(image, create_line_markups(**{NEW_NAME: [[40, 40], [40, 45]]}), reviewed=True)
    command = [PYTHON, "-m", "fetalsono", "label", "export", "--studies", studies, "--out", tmp_path / "out"]
    subprocess.run(command, env=environment, check=True)
    points_px = json.loads((tmp_path / "out/labels.jsonl").read_text())["calipers"][NEW_NAME]
    assert np.allclose(np.multiply(points_px, phantom.spacing_mm), [[40, 40], [40, 45]], atol=0.01)
