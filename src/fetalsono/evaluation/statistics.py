"""Proportions and areas under the ROC curve, with 95% intervals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

Z_95 = 1.959964


@dataclass(frozen=True)
class Proportion:
    count: int
    n: int

    @classmethod
    def from_outcomes(cls, outcomes: Iterable[object]) -> Self:
        hits = [bool(outcome) for outcome in outcomes]
        return cls(sum(hits), len(hits))

    @property
    def value(self) -> float:
        return self.count / self.n

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's interval, which is valid for a small `n`, and at 0 and 1."""
        centre = (self.count + Z_95**2 / 2) / (self.n + Z_95**2)
        half = Z_95 / (self.n + Z_95**2) * (self.count * (1 - self.value) + Z_95**2 / 4) ** 0.5
        return max(centre - half, 0), min(centre + half, 1)

    def to_json(self) -> dict[str, Any]:
        return {"count": self.count, "n": self.n}

    def __str__(self) -> str:
        if not self.n:
            return "no images"
        low, high = self.interval
        return f"{self.count} of {self.n}, {self.value:.0%} ({low:.0%} to {high:.0%})"


@dataclass(frozen=True)
class Auc:
    value: float
    interval: tuple[float, float]
    positives: int
    negatives: int

    @classmethod
    def from_scores(cls, positives: Sequence[float], negatives: Sequence[float]) -> Self | None:
        """None where a class is empty. A tie counts as half."""
        if not positives or not negatives:
            return None
        ranked = np.sort(negatives)
        rank_sums = np.searchsorted(ranked, positives, "left") + np.searchsorted(ranked, positives, "right")
        value = float(rank_sums.mean() / (2 * len(ranked)))
        return cls(value, _compute_auc_interval(value, len(positives), len(negatives)), len(positives), len(negatives))

    def to_json(self) -> dict[str, Any]:
        return {
            "value": self.value,
            "interval": list(self.interval),
            "positives": self.positives,
            "negatives": self.negatives,
        }

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.value:.3f} ({low:.3f} to {high:.3f}), n = {self.positives} and {self.negatives}"


def _compute_auc_interval(auc: float, positives: int, negatives: int) -> tuple[float, float]:
    """Newcombe's score interval (2006, method 5). A bootstrap gives "1 to 1" when a few positives are all found."""
    areas = np.linspace(0, 1, 10_001)
    spread = 1 + ((positives + negatives) / 2 - 1) * ((1 - areas) / (2 - areas) + areas / (1 + areas))
    variance = areas * (1 - areas) * spread / (positives * negatives)
    accepted = np.r_[auc, areas[(areas - auc) ** 2 <= Z_95**2 * variance]]
    return float(accepted.min()), float(accepted.max())
