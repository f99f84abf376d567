"""Placing the `nt` calipers: the network's mask gives the widest part of the translucency, and the scan its edges."""

import cv2
import numpy as np

from fetalsono.geometry import Spacing, rotation, transform_points, translation
from fetalsono.inference import preprocessing
from fetalsono.inference.decoding import sigmoid
from fetalsono.inference.results import Placement

# The mask is read in steps of a quarter of a cell.
_STEPS = 4


def place_nt(
    logits: np.ndarray, cells_to_source: np.ndarray, grey: np.ndarray, spacing_mm: Spacing | None
) -> Placement | None:
    """Inner edge to inner edge, square to the borders, the upper point first. None where there is no mask."""
    coarse = _find_widest_part(sigmoid(logits))
    if coarse is None:
        return None
    ends, confidence = coarse
    square = preprocessing.compute_square_pixel_affine(spacing_mm)
    cell_px = float(np.linalg.norm((square @ cells_to_source)[:2, 0]))
    points = _snap_to_edges(grey, transform_points(square @ cells_to_source, ends), np.linalg.inv(square), cell_px)
    return Placement(points[np.argsort(points[:, 1])], confidence)


def _sample_patch(image: np.ndarray, to_image: np.ndarray, half_size: tuple[int, int], border: int) -> np.ndarray:
    """The patch within `half_size` (x, y) of the origin of a frame that `to_image` places on the image."""
    matrix = (to_image @ translation(-half_size[0], -half_size[1]))[:2]
    size = (2 * half_size[0] + 1, 2 * half_size[1] + 1)
    return cv2.warpAffine(image, matrix, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderMode=border)


def _find_widest_part(mask: np.ndarray) -> tuple[np.ndarray, float] | None:
    count, labels = cv2.connectedComponents((mask > max(0.3 * mask.max(), 0.05)).astype(np.uint8))
    if count < 2:
        return None
    blob = labels == 1 + np.bincount(labels.ravel(), mask.ravel())[1:].argmax()
    mask = mask * cv2.dilate(blob.astype(np.uint8), np.ones((3, 3), np.uint8))
    moments = cv2.moments(mask)
    lengthwise = rotation(0.5 * np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]))
    centre = translation(moments["m10"] / moments["m00"], moments["m01"] / moments["m00"])
    to_cells = centre @ lengthwise @ np.diag([1 / _STEPS, 1 / _STEPS, 1])
    half_size = (_STEPS * mask.shape[1] // 2, _STEPS * mask.shape[0] // 2)
    band = cv2.GaussianBlur(_sample_patch(mask, to_cells, half_size, cv2.BORDER_CONSTANT), (0, 0), _STEPS, sigmaY=0.1)
    depth = band.sum(0)
    middle = np.arange(-half_size[1], half_size[1] + 1) @ band / (depth + 1e-6)
    slope = np.convolve(np.gradient(middle), np.ones(4 * _STEPS + 1) / (4 * _STEPS + 1), "same")
    width = depth / np.hypot(1, slope)
    # The tips of the band, where it merges with other dark tissue, are not the nape.
    cumulative_fraction = depth.cumsum() / depth.sum()
    widest = int(np.where(np.abs(cumulative_fraction - 0.5) < 0.35, width, 0).argmax())
    across = np.array([-slope[widest], 1]) / np.hypot(1, slope[widest])
    ends = (widest - half_size[0], middle[widest]) + np.outer([-0.5, 0.5], across) * width[widest]
    return transform_points(to_cells, ends), float(band[:, widest].max())


def _snap_to_edges(grey: np.ndarray, ends: np.ndarray, to_source: np.ndarray, cell_px: float) -> np.ndarray:
    """Move each end to the steepest rise in brightness near it."""
    dx, dy = ends[1] - ends[0]
    step_px = cell_px / 16
    half = np.hypot(dx, dy) / 2 / step_px
    tolerance = 8 + 0.45 * half
    half_size = (40, int(half + 3 * tolerance))
    frame = to_source @ translation(*ends.mean(0)) @ rotation(np.arctan2(-dx, dy)) @ np.diag([step_px, step_px, 1])
    patch = _sample_patch(grey, frame, half_size, cv2.BORDER_REPLICATE)
    profile = cv2.GaussianBlur(patch.mean(1, keepdims=True), (0, 0), 2.0).ravel()
    depth = np.arange(-half_size[1], half_size[1] + 1)
    edges = []
    for outwards in (-1, 1):
        rise = np.maximum(outwards * np.gradient(profile), 0) * (outwards * depth > 0)
        peak = ((rise + 0.05) * np.exp(-0.5 * ((depth - outwards * half) / tolerance) ** 2)).argmax()
        weights = (rise**2 + 1e-6) * (np.abs(depth - depth[peak]) <= 4)
        edges.append([0, weights @ depth / weights.sum()])
    return transform_points(frame, edges)
