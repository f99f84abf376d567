"""Training the calipers bundle's edge refinement, which `inference.calipers.edges` runs."""

from fetalsono.learning.edges.loss import EdgeLoss
from fetalsono.learning.edges.network import EdgeNet
from fetalsono.learning.edges.samples import RandStripsd, collate_strips, prepare_strips, with_edges

__all__ = ["EdgeLoss", "EdgeNet", "RandStripsd", "collate_strips", "prepare_strips", "with_edges"]
