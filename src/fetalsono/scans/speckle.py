"""Where a frame shows echoes: nearly every pixel of speckle differs a little from its neighbours.

Backgrounds and banners are flat, and text is flat but for large steps.
"""

import cv2
import numpy as np

_WINDOW_PX, _LAG_PX = 9, 2
_MAX_STEP_LEVELS, _MIN_VARYING_FRACTION, _MIN_LEVEL = 40, 0.6, 6


def compute_speckle_mask(grey: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the shape of `grey`."""
    padded = cv2.copyMakeBorder(grey, 0, _LAG_PX, 0, _LAG_PX, cv2.BORDER_REFLECT_101)
    is_speckle = np.ones(grey.shape, bool)
    # Both directions must vary, which a grey-scale bar or a shaded banner does not.
    for shifted, min_fraction in (
        (padded[_LAG_PX:, :-_LAG_PX], _MIN_VARYING_FRACTION),
        (padded[:-_LAG_PX, _LAG_PX:], _MIN_VARYING_FRACTION / 2),
    ):
        steps = cv2.absdiff(grey, shifted)
        is_varying = (steps > 0) & (steps <= _MAX_STEP_LEVELS) & (grey >= _MIN_LEVEL)
        is_speckle &= cv2.blur(is_varying.view(np.uint8) * np.uint8(255), (_WINDOW_PX,) * 2) >= 255 * min_fraction
    return is_speckle
