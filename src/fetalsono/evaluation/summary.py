"""All the scores of one evaluation, as a text table and as JSON."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fetalsono.anatomy import BRAIN_SCREEN, NECK_SCREEN
from fetalsono.dataset_tools.progress import track_progress
from fetalsono.evaluation.brain import score_brain_screen
from fetalsono.evaluation.calipers import CaliperScore, count_gross_errors, score_calipers
from fetalsono.evaluation.cases import Case, create_dataset_survey, measure_labelled
from fetalsono.evaluation.neck import score_neck_screen
from fetalsono.evaluation.planes import count_false_measurements, score_plane_f1, score_recognition
from fetalsono.evaluation.relative_errors import RelativeScore, score_relative_errors
from fetalsono.evaluation.statistics import Auc, Proportion
from fetalsono.export.atomic import write_atomically
from fetalsono.inference import Measurer
from fetalsono.label_format import Label, LabelError
from fetalsono.label_format.files import read_abnormal_cases, read_split

_MM_HEADINGS = ("n", "answered", "point error", "length error", "bias", "always median", "95% margin", "covered")


@dataclass(frozen=True)
class Summary:
    images: int
    calipers: dict[str, CaliperScore]
    plane_f1: dict[str, tuple[float, int]]
    false_measurements: Proportion
    gross_errors: Proportion
    screen: dict[str, Proportion | Auc]
    brain_screen: dict[str, Proportion | Auc]
    relative_errors: dict[str, RelativeScore]
    recognition: dict[str, Proportion]
    unread: dict[str, str]
    """The cause for each image or line that was left out."""
    cautions: tuple[str, ...] = ()
    """Warnings about the scores. They name no file and no patient."""
    cases: tuple[Case, ...] = field(default=(), repr=False, compare=False)
    abnormal_cases: tuple[Case, ...] = field(default=(), repr=False, compare=False)

    @classmethod
    def from_cases(cls, cases: Sequence[Case], abnormal_cases: Sequence[Case] = ()) -> "Summary":
        """`abnormal_cases` count only towards `brain_screen`, because their scale is nominal."""
        unread = {one.finding.source: one.finding.error for one in (*cases, *abnormal_cases) if one.finding.error}
        read = tuple(case for case in cases if not case.finding.error)
        abnormal = tuple(case for case in abnormal_cases if not case.finding.error)
        scores = (
            score_calipers(read),
            score_plane_f1(read),
            count_false_measurements(read),
            count_gross_errors(read),
            score_neck_screen(read),
            score_brain_screen(read + abnormal),
            score_relative_errors(read),
            score_recognition(read),
        )
        unscaled = sum(bool(case.label.points_px) and not case.finding.spacing_mm for case in read)
        caution = f"Images that have points but no scale, and so are in no figure in millimetres: {unscaled}."
        return cls(len(read), *scores, unread, (caution,) if unscaled else (), read, abnormal)

    @property
    def mean_f1(self) -> float:
        return sum(f1 for f1, _ in self.plane_f1.values()) / len(self.plane_f1)

    def __str__(self) -> str:
        lines = [f"{self.images} images"]
        if self.calipers:
            cells = {name: list(score.to_json().values()) for name, score in self.calipers.items()}
            lines += _format_table("Errors in mm", _MM_HEADINGS, cells)
        if self.relative_errors:
            cells = {
                name: [
                    score.answered.n,
                    score.answered.count,
                    f"{score.answered.value:.0%}",
                    score.length_percent,
                    score.bias_percent,
                ]
                for name, score in self.relative_errors.items()
            }
            lines += _format_table("Errors in %", ("n", "answered", "fraction", "length error", "bias"), cells)
        rows = {f"F1, {plane}": f"{f1:.3f}, n = {n}" for plane, (f1, n) in self.plane_f1.items()}
        if self.plane_f1:
            rows["F1, mean of the brain planes"] = f"{self.mean_f1:.3f}"
        rows |= {f"recognised, {name}": str(fraction) for name, fraction in self.recognition.items()}
        if self.gross_errors.n:
            rows["calipers that are grossly wrong"] = str(self.gross_errors)
        if self.false_measurements.n:
            rows["measured as another part of the body"] = str(self.false_measurements)
        screens = {NECK_SCREEN: self.screen, BRAIN_SCREEN: self.brain_screen}
        blocks: dict[str, Mapping[str, object]] = {"": rows}
        blocks |= {f"\n{screen.title.capitalize()}": scores for screen, scores in screens.items()}
        for title, block in blocks.items():
            lines += [title] * bool(block) + [f"{name:<40}{value}" for name, value in block.items()]
        return "\n".join([*lines, *[""] * bool(self.cautions), *self.cautions])

    def to_json(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        return {
            "images": self.images,
            "calipers": {name: score.to_json() for name, score in self.calipers.items()},
            "plane_f1": {plane: list(score) for plane, score in self.plane_f1.items()},
            "false_measurements": self.false_measurements.to_json(),
            "gross_errors": self.gross_errors.to_json(),
            "screen": {name: score.to_json() for name, score in self.screen.items()},
            "brain_screen": {name: score.to_json() for name, score in self.brain_screen.items()},
            "relative_errors": {name: score.to_json() for name, score in self.relative_errors.items()},
            "recognition": {name: score.to_json() for name, score in self.recognition.items()},
            "unread": self.unread,
            "cautions": list(self.cautions),
        }

    def write(self, output_directory: str | Path) -> None:
        Path(output_directory).mkdir(parents=True, exist_ok=True)
        with write_atomically(Path(output_directory, "metrics.json")) as temporary_path:
            temporary_path.write_text(json.dumps(self.to_json(), indent=2))


def _format_table(title: str, headings: Sequence[str], rows: Mapping[str, Sequence[object]]) -> list[str]:
    widths = [max(len(heading), 5) + 2 for heading in headings]
    lines = [""]
    for name, values in ((title, headings), *rows.items()):
        lines.append(f"{name:<14}" + "".join(map(str.rjust, map(_format_cell, values), widths)))
    return lines


def _format_cell(value: object) -> str:
    return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)


def evaluate(
    measurer: Measurer, dataset_directory: str | Path, split: str = "test", validation_share: float = 0.1
) -> Summary:
    """A line or an image that cannot be used is left out, and listed in `unread`."""
    unread: dict[str, str] = {}
    try:
        selected, labels = read_split(dataset_directory, split, unread.__setitem__, validation_share)
    except LabelError as error:
        errors = [f"{location}: {cause}" for location, cause in unread.items()]
        raise LabelError("\n".join([str(error), *errors])) from error
    cases: dict[object, Case] = {}
    survey = create_dataset_survey(dataset_directory, selected)
    for label in track_progress(selected):
        case = measure_labelled(measurer, label, survey=survey)
        first = cases.setdefault((os.path.realpath(label.image), case.finding.region), case)
        if first is not case:
            unread[label.origin] = f"the image is scored by {first.label.origin}; give each reader's line a reader"
    abnormal_cases = [
        measure_labelled(measurer, label) for label in read_abnormal_cases(dataset_directory, unread.__setitem__)
    ]
    summary = Summary.from_cases(list(cases.values()), abnormal_cases)
    cautions = (*summary.cautions, *_warn_of_leakage(selected, labels, split))
    return replace(summary, unread=unread | summary.unread, cautions=cautions)


def _warn_of_leakage(selected: Sequence[Label], labels: Sequence[Label], split: str) -> list[str]:
    """Return a warning if a patient in `selected` also has a label in the `train` split."""
    trained = {label.patient.casefold() for label in labels if label.split == "train"}
    if split == "validation" or not (leaked := trained & {label.patient.casefold() for label in selected}):
        return []
    return [
        f"Scored patients who are in the train split: {len(leaked)}. The scores of a model trained on it are biased."
    ]
