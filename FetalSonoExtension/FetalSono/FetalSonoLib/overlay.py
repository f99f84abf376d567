"""The markups and heat maps of one image. They display its reviews, and store no results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby

import numpy as np
import slicer

from fetalsono.export.heat_map import create_heat_overlay, select_heat_map
from fetalsono.findings import Finding, HeatMap
from FetalSonoLib import markups, volumes
from FetalSonoLib.record import Record

HEAT_MAP_ATTRIBUTE = "FetalSono.HeatMapOfFrame"

# The roles by which a record's node refers to these nodes in a saved scene.
_CALIPER, _HEAT_MAP, _RULER = "caliper", "heatMap", "ruler"


def hide_calipers(node: slicer.vtkMRMLNode) -> None:
    """Hide the calipers of an unreadable record, which would otherwise be drawn over other images."""
    for caliper in get_calipers(node):
        markups.show_in_views(caliper, [])


def get_calipers(record_node: slicer.vtkMRMLNode) -> list[markups.Markup]:
    return _get_referenced_nodes(record_node, _CALIPER)


def get_heat_maps(record_node: slicer.vtkMRMLNode) -> list[volumes.Volume]:
    return _get_referenced_nodes(record_node, _HEAT_MAP)


def _get_referenced_nodes(node: slicer.vtkMRMLNode, role: str) -> list[slicer.vtkMRMLNode]:
    count = node.GetNumberOfNodeReferences(role)
    return list(filter(None, (node.GetNthNodeReference(role, index) for index in range(count))))


class ImageOverlay(slicer.util.VTKObservationMixin):
    def __init__(self, node: slicer.vtkMRMLNode, volume: volumes.Volume, on_edit: Callable[[markups.Markup], None]):
        """Adopt the nodes that `node` references. `on_edit` is called with a caliper that the user changed."""
        super().__init__()
        self._node, self._volume, self._on_edit = node, volume, on_edit
        # A node's ID is unique in its scene, and Slicer renews it when one scene is added to another.
        self._image_tag = f"#{node.GetID().removeprefix(node.GetClassName())}"
        self._is_drawing = False
        self._rendered_heat_maps: dict[int, HeatMap] = {}
        self.calipers = {markups.get_caliper_key(caliper): caliper for caliper in get_calipers(node)}
        self.heat_maps = {int(heat.GetAttribute(HEAT_MAP_ATTRIBUTE)): heat for heat in get_heat_maps(node)}
        self.ruler: markups.Markup | None = node.GetNodeReference(_RULER)
        if self.ruler:
            self.ruler.SetName(markups.get_ruler_name(self._image_tag))
        self._placing: markups.Markup | None = None
        for caliper in self.calipers.values():
            self._observe(caliper)

    def draw(self, record: Record, findings: dict[int, Finding], active_caliper: markups.Markup | None = None) -> None:
        """`active_caliper` is under the mouse, so it stays even if it has too few points to be a caliper."""
        handles = {
            (frame, name): review.get_handles_px(name)
            for frame, review in record.reviews.items()
            for name in review.names
        }
        with self._suppress_edit_events():
            for key, caliper in list(self.calipers.items()):
                if not len(handles.get(key, ())) and caliper is not active_caliper:
                    self.discard(caliper)
            for (frame, name), points_px in handles.items():
                if len(points_px) or (frame, name) in self.calipers:
                    caliper = self._get_or_create_caliper(frame, name)
                    points_ras = volumes.voxels_to_ras(self._volume, points_px - record.window.region[:2])
                    if caliper is self._placing and len(points_px):
                        self._end_placement()
                    caliper.SetAndObserveTransformNodeID(self._volume.GetTransformNodeID())
                    measurement, fingerprint = (
                        findings[frame].measurements.get(name),
                        record.compute_fingerprint(frame, name),
                    )
                    markups.draw_caliper(caliper, points_ras, measurement, self._image_tag, fingerprint)
            self._set_label_sides({key: points_px for key, points_px in handles.items() if len(points_px)})
            self._draw_heat_maps(record, findings)

    def get_points_px(self, record: Record, markup: markups.Markup) -> np.ndarray:
        """Return the points of `markup` in the source frame's pixels."""
        return volumes.ras_to_voxels(self._volume, markups.get_placed_points(markup)) + record.window.region[:2]

    def show(self, frame: int, view_ids: list[str]) -> None:
        """Every image lies in the same plane, so a caliper is seen only where its own frame is."""
        for (caliper_frame, _), caliper in self.calipers.items():
            markups.show_in_views(caliper, view_ids if caliper_frame == frame else [])
        if self.ruler:
            markups.show_in_views(self.ruler, view_ids)

    def start_caliper(self, frame: int, name: str) -> markups.Markup:
        self.cancel_placement()
        if (frame, name) in self.calipers:
            self.discard(self.calipers[frame, name])
        return self._start_placement(self._get_or_create_caliper(frame, name))

    def start_ruler(self) -> markups.Markup:
        self.cancel_placement()
        self.discard_ruler()
        self.ruler = markups.add_ruler(self._image_tag)
        self._node.SetNodeReferenceID(_RULER, self.ruler.GetID())
        self.addObserver(self.ruler, self.ruler.PointPositionDefinedEvent, self._on_tick_marked)
        return self._start_placement(self.ruler)

    def discard_ruler(self) -> None:
        if self.ruler:
            self.discard(self.ruler)

    def cancel_placement(self) -> None:
        """Discard an unfinished markup, so that its points cannot come from two images."""
        if self._placing:
            self.discard(self._placing)

    def get_ruler_px(self, record: Record) -> np.ndarray:
        return self.get_points_px(record, self.ruler) if self.ruler else np.empty((0, 2))

    def discard(self, node: slicer.vtkMRMLNode) -> None:
        self.unregister(node)
        volumes.remove_node(node)

    def unregister(self, node: slicer.vtkMRMLNode) -> None:
        if node is self._placing:
            self._end_placement()
        if node in self.calipers.values():
            del self.calipers[markups.get_caliper_key(node)]
            for event in markups.POINT_EVENTS:
                self.removeObserver(node, event, self._on_points_changed)
        self.heat_maps = {frame: heat for frame, heat in self.heat_maps.items() if heat is not node}
        self.ruler = None if node is self.ruler else self.ruler

    @property
    def is_placing(self) -> bool:
        return self._placing is not None

    @property
    def nodes(self) -> list[slicer.vtkMRMLNode]:
        return [*self.calipers.values(), *self.heat_maps.values(), *filter(None, [self.ruler])]

    def _set_label_sides(self, handles_px: dict[tuple[int, str], np.ndarray]) -> None:
        """Labels extend away from the point between a frame's first two calipers, so that they do not overlap."""
        for _, keys in groupby(handles_px, key=lambda key: key[0]):
            middles_x = {key: handles_px[key][:, 0].mean() for key in keys}
            divider_x = np.mean(list(middles_x.values())[:2])
            for key, middle_x in middles_x.items():
                markups.set_label_side(self.calipers[key], is_left=middle_x < divider_x - 1)

    def _draw_heat_maps(self, record: Record, findings: dict[int, Finding]) -> None:
        heat_maps = {frame: select_heat_map(finding) for frame, finding in findings.items()}
        for frame, heat in list(self.heat_maps.items()):
            if heat_maps.get(frame) is None:
                self.discard(heat)
        for frame, heat_map in heat_maps.items():
            if heat_map is None:
                continue
            if frame not in self.heat_maps or self._rendered_heat_maps.get(frame) is not heat_map:
                self._set_heat_map_pixels(
                    frame, record.window.crop(create_heat_overlay(heat_map, record.shape, record.pane.region))
                )
                self._rendered_heat_maps[frame] = heat_map
            self.heat_maps[frame].CopyOrientation(self._volume)
            self.heat_maps[frame].SetAndObserveTransformNodeID(self._volume.GetTransformNodeID())

    def _set_heat_map_pixels(self, frame: int, rgba: np.ndarray) -> None:
        if frame in self.heat_maps:
            slicer.util.updateVolumeFromArray(self.heat_maps[frame], rgba[np.newaxis])
            return
        self.heat_maps[frame] = heat = volumes.add_volume(f"{self._volume.GetName()} heat map", rgba)
        heat.SetAttribute(HEAT_MAP_ATTRIBUTE, str(frame))
        self._node.AddNodeReferenceID(_HEAT_MAP, heat.GetID())

    def _get_or_create_caliper(self, frame: int, name: str) -> markups.Markup:
        if (frame, name) not in self.calipers:
            self.calipers[frame, name] = caliper = markups.add_caliper(name, frame, self._image_tag)
            self._node.AddNodeReferenceID(_CALIPER, caliper.GetID())
            self._observe(caliper)
        return self.calipers[frame, name]

    def _start_placement(self, markup: markups.Markup) -> markups.Markup:
        markup.SetAndObserveTransformNodeID(self._volume.GetTransformNodeID())
        self._placing = markup
        markups.start_placement(markup)
        return markup

    def _end_placement(self) -> None:
        self._placing = None
        markups.stop_placement()

    def _observe(self, caliper: markups.Markup) -> None:
        for event in markups.POINT_EVENTS:
            self.addObserver(caliper, event, self._on_points_changed)

    def _on_tick_marked(self, ruler: markups.Markup, _event: str) -> None:
        if ruler is self._placing and len(markups.get_placed_points(ruler)) == 2:
            self._end_placement()

    def _on_points_changed(self, caliper: markups.Markup, _event: str) -> None:
        if not self._is_drawing:
            self._on_edit(caliper)

    @contextmanager
    def _suppress_edit_events(self) -> Iterator[None]:
        self._is_drawing = True
        try:
            yield
        finally:
            self._is_drawing = False
