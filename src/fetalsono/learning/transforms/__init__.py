"""Seeded MONAI transforms for ultrasound, in array and dictionary form."""

from fetalsono.learning.transforms.artefacts import (
    RandAcousticShadow,
    RandAcousticShadowd,
    RandMotionBlur,
    RandMotionBlurd,
    RandResolutionLoss,
    RandResolutionLossd,
    RandSpeckle,
    RandSpeckled,
)
from fetalsono.learning.transforms.cleaning import InpaintColour, InpaintColourd, WipeMarks, WipeMarksd
from fetalsono.learning.transforms.pose import Pose
from fetalsono.learning.transforms.scanner import (
    RandBurnedInMarks,
    RandBurnedInMarksd,
    RandOldPrint,
    RandOldPrintd,
    RandScannerLook,
    RandScannerLookd,
)

__all__ = [
    "InpaintColour",
    "InpaintColourd",
    "Pose",
    "RandAcousticShadow",
    "RandAcousticShadowd",
    "RandBurnedInMarks",
    "RandBurnedInMarksd",
    "RandMotionBlur",
    "RandMotionBlurd",
    "RandOldPrint",
    "RandOldPrintd",
    "RandResolutionLoss",
    "RandResolutionLossd",
    "RandScannerLook",
    "RandScannerLookd",
    "RandSpeckle",
    "RandSpeckled",
    "WipeMarks",
    "WipeMarksd",
]
