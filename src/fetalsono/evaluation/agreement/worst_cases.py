"""Thumbnails of the images with the largest disagreement between the model and the label."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fetalsono.anatomy import SCREENS, Screen
from fetalsono.dataset_tools.sector import extract_labelled_sector
from fetalsono.dataset_tools.tiles import Mark, draw_tile
from fetalsono.evaluation.agreement.lengths import AnsweredPairs
from fetalsono.evaluation.calipers import Pair
from fetalsono.evaluation.cases import Case
from fetalsono.evaluation.planes import is_plane_correct, select_single_plane_cases
from fetalsono.evaluation.screens import ScreenClasses, get_call, get_probability
from fetalsono.export.wording import get_plane_title, get_short_label
from fetalsono.geometry import Ellipse
from fetalsono.scans import Pane, ScanError, read_scan

LABEL_COLOUR, MODEL_COLOUR = (86, 200, 255), (255, 190, 0)

_MAX_SHOWN = 4
_TILE_PX = (300, 240)


@dataclass(frozen=True)
class WorstCase:
    case: Case
    caption: str
    jpeg: bytes | None


def find_worst_cases(
    cases: Sequence[Case], pairs: Mapping[str, Sequence[Pair]], abnormal_cases: Sequence[Case]
) -> dict[str, list[WorstCase]]:
    """Return the cases by the title of each kind of disagreement that occurs."""
    kinds = {
        f"{get_short_label(name)}: largest length errors": _find_worst_lengths(name, selected)
        for name, selected in pairs.items()
    }
    kinds["Wrong planes with the highest confidence"] = _find_worst_planes(cases)
    for screen in SCREENS.values():
        classes, key = ScreenClasses.from_cases(screen, [*cases, *abnormal_cases]), partial(get_probability, screen)
        missed = sorted((case for case in classes.positive if get_call(screen, case) != "suspicious"), key=key)
        negatives = classes.negative + classes.unlabelled
        flagged = sorted((case for case in negatives if get_call(screen, case) == "suspicious"), key=key, reverse=True)
        title = screen.title.capitalize()
        kinds[f"{title}: positives that were not called suspicious"] = _describe_calls(screen, missed)
        kinds[f"{title}: normal or unlabelled images that were called suspicious"] = _describe_calls(screen, flagged)
    return {title: shown for title, worst in kinds.items() if (shown := list(worst))}


def _find_worst_lengths(name: str, pairs: Sequence[Pair]) -> Iterator[WorstCase]:
    answers = AnsweredPairs.from_pairs(pairs)
    for index in np.argsort(-np.abs(answers.differences_mm), kind="stable")[:_MAX_SHOWN]:
        pair = answers.pairs[index]
        marks = [(np.array(pair.case.finding.measurements[name].points), MODEL_COLOUR)]
        if (labelled := pair.case.label.find_points_px(name, pair.spacing_mm)) is not None:
            marks.insert(0, (labelled, LABEL_COLOUR))
        caption = f"label {pair.labelled_mm:.1f} mm, model {pair.predicted_mm:.1f} mm"
        yield WorstCase(pair.case, caption, _draw_thumbnail(pair.case, marks))


def _find_worst_planes(cases: Sequence[Case]) -> Iterator[WorstCase]:
    wrong = [case for case in select_single_plane_cases(cases) if not is_plane_correct(case)]
    for case in sorted(wrong, key=lambda case: -(case.finding.plane_confidence or 0))[:_MAX_SHOWN]:
        caption = f"label {get_plane_title(case.label.planes[0])}, model {get_plane_title(case.finding.plane)}"
        yield WorstCase(case, caption.replace(" plane", ""), _draw_thumbnail(case, []))


def _describe_calls(screen: Screen, cases: Sequence[Case]) -> Iterator[WorstCase]:
    for case in cases[:_MAX_SHOWN]:
        call, value = get_call(screen, case), case.label.screen_labels.get(screen.label_field)
        result = f"{call.replace('_', ' ')}, score {get_probability(screen, case):.2f}" if call else "not screened"
        yield WorstCase(
            case, f"{dict(screen.label_titles).get(value, 'not labelled')}; {result}", _draw_thumbnail(case, [])
        )


def _draw_thumbnail(case: Case, marks: list[Mark]) -> bytes | None:
    """Return a JPEG of the ultrasound sector, cropped to `marks` so that it has no banner. None if unavailable."""
    try:
        scan = read_scan(case.label.image, case.label.spacing_mm, is_spacing_verified=True)
    except ScanError:  # The file was moved after it was measured. Its scores are still valid.
        return None
    pane = case.label.find_pane(scan)
    if (pixels := extract_labelled_sector(scan.frame(0), pane, case.label)) is None:
        return None
    (x0, y0), (x1, y1) = _compute_crop_bounds(marks, pane) - pane.region[:2]
    first_px = (x0 + pane.region[0], y0 + pane.region[1])
    buffer = io.BytesIO()
    tile = draw_tile(pixels[y0 : y1 + 1, x0 : x1 + 1], first_px, pane.spacing_mm, marks, _TILE_PX)
    tile.save(buffer, "JPEG", quality=88, subsampling=0)
    return buffer.getvalue()


def _compute_crop_bounds(marks: list[Mark], pane: Pane) -> np.ndarray:
    """The first and the last pixel to show."""
    first, last = np.reshape(pane.region, (2, 2))
    # Without a DICOM region, the top of the frame may be a banner.
    top = first[1] or last[1] // 8
    if not marks:
        return np.array([[first[0], top], last])
    points = np.vstack([Ellipse.from_axis_ends(xy).sample_outline() if len(xy) == 4 else xy for xy, _ in marks])
    first[1] = np.clip(points[:, 1].min() - 4, first[1], top)
    middle, extent = (points.max(0) + points.min(0)) / 2, np.ptp(points, axis=0)
    half = np.maximum(0.62 * extent, 0.18 * (last - first).min())
    half = (half / _TILE_PX).max() * np.array(_TILE_PX)
    return np.array([middle - half, middle + half]).clip(first, last).round().astype(int)
