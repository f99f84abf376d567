"""Assigning labelled images to patients, so that no patient is in both the training and the held-out split."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from fetalsono.label.annotations import Annotation
from fetalsono.label.samples import Sample


def resolve_patients(by_sample: Iterable[Sequence[Annotation]], listed: Sequence[Sample]) -> dict[str, str | None]:
    """Return the patient, or None if unknown, by labelled digest. `listed` has the currently indexed samples."""
    current_samples = {sample.digest: sample for sample in sorted(listed, key=lambda sample: sample.patient_certainty)}
    patients_by_directory: dict[Path, set[str | None]] = {}
    for sample in (sample for sample in listed if sample.is_patient_in_header):
        for directory in Path(sample.file).parents[:-1]:
            patients_by_directory.setdefault(directory, set()).add(sample.patient)
    patients: dict[str, str | None] = {}
    first_keys: dict[str, str | None] = {}
    annotations = [annotation for sample_annotations in by_sample for annotation in sample_annotations]
    for annotation in sorted(annotations, key=lambda each: (each.made_at, each.sample.patient is None, each.sample.id)):
        sample = current_samples.get(annotation.sample.digest, annotation.sample)
        nearby_patients = next(filter(None, map(patients_by_directory.get, Path(sample.file).parents)), None)
        if sample.is_patient_in_header or sample.patient is None:
            patient = sample.patient
        elif nearby_patients:  # A scanner exports pictures beside the DICOM files of the same exam.
            patient = next(iter(nearby_patients)) if len(nearby_patients) == 1 else None
        else:  # A renamed directory keeps the patient key of its first label.
            patient = first_keys.setdefault(sample.patient, annotation.sample.patient)
        patients[sample.digest] = patient
    return patients
