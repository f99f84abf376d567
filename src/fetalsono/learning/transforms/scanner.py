"""The differences between scanners and between operators. These take grey levels from 0 to 255."""

from collections.abc import Hashable, Mapping
from typing import Any

import cv2
import numpy as np

from fetalsono.learning.transforms.base import RandEffect, RandEffectd
from fetalsono.phantom.distractors import random_text


class RandScannerLook(RandEffect):
    """Varies the grey map, gain by depth, speckle filtering, edge enhancement, black level and compression."""

    def apply(self, channel: np.ndarray, rng: np.random.Generator, **hints: Any) -> np.ndarray:
        gain = np.exp(rng.normal(0, 0.18, (3, 3))).astype(np.float32)
        levels = np.maximum(channel, 0) / 255 * cv2.resize(gain, channel.shape[::-1], interpolation=cv2.INTER_CUBIC)
        levels = cv2.pow(levels, np.exp(rng.uniform(-0.45, 0.45))) * np.float32(rng.uniform(0.6, 1.3))
        filtering = rng.random()
        if filtering < 0.15:
            levels = cv2.medianBlur(levels, 3)
        elif filtering < 0.35:
            levels += np.float32(rng.uniform(0.3, 1.5)) * (
                levels - cv2.GaussianBlur(levels, (0, 0), rng.uniform(0.7, 2))
            )
        if rng.random() < 0.35:
            levels += np.float32(rng.uniform(-0.08, 0.12))
        pixels = (255 * levels).clip(0, 255).astype(np.uint8)
        if rng.random() < 0.15:
            pixels = _compress_jpeg(pixels, int(rng.integers(35, 85)))
        return pixels.astype(np.float32)


class RandOldPrint(RandEffect):
    """Imitates a scanned print from an old scanner.

    It has a wide beam, coarse speckle, a narrow dynamic range, a raised black level and a low resolution.
    """

    def apply(self, channel: np.ndarray, rng: np.random.Generator, **hints: Any) -> np.ndarray:
        levels = np.maximum(channel, 0) / np.float32(max(np.percentile(channel[::4, ::4], 99), 20))
        if rng.random() < 0.7:
            beam_px = rng.uniform(0.6, 1.8)
            noise = cv2.GaussianBlur(rng.standard_normal(channel.shape, np.float32), (0, 0), beam_px, sigmaY=0.55)
            speckle = cv2.exp(noise * np.float32(rng.uniform(0.1, 0.4) / noise.std()))
            levels = cv2.GaussianBlur(levels, (0, 0), beam_px * rng.uniform(0.4, 1), sigmaY=0.4) * speckle
        # A soft knee dims the weak echoes without erasing them.
        knee = np.float32(rng.uniform(0, 0.6) * (rng.random() < 0.7) + 1e-3)
        levels = cv2.pow(levels * levels * (1 + knee) / (levels + knee), np.exp(rng.uniform(-0.35, 0.2)))
        black, white = rng.uniform(0, 70) * (rng.random() < 0.8), rng.uniform(190, 255)
        levels = np.float32(black) + np.float32(white - black) * np.tanh(levels * np.float32(rng.uniform(0.7, 1.6)))
        scale_x, scale_y = np.minimum(rng.uniform(0.38, 1) * np.array([1, rng.uniform(1, 1.35)]), 1)
        small = cv2.resize(levels, None, fx=scale_x, fy=scale_y, interpolation=cv2.INTER_AREA)
        small = _compress_jpeg(small.astype(np.uint8), int(rng.integers(60, 96)))
        return cv2.resize(small, channel.shape[::-1], interpolation=cv2.INTER_CUBIC).astype(np.float32)


def _compress_jpeg(pixels: np.ndarray, quality: int) -> np.ndarray:
    jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE))


class RandBurnedInMarks(RandEffect):
    """Burns in calipers, dotted outlines and text at wrong positions, so that a network learns not to copy them.

    Call it with `near=`, pairs of points, to put some of the calipers close to those but off them.
    """

    def __init__(self, prob: float = 0.1, arm_px: tuple[float, float] = (2, 5)) -> None:
        super().__init__(prob)
        self.arm_px = arm_px

    def apply(self, channel: np.ndarray, rng: np.random.Generator, **hints: Any) -> np.ndarray:
        # Drawn at twice the size, as marks on a scanner's screen are finer than a network's pixels.
        size = 2 * np.array(channel.shape[::-1])
        overlay = np.zeros(size[::-1], np.uint8)
        arm = int(2 * rng.uniform(*self.arm_px))
        pairs = [2 * ends + rng.normal(0, 10, (2, 2)) for ends in hints.get("near", ()) if rng.random() < 0.6]
        pairs += [rng.uniform(0.15, 0.85, 2) * size + rng.normal(0, 35, (2, 2)) for _ in range(rng.integers(0, 3))]
        marker, thickness = int(rng.choice([cv2.MARKER_CROSS, cv2.MARKER_TILTED_CROSS])), int(rng.choice([1, 1, 2]))
        for ends in pairs:
            for x, y in ends.astype(int).tolist():
                cv2.drawMarker(overlay, (x, y), 255, marker, 2 * arm, thickness)
            if rng.random() < 0.6:
                self._draw_dots(overlay, np.linspace(ends[0], ends[1], int(np.hypot(*(ends[1] - ends[0])) / 7) + 2))
        if rng.random() < 0.3:
            centre, radii = size * rng.normal(0.5, 0.02, 2), size * rng.uniform((0.28, 0.3), (0.42, 0.48))
            outline = cv2.ellipse2Poly(centre.astype(int).tolist(), radii.astype(int).tolist(), 0, 0, 360, 3)
            self._draw_dots(overlay, np.asarray(outline))
        for _ in range(rng.integers(0, 5)):
            corner = (rng.uniform(-0.05, 1, 2) * size).astype(int).tolist()
            cv2.putText(overlay, random_text(rng), corner, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.3, 0.7), 255)
        opacity = cv2.resize(overlay, channel.shape[::-1], interpolation=cv2.INTER_AREA) / np.float32(255)
        return channel + opacity * (np.float32(rng.uniform(170, 255)) - channel)

    @staticmethod
    def _draw_dots(overlay: np.ndarray, points: np.ndarray) -> None:
        for x, y in points.astype(int).tolist():
            cv2.circle(overlay, (x, y), 1, 255, -1)


class RandScannerLookd(RandEffectd):
    effect_type = RandScannerLook


class RandOldPrintd(RandEffectd):
    effect_type = RandOldPrint


class RandBurnedInMarksd(RandEffectd):
    """Where a sample has `calipers`, some of the false ones land near them."""

    effect_type = RandBurnedInMarks

    def get_hints(self, data: Mapping[Hashable, Any]) -> dict[str, Any]:
        return {"near": list(data.get("calipers", {}).values())}
