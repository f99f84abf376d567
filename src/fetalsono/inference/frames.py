"""Selection of a cine loop's frame for each measurement and screen."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress, groupby

from fetalsono.anatomy import OTHER, PROFILE, STRUCTURES
from fetalsono.findings import CALLS_BY_URGENCY, Finding

# A frame is clear for a measurement if its confidence is at least this fraction of the loop's highest.
_MIN_RELATIVE_CONFIDENCE = 0.7
# A large size or a suspicious brain is confirmed if it is on this fraction of the frames, or on this many in a row.
_MIN_LARGE_FRACTION, _MIN_RUN_LENGTH = 0.1, 3
# A sweep cuts every structure small on its way in and out, so a small size needs more.
_MIN_SMALL_FRACTION = 0.5
# From this score, one suspicious frame needs no confirmation.
_CERTAIN_PROBABILITY = 0.95
_MAX_LISTED_FRAMES = 10


def select_best_frames(findings: Iterable[Finding]) -> list[Finding]:
    """For each pane and plane, the findings that hold each measurement once; or one `other` for a pane with no plane.

    `findings` are in the order of their frames, and carry the age that their flags will be raised with.
    """
    panes: dict[object, dict[str | None, list[Finding]]] = defaultdict(lambda: defaultdict(list))
    for finding in findings:
        frames = panes[finding.region][finding.plane]
        frames.append(finding)
        if finding.plane in (PROFILE, OTHER):  # Only two of these frames can be selected, so the others are released.
            kept = max(frames, key=_score_frame), max(frames, key=_score_translucency)
            frames[:] = [frame for frame in frames if any(frame is other for other in kept)]
    return [
        finding
        for planes in map(_drop_unconfirmed_frames, panes.values())
        for plane, frames in planes.items()
        if plane != OTHER or len(planes) == 1
        for finding in _select_findings(frames)
    ]


def describe_damaged_frames(indices: Sequence[int]) -> str:
    listed = ", ".join(map(str, indices[:_MAX_LISTED_FRAMES]))
    if len(indices) == 1:
        return f"Frame {listed} is damaged, and was skipped."
    remainder = f" and {len(indices) - _MAX_LISTED_FRAMES:,} more" if len(indices) > _MAX_LISTED_FRAMES else ""
    return f"Frames {listed}{remainder} are damaged, and were skipped."


def _is_confirmed(outcomes: Sequence[bool]) -> bool:
    """Whether the true `outcomes` of consecutive frames are more than a few scattered ones, as noise gives."""
    has_run = any(outcome and len(list(run)) >= _MIN_RUN_LENGTH for outcome, run in groupby(outcomes))
    return has_run or sum(outcomes) >= _MIN_LARGE_FRACTION * len(outcomes)


def _get_suspicious_probability(finding: Finding) -> float | None:
    """The highest score of the screens that call the pixels of `finding` suspicious."""
    return max((one.probability for one in finding.screens.values() if one.image_call == "suspicious"), default=None)


def _drop_unconfirmed_frames(planes: dict[str | None, list[Finding]]) -> dict[str | None, list[Finding]]:
    """Remove a head's suspicious frames unless they are confirmed, or a long loop would collect false alarms."""
    heads = [frame for plane, frames in planes.items() for frame in frames if plane != PROFILE and frame.screens]
    heads.sort(key=lambda frame: frame.frame or 0)
    probabilities = [_get_suspicious_probability(frame) for frame in heads]
    outcomes = [probability is not None for probability in probabilities]
    if _is_confirmed(outcomes) or any((probability or 0) >= _CERTAIN_PROBABILITY for probability in probabilities):
        return planes
    dropped = {frame.frame for frame in compress(heads, outcomes)}
    kept = {plane: [frame for frame in frames if frame.frame not in dropped] for plane, frames in planes.items()}
    return {plane: frames for plane, frames in kept.items() if frames}


