"""The patient, study and date elements of a DICOM file that an exam and its report need, as text."""

import re
from collections.abc import Mapping, MutableSequence
from datetime import date
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydicom import Dataset

Tags = Mapping[str, str]
"""By DICOM keyword, and empty for other formats. They identify a patient, so only reports may contain them."""

# An archive indexes an object by these, so exported objects copy them.
FILING_KEYWORDS = (
    *("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "StudyDescription", "AccessionNumber", "ReferringPhysicianName"),
)
REFERENCE_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
DATE_KEYWORDS = ("StudyDate", "AcquisitionDate", "AcquisitionDateTime", "SeriesDate", "ContentDate")
KEYWORDS = (*FILING_KEYWORDS, *REFERENCE_KEYWORDS, *DATE_KEYWORDS, "LastMenstrualDate", "SeriesDescription")

# Outside 4 to 44 weeks, the last period belongs to another pregnancy, or the dates were shifted to anonymise them.
PLAUSIBLE_AGE_DAYS = range(4 * 7, 45 * 7)
# An exam can run past midnight.
MAX_VISIT_SPAN_DAYS = 1

_SECONDARY_CAPTURE_CLASS = "1.2.840.10008.5.1.4.1.1.7"


def extract_tags(dataset: "Dataset") -> dict[str, str]:
    return {keyword: text for keyword in KEYWORDS if (text := _join_values(dataset.get(keyword) or "").strip())}


def _join_values(value: object) -> str:
    """pydicom splits text at each backslash, even in a patient's ID."""
    return "\\".join(map(str, value)) if isinstance(value, MutableSequence) else str(value)


def get_patient_key(tags: Tags) -> tuple[str, ...]:
    """Return a key that ignores letter case and a name's empty components. Empty if `tags` identify no patient."""
    name = " ".join(tags.get("PatientName", "").replace("^", " ").split())
    identity = (tags.get("PatientID", "").casefold(), name.casefold(), tags.get("PatientBirthDate", ""))
    return identity if any(identity) else ()


def parse_dicom_date(text: object) -> date | None:
    """Parse a DA value, or the date part of a DT value. Returns None if `text` is neither."""
    # Before DICOM 3.0, dates had points.
    match = re.match(r"(\d{4})[.-]?(\d\d)[.-]?(\d\d)", str(text))
    try:
        return date(*map(int, match.groups())) if match else None
    except ValueError:
        return None


def get_scan_date(tags: Tags) -> date | None:
    """Return the study's date, or the acquisition date of an image that was added to the study at another visit.

    An acquisition date that is more than a pregnancy away from `StudyDate` is a placeholder, and is ignored.
    """
    study_date = _get_first_date(tags, DATE_KEYWORDS)
    acquisition_date = _get_first_date(tags, ("AcquisitionDate", "AcquisitionDateTime"))
    if study_date is None or acquisition_date is None:
        return study_date
    is_other_visit = MAX_VISIT_SPAN_DAYS < abs((acquisition_date - study_date).days) < PLAUSIBLE_AGE_DAYS.stop
    return acquisition_date if is_other_visit else study_date


def get_content_date(tags: Tags) -> date | None:
    """Return the date on which the scanner stored the image. None for a secondary capture, which can be made later."""
    if tags.get("SOPClassUID", "").startswith(_SECONDARY_CAPTURE_CLASS):
        return None
    return _get_first_date(tags, ("ContentDate", "SeriesDate"))


def compute_lmp_age_days(tags: Tags) -> int | None:
    scanned, last_period = get_scan_date(tags), parse_dicom_date(tags.get("LastMenstrualDate"))
    if scanned is None or last_period is None:
        return None
    age_days = (scanned - last_period).days
    return age_days if age_days in PLAUSIBLE_AGE_DAYS else None


def _get_first_date(tags: Tags, keywords: tuple[str, ...]) -> date | None:
    return next(filter(None, (parse_dicom_date(tags.get(keyword)) for keyword in keywords)), None)
