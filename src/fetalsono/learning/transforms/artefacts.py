"""The ultrasound artefacts of Shankar et al. (2022). Defaults are the paper's, for images of 320 x 576."""

from collections.abc import Hashable, Mapping
from typing import Any

import cv2
import numpy as np
from monai.config import KeysCollection

from fetalsono.learning.transforms.base import RandEffect, RandEffectd

Range = tuple[float, float]


class RandSpeckle(RandEffect):
    """Multiplies each pixel by 1 plus Gaussian noise."""

    def __init__(self, prob: float = 0.1, sigma: float = 0.1) -> None:
        super().__init__(prob)
        self.sigma = sigma

    def apply(self, channel: np.ndarray, rng: np.random.Generator, **hints: Any) -> np.ndarray:
        return channel * (1 + self.sigma * rng.standard_normal(channel.shape, np.float32))


class RandResolutionLoss(RandEffect):
    """Shrinks the image by a factor from `scale` and enlarges it again."""

    def __init__(self, prob: float = 0.1, scale: Range = (0.3, 0.7)) -> None:
        super().__init__(prob)
        self.scale = scale

    def apply(self, channel: np.ndarray, rng: np.random.Generator, **hints: Any) -> np.ndarray:
        small = np.ceil(np.array(channel.shape[::-1]) * rng.uniform(*self.scale)).astype(int).tolist()
        return cv2.resize(cv2.resize(channel, small, interpolation=cv2.INTER_AREA), channel.shape[::-1])


class RandMotionBlur(RandEffect):
    """Smears the image along a line of random direction, up to `kernel_px` long. Nothing is displaced."""

    def __init__(self, prob: float = 0.1, kernel_px: int = 50) -> None:
        super().__init__(prob)
        self.kernel_px = kernel_px

    def apply(self, channel: np.ndarray, rng: np.random.Generator, **hints: Any) -> np.ndarray:
        half, angle = int(rng.integers(1, max(self.kernel_px // 2, 1) + 1)), rng.uniform(0, np.pi)
        y, x = np.mgrid[-half : half + 1, -half : half + 1]
        kernel = np.maximum(1 - np.abs(y * np.cos(angle) - x * np.sin(angle)), 0) * (np.hypot(x, y) <= half + 0.5)
        return cv2.filter2D(channel, -1, kernel / kernel.sum())


class RandAcousticShadow(RandEffect):
    """Darkens wedges that run down and outwards, `length_px` long and `degrees` wide.

    Call it with `anchors=`, points `[x, y]`, to start them there; otherwise `count` of them start at random.
    """

    def __init__(
        self,
        prob: float = 0.1,
        count: int = 2,
        length_px: Range = (75, 100),
        degrees: Range = (15, 20),
        strength: Range = (0.5, 0.9),
    ) -> None:
        super().__init__(prob)
        self.count, self.length_px, self.degrees, self.strength = count, length_px, degrees, strength

    def apply(self, channel: np.ndarray, rng: np.random.Generator, **hints: Any) -> np.ndarray:
        rows, columns = channel.shape
        anchors = hints.get("anchors")
        if anchors is None:
            anchors = rng.uniform((0.1, 0.1), (0.9, 0.7), (self.count, 2)) * (columns, rows)
        shade = np.zeros(channel.shape, np.float32)
        for anchor in np.asarray(anchors):
            length, half = rng.uniform(*self.length_px), np.radians(rng.uniform(*self.degrees)) / 2
            beam = np.arctan2(anchor[0] - columns / 2, anchor[1] + rows)
            edges = np.array([[np.sin(angle), np.cos(angle)] for angle in (beam - half, beam + half)])
            apex = anchor - 0.5 * length * edges.mean(0)
            wedge = apex + length * np.vstack([0.4 * edges, 1.4 * edges[::-1]])
            cv2.fillConvexPoly(shade, np.rint(wedge).astype(np.int32), rng.uniform(*self.strength))
        return channel * (1 - cv2.GaussianBlur(shade, (0, 0), self.length_px[0] / 25))


class RandSpeckled(RandEffectd):
    effect_type = RandSpeckle


class RandResolutionLossd(RandEffectd):
    effect_type = RandResolutionLoss


class RandMotionBlurd(RandEffectd):
    effect_type = RandMotionBlur


class RandAcousticShadowd(RandEffectd):
    """`head_key` names an `Ellipse`, where a sample has one: the shadows then fall from the ends of that skull."""

    effect_type = RandAcousticShadow

    def __init__(self, keys: KeysCollection, head_key: str | None = None, **options: Any) -> None:
        super().__init__(keys, **options)
        self.head_key = head_key

    def get_hints(self, data: Mapping[Hashable, Any]) -> dict[str, Any]:
        head = data.get(self.head_key)
        return {"anchors": head.axis_ends[:2]} if head else {}
