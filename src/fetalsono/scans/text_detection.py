"""Locating burned-in text, with a small network that `training/text_detector` trains."""

import math
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

# The network's input sides must be multiples of this. Its output has one cell for each 4 x 4 pixels.
_INPUT_MULTIPLE_PX = 8
# Text is a connected area of cells above this probability that contains a seed.
_MIN_PROBABILITY = 0.2
# A frame with more pixels has no text so small that it needs enlarging.
_MAX_ENLARGED_PIXELS = 1_500_000


class _Level(NamedTuple):
    """One level of the image pyramid. Its sizes are (rows, columns) of output cells."""

    scale: float
    seed_probability: float
    seed_size: tuple[int, int]
    dilation_size: tuple[int, int]
    """It is wide, to cover a faint first or last letter and the space between words."""


_LEVELS = (
    _Level(1.5, seed_probability=0.8, seed_size=(1, 1), dilation_size=(3, 7)),
    _Level(1, seed_probability=0.5, seed_size=(2, 2), dilation_size=(3, 7)),
    # For fonts over the 64 pixels of training. Reduced anatomy can resemble small text, so a seed must be large.
    _Level(1 / 3, seed_probability=0.8, seed_size=(3, 7), dilation_size=(3, 3)),
)


def find_text_mask(pixels: np.ndarray) -> np.ndarray:
    """Return a boolean mask that covers each line of text in uint8 grey or RGB `pixels`, with a margin."""
    rgb = pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    mask = np.zeros(pixels.shape[:2], bool)
    for level in _LEVELS:
        if level.scale <= 1 or mask.size <= _MAX_ENLARGED_PIXELS:
            cells = _select_text_cells(_predict_text_probability(rgb, level.scale), level)
            mask |= cv2.resize(cells, mask.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0
    return mask


def _predict_text_probability(rgb: np.ndarray, scale: float) -> np.ndarray:
    rows, columns = (math.ceil(length * scale / _INPUT_MULTIPLE_PX) * _INPUT_MULTIPLE_PX for length in rgb.shape[:2])
    resized = cv2.resize(rgb, (columns, rows), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    return _load_session().run(None, {"pixels": resized.transpose(2, 0, 1)[None].astype(np.float32)})[0][0, 0]


def _select_text_cells(probability: np.ndarray, level: _Level) -> np.ndarray:
    _, components = cv2.connectedComponents((probability > _MIN_PROBABILITY).astype(np.uint8))
    is_seed = cv2.erode(probability, np.ones(level.seed_size, np.uint8), borderValue=(0,)) > level.seed_probability
    is_text = np.isin(components, components[is_seed])
    return cv2.dilate(is_text.astype(np.uint8), np.ones(level.dilation_size, np.uint8))


@cache
def _load_session() -> "InferenceSession":
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    graph = Path(__file__).with_name("text_detector.onnx").read_bytes()
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
