"""Tracing the borders of the translucency inside a box, on a real profile with the face up."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from fetalsono.geometry import transform_points

_COLUMNS = 32


@dataclass(frozen=True)
class Neck:
    """`inner` and `skin` are the translucency's two borders, from left to right at the same x."""

    inner: np.ndarray
    skin: np.ndarray
    thalami: np.ndarray
    contrast: float
    """How sharply the skin line stands out, in grey levels a pixel."""

    @property
    def unit_px(self) -> float:
        """From the thalami to the back of the neck: a measure of the fetus, where there are no millimetres."""
        return float(np.linalg.norm(self.inner - self.thalami, axis=1).min())

    @property
    def width_px(self) -> float:
        return float((self.skin - self.inner)[_COLUMNS // 5 : -_COLUMNS // 5, 1].max())

    def transformed(self, matrix: np.ndarray) -> Self:
        inner, skin, thalami = (transform_points(matrix, points) for points in (self.inner, self.skin, self.thalami))
        return replace(self, inner=inner, skin=skin, thalami=thalami)


def trace_neck(grey: np.ndarray, box: np.ndarray, thalami: np.ndarray) -> Neck:
    """The box is drawn tight, so the skin's inner edge touches its bottom and the other border its top."""
    left, top, right, bottom = box
    x = np.linspace(max(left, 0), min(right, grey.shape[1] - 1), _COLUMNS)
    smooth = cv2.GaussianBlur(np.sqrt(grey.astype(np.float32) * 128), (0, 0), (right - left) / 50, sigmaY=1.5)
    brightening = np.gradient(smooth[:, np.rint(x).astype(int)], axis=0)
    height = bottom - top

    def average_along(curves: np.ndarray, slope: np.ndarray) -> np.ndarray:
        return slope[np.clip(np.rint(curves), 0, len(slope) - 1).astype(int), np.arange(_COLUMNS)].mean(-1)

    position = np.linspace(-1, 1, _COLUMNS)
    heights = np.linspace(top - 3, bottom + 3, 20)
    knots = np.stack(np.meshgrid(heights, heights, heights), -1).reshape(-1, 3)
    parabolas = knots @ np.array([position * (position - 1) / 2, 1 - position**2, position * (position + 1) / 2])
    # The back of a fetus is convex, or nearly straight.
    parabolas = parabolas[knots[:, 1] - knots[:, ::2].mean(1) > -0.015 * (right - left)]

    def refine_curve(curve: np.ndarray, slope: np.ndarray) -> np.ndarray:
        for centre in (0, -0.5, 0.5, -1, 1):
            options = curve + np.outer(np.linspace(-2.5, 2.5, 11), np.exp(-(((position - centre) / 0.45) ** 2)))
            curve = options[average_along(options, slope).argmax()]
        return curve

    fit = average_along(parabolas, brightening) * np.exp(
        -0.5 * ((parabolas.max(1) - bottom + 1) / (4 + 0.12 * height)) ** 2
    )
    skin = refine_curve(parabolas[fit.argmax()], brightening)

    gaps = np.linspace(4, height + 4, 24)
    middle, ends, tilt = (
        axis.reshape(-1, 1) for axis in np.meshgrid(gaps, [0.5, 0.7, 0.85, 1], np.linspace(-0.3, 0.3, 5))
    )
    inners = skin - middle * (1 + (ends - 1) * position**2 + tilt * position)
    fit = (average_along(inners, -brightening) + 0.5) * np.exp(
        -0.5 * ((inners.min(1) - top) / (4 + 0.18 * height)) ** 2
    )
    inner = np.minimum(refine_curve(inners[fit.argmax()], -brightening), skin - 2)
    return Neck(
        np.column_stack([x, inner]), np.column_stack([x, skin]), thalami, float(average_along(skin, brightening))
    )
