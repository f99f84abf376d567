"""Comparing two models' results in the acceptance suite."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field
from statistics import fmean

MIN_HELD_OUT_PATIENTS = 10
# Half of the last displayed digit. Counts have no margin.
MARGIN_MM = 0.05
# About one pixel, because a mean over so few images varies with any change of weights.
PHANTOM_MARGIN_MM = 0.2


@dataclass(frozen=True)
class AcceptanceResults:
    """One model's results by check name. Two models' lists have the same images in the same order."""

    errors_mm: dict[str, list[float | None]] = field(default_factory=dict)
    """None where the measurement was withheld."""
    correct: dict[str, list[bool]] = field(default_factory=dict)
    margins_mm: dict[str, float] = field(default_factory=dict)
    """The allowed increase of a check's mean error, where that is not `MARGIN_MM`."""


def find_regressions(old: AcceptanceResults, new: AcceptanceResults) -> list[str]:
    """Return a message for each check in which `new` is worse than `old`."""
    messages = []
    for name, old_errors in old.errors_mm.items():
        new_errors = new.errors_mm[name]
        answered = ([error is not None for error in errors] for errors in (old_errors, new_errors))
        messages += _compare_counts(f"{name}: answered", *answered)
        if pairs := [(a, b) for a, b in zip(old_errors, new_errors, strict=True) if a is not None and b is not None]:
            old_mm, new_mm = map(fmean, zip(*pairs, strict=True))
            if not new_mm <= old_mm + old.margins_mm.get(name, MARGIN_MM):
                messages.append(f"{name}: the mean error rose from {old_mm:.2f} to {new_mm:.2f} mm, n = {len(pairs)}")
    for name, correct in old.correct.items():
        messages += _compare_counts(f"{name}: correct", correct, new.correct[name])
    return messages


def count_cases(results: AcceptanceResults) -> Mapping[str, int]:
    """Return the number of images in each check."""
    checks: dict[str, Sized] = {**results.errors_mm, **results.correct}
    return {name: len(values) for name, values in checks.items()}


def _compare_counts(title: str, old: Sequence[bool], new: Sequence[bool]) -> list[str]:
    return [f"{title} in {sum(new)} of {len(new)}, down from {sum(old)}"] if sum(new) < sum(old) else []
