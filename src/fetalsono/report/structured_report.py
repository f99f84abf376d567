"""The content of an OB-GYN Ultrasound Procedure Report (PS3.16 TID 5000)."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from highdicom import sr
from pydicom import uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from fetalsono import __version__
from fetalsono.anatomy import DERIVED_VALUES, STRUCTURES
from fetalsono.clinical.assessment import MeasurementCandidate
from fetalsono.clinical.derived import DerivedResult
from fetalsono.exam import Exam
from fetalsono.export.wording import DISCLAIMER, format_flag_line
from fetalsono.geometry import Ellipse
from fetalsono.report import texts

_CONTAINS, _PROPERTY, _INFERRED_FROM = "CONTAINS", "HAS PROPERTIES", "INFERRED FROM"
# Each container with its template, in the order of TID 5000, which is significant.
_SECTIONS = (
    (codes.DCM.FetalBiometry, "5005"),
    (codes.DCM.FetalLongBones, "5006"),
    (codes.DCM.FetalCranium, "5007"),
    (codes.DCM.EarlyGestation, "5011"),
)
# PS3.3 8.2: the designator of a private coding scheme starts with 99.
_PRIVATE_SCHEME = "99FETALSONO"
_PERCENTILE = Code("{percentile}", "UCUM", "percentile")
_MACHINE_OUTPUT = "Unverified machine output"


def create_content_tree(exam: Exam) -> sr.ContentItem:
    """Only the chosen value of each measurement is a number here, because receivers average repeats."""
    device = sr.DeviceObserverIdentifyingAttributes(uid.generate_uid(entropy_srcs=["FetalSono"]), name="FetalSono")
    comments = (DISCLAIMER, *exam.notes, *texts.get_exam_remarks(exam), *texts.get_method_notes(exam.bands))
    summaries = [_create_fetus_summary(exam, label) for label in exam.fetuses]
    items = [
        *sr.ObserverContext(codes.DCM.Device, device),
        _create_container(codes.DCM.Summary, [*map(_create_comment, comments), *summaries], "5002"),
    ]
    for section, template in _SECTIONS:
        for label, fetus in exam.fetuses.items():
            names = [name for name in fetus.candidates if STRUCTURES[name].section == section.meaning]
            if groups := [_create_biometry_group(exam, label, name) for name in names]:
                items.append(_create_container(section, [*_create_subject_context(exam, label), *groups], template))
    return _create_container(codes.DCM.OBGYNUltrasoundProcedureReport, items, "5000", None)


def _create_fetus_summary(exam: Exam, label: str) -> sr.ContentItem:
    """TID 5003."""
    fetus = exam.fetuses[label]
    lines = [format_flag_line(flag) for flag in fetus.flags]
    lines += [f"{name.upper()} has no value: {reason}." for name, reason in fetus.missing.items()]
    lines += [f"Gestational age: {exam.age.text}.", *texts.get_fetus_remarks(fetus)]
    items = [*_create_subject_context(exam, label), *map(_create_comment, lines)]
    if exam.age.days is not None:
        items.append(_create_number(codes.LN.GestationalAge, exam.age.days, codes.UCUM.Day))
    for name, result in fetus.derived.items():
        items += _create_derived_items(exam, label, name, result)
    return _create_container(codes.DCM.FetusSummary, items)


def _create_derived_items(exam: Exam, label: str, name: str, result: DerivedResult) -> Iterator[sr.ContentItem]:
    derived, row = DERIVED_VALUES[name], texts.get_fetus_rows(exam.fetuses[label])[name]
    children = [_create_comment(texts.join_phrases(_MACHINE_OUTPUT, row.flag, row.interval, row.note), _PROPERTY)]
    if derived.formula_code:
        children.append(sr.CodeContentItem(codes.DCM.Equation, _create_loinc(derived.formula_code), _INFERRED_FROM))
    number = _create_number(_create_loinc(derived.code), result.value, Code(derived.unit, "UCUM", derived.unit))
    yield _add_children(number, *children, *_create_algorithm_items(exam))
    if derived.centile_code and result.centile is not None:
        yield _create_rank(_create_loinc(derived.centile_code), result.centile, _PERCENTILE)
    # CID 12019 puts the discordance in the summary of a fetus, so each of them repeats it.
    if derived.discordance_code and label and (percent := exam.discordances_percent.get(name)) is not None:
        yield _create_number(_create_loinc(derived.discordance_code), percent, codes.UCUM.Percent)


def _create_subject_context(exam: Exam, label: str) -> Iterable[Any]:
    """TID 1008. Empty for a single fetus."""
    if not label and len(exam.fetuses) == 1:
        return []
    return sr.SubjectContext(codes.DCM.Fetus, sr.SubjectContextFetus(label or "unassigned"))


def _create_biometry_group(exam: Exam, label: str, name: str) -> sr.ContentItem:
    """TID 5008."""
    fetus, structure = exam.fetuses[label], STRUCTURES[name]
    chosen, row = fetus.candidates[name][0], texts.get_fetus_rows(fetus)[name]
    origin = "Placed by hand, unverified" if chosen.measurement.edited else _MACHINE_OUTPUT
    code = _create_loinc(structure.loinc) if structure.loinc else Code(name, _PRIVATE_SCHEME, structure.title)
    items = [
        _add_children(
            _create_number(code, chosen.mm, codes.UCUM.Millimeter),
            _create_comment(texts.join_phrases(origin, structure.title, row.flag, row.interval, row.note), _PROPERTY),
            _create_coordinates(exam, name, chosen),
            *_create_algorithm_items(exam),
        )
    ]
    if (centile := chosen.measurement.centile) is not None and (z := chosen.measurement.z) is not None:
        items.append(_create_rank(codes.DCM.GrowthPercentileRank, centile, _PERCENTILE))
        items.append(_create_rank(codes.DCM.GrowthZScore, z, codes.UCUM.NoUnits))
    return _create_container(codes.DCM.BiometryGroup, items)


def _create_coordinates(exam: Exam, name: str, candidate: MeasurementCandidate) -> sr.ContentItem:
    tags, finding = exam.images[candidate.image][0].tags, candidate.finding
    points, is_ellipse = np.array(candidate.measurement.points), STRUCTURES[name].shape == "ellipse"
    if is_ellipse:  # DICOM needs the axes in pixel space, which differ from the anatomy's if pixels are not square.
        points = Ellipse.from_axis_ends(points).axis_ends
    frame_number = (finding.frame or 0) + 1 if (finding.frames or 1) > 1 else None
    source = codes.DCM.SourceOfMeasurement
    # PS3.3 C.18.6: [0, 0] is the first pixel's corner, not its centre.
    shape = sr.ScoordContentItem(
        source, "ELLIPSE" if is_ellipse else "POLYLINE", points + 0.5, None, None, _INFERRED_FROM
    )
    image = sr.ImageContentItem(
        source, tags["SOPClassUID"], tags["SOPInstanceUID"], frame_number, None, "SELECTED FROM"
    )
    return _add_children(shape, image)


def _create_algorithm_items(exam: Exam) -> Iterable[Any]:
    """TID 4019."""
    return sr.AlgorithmIdentification("FetalSono", f"{__version__}; {exam.models}")


def _create_rank(concept: Code, rank: float, unit: Code) -> sr.ContentItem:
    return _add_children(_create_number(concept, rank, unit), _create_comment("INTERGROWTH-21st", _PROPERTY))


def _create_number(concept: Code, value: float, unit: Code) -> sr.ContentItem:
    # Adding 0 turns -0.0 into 0.0.
    return sr.NumContentItem(concept, round(value, 2) + 0, unit, None, _CONTAINS)


def _create_container(
    concept: Code, children: list[sr.ContentItem], template: str | None = None, relationship: str | None = _CONTAINS
) -> sr.ContentItem:
    return _add_children(sr.ContainerContentItem(concept, False, template, relationship), *children)


def _add_children(item: sr.ContentItem, *children: sr.ContentItem) -> sr.ContentItem:
    item.ContentSequence = sr.ContentSequence(children)
    return item


def _create_comment(text: str, relationship: str = _CONTAINS) -> sr.ContentItem:
    return sr.TextContentItem(codes.DCM.Comment, text, relationship)


def _create_loinc(code: tuple[str, str]) -> Code:
    return Code(code[0], "LN", code[1])
