"""The demo exam: three phantom studies, saved as a scanner saves them."""

import io
from datetime import date, timedelta
from pathlib import Path

import cv2
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from fetalsono.anatomy import ABDOMEN, BRAIN_PLANES, FEMUR, TERM_DAYS
from fetalsono.export.atomic import write_atomically
from fetalsono.phantom.body import abdomen_phantom, femur_phantom
from fetalsono.phantom.canvas import Phantom
from fetalsono.phantom.head import head_phantom
from fetalsono.phantom.profile import profile_phantom
from fetalsono.scans.study import FILING_KEYWORDS

BANNER_ROWS = 40

_STUDY_DATE = date(2026, 1, 15)


def write_demo_exam(output_directory: Path) -> dict[Path, Phantom]:
    """Write the files, and return each one's phantom. Its points are `BANNER_ROWS` higher than in the file."""
    heads = {plane: head_phantom(plane, seed) for seed, plane in enumerate(BRAIN_PLANES)}
    studies = {
        "brain": (140, {**heads, ABDOMEN: abdomen_phantom(5), FEMUR: femur_phantom(6)}),
        "normal_neck": (88, {"normal_neck": profile_phantom(3, nt_mm=1.6)}),
        "hygroma": (88, {"hygroma": profile_phantom(4, nt_mm=6.5, septated=True)}),
    }
    written = {}
    for study, (age_days, phantoms) in studies.items():
        (output_directory / study).mkdir(parents=True, exist_ok=True)
        for number, (name, phantom) in enumerate(phantoms.items(), 1):
            content = io.BytesIO()
            create_image_dataset(phantom, study, number, age_days).save_as(content, enforce_file_format=True)
            path = output_directory / study / f"{name}.dcm"
            with write_atomically(path) as partial:
                partial.write_bytes(content.getvalue())
            written[path] = phantom
    return written


def create_image_dataset(
    phantom: Phantom, study: str = "phantom", number: int = 1, age_days: int | None = None
) -> Dataset:
    """An ultrasound image with a patient banner above its one calibrated region."""
    pixels = np.pad(phantom.pixels, ((BANNER_ROWS, 0), (0, 0)), constant_values=40)
    cv2.putText(pixels, f"PHANTOM {study}   synthetic image", (12, 26), cv2.FONT_HERSHEY_SIMPLEX, 0.55, 230)

    region = Dataset()
    # PS3.3 C.8.5.5.1: a 2D image of tissue, measured in centimetres.
    region.RegionSpatialFormat, region.RegionDataType, region.RegionFlags = 1, 1, 2
    region.PhysicalUnitsXDirection = region.PhysicalUnitsYDirection = 3
    region.PhysicalDeltaX, region.PhysicalDeltaY = (mm / 10 for mm in phantom.spacing_mm)
    region.RegionLocationMinX0, region.RegionLocationMinY0 = 0, BANNER_ROWS
    region.RegionLocationMaxX1, region.RegionLocationMaxY1 = pixels.shape[1] - 1, pixels.shape[0] - 1

    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.Modality, dataset.Manufacturer = uid.UltrasoundImageStorage, "US", "FetalSono"
    dataset.ImageType = ["DERIVED", "SECONDARY", "OBSTETRICAL", "0001"]
    dataset.PatientName, dataset.PatientID, dataset.PatientSex = f"Phantom^{study}", f"phantom-{study}", "F"
    dataset.StudyDate, dataset.StudyTime, dataset.StudyID = _STUDY_DATE.strftime("%Y%m%d"), "090000", "1"
    dataset.SeriesNumber, dataset.InstanceNumber = 1, number
    for keyword in (
        "PatientBirthDate",
        "ReferringPhysicianName",
        "AccessionNumber",
        "PatientOrientation",
        "Laterality",
    ):
        setattr(dataset, keyword, "")
    for keyword, key in (("StudyInstanceUID", "study"), ("SeriesInstanceUID", "series"), ("SOPInstanceUID", number)):
        setattr(dataset, keyword, uid.generate_uid(entropy_srcs=["fetalsono phantom", study, str(key)]))
    if age_days is not None:
        dataset.LastMenstrualDate = (_STUDY_DATE - timedelta(age_days)).strftime("%Y%m%d")
    dataset.SequenceOfUltrasoundRegions = [region]
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8, generate_instance_uid=False)
    return dataset


def create_scanner_report(image: Dataset, age_days: int, fetus_count: int = 1) -> Dataset:
    """The summary of a scanner's own structured report on the study of `image`, with the due date for this age."""
    due = Dataset()
    due.ValueType, due.Date = "DATE", (_STUDY_DATE + timedelta(TERM_DAYS - age_days)).strftime("%Y%m%d")
    fetuses, value = Dataset(), Dataset()
    value.NumericValue, value.MeasurementUnitsCodeSequence = fetus_count, [_create_code("1", "UCUM", "no units")]
    fetuses.ValueType, fetuses.MeasuredValueSequence = "NUM", [value]
    summary = Dataset()
    summary.ValueType, summary.ContentSequence = "CONTAINER", [due, fetuses]
    for item, code in (
        (due, _create_code("11778-8", "LN", "EDD")),
        (fetuses, _create_code("11878-6", "LN", "Number of Fetuses")),
        (summary, _create_code("121111", "DCM", "Summary")),
    ):
        item.RelationshipType, item.ConceptNameCodeSequence = "CONTAINS", [code]

    report = Dataset()
    for keyword in (*FILING_KEYWORDS, "StudyInstanceUID"):
        setattr(report, keyword, image.get(keyword))
    report.file_meta = FileMetaDataset()
    report.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    report.SOPClassUID, report.SOPInstanceUID, report.Modality = uid.ComprehensiveSRStorage, uid.generate_uid(), "SR"
    report.ContentSequence = [summary]
    return report


def _create_code(value: str, scheme: str, meaning: str) -> Dataset:
    code = Dataset()
    code.CodeValue, code.CodingSchemeDesignator, code.CodeMeaning = value, scheme, meaning
    return code
