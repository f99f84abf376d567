"""Synthetic scans with known truth, for the demo, the tests and sizes that real data lacks."""

from fetalsono.phantom.body import abdomen_phantom, femur_phantom
from fetalsono.phantom.canvas import Phantom
from fetalsono.phantom.head import head_phantom
from fetalsono.phantom.profile import profile_phantom

__all__ = ["Phantom", "abdomen_phantom", "femur_phantom", "head_phantom", "profile_phantom"]
