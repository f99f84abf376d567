"""Slice views. A view shows the calipers and the heat map of its own background, and of no other image."""

from collections.abc import Callable

import numpy as np
import slicer

from FetalSonoLib import volumes
from FetalSonoLib.curve_locking import CurveLocker
from FetalSonoLib.image import Image
from FetalSonoLib.overlay import HEAT_MAP_ATTRIBUTE

Layers = slicer.vtkMRMLSliceCompositeNode

_MAIN_VIEW = "Red"


class SliceViews(slicer.util.VTKObservationMixin):
    def __init__(self, on_change: Callable[[], None]) -> None:
        super().__init__()
        self.heat_opacity = 0.8
        self.current: Image | None = None
        """The image in the main view."""
        self._on_change = on_change
        self._is_updating = False
        self._images: list[Image] = []
        self._curve_locker = CurveLocker()

    def show(self, image: Image, frame: int | None = None) -> None:
        if image.browser and frame is not None:
            image.browser.SetSelectedItemNumber(frame)
        layers = _find_main_layers()
        if layers and image is not self.current:
            layers.SetBackgroundVolumeID(image.volume.GetID())
            self.fit()

    def fit(self) -> None:
        """Fit the current image to the main view, in the scanner's orientation."""
        if self.current is None or self.current.is_resized:
            return
        volume, view = self.current.volume, _find_slice_node(_find_main_layers())
        size_px = np.array(volume.GetImageData().GetDimensions())
        centre, *neighbours = (_transform_to_world(volume, (size_px - 1) / 2 + step) for step in np.eye(4, 3, -1))
        axes = (np.array(neighbours) - centre).T * (1, -1, 1)
        spacing = np.linalg.norm(axes, axis=0)
        to_ras = np.vstack([np.column_stack([axes / spacing, centre]), (0, 0, 0, 1)])
        view_px = np.array(view.GetDimensions()[:2])
        with slicer.util.NodeModify(view):
            slicer.util.updateVTKMatrixFromArray(view.GetSliceToRAS(), to_ras)
            view.SetXYZOrigin(0, 0, 0)
            view.SetFieldOfView(*view_px * ((size_px * spacing)[:2] / view_px).max(), view.GetFieldOfView()[2])
            view.UpdateMatrices()

    def set_heat_opacity(self, opacity: float) -> None:
        for layers in filter(_has_heat_map, _list_layers()):
            layers.SetForegroundOpacity(opacity)
        self.heat_opacity = opacity

    def update(self, images: list[Image]) -> None:
        if self._is_updating:
            return
        self._is_updating, self._images = True, images
        try:
            self._update({image.volume.GetID(): image for image in images})
        finally:
            self._is_updating = False

    def _update(self, images: dict[str, Image]) -> None:
        self.current, all_layers = None, _list_layers()
        for layers in all_layers:
            self._observe(layers, "ModifiedEvent", self._on_layers_changed)
            image = images.get(layers.GetBackgroundVolumeID())
            self._set_heat_map(layers, image and image.overlay.heat_maps.get(image.frame))
            if layers.GetLayoutName() == _MAIN_VIEW:
                self.current = image
        shown = [(layers.GetBackgroundVolumeID(), _find_slice_node(layers).GetID()) for layers in all_layers]
        for volume_id, image in images.items():
            image.show_in_views([view_id for background_id, view_id in shown if background_id == volume_id])
        for cursor in slicer.util.getNodesByClass("vtkMRMLCrosshairNode"):
            self._observe(cursor, cursor.CursorPositionModifiedEvent, self._on_cursor_moved)
        if not images:
            self.removeObservers()
            self._curve_locker = CurveLocker()

    def _observe(self, node: slicer.vtkMRMLNode, event: int | str, method: Callable[..., None]) -> None:
        if not self.hasObserver(node, event, method):
            self.addObserver(node, event, method)

    def _set_heat_map(self, layers: Layers, heat: volumes.Volume | None) -> None:
        if _has_heat_map(layers):  # Slicer has a slider of its own, and a saved scene its own value.
            self.heat_opacity = layers.GetForegroundOpacity()
            layers.SetForegroundVolumeID(heat and heat.GetID())
        elif heat:
            layers.SetForegroundVolumeID(heat.GetID())
            layers.SetForegroundOpacity(self.heat_opacity)

    def _on_cursor_moved(self, cursor: slicer.vtkMRMLCrosshairNode, _event: str) -> None:
        self._curve_locker.update_locks(cursor, self._images)

    def _on_layers_changed(self, *_: object) -> None:
        if not self._is_updating:
            self._on_change()


def _list_layers() -> list[Layers]:
    return list(filter(_find_slice_node, slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")))


def _find_main_layers() -> Layers | None:
    return next((layers for layers in _list_layers() if layers.GetLayoutName() == _MAIN_VIEW), None)


def _find_slice_node(layers: Layers) -> slicer.vtkMRMLSliceNode | None:
    return slicer.mrmlScene.GetSingletonNode(layers.GetLayoutName() or "", "vtkMRMLSliceNode")


def _has_heat_map(layers: Layers) -> bool:
    foreground = slicer.mrmlScene.GetNodeByID(layers.GetForegroundVolumeID() or "")
    return foreground is not None and foreground.GetAttribute(HEAT_MAP_ATTRIBUTE) is not None


def _transform_to_world(volume: volumes.Volume, voxel: np.ndarray) -> list[float]:
    world = [0.0, 0.0, 0.0]
    volume.TransformPointToWorld((volumes.get_ijk_to_ras(volume) @ [*voxel, 1])[:3], world)
    return world
