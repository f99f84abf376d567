"""The text about an exam that the page, the PDF, DICOM, the terminal and Slicer share."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fetalsono.anatomy import DERIVED_VALUES, QUANTITIES, STRUCTURES
from fetalsono.clinical.age import format_age
from fetalsono.clinical.assessment import Assessment, MeasurementCandidate, assess_fetus
from fetalsono.clinical.flags import Bands, format_value, get_unchecked_reason
from fetalsono.exam import Exam
from fetalsono.export.wording import (
    format_centile,
    format_interval,
    format_length,
    format_screen,
    format_z,
    get_flag_title,
    get_plane_title,
    get_short_label,
)
from fetalsono.findings import Finding, Measurement

NEVER_ASSESSED = (
    "Never assessed: the shape and texture of the brain, the corpus callosum, the cavum, the near ventricle, "
    "septations of the neck, the face, spine and heart, the abdominal organs, the form of the limbs, amniotic fluid, "
    "placenta, cervix and Doppler."
)
PROMPTS_ONLY = "Flags are prompts to look, never diagnoses, and their absence rules nothing out."
_MAX_LISTED_ITEMS = 4


class Row(NamedTuple):
    """A row of the measurement table."""

    title: str
    value: str
    centile: str = ""
    z: str = ""
    flag: str = ""
    """Its flags; or, if it has none, the one of its `notable_limits` that it exceeds."""
    image: str = ""
    interval: str = ""
    """The 95% interval, or "edited"."""
    note: str = ""
    """Remarks on the value, or why there is none."""


def get_finding_rows(finding: Finding, bands: Bands | None = None) -> dict[str, Row]:
    """Return a row for each measurement that `finding` has or withholds. Without `bands`, the rows have no flags."""
    fetus, rows = None if bands is None else assess_fetus({"": finding}, bands), {}
    for name in STRUCTURES:
        if name in finding.measurements:
            rows[name] = _create_measurement_row(name, finding.measurements[name])
        elif name in finding.withheld:
            rows[name] = Row(_format_title(name), "withheld", note=finding.withheld[name])
    return {name: row._replace(flag=_format_flags(name, fetus) if fetus else "") for name, row in rows.items()}


def get_fetus_rows(fetus: Assessment) -> dict[str, Row]:
    """Return a row for each measurement and derived value that `fetus` has, or lists as missing."""
    rows = {}
    for name in QUANTITIES:
        if name in fetus.missing:
            rows[name] = Row(_format_title(name), "none", note=fetus.missing[name])
        elif name in fetus.derived:
            rows[name] = _create_derived_row(name, fetus)
        elif name in fetus.candidates:
            chosen, *others = fetus.candidates[name]
            is_off_plane = chosen.finding.plane not in STRUCTURES[name].planes
            note = join_phrases(
                f"not on its standard plane ({get_plane_title(chosen.finding.plane)})" if is_off_plane else "",
                _format_other_values(others),
                get_unchecked_reason(name, chosen.finding.age_days),
            )
            rows[name] = _create_measurement_row(name, chosen.measurement)._replace(image=chosen.image, note=note)
    return {name: row._replace(flag=_format_flags(name, fetus)) for name, row in rows.items()}


def get_fetus_remarks(fetus: Assessment) -> list[str]:
    """Return each screen's call, the age from the head, and what was not seen."""
    lines = []
    for name, result in fetus.screens.items():
        line, unassessed = format_screen(name, result), fetus.get_unassessed_images(name)
        if result.call != "cannot_assess" and unassessed:
            listed = ", ".join(unassessed) if len(unassessed) <= _MAX_LISTED_ITEMS else f"{len(unassessed)} others"
            line += f" on {next(iter(fetus.screened_images[name]))}, but it could not assess {listed}"
        is_flagged = any(flag.name == name for flag in fetus.flags)
        lines.append(f"{line}." if is_flagged else f"{line}. {result.note}")
    if (head_age_days := fetus.head_age_days) is not None:
        lines.append(f"The head's size suggests {format_age(head_age_days)}. That is not used for centiles or flags.")
    if fetus.not_seen:
        lines.append(f"Not seen on any image: {'; '.join(STRUCTURES[name].title for name in fetus.not_seen)}.")
    return lines


