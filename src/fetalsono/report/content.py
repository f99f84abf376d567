"""All that a report says, as plain data. The page and the PDF only lay it out."""

import base64
import io
from collections.abc import Sequence
from typing import Any

from fetalsono import __version__
from fetalsono.anatomy import QUANTITIES
from fetalsono.exam import Exam
from fetalsono.export.picture import remove_panel
from fetalsono.export.wording import (
    DISCLAIMER,
    format_flag,
    format_screen,
    get_flag_title,
    get_plane_title,
    replace_control_characters,
)
from fetalsono.findings import Finding
from fetalsono.report import texts
from fetalsono.report.chart import create_chart_svg
from fetalsono.report.pictures import Picture
from fetalsono.scans.study import parse_dicom_date

_HEAT_MAP_CAPTION = "heat map. Colour, from purple to yellow, shows what raised the score. It outlines nothing"
_FLAG_COLOURS = {"borderline": "#8a5a00", "needs_age": "#8a5a00", "not_measured": "#4b3f9e", "conflict": "#4b3f9e"}
_URGENT_FLAG_COLOUR = "#b3261e"


def create_report_content(exam: Exam, pictures: Sequence[Picture], notes: Sequence[str]) -> dict[str, Any]:
    return {
        "title": "Fetal ultrasound measurements",
        "disclaimer": DISCLAIMER,
        "facts": _get_facts(exam),
        "headings": ["Measurement", "Value", "Centile", "z", "Flag", "Image", "Notes"],
        "fetuses": [_get_fetus_content(exam, label) for label in exam.fetuses],
        "remarks": texts.get_exam_remarks(exam),
        "notes": [*exam.notes, *notes],
        "pictures": [_get_picture_content(exam, picture) for picture in pictures],
        "rules": [
            *texts.get_method_notes(exam.bands),
            replace_control_characters(f"FetalSono {__version__}; {exam.models}."),
        ],
    }


def _get_facts(exam: Exam) -> list[tuple[str, str]]:
    tags = exam.tags
    # PS3.5 6.2.1: the family name comes first, and "=" leads to the same name in another script.
    spellings = [spelling.partition("^") for spelling in tags.get("PatientName", "").split("=")]
    names = [", ".join(filter(None, (family, rest.replace("^", " ").strip()))) for family, _, rest in spellings]
    facts = {
        "Exam": exam.alias and f"{exam.alias}, anonymous",
        "Patient": " / ".join(filter(None, names)),
        "Patient ID": tags.get("PatientID"),
        "Born": parse_dicom_date(tags.get("PatientBirthDate")),
        "Scanned": exam.scan_date,
        "Accession": tags.get("AccessionNumber"),
        "Source": None if tags or exam.alias else exam.files[0].findings[0].source,
        "Gestational age": exam.age.text,
    }
    return [(title, replace_control_characters(str(value))) for title, value in facts.items() if value]


def _get_fetus_content(exam: Exam, label: str) -> dict[str, Any]:
    fetus, age_days = exam.fetuses[label], exam.age.days
    values = {name: [candidate.mm for candidate in candidates] for name, candidates in fetus.candidates.items()}
    values |= {name: [result.value] for name, result in fetus.derived.items()}
    return {
        "title": exam.get_fetus_title(label),
        "flags": [
            {
                "title": get_flag_title(flag).capitalize(),
                "text": format_flag(flag),
                "colour": _FLAG_COLOURS.get(flag.kind, _URGENT_FLAG_COLOUR),
            }
            for flag in fetus.flags
        ],
        "rows": [
            [row.title, row.value, row.centile, row.z, row.flag, row.image, texts.join_phrases(row.interval, row.note)]
            for row in texts.get_fetus_rows(fetus).values()
        ],
        "remarks": texts.get_fetus_remarks(fetus),
        "charts": [
            create_chart_svg(name, chart, age_days, values[name])
            for name in values
            if age_days and (chart := QUANTITIES[name].find_chart(age_days))
        ],
    }


def _describe_finding(finding: Finding) -> str:
    calls = (
        format_screen(name, result) + (f". {result.note}" if result.call == "cannot_assess" else "")
        for name, result in finding.screens.items()
    )
    return ". ".join([get_plane_title(finding.plane), *calls])


def _get_picture_content(exam: Exam, picture: Picture) -> dict[str, Any]:
    (file, finding), view, jpeg = exam.images[picture.image], remove_panel(picture.decode()), io.BytesIO()
    view.save(jpeg, "JPEG", quality=88, subsampling=0)
    subject = _HEAT_MAP_CAPTION if picture.is_heat_map else _describe_finding(finding)
    return {
        "caption": ": ".join(filter(None, (exam.get_fetus_title(file.fetus), picture.image, subject))),
        "uri": f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}",
        "size": view.size,
    }
