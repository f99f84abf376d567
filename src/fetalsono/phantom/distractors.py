"""Synthetic images of no fetal plane, such as exams contain, as negative training samples."""

import string
from collections.abc import Callable

import cv2
import numpy as np

from fetalsono.phantom.canvas import SHAPE, Canvas

_LETTERS = list(string.ascii_uppercase + 3 * string.digits + "    ..:/cm")


def random_text(rng: np.random.Generator) -> str:
    return "".join(rng.choice(_LETTERS, rng.integers(3, 16)))


def _draw_blank(canvas: Canvas) -> np.ndarray:
    rng = canvas.rng
    return rng.choice([0, rng.random()]) + rng.choice([0, 0.6]) * canvas.x / SHAPE[1]


def _draw_noise(canvas: Canvas) -> np.ndarray:
    rng = canvas.rng
    return rng.uniform(0.1, 0.6) + rng.uniform(0.05, 0.4) * canvas.clouds(rng.choice([1, 1, 2, 4, 12, 40]))


def _draw_doppler_trace(canvas: Canvas) -> np.ndarray:
    rng = canvas.rng
    baseline = rng.uniform(330, 440)
    beat = np.exp(-3 * (canvas.x / rng.uniform(50, 160) % 1)) * rng.uniform(70, 170) + rng.uniform(0, 40)
    trace = (canvas.y < baseline) * (canvas.y > baseline - beat) * (0.6 + 0.2 * canvas.clouds(2))
    trace[:180, 200:440] = cv2.resize(_draw_organs(canvas), (240, 180))
    return trace + (np.abs(canvas.y - baseline) < 1)


def _draw_m_mode(canvas: Canvas) -> np.ndarray:
    rng = canvas.rng
    layers = rng.random(SHAPE[0] // 5) ** 2
    depth = canvas.y + rng.uniform(0, 20) * np.sin(canvas.x / rng.uniform(6, 25)) * np.sin(canvas.y / 90)
    return np.interp(depth / 5, np.arange(len(layers)), layers) * (1 + 0.2 * canvas.clouds(2))


def _draw_surface_rendering(canvas: Canvas) -> np.ndarray:
    rng = canvas.rng
    dome = 1 - (canvas.u / rng.uniform(25, 55)) ** 2 - (canvas.v / rng.uniform(25, 45)) ** 2
    height = 90 * np.sqrt(np.maximum(dome + 0.15 * canvas.clouds(70), 0)) + 5 * canvas.clouds(30) + canvas.clouds(9)
    down, across = np.gradient(height)
    return (height > 15) * (0.8 + 0.3 * across - 0.3 * down) / np.sqrt(1 + across**2 + down**2)


def _draw_screenshot(canvas: Canvas) -> np.ndarray:
    rng = canvas.rng
    paper = int(rng.choice([0, 30, 200, 255]))
    page = np.full(SHAPE, paper, np.uint8)
    for _ in range(rng.integers(0, 7)):
        x, y, width, height, shade = rng.integers([0, 0, 20, 10, 0], [500, 400, 500, 300, 255]).tolist()
        thickness = int(rng.choice([-1, 1, 3, 9]))
        if rng.random() < 0.6:
            cv2.rectangle(page, (x, y, width, height), shade, thickness)
        else:
            cv2.ellipse(page, (70 + x, 40 + y), (width // 2, height // 2), 0, 0, 360, shade, thickness)
    for _ in range(rng.integers(0, 50)):
        corner = rng.integers(0, [560, 24]) * [1, 20]
        cv2.putText(page, random_text(rng), corner.tolist(), cv2.FONT_HERSHEY_SIMPLEX, 0.55, 255 - paper)
    return page / 255


def _draw_organs(canvas: Canvas) -> np.ndarray:
    """Tissue with cysts, vessels and long bones, but no skull."""
    rng = canvas.rng
    canvas.paint(1, rng.uniform(0.15, 0.5) + 0.08 * canvas.clouds(int(rng.integers(15, 90))))
    for _ in range(rng.integers(0, 6)):
        canvas.paint(canvas.oval(*rng.uniform(-30, 30, 2), *rng.uniform(2, 35, 2)), rng.choice([0.03, 0.03, 0.25, 0.5]))
    for _ in range(rng.integers(0, 3)):
        canvas.paint(canvas.oval(*rng.uniform([-25, -25, 10, 0.5], [25, 25, 40, 2])), 0.9)
    return canvas.scan() / 255


DISTRACTORS: dict[str, Callable[[Canvas], np.ndarray]] = {
    "blank": _draw_blank,
    "noise": _draw_noise,
    "doppler_trace": _draw_doppler_trace,
    "m_mode": _draw_m_mode,
    "surface_rendering": _draw_surface_rendering,
    "screenshot": _draw_screenshot,
    "organs": _draw_organs,
}


def distractor(kind: str, seed: int = 0) -> np.ndarray:
    brightness = DISTRACTORS[kind](Canvas(np.random.default_rng(seed), 0.2, tilt_degrees=40))
    return (255 * np.clip(brightness, 0, 1)).astype(np.uint8)
