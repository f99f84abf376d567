"""Calipers as Slicer's own markups."""

import numpy as np
import slicer
import vtk

from fetalsono.anatomy import STRUCTURES
from fetalsono.export.wording import format_length, get_short_label
from fetalsono.findings import Measurement

Markup = slicer.vtkMRMLMarkupsNode

MEASUREMENT_ATTRIBUTE = "FetalSono.Measurement"
FRAME_ATTRIBUTE = "FetalSono.Frame"
POINT_EVENTS = (
    Markup.PointModifiedEvent,
    Markup.PointRemovedEvent,
    Markup.PointPositionDefinedEvent,
    Markup.PointPositionUndefinedEvent,
)

_UNMOVED_MM = 1e-6
_FINGERPRINT_PREFIX = "FetalSono "


def add_caliper(name: str, frame: int, image_tag: str) -> Markup:
    structure = STRUCTURES[name]
    markup = _add_markup(f"{get_short_label(name)} ({image_tag})", structure.colour, structure.shape == "ellipse")
    markup.SetAttribute(MEASUREMENT_ATTRIBUTE, name)
    markup.SetAttribute(FRAME_ATTRIBUTE, str(frame))
    return markup


def add_ruler(image_tag: str) -> Markup:
    return _add_markup(get_ruler_name(image_tag), (255, 255, 255), is_curve=False)


def get_ruler_name(image_tag: str) -> str:
    return f"Ruler ({image_tag})"


def get_caliper_key(caliper: Markup) -> tuple[int, str]:
    """Return the frame index and the measurement name of `caliper`."""
    return int(caliper.GetAttribute(FRAME_ATTRIBUTE)), caliper.GetAttribute(MEASUREMENT_ATTRIBUTE)


def get_placed_points(markup: Markup) -> np.ndarray:
    """Return the control points in RAS, without a preview point that still follows the mouse."""
    count = markup.GetNumberOfControlPoints()
    placed = [markup.GetNthControlPointPositionStatus(index) == Markup.PositionDefined for index in range(count)]
    return slicer.util.arrayFromMarkupsControlPoints(markup)[np.array(placed, bool)]


def get_fingerprints(caliper: Markup) -> set[str]:
    """Return those that `draw_caliper` gave to its points. Unlike a node's attributes, they are in its own file."""
    descriptions = map(caliper.GetNthControlPointDescription, range(caliper.GetNumberOfControlPoints()))
    return {text.removeprefix(_FINGERPRINT_PREFIX) for text in descriptions if text.startswith(_FINGERPRINT_PREFIX)}


def draw_caliper(
    caliper: Markup, points_ras: np.ndarray, measurement: Measurement | None, image_tag: str, fingerprint: str
) -> None:
    """Empty `points_ras` leaves a placement in progress unchanged. A `measurement` of None is shown as withheld.

    The name has `image_tag` and the frame, so that File > Save gives the caliper a file of its own.
    """
    frame, name = get_caliper_key(caliper)
    has_length = measurement is not None and measurement.mm is not None
    remark = "" if has_length or not len(points_ras) else format_length(measurement) if measurement else "withheld"
    qualifiers = filter(None, (image_tag, f"frame {frame}" if frame else "", remark))
    with slicer.util.NodeModify(caliper):
        shown = get_placed_points(caliper)
        if len(points_ras) and (shown.shape != points_ras.shape or np.abs(shown - points_ras).max() > _UNMOVED_MM):
            slicer.util.updateMarkupsControlPointsFromArray(caliper, points_ras)
            for index, end in enumerate(STRUCTURES[name].ends or ()):
                caliper.SetNthControlPointLabel(index, f"{name.upper()} {end}")
        if len(points_ras) and get_fingerprints(caliper) != {fingerprint}:
            for index in range(caliper.GetNumberOfControlPoints()):
                caliper.SetNthControlPointDescription(index, _FINGERPRINT_PREFIX + fingerprint)
        # Neighbours in the table get labels on opposite sides, because an outline's two diameters share a midpoint.
        text = caliper.GetDisplayNode().GetTextProperty()
        text.SetVerticalJustification(vtk.VTK_TEXT_TOP if list(STRUCTURES).index(name) % 2 else vtk.VTK_TEXT_BOTTOM)
        caliper.SetName(f"{get_short_label(name)} ({', '.join(qualifiers)})")
        # Slicer labels every length as millimetres, after any transform, so it is shown only where it is correct.
        caliper.GetMeasurement("length").SetEnabled(has_length and not caliper.GetTransformNodeID())


def set_label_side(caliper: Markup, is_left: bool) -> None:
    text = caliper.GetDisplayNode().GetTextProperty()
    text.SetJustification(vtk.VTK_TEXT_RIGHT if is_left else vtk.VTK_TEXT_LEFT)


def show_in_views(markup: Markup, view_ids: list[str]) -> None:
    display = markup.GetDisplayNode()
    with slicer.util.NodeModify(display):
        display.SetViewNodeIDs(view_ids)
        display.SetVisibility(bool(view_ids))


def start_placement(markup: Markup) -> None:
    """The next clicks in a view add points to `markup`."""
    selection = slicer.mrmlScene.GetNodeByID("vtkMRMLSelectionNodeSingleton")
    selection.SetReferenceActivePlaceNodeClassName(markup.GetClassName())
    selection.SetActivePlaceNodeID(markup.GetID())
    slicer.mrmlScene.GetNodeByID("vtkMRMLInteractionNodeSingleton").SwitchToSinglePlaceMode()


def stop_placement() -> None:
    slicer.mrmlScene.GetNodeByID("vtkMRMLInteractionNodeSingleton").SwitchToViewTransformMode()


def _add_markup(name: str, colour: tuple[int, int, int], is_curve: bool) -> Markup:
    # Built directly, so that it does not inherit the user's markup defaults.
    markup = slicer.vtkMRMLMarkupsClosedCurveNode() if is_curve else slicer.vtkMRMLMarkupsLineNode()
    markup.SetName(name)
    markup.GetMeasurement("length").SetEnabled(False)
    display = slicer.vtkMRMLMarkupsDisplayNode()
    display.SetColor([channel / 255 for channel in colour])
    display.SetSelectedColor(display.GetColor())
    display.SetGlyphType(display.Cross2D)
    display.SetGlyphScale(1.5 if is_curve else 4)
    display.SetLineThickness(0.3 if is_curve else 0.11)
    display.SetTextScale(2.5)
    display.SetPointLabelsVisibility(False)
    display.SetFillVisibility(False)
    display.SetVisibility(False)
    markup.SetAndObserveDisplayNodeID(slicer.mrmlScene.AddNode(display).GetID())
    return slicer.mrmlScene.AddNode(markup)
