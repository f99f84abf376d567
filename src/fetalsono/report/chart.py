"""A value on its growth chart, as SVG. It contains no text from the user, so it needs no escaping."""

import math
from collections.abc import Sequence
from itertools import count

import numpy as np

from fetalsono.clinical.flags import format_value
from fetalsono.export.wording import get_short_label
from fetalsono.growth import THIRD_CENTILE_Z, Chart

_WIDTH, _HEIGHT = 240, 176
_LEFT, _RIGHT, _TOP, _BOTTOM = 30, 212, 24, 146
# Over the whole of pregnancy, the centiles of a growing head lie too close to tell apart.
_WEEKS_EITHER_SIDE = 4
_CURVES = {"3rd": THIRD_CENTILE_Z, "50th": 0, "97th": -THIRD_CENTILE_Z}


def create_chart_svg(name: str, chart: Chart, age_days: int, values: Sequence[float]) -> str:
    """The first of `values` is the chosen one, and is drawn filled."""
    first = max(chart.weeks[0], age_days // 7 - _WEEKS_EITHER_SIDE)
    last = min(chart.weeks[1], age_days // 7 + _WEEKS_EITHER_SIDE)
    weeks = np.linspace(first, last, 17)
    curves = {title: [chart.compute_value(z, 7 * week) for week in weeks] for title, z in _CURVES.items()}
    ticks = _compute_ticks([*curves["3rd"], *curves["97th"], *values])

    def format_x(week: float) -> str:
        return f"{np.interp(week, (first, last), (_LEFT, _RIGHT)):.1f}"

    def format_y(value: float) -> str:
        return f"{np.interp(value, (ticks[0], ticks[-1]), (_BOTTOM, _TOP)):.1f}"

    points = {
        title: [f"{format_x(w)},{format_y(v)}" for w, v in zip(weeks, curve, strict=True)]
        for title, curve in curves.items()
    }
    title = f"{get_short_label(name)} {format_value(name, values[0])}"
    parts = [f'<polygon points="{" ".join(points["3rd"] + points["97th"][::-1])}" fill="#e3eefa"/>']
    for tick in ticks:
        parts.append(f'<path d="M{_LEFT} {format_y(tick)}H{_RIGHT}" stroke="#d5d9de" stroke-width="0.5"/>')
        parts.append(_create_text(_LEFT - 4, format_y(tick), f"{tick:g}", "end"))
    parts += [_create_text(format_x(week), _BOTTOM + 10, week) for week in range(first, last + 1)]
    for label, curve in points.items():
        parts.append(f'<polyline points="{" ".join(curve)}" fill="none" stroke="#4a78a8" stroke-width="0.9"/>')
        parts.append(_create_text(_RIGHT + 3, format_y(curves[label][-1]), label, "start"))
    for index, value in reversed(list(enumerate(values))):
        style = 'r="3.5" fill="#111"' if index == 0 else 'r="2.5" fill="#fff"'
        parts.append(f'<circle cx="{format_x(age_days / 7)}" cy="{format_y(value)}" {style} stroke="#111"/>')
    parts.append(f'<text x="{_LEFT}" y="13" font-size="11" font-weight="bold" fill="#111">{title}</text>')
    parts.append(_create_text((_LEFT + _RIGHT) / 2, _BOTTOM + 22, "weeks"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title}" '
        f'font-family="Helvetica, Arial, Liberation Sans, DejaVu Sans, Libertinus Serif">{"".join(parts)}</svg>'
    )


def _compute_ticks(values: list[float]) -> list[int]:
    steps = (digit * 10**exponent for exponent in count() for digit in (1, 2, 5))
    step = next(step for step in steps if max(values) - min(values) <= 6 * step)
    return [step * n for n in range(math.floor(min(values) / step), math.ceil(max(values) / step) + 1)]


def _create_text(x: object, y: object, text: object, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" dy="3" font-size="8.5" fill="#555" text-anchor="{anchor}">{text}</text>'
