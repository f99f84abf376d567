"""The panel's text, composed from the core's wording."""

from collections.abc import Iterable

from fetalsono.anatomy import DERIVED_VALUES, OTHER, STRUCTURES, get_plane_structures
from fetalsono.clinical.assessment import Assessment
from fetalsono.clinical.dating import Age
from fetalsono.clinical.flags import Bands
from fetalsono.editing import Review
from fetalsono.exam import Exam
from fetalsono.export.wording import format_flag_line, format_frame, format_screen, get_plane_title, get_short_label
from fetalsono.findings import Finding
from fetalsono.geometry import Spacing
from fetalsono.report.texts import get_exam_remarks, get_fetus_rows, get_finding_rows, join_phrases

Row = tuple[str, ...]


def replace_unprintable(text: str) -> str:
    """A file name may hold control characters, and bytes that neither Qt nor a saved scene accepts."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_screen_calls(finding: Finding) -> list[str]:
    return [format_screen(name, result) for name, result in finding.screens.items()]


def format_image_row(image_name: str, finding: Finding, bands: Bands) -> Row:
    """Return the cells of the image list: the image, its plane, and its results."""
    title = ", ".join(filter(None, (image_name, format_frame(finding))))
    if finding.error:
        return title, "", finding.error
    results = format_screen_calls(finding)
    for name, row in get_finding_rows(finding, bands).items():
        remarks = ", ".join(filter(None, (row.interval if row.interval == "edited" else "", row.flag)))
        results.append(f"{get_short_label(name)} {row.value}{f' ({remarks})' if remarks else ''}")
    return (
        title,
        get_plane_title(finding.plane),
        ". ".join([", ".join(results) or "nothing to measure", *finding.notes]),
    )


def format_measurement_rows(review: Review, finding: Finding, bands: Bands) -> dict[str, Row]:
    """Return the cells of the measurement table by name: the title, value, centile, flag and note."""
    rows = {
        name: (row.title, row.value, row.centile, row.flag, join_phrases(row.interval, row.note))
        for name, row in get_finding_rows(finding, bands).items()
    }
    # A plane with no measurement of its own offers those of its body region, to be placed by hand.
    for name in () if get_plane_structures(finding.plane or OTHER) else review.addable_names:
        rows[name] = (f"{name.upper()}: {STRUCTURES[name].title}", "none", "", "", "")
    return rows


def format_exam_summary(age: Age, exams: Iterable[Exam]) -> str:
    """Return the age, each fetus's values and flags, and the notes. `exams` is empty until an image is measured."""
    lines = [f"Gestational age: {age.text}."]
    for exam in exams:
        for label, fetus in exam.fetuses.items():
            lines += _format_fetus(exam.get_fetus_title(label) or "For the report", fetus)
        lines += [*get_exam_remarks(exam), *exam.notes]
    return "\n".join(lines)


def format_scale(spacing_mm: Spacing | None, is_set_by_hand: bool) -> str:
    if spacing_mm is None:
        return "Not calibrated, so there are points but no lengths."
    return f"A pixel is {spacing_mm[0]:.4g} by {spacing_mm[1]:.4g} mm{', set by hand' if is_set_by_hand else ''}."


def format_placement_prompt(name: str) -> str:
    structure = STRUCTURES[name]
    if structure.shape == "ellipse":
        return f"Click the four ends of the two axes of the {structure.body_region.title}."
    if structure.ends:
        return f"Click the {structure.ends[0]}, and then the {structure.ends[1]}."
    return f"Click both ends of the {structure.title}."


def _format_fetus(title: str, fetus: Assessment) -> list[str]:
    rows = get_fetus_rows(fetus)
    lengths = [f"{get_short_label(name)} {rows[name].value}" for name in fetus.candidates]
    lines = [f"{title}: {', '.join(lengths) or 'no values'}."]
    for name, derived in DERIVED_VALUES.items():
        if row := rows.get(name):
            details = join_phrases(
                row.value, row.interval, row.centile and f"centile {row.centile}", row.flag, row.note
            )
            lines.append(f"{derived.title.capitalize()}: {details}.")
    return [*lines, *map(format_flag_line, fetus.flags)]
