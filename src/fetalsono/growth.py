"""The INTERGROWTH-21st charts, and the formulas for age and weight.

The charts are from Papageorghiou 2014 (hc, bpd, ofd, ac, fl), Rodriguez-Sibaja 2021 (tcd), Napolitano 2020 (cms, aw)
and Stirnemann 2020 (efw).
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import erfc, exp, log, sqrt

THIRD_CENTILE_Z = -1.880794


@dataclass(frozen=True)
class Chart:
    """The functions take exact weeks, and describe the value or, if `is_log`, its logarithm."""

    weeks: tuple[int, int]
    mean: Callable[[float], float]
    sd: Callable[[float], float]
    is_log: bool = False
    box_cox_power: Callable[[float], float] | None = None
    """L of an LMS chart, in which `mean` is the median M and `sd` is the coefficient of variation S."""

    def covers_age(self, age_days: float) -> bool:
        return 7 * self.weeks[0] <= age_days <= 7 * self.weeks[1]

    def compute_z(self, value: float, age_days: float) -> float:
        weeks = age_days / 7
        # `cms` can be 0, which has no logarithm.
        transformed = log(max(value, 0.01)) if self.is_log else value
        if self.box_cox_power is None:
            return (transformed - self.mean(weeks)) / self.sd(weeks)
        power = self.box_cox_power(weeks)
        return float((transformed / self.mean(weeks)) ** power - 1) / (self.sd(weeks) * power)

    def compute_value(self, z: float, age_days: float) -> float:
        """The inverse of `compute_z`."""
        weeks = age_days / 7
        if self.box_cox_power is None:
            transformed = self.mean(weeks) + z * self.sd(weeks)
        else:
            power = self.box_cox_power(weeks)
            transformed = self.mean(weeks) * (1 + z * self.sd(weeks) * power) ** (1 / power)
        return exp(transformed) if self.is_log else transformed


CHARTS = {
    "tcd": Chart(
        (14, 40),
        lambda g: -13.10907 + 20.8941 * sqrt(g / 10) + 0.5035914 * (g / 10) ** 3,
        lambda g: 0.4719837 + 0.0500382 * (g / 10) ** 3,
    ),
    "cms": Chart(
        (15, 36),
        lambda g: 2.098095 - 239.0659 / g**2 - 0.0000001547 * g**3,
        lambda g: 0.2297936 + 8.1872 / g**2,
        is_log=True,
    ),
    "aw": Chart((15, 36), lambda g: 4.389214 + 38.10015 / g + 0.0000020063 * g**3, lambda g: 0.6707227 + 0.034258 * g),
    "hc": Chart(
        (14, 40),
        lambda g: -28.2849 + g**2 * (1.69267 - 0.397485 * log(g)),
        lambda g: 1.98735 + g**3 * (0.0136772 - 0.00726264 * log(g) + 0.000976253 * log(g) ** 2),
    ),
    "bpd": Chart(
        (14, 40),
        lambda g: 5.60878 + 0.158369 * g**2 - 0.00256379 * g**3,
        lambda g: exp(0.101242 + g**3 * (0.00150557 - 0.000771535 * log(g) + 0.0000999638 * log(g) ** 2)),
    ),
    "ofd": Chart(
        (14, 40),
        lambda g: -12.4097 + g**2 * (0.626342 - 0.148075 * log(g)),
        lambda g: exp(-0.880034 + g**2 * (0.0631165 - 0.0317136 * log(g) + 0.00408302 * log(g) ** 2)),
    ),
    "ac": Chart(
        (14, 40),
        lambda g: -81.3243 + 11.6772 * g - 0.000561865 * g**3,
        lambda g: -4.36302 + 0.121445 * g**2 + g**3 * (0.00282143 * log(g) - 0.0130256),
    ),
    "fl": Chart(
        (14, 40),
        lambda g: -39.9616 + 4.32298 * g - 0.0380156 * g**2,
        lambda g: exp(0.605843 - 42.0014 / g**2 + 0.00000917972 * g**3),
    ),
}
# For weights in grams from `estimate_weight_g`.
WEIGHT_CHART = Chart(
    (18, 41),
    lambda g: -2.42272 + 1.86478 * sqrt(g) - 0.0000193299 * g**3,
    lambda g: 0.0193557 + (0.0310716 - 0.0657587 * log(g / 10)) / (g / 10) ** 2,
    is_log=True,
    box_cox_power=lambda g: 9.43643 + (9.41579 - 83.5422 * log(g / 10)) / (g / 10) ** 2,
)


def compute_centile(z: float) -> float:
    return 50 * erfc(-z / sqrt(2))


def estimate_age_from_hc(hc_mm: float) -> int | None:
    """Return the age in days (Papageorghiou 2016), or None if `hc_mm` is outside its chart."""
    chart = CHARTS["hc"]
    if not chart.compute_value(-2, 7 * chart.weeks[0]) <= hc_mm <= chart.compute_value(2, 7 * chart.weeks[1]):
        return None
    return round(exp(0.05970 * log(hc_mm) ** 2 + 6.409e-9 * hc_mm**3 + 3.3258))


def estimate_weight_g(hc_mm: float, ac_mm: float, fl_mm: float) -> float:
    """Hadlock 1985, whose coefficients are for centimetres."""
    hc, ac, fl = hc_mm / 10, ac_mm / 10, fl_mm / 10
    return 10 ** (1.326 - 0.00326 * ac * fl + 0.0107 * hc + 0.0438 * ac + 0.158 * fl)
