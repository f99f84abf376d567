"""From a network's maps to points and ellipses, in the maps' own cells.

A point's map holds logits. Its softmax runs over every cell and one more outcome, "not in this picture", whose
logit is 0. So a blank image can have no point, and confidence needs no normalising.
"""

from collections.abc import Callable

import cv2
import numpy as np

from fetalsono.geometry import Ellipse, resizing
from fetalsono.inference.preprocessing import Size

WINDOW_CELLS = 3
"""How far from its peak a point's probability still counts as the same answer."""

OUTLINE_EDGE_CELLS = 0.375
"""The width of an outline mask's edge, which lets a coarse grid hold the outline to a fraction of a cell."""

FLUID_TOP_CELLS = 24
"""The brain screen's logit is the mean of this many of the fluid map's highest logits."""

_PAPER_THRESHOLD = 0.85


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def compute_point_probabilities(logits: np.ndarray) -> np.ndarray:
    return softmax(np.append(logits.ravel(), logits.dtype.type(0)))[:-1].reshape(logits.shape)


def _compute_barycentre(weights: np.ndarray) -> np.ndarray:
    rows, columns = weights.shape
    return np.array([weights.sum(0) @ np.arange(columns), weights.sum(1) @ np.arange(rows)]) / (weights.sum() + 1e-30)


def _get_window(probabilities: np.ndarray, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cells round `point`, and the position of the first of them."""
    x, y = map(round, point.tolist())
    left, top = max(x - WINDOW_CELLS, 0), max(y - WINDOW_CELLS, 0)
    return probabilities[top : y + WINDOW_CELLS + 1, left : x + WINDOW_CELLS + 1], np.array([left, top])


def decode_local_mean(probabilities: np.ndarray) -> np.ndarray:
    """The mean position near the peak. The window then moves onto that mean, so a skewed peak is not truncated."""
    point = np.array(np.unravel_index(probabilities.argmax(), probabilities.shape)[::-1], float)
    for _ in range(2):
        cells, corner = _get_window(probabilities, point)
        point = corner + _compute_barycentre(cells)
    return point


def decode_strongest_component(probabilities: np.ndarray) -> np.ndarray:
    """Shankar et al.'s decoder: of the regions above 0.85 of the maximum, the barycentre of the strongest."""
    _, labels = cv2.connectedComponents((probabilities >= _PAPER_THRESHOLD * probabilities.max()).astype(np.uint8))
    strongest = 1 + np.bincount(labels.ravel(), probabilities.ravel())[1:].argmax()
    return _compute_barycentre(probabilities * (labels == strongest))


DECODERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "local_mean": decode_local_mean,
    "paper": decode_strongest_component,
}


def decode_point(logits: np.ndarray, decoder: str = "local_mean") -> tuple[np.ndarray, float]:
    """The `[x, y]` that a map points to, and the probability that the point is in the picture and near there."""
    probabilities = compute_point_probabilities(logits)
    point = DECODERS[decoder](probabilities)
    return point, min(float(_get_window(probabilities, point)[0].sum()), 1.0)


def decode_fluid_logit(logits: np.ndarray) -> float:
    return float(np.partition(logits.ravel(), -FLUID_TOP_CELLS)[-FLUID_TOP_CELLS:].mean())


def compute_cells_to_source(maps: np.ndarray, source_to_input: np.ndarray, size: Size) -> np.ndarray:
    stride = size[1] / maps.shape[-1]
    return np.linalg.inv(source_to_input) @ resizing(stride, stride)


def find_outline(logits: np.ndarray, source_to_input: np.ndarray, size: Size) -> tuple[Ellipse, float] | None:
    """The ellipse of a mask in source pixels, and how well the mask fits it."""
    found = decode_ellipse(logits)
    return found and (found[0].transformed(compute_cells_to_source(logits, source_to_input, size)), found[1])


def decode_ellipse(logits: np.ndarray) -> tuple[Ellipse, float] | None:
    """The ellipse of a mask's largest blob and how well the mask fits it, or None where there is no blob."""
    mask = sigmoid(logits)
    count, labels, statistics, _ = cv2.connectedComponentsWithStats((logits > 0).astype(np.uint8))
    if count < 2 or statistics[1:, cv2.CC_STAT_AREA].max() < 12:
        return None
    blob = (labels == 1 + statistics[1:, cv2.CC_STAT_AREA].argmax()).astype(np.uint8)
    moments = cv2.moments(mask * cv2.dilate(blob, np.ones((5, 5), np.uint8)))
    variances, directions = np.linalg.eigh([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]])
    # The size comes from the area, because a soft edge inflates second moments.
    radius, elongation = np.sqrt(moments["m00"] / np.pi), (variances[1] / variances[0]) ** 0.25
    circle_map = np.eye(3)
    circle_map[:2, :2] = directions * [radius / elongation, radius * elongation]
    circle_map[:2, 2] = moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]
    ellipse = Ellipse.from_circle_map(circle_map)
    radii = ellipse.compute_radius_map(mask.shape)
    ideal = sigmoid((1 - radii) * np.float32(radius / OUTLINE_EDGE_CELLS))
    return ellipse, float(np.minimum(mask, ideal).sum() / np.maximum(mask, ideal).sum())
