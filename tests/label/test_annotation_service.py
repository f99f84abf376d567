"""From a studies directory to exported labels and the acceptance suite, without a web server."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from annotator import create_line_markups
from pydicom import uid
from server_fixtures import create_split_screen, save_dicom

import fetalsono
from fetalsono.cli import main
from fetalsono.evaluation.cases import Case, measure_labelled
from fetalsono.export.markups import create_markups_document
from fetalsono.findings import Finding, Measurement, ScreenResult
from fetalsono.inference import Measurer
from fetalsono.inference.bundle import CALIPERS, list_shipped_bundles
from fetalsono.label import locator
from fetalsono.label.annotations import AnnotationStore
from fetalsono.label.assignments import AssignmentStore
from fetalsono.label.identities import IDENTITIES_FILE
from fetalsono.label.models import ModelRegistry
from fetalsono.label.regression_check import MARGIN_MM, AcceptanceResults, find_regressions
from fetalsono.label.sample_index import SampleIndex
from fetalsono.label.service import AnnotationService
from fetalsono.label.store import RequestError, resolve_store_directory
from fetalsono.label.trainer import Trainer
from fetalsono.label_format import Label, read_labels
from fetalsono.phantom import abdomen_phantom, femur_phantom, head_phantom
from fetalsono.phantom.exam import BANNER_ROWS, create_image_dataset, create_scanner_report

PLANE = "transcerebellar"


@pytest.fixture
def studies(tmp_path):
    (tmp_path / "studies").mkdir()
    return tmp_path / "studies"


def create_service(studies):
    store, measurer = resolve_store_directory(studies, None), Measurer.load()
    sample_index = SampleIndex(studies, store, lambda: measurer)
    sample_index.start(600)
    sample_index.stop()
    return AnnotationService(
        sample_index, AnnotationStore(store, pytest.fail), AssignmentStore(store, pytest.fail), lambda: measurer
    )


def submit(service, image, markups, **params):
    service.submit(image, "Anna", json.dumps(markups).encode(), {"plane": PLANE} | params)


def label_remaining_samples(studies):
    service = create_service(studies)
    while sample := service.assign_next_sample("Anna", None, False, True):
        submit(service, sample.id, create_line_markups())
    return service


def export_and_read(studies, code=0):
    output_directory = studies.with_name("out")
    assert main(["label", "export", "--studies", str(studies), "--out", str(output_directory), "--replace"]) == code
    return read_labels(output_directory)


def write_noise_image(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), np.random.default_rng(seed).integers(0, 255, (200, 200), np.uint8))


def test_each_pane_of_a_split_screen_is_labelled_and_exported_at_its_own_scale(studies):
    expected, service = fetalsono.measure(save_dicom(create_split_screen(), studies / "IM_1")), create_service(studies)
    ids = sorted(service.assign_next_sample(name, None, False, False).id for name in ("Anna", "Ben"))
    for image, found, other in zip(ids, expected, expected[::-1], strict=True):
        proposal = service.propose(image, "Anna", None)
        assert proposal.measurements == found.measurements
        misplaced = create_line_markups(TCD=np.multiply(other.measurements["tcd"].points, found.spacing_mm).tolist())
        with pytest.raises(RequestError, match="off the picture"):
            submit(service, image, misplaced)
        submit(service, image, create_markups_document(proposal), reviewed=True)
    labels = export_and_read(studies)
    assert (
        len({label.patient for label in labels}) == 1 and main(["dataset", "check", str(studies.parent / "out")]) == 0
    )
    for label, found in zip(labels, expected, strict=True):
        assert label.length_mm("tcd", label.spacing_mm) == pytest.approx(found.measurements["tcd"].mm, abs=0.01)
        on_still = measure_labelled(Measurer.load(), label).finding.measurements["tcd"]
        assert np.allclose(on_still.points, label.calipers["tcd"], atol=0.01)


def test_a_picture_is_of_the_patient_whose_dicom_lies_beside_it(studies):
    for number, name in enumerate(("Roe", "Doe")):
        save_dicom(create_image_dataset(head_phantom(PLANE, number), name), studies / "May" / name / "DICOM" / "IM_1")
        write_noise_image(studies / "May" / name / "JPEG" / "1.png", number)
    write_noise_image(studies / "May" / "whose.png", 2)
    label_remaining_samples(studies)
    keys = {
        label.image.resolve().relative_to(studies / "May").as_posix(): label.patient
        for label in export_and_read(studies)
    }
    assert keys["Roe/JPEG/1.png"] == keys["Roe/DICOM/IM_1"] != keys["Doe/DICOM/IM_1"] == keys["Doe/JPEG/1.png"]
    assert keys["whose.png"].startswith("unknown-")


def test_renaming_a_directory_does_not_make_two_patients_of_one(studies):
    write_noise_image(studies / "Roe" / "1.png", 1)
    label_remaining_samples(studies)
    write_noise_image((studies / "Roe").rename(studies / "Roe, seen again") / "2.png", 2)
    label_remaining_samples(studies)
    first, second = export_and_read(studies)
    assert (first.patient, first.split) == (second.patient, second.split)


def test_a_loose_copy_of_a_picture_stays_with_its_patient(studies):
    write_noise_image(studies / "Roe" / "1.png", 1)
    label_remaining_samples(studies)
    for name in ("Roe/2.png", "to show.png"):
        write_noise_image(studies / name, 2)
    label_remaining_samples(studies)
    assert [label.patient for label in export_and_read(studies)] == ["folder-Roe"] * 2


def test_a_scan_that_can_no_longer_be_opened_costs_only_its_own_label_and_training_says_so(studies, monkeypatch):
    for seed in (1, 2):
        write_noise_image(studies / f"{seed}.png", seed)
    service, compute_sha256, store = (
        label_remaining_samples(studies),
        locator.compute_sha256,
        resolve_store_directory(studies, None),
    )

    def deny_access(path):
        if path.name == "1.png":
            raise PermissionError(13, "Permission denied")
        return compute_sha256(path)

    monkeypatch.setattr(locator, "compute_sha256", deny_access)
    assert [label.image.name for label in export_and_read(studies, 1)] == ["2.png"]
    trainer = Trainer(studies, store, ModelRegistry(store, []), pytest.fail)
    trainer.start(CALIPERS, {}, service.annotations.group_latest())
    trainer.stop()
    assert "unreadable: 1" in trainer.status["reason"]


def test_a_picture_with_no_scale_takes_no_caliper_of_no_length_and_no_impossible_scale(studies):
    write_noise_image(studies / "1.png", 1)
    service = create_service(studies)
    (image,) = service.sample_index.by_id
    with pytest.raises(RequestError, match="less than a pixel"):
        submit(service, image, create_line_markups(TCD=[[90, 90], [90, 90]]))
    with pytest.raises(RequestError, match="that spacing_mm"):
        submit(service, image, create_line_markups(), spacing_mm=50)


def test_a_directory_whose_files_the_server_would_delete_is_no_store(studies, tmp_path):
    write_noise_image(tmp_path / "project" / "uploads" / "1.png", 1)
    with pytest.raises(RequestError, match="would empty"):
        resolve_store_directory(studies, tmp_path / "project")


@pytest.mark.parametrize(
    ("error_mm", "unmoved", "is_worse"), [(0.2, ["tcd"], False), (0.5, ["tcd"], True), (0.2, [], True)]
)
def test_a_model_need_not_repeat_an_unmoved_proposal_to_the_last_digit(error_mm, unmoved, is_worse):
    from fetalsono.label.acceptance import _score_measurements

    ends, spacing_mm = np.array([[50.0, 50], [50, 150]]), (0.2, 0.2)
    label, old, new = (
        Label(Path("a"), "test", "p", (PLANE,), spacing_mm, {"tcd": ends}),
        AcceptanceResults(),
        AcceptanceResults(),
    )
    for results, points in ((old, ends), (new, np.add(ends, [[0, 0], [0, error_mm / 0.2]]))):
        found = {"tcd": Measurement.from_points("tcd", points, spacing_mm, 1)}
        case = Case(label, Finding("", plane=PLANE, spacing_mm=spacing_mm, measurements=found))
        _score_measurements(results, "held out", [case], MARGIN_MM, {label.image: unmoved})
    assert bool(find_regressions(old, new)) == is_worse


def test_an_obliterated_cistern_does_not_break_the_acceptance_suite(studies, monkeypatch):
    from fetalsono.label import acceptance, synthetic_cases

    monkeypatch.setattr(synthetic_cases, "_PHANTOM_SEEDS", ())
    write_noise_image(studies / "1.png", 1)
    label = Label(studies / "1.png", "test", "p", (PLANE,), (0.2, 0.2), {"cms": np.full((2, 2), 90.0)})
    results = acceptance.AcceptanceSuite([label], {}, {}, list_shipped_bundles()).evaluate_model(Measurer.load())
    assert list(results.errors_mm) == ["held-out patients, cms length", "held-out patients, cms points"]


def submit_tcd(service, reader, spacing_mm):
    (image,) = service.sample_index.by_id
    markups = json.dumps(create_line_markups(TCD=[[50, 50], [50, 154]])).encode()
    service.submit(image, reader, markups, {"plane": PLANE, "spacing_mm": spacing_mm})


@pytest.mark.parametrize("spacings_mm", [(0.4, 0.2), (0.2, 0.4), (0.21, 0.2), ([0.2, 0.3], 0.2)])
def test_readers_whose_scales_disagree_get_no_lengths_until_one_corrects_it(studies, capsys, spacings_mm):
    write_noise_image(studies / "1.png", 1)
    service = create_service(studies)
    for reader, spacing_mm in zip(("Anna", "Ben"), spacings_mm, strict=True):
        submit_tcd(service, reader, spacing_mm)
    (label,) = export_and_read(studies, 1)
    assert label.spacing_mm is None and len(label.readings) == 2 and "tcd" in label.calipers
    assert "1.png: its readers' scales disagree" in capsys.readouterr().err
    submit_tcd(service, "Anna", spacings_mm[1])
    (label,) = export_and_read(studies)
    assert label.length_mm("tcd", label.spacing_mm) == pytest.approx(104 * spacings_mm[1])


def test_readers_whose_rulers_nearly_agree_share_their_mean(studies):
    write_noise_image(studies / "1.png", 1)
    service = create_service(studies)
    for reader, spacing_mm in (("Anna", 0.201), ("Ben", 0.199), ("Cleo", None)):
        submit_tcd(service, reader, spacing_mm)
    (label,) = export_and_read(studies)
    assert label.length_mm("tcd", label.spacing_mm) == pytest.approx(20.8)


def label_one_scan(studies):
    dataset = create_image_dataset(head_phantom(PLANE, 1))
    path, service = save_dicom(dataset, studies / "Roe/IM_1"), create_service(studies)
    (image,) = service.sample_index.by_id
    submit(service, image, create_markups_document(service.propose(image, "Anna", None)), reviewed=True)
    return dataset, path, image


@pytest.mark.parametrize("is_served_again", [False, True])
@pytest.mark.parametrize(
    ("elements", "new_name"),
    [
        ({"PatientName": "Roe^Joan"}, "Roe/IM_1"),
        ({"PatientID": "corrected", "SOPInstanceUID": "2.25.9"}, "Roe/IM_1"),
        ({"PatientName": "Doe^Joan"}, "Doe/IM_7"),
    ],
)
def test_a_corrected_header_keeps_the_labels(studies, elements, new_name, is_served_again):
    dataset, path, image = label_one_scan(studies)
    (expected,) = export_and_read(studies)
    dataset.update(elements)
    dataset.compress(uid.RLELossless, generate_instance_uid=False)
    path.unlink()
    save_dicom(dataset, studies / new_name)
    if is_served_again:
        service = create_service(studies)
        assert (
            list(service.sample_index.by_id) == [image]
            and service.assign_next_sample("Ben", None, False, False) is None
        )
    (label,) = export_and_read(studies)
    assert label.image.resolve() == studies / new_name
    assert np.array_equal(label.calipers["tcd"], expected.calipers["tcd"])


def test_a_corrected_calibration_is_the_exported_scale(studies):
    dataset, path, _ = label_one_scan(studies)
    (region,) = dataset.SequenceOfUltrasoundRegions
    region.PhysicalDeltaX = region.PhysicalDeltaY = 0.02
    save_dicom(dataset, path)
    assert export_and_read(studies)[0].spacing_mm == pytest.approx((0.2, 0.2))
    del dataset.SequenceOfUltrasoundRegions
    save_dicom(dataset, path)
    assert export_and_read(studies)[0].spacing_mm is None


@pytest.mark.parametrize("has_identities", [True, False])
def test_other_pixels_under_the_same_name_do_not_take_the_labels(studies, has_identities):
    dataset, path, image = label_one_scan(studies)
    if not has_identities:  # As version 0.2.0 left its store.
        (resolve_store_directory(studies, None) / IDENTITIES_FILE).unlink()
    dataset.PixelData = np.roll(dataset.pixel_array, 12, axis=1).tobytes()
    save_dicom(dataset, path)
    assert export_and_read(studies, 1) == []
    assert image not in create_service(studies).sample_index.by_id


def test_a_proposal_has_the_age_that_the_command_gives(studies):
    dataset = create_image_dataset(head_phantom(PLANE, 1), age_days=168)
    save_dicom(dataset, studies / "Roe/IM_1")
    for reported_days, expected_days in ((None, 168), (140, 140), (150, None)):
        if reported_days:
            save_dicom(create_scanner_report(dataset, reported_days), studies / f"reports/SR_{reported_days}")
        service, (expected,) = create_service(studies), fetalsono.measure(studies)
        proposal = service.propose(*service.sample_index.by_id, "Anna", None)
        assert proposal.age_days == expected.age_days == expected_days
        assert proposal.measurements == expected.measurements


@pytest.mark.parametrize(("kind", "frames"), [("time", [1]), ("domain", [])])
def test_a_sequence_is_labelled_as_a_loop_and_a_3d_volume_is_skipped(studies, kind, frames):
    pixels = head_phantom(PLANE, 1).pixels
    header = f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: {pixels.shape[1]} {pixels.shape[0]} 3\nencoding: raw\n"
    content = np.stack([pixels * is_shown for is_shown in (0, 1, 0)]).tobytes()
    (studies / "1.nrrd").write_bytes(f"{header}kinds: domain domain {kind}\n\n".encode() + content)
    sample_index = create_service(studies).sample_index
    assert [ranked.sample.frame for ranked in sample_index.by_id.values()] == frames
    assert ("3D volume" in sample_index.unreadable.get("1.nrrd", "")) == (not frames)


def test_a_label_is_exported_on_the_pane_that_holds_its_points(studies):
    """A dual screen that version 0.2.0 read as one pane has its labels under pane 0."""
    _, right = fetalsono.measure(save_dicom(create_split_screen(), studies / "IM_1"))
    service = create_service(studies)
    submit(service, max(service.sample_index.by_id), create_markups_document(right), reviewed=True)
    (path,) = service.annotations.paths.values()
    path.write_text(path.read_text().replace('"pane": 1', '"pane": 0'))
    (label,) = export_and_read(studies)
    assert np.allclose(label.calipers["tcd"] + right.region[:2], right.measurements["tcd"].points, atol=0.01)
    assert label.spacing_mm == pytest.approx(right.spacing_mm) and label.patient.startswith("site-")


@pytest.mark.parametrize(("draw_phantom", "name"), [(femur_phantom, "fl"), (abdomen_phantom, "ac")])
def test_a_femur_and_an_abdomen_are_labelled_and_exported(studies, draw_phantom, name):
    phantom = draw_phantom(1)
    save_dicom(create_image_dataset(phantom), studies / "IM_1")
    service, points_px = create_service(studies), phantom.points_px[name] + (0, BANNER_ROWS)
    expected = Measurement.from_points(name, points_px, phantom.spacing_mm, None)
    markups = create_markups_document(Finding("", spacing_mm=phantom.spacing_mm, measurements={name: expected}))
    (image,) = service.sample_index.by_id
    with pytest.raises(RequestError, match="not measured on the plane transthalamic"):
        submit(service, image, markups, plane="transthalamic", reviewed=True)
    with pytest.raises(RequestError, match="fluid is only for the plane"):
        submit(service, image, markups, plane=phantom.plane, reviewed=True, fluid="none")
    submit(service, image, markups, plane=phantom.plane, reviewed=True)
    (label,) = export_and_read(studies)
    assert label.planes == (phantom.plane,) and list(label.points_px) == [name]
    assert label.length_mm(name, label.spacing_mm) == pytest.approx(expected.mm, abs=0.01)


@pytest.mark.parametrize("fluid", ["plain", "none", "unsure"])
def test_a_head_in_no_standard_plane_takes_a_fluid_label_and_an_atrium(studies, fluid):
    save_dicom(create_image_dataset(head_phantom("transventricular", 1)), studies / "IM_1")
    service = create_service(studies)
    markups = create_line_markups(AW=[[50, 50], [50, 64]])
    submit(service, *service.sample_index.by_id, markups, plane="other_head", fluid=fluid)
    (label,) = export_and_read(studies)
    assert (label.planes, label.fluid) == (("other_head",), fluid)
    assert label.length_mm("aw", label.spacing_mm) == pytest.approx(14, abs=0.01)


@pytest.mark.parametrize(
    ("fluid", "old_call", "new_call", "is_worse"),
    [
        ("plain", "suspicious", "cannot_assess", True),
        ("plain", "suspicious", None, True),
        ("none", "not_suspicious", "suspicious", True),
        ("plain", "not_suspicious", "suspicious", False),
        ("unsure", "suspicious", "not_suspicious", False),
    ],
)
def test_a_brain_screen_that_loses_a_labelled_head_is_a_regression(fluid, old_call, new_call, is_worse):
    from fetalsono.label.acceptance import _score_classes

    label, old, new = Label(Path("a"), "test", "p", (PLANE,), fluid=fluid), AcceptanceResults(), AcceptanceResults()
    for results, call in ((old, old_call), (new, new_call)):
        screens = {"brain": ScreenResult(0.5, call)} if call else {}
        _score_classes(results, "held out", [Case(label, Finding("", plane=PLANE, screens=screens))])
    assert bool(find_regressions(old, new)) == is_worse
