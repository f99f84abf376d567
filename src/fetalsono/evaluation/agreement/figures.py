"""The page's charts, as SVG."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fetalsono.anatomy import Screen
from fetalsono.evaluation.agreement.classes import ScreenAgreement, compute_roc_curve, group_negatives
from fetalsono.evaluation.agreement.estimates import Estimate
from fetalsono.evaluation.agreement.lengths import AnsweredPairs, LengthAgreement
from fetalsono.evaluation.agreement.readers import Contrast
from fetalsono.evaluation.cases import Case
from fetalsono.evaluation.screens import ScreenClasses, get_probability

# Okabe and Ito's palette, which is safe for colour-blind readers.
_BLUE, _ORANGE, _GREEN, _GREY = "#0072b2", "#d55e00", "#009e73", "#555555"
NEGATIVE_TITLES = {"labelled": "Labelled negatives", "standard": "Standard views", "unlabelled": "Presumed normals"}
_NEGATIVE_STYLES = {"labelled": (_BLUE, "-"), "standard": (_ORANGE, "--"), "unlabelled": (_GREEN, "-.")}
# Above this count, markers are rasterized, so that the page's size is bounded.
_MAX_VECTOR_MARKERS = 1000


def draw_bland_altman(answers: AnsweredPairs, agreement: LengthAgreement) -> bytes:
    axes = _create_axes("Mean of model and label (mm)", "Model minus label (mm)")
    means = (answers.labelled_mm + answers.predicted_mm) / 2
    axes.axhline(0, color=_GREY, linewidth=0.5)
    is_rasterized = len(means) > _MAX_VECTOR_MARKERS
    axes.scatter(means, answers.differences_mm, 14, _BLUE, alpha=0.65, linewidths=0, zorder=3, rasterized=is_rasterized)
    limits = (agreement.limits.lower, agreement.limits.upper) if agreement.limits else ()
    for line, style in zip((agreement.errors.bias, *limits), ("-", "--", "--"), strict=False):
        if line is None:
            continue
        axes.axhline(line.value, color=_ORANGE, linestyle=style, linewidth=1)
        axes.text(
            1.03,
            line.value,
            f"{line.value:+z.2f}".replace("-", "\u2212"),
            va="center",
            transform=axes.get_yaxis_transform(),
        )
        if line.interval:
            axes.axhspan(*line.interval, color=_ORANGE, alpha=0.1, linewidth=0)
    return _render_svg(axes)


def draw_roc(screen: Screen, cases: Sequence[Case], agreement: ScreenAgreement) -> bytes | None:
    """None unless there are both positives and negatives."""
    if not (aucs := {key: scores.auc for key, scores in agreement.distinct_negatives.items() if scores.auc}):
        return None
    axes = _create_axes("False positive rate", "True positive rate", (3.9, 3.8))
    axes.plot([0, 1], [0, 1], color=_GREY, linewidth=0.5)
    classes = ScreenClasses.from_cases(screen, cases)
    for key, auc in aucs.items():
        groups, (colour, style) = (classes.positive, group_negatives(classes)[key]), _NEGATIVE_STYLES[key]
        rates = compute_roc_curve(*([get_probability(screen, case) for case in group] for group in groups))
        axes.plot(*rates, color=colour, linestyle=style, label=f"{NEGATIVE_TITLES[key]}, AUC {auc.value:.2f}")
    axes.set_aspect("equal")
    axes.legend(loc="lower right", frameon=False, fontsize=9)
    return _render_svg(axes)


def draw_rater_bars(contrasts: Mapping[str, Contrast], quantity: str, raters: str) -> bytes:
    axes = _create_axes("", f"{quantity} (mm)", (4.9, 3.3))
    series = (
        (f"Model against {raters}", [contrast.model for contrast in contrasts.values()], _BLUE, -0.19),
        (f"Among {raters}", [contrast.raters for contrast in contrasts.values()], _ORANGE, 0.19),
    )
    for title, estimates, colour, shift in series:
        values, below, above = np.transpose([_compute_bar(estimate) for estimate in estimates])
        axes.bar(np.arange(len(values)) + shift, values, 0.36, color=colour, yerr=(below, above), label=title)
    axes.set_xlim(-0.8, len(contrasts) - 0.2)
    axes.set_xticks(range(len(contrasts)), [name.upper() for name in contrasts])
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize=9)
    return _render_svg(axes)


def _compute_bar(estimate: Estimate | None) -> tuple[float, float, float]:
    value = estimate.value if estimate else np.nan
    low, high = estimate.interval if estimate and estimate.interval else (value, value)
    return value, value - low, high - value


def _create_axes(x_title: str, y_title: str, inches: tuple[float, float] = (4.4, 3.2)) -> Axes:
    axes = Figure(inches, layout="constrained").add_subplot(xlabel=x_title, ylabel=y_title)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _render_svg(axes: Axes) -> bytes:
    buffer = io.BytesIO()
    axes.figure.savefig(buffer, format="svg", dpi=200, metadata={"Date": None})  # type: ignore[union-attr]
    return buffer.getvalue()
