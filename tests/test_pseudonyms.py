"""The `patient` key of a dataset that is built from DICOM files."""

import hashlib

import pytest

from fetalsono.cli import main
from fetalsono.label_format import Label, LabelError, read_labels, select_split
from fetalsono.label_format.pseudonyms import SECRET_FILE_VARIABLE, load_site_secret, pseudonymize_patient
from fetalsono.label_format.splits import assign_split
from fetalsono.phantom import profile_phantom


def compute_unkeyed_patient(patient_id):
    """Return the key that version 0.2.0 wrote."""
    return "dicom-" + hashlib.sha256(patient_id.casefold().encode()).hexdigest()[:16]


@pytest.fixture
def secret_path(tmp_path, monkeypatch):
    monkeypatch.setenv(SECRET_FILE_VARIABLE, str(path := tmp_path / "site" / "secret"))
    return path


def test_build_keys_patients_with_the_secret_and_keeps_their_splits(tmp_path, secret_path, us_dataset, save_dicom):
    patient_ids = [f"MRN{number // 2}" for number in range(12)]
    for number, patient_id in enumerate(patient_ids):
        save_dicom(us_dataset(profile_phantom(number).pixels, PatientID=patient_id), f"scans/normal/{number:02d}")

    def build_dataset():
        arguments = ["dataset", "build", str(tmp_path / "scans"), "--class-folders", "--replace", "--test-share=0.5"]
        assert main(arguments) == 0
        labels = sorted(read_labels(tmp_path / "scans"), key=lambda label: label.image)
        return [label.patient for label in labels], [label.split for label in labels]

    patients, splits = build_dataset()
    unkeyed = list(map(compute_unkeyed_patient, patient_ids))
    assert splits == [assign_split(patient, 0.5) for patient in unkeyed] and set(splits) == {"train", "test"}
    assert patients[::2] == patients[1::2] and len(set(patients)) == 6
    text = (tmp_path / "scans/labels.jsonl").read_text()
    assert not any(part in text for part in (*(key[6:] for key in unkeyed), load_site_secret().decode()))
    assert secret_path.stat().st_mode & 0o077 == 0
    assert build_dataset() == (patients, splits)

    secret_path.unlink()
    other_patients, other_splits = build_dataset()
    assert other_splits == splits and not set(other_patients) & set(patients)


@pytest.mark.parametrize("validation_share", [0.1, 0.2, 0.5])
def test_a_keyed_patient_stays_in_fit_or_validation(secret_path, validation_share):
    def select_validation(patients):
        labels = [Label(index, "train", patient) for index, patient in enumerate(patients)]
        return [label.image for label in select_split(labels, "validation", validation_share)]

    unkeyed = [compute_unkeyed_patient(str(number)) for number in range(300)]
    assert select_validation(map(pseudonymize_patient, unkeyed)) == select_validation(unkeyed) != []


def test_a_users_own_key_is_unchanged_and_needs_no_secret(secret_path):
    assert pseudonymize_patient("dicom-room 2") == "dicom-room 2"
    assert not secret_path.exists()


def test_a_truncated_or_unreadable_secret_is_an_error_that_names_its_file(secret_path):
    secret_path.mkdir(parents=True)
    with pytest.raises(LabelError, match=f"secret: .*{SECRET_FILE_VARIABLE}"):
        load_site_secret()
    secret_path.rmdir()
    secret_path.write_text("")
    with pytest.raises(LabelError, match=r"secret: .*shorter than 32 bytes"):
        load_site_secret()
