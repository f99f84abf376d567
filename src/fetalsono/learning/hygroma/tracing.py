"""Finding the neck of each normal profile once, so that fluid can be opened there."""

from collections.abc import Iterable

import cv2
import numpy as np
from monai.transforms import Transform

from fetalsono.anatomy import PROFILE
from fetalsono.geometry import resizing, transform_points
from fetalsono.inference.bundle import Bundle
from fetalsono.inference.decoding import decode_ellipse
from fetalsono.inference.hygroma.prediction import predict_neck
from fetalsono.label_format import LabelError
from fetalsono.learning.hygroma.simulation import THICK_WIDTH
from fetalsono.learning.samples import Sample, transform_labels
from fetalsono.phantom.neck import Neck, trace_neck


def require_positives(scans: Iterable[Sample]) -> None:
    """Raise `LabelError` unless `scans` hold a real positive or a neck to simulate one on. Phantoms do not count."""
    if not any("neck" in scan or scan["group"] == "hygroma" for scan in scans):
        raise LabelError(
            "the dataset has no hygroma, and no neck could be traced to simulate one on:"
            " add real cases, or nt and thalami boxes, or name a trained bundle as --neck_finder"
        )


class TraceNeckd(Transform):
    """Adds `neck` to normal profiles, traced inside the `nt` box, and shrinks them to at most `longest_px`.

    Where there are no boxes, as on oblique views, the bundle at `finder` supplies model-made ones.
    A trace that is faint, too wide for a normal neck, or not below the head is dropped.
    """

    def __init__(self, finder: str | None = None, longest_px: int = 400) -> None:
        self.finder = Bundle.open(finder) if finder else None
        self.longest_px = longest_px

    def __call__(self, data: Sample) -> Sample:
        label, grey = data["label"], data["image"][0]
        if label.planes != (PROFILE,) or label.nuchal_grade != 0:
            return data
        neck = None
        if {"nt", "thalami"} <= label.boxes.keys():
            neck = trace_neck(grey, label.boxes["nt"], label.boxes["thalami"].reshape(2, 2).mean(0))
        elif self.finder is not None:
            neck = self._predict_trace(self.finder, grey)
        if neck is None or not self._is_plausible(neck):
            return data
        factor = min(self.longest_px / max(grey.shape), 1)
        small = cv2.resize(grey, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
        matrix = resizing(factor, factor)
        return transform_labels(data, matrix) | {"image": small[None], "neck": neck.transformed(matrix)}

    @staticmethod
    def _predict_trace(finder: Bundle, grey: np.ndarray) -> Neck | None:
        prediction = predict_neck(finder, grey, None)
        if prediction.translucency is None or prediction.head is None or not (head := decode_ellipse(prediction.head)):
            return None
        to_source = prediction.heat_map.cells_to_source
        logits = cv2.warpAffine(prediction.translucency, to_source[:2], grey.shape[::-1], borderValue=-9)
        count, _, statistics, _ = cv2.connectedComponentsWithStats((logits > -1).astype(np.uint8))
        if count < 2:
            return None
        left, top, width, height, _ = statistics[1 + statistics[1:, cv2.CC_STAT_AREA].argmax()]
        if width < 20:
            return None
        box = np.array([left, top, left + width - 1, top + height], float)
        return trace_neck(grey, box, transform_points(to_source, head[0].centre))

    @staticmethod
    def _is_plausible(neck: Neck) -> bool:
        unit = neck.unit_px
        is_below_head = (neck.inner[:, 1] - neck.thalami[1]).min() > 0.4 * unit
        is_long_enough = np.ptp(neck.skin[:, 0]) > 0.45 * unit
        return bool(
            unit > 30
            and is_below_head
            and is_long_enough
            and neck.contrast > 4
            and neck.width_px < 0.9 * THICK_WIDTH * unit
        )
