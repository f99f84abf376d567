"""Making a diameter's endpoints draggable. They lie on an outline's curve, which Slicer would pick first."""

import numpy as np
import slicer

from FetalSonoLib import markups
from FetalSonoLib.image import Image

_PICK_RADIUS_PX = 12


class CurveLocker:
    """Locks a curve for as long as the cursor is on the end of a line."""

    def __init__(self) -> None:
        self._locked: list[markups.Markup] = []

    def update_locks(self, cursor: slicer.vtkMRMLCrosshairNode, images: list[Image]) -> None:
        cursor_px = [0.0, 0.0, 0.0]
        view = cursor.GetCursorPositionXYZ(cursor_px)
        shown = [caliper for image in images for caliper in image.list_placed_calipers(view.GetID())] if view else []
        lines = [caliper for caliper in shown if caliper.IsA("vtkMRMLMarkupsLineNode")]
        is_near_endpoint = any(_is_near_endpoint(line, view, cursor_px) for line in lines)
        curves = [
            caliper
            for caliper in shown
            if is_near_endpoint and caliper not in lines and not _is_control_point_active(caliper)
        ]
        for curve in {*self._locked} ^ {*curves}:
            curve.SetLocked(curve in curves)
        self._locked = curves


def _is_near_endpoint(line: markups.Markup, view: slicer.vtkMRMLSliceNode, cursor_px: list[float]) -> bool:
    to_view = np.linalg.inv(slicer.util.arrayFromVTKMatrix(view.GetXYToRAS()))
    ends_px = slicer.util.arrayFromMarkupsControlPoints(line, world=True) @ to_view[:2, :3].T + to_view[:2, 3]
    return bool((np.linalg.norm(ends_px - cursor_px[:2], axis=1) < _PICK_RADIUS_PX).any())


def _is_control_point_active(curve: markups.Markup) -> bool:
    """Whether one of the control points of `curve` is under the mouse."""
    display = curve.GetDisplayNode()
    return display.GetActiveComponentType() == display.ComponentControlPoint
