"""Training the brain screen, which shares the calipers' network: simulated excess fluid in real heads."""

from fetalsono.learning.brain.simulation import RandBrainFluidd
from fetalsono.learning.brain.thresholds import calibrate_thresholds

__all__ = ["RandBrainFluidd", "calibrate_thresholds"]