def get_exam_remarks(exam: Exam) -> list[str]:
    """Return what is said once for all the fetuses of `exam`."""
    names = {name for fetus in exam.fetuses.values() for name in fetus.candidates}
    return [*format_discordances(exam), *get_caveats(names)]


def format_discordances(exam: Exam) -> list[str]:
    return [
        f"Discordance of {DERIVED_VALUES[name].title}: {percent:.1f}% of the largest."
        for name, percent in exam.discordances_percent.items()
    ]


def get_caveats(names: Iterable[str]) -> list[str]:
    return [caveat for name in sorted(names) if (caveat := STRUCTURES[name].caveat)]


def get_method_notes(bands: Bands) -> list[str]:
    """Return the explanations at the end of a report."""
    spans = [
        f"{get_short_label(name)} " + ("-{:.1f} to +{:.1f} mm".format(*bands[name]) if name in bands else "not known")
        for name, structure in STRUCTURES.items()
        if structure.limits
    ]
    largest = " and ".join(name.upper() for name, structure in STRUCTURES.items() if structure.largest_counts)
    uncharted = " and ".join(name.upper() for name, quantity in QUANTITIES.items() if quantity.chart is None)
    formula_errors = [
        f" That of {name.upper()} includes the formula's own error, which is {derived.formula_relative_sd:.1%} (1 SD)."
        for name, derived in DERIVED_VALUES.items()
        if derived.formula_relative_sd
    ]
    return [
        PROMPTS_ONLY,
        "Values are unverified machine output, unless marked as edited. "
        f"For {largest}, the largest value counts, edited or not. Otherwise an edited value is chosen first; then one "
        "from the standard plane, which for the head's size is the transthalamic; then the clearest image.",
        "A 95% interval is where the training labels would put the length. Other readers can differ more."
        + "".join(formula_errors),
        "Borderline means that a limit lies within a length's interval, or within the model's own error round it: "
        f"{', '.join(spans)}.",
        f"Centiles are INTERGROWTH-21st. {uncharted} have no chart, and no chart is used outside its range of ages.",
        NEVER_ASSESSED,
    ]


def join_phrases(*phrases: str | None) -> str:
    return "; ".join(filter(None, phrases))


def _format_title(name: str) -> str:
    return f"{name.upper()}: {QUANTITIES[name].title}"


def _create_measurement_row(name: str, measurement: Measurement) -> Row:
    interval = "edited" if measurement.edited else format_interval(name, measurement.interval_mm)
    cells = format_length(measurement), format_centile(measurement), format_z(measurement)
    return Row(_format_title(name), *cells, interval=interval)


def _create_derived_row(name: str, fetus: Assessment) -> Row:
    derived, result = DERIVED_VALUES[name], fetus.derived[name]
    method = derived.formula_code[1] if derived.formula_code else f"from {', '.join(derived.inputs).upper()}"
    note = join_phrases(
        method.removeprefix(f"{name.upper()} "),
        "from edited calipers" if result.edited else "",
        get_unchecked_reason(name, result.age_days),
    )
    cells = format_value(name, result.value), format_centile(result), format_z(result)
    return Row(_format_title(name), *cells, interval=format_interval(name, result.interval), note=note)


def _format_flags(name: str, fetus: Assessment) -> str:
    value = age_days = image = None
    if name in fetus.candidates:
        chosen = fetus.candidates[name][0]
        value, age_days, image = chosen.mm, chosen.finding.age_days, chosen.image
    elif name in fetus.derived:
        value, age_days = fetus.derived[name].value, fetus.derived[name].age_days
    titles = [
        get_flag_title(flag) + ("" if image is None or flag.image in (None, image) else " (other image)")
        for flag in fetus.flags
        if flag.name == name
    ]
    quantity = QUANTITIES[name]
    notable = None if value is None else quantity.find_exceeded_limit(value, age_days, quantity.notable_limits)
    return ", ".join(titles) or (notable.text if notable else "")


def _format_other_values(others: Sequence[MeasurementCandidate]) -> str:
    if len(others) > _MAX_LISTED_ITEMS:
        lengths_mm = [candidate.mm for candidate in others]
        return f"{len(others)} other values, from {min(lengths_mm):.1f} to {max(lengths_mm):.1f} mm"
    return "; ".join(f"also {format_length(candidate.measurement)} on {candidate.image}" for candidate in others)
