"""Repairing records of format 2, which may hold another image's caliper as an edit."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import slicer

from fetalsono.editing import Review
from fetalsono.scans import ScanError
from FetalSonoLib import RECORD_ATTRIBUTE
from FetalSonoLib.record import Record
from FetalSonoLib.serialization import parse_record, serialize_record


class _Caliper(NamedTuple):
    record_node: slicer.vtkMRMLNode
    frame: int
    name: str
    unmoved_count: int
    """How many of its points lie where the model proposed them for this image."""


def drop_foreign_edits(record_nodes: Iterable[slicer.vtkMRMLNode]) -> None:
    """Where several images' calipers coincide, and one has points of its own proposal, reset those that have none."""
    records: dict[slicer.vtkMRMLNode, Record] = {}
    calipers_by_position: dict[tuple, list[_Caliper]] = defaultdict(list)
    for node in record_nodes:
        with suppress(ScanError):
            records[node] = parse_record(node.GetAttribute(RECORD_ATTRIBUTE))
    for node, record in records.items():
        for frame, review in record.reviews.items() if record.pixel_checksum is None else ():
            for name in review.names:
                if len(points_px := review.get_handles_px(name)):
                    position = (name, *(points_px * (record.pane.spacing_mm or 1)).round(3).flat)
                    unmoved_count = count_common_points(points_px, Review(review.proposed).get_handles_px(name))
                    calipers_by_position[position].append(_Caliper(node, frame, name, unmoved_count))
    for calipers in calipers_by_position.values():
        has_owner = any(caliper.unmoved_count for caliper in calipers)
        for node, frame, name, unmoved_count in calipers:
            if has_owner and not unmoved_count:
                reviews = records[node].reviews
                records[node] = replace(records[node], reviews={**reviews, frame: reviews[frame].reset(name)})
                node.SetAttribute(RECORD_ATTRIBUTE, serialize_record(records[node]))


def count_common_points(first_px: np.ndarray, second_px: np.ndarray) -> int:
    """Return how many of the points `first_px` are also in `second_px`. Both have the shape (count, 2)."""
    return int((np.linalg.norm(first_px[:, np.newaxis] - second_px, axis=2) < 1e-3).any(1).sum())
