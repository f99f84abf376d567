"""Moving the calipers that belong on the midline towards it."""

import numpy as np

# The predicted position and the midline are about equally good estimates, so the caliper moves halfway.
_SHIFT_FRACTION = 0.5
# A fraction of the length of `across_px`. Beyond it, the brain is asymmetric or one of the two calipers is wrong.
_MAX_OFFSET_FRACTION = 0.2


def move_towards_midline(points_px: np.ndarray, across_px: np.ndarray, square: np.ndarray) -> np.ndarray:
    """The midline is the perpendicular bisector of the caliper `across_px`. `square` gives pixels their true shape."""
    aspect = np.diag(square)[:2]
    span = (across_px[1] - across_px[0]) * aspect
    offsets = (points_px - across_px.mean(0)) * aspect @ span / (span @ span + 1e-9)
    if np.abs(offsets).max() > _MAX_OFFSET_FRACTION:
        return points_px
    return points_px - _SHIFT_FRACTION * np.outer(offsets, span / aspect)
