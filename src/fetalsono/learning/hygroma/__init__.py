"""The networks, samples, transforms and loss of the `fetal_cystic_hygroma` bundle."""

from fetalsono.learning.hygroma.loss import HygromaLoss
from fetalsono.learning.hygroma.networks import DenseNetScreen, NeckNet
from fetalsono.learning.hygroma.samples import HygromaTargetsd, hygroma_samples
from fetalsono.learning.hygroma.simulation import RandHideNeckd, RandHygromad
from fetalsono.learning.hygroma.thresholds import with_thresholds
from fetalsono.learning.hygroma.tracing import TraceNeckd, require_positives

__all__ = [
    "DenseNetScreen",
    "HygromaLoss",
    "HygromaTargetsd",
    "NeckNet",
    "RandHideNeckd",
    "RandHygromad",
    "TraceNeckd",
    "hygroma_samples",
    "require_positives",
    "with_thresholds",
]