def _select_findings(frames: Sequence[Finding]) -> list[Finding]:
    """Give each measurement one of its candidate frames, sharing a frame among as many of them as possible."""
    candidates = {name: indices for name in STRUCTURES if (indices := _find_candidate_frames(name, frames))}
    selected: list[int] = []
    index_by_name: dict[str, int] = {}
    # A screen's most urgent frame is selected even if it has no measurement.
    is_screen_first = frames[0].plane == PROFILE or any(map(_get_suspicious_probability, frames))
    while not selected or candidates:
        counts = Counter(index for indices in candidates.values() for index in indices)
        if is_screen_first and not selected:
            counts.clear()
        best = max(range(len(frames)), key=lambda index: (counts[index], _score_frame(frames[index])))
        selected.append(best)
        index_by_name |= {name: best for name, indices in candidates.items() if best in indices}
        candidates = {name: indices for name, indices in candidates.items() if name not in index_by_name}
    findings = []
    for index in sorted(selected):
        finding = frames[index]
        elsewhere = {
            name: f"it is taken from frame {frames[other].frame}"
            for name, other in index_by_name.items()
            if other != index
        }
        measurements = {name: value for name, value in finding.measurements.items() if name not in elsewhere}
        findings.append(replace(finding, measurements=measurements, withheld={**finding.withheld, **elsewhere}))
    return findings


def _find_candidate_frames(name: str, frames: Sequence[Finding]) -> set[int]:
    """Return the indices of the frames with a confirmed abnormal size of `name`, or else of all its clear frames."""
    confidences = {index: _get_confidence(name, one) for index, one in enumerate(frames) if name in one.measurements}
    # A thick translucency makes its frame suspicious, however few or unclear such frames are.
    if name == "nt" and (thick := {index for index in confidences if _has_thick_translucency(frames[index])}):
        return thick
    threshold = _MIN_RELATIVE_CONFIDENCE * max(confidences.values(), default=0)
    clear = [index for index, confidence in confidences.items() if confidence >= threshold]
    return set(_find_confirmed_abnormal_frames(name, frames, clear)) or set(clear)


def _find_confirmed_abnormal_frames(name: str, frames: Sequence[Finding], clear: Sequence[int]) -> Iterator[int]:
    """The `clear` frames on which `name` is past a limit, unless they are few and scattered."""
    sides = [_get_exceeded_side(name, frames[index], frames[index].age_days) for index in clear]
    is_large, is_small = [side in ("from", "over") for side in sides], [side == "under" for side in sides]
    if _is_confirmed(is_large):
        yield from compress(clear, is_large)
    if sum(is_small) >= _MIN_SMALL_FRACTION * len(clear):
        yield from compress(clear, is_small)


def _get_exceeded_side(name: str, finding: Finding, age_days: int | None) -> str | None:
    """The `Limit.side` that the measurement `name` of `finding` is past at `age_days`, if any."""
    length_mm = finding.measurements[name].mm if name in finding.measurements else None
    limit = None if length_mm is None else STRUCTURES[name].find_exceeded_limit(length_mm, age_days)
    return limit.side if limit else None


def _get_confidence(name: str, finding: Finding) -> float:
    measurement = finding.measurements.get(name)
    return (measurement.confidence or 0) * (finding.plane_confidence or 0) if measurement else 0


def _has_thick_translucency(finding: Finding) -> bool:
    return _get_exceeded_side("nt", finding, None) is not None


def _score_translucency(finding: Finding) -> tuple[int, bool, float]:
    """Urgency comes first: a thin translucency from a normal frame must not reassure beside a suspicious one."""
    return _score_frame(finding)[0], _has_thick_translucency(finding), _get_confidence("nt", finding)


def _score_frame(finding: Finding) -> tuple[int, float]:
    """The urgency of the frame's screens, and then how many measurements it has and how confident they are.

    On a head, only the call from the pixels counts, because an abnormal size has its own confirmation.
    """
    calls = (one.call if finding.plane == PROFILE else one.image_call for one in finding.screens.values())
    clarity = sum(measurement.confidence or 0 for measurement in finding.measurements.values())
    confidence = (finding.plane_confidence or 0) * (0.1 + clarity) if finding.plane != OTHER else 0
    return max(map(CALLS_BY_URGENCY.index, calls), default=0), confidence
