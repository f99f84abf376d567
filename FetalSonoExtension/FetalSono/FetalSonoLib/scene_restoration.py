"""Reconciling a reopened scene's data files with its records. A file may hold another image's data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import slicer

from fetalsono.scans import ScanError
from FetalSonoLib import RECORD_ATTRIBUTE, markups, volumes
from FetalSonoLib.foreign_edits import count_common_points
from FetalSonoLib.image import VOLUME_ROLE
from FetalSonoLib.overlay import get_calipers, get_heat_maps
from FetalSonoLib.record import Record
from FetalSonoLib.scene_files import find_nodes_with_shared_file, set_unique_name
from FetalSonoLib.serialization import parse_record, serialize_record


def find_overwritten_nodes(record_nodes: Sequence[slicer.vtkMRMLNode]) -> set[slicer.vtkMRMLNode]:
    """Return the calipers, volumes and sequences of `record_nodes` that share a file with another."""
    return find_nodes_with_shared_file(
        node for record_node in record_nodes for node in (*get_calipers(record_node), *_get_volume_nodes(record_node))
    )


def restore_record(record_node: slicer.vtkMRMLNode, overwritten_nodes: set[slicer.vtkMRMLNode]) -> None:
    """Bring the record in `record_node` and its nodes into agreement. Raises `ScanError` if it cannot be read.

    The record takes the edits that were made to its own calipers while the extension was not running. A picture that
    is not its own is replaced by a blank one, so that its results stay and are never measured on another patient.
    """
    record = parse_record(record_node.GetAttribute(RECORD_ATTRIBUTE))
    volume = record_node.GetNodeReference(VOLUME_ROLE)
    if volume is None or volume.GetImageData() is None:
        raise ScanError("its picture was not saved with the scene")
    is_overwritten = not overwritten_nodes.isdisjoint(_get_volume_nodes(record_node))
    if not _has_original_pixels(record, volume, is_overwritten):
        record = replace(record, is_image_lost=True)
        _replace_volume(record_node, record)
    else:
        for caliper in get_calipers(record_node):
            record = _apply_offline_edit(record, volume, caliper, caliper in overwritten_nodes)
    for node in (*_get_volume_nodes(record_node), *get_heat_maps(record_node)):
        set_unique_name(node, node.GetName())
    record_node.SetAttribute(RECORD_ATTRIBUTE, serialize_record(record))


def _get_volume_nodes(record_node: slicer.vtkMRMLNode) -> list[slicer.vtkMRMLNode]:
    """Return the volume, and for a loop its sequence."""
    volume = record_node.GetNodeReference(VOLUME_ROLE)
    browser = volume and volumes.find_browser(volume)
    return list(filter(None, (volume, browser and browser.GetSequenceNode(volume))))


def _has_original_pixels(record: Record, volume: volumes.Volume, is_overwritten: bool) -> bool:
    browser = volumes.find_browser(volume)
    if record.pixel_checksum is not None:
        return record.pixel_checksum == volumes.compute_pixel_checksum(volume, browser)
    # A record of format 2 has no checksum.
    has_geometry = volumes.has_shape(volume, record.window_shape) and volumes.has_scale(volume, record.pane.spacing_mm)
    return not is_overwritten and (has_geometry or not record.reviews)


def _replace_volume(record_node: slicer.vtkMRMLNode, record: Record) -> None:
    """The new name keeps the next save from overwriting the file, which another scene may need."""
    old_nodes = _get_volume_nodes(record_node)
    name, old_browser = f"{old_nodes[0].GetName()} (picture lost)", volumes.find_browser(old_nodes[0])
    frame_count = max((review.proposed.frames or 1 for review in record.reviews.values()), default=1)
    frames = [np.zeros(record.window_shape, np.uint8)] * frame_count
    volume = volumes.add_image_volume(name, frames, frame_count, record.pane.spacing_mm, record.window.region[:2])
    record_node.SetNodeReferenceID(VOLUME_ROLE, volume.GetID())
    for node in filter(None, (old_browser, *old_nodes)):
        volumes.remove_node(node)


def _apply_offline_edit(
    record: Record, volume: volumes.Volume, caliper: markups.Markup, is_overwritten: bool
) -> Record:
    """Return `record` with the points of `caliper`, if they provably started from those that `record` has."""
    frame, name = markups.get_caliper_key(caliper)
    review = record.reviews.get(frame)
    if review is None or name not in review.names or not caliper.GetNumberOfControlPoints():
        return record
    points_px = volumes.ras_to_voxels(volume, markups.get_placed_points(caliper)) + record.window.region[:2]
    if fingerprints := markups.get_fingerprints(caliper):
        is_own = fingerprints == {record.compute_fingerprint(frame, name)}
    else:  # Format 2 has no fingerprints, so an unmoved point identifies the caliper.
        is_own = not is_overwritten and count_common_points(points_px, review.get_handles_px(name)) > 0
    if not is_own:
        return record
    return replace(record, reviews={**record.reviews, frame: review.with_handles(name, points_px)})
