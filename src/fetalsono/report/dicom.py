"""An exam's DICOM files, which an archive files under the study that they came from.

The content is highdicom's. The headers are not, because its SOP classes load 100 MB of the standard's tables.
"""

import io
from collections.abc import Sequence
from datetime import datetime

from highdicom.sr.utils import collect_evidence
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

from fetalsono import __version__
from fetalsono.exam import Exam, ExamFile
from fetalsono.report.pictures import Picture
from fetalsono.report.structured_report import create_content_tree
from fetalsono.scans.formats import OUTPUT_MARK
from fetalsono.scans.study import FILING_KEYWORDS, REFERENCE_KEYWORDS, parse_dicom_date

# Higher than a scanner's series numbers, so that a viewer lists these last.
_REPORT_SERIES, _CAPTURE_SERIES = 9001, 9002


def get_dicom_export_error(exam: Exam) -> str | None:
    """Return why `exam` can have no DICOM report, or None."""
    if exam.alias:
        return "it would have to name the patient's study and images"
    chosen_images = [candidates[0].image for fetus in exam.fetuses.values() for candidates in fetus.candidates.values()]
    referable_images = {name for name, (file, _) in exam.images.items() if _has_references(file)}
    if not referable_images or not referable_images.issuperset(chosen_images):
        return "there are no DICOM study and images for it to point to"
    if all(fetus.is_empty for fetus in exam.fetuses.values()):
        return "no view was recognised"
    return None


def create_dicom_files(exam: Exam, pictures: Sequence[Picture]) -> list[bytes]:
    """The structured report, and then a secondary capture of each picture."""
    series_uid = uid.generate_uid(None)
    pictures = [picture for picture in pictures if _has_references(exam.images[picture.image][0])]
    return [
        _create_report(exam),
        *(_create_capture(exam, picture, series_uid, number) for number, picture in enumerate(pictures, 1)),
    ]


def _has_references(file: ExamFile) -> bool:
    return all(keyword in file.tags for keyword in REFERENCE_KEYWORDS)


def _create_report(exam: Exam) -> bytes:
    """PS3.3 A.35.3."""
    content = create_content_tree(exam)
    sources = {file.tags["SOPInstanceUID"]: file.tags for file, _ in exam.images.values() if _has_references(file)}
    evidence = [
        _create_dataset(**{keyword: tags[keyword] for keyword in REFERENCE_KEYWORDS}) for tags in sources.values()
    ]
    referenced, _ = collect_evidence(evidence, content, study_instance_uid=exam.tags["StudyInstanceUID"])
    report = _create_dataset(
        SOPClassUID=uid.ComprehensiveSRStorage,
        Modality="SR",
        SeriesInstanceUID=uid.generate_uid(None),
        SeriesNumber=_REPORT_SERIES,
        SeriesDescription="FetalSono measurements, unverified",
        InstanceNumber=1,
        CompletionFlag="PARTIAL",
        VerificationFlag="UNVERIFIED",
        PreliminaryFlag="PRELIMINARY",
        ReferencedPerformedProcedureStepSequence=[],
        PerformedProcedureCodeSequence=[],
    )
    if referenced:
        report.CurrentRequestedProcedureEvidenceSequence = referenced
    report.update(content)
    return _encode_with_study(report, exam, uid.ExplicitVRLittleEndian)


def _create_capture(exam: Exam, picture: Picture, series_uid: str, number: int) -> bytes:
    """PS3.3 A.8.1. It has no pixel spacing, so that nobody measures on it."""
    file, finding = exam.images[picture.image]
    source = _create_dataset(
        ReferencedSOPClassUID=file.tags["SOPClassUID"], ReferencedSOPInstanceUID=finding.instance_uid
    )
    if (finding.frames or 1) > 1:
        source.ReferencedFrameNumber = (finding.frame or 0) + 1
    columns, rows = picture.decode().size
    capture = _create_dataset(
        SOPClassUID=uid.SecondaryCaptureImageStorage,
        Modality="OT",
        ConversionType="WSD",
        ImageType=["DERIVED", "SECONDARY"],
        SeriesInstanceUID=series_uid,
        SeriesNumber=_CAPTURE_SERIES,
        SeriesDescription="FetalSono calipers, unverified",
        InstanceNumber=number,
        ImageComments=exam.get_fetus_title(file.fetus),
        SourceImageSequence=[source],
        PatientOrientation=None,
        Laterality=None,
        BurnedInAnnotation="YES",
        LossyImageCompression="01",
        LossyImageCompressionMethod="ISO_10918_1",
        Rows=rows,
        Columns=columns,
        SamplesPerPixel=3,
        PhotometricInterpretation="YBR_FULL_422",
        PlanarConfiguration=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
    )
    capture.add_new("PixelData", "OB", encapsulate([picture.jpeg]))
    return _encode_with_study(capture, exam, uid.JPEGBaseline8Bit)


def _encode_with_study(dataset: Dataset, exam: Exam, transfer_syntax: uid.UID) -> bytes:
    dataset.SpecificCharacterSet, now = "ISO_IR 192", datetime.now()
    for keyword in (*FILING_KEYWORDS, "StudyInstanceUID"):
        value = exam.tags.get(keyword)
        setattr(dataset, keyword, parse_dicom_date(value) if keyword.endswith("Date") else value)
    dataset.SOPInstanceUID = uid.generate_uid(None)
    dataset.ContentDate, dataset.ContentTime = f"{now:%Y%m%d}", f"{now:%H%M%S}"
    dataset.Manufacturer, dataset.ManufacturerModelName, dataset.SoftwareVersions = (
        "FetalSono",
        OUTPUT_MARK,
        __version__,
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    dataset.save_as(content := io.BytesIO(), enforce_file_format=True)
    return content.getvalue()


def _create_dataset(**elements: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in elements.items():
        setattr(dataset, keyword, value)
    return dataset
