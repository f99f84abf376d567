"""Means, limits of agreement and intraclass correlations, each with a 95% interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import stats

from fetalsono.evaluation.statistics import Z_95

# With fewer, an interval depends too much on the assumed distribution of the errors.
MIN_PATIENTS = 5


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None


def estimate_mean(values: Sequence[float] | np.ndarray, patients: Sequence[str]) -> Estimate | None:
    """The standard error is clustered by patient. With one image each, the interval is Student's."""
    if not len(values):
        return None
    mean = float(np.mean(values))
    sums = np.bincount(np.unique(patients, return_inverse=True)[1], np.subtract(values, mean))
    if (count := len(sums)) < MIN_PATIENTS:
        return Estimate(mean, None)
    half = float(stats.t.ppf(0.975, count - 1) * np.sqrt(count / (count - 1) * (sums**2).sum()) / len(values))
    return Estimate(mean, (mean - half, mean + half))


def estimate_mean_error(errors: Sequence[float] | np.ndarray, patients: Sequence[str]) -> Estimate | None:
    """Absolute errors are non-negative and right-skewed, so their interval is computed on the log scale."""
    result = estimate_mean(errors, patients)
    if result is None or result.interval is None or result.value == 0:
        return result
    factor = float(np.exp(result.interval[1] / result.value - 1))
    return Estimate(result.value, (result.value / factor, result.value * factor))


@dataclass(frozen=True)
class Limits:
    """Bland and Altman's limits of agreement."""

    lower: Estimate
    upper: Estimate

    @classmethod
    def from_differences(cls, differences: np.ndarray, patients: Sequence[str]) -> Self | None:
        """Their approximate interval (1986), with patients and not images as its n."""
        if (count := len(set(patients))) < MIN_PATIENTS:
            return None
        mean, spread = float(np.mean(differences)), float(np.std(differences, ddof=1))
        half = float(stats.t.ppf(0.975, count - 1) * spread * np.sqrt(3 / count))
        limits = (mean - Z_95 * spread, mean + Z_95 * spread)
        return cls(*(Estimate(limit, (limit - half, limit + half)) for limit in limits))


@dataclass(frozen=True)
class Icc:
    """Two-way random effects, absolute agreement: Shrout and Fleiss's ICC(2,1) and ICC(2,k)."""

    single: Estimate | None
    average: Estimate | None
    images: int
    raters: int

    @classmethod
    def from_ratings(cls, ratings: Sequence[Sequence[float]] | np.ndarray) -> Self | None:
        """`ratings` has a row per image and a column per rater. None for too few rows, or if their means are equal."""
        table = np.array(ratings, float)
        if len(table) < MIN_PATIENTS or np.ptp(table.mean(1)) < 1e-9:
            return None
        with np.errstate(all="ignore"):
            single = _compute_single_icc(table)
            average = single * table.shape[1] / (1 + single * (table.shape[1] - 1))  # The Spearman-Brown formula.
        return cls(_make_icc_estimate(*single.tolist()), _make_icc_estimate(*average.tolist()), *table.shape)


def _compute_single_icc(table: np.ndarray) -> np.ndarray:
    """Return ICC(2,1) and its 95% limits: ICC(A,1) in McGraw and Wong 1996, tables 4 and 7, whose symbols these are."""
    n, k = table.shape
    ms_rows, ms_columns = k * table.mean(1).var(ddof=1), n * table.mean(0).var(ddof=1)
    residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    ms_error = (residuals**2).sum() / ((n - 1) * (k - 1))
    rater_term = k * ms_columns + (k * n - k - n) * ms_error
    icc = n * (ms_rows - ms_error) / (rater_term + n * ms_rows)
    # Satterthwaite's degrees of freedom, with a and b multiplied by n * (1 - icc), which cancels.
    a, b = k * icc * ms_columns, (n * (1 - icc) + k * icc * (n - 1)) * ms_error
    v = (a + b) ** 2 / (a**2 / (k - 1) + b**2 / ((n - 1) * (k - 1)))
    ms_rows_limits = ms_rows / stats.f.ppf([0.975, 0.025], n - 1, v)
    return np.r_[icc, n * (ms_rows_limits - ms_error) / (rater_term + n * ms_rows_limits)]


def _make_icc_estimate(value: float, low: float, high: float) -> Estimate | None:
    """With perfect agreement, or far less than none, the formulas give no valid interval, or no valid `value`."""
    if not -np.inf < value <= 1 + 1e-9:
        return None
    return Estimate(value, (low, high) if -np.inf < low <= value <= high <= 1 else None)
