"""The network, samples, transforms and loss of the `fetal_brain_calipers` bundle."""

from fetalsono.learning.calipers.errors import with_errors
from fetalsono.learning.calipers.framing import LocateHeadsd, RandHeadViewd, RandMagnifyd
from fetalsono.learning.calipers.loss import CaliperLoss
from fetalsono.learning.calipers.network import CaliperNet
from fetalsono.learning.calipers.samples import CaliperTargetsd, caliper_samples
from fetalsono.learning.calipers.structures import RandHideStructured, RandResizeStructured
from fetalsono.learning.calipers.surroundings import RandSurroundingsd
from fetalsono.learning.calipers.variations import RandBendd, RandCutOffd

__all__ = [
    "CaliperLoss",
    "CaliperNet",
    "CaliperTargetsd",
    "LocateHeadsd",
    "RandBendd",
    "RandCutOffd",
    "RandHeadViewd",
    "RandHideStructured",
    "RandMagnifyd",
    "RandResizeStructured",
    "RandSurroundingsd",
    "caliper_samples",
    "with_errors",
]
