"""The fields of a label that come from a DICOM header."""

import hashlib
from pathlib import Path

from pydicom import dcmread

from fetalsono.scans import Scan
from fetalsono.scans.formats import detect_format
from fetalsono.scans.frames import translate_errors


def read_dicom_fields(scan: Scan) -> dict[str, str]:
    """Return the `patient` and the `scanner`, where the file has them.

    `patient` is an unkeyed hash, from which an ID can be guessed: pass it through `pseudonymize_patient` for export.
    """
    if detect_format(Path(scan.source)) != "dicom":
        return {}
    keywords = ["PatientID", "ManufacturerModelName"]
    with translate_errors("the DICOM header is damaged", quote_cause=False):
        header = dcmread(scan.source, stop_before_pixels=True, specific_tags=keywords, force=True)
        patient_id, model = (str(header.get(keyword) or "").strip() for keyword in keywords)
    key = patient_id.casefold() or scan.study_uid
    facts = {
        "patient": key and "dicom-" + hashlib.sha256(key.encode(errors="replace")).hexdigest()[:16],
        "scanner": model,
    }
    return {name: value for name, value in facts.items() if value}
